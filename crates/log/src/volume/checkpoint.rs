//! Checkpoints bring the catalog up to date: they flush logs, take snapshots, and give the journal its space back.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Volume;
use crate::catalog::{Catalog, Change, Record, ScrubMark};
use crate::dir::LogDir;
use crate::env::Env;
use crate::flush::{Flush, Root, flush_all};
use crate::log::Recorded;
use crate::names::Trash;
use crate::segment::Segment;
use crate::{Log, LogId, Result};

/// An append waits this long at most for a snapshot. The kernel writes dirty pages back at the same age.
const SNAPSHOT_AFTER_MS: i64 = 30_000;
/// Under load, a log that asks for syncs gets a snapshot once it has gained this much.
const BULK_LOG_BYTES: u64 = 256 << 10;

/// Why a checkpoint is due.
#[derive(Clone, Copy, Default)]
pub(super) struct Reasons {
    /// Some seconds have passed, so high watermarks are stored too.
    pub is_periodic: bool,
    pub is_journal_filling: bool,
    /// So much has been appended that recovery would be slow.
    pub is_bulky: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    /// Only the offsets, as they are.
    Offsets,
    Flush,
    Snapshot,
}

struct Item {
    dir: Arc<LogDir>,
    record: Record,
    recorded: Recorded,
    flush: Option<Flush>,
    /// The segments whose indexes or producers are not all in files.
    unsaved: Vec<Arc<Segment>>,
}

pub(super) struct Checkpoint {
    env: Arc<Env>,
    catalog: Arc<Mutex<Catalog>>,
    items: Vec<Item>,
    trash: Vec<Trash>,
    journal_tail: Option<u64>,
    pub scrub: Option<ScrubMark>,
    pub last_change: Option<Change>,
    taken_ms: i64,
}

impl Log {
    pub(super) fn checkpoint_depth(&self, reasons: Reasons, now_ms: i64) -> Option<Depth> {
        let (progress, recorded) = (&self.progress, &self.progress.recorded);
        if !progress.has_dir || !self.is_usable() {
            return None;
        }
        let is_old = |since_ms: i64| !(0..SNAPSHOT_AFTER_MS).contains(&now_ms.saturating_sub(since_ms));
        let is_bulky = progress.appended_bytes - recorded.appended_bytes >= BULK_LOG_BYTES
            && progress.synced.offset > progress.snapshot.as_ref().map_or(0, |snapshot| snapshot.end_offset);
        if progress.layout_changes != recorded.layout_changes
            || (reasons.is_periodic && (!progress.is_listed || progress.appended_since_ms.is_some_and(is_old)))
            || (reasons.is_bulky && is_bulky)
        {
            Some(Depth::Snapshot)
        } else if (reasons.is_journal_filling && progress.needs_journal())
            || (reasons.is_periodic && self.start_offset() > progress.durable_start_offset)
        {
            Some(Depth::Flush)
        } else {
            let has_news = (reasons.is_periodic && self.high_watermark != recorded.high_watermark)
                || ((reasons.is_periodic || reasons.is_journal_filling)
                    && self.synced_offset() > recorded.synced_offset);
            (has_news && progress.is_listed).then_some(Depth::Offsets)
        }
    }

    /// Whether the catalog knows everything about it.
    pub(super) fn is_recorded(&self) -> bool {
        let (progress, recorded) = (&self.progress, &self.progress.recorded);
        !progress.has_dir
            || !self.is_usable()
            || (progress.snapshot.as_ref().is_some_and(|snapshot| snapshot.end_offset == self.end_offset())
                && progress.layout_changes == recorded.layout_changes
                && self.start_offset() == progress.durable_start_offset
                && self.high_watermark == recorded.high_watermark)
    }
}

impl Item {
    fn capture(log: &Log, depth: Depth) -> Self {
        let progress = &log.progress;
        let flush = (depth != Depth::Offsets).then(|| log.flush());
        let synced = if flush.is_some() { progress.written() } else { progress.synced };
        let mut recorded =
            Recorded { high_watermark: log.high_watermark, synced_offset: synced.offset, ..progress.recorded };
        let (mut snapshot, mut unsaved) = (None, Vec::new());
        if depth == Depth::Snapshot {
            (recorded.layout_changes, recorded.appended_bytes) = (progress.layout_changes, progress.appended_bytes);
            snapshot = Some(log.contents.snapshot());
            unsaved.extend(log.contents.segments.iter().filter(|segment| segment.has_unsaved()).cloned());
        }
        Self { dir: log.dir.clone(), record: log.record(synced, snapshot), recorded, flush, unsaved }
    }
}

