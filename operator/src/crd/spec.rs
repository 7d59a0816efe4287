//! Doc comments on the types and fields of this file are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "it takes two printer columns of one type for a mistake")]

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, LocalObjectReference, PodSecurityContext, Toleration, TopologySpreadConstraint,
};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Authorization, KafkaClusterStatus, Listener, Quantity};

pub const MAX_REPLICAS: u32 = 100;

/// The cluster that is wanted. A change of image, resources, pod, rack, authorization, the listeners' names, ports or
/// protocols, or a setting that brokers read at start, restarts them one at a time. So does a new value of the
/// annotation taffrail.io/restart.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(
    group = "taffrail.io",
    version = "v1alpha1",
    kind = "KafkaCluster",
    doc = "A Kafka-compatible cluster. Deleting it keeps its volumes and metadata.",
    namespaced,
    shortname = "taffc",
    category = "taffrail",
    status = "KafkaClusterStatus",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Brokers", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Up", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Bootstrap", type_ = "string", json_path = ".status.bootstrapServers"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.defaultReplicationFactor) || self.defaultReplicationFactor <= self.replicas",
        "fieldPath": ".defaultReplicationFactor",
        "message": "defaultReplicationFactor cannot be above replicas: lower it, or raise replicas",
    },
    {
        "rule": "!has(self.minInsyncReplicas) || self.minInsyncReplicas <= (has(self.defaultReplicationFactor) \
                 ? self.defaultReplicationFactor : (self.replicas < 3 ? self.replicas : 3))",
        "fieldPath": ".minInsyncReplicas",
        "message": "minInsyncReplicas cannot be above defaultReplicationFactor, which is min(3, replicas) \
                    unless set: lower the one, or raise the other",
    },
]))]
pub struct KafkaClusterSpec {
    /// The number of brokers. Partitions are moved onto new ones, and off those that leave, which are the highest ids.
    #[serde(default = "default_replicas")]
    #[schemars(with = "i32", range(min = 1, max = MAX_REPLICAS))]
    pub replicas: u32,
    /// How many replicas must be in sync for acks=all. Default: 2 from replication factor 3 up, else 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1))]
    pub min_insync_replicas: Option<u32>,
    /// The replication factor of topics that do not name one. Default: min(3, replicas).
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1))]
    pub default_replication_factor: Option<u32>,
    /// When a replica counts a record as stored: once synced (Disk, the default), or once in memory (Replicated).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub durability: Option<Durability>,
    /// The broker image. Default: the chart's, so that upgrading the chart upgrades the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512), pattern(r"^\S+$"))]
    pub image: Option<String>,
    /// Raises the format of the metadata, once every broker supports the level. It never falls, and builds that predate
    /// it can no longer run. Default: unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 65535))]
    pub format_level: Option<u16>,
    /// Hibernated stops every broker, and keeps the volumes, the metadata and the Services.
    #[serde(default)]
    pub mode: Mode,
    /// The most that one broker sends, and receives, each second for partitions that are being moved. Default: 50Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size_schema")]
    pub move_bytes_per_second: Option<Quantity>,
    /// Makes the operator leave the cluster alone. The brokers keep running, and status stays current.
    #[serde(default)]
    pub paused: bool,
    /// Broker settings by their Kafka names. Numbers and booleans may be bare or quoted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "config_schema")]
    pub config: BTreeMap<String, Value>,
    /// The broker container's resources. Default: requests of 100m CPU and 128Mi memory, and no limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Each broker's volume.
    #[serde(default)]
    pub storage: Storage,
    /// Spreads pods, and the replicas of each partition, over the values of a node label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rack: Option<Rack>,
    /// Settings for the brokers' pods.
    #[serde(default)]
    pub pod: PodSettings,
    /// What clients may do. Default: everything, once they are in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authorization: Option<Authorization>,
    /// The brokers' metrics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monitoring: Option<Monitoring>,
    /// The ports that clients connect to. The first gives status.bootstrapServers.
    #[serde(default = "default_listeners")]
    #[schemars(length(min = 1, max = 8), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["name"],
        "x-kubernetes-validations" = [{
            "rule": "self.all(a, self.exists_one(b, b.port == a.port))",
            "message": "two listeners have the same port: give each its own",
        }],
    ))]
    pub listeners: Vec<Listener>,
}

