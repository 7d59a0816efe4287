//! The plain model of one log: every batch it was given, and what a crash may not take.

use std::collections::{BTreeMap, BTreeSet};

use taffrail_log::{EpochStart, FirstBatch, Log, SequenceCheck, TimedOffset};
use taffrail_protocol::batch::Batch;

use crate::support::{Row, all_rows, read, read_all, rows};

#[derive(Clone, Default)]
pub struct History {
    /// Also those below the start, and those that compaction may have removed.
    pub batches: Vec<Batch>,
    pub rows: Vec<Row>,
    pub start_offset: i64,
    pub end_offset: i64,
    pub durable_start_offset: i64,
    pub synced_offset: i64,
    /// The highest the high watermark has been. Nothing above it may be compacted or expired.
    pub committed_offset: i64,
    /// A truncation went where no record of the producers' state is promised.
    pub has_lost_producers: bool,
}

impl History {
    pub fn starting_at(offset: i64) -> Self {
        let (start_offset, end_offset, durable_start_offset, synced_offset) = (offset, offset, offset, offset);
        Self {
            start_offset,
            end_offset,
            durable_start_offset,
            synced_offset,
            committed_offset: offset,
            ..Self::default()
        }
    }

    pub fn append(&mut self, batches: &[Batch]) {
        self.rows.extend(rows(batches));
        self.batches.extend_from_slice(batches);
        self.end_offset = self.batches.last().unwrap().header.next_offset();
    }

    pub fn truncate(&mut self, offset: i64) {
        let kept = self.batches.partition_point(|batch| batch.header.last_offset() < offset);
        let kept_end = self.batches[..kept].last().map(|last| last.header.next_offset());
        let end_offset = kept_end.filter(|&end| end > self.start_offset).unwrap_or(offset.min(self.start_offset));
        self.has_lost_producers |= end_offset <= self.start_offset;
        self.end_at(end_offset);
    }

    /// Everything below `offset` is durable, and nothing else is left.
    pub fn end_at(&mut self, offset: i64) {
        self.batches.retain(|batch| batch.header.last_offset() < offset);
        let last_offset = self.batches.last().map_or(-1, |last| last.header.last_offset());
        self.rows.retain(|row| row.offset <= last_offset);
        self.start_offset = self.start_offset.min(offset);
        (self.end_offset, self.synced_offset, self.durable_start_offset) = (offset, offset, self.start_offset);
        self.committed_offset = self.committed_offset.min(offset);
    }

    /// The history after a crash, if `log` is a state that the crash may leave.
    pub fn recovered_as(&self, log: &Log, is_compacted: bool) -> Option<Self> {
        let (start_offset, end_offset) = (log.start_offset(), log.end_offset());
        let is_boundary =
            end_offset == start_offset || self.batches.iter().any(|batch| batch.header.next_offset() == end_offset);
        let is_possible = (self.synced_offset..=self.end_offset).contains(&end_offset)
            && (self.durable_start_offset..=self.start_offset).contains(&start_offset);
        let mut history = Self { start_offset, ..self.clone() };
        history.end_at(end_offset);
        (is_possible && is_boundary && history.compare(&read_all(log), is_compacted).is_ok()).then_some(history)
    }

    fn live(&self) -> &[Batch] {
        &self.batches[self.batches.partition_point(|batch| batch.header.next_offset() <= self.start_offset)..]
    }

    fn compare(&self, stored: &[Batch], is_compacted: bool) -> Result<(), String> {
        if !is_compacted {
            return if stored == self.live() { Ok(()) } else { Err("the batches differ".into()) };
        }
        let is_live = |row: &&Row| row.offset >= self.start_offset;
        let markers: BTreeSet<_> =
            stored.iter().filter_map(|batch| batch.marker().map(|_| batch.header.base_offset())).collect();
        let (aborted, stable_offset) =
            (self.aborted_offsets(), self.stable_offset(self.committed_offset, self.start_offset));
        let stored = rows(stored);
        let stored: BTreeMap<_, _> = stored.iter().filter(is_live).map(|row| (row.offset, row)).collect();
        for transaction in self.transactions() {
            let Some((offset, _)) = transaction.marker.filter(|(offset, _)| *offset >= self.start_offset) else {
                continue;
            };
            let is_needed =
                offset >= stable_offset || transaction.offsets.iter().any(|offset| stored.contains_key(offset));
            if is_needed && !markers.contains(&offset) {
                return Err(format!("the marker at {offset} is gone"));
            }
        }
        let (mut superseded, mut deleted, mut found) = (BTreeSet::new(), BTreeSet::new(), 0);
        for row in self.rows.iter().rev().filter(is_live) {
            match stored.get(&row.offset) {
                Some(&stored) if stored != row => return Err(format!("{row:?} has become {stored:?}")),
                Some(_) if aborted.contains(&row.offset) => found += 1,
                Some(_) if deleted.contains(&row.key) => return Err(format!("{row:?} has outlived its tombstone")),
                Some(_) => found += 1,
                None if row.offset >= stable_offset => return Err(format!("unstable {row:?} is gone")),
                None if aborted.contains(&row.offset) => {}
                None if row.value.is_none() => _ = deleted.insert(&row.key),
                None if !superseded.contains(&row.key) => return Err(format!("{row:?} was its key's last value")),
                None => {}
            }
            if row.offset < stable_offset && !aborted.contains(&row.offset) {
                superseded.insert(&row.key);
            }
        }
        if found == stored.len() { Ok(()) } else { Err("there are records that were never appended".into()) }
    }

