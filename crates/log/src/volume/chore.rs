//! Background work, and when it is due.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::Volume;
use super::checkpoint::{Checkpoint, Reasons};
use super::scrub::ScrubWork;
use crate::catalog::Snapshot;
use crate::compact::{Pass, Step};
use crate::dir::{LogDir, Tidy};
use crate::env::Env;
use crate::names::{FileName, Trash};
use crate::{Error, LogId, Result};

/// Less than the second at which the owner calls, so that an early call is not skipped.
const REVIEW_EVERY_MS: i64 = 500;
const CHECKPOINT_EVERY_MS: i64 = 5_000;
const CLOSE_IDLE_EVERY_MS: i64 = 30_000;
const WARN_EVERY_MS: i64 = 60_000;
const COMPACTION_RETRY_MS: i64 = 60_000;
/// Bounds what recovery has to read of logs that ask for syncs.
const BULK_VOLUME_BYTES: u64 = 256 << 20;

/// One chore of each kind can be out at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChoreKind {
    /// Syncs segments and updates the catalog. While one is late, sync rounds may find the journal full.
    Checkpoint,
    /// Removes files that the catalog no longer lists.
    Removal,
    /// Does no I/O: finishing it moves the starts of logs.
    Retention,
    /// Can take minutes, and is paced.
    Compaction,
    /// Checks a few megabytes of stored batches, and is paced.
    Scrub,
}

#[must_use = "no other chore of its kind starts until this one has been run and finished"]
pub struct Chore(Work);

#[must_use = "no other chore of its kind starts until this is given to `Volume::finish_chore`"]
pub struct ChoreOutcome {
    work: Work,
    result: Result<()>,
}

enum Work {
    Checkpoint(Box<Checkpoint>),
    Removal { env: Arc<Env>, trash: Vec<Trash>, emptiable: BTreeSet<Trash>, untidy: Vec<Untidy> },
    Retention { ids: BTreeSet<LogId>, now_ms: i64 },
    Compaction(Box<Step>),
    Scrub(ScrubWork),
}

struct Untidy {
    dir: Arc<LogDir>,
    generation: u64,
    snapshot: Arc<Snapshot>,
    layout_changes: u64,
}

/// Says when a period has passed. A clock that is set back ends the period too.
#[derive(Default)]
struct Timer(Option<i64>);

impl Timer {
    fn fires(&mut self, period_ms: i64, now_ms: i64) -> bool {
        let fires = self.0.is_none_or(|last_ms| !(0..period_ms).contains(&now_ms.saturating_sub(last_ms)));
        if fires {
            self.0 = Some(now_ms);
        }
        fires
    }
}

#[derive(Default)]
pub(super) struct Schedule {
    pub appended_bytes: u64,
    /// Logs with a new snapshot that may leave files unlisted.
    pub untidy: BTreeSet<LogId>,
    out: BTreeSet<ChoreKind>,
    /// Kinds that have failed for lack of something, and rest until the next review.
    resting: BTreeSet<ChoreKind>,
    review: Timer,
    periodic: Timer,
    close_idle: Timer,
    warn: Timer,
    /// The earliest `review_at_ms` of any log.
    review_all_at_ms: i64,
    /// `Some` if a checkpoint should be looked into.
    checkpoint: Option<Reasons>,
    expired: BTreeSet<LogId>,
    compactable: BTreeSet<LogId>,
    last_compacted: Option<LogId>,
    pass: Option<Pass>,
}

impl Schedule {
    pub fn rest(&mut self, kind: ChoreKind) {
        self.resting.insert(kind);
    }
}

impl Chore {
    pub fn kind(&self) -> ChoreKind {
        self.0.kind()
    }

    /// Blocks. `pace` is told the bytes that compaction or the scrub has moved: it may sleep, or break to cancel.
    pub fn run(self, pace: &mut dyn FnMut(usize) -> ControlFlow<()>) -> ChoreOutcome {
        let mut work = self.0;
        let result = match &mut work {
            Work::Checkpoint(checkpoint) => checkpoint.run(),
            Work::Removal { env, trash, emptiable, untidy } => (|| {
                trash.iter().try_for_each(|trash| trash.remove(env))?;
                emptiable.iter().try_for_each(|trash| trash.empty(env))?;
                untidy
                    .iter()
                    .try_for_each(|log| log.dir.tidy(log.generation, &log.snapshot, &log.dir.list()?, Tidy::Older))
            })(),
            Work::Retention { .. } => Ok(()),
            Work::Compaction(step) => step.run(pace),
            Work::Scrub(scrub) => {
                scrub.run(pace);
                Ok(())
            }
        };
        ChoreOutcome { work, result }
    }
}

impl ChoreOutcome {
    pub fn kind(&self) -> ChoreKind {
        self.work.kind()
    }
}

