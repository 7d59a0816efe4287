//! The settings that a cluster runs with, and the record of them that outlives the operator.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::crd::{
    Authentication, Authorization, Listener, ListenerType, Mode, PodSettings, Rack, Resources, Storage, Tls, is_default,
};

const VERSION: u64 = 1;
/// For a cluster with TLS, logins or ACLs. An operator that knows none of them must not take it for an open one.
const VERSION_SECURED: u64 = 2;
/// A third of what a small cloud volume writes, which leaves the rest to the producers.
pub const DEFAULT_MOVE_BYTES_PER_SECOND: i64 = 50 << 20;
pub const THROTTLES: [&str; 2] = ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];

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
    #[serde(default, skip_serializing_if = "is_default")]
    pub rack: Option<Rack>,
    /// The last restart that was asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    #[serde(default, skip_serializing_if = "is_default")]
    pub format_level: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub authorization: Option<Authorization>,
}

impl Settings {
    /// These settings, with a constant for all that a running pod can take on.
    fn for_pods(&self) -> Self {
        // No `..`: a new field must be given a place here.
        let Self {
            image,
            resources,
            pod,
            listeners,
            broker_config,
            rack,
            restart,
            authorization,
            replicas: _,
            storage: _,
            cluster_config: _,
            mode: _,
            format_level: _,
        } = self.clone();
        let bare = |listener: Listener| Listener {
            type_: if listener.is_external() { ListenerType::NodePort } else { ListenerType::Internal },
            name: listener.name,
            port: listener.port,
            tls: listener.tls.map(|_| Tls::default()),
            authentication: listener.authentication.map(|own| Authentication { client_ca_secret_ref: None, ..own }),
            ..Listener::default()
        };
        Self {
            image,
            resources,
            pod,
            listeners: listeners.into_iter().map(bare).collect(),
            broker_config,
            rack,
            restart,
            authorization,
            replicas: 0,
            storage: Storage::default(),
            cluster_config: BTreeMap::new(),
            mode: Mode::Running,
            format_level: None,
        }
    }

    /// Whether brokers must be told their [`Site`](taffrail_metadata::Site).
    pub fn needs_sites(&self) -> bool {
        self.rack.is_some() || self.listeners.iter().any(Listener::is_external)
    }

    pub fn has_tls(&self) -> bool {
        self.listeners.iter().any(|listener| listener.tls.is_some())
    }

    fn is_secured(&self) -> bool {
        let has_logins = self.listeners.iter().any(|listener| listener.authentication.is_some());
        self.has_tls() || has_logins || self.authorization.is_some()
    }

    /// The cluster-wide settings for the metadata image.
    pub fn declared(&self) -> BTreeMap<String, String> {
        let throttles = THROTTLES.map(|name| (name.to_owned(), DEFAULT_MOVE_BYTES_PER_SECOND.to_string()));
        throttles.into_iter().chain(self.cluster_config.clone()).collect()
    }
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
    /// How many brokers above `settings.replicas` the gate has yet to let go.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaving: u32,
}

impl Applied {
    pub fn new(settings: Settings) -> Self {
        let digest = Sha256::digest(json!(settings.for_pods()).to_string());
        let revision = digest[..5].iter().map(|byte| format!("{byte:02x}")).collect();
        let version = if settings.is_secured() { VERSION_SECURED } else { VERSION };
        Self { version, phase: Phase::New, revision, settings, leaving: 0 }
    }

    pub fn changed_to(&self, settings: Settings) -> Self {
        let mut next = Self { phase: self.phase, ..Self::new(settings) };
        if next.settings.for_pods() == self.settings.for_pods() {
            next.revision = self.revision.clone();
        }
        if self.phase == Phase::Started {
            next.leaving = self.brokers().saturating_sub(next.settings.replicas);
        }
        next
    }

    /// Those that stay, and those that are leaving.
    pub fn brokers(&self) -> u32 {
        self.settings.replicas.saturating_add(self.leaving)
    }

    pub fn is_hibernated(&self) -> bool {
        self.settings.mode == Mode::Hibernated
    }

    pub fn encode(&self) -> String {
        json!(self).to_string()
    }

    pub fn decode(text: &str) -> Result<Self, String> {
        let value: serde_json::Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if value["version"] != VERSION && value["version"] != VERSION_SECURED {
            return Err(format!(
                "it has version {}, and this operator reads up to {VERSION_SECURED}",
                value["version"]
            ));
        }
        let applied: Self = serde_json::from_value(value).map_err(|error| error.to_string())?;
        crate::validate::check_replicas(applied.settings.replicas)?;
        crate::validate::check_replicas(applied.brokers())?;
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
        assert!(refusal(r#""version":1"#, r#""version":3"#).contains("version 3"));
        assert!(refusal(r#""replicas":3"#, r#""replicas":4000000000"#).contains("replicas"));
    }
}