    pub fn check(&self, log: &Log, is_compacted: bool, rng: &mut fastrand::Rng) {
        assert_eq!((log.start_offset(), log.end_offset()), (self.start_offset, self.end_offset));
        assert!((self.start_offset..=self.committed_offset).contains(&log.high_watermark()));
        let stored = read_all(log);
        self.compare(&stored, is_compacted).unwrap();
        self.check_epochs(log);
        self.check_producers(log);
        self.check_transactions(log, &stored, rng);
        if !stored.is_empty() {
            (0..4).for_each(|_| self.check_slice(log, &stored, rng));
            self.check_times(log, &stored, rng);
        }
    }

    fn check_epochs(&self, log: &Log) {
        let mut expected = Vec::<EpochStart>::new();
        for header in self.live().iter().map(|batch| batch.header) {
            if expected.last().is_none_or(|last| last.epoch != header.leader_epoch()) {
                let start_offset = header.base_offset().max(self.start_offset);
                expected.push(EpochStart { epoch: header.leader_epoch(), start_offset });
            }
        }
        let mut epochs = log.epochs().to_vec();
        assert_eq!(log.reader().epochs(), epochs);
        // With the start in a gap or at the end, the epoch from before it is still on record.
        if epochs.len() == expected.len() + 1 {
            assert_eq!(epochs.remove(0).start_offset, self.start_offset);
        } else if let Some((first, wanted)) = epochs.first_mut().zip(expected.first()) {
            assert!([self.start_offset, wanted.start_offset].contains(&first.start_offset));
            first.start_offset = wanted.start_offset;
        }
        assert_eq!(epochs, expected);
    }

    /// The producer's batches in its last epoch, newest first.
    pub fn batches_of(&self, producer_id: i64) -> Vec<&Batch> {
        let mut own = self.batches.iter().rev().filter(|batch| batch.header.producer_id() == producer_id).peekable();
        let epoch = own.peek().map(|last| last.header.producer_epoch());
        own.take_while(|batch| Some(batch.header.producer_epoch()) == epoch)
            .filter(|batch| !batch.header.is_control())
            .collect()
    }

    fn check_producers(&self, log: &Log) {
        if self.has_lost_producers {
            return;
        }
        let ids: BTreeSet<_> =
            self.batches.iter().map(|batch| batch.header.producer_id()).filter(|&id| id >= 0).collect();
        assert_eq!(log.producers().iter().map(|producer| producer.producer_id).collect::<BTreeSet<_>>(), ids);
        for (age, batch) in ids.iter().flat_map(|&id| self.batches_of(id).into_iter().take(6).enumerate()) {
            let header = &batch.header;
            let (base_offset, last_offset) = (header.base_offset(), header.last_offset());
            let duplicate = SequenceCheck::Duplicate { base_offset, last_offset, timestamp_ms: header.max_timestamp() };
            assert_eq!(log.check_sequence(header), if age < 5 { duplicate } else { SequenceCheck::OutOfOrder });
        }
    }

    fn check_slice(&self, log: &Log, stored: &[Batch], rng: &mut fastrand::Rng) {
        let from_offset = rng.i64(self.start_offset..self.end_offset);
        let (below_offset, max_bytes) = (rng.i64(from_offset..self.end_offset + 3), rng.usize(..3000));
        let first = if rng.bool() { FirstBatch::Always } else { FirstBatch::IfItFits };
        let rest = &stored[stored.partition_point(|batch| batch.header.last_offset() < from_offset)..];
        let mut size_bytes = 0;
        let fitting = rest.iter().enumerate().take_while(|(number, batch)| {
            size_bytes += batch.size_bytes();
            batch.header.last_offset() < below_offset
                && (size_bytes <= max_bytes || (*number == 0 && first == FirstBatch::Always))
        });
        let in_segment = read(&log.reader(), from_offset, i64::MAX, usize::MAX, first).len();
        assert_eq!(
            read(&log.reader(), from_offset, below_offset, max_bytes, first),
            rest[..fitting.count().min(in_segment)]
        );
    }

    fn check_times(&self, log: &Log, stored: &[Batch], rng: &mut fastrand::Rng) {
        let below_offset = rng.i64(self.start_offset..self.end_offset + 3);
        let timed = |batch: &Batch| {
            let leader_epoch = batch.header.leader_epoch();
            let rows = all_rows([batch]).into_iter();
            rows.map(move |row| TimedOffset { offset: row.offset, timestamp_ms: row.timestamp_ms, leader_epoch })
        };
        let all: Vec<_> = stored.iter().flat_map(timed).collect();
        let first_from = |timestamp_ms: i64| {
            let mut in_range = all.iter().filter(|row| (self.start_offset..below_offset).contains(&row.offset));
            in_range.find(|row| row.timestamp_ms >= timestamp_ms.max(0)).copied()
        };
        for row in (0..3).filter_map(|_| rng.choice(&all)) {
            let timestamp_ms = row.timestamp_ms + row.offset % 2;
            assert_eq!(log.reader().offset_for_time(timestamp_ms, below_offset).unwrap(), first_from(timestamp_ms));
        }
        let in_range = all.iter().filter(|row| (self.start_offset..below_offset).contains(&row.offset));
        let latest = in_range.map(|row| row.timestamp_ms).max().and_then(first_from);
        assert_eq!(log.reader().max_timestamp(below_offset).unwrap(), latest);
    }
}
