//! A replica that leads: it takes writes, and commits them by moving the high watermark.

use std::collections::VecDeque;

use taffrail_log::SequenceCheck;
use taffrail_metadata::{BrokerId, BrokerList};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Batch;
use taffrail_txn::Protocol;

use super::context::{Context, log_id};
use super::handover::Handover;
use super::partition::Local;
use super::push::Remote;
use super::requests::Slot;
use super::txn::{self, Gates};
use super::{Acks, Outcome, Serving};

pub(super) struct Leader {
    pub epoch_start_offset: i64,
    pub followers: Vec<Remote>,
    /// Ordered by the high watermark that each waits for.
    parked: VecDeque<Parked>,
    trims: Vec<(Slot, i64)>,
    pub proposal: Option<Proposal>,
    /// After a refusal, nothing is proposed before this.
    pub retry_at_ms: u64,
    pub handover: Option<Handover>,
    pub next_handover_ms: u64,
}

struct Parked {
    slot: Slot,
    end_offset: i64,
    outcome: Outcome,
}

/// A change of this partition whose outcome is not known yet.
pub(super) struct Proposal {
    pub based_on_epoch: i32,
    /// They may be in the ISR already, so the high watermark waits for them too (rule 16).
    pub joining: BrokerList,
}

impl Leader {
    pub fn new(local: &Local, cx: &Context) -> Self {
        Self {
            epoch_start_offset: local.log(cx).end_offset(),
            followers: Vec::new(),
            parked: VecDeque::new(),
            trims: Vec::new(),
            proposal: None,
            retry_at_ms: 0,
            handover: None,
            next_handover_ms: 0,
        }
    }

    pub fn follow_image(&mut self, local: &Local, cx: &mut Context) {
        let state = &local.state;
        self.proposal.take_if(|proposal| proposal.based_on_epoch != state.epoch);
        self.followers.retain(|remote| state.replicas.contains(&remote.broker));
        for &broker in state.replicas.iter().filter(|broker| **broker != cx.me.id) {
            if self.follower(broker).is_none() {
                self.followers.push(Remote::new(broker));
            }
        }
        for remote in &mut self.followers {
            remote.note_membership(state.isr.contains(&remote.broker), cx.now.monotonic_ms);
        }
        if state.isr.len() < local.min_isr() {
            for parked in self.parked.drain(..) {
                cx.requests.fail(parked.slot, ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND);
            }
        }
    }

    pub fn follower(&mut self, broker: BrokerId) -> Option<&mut Remote> {
        self.followers.iter_mut().find(|remote| remote.broker == broker)
    }

    pub fn write(&mut self, local: &mut Local, slot: Slot, batch: Batch, acks: Acks, cx: &mut Context) {
        match &mut self.handover {
            Some(handover) => handover.held.push((slot, batch, acks)),
            None => self.append(local, slot, batch, acks, cx),
        }
    }

