//! Doc comments on the types and fields of this file are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "it takes two printer columns of one type for a mistake")]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use taffrail_metadata::MAX_PARTITIONS;

use crate::crd::MAX_REPLICAS;

/// The topic that is wanted. Changes made through the Kafka API are taken back.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(
    group = "taffrail.io",
    version = "v1alpha1",
    kind = "KafkaTopic",
    doc = "A topic of a KafkaCluster. It is created, or adopted if it exists.",
    namespaced,
    shortname = "tafft",
    category = "taffrail",
    status = "KafkaTopicStatus",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterRef.name"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Partitions", type_ = "integer", json_path = ".status.partitions"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicationFactor"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Topic", type_ = "string", json_path = ".status.topicName", priority = "1"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.replicationFactor) || !has(self.config) || !has(self.config.min__dot__insync__dot__replicas) \
             || !string(self.config.min__dot__insync__dot__replicas).matches('^[0-9]{1,9}$') \
             || int(self.config.min__dot__insync__dot__replicas) <= self.replicationFactor",
    "fieldPath": ".config",
    "message": "min.insync.replicas cannot be above replicationFactor: lower the one, or raise the other",
}]))]
pub struct KafkaTopicSpec {
    /// The KafkaCluster, in this namespace. It cannot change.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "a topic cannot move to another cluster: create another KafkaTopic",
    }]))]
    pub cluster_ref: ClusterRef,
    /// The name that Kafka clients use. It cannot change. Default: metadata.name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249), extend("x-kubernetes-validations" = [
        {
            "rule": "self.matches('^[a-zA-Z0-9._-]+$') && self != '.' && self != '..'",
            "message": "use only ASCII letters, digits, '.', '_' and '-', and more than one or two dots",
        },
        {
            "rule": "self != '__consumer_offsets' && self != '__transaction_state'",
            "message": "this topic is the brokers' own: set it up in the KafkaCluster's spec.config",
        },
    ]))]
    pub topic_name: Option<String>,
    /// It can only grow, which sends keys to other partitions. Default: as the topic has, or else num.partitions.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_PARTITIONS))]
    pub partitions: Option<i32>,
    /// The copies of each partition. Default: as the topic has, or else the cluster's defaultReplicationFactor.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = MAX_REPLICAS))]
    pub replication_factor: Option<i16>,
    /// All of the topic's own configs, by their Kafka names. Numbers and booleans may be bare or quoted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "config_schema")]
    pub config: BTreeMap<String, Value>,
    /// Whether deleting this resource keeps the topic and its records (Retain), or deletes them (Delete).
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

/// CEL sees only the keys that the schema names.
fn config_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 64,
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": {
            "min.insync.replicas": {
                "description": "How many replicas must be in sync for acks=all. At most replicationFactor.",
                "x-kubernetes-int-or-string": true,
                "maxLength": 32,
            },
        },
    })
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct ClusterRef {
    /// The KafkaCluster's name.
    #[schemars(length(min = 1, max = 40), pattern(r"^[a-z]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KafkaTopicStatus {
    /// The metadata.generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready (the topic is as the spec says) and Conflict (another KafkaTopic names the same topic).
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The name that Kafka clients use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_name: Option<String>,
    /// The id of the topic that this resource has created or adopted. No other topic is ever deleted for it.
    #[serde(rename = "topicID", skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
    /// The partitions that the topic has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<i32>,
    /// The copies of the partition that has the fewest. Those still being made do not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication_factor: Option<i32>,
}

/// The rules that see the whole object.
///
/// Partitions are also compared with status, so that a growth that was never applied can be taken back.
pub fn object_rules() -> Value {
    json!([
        {
            "rule": "has(self.spec.topicName) || self.metadata.name.size() <= 249",
            "message": "a topic's name has at most 249 characters: shorten metadata.name, or set spec.topicName",
        },
        {
            "rule": "(has(self.spec.topicName) ? self.spec.topicName : self.metadata.name) == \
                     (has(oldSelf.spec.topicName) ? oldSelf.spec.topicName : self.metadata.name)",
            "fieldPath": ".spec.topicName",
            "message": "a topic cannot be renamed: create another KafkaTopic",
        },
        {
            "rule": "!has(self.spec.partitions) \
                     || (has(oldSelf.spec.partitions) && self.spec.partitions >= oldSelf.spec.partitions) \
                     || (has(oldSelf.status) \
                     ? !has(oldSelf.status.partitions) || self.spec.partitions >= oldSelf.status.partitions \
                     : !has(oldSelf.spec.partitions))",
            "fieldPath": ".spec.partitions",
            "message": "a topic cannot lose partitions: keep at least the number in status.partitions",
        },
    ])
}
