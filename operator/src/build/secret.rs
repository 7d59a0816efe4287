use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::Manifest;
use crate::kind::Kind;
use crate::names::Cluster;

pub const KEY: &str = "secret";

/// The secret that brokers prove to each other (rule 14). Its file holds text, so that it can be copied by hand.
pub fn build(cluster: &Cluster, random: [u8; 32]) -> Manifest {
    let file = STANDARD.encode(random);
    let body = json!({"type": "Opaque", "data": {KEY: STANDARD.encode(file)}});
    Manifest::retained(cluster, Kind::Secret, cluster.peer_secret(), body)
}
