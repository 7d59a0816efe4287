//! Keeps a producer's pipelined batches together when the first one is refused.
//!
//! If a batch meets a leader that is not ready and the next one a leader that is, the second has a gap before it.
//! Accepting it loses the first. Answering OUT_OF_ORDER_SEQUENCE_NUMBER makes librdkafka take a new epoch and send
//! everything again, which doubles records. So the second gets the same retriable error as the first.

use std::collections::BTreeMap;

use taffrail_metadata::{PartitionId, TopicId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::BatchHeader;

const MAX_REMEMBERED: usize = 65_536;
const REMEMBER_MS: u64 = 60_000;

struct Refused {
    producer_epoch: i16,
    sequence: i32,
    error: ErrorCode,
    until_ms: u64,
}

impl Refused {
    fn precedes(&self, batch: &BatchHeader) -> bool {
        // Sequence numbers wrap at 2^31.
        let distance = batch.base_sequence().wrapping_sub(self.sequence) & i32::MAX;
        self.producer_epoch == batch.producer_epoch() && (1..1 << 30).contains(&distance)
    }
}

#[derive(Default)]
pub(super) struct Refusals(BTreeMap<(i64, PartitionId), Refused>);

/// A refusal may date from before the topic was known here.
fn keys(partition: PartitionId, batch: &BatchHeader) -> [(i64, PartitionId); 2] {
    [partition, PartitionId { topic: TopicId::nil(), ..partition }].map(|id| (batch.producer_id(), id))
}

impl Refusals {
    pub fn note(&mut self, partition: PartitionId, batch: &BatchHeader, error: ErrorCode, now_ms: u64) {
        let key = (batch.producer_id(), partition);
        if batch.producer_id() < 0
            || batch.base_sequence() < 0
            || self.0.get(&key).is_some_and(|earlier| earlier.precedes(batch))
        {
            return;
        }
        if self.0.len() >= MAX_REMEMBERED {
            self.0.pop_first();
        }
        let (producer_epoch, sequence) = (batch.producer_epoch(), batch.base_sequence());
        self.0.insert(key, Refused { producer_epoch, sequence, error, until_ms: now_ms + REMEMBER_MS });
    }

    /// For a batch that does not follow the log: the error of the refused batch that explains the gap, if any.
    pub fn explain_gap(&self, partition: PartitionId, batch: &BatchHeader) -> Option<ErrorCode> {
        let mut refused = keys(partition, batch).into_iter().filter_map(|key| self.0.get(&key));
        refused.find(|earlier| earlier.precedes(batch)).map(|earlier| earlier.error)
    }

    /// The producer is back in step.
    pub fn forget(&mut self, partition: PartitionId, batch: &BatchHeader) {
        self.0.remove(&(batch.producer_id(), partition));
        // What was refused under an unknown topic may have been for another one, whose retry is still to come.
        let [_, unknown] = keys(partition, batch);
        if self.0.get(&unknown).is_some_and(|refused| refused.sequence == batch.base_sequence()) {
            self.0.remove(&unknown);
        }
    }

    pub fn expire(&mut self, now_ms: u64) {
        self.0.retain(|_, refused| refused.until_ms > now_ms);
    }
}
