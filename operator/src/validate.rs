//! From a spec to [`Settings`], or to a sentence that names the field at fault.
//!
//! The API server refuses most bad specs. What it cannot express is checked here, and so are the few rules on which
//! the operator's own safety rests, since the installed definition may be older than the operator.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use taffrail_metadata::config::{Scope, find_broker_setting};

use crate::applied::Settings;
use crate::crd::{KafkaClusterSpec, MAX_REPLICAS, Quantity, Resources};

/// The settings are kept in an annotation, and all of an object's annotations must fit 256 KiB.
const MAX_SETTINGS_BYTES: usize = 64 * 1024;

pub fn settings(spec: &Value, default_image: &str) -> Result<Settings, String> {
    let spec: KafkaClusterSpec =
        serde_path_to_error::deserialize(spec).map_err(|error| format!("spec.{}: {}", error.path(), error.inner()))?;
    check_replicas(spec.replicas)?;
    if spec.storage.size.is_zero() {
        return Err("spec.storage.size must be above zero".to_owned());
    }
    let (broker_config, cluster_config) = split_config(&spec)?;
    check_replication(spec.replicas, &cluster_config)?;
    let resources = spec.resources.unwrap_or_else(default_resources);
    check_resources(&resources)?;

    let settings = Settings {
        replicas: spec.replicas,
        image: spec.image.unwrap_or_else(|| default_image.to_owned()),
        resources,
        storage: spec.storage,
        pod: spec.pod,
        listeners: spec.listeners,
        broker_config,
        cluster_config,
    };
    if json!(settings).to_string().len() > MAX_SETTINGS_BYTES {
        return Err(format!("spec is larger than {MAX_SETTINGS_BYTES} bytes: shorten spec.pod or spec.config"));
    }
    Ok(settings)
}

pub fn check_replicas(replicas: u32) -> Result<(), String> {
    if (1..=MAX_REPLICAS).contains(&replicas) {
        Ok(())
    } else {
        Err(format!("spec.replicas must be from 1 to {MAX_REPLICAS}, not {replicas}"))
    }
}

type Config = BTreeMap<String, String>;

/// Returns the settings that need a restart and those that do not, in their normal form.
fn split_config(spec: &KafkaClusterSpec) -> Result<(Config, Config), String> {
    let (mut broker, mut cluster) = (Config::new(), Config::new());
    for (name, value) in &spec.config {
        let (scope, value) = check_setting(name, value).map_err(|fault| format!("spec.config: {fault}"))?;
        match scope {
            Scope::Broker => broker.insert(name.clone(), value),
            Scope::Cluster => cluster.insert(name.clone(), value),
            Scope::Reserved => return Err(format!("spec.config: {name} is set by the operator: remove it")),
        };
    }
    for (field, name, value) in [
        ("minInsyncReplicas", "min.insync.replicas", json!(spec.min_insync_replicas)),
        ("defaultReplicationFactor", "default.replication.factor", json!(spec.default_replication_factor)),
        ("durability", "durability", json!(spec.durability)),
    ] {
        if value.is_null() {
            continue;
        }
        let (_, value) = check_setting(name, &value).map_err(|fault| format!("spec.{field}: {fault}"))?;
        if let Some(other) = cluster.insert(name.to_owned(), value.clone()).filter(|other| *other != value) {
            return Err(format!("spec.{field} is {value}, but spec.config sets {name} to {other}: remove one"));
        }
    }
    Ok((broker, cluster))
}