impl Volume {
    pub(super) fn plan_checkpoint(&self, depth_of: impl Fn(&Log) -> Option<Depth>, now_ms: i64) -> Checkpoint {
        let (mut items, mut frees_journal) = (Vec::new(), self.ring.head > self.ring.tail);
        for log in self.busy.iter().filter_map(|id| self.logs.get(id)) {
            let depth = depth_of(log);
            // The frames up to the head can go if nothing in them is still needed, whether copy or mark.
            frees_journal &= match depth {
                Some(Depth::Flush | Depth::Snapshot) => true,
                Some(Depth::Offsets) => !log.progress.needs_journal(),
                None => {
                    !log.progress.is_listed
                        || log.synced_offset() <= log.progress.recorded.synced_offset && !log.progress.needs_journal()
                }
            };
            items.extend(depth.map(|depth| Item::capture(log, depth)));
        }
        Checkpoint {
            env: self.env.clone(),
            catalog: self.catalog.clone(),
            items,
            trash: self.deletions.listed.iter().copied().collect(),
            journal_tail: frees_journal.then_some(self.ring.head),
            scrub: None,
            last_change: None,
            taken_ms: now_ms,
        }
    }

    /// Returns the logs whose durable start has moved.
    pub(super) fn finish_checkpoint(&mut self, checkpoint: Checkpoint) -> Vec<LogId> {
        self.ring.tail = checkpoint.journal_tail.unwrap_or(self.ring.tail);
        self.deletions.unlisted(&checkpoint.trash);
        if let Some(mark) = checkpoint.scrub {
            self.scrub.recorded = mark;
        }
        let mut moved = Vec::new();
        for Item { dir, record, recorded, flush, .. } in checkpoint.items {
            let Some(log) = self.log_at(dir.id, record.generation) else { continue };
            let progress = &mut log.progress;
            (progress.is_listed, progress.recorded) = (true, recorded);
            if flush.is_some() {
                progress.flushed(record.synced);
            }
            if record.start_offset > progress.durable_start_offset {
                progress.durable_start_offset = record.start_offset;
                moved.push(dir.id);
            }
            if let Some(snapshot) = record.snapshot {
                progress.appended_since_ms =
                    (log.contents.end_offset > snapshot.end_offset).then_some(checkpoint.taken_ms);
                let previous =
                    progress.snapshot.replace(snapshot).filter(|previous| previous.end_offset <= log.high_watermark);
                progress.safe_snapshot = previous.or(progress.safe_snapshot.take());
                if progress.garbage_since.is_some() {
                    self.schedule.untidy.insert(dir.id);
                }
            }
        }
        moved
    }
}

impl Checkpoint {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.trash.is_empty() && self.journal_tail.is_none() && self.scrub.is_none()
    }

    pub fn run(&mut self) -> Result<()> {
        for item in &mut self.items {
            if let Some(flush) = &mut item.flush {
                flush.save_producers(&item.unsaved)?;
            }
        }
        // A deleted log was not flushed, so its deletion must be durable before its journal entries go.
        let root = if self.trash.is_empty() { Root::Unchanged } else { Root::Changed };
        flush_all(&self.env, self.items.iter().filter_map(|item| item.flush.as_ref()), root)?;

        let mut catalog = self.catalog.lock();
        let live = self.items.iter().filter(|item| !item.dir.is_deleted());
        let puts = live.map(|item| Change::Put { id: item.dir.id, record: item.record.clone() });
        let tail = self.journal_tail.map(|position| Change::JournalTail { position });
        let scrub = self.scrub.clone().map(Change::Scrub);
        catalog.commit(
            self.trash
                .iter()
                .map(Trash::unlist)
                .chain(puts)
                .chain(tail)
                .chain(scrub)
                .chain(self.last_change.take())
                .collect(),
        )?;
        catalog.shrink()?;
        drop(catalog);

        let mut unsaved = self.items.iter().flat_map(|item| &item.unsaved);
        self.env.unless_exhausted(unsaved.try_for_each(|segment| segment.save_indexes())).map(drop)
    }
}
