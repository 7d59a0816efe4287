//! Appending: decide where the batches go, write them, and only then change what is in memory.

use std::io::IoSlice;
use std::sync::Arc;

use smallvec::SmallVec;
use taffrail_protocol::batch::{Batch, BatchHeader};

use super::contents::Order;
use super::{Log, Point};
use crate::disk::SECTOR_BYTES;
use crate::index::IndexKind;
use crate::names::FileKind;
use crate::segment::DataFile;
use crate::{Error, LogConfig, Result};

/// Batches that go to one segment.
struct Run<'a> {
    batches: &'a [Batch],
    base_offset: i64,
    /// 0 in a new segment.
    position: u64,
}

impl Log {
    /// The log is usable.
    pub(crate) fn append(&mut self, batches: &[Batch], now_ms: i64) -> Result<()> {
        let default_config;
        let config = match &self.config {
            Some(config) => &**config,
            None => {
                default_config = LogConfig::default();
                &default_config
            }
        };
        let (runs, index_interval_bytes) = (self.plan(batches, config, now_ms)?, config.index_interval_bytes);
        let files = self.write(&runs)?;

        let old_shape = (self.contents.segments.len(), self.last_epoch());
        for (run, file) in runs.iter().zip(files) {
            let segment = match self.contents.segments.last() {
                Some(last) if run.position > 0 => last.clone(),
                last => {
                    if last.is_some() {
                        self.progress.changed_layout();
                    }
                    self.is_sealed = false;
                    self.contents.segments.iter().rev().skip(1).take(1).for_each(|older| older.forget_recent());
                    let segment = self.contents.next_segment(&self.dir, index_interval_bytes, now_ms);
                    segment.adopt(file.clone());
                    segment
                }
            };
            let mut position = run.position;
            for batch in run.batches {
                self.contents.add(&segment, &batch.header, batch.marker().as_ref(), now_ms);
                position += batch.size_bytes() as u64;
            }
            self.progress.appended_bytes += position - run.position;
            self.progress.appended_since_ms.get_or_insert(now_ms);
            self.progress.wrote(file, Point { offset: self.end_offset(), base_offset: run.base_offset, position });
        }
        if old_shape != (self.contents.segments.len(), self.last_epoch()) {
            self.publish(&[]);
        }
        Ok(())
    }

    fn plan<'a>(&self, batches: &'a [Batch], config: &LogConfig, now_ms: i64) -> Result<SmallVec<[Run<'a>; 1]>> {
        let last = self.contents.segments.last().map(|last| last.meta());
        let mut order = Order { end_offset: self.end_offset(), epoch: self.last_epoch(), may_overlap: last.is_none() };
        let open = last.filter(|last| {
            let has_room = |kind: IndexKind| {
                let size_bytes = last.summary.digests[kind as usize].size_bytes;
                (size_bytes + kind.entry_bytes()) as u64 <= config.segment_index_bytes
                    || (kind, size_bytes) == (IndexKind::Aborted, 0)
            };
            let is_young = now_ms.saturating_sub(last.history.created_ms) <= config.segment_ms;
            // A truncation replays producers from the segment's start, which it cannot do through compacted batches.
            let is_compacted = last.revision > 0;
            !self.is_sealed && !is_compacted && is_young && IndexKind::ALL.into_iter().all(has_room)
        });
        let (mut base_offset, mut position) =
            open.map_or((order.end_offset, 0), |open| (open.summary.base_offset, open.summary.size_bytes));

        let mut runs = SmallVec::<[Run; 1]>::new();
        let mut run_start = 0;
        for (number, batch) in batches.iter().enumerate() {
            let (header, end_offset) = (&batch.header, order.end_offset);
            let refuse = |what| Error::Refused { id: self.id(), what };
            if header.size_bytes() != batch.size_bytes() {
                return Err(refuse("a batch whose length field does not match its body".into()));
            }
            order.admit(header).map_err(refuse)?;
            if position + batch.size_bytes() as u64 > config.max_segment_bytes()
                || header.last_offset() - base_offset > i32::MAX.into()
                || could_tear_unseen(header, position, end_offset)
            {
                (base_offset, position) = (end_offset, 0);
            }
            match runs.last_mut() {
                Some(run) if position > 0 => run.batches = &batches[run_start..=number],
                _ => {
                    run_start = number;
                    runs.push(Run { batches: &batches[number..=number], base_offset, position });
                }
            }
            position += batch.size_bytes() as u64;
        }
        Ok(runs)
    }

    /// Writes every run, or none.
    fn write(&mut self, runs: &[Run<'_>]) -> Result<SmallVec<[Arc<DataFile>; 1]>> {
        let mut files = SmallVec::<[Arc<DataFile>; 1]>::new();
        for run in runs {
            let written = self.open(run).and_then(|file| {
                let parts = run.batches.iter().flat_map(|batch| [batch.header.as_bytes().as_slice(), &batch.body]);
                let mut parts: SmallVec<[IoSlice; 8]> = parts.map(IoSlice::new).collect();
                let written =
                    self.dir.env.attempt("write", &file.path, file.raw.write_parts_at(run.position, &mut parts));
                files.push(file);
                written
            });
            if let Err(error) = written {
                self.dir.env.check()?;
                runs.iter().zip(&files).rev().try_for_each(|(run, file)| self.undo(run, file))?;
                return Err(error);
            }
        }
        Ok(files)
    }

    fn open(&mut self, run: &Run<'_>) -> Result<Arc<DataFile>> {
        if let Some(last) = self.contents.segments.last().filter(|_| run.position > 0) {
            return last.file_for_writer();
        }
        let (env, path) = (&self.dir.env, self.dir.file(run.base_offset, FileKind::Log));
        if !self.progress.has_dir {
            env.attempt("create", &self.dir.path, env.disk.create_dir(&self.dir.path))?;
            self.progress.has_dir = true;
        }
        Ok(DataFile::new(env.attempt("create", &path, env.disk.create(&path))?, path, self.id()))
    }

    /// For a clean shutdown: what a failed write left behind would otherwise be found, and cut, after a power cut.
    pub(crate) fn sync_undone(&self) -> Result<()> {
        for segment in self.contents.segments.iter().filter(|segment| self.undone.contains(&segment.base_offset)) {
            segment.file_for_writer()?.sync(&self.dir.env)?;
        }
        if self.undone.is_empty() { Ok(()) } else { self.dir.sync() }
    }

    fn undo(&mut self, run: &Run<'_>, file: &DataFile) -> Result<()> {
        self.undone.insert(run.base_offset);
        let env = &self.dir.env;
        let size_bytes = env.fatal("inspect", &file.path, file.raw.size_bytes())?;
        file.cut(env, run.position)?;
        // Part of a batch is only a torn tail. A whole one must not come back after a power cut: it was refused.
        if size_bytes >= run.position + run.batches[0].size_bytes() as u64 {
            file.sync(env)?;
        }
        if run.position == 0 {
            env.fatal("remove", &file.path, env.disk.remove(&file.path))?;
        }
        Ok(())
    }
}

/// The checksum leaves out the base offset. If that lies across two sectors and a power cut loses the first, its high
/// bytes read as zeros; after a gap in the offsets, what remains could still be in order. A new segment avoids this.
fn could_tear_unseen(header: &BatchHeader, position: u64, end_offset: i64) -> bool {
    let lost_bytes = SECTOR_BYTES - position % SECTOR_BYTES;
    lost_bytes < 8 && {
        let torn_offset = header.base_offset() & (u64::MAX >> (8 * lost_bytes)) as i64;
        torn_offset != header.base_offset() && torn_offset >= end_offset
    }
}
