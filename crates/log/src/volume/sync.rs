//! Group commit. One round makes every requested log durable, each in one of two ways:
//!
//! - A little data is copied from the segment's page cache into one journal frame, synced once for all such logs.
//! - Much data, a new file or a full journal has the log sync its own files. The journal, or else the catalog,
//!   then notes how far, so that recovery can tell damage from a torn tail.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Volume;
use crate::catalog::{Catalog, Change, Record};
use crate::dir::LogDir;
use crate::env::Env;
use crate::flush::{Flush, Root, flush_all};
use crate::journal::{Entry, Journal, MAX_ENTRY_BYTES, MAX_OVERHEAD_BYTES, Ring, SegmentCopy};
use crate::log::Point;
use crate::names::Trash;
use crate::segment::DataFile;
use crate::{Log, LogId, Result, frame};

/// A buffer up to this size is kept for the next round, and a larger one for as long as rounds fill much of it.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Rounds {
    requested: Vec<LogId>,
    is_out: bool,
    buffer: Vec<u8>,
}

enum Way {
    /// A checkpoint got there first, or only the start has moved.
    Done,
    Journal {
        file: Arc<DataFile>,
        from_position: u64,
    },
    Direct(Flush),
}

struct Item {
    dir: Arc<LogDir>,
    generation: u64,
    point: Point,
    way: Way,
    /// For a log that is new, or whose start has moved, or for which the journal has no room.
    record: Option<Record>,
}

/// One round, to be run on a thread that may block.
#[must_use = "no other round starts until this one has been run and finished"]
pub struct SyncJob {
    env: Arc<Env>,
    journal: Arc<Journal>,
    catalog: Arc<Mutex<Catalog>>,
    ring: Ring,
    items: Vec<Item>,
    trash: Vec<Trash>,
    buffer: Vec<u8>,
}

#[must_use = "nothing counts as synced until this is given to `Volume::finish_sync`"]
pub struct SyncOutcome {
    job: SyncJob,
    /// Whether the catalog had room for its part.
    result: Result<bool>,
}

impl Volume {
    /// Has the next round take in everything that the log holds by then.
    pub fn request_sync(&mut self, id: LogId) {
        if let Some(log) = self.logs.get_mut(&id)
            && !std::mem::replace(&mut log.progress.is_sync_requested, true)
        {
            self.rounds.requested.push(id);
        }
    }

    /// The next round, unless one is out or there is nothing to do.
    pub fn begin_sync(&mut self) -> Option<SyncJob> {
        if self.rounds.is_out || self.env.check().is_err() {
            return None;
        }
        let Self { env, journal, ring, rounds, logs, .. } = self;
        // A round writes up to two frames: the copies, and the marks.
        let free_bytes = (ring.tail + journal.size_bytes - ring.head).saturating_sub(2 * MAX_OVERHEAD_BYTES);
        let mut room_bytes = free_bytes.min(journal.round_bytes());
        let mut items = Vec::with_capacity(rounds.requested.len());
        for id in rounds.requested.drain(..) {
            if let Some(log) = logs.get_mut(&id)
                && std::mem::take(&mut log.progress.is_sync_requested)
                && log.progress.announced != (log.start_offset(), log.end_offset())
            {
                items.push(Item::plan(log, env.options.direct_sync_bytes, &mut room_bytes));
            }
        }
        if items.is_empty() && self.deletions.renamed.is_empty() {
            return None;
        }
        rounds.is_out = true;
        Some(SyncJob {
            env: env.clone(),
            journal: journal.clone(),
            catalog: self.catalog.clone(),
            ring: *ring,
            items,
            trash: self.deletions.renamed.iter().copied().collect(),
            buffer: std::mem::take(&mut rounds.buffer),
        })
    }

    /// Returns the logs whose synced offset or durable start has moved. After a recoverable error, which means that
    /// no sync failed, the next round tries again.
    pub fn finish_sync(&mut self, outcome: SyncOutcome) -> Result<Vec<LogId>> {
        let SyncOutcome { job: SyncJob { ring, items, trash, buffer, .. }, result } = outcome;
        self.rounds.is_out = false;
        self.rounds.buffer = buffer;
        (self.ring.head, self.ring.synced) = (ring.head, ring.synced);
        self.env.check()?;
        let is_recorded = result.inspect_err(|_| items.iter().for_each(|item| self.request_sync(item.dir.id)))?;
        if is_recorded {
            self.deletions.unlisted(&trash);
        } else {
            self.deletions.synced(&trash);
            self.deletions.emptiable.extend(trash);
        }

        let mut moved = Vec::with_capacity(items.len());
        for Item { dir, generation, point, way, record } in items {
            let Some(log) = self.logs.get_mut(&dir.id) else { continue };
            let progress = &mut log.progress;
            // Otherwise the log was truncated or reset meanwhile, which left all of it durable.
            if log.generation == generation {
                match way {
                    Way::Done => {}
                    Way::Journal { .. } => progress.journaled(point),
                    Way::Direct(_) => progress.flushed(point),
                }
                if let Some(record) = record.filter(|_| is_recorded) {
                    progress.is_listed = true;
                    progress.durable_start_offset = progress.durable_start_offset.max(record.start_offset);
                }
            }
            let durable = (progress.durable_start_offset, progress.synced.offset);
            if std::mem::replace(&mut progress.announced, durable) != durable {
                moved.push(dir.id);
            }
        }
        Ok(moved)
    }
}

