//! Which segment the scrub checks next: suspects first, then those of the pass, newest first.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::ops::ControlFlow;

use super::Volume;
use crate::LogId;
use crate::catalog::{ScrubMark, SegmentKey};
use crate::scrub::{Progress, Step};

const DEFAULT_INTERVAL_MS: i64 = 7 * 24 * 60 * 60 * 1000;
/// Bounds the suspects that wait, and the damage that the catalog remembers.
const MAX_SUSPECTS: usize = 1024;
/// A segment is not checked again this soon for being suspected again.
const SUSPECT_AGAIN_MS: i64 = 10_000;

/// A log, and the base offset of one of its segments.
type SegmentId = (LogId, i64);

pub(super) struct Scrub {
    interval_ms: i64,
    started_ms: i64,
    /// While a pass is under way, it has checked the segments from this key up.
    reached: Option<SegmentKey>,
    /// The rest of the pass. The last comes next.
    queue: Vec<SegmentKey>,
    /// Of the last in the queue.
    unfinished: Option<Box<Step>>,
    suspects: VecDeque<SegmentId>,
    /// Of the first suspect.
    unfinished_suspect: Option<Box<Step>>,
    /// The suspects that wait or have just been checked.
    suspected: BTreeSet<SegmentId>,
    forgot_suspects_ms: i64,
    blemished: BTreeSet<LogId>,
    pub recorded: ScrubMark,
}

pub(super) struct ScrubWork {
    step: Box<Step>,
    purpose: Purpose,
    error: Option<io::Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Suspect,
    Pass,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    Clean,
    Unclean,
}

impl Scrub {
    pub fn new(mark: ScrubMark) -> Self {
        Self {
            interval_ms: DEFAULT_INTERVAL_MS,
            started_ms: mark.started_ms,
            reached: mark.reached,
            queue: Vec::new(),
            unfinished: None,
            suspects: VecDeque::new(),
            unfinished_suspect: None,
            suspected: BTreeSet::new(),
            forgot_suspects_ms: 0,
            blemished: BTreeSet::new(),
            recorded: mark,
        }
    }

    fn add_suspect(&mut self, segment: SegmentId) {
        if self.suspects.len() < MAX_SUSPECTS && self.suspected.insert(segment) {
            self.suspects.push_back(segment);
        }
    }

    fn pass_on(&mut self) {
        let checked = self.queue.pop();
        self.reached = self.reached.min(checked).filter(|_| !self.queue.is_empty());
    }
}

impl ScrubWork {
    pub fn run(&mut self, pace: &mut dyn FnMut(usize) -> ControlFlow<()>) {
        self.error = self.step.run(pace).err();
    }
}

impl Volume {
    /// How long after one pass of the scrub has begun the next is due. Restarts do not set that clock back.
    pub fn set_scrub_interval_ms(&mut self, interval_ms: i64) {
        self.scrub.interval_ms = interval_ms;
    }

    /// Has the segment that holds `offset` checked next, unless that has been done in the last few seconds.
    pub fn suspect(&mut self, id: LogId, offset: i64) {
        let Some(log) = self.logs.get(&id) else { return };
        if let Some(segment) = log.segment_at(offset.max(log.start_offset()))
            && log.blemishes.iter().all(|blemish| blemish.base_offset != segment.base_offset)
        {
            self.scrub.add_suspect((id, segment.base_offset));
        }
    }

    /// Looks again at the damage that the last process knew of, and takes up its pass or begins one.
    pub(super) fn resume_scrub(&mut self, start: Start, now_ms: i64) {
        for (id, offset) in self.scrub.recorded.damaged.clone() {
            let Some(log) = self.logs.get_mut(&id) else { continue };
            let Some(mut step) = Step::plan(log, offset.max(log.start_offset()), offset) else { continue };
            let segment = (id, step.segment.base_offset);
            self.scrub.blemished.insert(id);
            if step.run(&mut |_| ControlFlow::Continue(())).is_err() || !matches!(step.finish(log), Progress::Finished)
            {
                self.scrub.add_suspect(segment);
            }
        }
        match (self.scrub.reached, start) {
            (None, Start::Clean) => {}
            (None, Start::Unclean) if self.segment_keys().is_empty() => {}
            (None, Start::Unclean) => self.begin_pass(now_ms),
            (Some(reached), _) => {
                let (mut queue, started_ms) = (self.segment_keys(), self.scrub.started_ms);
                queue.retain(|key| *key < reached || start == Start::Unclean);
                // What the pass has already checked comes last, so that repeated crashes do not starve the oldest.
                queue.sort_by_key(|key| *key < reached || key.appended_ms >= started_ms);
                self.scrub.reached = Some(reached).filter(|_| !queue.is_empty());
                self.scrub.queue = queue;
            }
        }
    }