impl Work {
    fn kind(&self) -> ChoreKind {
        match self {
            Self::Checkpoint(_) => ChoreKind::Checkpoint,
            Self::Removal { .. } => ChoreKind::Removal,
            Self::Retention { .. } => ChoreKind::Retention,
            Self::Compaction(_) => ChoreKind::Compaction,
            Self::Scrub(_) => ChoreKind::Scrub,
        }
    }
}

impl Volume {
    /// Call it until it returns `None`: about once a second, after each chore, and after each sync round, so that a
    /// filling journal is noticed. A call that finds nothing due takes constant time.
    pub fn next_chore(&mut self, now_ms: i64) -> Option<Chore> {
        self.env.check().ok()?;
        if self.schedule.review.fires(REVIEW_EVERY_MS, now_ms) {
            self.review(now_ms);
        }
        let kinds =
            [ChoreKind::Retention, ChoreKind::Checkpoint, ChoreKind::Removal, ChoreKind::Compaction, ChoreKind::Scrub];
        let work = kinds.into_iter().find_map(|kind| match kind {
            _ if self.schedule.out.contains(&kind) || self.schedule.resting.contains(&kind) => None,
            ChoreKind::Checkpoint => self.next_checkpoint(now_ms),
            ChoreKind::Removal => self.next_removal(),
            ChoreKind::Retention => Some(std::mem::take(&mut self.schedule.expired))
                .filter(|ids| !ids.is_empty())
                .map(|ids| Work::Retention { ids, now_ms }),
            ChoreKind::Compaction => self.next_compaction(now_ms),
            ChoreKind::Scrub => self.next_scrub().map(Work::Scrub),
        })?;
        self.schedule.out.insert(work.kind());
        Some(Chore(work))
    }

    /// Returns the logs whose start or durable start has moved, or whose damage has changed. It fails only if the
    /// volume has: a chore that ran out of space is logged, and tried again later.
    pub fn finish_chore(&mut self, outcome: ChoreOutcome) -> Result<Vec<LogId>> {
        let ChoreOutcome { work, result } = outcome;
        self.schedule.out.remove(&work.kind());
        self.env.check()?;
        match work {
            Work::Compaction(step) => self.finish_compaction(*step, result),
            _ if self.env.unless_exhausted(result)?.is_none() => self.schedule.rest(work.kind()),
            Work::Scrub(scrub) => return Ok(self.finish_scrub(scrub).into_iter().collect()),
            Work::Checkpoint(checkpoint) => return Ok(self.finish_checkpoint(*checkpoint)),
            Work::Removal { trash, untidy, .. } => self.finish_removal(&trash, untidy),
            Work::Retention { ids, now_ms } => {
                return Ok(ids.into_iter().filter(|&id| self.expire(id, now_ms)).collect());
            }
        }
        Ok(Vec::new())
    }

    /// Looks at the logs that have changed, and at those that time has caught up with.
    fn review(&mut self, now_ms: i64) {
        self.review_scrub(now_ms);
        self.room.review(&self.env, self.logs.len());
        let Self { logs, busy, schedule, .. } = self;
        if schedule.warn.fires(WARN_EVERY_MS, now_ms) {
            self.env.warn_again();
        }
        schedule.resting.clear();
        if schedule.close_idle.fires(CLOSE_IDLE_EVERY_MS, now_ms) {
            self.env.pool.close_idle();
        }
        if schedule.review_all_at_ms <= now_ms {
            schedule.review_all_at_ms = i64::MAX;
            for log in logs.values_mut() {
                if log.review_at_ms <= now_ms {
                    super::mark_busy(busy, log);
                } else {
                    schedule.review_all_at_ms = schedule.review_all_at_ms.min(log.review_at_ms);
                }
            }
        }
        let reasons = schedule.checkpoint.get_or_insert_default();
        reasons.is_periodic |= schedule.periodic.fires(CHECKPOINT_EVERY_MS, now_ms);

        busy.retain(|&id| {
            let Some(log) = logs.get_mut(&id) else { return false };
            let (expiry, need) = (log.expiry(now_ms), log.review_compaction(now_ms));
            if expiry.start_offset.is_some() {
                schedule.expired.insert(id);
            }
            if need.is_due {
                schedule.compactable.insert(id);
            }
            let expiration_ms = log.config.as_ref().map(|config| config.producer_id_expiration_ms);
            let producers_due_ms =
                expiration_ms.and_then(|expiration_ms| log.contents.producers.expire(expiration_ms, now_ms));
            log.review_at_ms =
                [expiry.due_ms, need.due_ms, producers_due_ms].into_iter().flatten().min().unwrap_or(i64::MAX);
            schedule.review_all_at_ms = schedule.review_all_at_ms.min(log.review_at_ms);
            if log.progress.garbage_since.is_some_and(|since| since <= log.progress.recorded.layout_changes) {
                schedule.untidy.insert(id);
            }

            log.progress.is_busy = !log.is_recorded() || log.progress.garbage_since.is_some();
            for (age, segment) in log.contents.segments.iter().rev().take(2).enumerate() {
                if log.progress.is_busy && age == 0 { segment.age_recent() } else { segment.forget_recent() }
            }
            log.progress.is_busy
        });
    }

