//! The names, labels and ports of a cluster's objects. Running clusters depend on them: they never change.

use std::collections::BTreeMap;

pub use taffrail_store::kubernetes::CLUSTER_LABEL;
use taffrail_store::kubernetes::{broker_lease_name, claim_name, controller_lease_name};

use crate::kind::Kind;

/// Our field manager, and the value of [`MANAGED_BY_LABEL`].
pub const OPERATOR: &str = "taffrail-operator";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
/// On the StatefulSet and the ConfigMap: the [`Applied`](crate::applied::Applied) record.
pub const APPLIED_ANNOTATION: &str = "taffrail.io/applied";
/// On a pod: the revision of the settings that it was made with.
pub const REVISION_ANNOTATION: &str = "taffrail.io/revision";

pub const CONTAINER: &str = "broker";
pub const CLAIM_TEMPLATE: &str = "data";
pub const PEER_PORT: u16 = 9091;
pub const METRICS_PORT: u16 = 9404;

/// Which KafkaCluster. One that is deleted and applied again has the same name and a new uid.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Cluster {
    pub fn labels(&self) -> BTreeMap<String, String> {
        [
            ("app.kubernetes.io/name", "taffrail"),
            ("app.kubernetes.io/instance", &self.name),
            (MANAGED_BY_LABEL, OPERATOR),
            (CLUSTER_LABEL, &self.name),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
    }

    pub fn selector(&self) -> String {
        format!("{CLUSTER_LABEL}={}", self.name)
    }

    pub fn pod(&self, id: u32) -> String {
        format!("{}-{id}", self.name)
    }

    pub fn claim(&self, id: u32) -> String {
        claim_name(&self.name, id as i32)
    }

    pub fn config_map(&self) -> String {
        format!("{}-config", self.name)
    }

    pub fn peer_secret(&self) -> String {
        format!("{}-peer", self.name)
    }

    /// The name of the brokers' ServiceAccount, Role and RoleBinding.
    pub fn account(&self) -> String {
        format!("{}-broker", self.name)
    }

    pub fn headless_service(&self) -> String {
        format!("{}-pods", self.name)
    }

    pub fn bootstrap_service(&self) -> String {
        format!("{}-bootstrap", self.name)
    }

    pub fn broker_service(&self, id: impl std::fmt::Display) -> String {
        format!("{}-broker-{id}", self.name)
    }

    pub fn address(&self, service: &str, port: u16) -> String {
        format!("{service}.{}.svc:{port}", self.namespace)
    }

    pub fn leases(&self, replicas: u32) -> Vec<String> {
        let brokers = (0..replicas).map(|id| broker_lease_name(&self.name, id as i32));
        brokers.chain([controller_lease_name(&self.name)]).collect()
    }

    /// Every object of a cluster with this many brokers, those that the StatefulSet makes included.
    pub fn objects(&self, replicas: u32) -> Vec<(Kind, String)> {
        let mut objects = vec![
            (Kind::StatefulSet, self.name.clone()),
            (Kind::ConfigMap, self.config_map()),
            (Kind::Secret, self.peer_secret()),
            (Kind::ServiceAccount, self.account()),
            (Kind::Role, self.account()),
            (Kind::RoleBinding, self.account()),
            (Kind::Service, self.headless_service()),
            (Kind::Service, self.bootstrap_service()),
        ];
        objects.extend(self.leases(replicas).into_iter().map(|name| (Kind::Lease, name)));
        for id in 0..replicas {
            objects.extend([
                (Kind::Service, self.broker_service(id)),
                (Kind::Pod, self.pod(id)),
                (Kind::PersistentVolumeClaim, self.claim(id)),
            ]);
        }
        objects
    }
}

/// The ConfigMap key of a revision's settings file.
pub fn properties_key(revision: &str) -> String {
    format!("{revision}.properties")
}
