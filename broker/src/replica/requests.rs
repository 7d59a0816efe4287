//! Requests that wait for some of their partitions.

use std::collections::BTreeMap;

use taffrail_protocol::ErrorCode;

use super::{Outcome, Reply};

/// One partition's place in a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    request: u64,
    index: usize,
}

struct Waiting {
    reply: Reply,
    /// Each starts as a timeout, which is what stands if nothing else comes.
    outcomes: Vec<Outcome>,
    unanswered: usize,
    deadline_ms: u64,
}

#[derive(Default)]
pub(super) struct Requests {
    waiting: BTreeMap<u64, Waiting>,
    next_id: u64,
}

impl Requests {
    pub fn open(&mut self, count: usize, deadline_ms: u64, reply: Reply) -> impl Iterator<Item = Slot> + use<> {
        let request = self.next_id;
        self.next_id += 1;
        let outcomes = vec![Outcome::failed(ErrorCode::REQUEST_TIMED_OUT); count];
        if count == 0 {
            let _ = reply.send(outcomes);
        } else {
            self.waiting.insert(request, Waiting { reply, outcomes, unanswered: count, deadline_ms });
        }
        (0..count).map(move |index| Slot { request, index })
    }

    pub fn answer(&mut self, slot: Slot, outcome: Outcome) {
        let Some(waiting) = self.waiting.get_mut(&slot.request) else { return };
        waiting.outcomes[slot.index] = outcome;
        waiting.unanswered -= 1;
        if waiting.unanswered == 0
            && let Some(done) = self.waiting.remove(&slot.request)
        {
            let _ = done.reply.send(done.outcomes);
        }
    }

    pub fn fail(&mut self, slot: Slot, error: ErrorCode) {
        self.answer(slot, Outcome::failed(error));
    }

    pub fn is_waiting(&self, slot: Slot) -> bool {
        self.waiting.contains_key(&slot.request)
    }

    pub fn expire(&mut self, now_ms: u64) {
        for (_, late) in self.waiting.extract_if(.., |_, waiting| waiting.deadline_ms <= now_ms) {
            let _ = late.reply.send(late.outcomes);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
