use serde_json::json;

use super::Manifest;
use crate::crd::Listener;
use crate::kind::Kind;
use crate::names::{CLUSTER_LABEL, Cluster, METRICS_PORT, PEER_PORT};

/// Policies add up, so one that nobody asked for would open the listeners in a namespace that denies by default.
pub fn build(cluster: &Cluster, listeners: &[Listener]) -> Option<Manifest> {
    if listeners.iter().all(|listener| listener.allow_from.is_empty()) {
        return None;
    }
    let brokers = json!({"matchLabels": {CLUSTER_LABEL: cluster.name}});
    let ports = |port: u16| json!([{"port": port, "protocol": "TCP"}]);
    let mut rules = vec![
        json!({"ports": ports(PEER_PORT), "from": [{"podSelector": brokers}]}),
        json!({"ports": ports(METRICS_PORT)}),
    ];
    rules.extend(listeners.iter().map(|listener| match listener.allow_from.as_slice() {
        [] => json!({"ports": ports(listener.port)}),
        peers => json!({"ports": ports(listener.port), "from": peers}),
    }));
    let body = json!({"spec": {"podSelector": brokers, "policyTypes": ["Ingress"], "ingress": rules}});
    Some(Manifest::owned(cluster, Kind::NetworkPolicy, cluster.network_policy(), body))
}
