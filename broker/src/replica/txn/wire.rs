//! What coordinators and partition leaders say to each other. The variants are on the wire by position: only append.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use taffrail_metadata::PartitionId;

/// A question goes on a session that its sender has dialled, and its answer comes back on the same.
#[derive(Debug, Serialize, Deserialize)]
pub enum TxnMessage {
    Enlist(Enlist),
    Mark(Mark),
    Answer {
        ticket: u64,
        /// Of the coordinator that answers an `Enlist`.
        coordinator_epoch: i32,
        /// Kafka's code for each partition of the question.
        errors: Vec<i16>,
    },
}

/// A leader asks a coordinator whether these partitions are in a producer's transaction.
#[derive(Debug, Serialize, Deserialize)]
pub struct Enlist {
    pub ticket: u64,
    pub transactional_id: Arc<str>,
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// Those that are not are to be added.
    pub adds: bool,
    pub partitions: Vec<PartitionId>,
}

/// A coordinator asks a leader to commit a marker to these partitions, each in the given leader epoch.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mark {
    pub ticket: u64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub coordinator_epoch: i32,
    pub commits: bool,
    pub partitions: Vec<(PartitionId, i32)>,
}
