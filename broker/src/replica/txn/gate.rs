//! A transaction's first write to a partition waits until its coordinator says that the partition is in it (KIP-890).
//!
//! Otherwise a write that came after its transaction's marker would open one that nobody ends. A marker for the
//! producer voids an answer that is given or on its way, so the answer still holds when the write is appended.

use std::collections::BTreeMap;

use taffrail_log::{ProducerInfo, SequenceCheck};
use taffrail_metadata::PartitionId;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{Batch, Marker, Verdict};
use taffrail_txn::{Producer, Protocol};
use tokio::sync::oneshot;

use super::wire::Enlist;
use super::{Claim, Question, TxnMessage, markers};
use crate::replica::context::Context;
use crate::replica::leader::Leader;
use crate::replica::partition::{Local, Replica, Role};
use crate::replica::requests::{Asker, Slot};
use crate::replica::{Acks, Engine, Reply};

/// What may wait at all gates together.
const MAX_HELD_BYTES: usize = 128 << 20;
/// What each waiter counts for besides its batch.
const WAITER_BYTES: usize = 1 << 10;
/// As in Kafka: every client sends again after it, and without asking for metadata.
const TRY_AGAIN: ErrorCode = ErrorCode::NOT_ENOUGH_REPLICAS;

type Key = (PartitionId, Producer);

/// A write, or with none a [`TxnInput::Enlist`](super::TxnInput::Enlist).
struct Waiter {
    slot: Slot,
    write: Option<(Batch, Acks)>,
}

enum Gate {
    /// With the ticket of the question whose answer counts, once it has been asked.
    Shut { claim: Claim, ticket: Option<u64>, waiters: Vec<Waiter> },
    /// Until the marker, which is sure to come.
    Open,
}

#[derive(Default)]
pub(in crate::replica) struct Gates {
    by_key: BTreeMap<Key, Gate>,
    unasked: Vec<Key>,
    held_bytes: usize,
}

impl Waiter {
    fn size_bytes(&self) -> usize {
        WAITER_BYTES + self.write.as_ref().map_or(0, |(batch, _)| batch.size_bytes())
    }

    fn refuse(self, partition: PartitionId, error: ErrorCode, cx: &mut Context) {
        match self.write {
            Some((batch, _)) if error.is_retriable() => cx.refuse(self.slot, partition, &batch.header, error),
            _ => cx.requests.fail(self.slot, error),
        }
    }
}

impl Gates {
    fn keys(&self, partition: PartitionId, ids: std::ops::RangeInclusive<i64>) -> Vec<Key> {
        let (first, last) =
            (Producer { id: *ids.start(), epoch: i16::MIN }, Producer { id: *ids.end(), epoch: i16::MAX });
        self.by_key.range((partition, first)..=(partition, last)).map(|(key, _)| *key).collect()
    }

    fn remove(&mut self, key: &Key) -> Vec<Waiter> {
        let Some(Gate::Shut { waiters, .. }) = self.by_key.remove(key) else { return Vec::new() };
        self.held_bytes -= waiters.iter().map(Waiter::size_bytes).sum::<usize>();
        waiters
    }

    fn void_answers(&mut self, partition: PartitionId, producer_id: i64) {
        for key in self.keys(partition, producer_id..=producer_id) {
            match self.by_key.get_mut(&key) {
                Some(Gate::Shut { ticket, .. }) => self.unasked.extend(ticket.take().map(|_| key)),
                _ => drop(self.by_key.remove(&key)),
            }
        }
    }

    /// For a leader that steps down.
    pub fn dismiss(partition: PartitionId, cx: &mut Context) {
        for key in cx.gates.keys(partition, i64::MIN..=i64::MAX) {
            for waiter in cx.gates.remove(&key) {
                waiter.refuse(partition, ErrorCode::NOT_LEADER_OR_FOLLOWER, cx);
            }
        }
    }
}

