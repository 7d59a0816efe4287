//! What a log remembers of idempotent producers, in order to tell a retry from a new batch, and of their transactions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use taffrail_protocol::batch::{BatchHeader, Extent, Marker, NO_TIMESTAMP};

use crate::frame;

/// A producer has at most this many batches in flight.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SequenceCheck {
    /// Append it. Also the answer for a batch without a producer id.
    Next,
    /// The log has been written to, but knows nothing of this producer, whose sequence is not 0.
    UnknownProducer,
    /// One of the producer's last five batches, stored at these offsets.
    Duplicate {
        base_offset: i64,
        last_offset: i64,
        timestamp_ms: i64,
    },
    OutOfOrder,
    StaleEpoch,
}

/// A row of DescribeProducers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerInfo {
    pub producer_id: i64,
    pub epoch: i16,
    /// The next three are -1 if the producer has no batch in this epoch.
    pub last_sequence: i32,
    pub last_offset: i64,
    pub last_timestamp_ms: i64,
    /// That of its last marker, or -1.
    pub coordinator_epoch: i32,
    pub transaction: Option<OpenTransaction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub first_offset: i64,
    /// By the broker's clock.
    pub since_ms: i64,
}

/// A transaction whose marker was not below the high watermark when that last moved.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Unsettled {
    producer_id: i64,
    first_offset: i64,
    marker_offset: i64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Remembered {
    first_sequence: i32,
    last_sequence: i32,
    base_offset: i64,
    last_offset: i64,
    timestamp_ms: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// By the broker's clock: a record's timestamp can be anything.
    appended_ms: i64,
    /// After the producer's last batch of any kind.
    next_offset: i64,
    batches: Vec<Remembered>,
    coordinator_epoch: i32,
    transaction: Option<OpenTransaction>,
}

impl Producer {
    fn next_sequence(&self) -> i32 {
        self.batches.last().map_or(0, |last| last.last_sequence.wrapping_add(1) & i32::MAX)
    }