    pub(super) fn review_scrub(&mut self, now_ms: i64) {
        let Self { scrub, logs, .. } = self;
        if !(0..SUSPECT_AGAIN_MS).contains(&now_ms.saturating_sub(scrub.forgot_suspects_ms)) {
            (scrub.suspected, scrub.forgot_suspects_ms) = (scrub.suspects.iter().copied().collect(), now_ms);
        }
        scrub.blemished.retain(|id| logs.get(id).is_some_and(|log| !log.blemishes.is_empty()));
        // A clock that is set back by more than the interval would otherwise put the pass off by as much.
        if scrub.reached.is_none() && now_ms.abs_diff(scrub.started_ms) >= scrub.interval_ms.max(0) as u64 {
            self.begin_pass(now_ms);
        }
    }

    /// The start has moved within a damaged segment, which may have left the damage behind, or only its first part.
    pub(super) fn recheck_first_segment(&mut self, id: LogId, had_blemish_at: Option<i64>) {
        let Some(log) = self.logs.get(&id) else { return };
        if let Some(first) = log.contents.segments.first()
            && had_blemish_at.is_some_and(|offset| (first.base_offset..log.start_offset()).contains(&offset))
            && !self.scrub.suspects.contains(&(id, first.base_offset))
        {
            self.scrub.suspected.remove(&(id, first.base_offset));
            self.scrub.add_suspect((id, first.base_offset));
        }
    }

    /// What the next process should know.
    pub(super) fn scrub_mark(&self) -> ScrubMark {
        let blemishes = self.scrub.blemished.iter().filter_map(|id| self.logs.get(id)).flat_map(|log| &log.blemishes);
        let damaged = blemishes.map(|blemish| (blemish.damage.id, blemish.damage.offset)).take(MAX_SUSPECTS).collect();
        ScrubMark { started_ms: self.scrub.started_ms, reached: self.scrub.reached, damaged }
    }

    pub(super) fn next_scrub(&mut self) -> Option<ScrubWork> {
        let Self { scrub, logs, .. } = self;
        let plan = |(id, base_offset): SegmentId| Step::plan(logs.get(&id)?, base_offset, 0);
        while let Some(&segment) = scrub.suspects.front() {
            if let Some(step) = scrub.unfinished_suspect.take().or_else(|| plan(segment)) {
                return Some(ScrubWork { step, purpose: Purpose::Suspect, error: None });
            }
            scrub.suspects.pop_front();
        }
        while let Some(&SegmentKey { id, base_offset, .. }) = scrub.queue.last() {
            // A segment that was merged into an earlier one has just been checked by compaction.
            let own = || plan((id, base_offset)).filter(|step| step.segment.base_offset == base_offset);
            if let Some(step) = scrub.unfinished.take().or_else(own) {
                return Some(ScrubWork { step, purpose: Purpose::Pass, error: None });
            }
            scrub.pass_on();
        }
        None
    }

    /// Returns the log if its damage has changed.
    pub(super) fn finish_scrub(&mut self, ScrubWork { step, purpose, error }: ScrubWork) -> Option<LogId> {
        let (id, scrub) = (step.id, &mut self.scrub);
        let log = self.logs.get_mut(&id)?;
        let before = log.damage().cloned();
        let progress = match error {
            Some(_) if step.segment.is_retired() => Progress::Overtaken,
            Some(error) => {
                self.env.put_off(&format_args!("cannot scrub log {id}: {error}"));
                self.schedule.rest(super::ChoreKind::Scrub);
                if crate::env::is_exhaustion(&error) { Progress::Unfinished(step) } else { Progress::Finished }
            }
            None => step.finish(log),
        };
        match (progress, purpose) {
            (Progress::Unfinished(step), Purpose::Suspect) => scrub.unfinished_suspect = Some(step),
            (Progress::Unfinished(step), Purpose::Pass) => scrub.unfinished = Some(step),
            // Whatever has taken its place is planned next.
            (Progress::Overtaken, _) => {}
            (Progress::Finished, Purpose::Suspect) => _ = scrub.suspects.pop_front(),
            (Progress::Finished, Purpose::Pass) => scrub.pass_on(),
        }
        if !log.blemishes.is_empty() {
            scrub.blemished.insert(id);
        }
        if log.damage() == before.as_ref() {
            return None;
        }
        self.change(id);
        Some(id)
    }

    fn begin_pass(&mut self, now_ms: i64) {
        self.scrub.queue = self.segment_keys();
        self.scrub.reached = self.scrub.queue.last().map(|&newest| SegmentKey { appended_ms: i64::MAX, ..newest });
        self.scrub.started_ms = now_ms;
    }

    /// Oldest first.
    fn segment_keys(&self) -> Vec<SegmentKey> {
        let segments = self.logs.values().flat_map(|log| &log.contents.segments);
        let mut keys: Vec<_> = segments
            .map(|segment| SegmentKey {
                appended_ms: segment.meta().history.appended_ms,
                id: segment.dir.id,
                base_offset: segment.base_offset,
            })
            .collect();
        keys.sort_unstable();
        keys
    }
}
