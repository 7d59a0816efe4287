//! Records on their way to the log, and the responses that wait for them.
//!
//! A *step* is the handling of one request, timer or image. Its records share a batch, so they take effect together
//! or not at all, and its responses wait for that batch and all before it.

use std::collections::VecDeque;

use taffrail_protocol::batch::{Batch, BatchBuilder, Header};

use crate::limits::{MAX_HELD_RESPONSES, MAX_UNWRITTEN_BYTES};
use crate::records::Key;
use crate::{Response, Ticket};

/// A batch of this size takes no further step.
const FULL_BATCH_BYTES: usize = 256 << 10;
/// A step that deletes offsets is split once its batch has this size.
const SPLIT_STEP_BYTES: usize = 4 << 20;
/// While this many batches await their commit, later steps gather in one.
const MAX_IN_FLIGHT: usize = 2;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Content {
    /// Each record stands alone.
    #[default]
    Offsets,
    /// Some records make sense only after the earlier ones of their group.
    Membership,
}

#[derive(Default)]
pub(crate) struct Journal {
    open: BatchBuilder,
    open_content: Content,
    sealed: VecDeque<(Batch, Content)>,
    sealed_bytes: usize,
    in_flight: VecDeque<Content>,
    committed_batches: u64,
    step_responses: Vec<(Ticket, Response)>,
    /// Each with the number of batches that must be committed first.
    held: VecDeque<(u64, Ticket, Response)>,
    key_buffer: Vec<u8>,
}

impl Journal {
    pub fn push(&mut self, wall_ms: i64, group_id: &str, key: Key<'_>, value: Option<&[u8]>, headers: &[Header<'_>]) {
        if !matches!(key, Key::Offset { .. }) {
            self.open_content = Content::Membership;
        }
        self.key_buffer.clear();
        key.encode(group_id, &mut self.key_buffer);
        self.open.push(wall_ms, Some(&self.key_buffer), value, headers);
    }

    /// The records from here to [`Self::end_transactional`] get a batch of their own, as part of a producer's transaction.
    pub fn begin_transactional(&mut self, producer_id: i64, producer_epoch: i16) {
        self.seal_from(1);
        self.open = BatchBuilder::default().producer(producer_id, producer_epoch, -1).transactional();
    }

    pub fn end_transactional(&mut self) {
        self.seal_from(1);
        self.open = BatchBuilder::default();
    }

    /// It stands alone: its producer heard of each offset's commit before it ended the transaction, or else aborted.
    pub fn push_marker(&mut self, marker: Batch) {
        self.seal_from(1);
        self.sealed_bytes += marker.size_bytes();
        self.sealed.push_back((marker, Content::Offsets));
    }

    pub fn hold(&mut self, ticket: Ticket, response: Response) {
        self.step_responses.push((ticket, response));
    }

    /// For a response that depends on no record.
    pub fn release(&mut self, ticket: Ticket, response: Response) {
        self.held.push_front((0, ticket, response));
    }

    /// Marks a point at which a very large step may be split.
    pub fn allow_split(&mut self) {
        self.seal_from(SPLIT_STEP_BYTES);
    }

    pub fn end_step(&mut self) {
        let uncommitted = self.in_flight.len() + self.sealed.len() + usize::from(self.open.record_count() > 0);
        let needed = self.committed_batches + uncommitted as u64;
        self.held.extend(self.step_responses.drain(..).map(|(ticket, response)| (needed, ticket, response)));
        self.seal_from(FULL_BATCH_BYTES);
    }

    pub fn is_backlogged(&self) -> bool {
        self.held.len() >= MAX_HELD_RESPONSES || self.sealed_bytes >= MAX_UNWRITTEN_BYTES
    }

    pub fn has_batch(&self) -> bool {
        let open = (self.open.record_count() > 0).then_some(self.open_content);
        let Some(next) = self.sealed.front().map(|(_, content)| *content).or(open) else { return false };
        // The log may refuse one batch and take the next, which must then make sense without it.
        self.in_flight.len() < MAX_IN_FLIGHT
            && !(next == Content::Membership && self.in_flight.contains(&Content::Membership))
    }

    pub fn take_batch(&mut self) -> Option<Batch> {
        if !self.has_batch() {
            return None;
        }
        if self.sealed.is_empty() {
            self.seal_from(0);
        }
        let (batch, content) = self.sealed.pop_front()?;
        self.sealed_bytes -= batch.size_bytes();
        self.in_flight.push_back(content);
        Some(batch)
    }

    pub fn batch_committed(&mut self) {
        self.committed_batches += u64::from(self.in_flight.pop_front().is_some());
    }

    pub fn take_response(&mut self) -> Option<(Ticket, Response)> {
        let released = self.held.pop_front_if(|(needed, ..)| *needed <= self.committed_batches);
        released.map(|(_, ticket, response)| (ticket, response))
    }

    pub fn into_held(self) -> impl Iterator<Item = (Ticket, Response)> {
        self.held.into_iter().map(|(_, ticket, response)| (ticket, response)).chain(self.step_responses)
    }

    fn seal_from(&mut self, min_bytes: usize) {
        if self.open.records_bytes() >= min_bytes {
            let batch = std::mem::take(&mut self.open).build();
            self.sealed_bytes += batch.size_bytes();
            self.sealed.push_back((batch, std::mem::take(&mut self.open_content)));
        }
    }
}
