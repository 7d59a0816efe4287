//! What is known of one cluster at one moment. Plain data, so that the planner's tests can write it down.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use taffrail_metadata::{BrokerId, Image, Site};
use taffrail_store::Loss;

use crate::applied::Applied;
use crate::build::Budget;
use crate::crd::{KafkaClusterStatus, Quantity, Storage};
use crate::kind::Kind;
use crate::names::Cluster;
use crate::secrets::Files;

#[derive(Clone, Debug)]
pub struct Observed {
    pub cluster: Cluster,
    pub now: Timestamp,
    pub generation: Option<i64>,
    /// Not parsed yet, so that a malformed spec still gets a status, and its running brokers their upkeep.
    pub spec: Value,
    /// The value of the restart annotation.
    pub restart: Option<String>,
    pub status: Option<KafkaClusterStatus>,
    /// Every object that has the cluster's labels or one of its names.
    pub objects: BTreeMap<(Kind, String), Found>,
    /// The records on our StatefulSet and our ConfigMap, if these exist.
    pub stateful_set_record: Option<Result<Applied, String>>,
    pub config_map_record: Option<Result<Applied, String>>,
    pub config_files: BTreeMap<String, String>,
    /// Ours, and those that the spec or the record names.
    pub secrets: BTreeMap<String, Files>,
    /// Our pods and claims, by broker id.
    pub pods: BTreeMap<u32, BrokerPod>,
    pub claims: BTreeMap<u32, Claim>,
    /// Read before the pods and the head.
    pub budget: Option<FoundBudget>,
    /// The Services of NodePort and LoadBalancer listeners, by name.
    pub services: BTreeMap<String, ExternalService>,
    /// The pods' nodes if their sites depend on them, and the claims' volumes. An error follows "the operator".
    pub nodes: BTreeMap<String, Result<Node, String>>,
    pub reclaim_policies: BTreeMap<String, Result<String, String>>,
    /// Why the StatefulSet last failed to create a pod. Only looked up while a pod is missing.
    pub pod_refusal: Option<String>,
    /// Why the API server refused the dry run of a new spec.
    pub spec_refusal: Option<String>,
    pub head: Head,
    /// Set while brokers wait for the head to be restored (rule 4).
    pub loss: Option<Loss>,
}

impl Observed {
    pub fn find(&self, kind: Kind, name: &str) -> Option<&Found> {
        self.objects.get(&(kind, name.to_owned()))
    }

    pub fn image(&self) -> Option<&Image> {
        match &self.head {
            Head::Present(image) => Some(image),
            Head::Absent | Head::Unreadable(_) => None,
        }
    }

    /// What the ConfigMap tells a broker now.
    pub fn site(&self, id: u32) -> Option<Site> {
        serde_json::from_str(self.config_files.get(&Site::key(id as BrokerId))?).ok()
    }

    /// Whether no pod has, or would be made with, the settings of another revision.
    pub fn is_at(&self, revision: &str) -> bool {
        let template = self.stateful_set_record.iter().flatten().map(|record| &record.revision);
        self.pods.values().map(|pod| &pod.revision).chain(template).all(|found| found == revision)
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BrokerPod {
    pub revision: String,
    /// False from the moment that it is told to stop.
    pub ready: bool,
    pub stopping: bool,
    pub trouble: Option<Trouble>,
    /// How many brokers it would found a cluster with.
    pub founders: Option<u32>,
    pub node: Option<String>,
    pub host_ip: Option<String>,
    /// The value of the certificates annotation.
    pub certificates: Option<String>,
}

/// Why a pod will not become ready by just waiting.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub reason: &'static str,
    /// Follows the pod's name.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub storage: Storage,
    /// Whether it has a volume, or names where to get one from. Any other claim stands for no data.
    pub bound: bool,
    pub volume: Option<String>,
    /// What the volume really has.
    pub capacity: Option<Quantity>,
    /// What Kubernetes says of a growth that is under way.
    pub resize_note: Option<String>,
    /// The value of the replace annotation.
    pub replace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FoundBudget {
    pub budget: Budget,
    /// It has allowed an eviction that may not show in the pod yet.
    pub has_evictions_pending: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExternalService {
    pub listener: String,
    pub node_port: Option<u16>,
    /// The load balancer's name or address.
    pub ingress: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub labels: BTreeMap<String, String>,
    pub address: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Head {
    Absent,
    Unreadable(String),
    Present(Arc<Image>),
}
