//! The ids whose records are on their way to the log, and what waits for them.
//!
//! Each record to be written has a number, in the order of the log. It is encoded only as its batch leaves, so the
//! changes that an id goes through until then share one record. What rests on an id waits for that id's record alone.

use std::collections::{BTreeMap, VecDeque};

use taffrail_protocol::batch::{Batch, BatchBuilder};

use crate::call::Id;

/// A batch of this size takes no further record.
const FULL_BATCH_BYTES: usize = 256 << 10;
/// While this many batches await their commit, later records gather in one. The log may refuse one batch and take the
/// next, which is safe: a record holds all of its id, and nothing has been told of the one before.
const MAX_IN_FLIGHT: usize = 2;

pub(crate) struct Journal<W> {
    unwritten: VecDeque<Id>,
    /// The number of the last record that has left, and of the last that is committed. 0 stands for the loaded ones.
    taken: u64,
    committed: u64,
    /// The number of each batch's last record.
    in_flight: VecDeque<u64>,
    /// By the record that each waits for, and then in their order.
    waiting: BTreeMap<(u64, u64), W>,
    arrivals: u64,
}

impl<W> Journal<W> {
    pub fn new() -> Self {
        let (unwritten, in_flight, waiting) = Default::default();
        Self { unwritten, taken: 0, committed: 0, in_flight, waiting, arrivals: 0 }
    }

    pub fn last_number(&self) -> u64 {
        self.taken + self.unwritten.len() as u64
    }

    /// Returns the number of the record that will hold the id as it is now. `previous` is that of its last one.
    pub fn write(&mut self, id: &Id, previous: u64) -> u64 {
        if previous > self.taken {
            return previous;
        }
        self.unwritten.push_back(id.clone());
        self.last_number()
    }

    pub fn hold(&mut self, number: u64, waiter: W) {
        self.arrivals += 1;
        self.waiting.insert((number, self.arrivals), waiter);
    }

    pub fn waiting_count(&self) -> usize {
        self.waiting.len()
    }

    pub fn take_batch(&mut self, mut push: impl FnMut(&mut BatchBuilder, &Id)) -> Option<Batch> {
        if self.unwritten.is_empty() || self.in_flight.len() >= MAX_IN_FLIGHT {
            return None;
        }
        let mut batch = BatchBuilder::default();
        while batch.records_bytes() < FULL_BATCH_BYTES
            && let Some(id) = self.unwritten.pop_front()
        {
            push(&mut batch, &id);
            self.taken += 1;
        }
        self.in_flight.push_back(self.taken);
        Some(batch.build())
    }

    pub fn batch_committed(&mut self) {
        self.committed = self.in_flight.pop_front().unwrap_or(self.committed);
    }

    pub fn is_committed(&self, number: u64) -> bool {
        number <= self.committed
    }

    /// Something whose record is committed.
    pub fn release(&mut self) -> Option<W> {
        let committed = self.committed;
        self.waiting.first_entry().filter(|first| first.key().0 <= committed).map(|first| first.remove())
    }

    pub fn into_waiting(self) -> impl Iterator<Item = W> {
        self.waiting.into_values()
    }
}
