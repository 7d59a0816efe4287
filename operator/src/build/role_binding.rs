use serde_json::json;

use super::Manifest;
use crate::kind::Kind;
use crate::names::Cluster;

pub fn build(cluster: &Cluster) -> Manifest {
    let body = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": cluster.account()},
        "subjects": [{"kind": "ServiceAccount", "name": cluster.account(), "namespace": cluster.namespace}],
    });
    Manifest::owned(cluster, Kind::RoleBinding, cluster.account(), body)
}
