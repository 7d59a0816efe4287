//! What brokers say of their volumes, and what a person says to them.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use taffrail_metadata::BrokerId;
use uuid::Uuid;

use crate::format::Position;
use crate::revision::Revision;
use crate::{Halt, Lease, LocalCopy};

/// Starts the Lease note of a halted broker, and carries its version. JSON follows.
const NOTE_PREFIX: &str = "halted.v1 ";

/// A broker's volume, as its registration names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub id: Uuid,
    /// The latest processes that set out to register from it.
    pub incarnations: Vec<Uuid>,
}

/// A volume, and how far its copy of the metadata goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeReport {
    pub(crate) volume: Volume,
    pub(crate) copy: Option<Position>,
}

impl VolumeReport {
    pub async fn new(volume: Volume, copy: &dyn LocalCopy) -> Result<Self, Halt> {
        Ok(Self { volume, copy: Revision::load(copy).await?.map(|revision| revision.position()) })
    }

    /// `None` if the volume has no copy.
    pub fn sequence(&self) -> Option<u64> {
        self.copy.as_ref().map(|copy| copy.sequence)
    }
}

impl Position {
    /// Names this state in a [`Request`]. It cannot be known ahead, so no request can wait for a later loss.
    pub(super) fn token(&self) -> String {
        format!("{}-{:08x}", self.sequence, self.history as u32)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Note {
    pub report: VolumeReport,
    /// Why this broker does not carry out the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

impl Note {
    pub fn of(lease: &Lease) -> Option<Self> {
        serde_json::from_str(lease.note.as_ref()?.strip_prefix(NOTE_PREFIX)?).ok()
    }

    pub fn encode(&self) -> String {
        format!("{NOTE_PREFIX}{}", serde_json::to_string(self).unwrap_or_default())
    }
}

pub fn is_halted(lease: &Lease) -> bool {
    Note::of(lease).is_some()
}

/// A person's word to restore the head: `TOKEN[,waive=ID]...`.
///
/// The waivers are part of it, so that none is left over to apply to a later loss.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub token: String,
    pub waived: BTreeSet<BrokerId>,
}

impl FromStr for Request {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',').map(str::trim);
        let token = parts.next().unwrap_or_default().to_owned();
        let waiver = |part: &str| {
            let id = part.strip_prefix("waive=").and_then(|id| id.parse().ok()).filter(|id| *id >= 0);
            id.ok_or_else(|| format!("{part:.40?} is not of the form waive=ID"))
        };
        Ok(Self { token, waived: parts.map(waiver).collect::<Result<_, _>>()? })
    }
}