    fn next_checkpoint(&mut self, now_ms: i64) -> Option<Work> {
        let is_journal_filling = self.ring.head - self.ring.tail >= self.journal.size_bytes / 2;
        let is_bulky = self.schedule.appended_bytes >= BULK_VOLUME_BYTES;
        let asked = self.schedule.checkpoint.take().or((is_journal_filling || is_bulky).then(Reasons::default))?;
        if is_bulky {
            self.schedule.appended_bytes = 0;
        }
        let reasons = Reasons { is_journal_filling, is_bulky, ..asked };
        let mut checkpoint = self.plan_checkpoint(|log| log.checkpoint_depth(reasons, now_ms), now_ms);
        // On a full disk, what is left of the catalog is for the commits that free space.
        let (recorded, takes_progress) = (&self.scrub.recorded, reasons.is_periodic && !self.room.is_full);
        checkpoint.scrub = Some(self.scrub_mark())
            .filter(|mark| mark.damaged != recorded.damaged || (takes_progress && mark != recorded));
        (!checkpoint.is_empty()).then(|| Work::Checkpoint(Box::new(checkpoint)))
    }

    fn next_removal(&mut self) -> Option<Work> {
        let untidy = std::mem::take(&mut self.schedule.untidy).into_iter().filter_map(|id| {
            let log = self.logs.get(&id)?;
            let (snapshot, layout_changes) = (log.progress.snapshot.clone()?, log.progress.recorded.layout_changes);
            Some(Untidy { dir: log.dir.clone(), generation: log.generation, snapshot, layout_changes })
        });
        let (untidy, trash): (Vec<_>, Vec<_>) = (untidy.collect(), self.deletions.removable.iter().copied().collect());
        let emptiable = std::mem::take(&mut self.deletions.emptiable);
        let is_due = !trash.is_empty() || !emptiable.is_empty() || !untidy.is_empty();
        is_due.then(|| Work::Removal { env: self.env.clone(), trash, emptiable, untidy })
    }

    fn finish_removal(&mut self, trash: &[Trash], untidy: Vec<Untidy>) {
        trash.iter().for_each(|trash| _ = self.deletions.removable.remove(trash));
        for Untidy { dir, generation, layout_changes, .. } in untidy {
            if let Some(log) = self.log_at(dir.id, generation) {
                log.progress.garbage_since.take_if(|since| *since <= layout_changes);
            }
        }
    }

    /// Decides again, since the log or its settings may have changed while the chore was out.
    fn expire(&mut self, id: LogId, now_ms: i64) -> bool {
        self.schedule.checkpoint.get_or_insert_default();
        self.change(id)
            .is_some_and(|log| log.expiry(now_ms).start_offset.is_some_and(|offset| log.advance_start(offset)))
    }

    /// Goes on with the pass under way, or starts one. Logs take turns in the order of their ids.
    fn next_compaction(&mut self, now_ms: i64) -> Option<Work> {
        loop {
            let pass = match self.schedule.pass.take() {
                Some(pass) => Some(pass),
                None => {
                    let compactable = &mut self.schedule.compactable;
                    let after_last = compactable.iter().find(|&&id| Some(id) > self.schedule.last_compacted);
                    let id = after_last.or(compactable.first()).copied()?;
                    compactable.remove(&id);
                    self.schedule.last_compacted = Some(id);
                    self.logs.get_mut(&id).and_then(|log| Pass::start(log, now_ms))
                }
            };
            if let Some(step) = pass.and_then(|pass| Step::plan(self.logs.get(&pass.id)?, pass)) {
                return Some(Work::Compaction(Box::new(step)));
            }
        }
    }

    fn finish_compaction(&mut self, step: Step, result: Result<()>) {
        let Some(log) = self.log_at(step.pass.id, step.pass.generation) else { return };
        let id = log.id();
        if result.is_err() {
            log.compact_after_ms = step.pass.now_ms.saturating_add(COMPACTION_RETRY_MS);
        }
        self.schedule.pass = step.finish(log);
        match result {
            Ok(()) => {}
            // The scrub decides: a batch that cannot be unpacked may be just as its producer sent it, on every replica.
            Err(Error::Damaged(damage)) => {
                tracing::warn!(log = %id, reason = damage.reason, offset = damage.offset, "cannot compact");
                let file = damage.file.file_name().and_then(|name| FileName::parse(name.to_str()?));
                self.suspect(id, file.map_or(damage.offset, |file| file.base_offset));
            }
            Err(error) => self.env.put_off(&error),
        }
        self.schedule.checkpoint.get_or_insert_default();
    }
}