/// For a transactional batch, just before its append. Returns it if it may go on, and otherwise sees to its answer.
pub(in crate::replica) fn admit(
    leader: &mut Leader,
    local: &mut Local,
    slot: Slot,
    batch: Batch,
    acks: Acks,
    cx: &mut Context,
) -> Option<Batch> {
    let log = local.log(cx);
    if let Some(mut marker) = batch.marker() {
        if let Err(error) = markers::check(log, &marker) {
            cx.requests.fail(slot, error);
            return None;
        }
        marker.extent = log.extent_of(marker.producer_id).filter(|_| marker.verdict == Verdict::Abort);
        cx.gates.void_answers(local.id, marker.producer_id);
        return Some(marker.to_batch(cx.now.wall_ms));
    }
    let producer = Producer { id: batch.header.producer_id(), epoch: batch.header.producer_epoch() };
    let appends_nothing =
        matches!(log.check_sequence(&batch.header), SequenceCheck::Duplicate { .. } | SequenceCheck::StaleEpoch);
    if appends_nothing || is_vouched_for(local, producer, cx) {
        if appends_nothing || abort_leftover(leader, local, producer, cx) {
            return Some(batch);
        }
        cx.refuse(slot, local.id, &batch.header, ErrorCode::KAFKA_STORAGE_ERROR);
    } else {
        hold((local.id, producer), Waiter { slot, write: Some((batch, acks)) }, cx);
    }
    None
}

/// A transaction that is open under an older epoch has lost its marker, and must not be committed with this one.
/// Returns whether there is none now.
fn abort_leftover(leader: &mut Leader, local: &mut Local, producer: Producer, cx: &mut Context) -> bool {
    let is_left_over = |known: &ProducerInfo| known.transaction.is_some() && known.epoch < producer.epoch;
    let Some(known) = local.log(cx).producer(producer.id).filter(is_left_over) else { return true };
    let ProducerInfo { producer_id, epoch: producer_epoch, coordinator_epoch, .. } = known;
    tracing::warn!(
        partition = cx.image.partition_name(local.id),
        producer_id,
        "aborting a transaction that has lost its marker"
    );
    let marker = Marker { producer_id, producer_epoch, coordinator_epoch, verdict: Verdict::Abort, extent: None };
    for slot in cx.requests.open(1, u64::MAX, Asker::Client(oneshot::channel().0, None)) {
        leader.append(local, slot, marker.to_batch(cx.now.wall_ms), Acks::Leader, cx);
    }
    local.log(cx).producer(producer.id).filter(is_left_over).is_none()
}

fn is_vouched_for(local: &Local, producer: Producer, cx: &Context) -> bool {
    let (key, known) = ((local.id, producer), local.log(cx).producer(producer.id));
    known.is_some_and(|known| known.epoch == producer.epoch && known.transaction.is_some())
        || matches!(cx.gates.by_key.get(&key), Some(Gate::Open))
}

fn hold(key: Key, waiter: Waiter, cx: &mut Context) {
    let Some(claim) = cx.requests.claim(waiter.slot).cloned() else {
        return waiter.refuse(key.0, ErrorCode::INVALID_TXN_STATE, cx);
    };
    let Gates { by_key, unasked, held_bytes } = &mut cx.gates;
    if *held_bytes >= MAX_HELD_BYTES {
        return waiter.refuse(key.0, TRY_AGAIN, cx);
    }
    let gate = by_key.entry(key).or_insert_with(|| {
        unasked.push(key);
        Gate::Shut { claim, ticket: None, waiters: Vec::new() }
    });
    if let Gate::Shut { waiters, .. } = gate {
        *held_bytes += waiter.size_bytes();
        waiters.push(waiter);
    }
}

