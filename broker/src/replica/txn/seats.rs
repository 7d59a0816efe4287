//! Runs a transaction coordinator for each partition of `__transaction_state` that this broker leads.
//!
//! A coordinator's memory runs ahead of its log. After any write that is not known to be committed, the two may
//! differ, so the coordinator is dropped and a new one is loaded.

use std::collections::{BTreeMap, BTreeSet};

use taffrail_group::Timers;
use taffrail_metadata::{PartitionId, TRANSACTIONS_TOPIC, TopicId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{Marker, Verdict};
use taffrail_txn::{Action, Answer, Coordinator, Loader, MarkerOrder, Producer, Protocol, Request, Response};
use tokio::sync::oneshot;

use super::wire::{Enlist, Mark};
use super::{Errand, Load, Loaded, Question, Route, TxnMessage, Unreadable};
use crate::replica::context::{Context, log_id};
use crate::replica::event::Job;
use crate::replica::partition::{Replica, Role};
use crate::replica::requests::Asker;
use crate::replica::{Acks, Effect, Engine, ReadJob, Write};

/// Partitions that are read from disk at the same time.
const MAX_LOADS: usize = 4;
/// Between loads that follow failures. It doubles, and a new image cuts it short.
const MIN_BACKOFF_MS: u64 = 100;
const MAX_BACKOFF_MS: u64 = 10_000;

pub(super) enum Ticket {
    Client(oneshot::Sender<Response>),
    Leader { from: Route, ticket: u64, partitions: Vec<PartitionId> },
}

#[derive(Default)]
pub(in crate::replica) struct Seats {
    topic: Option<TopicId>,
    by_index: BTreeMap<i32, Seat>,
    /// Those that may have something to do.
    stirred: BTreeSet<i32>,
    wakes: Timers<i32>,
    last_load: u64,
    loads_out: usize,
}

/// One partition, for one leader epoch.
struct Seat {
    epoch: i32,
    stage: Stage,
    /// The number of the last load.
    load: u64,
    writes_out: usize,
    backoff_ms: u64,
}

enum Stage {
    /// Until all of the log is committed: no earlier leader has then shown more (rule 21), and no write of an earlier
    /// coordinator is still to take effect.
    Settling {
        not_before_ms: u64,
    },
    Loading,
    Serving(Box<Coordinator<Ticket>>),
}

impl Seats {
    /// Its log or its high watermark may have moved.
    #[inline]
    pub fn stir(&mut self, id: PartitionId) {
        if self.topic == Some(id.topic) {
            self.stirred.insert(id.index);
        }
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        self.wakes.next_ms()
    }

    fn serving(&mut self, index: i32) -> Option<(u64, &mut Coordinator<Ticket>)> {
        let Some(Seat { stage: Stage::Serving(coordinator), load, .. }) = self.by_index.get_mut(&index) else {
            return None;
        };
        self.stirred.insert(index);
        Some((*load, coordinator))
    }
}

impl Engine {
    /// Follows each image.
    pub(in crate::replica) fn update_seats(&mut self) {
        let (image, now) = (self.cx.image.clone(), self.cx.now);
        let Some(topic) = image.topic_named(TRANSACTIONS_TOPIC) else { return };
        self.txn.seats.topic = Some(topic.id);
        for (id @ PartitionId { index, .. }, state) in topic.partitions_by_id() {
            let leads = matches!(self.replicas.get(&id), Some(Replica { role: Role::Leader(_), .. }));
            if self.txn.seats.by_index.get(&index).is_some_and(|seat| !leads || seat.epoch != state.leader_epoch) {
                self.unload(index, ErrorCode::NOT_COORDINATOR);
                self.txn.seats.by_index.remove(&index);
            }
            if leads {
                match self.txn.seats.by_index.get_mut(&index).map(|seat| &mut seat.stage) {
                    Some(Stage::Settling { not_before_ms }) => *not_before_ms = 0,
                    Some(Stage::Serving(coordinator)) => coordinator.set_image(image.clone(), now),
                    Some(Stage::Loading) | None => {}
                }
                self.txn.seats.stirred.insert(index);
            }
        }
    }

    pub(super) fn call(&mut self, index: i32, request: Request, ticket: Ticket) {
        let replica = self.txn.seats.topic.and_then(|topic| self.replicas.get(&PartitionId { topic, index }));
        let error = match (request.check(), replica, self.txn.seats.serving(index)) {
            (Err(error), ..) => error,
            // The write would be refused anyway, and that would cost a reload.
            (_, Some(Replica { local, role: Role::Leader(_) }), _)
                if !request.only_reads() && local.state.isr.len() < local.min_isr() =>
            {
                ErrorCode::COORDINATOR_NOT_AVAILABLE
            }
            (.., Some((_, coordinator))) => return coordinator.handle(ticket, request, self.cx.now),
            (_, Some(Replica { role: Role::Leader(_), .. }), None) => ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
            _ => ErrorCode::NOT_COORDINATOR,
        };
        self.respond(ticket, -1, Err(error));
    }

    pub(super) fn vouch(&mut self, from: Route, enlist: Enlist) {
        let Enlist { ticket, transactional_id, producer_id, producer_epoch, adds, partitions } = enlist;
        let index = taffrail_txn::partition_of(&self.cx.image, &transactional_id).map_or(-1, |id| id.index);
        let (producer, ticket) = (
            Producer { id: producer_id, epoch: producer_epoch },
            Ticket::Leader { from, ticket, partitions: partitions.clone() },
        );
        let action = match adds {
            true => Action::Add { producer, partitions, protocol: Protocol::V2 },
            false => Action::Verify { producer, partitions },
        };
        self.call(index, Request { transactional_id, action }, ticket);
    }

    pub(super) fn stored(&mut self, index: i32, epoch: i32, error: ErrorCode) {
        let Some(seat) = self.txn.seats.by_index.get_mut(&index).filter(|seat| seat.epoch == epoch) else { return };
        seat.writes_out -= 1;
        self.txn.seats.stirred.insert(index);
        match &mut seat.stage {
            Stage::Serving(coordinator) if error.is_ok() => {
                coordinator.batch_committed(self.cx.now);
                seat.backoff_ms = MIN_BACKOFF_MS;
            }
            Stage::Serving(_) => {
                tracing::warn!(partition = index, "loading transactions again: a write failed with {error}");
                self.unload(index, ErrorCode::COORDINATOR_NOT_AVAILABLE);
            }
            Stage::Settling { .. } | Stage::Loading => {}
        }
    }

    pub(super) fn order_answered(&mut self, index: i32, load: u64, order: &MarkerOrder, errors: &[ErrorCode]) {
        if let Some((_, coordinator)) = self.txn.seats.serving(index).filter(|(current, _)| *current == load) {
            coordinator.order_answered(order, errors, self.cx.now);
        }
    }

    pub(in crate::replica) fn loaded(&mut self, Loaded { index, number, loader }: Loaded) {
        let seats = &mut self.txn.seats;
        seats.loads_out -= 1;
        seats.stirred.extend(seats.by_index.keys());
        let Some(seat) = seats.by_index.get_mut(&index).filter(|seat| seat.load == number) else { return };
        match loader {
            Ok(loader) => seat.open(loader, &self.cx),
            Err(error) => {
                tracing::error!(partition = index, "cannot load transactions: {error:#}");
                if let Some((topic, Unreadable { offset })) = seats.topic.zip(error.downcast_ref()) {
                    self.cx.volume.suspect(log_id(PartitionId { topic, index }), *offset);
                }
                self.unload(index, ErrorCode::COORDINATOR_NOT_AVAILABLE);
            }
        }
    }

    /// Returns whether any was stirred or due.
    pub(super) fn review_seats(&mut self) -> bool {
        let seats = &mut self.txn.seats;
        while let Some(index) = seats.wakes.pop_due(self.cx.now.monotonic_ms) {
            seats.stirred.insert(index);
        }
        let Some(topic) = seats.topic.filter(|_| !seats.stirred.is_empty()) else { return false };
        for index in std::mem::take(&mut seats.stirred) {
            self.load_if_settled(PartitionId { topic, index });
            self.drive(PartitionId { topic, index });
        }
        true
    }

    fn load_if_settled(&mut self, id: PartitionId) {
        let (seats, index) = (&mut self.txn.seats, id.index);
        let Some(replica @ Replica { role: Role::Leader(_), .. }) = self.replicas.get(&id) else { return };
        // Not only on an image: a replica also comes to lead when a salvage succeeds at last.
        let (epoch, stage) = (replica.local.state.leader_epoch, Stage::Settling { not_before_ms: 0 });
        let vacant = Seat { epoch, stage, load: 0, writes_out: 0, backoff_ms: MIN_BACKOFF_MS };
        let seat = seats.by_index.entry(index).or_insert(vacant);
        let (Stage::Settling { not_before_ms }, log) = (&seat.stage, replica.local.log(&self.cx)) else { return };
        if *not_before_ms > self.cx.now.monotonic_ms {
            return seats.wakes.set(index, *not_before_ms);
        }
        let offsets = log.start_offset()..log.end_offset();
        let has_turn = offsets.is_empty() || seats.loads_out < MAX_LOADS;
        if seat.writes_out > 0 || log.high_watermark() < offsets.end || !has_turn {
            return;
        }
        seats.last_load += 1;
        seat.load = seats.last_load;
        if offsets.is_empty() {
            return seat.open(Loader::default(), &self.cx);
        }
        (seat.stage, seats.loads_out) = (Stage::Loading, seats.loads_out + 1);
        let load = Load { index, number: seat.load, reader: log.reader(), offsets };
        self.cx.effects.push(Effect::Read(ReadJob(Job::Load(load))));
    }

    fn drive(&mut self, partition: PartitionId) {
        let (seats, index) = (&mut self.txn.seats, partition.index);
        let Some(Seat { stage: Stage::Serving(coordinator), epoch, load, writes_out, .. }) =
            seats.by_index.get_mut(&index)
        else {
            return;
        };
        coordinator.wake(self.cx.now);
        let batches: Vec<_> = std::iter::from_fn(|| coordinator.take_batch()).collect();
        let orders: Vec<_> = std::iter::from_fn(|| coordinator.take_order()).collect();
        let responses: Vec<_> = std::iter::from_fn(|| coordinator.take_response()).collect();
        match coordinator.next_wake_ms() {
            Some(wake_ms) => seats.wakes.set(index, wake_ms),
            None => seats.wakes.cancel(index),
        }
        *writes_out += batches.len();
        let (epoch, load) = (*epoch, *load);
        for batch in batches {
            // No deadline, so that the answer always means that the log is done with the write.
            let writes = vec![Write { partition, batch, leader_epoch: Some(epoch) }];
            self.write(writes, Acks::All, u64::MAX, Asker::Engine(Errand::Store { index, epoch }));
        }
        for order in orders {
            let Marker { producer_id, producer_epoch, coordinator_epoch, verdict, .. } = order.marker;
            let (commits, partitions) = (verdict == Verdict::Commit, order.partitions.clone());
            self.ask(Some(order.broker), Question::Mark { index, load, order }, |ticket| {
                TxnMessage::Mark(Mark { ticket, producer_id, producer_epoch, coordinator_epoch, commits, partitions })
            });
        }
        responses.into_iter().for_each(|(ticket, response)| self.respond(ticket, epoch, response));
    }

    /// Answers whatever still waits with `error`.
    fn unload(&mut self, index: i32, error: ErrorCode) {
        let Some(seat) = self.txn.seats.by_index.get_mut(&index) else { return };
        let (epoch, not_before_ms) = (seat.epoch, self.cx.now.monotonic_ms + seat.backoff_ms);
        seat.backoff_ms = (2 * seat.backoff_ms).min(MAX_BACKOFF_MS);
        self.txn.seats.stirred.insert(index);
        if let Stage::Serving(coordinator) = std::mem::replace(&mut seat.stage, Stage::Settling { not_before_ms }) {
            coordinator.abandon(error).into_iter().for_each(|(ticket, response)| self.respond(ticket, epoch, response));
        }
    }

    fn respond(&mut self, ticket: Ticket, epoch: i32, response: Response) {
        match ticket {
            Ticket::Client(reply) => drop(reply.send(response)),
            Ticket::Leader { from, ticket, partitions } => {
                let outside = response.map(|answer| match answer {
                    Answer::Outside(outside) => BTreeSet::from_iter(outside),
                    _ => BTreeSet::from_iter(partitions.iter().copied()),
                });
                let errors = partitions.iter().map(|id| match &outside {
                    Ok(outside) if outside.contains(id) => ErrorCode::TRANSACTION_ABORTABLE,
                    Ok(_) => ErrorCode::NONE,
                    Err(error) => *error,
                });
                self.answer(from, ticket, epoch, errors);
            }
        }
    }
}

impl Seat {
    fn open(&mut self, loader: Loader, cx: &Context) {
        self.stage = Stage::Serving(Box::new(loader.finish(cx.image.clone(), self.epoch, cx.now)));
    }
}
