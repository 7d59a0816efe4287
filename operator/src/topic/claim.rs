//! One KafkaTopic, checked once as it arrives.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use taffrail_metadata::config::{Configs, find_topic_setting};
use taffrail_metadata::{check_topic_name, is_internal_topic};

use super::crd::{DeletionPolicy, KafkaTopicSpec, KafkaTopicStatus};
use crate::lean::LeanObject;

/// A resource's claim on a topic.
#[derive(Clone, Debug)]
pub struct Claim {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub created: Timestamp,
    /// These three are read even from a spec that is at fault elsewhere.
    pub cluster: String,
    pub topic: String,
    pub deletion_policy: DeletionPolicy,
    /// The error names the field.
    pub wanted: Result<Wanted, String>,
    pub status: KafkaTopicStatus,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// In normal form, as the image has them.
    pub configs: Configs,
}

impl From<LeanObject> for Claim {
    fn from(LeanObject { metadata, spec, status }: LeanObject) -> Self {
        let name = metadata.name.unwrap_or_default();
        let topic = spec["topicName"].as_str().unwrap_or(&name).to_owned();
        Self {
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation,
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            cluster: spec["clusterRef"]["name"].as_str().unwrap_or_default().to_owned(),
            deletion_policy: DeletionPolicy::deserialize(&spec["deletionPolicy"]).unwrap_or_default(),
            wanted: wanted(&spec, &topic),
            status: KafkaTopicStatus::deserialize(&status).unwrap_or_default(),
            name,
            topic,
        }
    }
}

/// It repeats some of the API server's checks, since the installed definition may be older than the operator.
fn wanted(spec: &Value, topic: &str) -> Result<Wanted, String> {
    let spec: KafkaTopicSpec = serde_path_to_error::deserialize(spec).map_err(|error| {
        let field = format!("spec.{}", error.path());
        format!("{}: {}", field.trim_end_matches('.'), error.inner())
    })?;
    check_topic_name(topic).map_err(|refusal| format!("spec.topicName: {refusal}"))?;
    if is_internal_topic(topic) {
        return Err(format!("spec.topicName: {topic} is the brokers' own"));
    }
    let factor = spec.replication_factor.map(i32::from);
    for (field, number) in [("partitions", spec.partitions), ("replicationFactor", factor)] {
        if let Some(number @ ..1) = number {
            return Err(format!("spec.{field} must be at least 1, not {number}"));
        }
    }
    let checked = spec.config.iter().map(|(name, value)| Ok((name.clone(), normal_form(name, value)?)));
    let configs = checked.collect::<Result<_, String>>().map_err(|fault| format!("spec.config: {fault}"))?;
    Ok(Wanted { partitions: spec.partitions, replication_factor: spec.replication_factor, configs })
}

fn normal_form(name: &str, value: &Value) -> Result<String, String> {
    let setting = find_topic_setting(name).map_err(|error| error.to_string())?;
    let text = match (value, value.as_f64()) {
        (Value::String(text), _) => text.trim_start_matches('\u{feff}').to_owned(),
        // Helm writes 86400000 as 8.64e+07, and this prints it with neither exponent nor fraction.
        (_, Some(number)) if value.is_f64() => number.to_string(),
        (Value::Bool(_) | Value::Number(_), _) => value.to_string(),
        _ => return Err(format!("{name} must be a string, a number or a boolean")),
    };
    setting.check(&text).map_err(|error| error.to_string())
}