fn default_replicas() -> u32 {
    3
}

fn default_listeners() -> Vec<Listener> {
    vec![Listener { name: "plain".to_owned(), port: 9092, ..Listener::default() }]
}

fn config_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 256,
        "additionalProperties": {"x-kubernetes-preserve-unknown-fields": true},
    })
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Durability {
    Disk,
    Replicated,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Monitoring {
    /// The finest series that brokers export. It changes with no restart. Default: Partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Detail>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
pub enum Detail {
    Partition,
    Topic,
    Broker,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Mode {
    #[default]
    Running,
    Hibernated,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rack {
    /// The node label whose value is a broker's rack, such as topology.kubernetes.io/zone.
    #[schemars(
        length(max = 317),
        pattern(r"^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$")
    )]
    pub topology_key: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Resources {
    /// What the scheduler reserves, such as {cpu: 1, memory: 1Gi}.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
    /// The most that a broker may use. The page cache counts toward a memory limit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// The size of each volume. It can grow, if the StorageClass allows that.
    #[serde(default = "default_size")]
    #[schemars(schema_with = "size_schema")]
    pub size: Quantity,
    /// The StorageClass. Default: the Kubernetes cluster's default class.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub class_name: Option<String>,
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: default_size(), class_name: None }
    }
}

fn default_size() -> Quantity {
    Quantity::parse("10Gi").expect("a literal")
}

pub(crate) fn size_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "maxLength": 32,
        "minimum": 1,
        "pattern": r"^[0-9]+(\.[0-9]+)?([KMGTPE]i|[kMGTPE])?$",
    })
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// Added to the operator's own labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = [{
        "rule": "self.all(key, !key.startsWith('taffrail.io/') && key != 'app.kubernetes.io/managed-by')",
        "message": "app.kubernetes.io/managed-by and the labels under taffrail.io/ are the operator's: remove them",
    }]))]
    pub labels: BTreeMap<String, String>,
    /// The pods' annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// As in a pod. Unless it has a podAntiAffinity, brokers prefer nodes that have no other broker of the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinity: Affinity,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// As in a pod. The brokers carry the label taffrail.io/cluster. Default: as even over the racks as can be.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// Each field replaces its default: non-root, user, group and fsGroup 65532, the runtime's seccomp profile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub security_context: PodSecurityContext,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The rules that see the whole object.
///
/// Storage is compared with `status.storage`, what the volumes really are. Comparing with the old spec alone would
/// forbid taking back a growth that was never applied, or mending a class that never gave a volume.
pub(super) fn object_rules() -> Value {
    let size = |of: &str| format!("quantity(string({of}.storage.size))");
    let class = |of: &str| format!("(has({of}.storage.className) ? {of}.storage.className : '')");
    let rule = |holds: &dyn Fn(&str) -> String| {
        format!(
            "({}) || (has(oldSelf.status) && (!has(oldSelf.status.storage) || {}))",
            holds("oldSelf.spec"),
            holds("oldSelf.status")
        )
    };
    json!([
        {
            "rule": "self.metadata.name.size() <= 40 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
            "message": "metadata.name must be at most 40 lower-case letters, digits and hyphens, \
                        and start with a letter",
        },
        {
            "rule": rule(&|old| format!("!{}.isLessThan({})", size("self.spec"), size(old))),
            "fieldPath": ".spec.storage.size",
            "message": "volumes cannot shrink: keep at least the size in status.storage",
        },
        {
            "rule": rule(&|old| format!("{} == {}", class("self.spec"), class(old))),
            "fieldPath": ".spec.storage.className",
            "message": "volumes cannot change their class: keep the className in status.storage",
        },
        {
            "rule": "!has(self.spec.formatLevel) || !has(oldSelf.status) || !has(oldSelf.status.formatLevel) \
                     || self.spec.formatLevel >= oldSelf.status.formatLevel",
            "fieldPath": ".spec.formatLevel",
            "message": "the format level never falls: keep at least status.formatLevel, or remove the field",
        },
    ])
}
