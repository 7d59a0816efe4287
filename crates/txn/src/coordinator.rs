//! All transactional ids of one partition.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use taffrail_group::Timers;
use taffrail_metadata::Image;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{Batch, Marker};
use taffrail_protocol::messages::list_transactions::TransactionState;

use crate::call::Id;
use crate::journal::Journal;
use crate::limits::{MAX_WAIT_MS, MAX_WAITING_REQUESTS};
use crate::marking::{Marking, Orders};
use crate::settings::Settings;
use crate::transaction::{Change, State, Step, Transaction};
use crate::{Action, Answer, Filter, MarkerOrder, Now, Request, Response, records};

/// After each call that changes it, the driver takes its batches, orders and responses, and asks when to wake it.
/// `T` is the driver's ticket for a request. Each gets exactly one response.
pub struct Coordinator<T> {
    epoch: i32,
    now: Now,
    image: Arc<Image>,
    settings: Settings,
    entries: BTreeMap<Id, Entry>,
    /// The transactions that are decided and not complete.
    endings: BTreeMap<Id, Ending<T>>,
    /// Those of them whose decision is not committed yet, by the number of its record.
    deciding: BTreeSet<(u64, Id)>,
    parked_count: usize,
    wakes: Timers<Id>,
    journal: Journal<(T, Response)>,
    orders: Orders,
}

struct Entry {
    transaction: Transaction,
    /// The number of its last record.
    record: u64,
    /// When an ongoing transaction times out, or an id without one expires.
    deadline_ms: u64,
}

struct Ending<T> {
    /// `None` until the decision is committed.
    marking: Option<Marking>,
    /// Requests for the next transaction, each with its deadline. Sending them away would cost the client a back-off.
    parked: VecDeque<(u64, T, Action)>,
}

impl<T> Coordinator<T> {
    pub(crate) fn new(transactions: BTreeMap<Id, Transaction>, image: Arc<Image>, epoch: i32, now: Now) -> Self {
        let (entries, endings, deciding, wakes, orders) = Default::default();
        let (settings, journal) = (Settings::of(&image), Journal::new());
        let mut coordinator =
            Self { epoch, now, image, settings, entries, endings, deciding, parked_count: 0, wakes, journal, orders };
        for (id, transaction) in transactions {
            let is_decided = matches!(transaction.state, State::Prepared(_));
            let deadline_ms = deadline_ms(&transaction, &coordinator.settings, now);
            coordinator.entries.insert(id.clone(), Entry { transaction, record: 0, deadline_ms });
            // Written again in this epoch. Otherwise a replica with an earlier leader's uncommitted record of its
            // completion could lead next, and let the next transaction begin while our markers are on their way.
            if is_decided {
                coordinator.store(&id, State::Empty);
            }
            coordinator.plan_wake(&id);
        }
        coordinator
    }

    /// The leader epoch of its partition.
    pub fn epoch(&self) -> i32 {
        self.epoch
    }

