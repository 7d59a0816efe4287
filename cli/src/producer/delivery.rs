//! How far one chunk of records has come.
//!
//! A [`Delivery`] and its records decide the next batch of each partition, sequence numbers included, and no other batch
//! is ever in flight. So a process that finds one in a spool sends exactly what its predecessor may have sent, and the
//! leader recognises the repeat.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use taffrail_protocol::batch::{Batch, BatchBuilder, Compression};
use uuid::Uuid;

use crate::client::grouped;
use crate::records::Record;

/// What an idempotent producer stamps on its next batch for a partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numbering {
    pub producer_id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub topic_id: Uuid,
    /// For a partition that has had no batch yet.
    pub first: Numbering,
    pub next: BTreeMap<i32, Numbering>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub session: Session,
    pub partition_count: i32,
    /// Takes the records that have neither a key nor a partition.
    pub spare_partition: i32,
    /// As Kafka numbers them. A batch that is sent again in another codec could be too large.
    pub codec: u8,
    pub lanes: BTreeMap<i32, Lane>,
    /// This process has had an answer to every batch that was sent, so one that is refused is not stored.
    #[serde(skip)]
    pub is_accounted_for: bool,
}

/// The progress of one partition's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    /// How many are stored, or were rejected.
    done: usize,
    /// Set once a batch was refused for what one of its records holds, or for its size.
    batch_records: Option<usize>,
}

impl Delivery {
    /// The records of each partition's next batch. Empty once all are done.
    pub fn next_batches<'a>(&self, records: &'a [Record]) -> BTreeMap<i32, Vec<&'a Record>> {
        let mut batches = grouped(records.iter().map(|record| (self.partition_of(record), record)));
        batches.retain(|partition, records| {
            let lane = self.lanes.get(partition).copied().unwrap_or_default();
            records.drain(..lane.done.min(records.len()));
            records.truncate(lane.batch_records.unwrap_or(usize::MAX).max(1));
            !records.is_empty()
        });
        batches
    }

    pub fn numbering(&self, partition: i32) -> Numbering {
        self.session.next.get(&partition).copied().unwrap_or(self.session.first)
    }

    pub fn build(&self, partition: i32, records: &[&Record]) -> Batch {
        let compression = Compression::ALL.get(usize::from(self.codec)).copied().unwrap_or_default();
        let Numbering { producer_id, epoch, sequence } = self.numbering(partition);
        let mut builder = BatchBuilder::new(compression).producer(producer_id, epoch, sequence);
        for record in records {
            builder.push(record.timestamp_ms, record.key.as_deref(), record.value.as_deref(), &record.headers());
        }
        builder.build()
    }

    pub fn stored(&mut self, partition: i32, count: usize) {
        let numbering = self.numbering(partition);
        let sequence = numbering.sequence.wrapping_add(count as i32) & i32::MAX;
        self.session.next.insert(partition, Numbering { sequence, ..numbering });
        let lane = self.lanes.entry(partition).or_default();
        lane.done += count;
        lane.batch_records = lane.batch_records.map(|limit| limit.saturating_mul(2));
    }

    pub fn skip(&mut self, partition: i32, count: usize) {
        self.lanes.entry(partition).or_default().done += count;
    }

    /// Halving a refused batch again and again finds the record at fault, or a size that the topic takes.
    pub fn halve(&mut self, partition: i32, count: usize) {
        self.lanes.entry(partition).or_default().batch_records = Some(count / 2);
    }

    fn partition_of(&self, record: &Record) -> i32 {
        let by_key = |key: &[u8]| (murmur2(key) & i32::MAX) % self.partition_count.max(1);
        record.partition.or(record.key.as_deref().map(by_key)).unwrap_or(self.spare_partition)
    }
}

/// MurmurHash2 with the seed of Kafka's default partitioner.
fn murmur2(bytes: &[u8]) -> i32 {
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(0x9747_b28c ^ bytes.len() as u32, |hash, word| {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (mixed ^ (mixed >> 24)).wrapping_mul(M)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    (hash ^ (hash >> 15)) as i32
}
