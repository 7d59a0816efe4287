//! Doc comments on the types and fields of this file are what `kubectl explain` prints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct SecretRef {
    /// The Secret's name, in this namespace.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret with tls.key and tls.crt, as cert-manager writes it. Default: a certificate from the operator's own CA.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.type == 'TLS') == has(self.clientCASecretRef)",
    "message": "type TLS needs clientCASecretRef, and no other type takes it",
}]))]
pub struct Authentication {
    /// A SASL mechanism, or TLS for client certificates. PLAIN and TLS need the listener's tls.
    #[serde(rename = "type")]
    pub type_: Mechanism,
    /// A Secret whose ca.crt has the CAs of the clients' certificates.
    #[serde(rename = "clientCASecretRef", skip_serializing_if = "Option::is_none")]
    pub client_ca_secret_ref: Option<SecretRef>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Mechanism {
    #[default]
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "TLS")]
    Tls,
}

impl Mechanism {
    pub fn name(self) -> String {
        json!(self).as_str().unwrap_or_default().to_owned()
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Authorization {
    /// ACL allows a client only what an ACL grants it.
    #[serde(rename = "type")]
    pub type_: AuthorizationType,
    /// Principals that no ACL binds, such as User:admin or User:CN=ops.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 1024), pattern(r"^User:[^;\r\n]*[^;\s]$")))]
    pub super_users: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum AuthorizationType {
    #[serde(rename = "ACL")]
    Acl,
}