    pub fn append(&mut self, local: &mut Local, slot: Slot, mut batch: Batch, acks: Acks, cx: &mut Context) {
        if acks == Acks::All && local.state.isr.len() < local.min_isr() {
            return cx.refuse(slot, local.id, &batch.header, ErrorCode::NOT_ENOUGH_REPLICAS);
        }
        if batch.header.is_transactional() {
            let Some(admitted) = txn::admit(self, local, slot, batch, acks, cx) else { return };
            batch = admitted;
        }
        let log = local.log(cx);
        let (log_start_offset, base_offset) = (log.start_offset(), log.end_offset());
        let outcome = |base_offset, timestamp_ms| {
            let log_append_time_ms = if local.config.log_append_time { timestamp_ms } else { -1 };
            Outcome { error: ErrorCode::NONE, base_offset, log_append_time_ms, log_start_offset }
        };
        let refusal = |error| Outcome { log_start_offset, ..Outcome::failed(error) };
        let check = log.check_sequence(&batch.header);
        if matches!(check, SequenceCheck::OutOfOrder | SequenceCheck::UnknownProducer)
            && let Some(error) = cx.refusals.explain_gap(local.id, &batch.header)
        {
            return cx.requests.fail(slot, error);
        }
        cx.refusals.forget(local.id, &batch.header);
        match check {
            // With an epoch for each transaction, each begins at sequence 0.
            SequenceCheck::UnknownProducer
                if cx.requests.claim(slot).is_some_and(|claim| claim.protocol == Protocol::V2) =>
            {
                return cx.requests.answer(slot, refusal(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
            }
            SequenceCheck::Next
                if !batch.header.is_transactional() && local.log(cx).is_in_transaction(&batch.header) =>
            {
                return cx.requests.answer(slot, refusal(ErrorCode::INVALID_TXN_STATE));
            }
            SequenceCheck::Next | SequenceCheck::UnknownProducer => {
                if !cx.volume.admits_producer(log_id(local.id), &batch.header, cx.now.wall_ms) {
                    return cx.refuse(slot, local.id, &batch.header, ErrorCode::THROTTLING_QUOTA_EXCEEDED);
                }
            }
            SequenceCheck::OutOfOrder => {
                return cx.requests.answer(slot, refusal(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
            }
            SequenceCheck::StaleEpoch => return cx.requests.answer(slot, refusal(ErrorCode::INVALID_PRODUCER_EPOCH)),
            // The first copy may not be committed yet (rule 21).
            SequenceCheck::Duplicate { base_offset, last_offset, timestamp_ms } => {
                return self.park(slot, last_offset + 1, outcome(base_offset, timestamp_ms), cx);
            }
        }
        let outcome = outcome(base_offset, cx.now.wall_ms);
        if local.config.log_append_time {
            batch.set_log_append_time(cx.now.wall_ms);
        }
        batch.stamp(base_offset, local.state.leader_epoch);
        if let Err(error) = cx.volume.append(log_id(local.id), std::slice::from_ref(&batch), cx.now.wall_ms) {
            cx.report(local.id, "append to", &error);
            // After a failure that could not be undone, the batch may be in the log.
            let code =
                if error.is_recoverable() { ErrorCode::KAFKA_STORAGE_ERROR } else { ErrorCode::REQUEST_TIMED_OUT };
            return cx.refuse(slot, local.id, &batch.header, code);
        }
        local.view.tally.count_append(&batch);
        local.plan_sync(cx);
        for remote in &mut self.followers {
            remote.push_new(local, &batch, cx);
        }
        cx.ticking.insert(local.id);
        match acks {
            Acks::Leader => cx.requests.answer(slot, outcome),
            Acks::All => self.park(slot, batch.header.next_offset(), outcome, cx),
        }
    }

    fn park(&mut self, slot: Slot, end_offset: i64, outcome: Outcome, cx: &Context) {
        // While the high watermark is stuck, producers time out and try again.
        while self.parked.pop_front_if(|parked| !cx.requests.is_waiting(parked.slot)).is_some() {}
        let position = self.parked.partition_point(|parked| parked.end_offset <= end_offset);
        self.parked.insert(position, Parked { slot, end_offset, outcome });
    }

    /// Moves the high watermark as far as the replicas allow, and answers the writes below it.
    pub fn commit(&mut self, local: &Local, cx: &mut Context) {
        let mut high_watermark = local.log(cx).high_watermark();
        // Below min ISR it stands still, which is what keeps the replicas that drop out eligible (rule 17).
        if local.state.isr.len() >= local.min_isr() {
            let followers =
                self.followers.iter().filter(|remote| self.awaits(remote)).map(|remote| remote.counted(local));
            let reached = followers.fold(local.counted(local.progress(cx)), i64::min);
            if reached > high_watermark {
                high_watermark = reached;
                cx.volume.set_high_watermark(log_id(local.id), reached);
                cx.ticking.insert(local.id);
                if cx.settings.followers_serve {
                    self.followers.iter_mut().for_each(|remote| remote.push_news(local, cx));
                }
            }
        }
        // Before the answers, so that a producer can read what it was just acknowledged.
        local.publish(Serving::Leader { epoch_start_offset: self.epoch_start_offset }, cx);
        while let Some(parked) = self.parked.pop_front_if(|parked| parked.end_offset <= high_watermark) {
            cx.requests.answer(parked.slot, parked.outcome);
        }
    }

    pub fn has_parked_writes(&self) -> bool {
        !self.parked.is_empty()
    }

    pub fn trim(&mut self, local: &Local, slot: Slot, offset: Option<i64>, cx: &mut Context) {
        let position = local.view.position();
        let offset = offset.unwrap_or(position.high_watermark);
        if !local.config.delete {
            return cx.requests.fail(slot, ErrorCode::POLICY_VIOLATION);
        }
        if !(0..=position.high_watermark).contains(&offset) {
            let error =
                if position.is_current() { ErrorCode::OFFSET_OUT_OF_RANGE } else { ErrorCode::LEADER_NOT_AVAILABLE };
            return cx.requests.fail(slot, error);
        }
        cx.volume.advance_start(log_id(local.id), offset);
        self.trims.push((slot, offset));
    }

    /// A trim is done once every replica that could lead next would keep to it.
    pub fn finish_trims(&mut self, local: &Local, cx: &mut Context) {
        if self.trims.is_empty() {
            return;
        }
        let followers = self.followers.iter().filter(|remote| self.awaits(remote)).map(Remote::start_offset);
        let log_start_offset = followers.fold(local.progress(cx).start_offset, i64::min);
        let whole = local.state.isr.len() >= local.min_isr();
        self.trims.retain(|&(slot, offset)| {
            match (whole, log_start_offset >= offset) {
                (false, _) => cx.requests.fail(slot, ErrorCode::NOT_ENOUGH_REPLICAS),
                (true, true) => {
                    cx.requests.answer(slot, Outcome { log_start_offset, ..Outcome::failed(ErrorCode::NONE) })
                }
                (true, false) => return cx.requests.is_waiting(slot),
            }
            false
        });
    }

    /// Whether the follower is in the ISR, or may be by now.
    fn awaits(&self, remote: &Remote) -> bool {
        remote.in_isr() || self.proposal.as_ref().is_some_and(|proposal| proposal.joining.contains(&remote.broker))
    }

    pub fn review(&mut self, local: &mut Local, cx: &mut Context) {
        self.commit(local, cx);
        self.finish_trims(local, cx);
        if local.config.compact {
            let own = local.log(cx).high_watermark().min(local.log(cx).synced_offset());
            local.tombstone_bound = self.followers.iter().map(Remote::synced_offset).fold(own, i64::min);
            cx.volume.set_tombstone_bound(log_id(local.id), local.tombstone_bound);
        }
        for remote in &mut self.followers {
            remote.review(local, cx);
        }
        self.review_isr(local, cx);
        self.review_handover(local, cx);
    }

    pub fn step_down(self, local: &Local, cx: &mut Context) {
        // The next leader may have these, so the answer must not say that they failed (rules 15 and 21).
        for parked in self.parked {
            cx.requests.fail(parked.slot, ErrorCode::REQUEST_TIMED_OUT);
        }
        Gates::dismiss(local.id, cx);
        for (slot, _) in self.trims {
            cx.requests.fail(slot, ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        for (slot, batch, _) in self.handover.into_iter().flat_map(|handover| handover.held) {
            cx.refuse(slot, local.id, &batch.header, ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
    }
}
