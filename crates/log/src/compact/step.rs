//! One step of a pass: a run of segments becomes one.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use taffrail_protocol::batch::{Batch, BatchError, BatchHeader, Record};

use super::transactions::Aborts;
use super::{Keys, Pass};
use crate::cursor::{Cursor, Located, Reading};
use crate::dir::LogDir;
use crate::error::naming;
use crate::index::Indexer;
use crate::log::Order;
use crate::names::FileKind;
use crate::read::seek;
use crate::segment::{DataFile, History, Segment};
use crate::{DiskFile, Error, Log, ReadError, Result, Wait};

const WRITE_BYTES: usize = 256 << 10;

type Pace<'a> = &'a mut dyn FnMut(usize) -> ControlFlow<()>;

pub(crate) struct Step {
    pub pass: Pass,
    dir: Arc<LogDir>,
    inputs: Vec<Arc<Segment>>,
    /// For the first step: the segments to learn keys from, and the offset to start at.
    dirty: Vec<Arc<Segment>>,
    clean_offset: i64,
    /// The whole log, for its abort markers.
    all: Vec<Arc<Segment>>,
    revision: u64,
    index_interval_bytes: u64,
    /// The batch at each of these offsets, or else the next, stays: a copy of the log learns the epochs from them.
    epoch_starts: Vec<i64>,
    tombstone_bound: i64,
    last_removed_tombstone: Option<i64>,
    done: Option<Done>,
}

enum Done {
    Unchanged,
    Rewritten(Indexer),
}

/// Why a step ends early.
enum Stop {
    /// It was cancelled, or the log has moved on.
    Abandoned,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Step {
    /// Takes as many segments as would fit in one, even if nothing were removed.
    pub fn plan(log: &Log, pass: Pass) -> Option<Self> {
        let config = log.config.as_ref().filter(|config| config.compact && log.generation == pass.generation)?;
        let segments = &log.contents.segments;
        let rest = &segments[segments.partition_point(|segment| segment.base_offset < pass.next_offset)..];
        let rest = &rest[..rest.partition_point(|segment| segment.base_offset < pass.end_offset)];
        let (first, mut size_bytes) = (rest.first()?, 0);
        let fitting = rest.iter().take_while(|segment| {
            size_bytes += segment.size_bytes();
            size_bytes <= config.max_segment_bytes() && segment.next_offset() - first.base_offset <= i32::MAX.into()
        });
        let clean_offset = log.contents.cleaning.clean_offset;
        let is_dirty = |segment: &&Arc<Segment>| pass.keys.is_none() && segment.next_offset() > clean_offset;
        Some(Self {
            dir: log.dir.clone(),
            inputs: rest[..fitting.count().max(1)].to_vec(),
            dirty: rest.iter().filter(is_dirty).cloned().collect(),
            clean_offset,
            all: segments.clone(),
            revision: log.contents.cleaning.revision + 1,
            index_interval_bytes: config.index_interval_bytes,
            epoch_starts: log.epochs().iter().map(|epoch| epoch.start_offset).collect(),
            tombstone_bound: log.tombstones.bound,
            last_removed_tombstone: None,
            done: None,
            pass,
        })
    }

    pub fn run(&mut self, pace: Pace<'_>) -> Result<()> {
        let stop = match self.learn_keys(pace).and_then(|()| self.rewrite(pace)) {
            Ok(done) => {
                self.done = Some(done);
                return Ok(());
            }
            Err(stop) => stop,
        };
        self.dir.remove(self.pass.generation, &self.output_path())?;
        match stop {
            Stop::Abandoned => Ok(()),
            Stop::Failed(error) => Err(error),
        }
    }

    /// Puts the output in place of the inputs, if they are still the log's. Returns the pass if it has further to go.
    pub fn finish(self, log: &mut Log) -> Option<Pass> {
        let Self { mut pass, inputs, revision, done, last_removed_tombstone, .. } = self;
        let done = done?;
        let (first, last) = (inputs.first()?, inputs.last()?);
        // The bound may have moved down meanwhile.
        let is_allowed = last_removed_tombstone.is_none_or(|offset| offset < log.tombstones.bound);
        let place = log.contents.segments.iter().position(|segment| Arc::ptr_eq(segment, first) && is_allowed);
        if let Done::Rewritten(indexer) = done {
            // Whether the output is used or not, there are now files to remove.
            log.contents.cleaning.revision = revision;
            log.progress.made_garbage();
            let history = History { appended_ms: last.meta().history.appended_ms, ..first.meta().history };
            let output = Segment::new(&log.dir, indexer, history, revision, first.unsaved_producers());
            log.contents.segments.splice(place?..place? + inputs.len(), [output]);
            let purged_below = &mut log.contents.cleaning.purged_below;
            *purged_below = last_removed_tombstone.map_or(0, |offset| offset + 1).max(*purged_below);
            log.publish(&inputs);
            log.shed_blemishes();
        }
        place?;
        pass.next_offset = last.next_offset();
        let cleaning = &mut log.contents.cleaning;
        let is_last = pass.next_offset >= pass.end_offset;
        let earlier_due_ms = cleaning.tombstones_due_ms.filter(|_| !is_last || pass.end_offset < cleaning.clean_offset);
        cleaning.tombstones_due_ms = earlier_due_ms.into_iter().chain(pass.kept.due_ms).min();
        if is_last && earlier_due_ms.is_some() {
            // The pass ended before some tombstones that an earlier one has seen.
            [pass.end_offset, cleaning.clean_offset].into_iter().for_each(|offset| pass.kept.await_bound(offset));
        }
        log.tombstones.kept = is_last.then_some(pass.kept);
        cleaning.clean_offset = cleaning.clean_offset.max(pass.next_offset.min(pass.end_offset));
        log.progress.changed_layout();
        (!is_last).then_some(pass)
    }

    fn learn_keys(&mut self, pace: Pace<'_>) -> Result<(), Stop> {
        if self.pass.keys.is_some() {
            return Ok(());
        }
        let env = &self.dir.env;
        let mut keys = Keys::new([env.disk.random(), env.disk.random()], env.options.compaction_keys);
        let mut order = Order { end_offset: 0, epoch: None, may_overlap: true };
        'segments: for segment in &self.dirty {
            let aborts = self.aborts_within(segment)?;
            let file = self.reading(segment, segment.file(Wait::Block))?;
            let (_, first) = self.reading(segment, seek(segment, &file, self.clean_offset, Wait::Block))?;
            let range = first.map_or(0, |first| first.position)..segment.size_bytes();
            let mut cursor = Cursor::new(&file, range, segment.base_offset, Reading::Batches);
            while let Some((located, batch)) = self.next_batch(segment, &mut cursor, &mut order, pace)? {
                let mut learn = || {
                    for record in &batch.records(env.options.max_decompressed_bytes)? {
                        let Record { key, offset, .. } = record?;
                        if offset >= self.clean_offset && key.is_some_and(|key| !keys.insert(key, offset)) {
                            return Ok(Some(offset));
                        }
                    }
                    Ok(None)
                };
                let has_keys = !batch.header.is_control() && !aborts.hide(&batch.header);
                let full_at: Result<_, BatchError> = if has_keys { learn() } else { Ok(None) };
                if let Some(offset) = full_at.map_err(|error| Error::from(cursor.damage(&located, error)))? {
                    self.pass.end_offset = offset;
                    break 'segments;
                }
            }
        }
        self.inputs.retain(|segment| segment.base_offset < self.pass.end_offset);
        self.pass.keys = Some(keys);
        if self.inputs.is_empty() { Err(Stop::Abandoned) } else { Ok(()) }
    }

