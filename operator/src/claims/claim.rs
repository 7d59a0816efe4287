//! One resource, checked once as it arrives.

use std::fmt::Debug;

use k8s_openapi::jiff::Timestamp;
use kube::api::ApiResource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::lean::LeanObject;

/// What tells KafkaTopics from KafkaUsers.
pub trait Claimant: Clone + Debug + 'static {
    /// What a resource claims, as in "the topic".
    const NOUN: &str;
    /// The reason of the condition Conflict.
    const SAME: &str;
    type Wanted: Clone + Debug;
    type Status: Clone + Debug + Default + DeserializeOwned + PartialEq + Serialize;

    fn resource() -> ApiResource;
    /// The name by which Kafka clients know it.
    fn subject(name: &str, spec: &Value) -> String;
    /// It repeats some of the API server's checks, since the installed definition may be older than the operator.
    fn wanted(spec: &Value, subject: &str) -> Result<Self::Wanted, String>;
    /// Whether its status says that the subject is its own.
    fn holds(claim: &Claim<Self>) -> bool;
    /// Whether it leaves an [`Order`](super::Order) as it goes.
    fn orders_deletion(spec: &Value) -> bool;
}

/// A resource's claim on a topic or a user.
#[derive(Clone, Debug)]
pub struct Claim<K: Claimant> {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub created: Timestamp,
    /// These three are read even from a spec that is at fault elsewhere.
    pub cluster: String,
    pub subject: String,
    pub orders_deletion: bool,
    /// The error names the field.
    pub wanted: Result<K::Wanted, String>,
    pub status: K::Status,
}

impl<K: Claimant> From<LeanObject> for Claim<K> {
    fn from(LeanObject { metadata, spec, status }: LeanObject) -> Self {
        let name = metadata.name.unwrap_or_default();
        let subject = K::subject(&name, &spec);
        Self {
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation,
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            cluster: spec["clusterRef"]["name"].as_str().unwrap_or_default().to_owned(),
            orders_deletion: K::orders_deletion(&spec),
            wanted: K::wanted(&spec, &subject),
            status: serde_json::from_value(status).unwrap_or_default(),
            name,
            subject,
        }
    }
}

/// The error names the field.
pub fn parse_spec<S: DeserializeOwned>(spec: &Value) -> Result<S, String> {
    serde_path_to_error::deserialize(spec).map_err(|error| {
        let field = format!("spec.{}", error.path());
        format!("{}: {}", field.trim_end_matches('.'), error.inner())
    })
}
