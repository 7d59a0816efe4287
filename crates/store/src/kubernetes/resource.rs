#![expect(clippy::duplicated_attributes, reason = "printer columns share their types")]

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Part of a Kafka cluster's metadata. Brokers and the operator write it.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "taffrail.io",
    version = "v1alpha1",
    kind = "KafkaMetadata",
    singular = "kafkametadata",
    plural = "kafkametadata",
    category = "taffrail",
    namespaced,
    doc = "A Kafka cluster's topics, brokers and partition leaders, as written by Taffrail. Do not edit or delete it \
           while the cluster's volumes exist: the brokers stop without it."
)]
#[kube(
    printcolumn(name = "Cluster", type_ = "string", json_path = r".metadata.labels.taffrail\.io/cluster"),
    printcolumn(name = "Role", type_ = "string", json_path = ".spec.role"),
    printcolumn(name = "Sequence", type_ = "integer", json_path = ".spec.sequence"),
    printcolumn(name = "Bytes", type_ = "integer", json_path = ".spec.sizeBytes"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct KafkaMetadataSpec {
    /// Head: the cluster's latest changes. Chunk: a piece of a snapshot that the head refers to.
    pub role: Role,
    /// How many changes the cluster's metadata had gone through at this head or snapshot.
    pub sequence: i64,
    /// The size of the data, before base64.
    pub size_bytes: i64,
    /// The compressed metadata, in base64.
    pub data: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Role {
    Head,
    Chunk,
}

impl KafkaMetadataSpec {
    pub(super) fn new(role: Role, sequence: u64, bytes: &[u8]) -> Self {
        let sequence = sequence.try_into().unwrap_or(i64::MAX);
        Self { role, sequence, size_bytes: bytes.len() as i64, data: BASE64.encode(bytes) }
    }

    /// Text that is not base64 is passed on as it is, for the reader to report as damage.
    pub(super) fn into_bytes(self) -> Bytes {
        BASE64.decode(&self.data).map_or_else(|_| self.data.into(), Bytes::from)
    }
}