    fn rewrite(&mut self, pace: Pace<'_>) -> Result<Done, Stop> {
        let inputs = self.inputs.clone();
        let mut indexer = Indexer::new(inputs[0].base_offset, self.index_interval_bytes);
        let end_offset = inputs[inputs.len() - 1].next_offset();
        // A lone segment is not written again unless something in it changes.
        let mut output = if inputs.len() > 1 { Some(self.create_output()?) } else { None };
        let mut order = Order { end_offset: inputs[0].base_offset, epoch: None, may_overlap: true };
        let mut starts_passed = self.epoch_starts.partition_point(|&offset| offset < order.end_offset);
        for segment in &inputs {
            let aborts = self.aborts_within(segment)?;
            let file = self.reading(segment, segment.file(Wait::Block))?;
            let mut cursor = Cursor::new(&file, 0..segment.size_bytes(), segment.base_offset, Reading::Batches);
            while let Some((located, batch)) = self.next_batch(segment, &mut cursor, &mut order, pace)? {
                let starts = self.epoch_starts.partition_point(|&offset| offset < order.end_offset);
                let starts_epoch = std::mem::replace(&mut starts_passed, starts) < starts;
                // The last batch stays so that the segment ends where the next begins, and consumers get there.
                let must_stay = starts_epoch
                    || batch.header.next_offset() == end_offset
                    || batch.header.last_offset() >= self.pass.end_offset
                    || self.pass.last_batches.contains(&batch.header.last_offset());
                let cleaned = if batch.header.is_control() {
                    // Some clients fail on an empty control batch, so a marker stays whole or not at all.
                    let has_records = self.pass.with_records.remove(&batch.header.producer_id());
                    if has_records || must_stay { Ok(without_horizon(&batch)) } else { self.clean_marker(&batch) }
                } else {
                    self.clean(&batch, &aborts)
                };
                let cleaned = cleaned.map_err(|error| Error::from(cursor.damage(&located, error)))?;
                if cleaned.header.is_transactional()
                    && !cleaned.header.is_control()
                    && cleaned.header.record_count() > 0
                {
                    self.pass.with_records.insert(cleaned.header.producer_id());
                }
                let is_kept = must_stay || cleaned.header.record_count() > 0;
                if output.is_none() && (!is_kept || cleaned.header != batch.header) {
                    output = Some(self.copy_unchanged(segment, &file, located.position, pace)?);
                }
                if is_kept {
                    indexer.add(&cleaned.header, cleaned.marker().as_ref());
                    if let Some(output) = &mut output {
                        self.write(output, &[cleaned.header.as_bytes(), &cleaned.body], pace)?;
                    }
                }
            }
        }
        if indexer.summary.next_offset != end_offset {
            let file = self.reading(&inputs[0], inputs[0].file(Wait::Block))?;
            return Err(
                Error::from(file.damage(0, end_offset, "the segments do not end at their recorded offset")).into()
            );
        }
        let Some(mut output) = output else { return Ok(Done::Unchanged) };
        self.drain(&mut output, pace)?;
        self.dir.env.fatal("sync", &self.output_path(), output.file.sync())?;
        self.dir.sync()?;
        Ok(Done::Rewritten(indexer))
    }

