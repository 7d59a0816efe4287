//! A directory of logs that share one journal and one catalog.

mod checkpoint;
mod chore;
mod crowd;
mod delete;
mod open;
mod quarantine;
mod room;
mod scrub;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use taffrail_protocol::batch::Batch;

use self::chore::Schedule;
pub use self::chore::{Chore, ChoreKind, ChoreOutcome};
use self::crowd::Crowd;
use self::delete::Deletions;
pub use self::open::Recovery;
use self::room::Room;
use self::scrub::Scrub;
use self::sync::Rounds;
pub use self::sync::{SyncJob, SyncOutcome};
use crate::catalog::Catalog;
use crate::dir::LogDir;
use crate::env::Env;
use crate::journal::{Journal, Ring};
use crate::names::Quarantine;
use crate::{Error, Log, LogConfig, LogId, Result};

/// Owned by one thread. Its calls write to the page cache but neither sync nor scan, except for
/// [`truncate`](Self::truncate), [`reset`](Self::reset), [`set_aside`](Self::set_aside),
/// [`salvage`](Self::salvage), opening and closing. `now_ms` is the wall clock.
///
/// Dropping it without [`close`](Self::close) is a crash.
pub struct Volume {
    env: Arc<Env>,
    catalog: Arc<Mutex<Catalog>>,
    journal: Arc<Journal>,
    ring: Ring,
    logs: BTreeMap<LogId, Box<Log>>,
    /// The logs that the catalog is behind on, or that have changed since their last review. The others cost nothing.
    busy: BTreeSet<LogId>,
    next_generation: u64,
    deletions: Deletions,
    rounds: Rounds,
    schedule: Schedule,
    quarantines: BTreeSet<Quarantine>,
    scrub: Scrub,
    room: Room,
    crowd: Crowd,
}

impl Volume {
    pub fn path(&self) -> &Path {
        &self.env.root
    }

    /// In order.
    pub fn ids(&self) -> Vec<LogId> {
        self.logs.keys().copied().collect()
    }

    pub fn log(&self, id: LogId) -> Option<&Log> {
        self.logs.get(&id).map(|log| &**log)
    }

    /// Creates a log, which costs no file until it is written to, or gives it new settings. A log that was found on
    /// disk is neither expired nor compacted before this call.
    pub fn ensure(&mut self, id: LogId, config: Arc<LogConfig>) {
        if !self.logs.contains_key(&id) {
            let log = self.blank_log(id);
            self.logs.insert(id, Box::new(log));
        }
        if let Some(log) = self.logs.get_mut(&id).filter(|log| log.config.as_ref() != Some(&config)) {
            log.config = Some(config);
            if log.progress.has_dir {
                self.change(id);
            }
        }
    }

    /// Stores batches that are stamped and valid. Offsets may skip forward, and the first batch of an empty log may
    /// begin below its start. After a recoverable error the log is as it was.
    pub fn append(&mut self, id: LogId, batches: &[Batch], now_ms: i64) -> Result<()> {
        let (size_bytes, log_count) = (batches.iter().map(|batch| batch.size_bytes() as u64).sum(), self.logs.len());
        let log = self.logs.get_mut(&id).ok_or(Error::UnknownLog(id))?;
        log.check_usable()?;
        self.room.take(&self.env, log_count, size_bytes, log.is_essential)?;
        mark_busy(&mut self.busy, log);
        let known_producers = log.contents.producers.count();
        log.append(batches, now_ms)?;
        self.schedule.appended_bytes += size_bytes;
        let new_producers = log.contents.producers.count().saturating_sub(known_producers);
        self.count_new_producers(id, new_producers, now_ms);
        Ok(())
    }

    /// Whether appends are being refused for lack of space, as of the last one or the last second.
    pub fn is_full(&self) -> bool {
        self.room.is_full
    }

    /// Lets the log use half of the headroom. For the few logs without which consumers cannot go on. It is not stored.
    pub fn set_essential(&mut self, id: LogId) {
        if let Some(log) = self.logs.get_mut(&id) {
            log.is_essential = true;
        }
    }

    /// Compaction removes a tombstone only below this offset, which is 0 until it is set and may move down. It should
    /// be the lowest synced end among all replicas: one that missed a tombstone would bring its key back.
    pub fn set_tombstone_bound(&mut self, id: LogId, offset: i64) {
        let Some(log) = self.logs.get_mut(&id) else { return };
        if std::mem::replace(&mut log.tombstones.bound, offset) < offset
            && log.contents.cleaning.tombstones_due_ms.is_some()
        {
            mark_busy(&mut self.busy, log);
        }
    }

    /// Removes every batch that reaches `offset`, durably. The log then ends after the last batch that stays; if none
    /// does, it is empty at its start, or at `offset` if that is lower. Blocks.
    pub fn truncate(&mut self, id: LogId, offset: i64, _now_ms: i64) -> Result<()> {
        let (generation, catalog) = (self.new_generation(), self.catalog.clone());
        let log = self.change(id).ok_or(Error::UnknownLog(id))?;
        log.check_usable()?;
        if offset < 0 {
            return Err(Error::Refused { id, what: format!("a truncation to offset {offset}") });
        }
        if offset < log.end_offset() { log.truncate(offset, generation, &catalog) } else { Ok(()) }
    }

    /// Held between the start and the end. It is stored within seconds, and after a crash may be an older one.
    pub fn set_high_watermark(&mut self, id: LogId, offset: i64) {
        let Some(log) = self.logs.get_mut(&id) else { return };
        let offset = offset.clamp(log.start_offset(), log.end_offset());
        log.contents.producers.settle(offset);
        if std::mem::replace(&mut log.high_watermark, offset) != offset {
            mark_busy(&mut self.busy, log);
        }
    }

    /// Moves the start forward, at most to the end, and asks for the sync round that will make this durable.
    pub fn advance_start(&mut self, id: LogId, offset: i64) {
        let damaged_offset = self.logs.get(&id).and_then(|log| log.damage()).map(|damage| damage.offset);
        if self.logs.get_mut(&id).is_some_and(|log| log.advance_start(offset)) {
            self.recheck_first_segment(id, damaged_offset);
            self.change(id);
            self.request_sync(id);
        }
    }

    /// The log, noted as changed.
    fn change(&mut self, id: LogId) -> Option<&mut Log> {
        let log = self.logs.get_mut(&id)?;
        mark_busy(&mut self.busy, log);
        Some(log)
    }

    /// The log, unless it has been truncated, reset or deleted since a job was given `generation`.
    fn log_at(&mut self, id: LogId, generation: u64) -> Option<&mut Log> {
        self.change(id).filter(|log| log.generation == generation)
    }

    fn new_generation(&mut self) -> u64 {
        self.next_generation += 1;
        self.next_generation - 1
    }

    fn blank_log(&mut self, id: LogId) -> Log {
        let generation = self.new_generation();
        Log::blank(LogDir::new(&self.env, id, generation), generation)
    }
}

fn mark_busy(busy: &mut BTreeSet<LogId>, log: &mut Log) {
    if !std::mem::replace(&mut log.progress.is_busy, true) {
        busy.insert(log.id());
    }
}

impl Drop for Volume {
    /// A job that is still out must not write to a directory that may be opened again.
    fn drop(&mut self) {
        self.env.stop("it has been closed".into());
    }
}
