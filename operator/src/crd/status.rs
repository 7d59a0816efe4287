use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SecretRef, Storage};

/// What the operator last saw.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KafkaClusterStatus {
    /// The metadata.generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready (running as the spec says), Progressing, Degraded, Paused, Hibernated and VolumesRetained.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The broker pods that exist.
    #[serde(default)]
    pub replicas: i32,
    /// The broker pods that are ready.
    #[serde(default)]
    pub ready_replicas: i32,
    /// The broker pods that run with what the spec says.
    #[serde(default)]
    pub updated_replicas: i32,
    /// The label selector of the broker pods.
    #[serde(default)]
    pub selector: String,
    /// The cluster id that Kafka clients see.
    #[serde(rename = "clusterID", skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// Where clients connect, through the first listener.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap_servers: Option<String>,
    /// Where clients connect, for each listener that has an address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<ListenerStatus>,
    /// The image that brokers start with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The format level of the metadata.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format_level: Option<i32>,
    /// The last value of the annotation taffrail.io/restart for which every broker has been restarted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarted: Option<String>,
    /// While replicas are spread anew: the partitions that are moving or have yet to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions_to_move: Option<i32>,
    /// What the claims ask for. Absent until a claim is bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListenerStatus {
    /// The listener's name.
    pub name: String,
    /// The value for a client's bootstrap.servers.
    pub bootstrap_servers: String,
    /// The Secret whose ca.crt clients should trust. Absent without tls, and for a supplied Secret that has no ca.crt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<SecretRef>,
}
