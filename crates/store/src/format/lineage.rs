//! Where a state lies in its cluster's history, and what a restore leaves in the head (rule 4).

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use taffrail_metadata::Stamp;
use uuid::Uuid;

/// Enough of a head and its image to compare them with others that are out of reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub cluster_id: Uuid,
    pub sequence: u64,
    pub history: u64,
    /// The sequence of the latest restore, or 0.
    pub restored_at: u64,
    pub writers: BTreeMap<String, Stamp>,
}

/// The latest restore. Every later head repeats it, since a waived volume may return at any time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restoration {
    /// The restored head's. It lies far above every sequence of the history that was lost.
    pub sequence: u64,
    /// The copy that the head was made from.
    pub origin: Position,
    /// The writers whose own copies were found to hold nothing that `origin` lacks.
    pub counted: BTreeSet<String>,
}

/// How a head stands to one writer's copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It holds all that the copy does, or a person did without the rest.
    Succeeds,
    /// A person did without the copy, which went another way. The same epoch may mean different records on each.
    Forked,
    Lacks,
}

impl Position {
    /// Whether every swap of `other` is among ours, or was weighed by a restore that is.
    pub fn includes(&self, other: &Self) -> bool {
        let has = |(writer, seen): (&String, &Stamp)| {
            self.writers.get(writer).is_some_and(|own| own.counter > seen.counter || own == seen)
        };
        let ahead = self.sequence > other.sequence || (self.sequence, self.history) == (other.sequence, other.history);
        let same_line = ahead && self.restored_at == other.restored_at && other.writers.iter().all(has);
        self.cluster_id == other.cluster_id && (same_line || other.sequence < self.restored_at)
    }
}

impl Restoration {
    /// For a copy from before the restore.
    pub fn standing(&self, writer: &str, copy: &Position) -> Standing {
        if self.counted.contains(writer) {
            // Otherwise the broker has run on since, under a head that this restore knew nothing of.
            return if self.origin.includes(copy) { Standing::Succeeds } else { Standing::Lacks };
        }
        // Across another restore nothing shows any more which way the copy went.
        let comparable = copy.restored_at == self.origin.restored_at;
        if comparable && (self.origin.includes(copy) || copy.includes(&self.origin)) {
            Standing::Succeeds
        } else {
            Standing::Forked
        }
    }
}