    /// One in the dirty part came from the leader, and says nothing of when this replica removed the older records.
    fn horizon_ms(&self, header: &BatchHeader) -> Option<i64> {
        header.delete_horizon().filter(|_| header.last_offset() < self.clean_offset)
    }

    fn aborts_within(&self, segment: &Segment) -> Result<Aborts, Stop> {
        self.reading(segment, Aborts::within(segment, &self.all))
    }

    /// For a marker whose transaction has no record left. A consumer or a replica may have read some before they went.
    fn clean_marker(&mut self, marker: &Batch) -> Result<Batch, BatchError> {
        let (offset, horizon_ms) = (marker.header.base_offset(), self.horizon_ms(&marker.header));
        if horizon_ms.is_some_and(|horizon_ms| horizon_ms <= self.pass.now_ms) && offset < self.tombstone_bound {
            self.last_removed_tombstone = Some(offset);
            return marker.retain(|_| false, None, 0);
        }
        let due_ms = horizon_ms.unwrap_or(self.pass.delete_horizon_ms);
        self.pass.kept.add(offset, due_ms, self.tombstone_bound);
        marker.retain(|_| true, Some(due_ms), 0)
    }

    fn clean(&mut self, batch: &Batch, aborts: &Aborts) -> Result<Batch, BatchError> {
        let own_horizon_ms = self.horizon_ms(&batch.header);
        let (pass, header) = (&mut self.pass, &batch.header);
        let Some(keys) = pass.keys.as_ref().filter(|_| header.base_offset() < pass.end_offset) else {
            return Ok(batch.clone());
        };
        let is_past_horizon = own_horizon_ms.is_some_and(|horizon_ms| horizon_ms <= pass.now_ms);
        let limit_bytes = self.dir.env.options.max_decompressed_bytes;
        if aborts.hide(header) {
            return batch.retain(|_| false, None, limit_bytes);
        }
        let mut verdicts = Vec::new();
        let mut tombstones: Option<(i64, i64)> = None;
        for record in &batch.records(limit_bytes)? {
            let Record { offset, key, value, .. } = record?;
            let is_latest = key.is_some_and(|key| !keys.is_superseded(key, offset));
            let is_expired = value.is_none() && is_past_horizon && offset < self.tombstone_bound;
            let is_kept = offset >= pass.end_offset || (is_latest && !is_expired);
            if is_kept && value.is_none() {
                tombstones = Some((tombstones.map_or(offset, |(first, _)| first), offset));
            } else if is_latest && !is_kept {
                self.last_removed_tombstone = Some(offset);
            }
            verdicts.push(is_kept);
        }
        // The clock starts only once every tombstone of the batch has done its work.
        let horizon_ms = (tombstones.is_some() && header.last_offset() < pass.end_offset)
            .then(|| own_horizon_ms.unwrap_or(pass.delete_horizon_ms));
        if let Some(((first, last), due_ms)) = tombstones.zip(horizon_ms) {
            [first, last].into_iter().for_each(|offset| pass.kept.add(offset, due_ms, self.tombstone_bound));
        }
        if verdicts.iter().all(|&is_kept| is_kept) && horizon_ms.or(header.delete_horizon()) == header.delete_horizon()
        {
            return Ok(batch.clone());
        }
        let mut verdicts = verdicts.into_iter();
        batch.retain(|_| verdicts.next().unwrap_or(true), horizon_ms, limit_bytes)
    }

