use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::json;
use taffrail_store::kubernetes::broker_policy_rules;

use super::Manifest;
use crate::kind::Kind;
use crate::names::Cluster;

pub fn build(cluster: &Cluster, replicas: u32) -> Manifest {
    let mut rules = broker_policy_rules(&cluster.name, replicas as i32);
    // For its site. A mounted ConfigMap would show that up to a minute late.
    rules.push(PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["configmaps".to_owned()]),
        resource_names: Some(vec![cluster.config_map()]),
        verbs: vec!["get".to_owned()],
        ..PolicyRule::default()
    });
    Manifest::owned(cluster, Kind::Role, cluster.account(), json!({"rules": rules}))
}