impl Item {
    fn plan(log: &Log, direct_sync_bytes: u64, room_bytes: &mut u64) -> Self {
        let progress = &log.progress;
        let (point, synced) = (progress.written(), progress.synced);
        let pending_bytes = point.position.saturating_sub(synced.position);
        let way = match progress.unflushed.last() {
            _ if point.offset <= synced.offset && progress.is_listed => Way::Done,
            Some(last)
                if progress.is_listed
                    && !progress.has_new_files()
                    && pending_bytes < direct_sync_bytes
                    && pending_bytes + MAX_ENTRY_BYTES <= *room_bytes =>
            {
                *room_bytes -= pending_bytes + MAX_ENTRY_BYTES;
                Way::Journal { file: last.file.clone(), from_position: synced.position }
            }
            _ => Way::Direct(log.flush()),
        };
        let mut needs_record = !progress.is_listed || log.start_offset() > progress.durable_start_offset;
        if matches!(way, Way::Direct(_)) && !needs_record {
            match room_bytes.checked_sub(MAX_ENTRY_BYTES) {
                Some(left_bytes) => *room_bytes = left_bytes,
                None => needs_record = true,
            }
        }
        let record = needs_record.then(|| log.record(point, None));
        Self { dir: log.dir.clone(), generation: log.generation, point, way, record }
    }

    fn entry(&self, copy: Option<SegmentCopy>) -> Entry {
        Entry { id: self.dir.id, generation: self.generation, synced: self.point, copy }
    }

    fn flush(&self) -> Option<&Flush> {
        if let Way::Direct(flush) = &self.way { Some(flush) } else { None }
    }
}

impl SyncJob {
    pub fn run(mut self) -> SyncOutcome {
        let (head, result) = (self.ring.head, self.sync());
        if self.buffer.len() > KEPT_BUFFER_BYTES.max(8 * (self.ring.head - head) as usize) {
            self.buffer = Vec::new();
        }
        SyncOutcome { job: self, result }
    }

    fn sync(&mut self) -> Result<bool> {
        let has_copies = self.write_copies()?;
        let flushes = self.items.iter().filter_map(Item::flush);
        if has_copies && flushes.clone().next().is_some() {
            self.journal.start_writeback()?;
        }
        flush_all(&self.env, flushes, if self.trash.is_empty() { Root::Unchanged } else { Root::Changed })?;
        if self.write_marks()? || has_copies {
            self.journal.sync(&mut self.ring)?;
        }
        self.write_records()
    }

    fn write_copies(&mut self) -> Result<bool> {
        let (mut entries, mut filled) = (Vec::new(), 0);
        for item in &self.items {
            let Way::Journal { file, from_position: position } = &item.way else { continue };
            let end = filled + (item.point.position - position) as usize;
            if self.buffer.len() < end {
                self.buffer.resize(end, 0);
            }
            let bytes = &mut self.buffer[filled..end];
            let read = file.raw.read_at(*position, bytes);
            // A truncation kills the generation before it touches the file, so whatever was read is never replayed.
            if read.is_err() && *item.dir.lock() != Some(item.generation) {
                continue;
            }
            self.env.fatal("read", &file.path, read)?;
            entries.push(item.entry(Some(SegmentCopy { size_bytes: bytes.len() as u32, crc: frame::crc(bytes) })));
            filled = end;
        }
        if !entries.is_empty() {
            self.journal.append(&mut self.ring, &entries, &self.buffer[..filled])?;
        }
        Ok(!entries.is_empty())
    }

    fn write_marks(&mut self) -> Result<bool> {
        // A deleted log's directory may have been missed by its sync, and the deletion may yet be undone by a crash.
        let is_marked = |item: &&Item| item.flush().is_some() && item.record.is_none() && !item.dir.is_deleted();
        let marks: Vec<_> = self.items.iter().filter(is_marked).map(|item| item.entry(None)).collect();
        if !marks.is_empty() {
            self.journal.append(&mut self.ring, &marks, &[])?;
        }
        Ok(!marks.is_empty())
    }

    /// A full disk may leave this undone: the data is durable without it, and a checkpoint tries again.
    fn write_records(&self) -> Result<bool> {
        if self.trash.is_empty() && self.items.iter().all(|item| item.record.is_none()) {
            return Ok(true);
        }
        let mut catalog = self.catalog.lock();
        let put = |item: &Item| Some(Change::Put { id: item.dir.id, record: item.record.clone()? });
        let puts = self.items.iter().filter(|item| item.record.is_some() && !item.dir.is_deleted()).filter_map(put);
        let changes = self.trash.iter().map(Trash::unlist).chain(puts).collect();
        Ok(self.env.unless_exhausted(catalog.commit(changes))?.is_some())
    }
}
