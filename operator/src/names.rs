//! The names, labels and ports of a cluster's objects. Running clusters depend on them: they never change.

use std::collections::BTreeMap;

pub use taffrail_store::kubernetes::CLUSTER_LABEL;
use taffrail_store::kubernetes::{broker_lease_name, claim_name, controller_lease_name};

use crate::crd::Listener;
use crate::kind::Kind;

/// Our field manager, and the value of [`MANAGED_BY_LABEL`].
pub const OPERATOR: &str = "taffrail-operator";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
/// On the StatefulSet and the ConfigMap: the [`Applied`](crate::applied::Applied) record.
pub const APPLIED_ANNOTATION: &str = "taffrail.io/applied";
/// On a pod: the revision of the settings that it was made with.
pub const REVISION_ANNOTATION: &str = "taffrail.io/revision";
/// On a KafkaCluster: each new value asks for one rolling restart.
pub const RESTART_ANNOTATION: &str = "taffrail.io/restart";
/// On a claim: asks for a blank volume in its place. It goes with the claim, so it cannot act twice.
pub const REPLACE_ANNOTATION: &str = "taffrail.io/replace";
/// On a pod: the resourceVersion of the Secret of certificates that its kubelet was last reminded of.
pub const CERTIFICATES_ANNOTATION: &str = "taffrail.io/certificates";
/// On the Services of a NodePort or LoadBalancer listener.
pub const LISTENER_LABEL: &str = "taffrail.io/listener";
/// On the ConfigMap of [`ledger_name`].
pub const LEDGER_LABEL: &str = "taffrail.io/ledger";
/// On a user's Secret: the name of its KafkaUser, which may be too long for a label.
pub const USER_ANNOTATION: &str = "taffrail.io/user";
pub const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";

pub const CONTAINER: &str = "broker";
pub const CLAIM_TEMPLATE: &str = "data";
pub const CERTIFICATES_DIRECTORY: &str = "/etc/taffrail-tls";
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

    /// The keys and certificates that the pods mount.
    pub fn certificates_secret(&self) -> String {
        format!("{}-listener-certs", self.name)
    }

    /// The certificates of the operator's CA, for clients.
    pub fn ca_secret(&self) -> String {
        format!("{}-listener-ca", self.name)
    }

    /// Its keys, which no pod mounts.
    pub fn ca_key_secret(&self) -> String {
        format!("{}-listener-ca-key", self.name)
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

    /// For one broker, or else for bootstrapping. The limits on both names keep it within 63 characters.
    pub fn external_service(&self, listener: &str, broker: Option<u32>) -> String {
        match broker {
            Some(id) => format!("{}-{listener}", self.broker_service(id)),
            None => format!("{}-{listener}-bootstrap", self.name),
        }
    }

    pub fn budget(&self) -> String {
        format!("{}-gate", self.name)
    }

    pub fn network_policy(&self) -> String {
        format!("{}-listeners", self.name)
    }

    pub fn host(&self, service: &str) -> String {
        format!("{service}.{}.svc", self.namespace)
    }

    pub fn address(&self, service: &str, port: u16) -> String {
        format!("{}:{port}", self.host(service))
    }

    pub fn leases(&self, replicas: u32) -> Vec<String> {
        let brokers = (0..replicas).map(|id| broker_lease_name(&self.name, id as i32));
        brokers.chain([controller_lease_name(&self.name)]).collect()
    }

    /// Every object of a cluster with this many brokers, those that the StatefulSet makes included.
    pub fn objects(&self, replicas: u32, listeners: &[Listener]) -> Vec<(Kind, String)> {
        let mut objects = vec![
            (Kind::StatefulSet, self.name.clone()),
            (Kind::ConfigMap, self.config_map()),
            (Kind::Secret, self.peer_secret()),
            (Kind::ServiceAccount, self.account()),
            (Kind::Role, self.account()),
            (Kind::RoleBinding, self.account()),
            (Kind::Service, self.headless_service()),
            (Kind::Service, self.bootstrap_service()),
            (Kind::PodDisruptionBudget, self.budget()),
        ];
        if listeners.iter().any(|listener| !listener.allow_from.is_empty()) {
            objects.push((Kind::NetworkPolicy, self.network_policy()));
        }
        if listeners.iter().any(|listener| listener.tls.is_some()) {
            objects.push((Kind::Secret, self.certificates_secret()));
        }
        if listeners.iter().any(Listener::uses_own_ca) {
            objects.extend([self.ca_key_secret(), self.ca_secret()].map(|name| (Kind::Secret, name)));
        }
        for listener in listeners.iter().filter(|listener| listener.is_external()) {
            let brokers = [None].into_iter().chain((0..replicas).map(Some));
            objects.extend(brokers.map(|broker| (Kind::Service, self.external_service(&listener.name, broker))));
        }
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

/// In the Secret of certificates: a listener's key and chain.
pub fn identity_key(listener: &str) -> String {
    format!("{listener}.pem")
}

/// And the CAs of its clients.
pub fn client_authorities_key(listener: &str) -> String {
    format!("{listener}.clients.pem")
}

/// The ConfigMap that says which of a cluster's users come from KafkaUsers.
pub fn ledger_name(cluster: &str) -> String {
    format!("{cluster}-managed-users")
}
