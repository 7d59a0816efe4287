use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::Manifest;
use crate::kind::Kind;
use crate::names::Cluster;
use crate::secrets::Files;

pub const KEY: &str = "secret";

/// The secret that brokers prove to each other (rule 14). Its file holds text, so that it can be copied by hand.
pub fn build(cluster: &Cluster, random: [u8; 32]) -> Manifest {
    with_files(cluster, cluster.peer_secret(), &Files::from_iter([(KEY, STANDARD.encode(random))]))
}

/// The pods' certificates can be made again. The others outlive the KafkaCluster, as its data and its clients do.
pub fn with_files(cluster: &Cluster, name: String, files: &Files) -> Manifest {
    let build = if name == cluster.certificates_secret() { Manifest::owned } else { Manifest::retained };
    build(cluster, Kind::Secret, name, json!({"type": "Opaque", "data": files.encode()}))
}
