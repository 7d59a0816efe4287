//! What was promised to clients, and when a promise no longer binds.

use std::collections::{BTreeMap, BTreeSet};

use taffrail_broker::replica::{Hosted, Serving};
use taffrail_metadata::config::Durability;
use taffrail_metadata::{BrokerId, Image, PartitionId};
use taffrail_protocol::batch::BatchHeader;

use crate::{Checked, require};

/// Tells one batch from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub producer: i64,
    pub sequence: i32,
    pub records: i32,
    pub digest: i64,
}

impl Identity {
    pub fn of(header: &BatchHeader) -> Self {
        let (sequence, records) = (header.base_sequence(), header.last_offset_delta() + 1);
        if header.has_producer_id() && !header.is_transactional() {
            return Self { producer: header.producer_id(), sequence, records, digest: header.crc().into() };
        }
        // Compaction rewrites the coordinators' batches and the markers. Transactions have checks of their own.
        Self { producer: -1, sequence, records, digest: header.leader_epoch().into() }
    }
}

/// One partition's committed history: all that was acknowledged, and all that any replica showed below its high
/// watermark.
#[derive(Default)]
pub struct History {
    pub batches: BTreeMap<i64, Identity>,
    /// The offset of each idempotent batch, by producer and sequence.
    offsets: BTreeMap<(i64, i32), i64>,
    /// For each leader epoch, the end of what was seen committed under it.
    ends: BTreeMap<i32, i64>,
    pub epoch_seen_by_clients: i32,
    /// Records below this may be gone, and those below `trimmed` must be.
    pub trim_asked: i64,
    pub trimmed: i64,
    /// Why records may have been lost by the rules, if they may.
    pub forfeit: Option<&'static str>,
}

/// What a broker has lost, until it is back in every ISR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    Unsynced,
    Anything,
}

#[derive(Default)]
pub struct Ledger {
    pub histories: BTreeMap<PartitionId, History>,
    /// Each with its broker epoch at the time. The loss stays until a later process is in sync.
    pub losses: BTreeMap<BrokerId, (Loss, i64)>,
    pub damaged: BTreeSet<BrokerId>,
    pub reviewed_sequence: u64,
}

impl Ledger {
    pub fn history(&mut self, partition: PartitionId) -> &mut History {
        self.histories.entry(partition).or_default()
    }

    pub fn was_damaged(&self, broker: BrokerId) -> bool {
        self.damaged.contains(&broker)
    }

    /// Notes that a batch is committed at `offset`. `leader_epoch` is one under which that was known.
    pub fn committed(&mut self, partition: PartitionId, offset: i64, batch: Identity, leader_epoch: i32) -> Checked {
        let history = self.history(partition);
        if history.forfeit.is_some() {
            return Ok(());
        }
        let end = history.ends.entry(leader_epoch).or_default();
        *end = (*end).max(offset + i64::from(batch.records));
        if let Some((at, known)) = history.batches.range(..offset + i64::from(batch.records)).next_back() {
            let overlaps = at + i64::from(known.records) > offset;
            require!(
                !overlaps || (*at, *known) == (offset, batch),
                "LOST: {partition} had {known:?} at {at}, now {batch:?} at {offset}"
            );
        }
        history.batches.insert(offset, batch);
        if batch.producer >= 0 {
            let key = (batch.producer, batch.sequence);
            let first = *history.offsets.entry(key).or_insert(offset);
            require!(first == offset, "DOUBLED: {partition} has {batch:?} at {first} and at {offset}");
            let before = history.offsets.range((batch.producer, 0)..key).next_back().is_none_or(|(_, at)| *at < offset);
            let after =
                history.offsets.range(key..=(batch.producer, i32::MAX)).nth(1).is_none_or(|(_, at)| *at > offset);
            require!(before && after, "REORDERED: {partition} has {batch:?} out of its producer's order, at {offset}");
        }
        Ok(())
    }

    /// A leader must start with all that was committed before its epoch.
    pub fn check_new_leaders(&mut self, hosted: &Hosted) -> Checked {
        for (partition, history) in self.histories.iter().filter(|(_, history)| history.forfeit.is_none()) {
            let Some(position) = hosted.view(*partition).map(|view| view.position()) else { continue };
            if let Serving::Leader { epoch_start_offset } = position.serving {
                let epoch = position.leader_epoch;
                let committed = history.ends.range(..epoch).map(|(_, end)| *end).max().unwrap_or(0);
                require!(
                    epoch_start_offset >= committed,
                    "LOST: {partition} was committed up to {committed}, but epoch {epoch} starts at {epoch_start_offset}"
                );
            }
        }
        Ok(())
    }

    /// Gives up the promise for each partition that has lost as many copies as an acknowledgement waits for.
    pub fn review(&mut self, image: &Image) {
        for topic in image.topics.values() {
            let config = image.topic_config(&topic.configs);
            for (id, partition) in topic.partitions_by_id() {
                let history = self.histories.entry(id).or_default();
                let has_unsynced_acks = config.durability == Durability::Replicated || !partition.doubted.is_empty();
                let matters = if has_unsynced_acks { Loss::Unsynced } else { Loss::Anything };
                let lost = |broker: &&BrokerId| self.losses.get(broker).is_some_and(|(loss, _)| *loss >= matters);
                let copies = partition.min_isr(config.configured_min_isr).min(partition.quorum.len().max(1));
                let all_lost = partition.quorum.iter().all(|broker| lost(&broker));
                let too_many = partition.replicas.iter().filter(lost).count() >= copies;
                if history.forfeit.is_none() && (all_lost || too_many) {
                    tracing::info!(
                        partition = image.partition_name(id),
                        "too many copies are lost to promise anything"
                    );
                    history.forfeit = Some("partitions that lost too many copies at once");
                }
            }
        }
    }
}
