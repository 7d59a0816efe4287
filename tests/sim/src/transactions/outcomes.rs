//! Each transaction has one outcome: for its client, in every partition and on every replica, and for its offset.

use std::collections::{BTreeMap, BTreeSet};

use taffrail_broker::replica::View;
use taffrail_log::{FirstBatch, ReadError, Wait};
use taffrail_metadata::PartitionId;
use taffrail_protocol::batch::{Batch, Verdict};

use crate::world::World;
use crate::{Checked, require};

pub(super) struct Attempt {
    /// Its client has asked for that, which it does once all its writes are acknowledged.
    pub may_commit: bool,
    client: usize,
    /// Each with its offset, once that has been acknowledged or read.
    writes: Vec<(PartitionId, Option<i64>)>,
    commits_offset: bool,
    /// With how it is known.
    outcome: Option<(Verdict, String)>,
}

/// A write of a transaction, as a `read_committed` consumer takes it.
struct Sighting {
    attempt: usize,
    number: usize,
    offset: i64,
    verdict: Verdict,
}

impl Attempt {
    pub fn new(client: usize, partitions: &[PartitionId], commits_offset: bool) -> Self {
        let writes = partitions.iter().map(|&id| (id, None)).collect();
        Self { may_commit: false, client, writes, commits_offset, outcome: None }
    }

    fn is(&self, verdict: Verdict) -> bool {
        self.outcome.as_ref().is_some_and(|(known, _)| *known == verdict)
    }
}

pub(super) fn label(attempt: usize, number: usize) -> [u8; 8] {
    ((attempt << 8 | number) as u64).to_be_bytes()
}

fn unlabel(batch: &Batch) -> Option<(usize, usize)> {
    let records = batch.records(usize::MAX).ok()?;
    let label = u64::from_be_bytes((&records).into_iter().next()?.ok()?.value?.try_into().ok()?) as usize;
    Some((label >> 8, label & 0xff))
}

/// Filters as Kafka's consumer does: by each fetch's list of aborted transactions, and the markers that it meets.
/// Stops at what cannot be read, which the plain readers report.
fn read_committed(view: &View, mut from_offset: i64, below_offset: i64, max_bytes: usize) -> Vec<Sighting> {
    let mut seen = Vec::new();
    loop {
        let (slice, mut aborted) =
            match view.reader.committed_slice(from_offset, below_offset, max_bytes, FirstBatch::Always, Wait::Block) {
                Ok(Some(found)) => found,
                Err(ReadError::OutOfRange { start_offset }) => {
                    from_offset = start_offset;
                    continue;
                }
                _ => return seen,
            };
        let mut aborting = BTreeSet::new();
        for batch in Batch::split(slice.read().unwrap_or_default()) {
            let Some(batch) = batch.ok().filter(|batch| batch.verify_crc().is_ok()) else { return seen };
            let (producer, offset) = (batch.header.producer_id(), batch.header.base_offset());
            aborting.extend(aborted.extract_if(.., |one| one.first_offset <= offset).map(|one| one.producer_id));
            if batch.marker().is_some_and(|marker| marker.verdict == Verdict::Abort) {
                aborting.remove(&producer);
            } else if batch.header.is_transactional()
                && !batch.header.is_control()
                && let Some((attempt, number)) = unlabel(&batch)
            {
                seen.push(Sighting { attempt, number, offset, verdict: Verdict::of(!aborting.contains(&producer)) });
            }
        }
        from_offset = slice.next_offset;
    }
}

impl World {
    pub(super) fn learn_outcome(&mut self, attempt: usize, verdict: Verdict, how: &str) -> Checked {
        let Attempt { may_commit, outcome, .. } = &mut self.transactions.attempts[attempt];
        require!(
            *may_commit || verdict == Verdict::Abort,
            "ABORTED: transaction {attempt} never asked to commit, but {how}"
        );
        let (known, why) = outcome.get_or_insert_with(|| (verdict, how.to_owned()));
        require!(*known == verdict, "TORN: transaction {attempt} is {known:?}, as {why}, and {verdict:?}, as {how}");
        Ok(())
    }

    pub(super) fn place_write(&mut self, attempt: usize, number: usize, offset: i64) -> Checked {
        let (partition, known) = &mut self.transactions.attempts[attempt].writes[number];
        let (partition, first) = (*partition, *known.get_or_insert(offset));
        require!(
            first == offset || !self.keeps_transactions(partition),
            "DOUBLED: {partition} has a write of transaction {attempt} at {first} and at {offset}"
        );
        Ok(())
    }

    /// Reads one replica up to its last stable offset. Returns the offsets of the committed writes.
    pub fn read_transactions(
        &mut self,
        partition: PartitionId,
        view: &View,
        from_offset: i64,
    ) -> Checked<BTreeSet<i64>> {
        let is_used = self.transactions.clients.iter().any(|client| client.partitions.contains(&partition));
        let mut committed = BTreeSet::new();
        if is_used && self.keeps_transactions(partition) {
            let max_bytes = if self.one_in(4) { 200 } else { 1 << 20 };
            for seen in read_committed(view, from_offset, view.position().last_stable_offset, max_bytes) {
                self.place_write(seen.attempt, seen.number, seen.offset)?;
                let is_known = self.transactions.attempts[seen.attempt].is(seen.verdict);
                if !is_known {
                    self.learn_outcome(seen.attempt, seen.verdict, &format!("{partition} shows at {}", seen.offset))?;
                }
                committed.extend((seen.verdict == Verdict::Commit).then_some(seen.offset));
            }
        }
        Ok(committed)
    }

    /// Once all is settled: every replica has all of each committed transaction, and each group the last one's offset.
    pub fn check_transactions(&mut self) -> Checked {
        let mut shown = BTreeMap::new();
        for (id, partition) in self.image().partitions() {
            for &broker in &partition.replicas {
                if let Some(view) = self.view(broker, id).filter(|_| self.keeps_transactions(id)) {
                    shown.insert((id, broker), (view.position().start_offset, self.read_transactions(id, &view, 0)?));
                }
            }
        }
        for (number, attempt) in
            self.transactions.attempts.iter().enumerate().filter(|(_, one)| one.is(Verdict::Commit))
        {
            for (&(id, broker), (start_offset, committed)) in &shown {
                let is_there = |offset: i64| offset < *start_offset || committed.contains(&offset);
                let is_whole = attempt.writes.iter().all(|(to, offset)| *to != id || offset.is_some_and(is_there));
                require!(is_whole, "LOST: broker {broker} lacks a write of transaction {number} to {id}");
            }
        }
        for client in 0..self.transactions.clients.len() {
            let Some(offset) = self.transactions.clients[client].last_offset.filter(|_| self.binds(client)) else {
                self.count("transactional clients with a partition that lost too many copies");
                continue;
            };
            if let Ok(attempt) = usize::try_from(offset) {
                self.learn_outcome(attempt, Verdict::Commit, "its offset is the group's")?;
            }
            let is_own = |one: &Attempt| one.client == client && one.commits_offset && one.is(Verdict::Commit);
            let last = self.transactions.attempts.iter().rposition(is_own).map_or(-1, |last| last as i64);
            require!(offset == last, "TORN: transaction {last} is committed, but its group is at {offset}");
            self.count("transactional clients checked whole");
        }
        Ok(())
    }
}
