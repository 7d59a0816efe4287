//! What the engine lends to each partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use taffrail_log::{LogId, Volume};
use taffrail_metadata::proposals::Actor;
use taffrail_metadata::{BrokerId, Image, PartitionId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::BatchHeader;

use super::link::{Feed, Link, Outbox};
use super::refusals::Refusals;
use super::requests::{Requests, Slot};
use super::throttle::Throttle;
use super::txn::Gates;
use super::{Change, Effect, SessionId};
use crate::clock::Now;

/// Cluster-wide settings, read once for each image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Settings {
    pub max_lag_ms: u64,
    pub restore_preferred_leaders: bool,
    /// Consumers may read from followers, so these learn each new high watermark at once.
    pub followers_serve: bool,
}

pub(super) struct Context {
    pub me: Actor,
    pub now: Now,
    pub image: Arc<Image>,
    pub settings: Settings,
    pub volume: Volume,
    pub links: BTreeMap<BrokerId, Link>,
    pub feeds: BTreeMap<SessionId, Feed>,
    pub outbox: Outbox,
    pub move_throttle: Throttle,
    pub requests: Requests,
    pub refusals: Refusals,
    pub gates: Gates,
    /// Partitions with something to do as time passes. An idle one is not here, and costs nothing.
    pub ticking: BTreeSet<PartitionId>,
    /// When each broker was last seen to become active.
    pub active_since_ms: BTreeMap<BrokerId, u64>,
    /// When the sync round that is out began.
    pub syncing_since_ms: Option<u64>,
    pub draining: bool,
    pub changes: Vec<Change>,
    pub effects: Vec<Effect>,
}

pub(super) fn log_id(partition: PartitionId) -> LogId {
    LogId { topic: partition.topic, partition: partition.index }
}

pub fn partition_id(log: LogId) -> PartitionId {
    PartitionId { topic: log.topic, index: log.partition }
}

impl Context {
    pub fn is_disk_stalled(&self) -> bool {
        self.syncing_since_ms.is_some_and(|since_ms| self.now.monotonic_ms >= since_ms + self.settings.max_lag_ms)
    }

    /// Refuses a write for a reason that may pass.
    pub fn refuse(&mut self, slot: Slot, partition: PartitionId, batch: &BatchHeader, error: ErrorCode) {
        self.refusals.note(partition, batch, error, self.now.monotonic_ms);
        self.requests.fail(slot, error);
    }

    pub fn report(&mut self, partition: PartitionId, doing: &str, error: &taffrail_log::Error) {
        let name = self.image.partition_name(partition);
        if !error.is_recoverable() {
            self.effects.push(Effect::Fail(format!("cannot {doing} {name}: {error}")));
        } else if !error.is_disk_full() {
            // The volume itself says when it is full, once.
            tracing::error!(partition = name, %error, "cannot {doing}");
        }
    }
}
