//! The scrub reads stored batches again, to find damage while other replicas still have the records.
//!
//! A *step* checks a few megabytes of one segment on another thread. Whatever it finds counts only if the segment is
//! still the log's when the owner takes the outcome, since only the owner truncates, compacts and deletes.

mod check;

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

pub(crate) use self::check::{Check, Expected, Flaw, Verdict, is_loss};
use crate::index::{Entry, IndexKind};
use crate::log::Order;
use crate::names::FileKind;
use crate::segment::Segment;
use crate::{Damage, Log, LogId, ReadError, Wait};

/// A suspect waits for at most this much of the pass.
const STEP_BYTES: u64 = 4 << 20;

/// Damage in a log that goes on working. Each segment has at most one.
pub(crate) struct Blemish {
    pub damage: Damage,
    pub base_offset: i64,
    revision: u64,
    /// A start at or beyond this leaves the bad batch behind.
    next_offset: i64,
}

/// The check of one segment, from step to step.
pub(crate) struct Step {
    pub id: LogId,
    pub segment: Arc<Segment>,
    from_offset: i64,
    expected: Expected,
    check: Option<Check>,
    verdict: Verdict,
}

pub(crate) enum Progress {
    Unfinished(Box<Step>),
    /// The segment has left the log.
    Overtaken,
    Finished,
}

impl Step {
    /// Checks the segment that holds `offset`, from `from_offset` or a little before.
    pub fn plan(log: &Log, offset: i64, from_offset: i64) -> Option<Box<Self>> {
        let segment = log.segment_at(offset)?.clone();
        let summary = segment.meta().summary;
        let expected = Expected {
            size_bytes: summary.size_bytes,
            next_offset: Some(summary.next_offset),
            start_offset: log.start_offset(),
            epochs: log.epochs().to_vec(),
            epochs_end_offset: log.end_offset(),
        };
        let from_offset = from_offset.max(log.start_offset());
        Some(Box::new(Self { id: log.id(), segment, from_offset, expected, check: None, verdict: Verdict::Paused }))
    }

    pub fn run(&mut self, pace: &mut dyn FnMut(usize) -> ControlFlow<()>) -> io::Result<()> {
        let segment = self.segment.clone();
        let file = match segment.private_file() {
            Ok(file) => file,
            Err(ReadError::Io(error)) if is_loss(&error) => {
                let (file, offset) = (segment.dir.file(segment.base_offset, FileKind::Log), segment.base_offset);
                let damage = Damage { id: self.id, file, position: 0, offset, reason: error.to_string() };
                self.verdict = Verdict::Flawed(Flaw { damage, next_offset: None });
                return Ok(());
            }
            Err(ReadError::Io(error)) => return Err(error),
            Err(_) => return Ok(()),
        };
        let mut check = self.check.unwrap_or_else(|| self.first_check());
        self.verdict = check.advance(&file, &self.expected, STEP_BYTES, pace)?;
        self.check = Some(check);
        Ok(())
    }

    /// Starts where a reader of `from_offset` would.
    fn first_check(&self) -> Check {
        let (base_offset, start_offset) = (self.segment.base_offset, self.expected.start_offset);
        let is_before = |entry: Entry| base_offset + entry.relative_offset < self.from_offset;
        let search = || self.segment.search(IndexKind::Offset, Wait::Block, is_before).ok()?.0;
        match (self.from_offset > base_offset).then(search).flatten() {
            Some(Entry { relative_offset, value }) => Check::at(
                value as u64,
                Order { end_offset: base_offset + relative_offset, epoch: None, may_overlap: true },
            ),
            None => {
                Check::at(0, Order { end_offset: base_offset, epoch: None, may_overlap: base_offset <= start_offset })
            }
        }
    }

    pub fn finish(self: Box<Self>, log: &mut Log) -> Progress {
        let Segment { base_offset, revision, .. } = *self.segment;
        if self.segment.is_retired() {
            return Progress::Overtaken;
        }
        let place = log.blemishes.binary_search_by_key(&base_offset, |blemish| blemish.base_offset);
        match (&self.verdict, place) {
            (Verdict::Paused, _) => return Progress::Unfinished(self),
            (Verdict::Sound, Ok(place)) => _ = log.blemishes.remove(place),
            (Verdict::Sound, Err(_)) => {}
            // The start has moved meanwhile, perhaps past the batch.
            (Verdict::Flawed(flaw), _) if log.start_offset() > flaw.damage.offset.max(self.expected.start_offset) => {
                return Self::plan(log, base_offset, 0).map_or(Progress::Overtaken, Progress::Unfinished);
            }
            (Verdict::Flawed(flaw), Ok(place)) if log.blemishes[place].damage.position == flaw.damage.position => {}
            (Verdict::Flawed(Flaw { damage, next_offset }), _) => {
                tracing::error!(%damage, "stored records have gone bad");
                let next_offset = next_offset.unwrap_or(i64::MAX);
                let blemish = Blemish { damage: damage.clone(), base_offset, revision, next_offset };
                match place {
                    Ok(place) => log.blemishes[place] = blemish,
                    Err(place) => log.blemishes.insert(place, blemish),
                }
            }
        }
        Progress::Finished
    }
}

impl Log {
    /// The segment that holds `offset`, which may lie below the start.
    pub(crate) fn segment_at(&self, offset: i64) -> Option<&Arc<Segment>> {
        let segments = &self.contents.segments;
        let holder = segments.get(segments.partition_point(|segment| segment.base_offset <= offset).checked_sub(1)?);
        holder.filter(|segment| offset < segment.next_offset())
    }

    /// Forgets the damage of batches that have left the log.
    pub(crate) fn shed_blemishes(&mut self) {
        let mut blemishes = std::mem::take(&mut self.blemishes);
        blemishes.retain(|blemish| {
            self.start_offset() < blemish.next_offset
                && self.segment_at(blemish.base_offset).is_some_and(|segment| {
                    (segment.base_offset, segment.revision) == (blemish.base_offset, blemish.revision)
                        && segment.size_bytes() > blemish.damage.position
                })
        });
        self.blemishes = blemishes;
    }
}
