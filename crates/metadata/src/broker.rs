use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{BrokerEpoch, BrokerId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// What a broker in a pod cannot find out by itself, and the operator tells it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// The node that this was worked out for.
    pub node: String,
    pub node_address: Option<String>,
    pub rack: Option<String>,
    /// The addresses for clients outside Kubernetes, by listener name.
    pub listeners: BTreeMap<String, Endpoint>,
    /// False while a listener has no address yet.
    pub complete: bool,
}

impl Site {
    /// The key of a broker's site in the cluster's ConfigMap. It has the version of the format.
    pub fn key(broker: BrokerId) -> String {
        format!("site-{broker}.v1.json")
    }
}

/// What one broker process says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    /// Random for each process. A clean shutdown leaves it on the volume as the token of rule 18.
    pub incarnation: Uuid,
    /// Random for each volume, chosen while it is blank.
    pub volume: Uuid,
    /// The UID of the volume's claim. It tells a restored copy from the original.
    pub claim: Option<String>,
    pub peer: Endpoint,
    /// The addresses for clients, by listener name.
    pub listeners: BTreeMap<String, Endpoint>,
    pub rack: Option<String>,
    pub max_format_level: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BrokerState {
    Active,
    /// Shutting down: it joins no ISR, and leads only what nobody else can.
    Stopping,
    Fenced,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub epoch: BrokerEpoch,
    pub state: BrokerState,
    /// How often this process was fenced while alive. From the first time on, only its Lease can fence it (rule 10).
    pub false_fences: u32,
    pub registration: Registration,
}

/// How far a registering broker's logs can be believed (rules 18 and 19).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trust {
    /// It shut down cleanly: its logs are as it left them.
    Vouches,
    /// It holds what it had synced, and perhaps no more.
    Crashed,
    /// The volume is a copy, or was rolled back: even synced records may be missing.
    Restored,
    Blank,
}