    pub fn handle(&mut self, ticket: T, request: Request, now: Now) {
        self.now = now;
        let is_backlogged = self.journal.waiting_count() + self.parked_count >= MAX_WAITING_REQUESTS;
        match request.check() {
            Err(error) => self.journal.hold(0, (ticket, Err(error))),
            Ok(()) if is_backlogged => self.journal.hold(0, (ticket, Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS))),
            Ok(()) => self.serve(&request.transactional_id, (now.monotonic_ms + MAX_WAIT_MS, ticket, request.action)),
        }
    }

    /// Images must come in order, from the one that the coordinator was loaded with.
    pub fn set_image(&mut self, image: Arc<Image>, now: Now) {
        let before = std::mem::replace(&mut self.settings, Settings::of(&image));
        (self.now, self.image) = (now, image);
        if before.id_expiration_ms != self.settings.id_expiration_ms {
            let idle = self
                .entries
                .iter_mut()
                .filter(|(id, entry)| entry.transaction.state != State::Ongoing && !self.endings.contains_key(*id));
            for (id, entry) in idle {
                entry.deadline_ms = deadline_ms(&entry.transaction, &self.settings, now);
                self.wakes.set(id.clone(), entry.deadline_ms);
            }
        }
        for id in self.endings.keys().cloned().collect::<Vec<_>>() {
            self.send_markers(&id);
        }
    }

    /// When to call [`Self::wake`]. Without ids, never.
    pub fn next_wake_ms(&self) -> Option<u64> {
        self.wakes.next_ms()
    }

    pub fn wake(&mut self, now: Now) {
        self.now = now;
        while let Some(id) = self.wakes.pop_due(now.monotonic_ms) {
            match self.entries.get(&id).map(|entry| entry.transaction.state) {
                Some(State::Prepared(_)) => self.wake_ending(&id),
                Some(State::Ongoing) => {
                    tracing::info!(transactional_id = ?id, "aborting a transaction that has timed out");
                    self.change(&id, |transaction, change| transaction.fence(Some(transaction.producer), change));
                }
                Some(State::Empty | State::Complete(_)) => {
                    let record = self.entries.remove(&id).map_or(0, |entry| entry.record);
                    self.journal.write(&id, record);
                }
                None => {}
            }
        }
    }

    /// The next batch to append. Few are given out at a time: the rest of the work gathers until one is committed.
    pub fn take_batch(&mut self) -> Option<Batch> {
        let transaction = |id: &Id| self.entries.get(id).map(|entry| &entry.transaction);
        self.journal.take_batch(|batch, id| records::push(batch, self.now.wall_ms, id, transaction(id)))
    }

    /// The oldest batch that was taken and not yet reported is committed.
    pub fn batch_committed(&mut self, now: Now) {
        self.now = now;
        self.journal.batch_committed();
        while self.deciding.first().is_some_and(|(record, _)| self.journal.is_committed(*record))
            && let Some((_, id)) = self.deciding.pop_first()
        {
            if let (Some(Entry { transaction, .. }), Some(ending)) = (self.entries.get(&id), self.endings.get_mut(&id))
                && let State::Prepared(verdict) = transaction.state
            {
                let (producer_id, producer_epoch) = (transaction.producer.id, transaction.producer.epoch);
                let marker =
                    Marker { producer_id, producer_epoch, coordinator_epoch: self.epoch, verdict, extent: None };
                ending.marking = Some(Marking::new(marker, transaction.partition_ids(&self.image)));
                self.send_markers(&id);
            }
        }
    }

    /// Orders to one broker must reach it in this order, or not at all.
    pub fn take_order(&mut self) -> Option<MarkerOrder> {
        self.orders.unsent.pop_front()
    }

    /// `outcomes` has one for each partition of an order of this coordinator, or none if no answer will come.
    pub fn order_answered(&mut self, order: &MarkerOrder, outcomes: &[ErrorCode], now: Now) {
        self.now = now;
        let id = &order.transactional_id;
        if let Some(marking) = self.endings.get_mut(id).and_then(|ending| ending.marking.as_mut()) {
            marking.answered(order, outcomes, now.monotonic_ms);
            self.complete_if_marked(id);
        }
    }

    pub fn take_response(&mut self) -> Option<(T, Response)> {
        self.journal.release()
    }

    /// Ends the coordinator, and answers every request that is still open. `error` should be one on which clients
    /// look for the coordinator and try again, since what they asked for may or may not have been stored.
    pub fn abandon(mut self, error: ErrorCode) -> Vec<(T, Response)> {
        let mut responses: Vec<_> = std::iter::from_fn(|| self.take_response()).collect();
        let parked = self.endings.into_values().flat_map(|ending| ending.parked).map(|(_, ticket, _)| ticket);
        let open = self.journal.into_waiting().map(|(ticket, _)| ticket).chain(parked);
        responses.extend(open.map(|ticket| (ticket, Err(error))));
        responses
    }

    fn serve(&mut self, id: &Id, (until_ms, ticket, action): (u64, T, Action)) {
        let response = match (self.step(id, &action), self.endings.get_mut(id)) {
            (Ok(Step::Done(answer)), _) => Ok(answer),
            (Ok(Step::Wait), Some(ending)) => {
                ending.parked.push_back((until_ms, ticket, action));
                self.parked_count += 1;
                return self.plan_wake(id);
            }
            (Ok(Step::Wait), None) => Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            (Err(error), _) => Err(error),
        };
        let own = self.entries.get(id).filter(|_| !matches!(action, Action::List(_))).map(|entry| entry.record);
        self.journal.hold(own.unwrap_or(self.journal.last_number()), (ticket, response));
    }

    fn step(&mut self, id: &Id, action: &Action) -> Result<Step, ErrorCode> {
        let known = match *action {
            Action::Init { timeout_ms, .. } if !(1..=self.settings.max_timeout_ms).contains(&timeout_ms.into()) => {
                return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT);
            }
            Action::Init { timeout_ms, current, spare_id } if !self.entries.contains_key(id) => {
                return self.create(id, Transaction::new(spare_id, current, timeout_ms, self.now.wall_ms)?);
            }
            Action::Init { timeout_ms, current, spare_id } => {
                self.change(id, |transaction, change| transaction.init(timeout_ms, current, spare_id, change))
            }
            Action::Add { producer, ref partitions, protocol } => {
                self.change(id, |transaction, change| transaction.add(producer, partitions, protocol, change))
            }
            Action::Verify { producer, ref partitions } => {
                self.entries.get(id).map(|entry| entry.transaction.verify(producer, partitions, &self.image))
            }
            Action::End { producer, verdict, protocol, spare_id } => {
                self.change(id, |transaction, change| transaction.end(producer, verdict, protocol, spare_id, change))
            }
            Action::Describe => {
                let entry = self.entries.get(id).ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND)?;
                return Ok(Step::Done(Answer::Described(Box::new(entry.transaction.describe(id)))));
            }
            Action::List(ref filter) => return Ok(Step::Done(Answer::Listed(self.list(filter)))),
        };
        known.unwrap_or(Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING))
    }

    fn create(&mut self, id: &Id, transaction: Transaction) -> Result<Step, ErrorCode> {
        let (max_ids, producer) = (self.settings.max_ids, transaction.producer);
        if self.entries.len() >= max_ids {
            tracing::warn!(transactional_id = ?id, "no room for another id: transaction.max.ids.per.partition is {max_ids}");
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        self.entries.insert(id.clone(), Entry { transaction, record: 0, deadline_ms: 0 });
        self.store(id, State::Empty);
        Ok(Step::Done(Answer::Producer(producer)))
    }

    fn list(&self, filter: &Filter) -> Vec<TransactionState> {
        let passing = self.entries.iter().filter(|(_, entry)| entry.transaction.passes(filter, self.now.wall_ms));
        let listed = passing.map(|(id, Entry { transaction, .. })| TransactionState {
            transactional_id: id.to_string(),
            producer_id: transaction.producer.id,
            transaction_state: transaction.state.name().to_owned(),
        });
        listed.collect()
    }

    /// `None` if there is no such id.
    fn change<R>(&mut self, id: &Id, act: impl FnOnce(&mut Transaction, &mut Change<'_>) -> R) -> Option<R> {
        let transaction = &mut self.entries.get_mut(id)?.transaction;
        let (before, mut change) =
            (transaction.state, Change { image: &self.image, wall_ms: self.now.wall_ms, is_made: false });
        let result = act(transaction, &mut change);
        if change.is_made {
            self.store(id, before);
        }
        Some(result)
    }

    /// Follows every change of a transaction.
    fn store(&mut self, id: &Id, before: State) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        entry.record = self.journal.write(id, entry.record);
        // A transaction's deadline is set once, so that no step of the wall clock moves it.
        if entry.transaction.state != State::Ongoing || before != State::Ongoing {
            entry.deadline_ms = deadline_ms(&entry.transaction, &self.settings, self.now);
        }
        if let State::Prepared(_) = entry.transaction.state {
            self.endings.insert(id.clone(), Ending { marking: None, parked: VecDeque::new() });
            self.deciding.insert((entry.record, id.clone()));
        }
        self.plan_wake(id);
    }

    fn send_markers(&mut self, id: &Id) {
        if let Some(marking) = self.endings.get_mut(id).and_then(|ending| ending.marking.as_mut()) {
            marking.send(id, &self.image, &mut self.orders);
        }
        self.complete_if_marked(id);
    }

    fn complete_if_marked(&mut self, id: &Id) {
        if self.endings.get(id).is_some_and(|ending| ending.marking.as_ref().is_some_and(Marking::is_done))
            && let Some(Ending { parked, .. }) = self.endings.remove(id)
        {
            self.change(id, Transaction::complete);
            self.parked_count -= parked.len();
            parked.into_iter().for_each(|request| self.serve(id, request));
        }
        self.plan_wake(id);
    }

    fn wake_ending(&mut self, id: &Id) {
        let (Some(ending), now_ms) = (self.endings.get_mut(id), self.now.monotonic_ms) else { return };
        while let Some((_, ticket, _)) = ending.parked.pop_front_if(|(until_ms, ..)| *until_ms <= now_ms) {
            self.parked_count -= 1;
            self.journal.hold(0, (ticket, Err(ErrorCode::CONCURRENT_TRANSACTIONS)));
        }
        self.send_markers(id);
    }

    fn plan_wake(&mut self, id: &Id) {
        let wake_ms = match self.endings.get(id) {
            Some(Ending { marking, parked }) => {
                let retry_at_ms = marking.as_ref().and_then(|marking| marking.retry_at_ms);
                parked.front().map(|(until_ms, ..)| *until_ms).into_iter().chain(retry_at_ms).min()
            }
            None => self.entries.get(id).map(|entry| entry.deadline_ms),
        };
        match wake_ms {
            Some(wake_ms) => self.wakes.set(id.clone(), wake_ms),
            None => self.wakes.cancel(id.clone()),
        }
    }
}

/// The stored times may be of another broker's clock, so no more than the whole period is ever left.
fn deadline_ms(transaction: &Transaction, settings: &Settings, now: Now) -> u64 {
    let (since_ms, period_ms) = match transaction.state {
        State::Ongoing => (transaction.started_ms, transaction.timeout_ms.max(0).into()),
        _ => (transaction.updated_ms, settings.id_expiration_ms),
    };
    let passed_ms = now.wall_ms.saturating_sub(since_ms).clamp(0, period_ms);
    now.monotonic_ms + (period_ms - passed_ms) as u64
}
