//! How a claim stands, and the conditions that say so. Pure, and the same facts give the same conditions.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use super::{Claim, Claimant};
use crate::clip;

const MAX_MESSAGE_CHARS: usize = 2000;
const MAX_NAMED_RIVALS: usize = 5;

/// Why a topic or a user is not as its spec says.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub reason: &'static str,
    pub message: String,
}

impl Obstacle {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new("InvalidSpec", message)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    AsWanted,
    /// What this plan's records do for it. Empty if they had no room for it.
    Changing(Vec<String>),
    Held(Obstacle),
}

impl Progress {
    /// For when the records may not or cannot be written. A claim that needs none is not affected.
    pub fn hold_back(&mut self, obstacle: &Obstacle) {
        if matches!(self, Self::Changing(_)) {
            *self = Self::Held(obstacle.clone());
        }
    }
}

pub struct Rank {
    pub owner: bool,
    /// Set if other claims name the same subject.
    pub conflict: Option<String>,
}

impl Rank {
    /// What holds a claim back whatever the state of its cluster.
    pub fn obstacle<K: Claimant>(&self, claim: &Claim<K>) -> Option<Obstacle> {
        let conflict = self.conflict.as_ref().filter(|_| !self.owner).map(|message| Obstacle::new("Conflict", message));
        conflict.or_else(|| claim.wanted.as_ref().err().map(Obstacle::invalid))
    }
}

/// Of the claims on one subject, the owner is the one that holds it already, or else the oldest.
pub fn ranks<K: Claimant>(claims: &[Arc<Claim<K>>]) -> Vec<Rank> {
    let mut by_subject: BTreeMap<&str, Vec<&Claim<K>>> = BTreeMap::new();
    for claim in claims {
        by_subject.entry(&claim.subject).or_default().push(claim);
    }
    for rivals in by_subject.values_mut() {
        rivals.sort_by_key(|claim| (!K::holds(claim), claim.created, &claim.name));
    }
    let (kind, noun) = (K::resource().kind, K::NOUN);
    let rank = |claim: &Arc<Claim<K>>| match &by_subject[claim.subject.as_str()][..] {
        [] | [_] => Rank { owner: true, conflict: None },
        [owner, others @ ..] if owner.name == claim.name => {
            let names: Vec<_> = others.iter().take(MAX_NAMED_RIVALS).map(|other| other.name.as_str()).collect();
            let message = format!("these {kind}s name the same {noun}, and have no effect: {}", names.join(", "));
            Rank { owner: true, conflict: Some(message) }
        }
        [owner, ..] => {
            let message =
                format!("the {noun} {} belongs to the {kind} {}: delete one of the two", claim.subject, owner.name);
            Rank { owner: false, conflict: Some(message) }
        }
    };
    claims.iter().map(rank).collect()
}

/// Ready, and then Conflict.
pub fn conditions<K: Claimant>(
    claim: &Claim<K>,
    earlier: &[Condition],
    progress: &Progress,
    conflict: Option<&str>,
    now: Timestamp,
) -> Vec<Condition> {
    let condition = |type_: &str, holds: bool, reason: &str, message: &str| {
        let status = if holds { "True" } else { "False" };
        let unchanged = earlier.iter().find(|old| old.type_ == type_ && old.status == status);
        Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: clip(message, MAX_MESSAGE_CHARS),
            observed_generation: claim.generation,
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    let ready = match progress {
        Progress::AsWanted => condition("Ready", true, "Reconciled", ""),
        Progress::Changing(_) => condition("Ready", false, "Pending", "the change waits for its turn"),
        Progress::Held(obstacle) => condition("Ready", false, obstacle.reason, &obstacle.message),
    };
    let conflict = match conflict {
        Some(message) => condition("Conflict", true, K::SAME, message),
        None => condition("Conflict", false, "OnlyClaim", ""),
    };
    vec![ready, conflict]
}

/// Whether this very spec has been in force, so that whatever differs now was changed by somebody else.
pub fn was_ready(conditions: &[Condition], generation: Option<i64>) -> bool {
    conditions
        .iter()
        .any(|each| each.type_ == "Ready" && each.status == "True" && each.observed_generation == generation)
}
