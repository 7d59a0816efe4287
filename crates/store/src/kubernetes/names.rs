//! What the store's objects are called, and what a broker may do to them.

use k8s_openapi::api::rbac::v1::PolicyRule;
use taffrail_metadata::BrokerId;

/// Its value is the cluster's name, on the head, the chunks and the Leases.
pub const CLUSTER_LABEL: &str = "taffrail.io/cluster";

/// On a KafkaCluster: a person's [`Request`](crate::Request) to restore the head.
pub const RESTORE_ANNOTATION: &str = "taffrail.io/restore-head";

pub fn broker_lease_name(cluster: &str, broker: BrokerId) -> String {
    format!("{cluster}-broker-{broker}")
}

pub fn controller_lease_name(cluster: &str) -> String {
    format!("{cluster}-controller")
}

/// The PersistentVolumeClaim of one broker.
pub fn claim_name(cluster: &str, broker: BrokerId) -> String {
    format!("data-{cluster}-{broker}")
}

/// All that [`KubeStore`](super::KubeStore) needs in a broker, given that its Leases exist and carry
/// [`CLUSTER_LABEL`].
pub fn broker_policy_rules(cluster: &str, replicas: i32) -> Vec<PolicyRule> {
    let rule = |group: &str, resource: &str, verbs: &[&str], names: Option<Vec<String>>| PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(vec![resource.to_owned()]),
        verbs: verbs.iter().map(|verb| (*verb).to_owned()).collect(),
        resource_names: names,
        ..PolicyRule::default()
    };
    let leases = (0..replicas).map(|id| broker_lease_name(cluster, id)).chain([controller_lease_name(cluster)]);
    let mut rules = vec![
        // Chunks have random names, and RBAC matches neither prefixes nor labels.
        rule("taffrail.io", "kafkametadata", &["get", "list", "create", "delete"], None),
        rule("taffrail.io", "kafkametadata", &["watch", "update"], Some(vec![cluster.to_owned()])),
        rule("taffrail.io", "kafkaclusters", &["get"], Some(vec![cluster.to_owned()])),
        rule("coordination.k8s.io", "leases", &["list"], None),
        rule("coordination.k8s.io", "leases", &["get", "update"], Some(leases.collect())),
    ];
    // An empty list of names would mean every claim.
    if replicas > 0 {
        let claims = (0..replicas).map(|id| claim_name(cluster, id)).collect();
        rules.push(rule("", "persistentvolumeclaims", &["get"], Some(claims)));
    }
    rules
}