    fn describe(&self, producer_id: i64) -> ProducerInfo {
        let last = self.batches.last();
        ProducerInfo {
            producer_id,
            epoch: self.epoch,
            last_sequence: last.map_or(-1, |last| last.last_sequence),
            last_offset: last.map_or(-1, |last| last.last_offset),
            last_timestamp_ms: last.map_or(NO_TIMESTAMP, |last| last.timestamp_ms),
            coordinator_epoch: self.coordinator_epoch,
            transaction: self.transaction,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// No producer's last append is older than this.
    oldest_ms: Option<i64>,
    /// The producer ids of the open transactions, by first offset.
    open: BTreeMap<i64, i64>,
    /// In the order of their markers.
    unsettled: VecDeque<Unsettled>,
}

impl Producers {
    /// No bytes stand for no producers.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (by_id, unsettled): (BTreeMap<i64, Producer>, _) =
            if bytes.is_empty() { Default::default() } else { postcard::from_bytes(bytes).ok()? };
        let open = by_id.iter().filter_map(|(id, producer)| Some((producer.transaction?.first_offset, *id))).collect();
        Some(Self { oldest_ms: by_id.values().map(|producer| producer.appended_ms).min(), by_id, open, unsettled })
    }

    pub fn encode(&self) -> Option<Bytes> {
        (!self.by_id.is_empty()).then(|| frame::encode(&(&self.by_id, &self.unsettled)).into_boxed_slice().into())
    }

    pub fn check(&self, header: &BatchHeader, log_end_offset: i64) -> SequenceCheck {
        if !header.has_producer_id() {
            return SequenceCheck::Next;
        }
        let sequence = header.base_sequence();
        // What a coordinator writes for a producer has no sequence.
        let expect =
            |next| if sequence == next || sequence < 0 { SequenceCheck::Next } else { SequenceCheck::OutOfOrder };
        let Some(producer) = self.by_id.get(&header.producer_id()) else {
            // On a log never written to, no state can have expired: an earlier batch is missing.
            return if sequence > 0 && log_end_offset > 0 { SequenceCheck::UnknownProducer } else { expect(0) };
        };
        if header.producer_epoch() < producer.epoch {
            return SequenceCheck::StaleEpoch;
        }
        if header.producer_epoch() > producer.epoch {
            return expect(0);
        }
        let sequences = (sequence, header.last_sequence());
        match producer.batches.iter().find(|batch| (batch.first_sequence, batch.last_sequence) == sequences) {
            Some(&Remembered { base_offset, last_offset, timestamp_ms, .. }) => {
                SequenceCheck::Duplicate { base_offset, last_offset, timestamp_ms }
            }
            None => expect(producer.next_sequence()),
        }
    }

    /// Never refuses: a follower takes what its leader took.
    pub fn add(&mut self, header: &BatchHeader, marker: Option<&Marker>, now_ms: i64) {
        if !header.has_producer_id() {
            return;
        }
        self.oldest_ms = Some(self.oldest_ms.map_or(now_ms, |oldest_ms| oldest_ms.min(now_ms)));
        let epoch = header.producer_epoch();
        let new = || Producer {
            epoch,
            appended_ms: now_ms,
            next_offset: 0,
            batches: Vec::new(),
            coordinator_epoch: -1,
            transaction: None,
        };
        let producer = self.by_id.entry(header.producer_id()).or_insert_with(new);
        let has_sequence = header.base_sequence() >= 0;
        // After a break in the sequence, the old batches could make a new one look like a retry.
        if producer.epoch != epoch || (has_sequence && header.base_sequence() != producer.next_sequence()) {
            producer.batches.clear();
        }
        (producer.epoch, producer.appended_ms, producer.next_offset) = (epoch, now_ms, header.next_offset());
        let (producer_id, offset) = (header.producer_id(), header.base_offset());
        if let Some(marker) = marker {
            producer.coordinator_epoch = marker.coordinator_epoch;
            if let Some(OpenTransaction { first_offset, .. }) = producer.transaction.take() {
                self.open.remove(&first_offset);
                self.unsettled.push_back(Unsettled { producer_id, first_offset, marker_offset: offset });
            }
        } else if header.is_transactional() && producer.transaction.is_none() && header.record_count() > 0 {
            // A batch that compaction has emptied begins nothing: it may have outlived its marker.
            producer.transaction = Some(OpenTransaction { first_offset: offset, since_ms: now_ms });
            self.open.insert(offset, producer_id);
        }
        if has_sequence {
            if producer.batches.len() == REMEMBERED_BATCHES {
                producer.batches.remove(0);
            }
            producer.batches.push(Remembered {
                first_sequence: header.base_sequence(),
                last_sequence: header.last_sequence(),
                base_offset: header.base_offset(),
                last_offset: header.last_offset(),
                timestamp_ms: header.max_timestamp(),
            });
        }
    }

    pub fn stable_offset(&self, high_watermark: i64) -> i64 {
        let unsettled = self.unsettled.iter().rev().take_while(|ended| ended.marker_offset >= high_watermark);
        unsettled.map(|ended| ended.first_offset).chain(self.open.keys().next().copied()).fold(high_watermark, i64::min)
    }

    pub fn settle(&mut self, high_watermark: i64) {
        while self.unsettled.pop_front_if(|ended| ended.marker_offset < high_watermark).is_some() {}
    }

    pub fn oldest_transaction(&self) -> Option<OpenTransaction> {
        self.by_id.get(self.open.values().next()?)?.transaction
    }

    pub fn extent_of(&self, producer_id: i64, marker_offset: i64) -> Option<Extent> {
        let first_offset = self.by_id.get(&producer_id)?.transaction?.first_offset;
        let other = self.open.keys().copied().find(|offset| *offset != first_offset);
        Some(Extent { first_offset, stable_offset: other.unwrap_or(marker_offset + 1) })
    }

    /// For a state as of `offset`, from which a log is about to be replayed. If markers may have been removed since,
    /// what was open has ended. A transaction that still has records to come opens again, and has its marker too.
    pub fn prepare_replay(&mut self, offset: i64, purged_below: i64) {
        if offset < purged_below {
            self.open.clear();
            self.by_id.values_mut().for_each(|producer| producer.transaction = None);
        }
    }

    pub fn any_after(&self, offset: i64) -> bool {
        self.by_id.values().any(|producer| producer.next_offset > offset)
    }

    /// Forgets the producers that have been silent for `expiration_ms`, and says when to call again.
    pub fn expire(&mut self, expiration_ms: i64, now_ms: i64) -> Option<i64> {
        // A little late, so that a steady stream of short-lived producers is not swept every second.
        let due_ms = |oldest_ms: i64| oldest_ms.saturating_add(expiration_ms).saturating_add(expiration_ms / 100);
        if due_ms(self.oldest_ms?) <= now_ms {
            // A transaction keeps its producer young, until no truncation can take its marker.
            for id in self.open.values().chain(self.unsettled.iter().map(|ended| &ended.producer_id)) {
                self.by_id.entry(*id).and_modify(|producer| producer.appended_ms = now_ms);
            }
            self.by_id.retain(|_, producer| producer.appended_ms.saturating_add(expiration_ms) > now_ms);
            self.oldest_ms = self.by_id.values().map(|producer| producer.appended_ms).min();
        }
        self.oldest_ms.map(due_ms)
    }

    /// The last offset of each producer's last batch below `offset`, and of a marker after it, which may hold a newer
    /// epoch. Those above it may yet be truncated.
    pub fn last_batches_below(&self, offset: i64) -> BTreeSet<i64> {
        let last =
            |producer: &Producer| producer.batches.iter().map(|batch| batch.last_offset).rfind(|&last| last < offset);
        let latest = self.by_id.values().map(|producer| producer.next_offset - 1).filter(|&last| last < offset);
        self.by_id.values().filter_map(last).chain(latest).collect()
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn find(&self, producer_id: i64) -> Option<ProducerInfo> {
        Some(self.by_id.get(&producer_id)?.describe(producer_id))
    }

    pub fn describe(&self) -> impl Iterator<Item = ProducerInfo> {
        self.by_id.iter().map(|(&producer_id, producer)| producer.describe(producer_id))
    }
}
