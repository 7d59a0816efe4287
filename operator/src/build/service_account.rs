use serde_json::json;

use super::Manifest;
use crate::kind::Kind;
use crate::names::Cluster;

pub fn build(cluster: &Cluster) -> Manifest {
    Manifest::owned(cluster, Kind::ServiceAccount, cluster.account(), json!({}))
}
