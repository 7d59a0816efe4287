//! Requests that wait for some of their partitions.

use std::collections::{BTreeMap, VecDeque};

use taffrail_protocol::ErrorCode;

use super::txn::Errand;
use super::{Claim, Outcome, Reply};

/// One partition's place in a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    request: u64,
    index: usize,
}

pub(super) enum Asker {
    Client(Reply, Option<Claim>),
    Engine(Errand),
}

struct Waiting {
    asker: Asker,
    /// Each starts as a timeout, which is what stands if nothing else comes.
    outcomes: Vec<Outcome>,
    unanswered: usize,
    deadline_ms: u64,
}

#[derive(Default)]
pub(super) struct Requests {
    waiting: BTreeMap<u64, Waiting>,
    next_id: u64,
    finished: VecDeque<(Errand, Vec<Outcome>)>,
}

impl Requests {
    pub fn open(&mut self, count: usize, deadline_ms: u64, asker: Asker) -> impl Iterator<Item = Slot> + use<> {
        let request = self.next_id;
        self.next_id += 1;
        let outcomes = vec![Outcome::failed(ErrorCode::REQUEST_TIMED_OUT); count];
        if count == 0 {
            self.finish(asker, outcomes);
        } else {
            self.waiting.insert(request, Waiting { asker, outcomes, unanswered: count, deadline_ms });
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
            self.finish(done.asker, done.outcomes);
        }
    }

    pub fn fail(&mut self, slot: Slot, error: ErrorCode) {
        self.answer(slot, Outcome::failed(error));
    }

    pub fn is_waiting(&self, slot: Slot) -> bool {
        self.waiting.contains_key(&slot.request)
    }

    pub fn claim(&self, slot: Slot) -> Option<&Claim> {
        match &self.waiting.get(&slot.request)?.asker {
            Asker::Client(_, claim) => claim.as_ref(),
            Asker::Engine(_) => None,
        }
    }

    /// In the order in which they finished.
    pub fn take_finished(&mut self) -> Option<(Errand, Vec<Outcome>)> {
        self.finished.pop_front()
    }

    pub fn expire(&mut self, now_ms: u64) {
        let late: Vec<_> = self.waiting.extract_if(.., |_, waiting| waiting.deadline_ms <= now_ms).collect();
        late.into_iter().for_each(|(_, late)| self.finish(late.asker, late.outcomes));
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    fn finish(&mut self, asker: Asker, outcomes: Vec<Outcome>) {
        match asker {
            Asker::Client(reply, _) => drop(reply.send(outcomes)),
            Asker::Engine(errand) => self.finished.push_back((errand, outcomes)),
        }
    }
}
