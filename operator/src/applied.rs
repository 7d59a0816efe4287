//! The settings that a cluster runs with, and the record of them that outlives the operator.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::crd::{Listener, PodSettings, Resources, Storage};

const VERSION: u64 = 1;

/// A valid spec with its defaults filled in. Every object is built from this, never from the spec.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub replicas: u32,
    pub image: String,
    pub resources: Resources,
    pub storage: Storage,
    pub pod: PodSettings,
    pub listeners: Vec<Listener>,
    /// Read by a broker as it starts.
    pub broker_config: BTreeMap<String, String>,
    /// Kept in the metadata image, and so changed with no restart.
    pub cluster_config: BTreeMap<String, String>,
}

impl Settings {
    /// The fields in which `wanted` differs, and which running pods cannot take on.
    pub fn changes_needing_new_pods(&self, wanted: &Self) -> Vec<Change> {
        // No `..`: a new field must be given a place here.
        let Self { replicas, image, resources, storage, pod, listeners, broker_config, cluster_config: _ } = self;
        let mut changes = Vec::new();
        let mut note = |differs: bool, field: &str, applied: String| {
            if differs {
                changes.push(Change { field: format!("spec.{field}"), applied });
            }
        };
        let or_unset = |value: Option<&String>| value.map_or("unset", String::as_str).to_owned();
        note(*replicas != wanted.replicas, "replicas", replicas.to_string());
        note(*image != wanted.image, "image", image.clone());
        note(*resources != wanted.resources, "resources", json!(resources).to_string());
        note(storage.size != wanted.storage.size, "storage.size", storage.size.to_string());
        note(
            storage.class_name != wanted.storage.class_name,
            "storage.className",
            or_unset(storage.class_name.as_ref()),
        );
        note(*pod != wanted.pod, "pod", json!(pod).to_string());
        note(*listeners != wanted.listeners, "listeners", json!(listeners).to_string());
        for name in broker_config.keys().chain(wanted.broker_config.keys()).collect::<BTreeSet<_>>() {
            let applied = broker_config.get(name);
            note(applied != wanted.broker_config.get(name), &format!("config[{name}]"), or_unset(applied));
        }
        changes
    }
}

#[derive(Debug, PartialEq)]
pub struct Change {
    pub field: String,
    /// The value in force.
    pub applied: String,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Phase {
    /// No pod has been ready yet, so replacing them all disrupts nothing.
    New,
    Started,
}

/// The last spec that was applied whole, stored as JSON in an annotation.
///
/// The copy that counts is on the StatefulSet, where it changes in one write with the pod template. The ConfigMap
/// has another, from which a deleted StatefulSet is rebuilt.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Applied {
    version: u64,
    pub phase: Phase,
    /// Names the settings that pods were made with. It is stored, so that a new operator outdates no pod.
    pub revision: String,
    pub settings: Settings,
}

impl Applied {
    pub fn new(settings: Settings) -> Self {
        let for_pods = Settings { cluster_config: BTreeMap::new(), ..settings.clone() };
        let digest = Sha256::digest(json!(for_pods).to_string());
        let revision = digest[..5].iter().map(|byte| format!("{byte:02x}")).collect();
        Self { version: VERSION, phase: Phase::New, revision, settings }
    }

    pub fn encode(&self) -> String {
        json!(self).to_string()
    }

    pub fn decode(text: &str) -> Result<Self, String> {
        let value: serde_json::Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if value["version"] != VERSION {
            return Err(format!("it has version {}, and this operator reads version {VERSION}", value["version"]));
        }
        let applied: Self = serde_json::from_value(value).map_err(|error| error.to_string())?;
        crate::validate::check_replicas(applied.settings.replicas)?;
        Ok(applied)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"phase":"Started","revision":"0123456789","settings":{
        "brokerConfig":{"a":"1"},"clusterConfig":{"b":"2"},"image":"broker:1",
        "listeners":[{"name":"plain","port":9092,"type":"Internal"}],"pod":{"labels":{"team":"x"}},"replicas":3,
        "resources":{"requests":{"cpu":"1"}},"storage":{"className":"fast","size":"10Gi"}},"version":1}"#;

    #[test]
    fn version_1_is_frozen() {
        assert_eq!(Applied::decode(VERSION_1).unwrap().encode(), VERSION_1.replace(['\n', ' '], ""));
    }

    #[test]
    fn a_newer_or_absurd_record_is_refused() {
        let refusal = |from, to| Applied::decode(&VERSION_1.replace(from, to)).unwrap_err();
        assert!(refusal(r#""version":1"#, r#""version":2"#).contains("version 2"));
        assert!(refusal(r#""replicas":3"#, r#""replicas":4000000000"#).contains("replicas"));
    }
}
