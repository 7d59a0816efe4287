//! From a KafkaTopic's spec to what it wants, or to a sentence that names the field at fault.

use kube::api::ApiResource;
use serde::Deserialize;
use serde_json::Value;
use taffrail_metadata::config::{Configs, find_topic_setting};
use taffrail_metadata::{check_topic_name, is_internal_topic};

use super::crd::{DeletionPolicy, KafkaTopic, KafkaTopicSpec, KafkaTopicStatus};
use crate::claims::{self, Claimant, parse_spec};

#[derive(Clone, Debug)]
pub struct Topics;

pub type Claim = claims::Claim<Topics>;
pub type Order = claims::Order<Topics>;

#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// In normal form, as the image has them.
    pub configs: Configs,
}

impl Claimant for Topics {
    const NOUN: &str = "topic";
    const SAME: &str = "SameTopic";
    type Wanted = Wanted;
    type Status = KafkaTopicStatus;

    fn resource() -> ApiResource {
        ApiResource::erase::<KafkaTopic>(&())
    }

    fn subject(name: &str, spec: &Value) -> String {
        spec["topicName"].as_str().unwrap_or(name).to_owned()
    }

    fn wanted(spec: &Value, topic: &str) -> Result<Wanted, String> {
        check(parse_spec(spec)?, topic)
    }

    fn holds(claim: &Claim) -> bool {
        claim.status.topic_id.is_some()
    }

    fn orders_deletion(spec: &Value) -> bool {
        DeletionPolicy::deserialize(&spec["deletionPolicy"]).unwrap_or_default() == DeletionPolicy::Delete
    }
}

fn check(spec: KafkaTopicSpec, topic: &str) -> Result<Wanted, String> {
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
