//! What is known of one cluster at one moment. Plain data, so that the planner's tests can write it down.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use taffrail_metadata::Health;
use taffrail_store::Loss;

use crate::applied::Applied;
use crate::crd::{KafkaClusterStatus, Storage};
use crate::kind::Kind;
use crate::names::Cluster;

#[derive(Clone, Debug)]
pub struct Observed {
    pub cluster: Cluster,
    pub generation: Option<i64>,
    /// Not parsed yet, so that a malformed spec still gets a status, and its running brokers their upkeep.
    pub spec: Value,
    pub status: Option<KafkaClusterStatus>,
    /// Every object that has the cluster's labels or one of its names.
    pub objects: BTreeMap<(Kind, String), Found>,
    /// The records on our StatefulSet and our ConfigMap, if these exist.
    pub stateful_set_record: Option<Result<Applied, String>>,
    pub config_map_record: Option<Result<Applied, String>>,
    pub config_files: BTreeMap<String, String>,
    /// Our pods and claims, by broker id.
    pub pods: BTreeMap<u32, BrokerPod>,
    pub claims: BTreeMap<u32, Claim>,
    /// Why the StatefulSet last failed to create a pod. Only looked up while a pod is missing.
    pub pod_refusal: Option<String>,
    pub head: Head,
    /// Set while brokers wait for the head to be restored (rule 4).
    pub loss: Option<Loss>,
}

impl Observed {
    pub fn find(&self, kind: Kind, name: &str) -> Option<&Found> {
        self.objects.get(&(kind, name.to_owned()))
    }

    pub fn is_paused(&self) -> bool {
        self.spec["paused"] == true
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub origin: Origin,
    pub has_owner: bool,
    pub uid: String,
    pub resource_version: String,
    pub created: Timestamp,
    pub terminating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Ours,
    /// Ours, but its owner is gone, so Kubernetes is about to delete it.
    Leftover,
    Foreign,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BrokerPod {
    pub revision: String,
    /// False from the moment that it is told to stop.
    pub ready: bool,
    pub trouble: Option<Trouble>,
}

/// Why a pod will not become ready by just waiting.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub reason: &'static str,
    /// Follows the pod's name.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub storage: Storage,
    /// Whether it has a volume, or names where to get one from. Any other claim stands for no data.
    pub bound: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Head {
    Absent,
    Unreadable(String),
    Present(ImageFacts),
}

/// The part of the metadata image that the operator looks at.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImageFacts {
    pub cluster_id: String,
    pub declared_brokers: Option<u32>,
    pub declared_settings: BTreeMap<String, String>,
    /// One more than the highest broker id that has registered or been assigned a replica.
    pub brokers_needed: u32,
    pub unfenced: BTreeSet<u32>,
    pub health: Health,
}
