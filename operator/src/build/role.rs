use serde_json::json;
use taffrail_store::kubernetes::broker_policy_rules;

use super::Manifest;
use crate::kind::Kind;
use crate::names::Cluster;

pub fn build(cluster: &Cluster, replicas: u32) -> Manifest {
    let rules = broker_policy_rules(&cluster.name, replicas as i32);
    Manifest::owned(cluster, Kind::Role, cluster.account(), json!({"rules": rules}))
}