fn check_setting(name: &str, value: &Value) -> Result<(Scope, String), String> {
    let setting = find_broker_setting(name).map_err(|error| error.to_string())?;
    let text = match value {
        Value::String(text) => text.trim_start_matches('\u{feff}').trim().to_owned(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        _ => return Err(format!("{name} must be a string, a number or a boolean")),
    };
    // The settings file has no escapes, so the rest of the value would be read as another setting.
    if text.contains(['\n', '\r']) {
        return Err(format!("{name} must not contain a line break"));
    }
    Ok((setting.scope, setting.check(&text).map_err(|error| error.to_string())?))
}

fn check_replication(replicas: u32, config: &Config) -> Result<(), String> {
    let number = |name: &str| config.get(name).and_then(|value| value.parse::<u32>().ok());
    for name in config.keys().filter(|name| name.ends_with(".replication.factor")) {
        if let Some(factor) = number(name).filter(|factor| *factor > replicas) {
            return Err(format!("spec.config: {name} is {factor}, but spec.replicas is only {replicas}"));
        }
    }
    let factor = number("default.replication.factor").unwrap_or(replicas.min(3));
    match number("min.insync.replicas").filter(|min_isr| *min_isr > factor) {
        Some(min_isr) => Err(format!(
            "spec.minInsyncReplicas (min.insync.replicas) is {min_isr}, but the replication factor is only {factor}"
        )),
        None => Ok(()),
    }
}

fn check_resources(resources: &Resources) -> Result<(), String> {
    for (name, request) in &resources.requests {
        if let Some(limit) = resources.limits.get(name).filter(|limit| *limit < request) {
            return Err(format!("spec.resources.requests.{name} is {request}, which is above its limit of {limit}"));
        }
    }
    Ok(())
}

/// A pod that requests nothing is the first to be evicted, and the last to get the CPU for its Lease.
fn default_resources() -> Resources {
    let request = |name: &str, amount| (name.to_owned(), Quantity::parse(amount).expect("a literal"));
    Resources { requests: [request("cpu", "100m"), request("memory", "128Mi")].into(), limits: BTreeMap::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_the_field() {
        for (spec, expected) in [
            (json!({"replicas": "three"}), "spec.replicas: invalid type"),
            (json!({"replicas": 0}), "spec.replicas must be from 1"),
            (json!({"storage": {"size": "0Gi"}}), "spec.storage.size must be above zero"),
            (json!({"resources": {"limits": {"memory": "1GB"}}}), "spec.resources.limits.memory: \"1GB\" is not"),
            (json!({"resources": {"requests": {"cpu": 2}, "limits": {"cpu": "500m"}}}), "requests.cpu is 2"),
            (json!({"config": {"log.retention.huors": 1}}), "spec.config: unknown setting \"log.retention.huors\""),
            (json!({"config": {"num.partitions": "many"}}), "spec.config: num.partitions must be a whole number"),
            (json!({"config": {"num.partitions": {"a": 1}}}), "num.partitions must be a string, a number"),
            (json!({"config": {"listeners": "a://:1"}}), "spec.config: listeners is set by the operator"),
            (json!({"config": {"num.io.threads": "1\nlisteners=a://:1"}}), "must not contain a line break"),
            (json!({"config": {"offsets.topic.replication.factor": 4}}), "spec.replicas is only 3"),
            (json!({"replicas": 1, "config": {"min.insync.replicas": 2}}), "replication factor is only 1"),
            (json!({"minInsyncReplicas": 2, "config": {"min.insync.replicas": 1}}), "spec.minInsyncReplicas is 2, but"),
            (json!({"pod": {"annotations": {"a": "x".repeat(70_000)}}}), "spec is larger than"),
        ] {
            let refusal = settings(&spec, "broker:1").unwrap_err();
            assert!(refusal.contains(expected), "{refusal:?} lacks {expected:?}");
        }
    }

    #[test]
    fn spelling_does_not_matter() {
        let bare = json!({
            "config": {"num.partitions": 6, "auto.create.topics.enable": false, "durability": "Replicated"},
            "resources": {"requests": {"cpu": 0.5, "memory": "1Gi"}},
        });
        let quoted = json!({
            "durability": "Replicated",
            "config": {"num.partitions": "\u{feff}6\r\n", "auto.create.topics.enable": "false"},
            "resources": {"requests": {"cpu": "500m", "memory": "1024Mi"}},
            "pod": {"affinity": {}, "tolerations": [], "securityContext": {}},
        });
        assert_eq!(settings(&bare, "broker:1").unwrap(), settings(&quoted, "broker:1").unwrap());
    }

    #[test]
    fn settings_are_split_by_scope() {
        let spec = json!({"minInsyncReplicas": 1, "config": {"log.retention.hours": 72, "num.network.threads": 2}});
        let settings = settings(&spec, "broker:1").unwrap();
        assert_eq!(json!(settings.broker_config), json!({"num.network.threads": "2"}));
        assert_eq!(json!(settings.cluster_config), json!({"log.retention.hours": "72", "min.insync.replicas": "1"}));
    }
}