impl Engine {
    pub(super) fn enlist(
        &mut self,
        claim: Claim,
        producer: Producer,
        partition: PartitionId,
        timeout_ms: u64,
        reply: Reply,
    ) {
        let cx = &mut self.cx;
        for slot in
            cx.requests.open(1, cx.now.monotonic_ms.saturating_add(timeout_ms), Asker::Client(reply, Some(claim)))
        {
            match self.replicas.get(&partition) {
                Some(Replica { local, role: Role::Leader(_) }) => {
                    if local.log(cx).producer(producer.id).is_some_and(|known| known.epoch > producer.epoch) {
                        cx.requests.fail(slot, ErrorCode::INVALID_PRODUCER_EPOCH);
                    } else if is_vouched_for(local, producer, cx) {
                        cx.requests.fail(slot, ErrorCode::NONE);
                    } else {
                        hold((partition, producer), Waiter { slot, write: None }, cx);
                    }
                }
                _ => cx.requests.fail(slot, ErrorCode::NOT_LEADER_OR_FOLLOWER),
            }
        }
    }

    /// One question for all the partitions that a producer has come to in this round. Returns whether there were any.
    pub(super) fn ask_coordinators(&mut self) -> bool {
        let mut questions = BTreeMap::<(Claim, Producer), Vec<PartitionId>>::new();
        for key @ (partition, producer) in std::mem::take(&mut self.cx.gates.unasked) {
            if let Some(Gate::Shut { claim, ticket: None, .. }) = self.cx.gates.by_key.get(&key) {
                questions.entry((claim.clone(), producer)).or_default().push(partition);
            }
        }
        let has_any = !questions.is_empty();
        for ((Claim { transactional_id, protocol }, producer), partitions) in questions {
            let image = &self.cx.image;
            let coordinator =
                taffrail_txn::partition_of(image, &transactional_id).and_then(|id| image.partition(id)?.leader);
            let (producer_id, producer_epoch, adds) = (producer.id, producer.epoch, protocol == Protocol::V2);
            let asked =
                self.ask(coordinator, Question::Enlist { producer, partitions: partitions.clone() }, |ticket| {
                    let partitions = partitions.clone();
                    TxnMessage::Enlist(Enlist {
                        ticket,
                        transactional_id,
                        producer_id,
                        producer_epoch,
                        adds,
                        partitions,
                    })
                });
            for partition in partitions {
                if let Some(Gate::Shut { ticket, .. }) = self.cx.gates.by_key.get_mut(&(partition, producer)) {
                    *ticket = Some(asked);
                }
            }
        }
        has_any
    }

    pub(super) fn vouched(
        &mut self,
        partition: PartitionId,
        producer: Producer,
        ticket: u64,
        coordinator_epoch: i32,
        error: ErrorCode,
    ) {
        let (key, cx) = ((partition, producer), &mut self.cx);
        let counts =
            matches!(cx.gates.by_key.get(&key), Some(Gate::Shut { ticket: asked, .. }) if *asked == Some(ticket));
        let Some(Replica { local, role: Role::Leader(leader) }) = self.replicas.get_mut(&partition).filter(|_| counts)
        else {
            return;
        };
        // A coordinator that has been replaced may not know yet, while its successor has ended the transaction.
        let is_stale =
            local.log(cx).producer(producer.id).is_some_and(|known| known.coordinator_epoch > coordinator_epoch);
        let error = match error {
            ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH,
            _ if is_stale || error.is_retriable() => TRY_AGAIN,
            other => other,
        };
        let waiters = cx.gates.remove(&key);
        if error.is_ok() {
            cx.gates.by_key.insert(key, Gate::Open);
            self.touched.insert(partition);
        }
        // What a handover holds came after these.
        let later = leader.handover.as_mut().map(|handover| std::mem::take(&mut handover.held));
        for waiter in waiters {
            match waiter.write {
                Some((batch, acks)) if error.is_ok() => leader.write(local, waiter.slot, batch, acks, cx),
                _ => waiter.refuse(partition, error, cx),
            }
        }
        if let Some((handover, later)) = leader.handover.as_mut().zip(later) {
            handover.held.extend(later);
        }
    }
}
