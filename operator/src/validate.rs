//! From a spec to [`Settings`], or to a sentence that names the field at fault.
//!
//! The API server refuses most bad specs. What it cannot express is checked here, and so are the few rules on which
//! the operator's own safety rests, since the installed definition may be older than the operator.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};
use taffrail_metadata::config::{Scope, find_broker_setting};

use crate::applied::{Settings, THROTTLES};
use crate::crd::{KafkaClusterSpec, Listener, ListenerType, MAX_REPLICAS, Mechanism, Quantity, Resources};
use crate::names::RESTART_ANNOTATION;
use crate::secrets;

/// The settings are kept in an annotation, and all of an object's annotations must fit 256 KiB.
const MAX_SETTINGS_BYTES: usize = 64 * 1024;
const MAX_RESTART_BYTES: usize = 128;

pub fn settings(spec: &Value, restart: Option<String>, default_image: &str) -> Result<Settings, String> {
    let spec: KafkaClusterSpec =
        serde_path_to_error::deserialize(spec).map_err(|error| format!("spec.{}: {}", error.path(), error.inner()))?;
    check_replicas(spec.replicas)?;
    if spec.storage.size.is_zero() {
        return Err("spec.storage.size must be above zero".to_owned());
    }
    if restart.as_ref().is_some_and(|restart| restart.len() > MAX_RESTART_BYTES) {
        return Err(format!(
            "the annotation {RESTART_ANNOTATION} is longer than {MAX_RESTART_BYTES} bytes: shorten it"
        ));
    }
    check_listeners(&spec.listeners)?;
    spec.listeners.iter().try_for_each(check_security)?;
    if let Some(authorization) = &spec.authorization {
        authorization.super_users.iter().try_for_each(|user| check_super_user(user))?;
        let joined = json!(authorization.super_users.join(";"));
        check_setting("super.users", &joined).map_err(|fault| format!("spec.authorization.superUsers: {fault}"))?;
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
        rack: spec.rack,
        restart,
        mode: spec.mode,
        format_level: spec.format_level,
        authorization: spec.authorization,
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
    let move_rate = json!(spec.move_bytes_per_second.as_ref().map(Quantity::whole));
    let detail = spec.monitoring.as_ref().and_then(|monitoring| monitoring.detail);
    for (field, name, value) in [
        ("moveBytesPerSecond", THROTTLES[0], move_rate.clone()),
        ("moveBytesPerSecond", THROTTLES[1], move_rate),
        ("minInsyncReplicas", "min.insync.replicas", json!(spec.min_insync_replicas)),
        ("defaultReplicationFactor", "default.replication.factor", json!(spec.default_replication_factor)),
        ("durability", "durability", json!(spec.durability)),
        ("monitoring.detail", "metrics.detail", json!(detail.map(|detail| format!("{detail:?}").to_lowercase()))),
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

fn check_listeners(listeners: &[Listener]) -> Result<(), String> {
    let (mut node_ports, mut addresses) = (BTreeSet::new(), BTreeSet::new());
    for listener in listeners {
        let field = format!("spec.listeners[{}]", listener.name);
        let bootstrap = listener.bootstrap.iter().map(|bootstrap| bootstrap.node_port);
        let mut ports = bootstrap.chain(listener.brokers.iter().map(|broker| broker.node_port)).flatten();
        if let Some(port) = ports.find(|port| !node_ports.insert(*port)) {
            return Err(format!("{field}: nodePort {port} is named twice: give each Service its own"));
        }
        for broker in &listener.brokers {
            let Some(host) = &broker.host else { continue };
            if host.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified()) {
                return Err(format!("{field}.brokers: clients cannot connect to {host}: name the broker's own host"));
            }
            let by_default = (listener.type_ == ListenerType::LoadBalancer).then_some(listener.port);
            if let Some(port) = broker.port.or(by_default).filter(|port| !addresses.insert((host, *port))) {
                return Err(format!("{field}.brokers: {host}:{port} is named twice: give each broker its own address"));
            }
        }
        for block in listener.allow_from.iter().filter_map(|peer| peer.ip_block.as_ref()) {
            let is_cidr = |text: &&String| {
                let parts =
                    text.split_once('/').and_then(|(address, bits)| Some((address.parse().ok()?, bits.parse().ok()?)));
                parts.is_some_and(|(address, bits): (IpAddr, u8)| bits <= if address.is_ipv4() { 32 } else { 128 })
            };
            if let Some(text) = block.except.iter().flatten().chain([&block.cidr]).find(|text| !is_cidr(text)) {
                return Err(format!("{field}.allowFrom: {text:?} is not a block of addresses such as 192.0.2.0/24"));
            }
        }
    }
    Ok(())
}

fn check_security(listener: &Listener) -> Result<(), String> {
    let field = format!("spec.listeners[{}]", listener.name);
    let names = listener.secrets().try_for_each(|secret| secrets::check_name(&secret.name));
    names.map_err(|fault| format!("{field}: {fault}"))?;
    match listener.authentication.as_ref().map(|own| own.type_) {
        Some(type_ @ (Mechanism::Plain | Mechanism::Tls)) if listener.tls.is_none() => {
            Err(format!("{field}.authentication: type {} needs an encrypted listener: add tls", type_.name()))
        }
        type_ if (type_ == Some(Mechanism::Tls)) != listener.client_ca().is_some() => {
            Err(format!("{field}.authentication: type TLS needs clientCASecretRef, and no other type takes it"))
        }
        _ => Ok(()),
    }
}

/// In the settings file a semicolon would start another super user, and a line break another setting.
fn check_super_user(user: &str) -> Result<(), String> {
    let name = user.strip_prefix("User:").unwrap_or_default();
    if name.is_empty() || name.contains(|letter: char| letter == ';' || letter.is_control()) || user.trim() != user {
        return Err(format!("spec.authorization.superUsers: {user:?} is not one principal, such as User:admin"));
    }
    Ok(())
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
        let outside = |field: &str, value: Value| {
            let listener = json!({"name": "out", "port": 9094, "type": "LoadBalancer", field: value});
            json!({"listeners": [listener]})
        };
        for (spec, expected) in [
            (
                outside("brokers", json!([{"id": 0, "nodePort": 30001}, {"id": 1, "nodePort": 30001}])),
                "spec.listeners[out]: nodePort 30001",
            ),
            (outside("brokers", json!([{"id": 0, "host": "a"}, {"id": 1, "host": "a"}])), "a:9094 is named twice"),
            (outside("brokers", json!([{"id": 0, "host": "0.0.0.0"}])), "cannot connect to 0.0.0.0"),
            (outside("allowFrom", json!([{"ipBlock": {"cidr": "192.0.2.1"}}])), "spec.listeners[out].allowFrom"),
            (outside("tls", json!({"secretRef": {"name": "../other/a"}})), "is not the name of a Secret"),
            (
                outside("authentication", json!({"type": "PLAIN"})),
                "[out].authentication: type PLAIN needs an encrypted",
            ),
            (
                outside("authentication", json!({"type": "SCRAM-SHA-256", "clientCASecretRef": {"name": "a"}})),
                "no other type",
            ),
            (
                json!({"authorization": {"type": "ACL", "superUsers": ["User:a;User:b"]}}),
                "superUsers: \"User:a;User:b\"",
            ),
            (json!({"authorization": {"type": "ACL", "superUsers": ["User:a\nlisteners="]}}), "is not one principal"),
            (json!({"authorization": {"type": "ACL", "superUsers": ["admin"]}}), "is not one principal"),
            (
                json!({"authorization": {"type": "ACL", "superUsers": vec![format!("User:{}", "a".repeat(999)); 40]}}),
                "spec.authorization.superUsers: the value",
            ),
            (json!({"moveBytesPerSecond": "0"}), "spec.moveBytesPerSecond: leader"),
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
            let refusal = settings(&spec, None, "broker:1").unwrap_err();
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
        assert_eq!(settings(&bare, None, "broker:1").unwrap(), settings(&quoted, None, "broker:1").unwrap());
    }

    #[test]
    fn the_detail_of_metrics_is_a_cluster_wide_setting() {
        for (detail, value) in [("Partition", "partition"), ("Topic", "topic"), ("Broker", "broker")] {
            let settings = settings(&json!({"monitoring": {"detail": detail}}), None, "broker:1").unwrap();
            assert_eq!(json!(settings.cluster_config), json!({"metrics.detail": value}));
        }
    }

    #[test]
    fn settings_are_split_by_scope() {
        let spec = json!({"minInsyncReplicas": 1, "config": {"log.retention.hours": 72, "num.network.threads": 2}});
        let settings = settings(&spec, None, "broker:1").unwrap();
        assert_eq!(json!(settings.broker_config), json!({"num.network.threads": "2"}));
        assert_eq!(json!(settings.cluster_config), json!({"log.retention.hours": "72", "min.insync.replicas": "1"}));
    }
}
