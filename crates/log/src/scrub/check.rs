//! Verifies the batches of one segment file: framing, checksums, offsets and leader epochs.

use std::io::{self, ErrorKind};
use std::ops::ControlFlow;

use crate::cursor::{Cursor, Located, Reading};
use crate::log::Order;
use crate::segment::DataFile;
use crate::{Damage, EpochStart, ReadError};

/// The pace is told at least this often, unless one batch is larger.
const PACE_BYTES: u64 = 64 << 10;

/// What is known of a segment from elsewhere than its file.
pub(crate) struct Expected {
    pub size_bytes: u64,
    pub next_offset: Option<i64>,
    /// The log's. What lies below it only has to be in order.
    pub start_offset: i64,
    /// They cover the offsets below `epochs_end_offset`.
    pub epochs: Vec<EpochStart>,
    pub epochs_end_offset: i64,
}

/// The place between two batches that a check has come to.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    pub position: u64,
    pub order: Order,
    /// The position and offset before the last batch, if that skipped offsets or raised the epoch. No checksum covers
    /// those, so if the next batch is out of order, this one may be the cause.
    leap: Option<(u64, i64)>,
}

/// A batch that has gone bad.
#[derive(Clone)]
pub(crate) struct Flaw {
    pub damage: Damage,
    /// Where the batch ends, if its header says something possible.
    pub next_offset: Option<i64>,
}

pub(crate) enum Verdict {
    /// There is more to check.
    Paused,
    Sound,
    Flawed(Flaw),
}

impl Check {
    pub fn at(position: u64, order: Order) -> Self {
        Self { position, order, leap: None }
    }

    /// Goes on for about `max_bytes`, or until `pace` breaks. An error says nothing about the file.
    pub fn advance(
        &mut self,
        file: &DataFile,
        expected: &Expected,
        max_bytes: u64,
        pace: &mut dyn FnMut(usize) -> ControlFlow<()>,
    ) -> io::Result<Verdict> {
        let mut cursor = Cursor::new(file, self.position..expected.size_bytes, self.order.end_offset, Reading::Once);
        let (pause_at, mut paced) = (self.position.saturating_add(max_bytes), self.position);
        while self.position < expected.size_bytes {
            let located = match cursor.next() {
                Ok(Some(located)) => located,
                Ok(None) => break,
                Err(error) => return self.unreadable(file, error, None),
            };
            let next_offset = located.header.next_offset();
            if next_offset > expected.start_offset
                && let Err(error) = cursor.verify(&located)
            {
                let is_possible = next_offset > self.order.end_offset;
                return self.unreadable(file, error, is_possible.then_some(next_offset));
            }
            if let Err(flaw) = self.admit(file, &located, expected) {
                return Ok(Verdict::Flawed(flaw));
            }
            let is_last = self.position >= expected.size_bytes;
            if self.position - paced >= PACE_BYTES || self.position >= pause_at || is_last {
                let unpaced_bytes = self.position - std::mem::replace(&mut paced, self.position);
                if (pace(unpaced_bytes as usize).is_break() || self.position >= pause_at) && !is_last {
                    return Ok(Verdict::Paused);
                }
            }
        }
        Ok(Verdict::Sound)
    }

    fn admit(&mut self, file: &DataFile, located: &Located, expected: &Expected) -> Result<(), Flaw> {
        let (header, here) = (&located.header, (self.position, self.order.end_offset));
        let flaw =
            |(position, offset), reason| Flaw { damage: file.damage(position, offset, reason), next_offset: None };
        let mut order = self.order;
        order.admit(header).map_err(|what| flaw(self.leap.unwrap_or(here), what))?;
        if let Some(end_offset) = expected.next_offset
            && (order.end_offset > end_offset
                || (order.end_offset == end_offset) != (located.end() == expected.size_bytes))
        {
            let reason =
                format!("a batch that ends at offset {} in a segment that ends at {end_offset}", order.end_offset);
            return Err(flaw(here, reason));
        }
        let begun = &expected.epochs[..expected.epochs.partition_point(|epoch| epoch.start_offset < order.end_offset)];
        let known = begun.last().filter(|_| order.end_offset <= expected.epochs_end_offset).map(|last| last.epoch);
        let epoch = header.leader_epoch();
        if let Some(known) = known.filter(|&known| known != epoch) {
            return Err(flaw(here, format!("a batch of leader epoch {epoch} among those of epoch {known}")));
        }
        let has_skipped = header.base_offset() > self.order.end_offset;
        let has_risen = known.is_none() && self.order.epoch != order.epoch;
        *self = Self { position: located.end(), order, leap: (has_skipped || has_risen).then_some(here) };
        Ok(())
    }

    fn unreadable(&self, file: &DataFile, error: ReadError, next_offset: Option<i64>) -> io::Result<Verdict> {
        let reason = match error {
            ReadError::Damaged(damage) => damage.reason,
            ReadError::Io(error) if is_loss(&error) => format!("it cannot be read: {error}"),
            ReadError::Io(error) => return Err(error),
            other => return Err(io::Error::other(other)),
        };
        let damage = file.damage(self.position, self.order.end_offset, reason);
        Ok(Verdict::Flawed(Flaw { damage, next_offset }))
    }
}

/// Whether the error means that stored bytes are gone, and not that the machine is in trouble.
pub(crate) fn is_loss(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::NotFound | ErrorKind::InvalidData)
}
