use serde_json::json;

use super::Manifest;
use crate::kind::Kind;
use crate::names::Cluster;

/// Empty: the brokers fill them in. RBAC cannot limit `create` to a name, so brokers are not allowed to create them.
pub fn build(cluster: &Cluster, replicas: u32) -> Vec<Manifest> {
    cluster.leases(replicas).into_iter().map(|name| Manifest::owned(cluster, Kind::Lease, name, json!({}))).collect()
}