    fn next_batch(
        &self,
        segment: &Segment,
        cursor: &mut Cursor<'_>,
        order: &mut Order,
        pace: Pace<'_>,
    ) -> Result<Option<(Located, Batch)>, Stop> {
        let Some(located) = self.reading(segment, cursor.next())? else { return Ok(None) };
        let batch = self.reading(segment, cursor.load(&located))?;
        self.reading(segment, order.admit(&batch.header).map_err(|what| cursor.damage(&located, what).into()))?;
        self.report(batch.size_bytes(), pace)?;
        Ok(Some((located, batch)))
    }

    /// Whatever is read from a segment that has left the log, errors too, means nothing.
    fn reading<T>(&self, segment: &Segment, result: Result<T, ReadError>) -> Result<T, Stop> {
        match result {
            Err(ReadError::Deleted) => Err(Stop::Abandoned),
            _ if segment.is_retired() => Err(Stop::Abandoned),
            result => Ok(segment.checked(result)?),
        }
    }

    fn report(&self, size_bytes: usize, pace: Pace<'_>) -> Result<(), Stop> {
        self.dir.env.check()?;
        if pace(size_bytes).is_break() { Err(Stop::Abandoned) } else { Ok(()) }
    }

    fn output_path(&self) -> std::path::PathBuf {
        let base_offset = self.inputs.first().map_or(0, |first| first.base_offset);
        self.dir.file(base_offset, FileKind::Cleaned { revision: self.revision })
    }

    fn create_output(&self) -> Result<Output, Stop> {
        let (env, path) = (&self.dir.env, self.output_path());
        let file = self.dir.while_at(self.pass.generation, || env.disk.create(&path)).ok_or(Stop::Abandoned)?;
        Ok(Output { file: env.attempt("create", &path, file)?, written_bytes: 0, buffer: Vec::new() })
    }

    fn copy_unchanged(
        &self,
        segment: &Segment,
        file: &DataFile,
        size_bytes: u64,
        pace: Pace<'_>,
    ) -> Result<Output, Stop> {
        let mut output = self.create_output()?;
        for position in (0..size_bytes).step_by(WRITE_BYTES) {
            let mut bytes = vec![0; WRITE_BYTES.min((size_bytes - position) as usize)];
            self.reading(
                segment,
                file.raw.read_at(position, &mut bytes).map_err(|error| naming(&file.path, error).into()),
            )?;
            self.write(&mut output, &[&bytes], pace)?;
        }
        Ok(output)
    }

    fn write(&self, output: &mut Output, parts: &[&[u8]], pace: Pace<'_>) -> Result<(), Stop> {
        parts.iter().for_each(|part| output.buffer.extend_from_slice(part));
        if output.buffer.len() < WRITE_BYTES { Ok(()) } else { self.drain(output, pace) }
    }

    fn drain(&self, output: &mut Output, pace: Pace<'_>) -> Result<(), Stop> {
        let (env, path, size_bytes) = (&self.dir.env, self.output_path(), output.buffer.len());
        // Compaction may be what frees a full disk, so it gets a part of the headroom.
        let headroom_bytes = env.options.headroom_bytes / 2;
        if headroom_bytes > 0 && env.free_bytes() < headroom_bytes + size_bytes as u64 {
            env.attempt::<()>("write", &path, Err(io::ErrorKind::StorageFull.into()))?;
        }
        env.attempt("write", &path, output.file.write_at(output.written_bytes, &output.buffer))?;
        // At the throttle's pace, or the final sync would send it all at once, ahead of the sync rounds.
        env.fatal("sync", &path, output.file.start_writeback())?;
        output.written_bytes += size_bytes as u64;
        output.buffer.clear();
        self.report(size_bytes, pace)
    }
}

/// A marker's clock starts only once nothing else keeps it.
fn without_horizon(batch: &Batch) -> Batch {
    let Some(marker) = batch.marker().filter(|_| batch.header.delete_horizon().is_some()) else { return batch.clone() };
    let mut plain = marker.to_batch(batch.header.max_timestamp());
    plain.stamp(batch.header.base_offset(), batch.header.leader_epoch());
    plain
}

struct Output {
    file: Box<dyn DiskFile>,
    written_bytes: u64,
    buffer: Vec<u8>,
}
