//! Doc comments on the types and fields of this file are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "it takes two printer columns of one type for a mistake")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::crd::{Mechanism, Quantity, SecretRef, size_schema};
use crate::topic::crd::ClusterRef;

/// The user that is wanted. Changes made through the Kafka API are taken back.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(
    group = "taffrail.io",
    version = "v1alpha1",
    kind = "KafkaUser",
    doc = "A user of a KafkaCluster, with its password, ACLs and quotas. Deleting it revokes them.",
    namespaced,
    shortname = "taffu",
    category = "taffrail",
    status = "KafkaUserStatus",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterRef.name"),
    printcolumn(name = "Principal", type_ = "string", json_path = ".status.principal"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Secret", type_ = "string", json_path = ".status.secretRef.name"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct KafkaUserSpec {
    /// The KafkaCluster, in this namespace. It cannot change.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "a user cannot move to another cluster: create another KafkaUser",
    }]))]
    pub cluster_ref: ClusterRef,
    /// The name to log in with, or a certificate's subject such as CN=app,O=shop. Changing it revokes the old one.
    /// Default: metadata.name, after CN= for type TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256), extend("x-kubernetes-validations" = [{
        "rule": "self != '*' && self != 'ANONYMOUS'",
        "message": "* and ANONYMOUS stand for many clients: name one user",
    }]))]
    pub user_name: Option<String>,
    /// How the user proves who it is. Default: SCRAM-SHA-512 with a generated password.
    #[serde(default)]
    pub authentication: UserAuthentication,
    /// All of the user's ACLs. They bind it once the KafkaCluster has spec.authorization.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub acls: Vec<AclRule>,
    /// Limits for all the user's clients together, on each broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quotas: Option<Quotas>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.type != 'TLS' || !has(self.passwordSecretRef)",
    "message": "a user of type TLS has no password: remove passwordSecretRef",
}]))]
pub struct UserAuthentication {
    /// As on the listener that it uses. TLS is for a client certificate, which you issue.
    #[serde(rename = "type", default)]
    pub type_: Mechanism,
    /// Where its password is. Default: the operator generates one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_secret_ref: Option<PasswordRef>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct PasswordRef {
    /// The Secret's name, in this namespace.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The key of the password. A line break at its end does not count.
    #[serde(default = "default_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

fn default_key() -> String {
    super::password::KEY.to_owned()
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct AclRule {
    /// One rule that denies outweighs all that allow.
    #[serde(rename = "type", default)]
    pub type_: RuleType,
    /// What the rule is about.
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "self.type == 'Cluster' ? !has(self.name) && self.patternType == 'Literal' : has(self.name)",
            "message": "a resource needs a name, except Cluster, which takes neither a name nor a prefix",
        },
        {
            "rule": "self.patternType == 'Literal' || !has(self.name) || self.name != '*'",
            "message": "* stands for every name only with patternType Literal",
        },
    ]))]
    pub resource: AclResource,
    /// Any of All, Read, Write, Create, Delete, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs and
    /// IdempotentWrite.
    #[schemars(length(min = 1, max = 11))]
    pub operations: Vec<AclOperation>,
    /// The one IP address from which the rule holds. Default: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 45))]
    pub host: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub enum RuleType {
    #[default]
    Allow,
    Deny,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AclResource {
    /// The kind of resource.
    #[serde(rename = "type")]
    pub type_: ResourceType,
    /// Its name, the start of its name, or * for all. Cluster has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub name: Option<String>,
    /// Prefix takes in every name that starts with this one.
    #[serde(default)]
    pub pattern_type: PatternType,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
pub enum ResourceType {
    Topic,
    Group,
    TransactionalId,
    Cluster,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub enum PatternType {
    #[default]
    Literal,
    Prefix,
}

// With the numbers of Kafka's protocol.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
pub enum AclOperation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Quotas {
    /// The bytes that it may produce each second, such as 1048576 or 1Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size_schema")]
    pub producer_byte_rate: Option<Quantity>,
    /// The bytes that it may fetch each second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size_schema")]
    pub consumer_byte_rate: Option<Quantity>,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KafkaUserStatus {
    /// The metadata.generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready (the user is as the spec says) and Conflict (another KafkaUser names the same user).
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The user as ACLs and superUsers spell it, once this resource holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,
    /// The Secret with the keys password and sasl.jaas.config. A user of type TLS has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

/// The rules that see the whole object.
pub fn object_rules() -> Value {
    json!([{
        "rule": "self.metadata.name.size() <= 200",
        "message": "metadata.name has at most 200 characters, since the Secret's name is made from it",
    }])
}
