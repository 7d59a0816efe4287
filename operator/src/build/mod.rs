//! The objects that a cluster should have. One file a kind; all pure.

mod budget;
mod config_map;
mod lease;
mod network_policy;
mod role;
mod role_binding;
pub mod secret;
mod service;
mod service_account;
mod stateful_set;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use kube::Resource;
use serde_json::{Value, json};

pub use self::budget::Budget;
use crate::applied::Applied;
use crate::crd::{KafkaCluster, Listener};
use crate::kind::Kind;
use crate::names::Cluster;

/// An object as it is sent in a server-side apply.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub kind: Kind,
    pub name: String,
    pub body: Value,
}

impl Manifest {
    /// An object that outlives the KafkaCluster (rule 6).
    pub fn retained(cluster: &Cluster, kind: Kind, name: String, mut body: Value) -> Self {
        let resource = kind.resource();
        body["apiVersion"] = json!(resource.api_version);
        body["kind"] = json!(resource.kind);
        body["metadata"]["name"] = json!(name);
        body["metadata"]["namespace"] = json!(cluster.namespace);
        body["metadata"]["labels"] = json!(cluster.labels());
        Self { kind, name, body }
    }

    /// An object that is deleted with the KafkaCluster.
    fn owned(cluster: &Cluster, kind: Kind, name: String, body: Value) -> Self {
        let mut manifest = Self::retained(cluster, kind, name, body);
        manifest.body["metadata"]["ownerReferences"] = json!([{
            "apiVersion": KafkaCluster::api_version(&()),
            "kind": KafkaCluster::kind(&()),
            "name": cluster.name,
            "uid": cluster.uid,
            "controller": true,
            "blockOwnerDeletion": true,
        }]);
        manifest
    }
}

/// What the objects hold besides the settings.
pub struct Circumstances {
    /// The brokers that need a Lease, rights and Services: a removed one does until its pod has gone.
    pub brokers: u32,
    /// `None` for a cluster that never started, whose pods should hold up no drain.
    pub budget: Option<Budget>,
    /// The brokers' sites, and the settings files of other revisions that a pod may still mount.
    pub files: BTreeMap<String, String>,
}

/// Everything but the Secrets, in an order that gives the pods what they need before they exist.
pub fn manifests(cluster: &Cluster, applied: &Applied, circumstances: Circumstances) -> Vec<Manifest> {
    let Circumstances { brokers, budget, files } = circumstances;
    // The budget is first, so that it follows the gate even while another object is refused.
    let mut manifests = Vec::from_iter(budget.map(|budget| budget.manifest(cluster)));
    manifests.extend([service_account::build(cluster), role::build(cluster, brokers), role_binding::build(cluster)]);
    manifests.extend(lease::build(cluster, brokers));
    // No listener is exposed before it is guarded.
    manifests.extend(network_policy::build(cluster, &applied.settings.listeners));
    manifests.extend(service::build(cluster, &applied.settings.listeners, brokers));
    manifests.extend([config_map::build(cluster, applied, files), stateful_set::build(cluster, applied)]);
    manifests
}

/// The objects that carry parts of a spec which the operator does not check itself.
pub fn for_trial(cluster: &Cluster, applied: &Applied) -> Vec<Manifest> {
    let policy = network_policy::build(cluster, &applied.settings.listeners);
    policy.into_iter().chain([stateful_set::build(cluster, applied)]).collect()
}

/// The prefix keeps a listener apart from the `peer` and `metrics` ports, and tells service meshes not to sniff it.
fn port_name(listener: &Listener) -> String {
    format!("tcp-{}", listener.name)
}
