//! Transactions in the engine.
//!
//! [`seats`] runs a coordinator for each partition of `__transaction_state` that this broker leads. [`gate`] holds a
//! transaction's first write to a partition until its coordinator has vouched for it (rule 21). [`markers`] ends a
//! transaction in a partition. They reach each other by [`TxnMessage`]s, on the sessions that carry replication.

mod gate;
mod load;
mod markers;
mod seats;
pub(super) mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use taffrail_metadata::{BrokerId, PartitionId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Marker;
use taffrail_txn::{MarkerOrder, Producer, Protocol, Request, Response};
use tokio::sync::oneshot;

pub(super) use self::gate::{Gates, admit};
pub(super) use self::load::{Load, Loaded};
pub use self::load::{Unreadable, replay};
pub use self::markers::GroupMarker;
use self::seats::Seats;
pub use self::wire::TxnMessage;
use super::requests::Asker;
use super::{Acks, Engine, Message, Outcome, Reply, SessionId, Write};

/// The transaction that a client says its writes belong to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub transactional_id: Arc<str>,
    pub protocol: Protocol,
}

pub enum TxnInput {
    /// A request to the coordinator of this partition of `__transaction_state`.
    Call {
        index: i32,
        request: Request,
        reply: oneshot::Sender<Response>,
    },
    /// As [`Input::Write`](super::Input::Write). A batch outside its transaction gets `TRANSACTION_ABORTABLE`.
    Write {
        claim: Claim,
        writes: Vec<Write>,
        acks: Acks,
        timeout_ms: u64,
        reply: Reply,
    },
    /// Does for a partition of `__consumer_offsets` what a first write would. After a success its group coordinator
    /// can write for the producer, unless the transaction ends first.
    Enlist {
        claim: Claim,
        producer: Producer,
        partition: PartitionId,
        timeout_ms: u64,
        reply: Reply,
    },
    /// An administrator ends a transaction that its coordinator has lost.
    Abort {
        marker: Marker,
        partitions: Vec<PartitionId>,
        reply: Reply,
    },
    GroupsMarked(GroupMarker, ErrorCode),
}

/// Where a message came from, and where its answer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Local,
    Session(SessionId),
}

/// Who waits for writes that the engine has made for itself.
pub(super) enum Errand {
    /// A batch of the coordinator with this partition and epoch.
    Store {
        index: i32,
        epoch: i32,
    },
    Mark {
        from: Route,
        ticket: u64,
    },
}

enum Question {
    Enlist {
        producer: Producer,
        partitions: Vec<PartitionId>,
    },
    /// From the coordinator that this load made.
    Mark {
        index: i32,
        load: u64,
        order: MarkerOrder,
    },
}

#[derive(Default)]
pub(super) struct Transactions {
    pub seats: Seats,
    /// By ticket. Each is answered, or its session ends, so none needs a timer.
    questions: BTreeMap<u64, (Route, Question)>,
    last_ticket: u64,
    /// Messages from this broker to itself.
    local: VecDeque<TxnMessage>,
    group_markers: Vec<GroupMarker>,
}

impl Engine {
    /// The markers for partitions of `__consumer_offsets`, after a flush. Each must go to the group coordinator of its
    /// leader epoch, in this order, and come back as [`TxnInput::GroupsMarked`].
    pub fn take_group_markers(&mut self) -> Vec<GroupMarker> {
        std::mem::take(&mut self.txn.group_markers)
    }

    pub(super) fn handle_transaction(&mut self, input: TxnInput) {
        match input {
            TxnInput::Call { index, request, reply } => self.call(index, request, seats::Ticket::Client(reply)),
            TxnInput::Write { claim, writes, acks, timeout_ms, reply } => {
                self.write(writes, acks, timeout_ms, Asker::Client(reply, Some(claim)));
            }
            TxnInput::Enlist { claim, producer, partition, timeout_ms, reply } => {
                self.enlist(claim, producer, partition, timeout_ms, reply);
            }
            TxnInput::Abort { marker, partitions, reply } => self.abort(marker, &partitions, reply),
            TxnInput::GroupsMarked(marker, error) => self.cx.requests.fail(marker.slot, error),
        }
    }

    /// Returns whether there was any. It may have touched partitions, and left more.
    pub(super) fn work_on_transactions(&mut self) -> bool {
        let mut has_worked = false;
        while let Some((errand, outcomes)) = self.cx.requests.take_finished() {
            has_worked = true;
            let mut errors = outcomes.iter().map(|outcome: &Outcome| outcome.error);
            match errand {
                Errand::Store { index, epoch } => self.stored(index, epoch, errors.next().unwrap_or_default()),
                Errand::Mark { from, ticket } => self.answer(from, ticket, -1, errors),
            }
        }
        while let Some(message) = self.txn.local.pop_front() {
            has_worked = true;
            self.receive_transaction(Route::Local, message);
        }
        has_worked | self.ask_coordinators() | self.review_seats()
    }

    pub(super) fn receive_transaction(&mut self, from: Route, message: TxnMessage) {
        // What was on its way in a session that has been replaced must not arrive after what the new one brings.
        let is_current = match from {
            Route::Local => true,
            Route::Session(session) => self.cx.feeds.contains_key(&session),
        };
        match message {
            TxnMessage::Answer { ticket, coordinator_epoch, errors } => {
                self.answered(ticket, coordinator_epoch, &errors.into_iter().map(ErrorCode).collect::<Vec<_>>());
            }
            TxnMessage::Enlist(enlist) if is_current => self.vouch(from, enlist),
            TxnMessage::Mark(mark) if is_current => self.mark(from, &mark),
            TxnMessage::Enlist(_) | TxnMessage::Mark(_) => {}
        }
    }

    pub(super) fn give_up_questions(&mut self, session: SessionId) {
        let lost = self.txn.questions.iter().filter(|(_, (route, _))| *route == Route::Session(session));
        for ticket in lost.map(|(ticket, _)| *ticket).collect::<Vec<_>>() {
            self.answered(ticket, -1, &[]);
        }
    }

    /// Returns the ticket. A broker that cannot be reached answers nothing, at once.
    fn ask(&mut self, broker: Option<BrokerId>, question: Question, message: impl FnOnce(u64) -> TxnMessage) -> u64 {
        self.txn.last_ticket += 1;
        let ticket = self.txn.last_ticket;
        let route = match broker.and_then(|broker| self.cx.links.get(&broker)) {
            Some(link) => Route::Session(link.session),
            None => Route::Local,
        };
        self.txn.questions.insert(ticket, (route, question));
        if route != Route::Local || broker == Some(self.cx.me.id) {
            self.send(route, message(ticket));
        } else {
            self.answer(route, ticket, -1, std::iter::empty());
        }
        ticket
    }

    fn answer(&mut self, to: Route, ticket: u64, coordinator_epoch: i32, errors: impl Iterator<Item = ErrorCode>) {
        self.send(to, TxnMessage::Answer { ticket, coordinator_epoch, errors: errors.map(|error| error.0).collect() });
    }

    fn send(&mut self, route: Route, message: TxnMessage) {
        match route {
            Route::Local => self.txn.local.push_back(message),
            Route::Session(session) => self.cx.outbox.send(session, Message::Transaction(message)),
        }
    }

    fn answered(&mut self, ticket: u64, coordinator_epoch: i32, errors: &[ErrorCode]) {
        match self.txn.questions.remove(&ticket) {
            Some((_, Question::Enlist { producer, partitions })) => {
                for (position, partition) in partitions.into_iter().enumerate() {
                    let error = errors.get(position).copied().unwrap_or(ErrorCode::COORDINATOR_NOT_AVAILABLE);
                    self.vouched(partition, producer, ticket, coordinator_epoch, error);
                }
            }
            Some((_, Question::Mark { index, load, order })) => self.order_answered(index, load, &order, errors),
            None => {}
        }
    }
}
