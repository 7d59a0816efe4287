//! The engine's inputs, and the work that follows each round of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use taffrail_log::{LogId, SyncOutcome, Volume};
use taffrail_metadata::proposals::Actor;
use taffrail_metadata::{Deletion, Image, PartitionId, TopicId};
use taffrail_protocol::ErrorCode;
use uuid::Uuid;

use super::context::{Context, Settings, log_id, partition_id};
use super::event::Done;
use super::message::Offer;
use super::partition::{RETRY_MS, Replica, Role};
use super::requests::Asker;
use super::txn::Transactions;
use super::{Acks, Change, Effect, HostedTopic, Input, ReadDone, Reply, SessionId, Trim, Write};
use crate::clock::Now;

const TICK_MS: u64 = 50;
const CHORE_INTERVAL_MS: u64 = 1_000;
/// How long a stopping broker waits for its followers before it hands over anyway.
const DRAIN_MS: u64 = 200;

pub struct Engine {
    pub(super) cx: Context,
    pub(super) replicas: BTreeMap<PartitionId, Replica>,
    pub(super) topics: BTreeMap<TopicId, Arc<HostedTopic>>,
    /// Partitions that an input changed. Each is reviewed once per round, however many inputs there were.
    pub(super) touched: BTreeSet<PartitionId>,
    /// Offers from leaders whose image is newer than ours.
    pub(super) early_offers: BTreeMap<PartitionId, (SessionId, Offer)>,
    /// Carried out here, and still pending in the image.
    pub(super) deleted: BTreeSet<Deletion>,
    /// Carried out here, and to be confirmed once the removal of these logs is durable.
    pub(super) unconfirmed: Vec<(Vec<Deletion>, Vec<LogId>)>,
    pub(super) txn: Transactions,
    /// Refused changes that no partition will think of again.
    retries: Vec<Change>,
    retry_at_ms: u64,
    drain_until_ms: Option<u64>,
    next_sync_ms: u64,
    next_tick_ms: u64,
    next_chores_ms: u64,
}

impl Engine {
    /// `image` must hold the registration of `me`.
    pub fn new(me: Actor, volume: Volume, image: Arc<Image>, now: Now) -> Self {
        let cx = Context {
            me,
            now,
            image: Arc::new(Image::new(image.cluster_id)),
            settings: Settings::default(),
            volume,
            links: BTreeMap::new(),
            feeds: BTreeMap::new(),
            outbox: Default::default(),
            move_throttle: Default::default(),
            requests: Default::default(),
            refusals: Default::default(),
            gates: Default::default(),
            ticking: BTreeSet::new(),
            active_since_ms: BTreeMap::new(),
            syncing_since_ms: None,
            draining: false,
            changes: Vec::new(),
            effects: Vec::new(),
        };
        let mut engine = Self {
            cx,
            replicas: BTreeMap::new(),
            topics: BTreeMap::new(),
            touched: BTreeSet::new(),
            early_offers: BTreeMap::new(),
            deleted: BTreeSet::new(),
            unconfirmed: Vec::new(),
            txn: Transactions::default(),
            retries: Vec::new(),
            retry_at_ms: 0,
            drain_until_ms: None,
            next_sync_ms: 0,
            next_tick_ms: 0,
            next_chores_ms: 0,
        };
        engine.apply_image(image);
        engine
    }

    /// Takes one input. Its effects come from the next [`flush`](Self::flush).
    pub fn handle(&mut self, input: Input, now: Now) {
        self.cx.now = now;
        match input {
            Input::Image(image) if image.sequence > self.cx.image.sequence => self.apply_image(image),
            Input::Image(_) => {}
            Input::Suspect { partition, offset } => self.cx.volume.suspect(log_id(partition), offset),
            Input::Write { writes, acks, timeout_ms, reply } => {
                self.write(writes, acks, timeout_ms, Asker::Client(reply, None));
            }
            Input::Trim { trims, timeout_ms, reply } => self.trim(trims, timeout_ms, reply),
            Input::DescribeProducers { partition, reply } => {
                let log = self.replicas.get(&partition).map(|replica| replica.local.log(&self.cx));
                let _ = reply.send(log.map(|log| log.producers()).unwrap_or_default());
            }
            Input::Transaction(input) => self.handle_transaction(input),
            Input::SessionUp { session, peer, direction } => self.session_up(session, peer, direction),
            Input::SessionDown { session } => self.session_down(session),
            Input::Received { session, messages } => {
                messages.into_iter().for_each(|message| self.receive(session, message));
            }
            Input::Synced(outcome) => self.synced(outcome),
            Input::ReadDone(ReadDone(Done::Located(done))) => self.read_done(done),
            Input::ReadDone(ReadDone(Done::Loaded(done))) => self.loaded(done),
            Input::ChoreDone(outcome) => match self.cx.volume.finish_chore(outcome) {
                Ok(logs) => self.touch(logs),
                Err(error) => self.cx.effects.push(Effect::Fail(error.to_string())),
            },
            Input::Refused(changes) => changes.into_iter().for_each(|change| self.refused(change)),
            Input::Drain => self.drain(),
        }
    }

    /// Ends a round of inputs: acts on them and on the time, and returns all effects since the last flush.
    pub fn flush(&mut self, now: Now) -> Vec<Effect> {
        self.cx.now = now;
        if now.monotonic_ms >= self.next_tick_ms {
            self.next_tick_ms = now.monotonic_ms + TICK_MS;
            self.touched.append(&mut self.cx.ticking);
            self.cx.requests.expire(now.monotonic_ms);
        }
        self.review_touched();
        while self.work_on_transactions() {
            self.review_touched();
        }
        self.push_queued();
        self.return_credit();
        self.finish_drain();
        self.confirm_deletions();
        let cx = &mut self.cx;
        if now.monotonic_ms >= self.next_sync_ms
            && let Some(job) = cx.volume.begin_sync()
        {
            cx.syncing_since_ms = Some(now.monotonic_ms);
            cx.effects.push(Effect::Sync(job));
        }
        let sends = std::mem::take(&mut cx.outbox.0).into_iter();
        cx.effects.extend(sends.map(|(session, messages)| Effect::Send { session, messages }));
        if now.monotonic_ms >= self.retry_at_ms {
            cx.changes.append(&mut self.retries);
        }
        if !cx.changes.is_empty() {
            cx.effects.push(Effect::Propose(std::mem::take(&mut cx.changes)));
        }
        if now.monotonic_ms >= self.next_chores_ms {
            self.next_chores_ms = now.monotonic_ms + CHORE_INTERVAL_MS;
            cx.refusals.expire(now.monotonic_ms);
        }
        cx.effects.extend(std::iter::from_fn(|| cx.volume.next_chore(now.wall_ms)).map(Effect::Chore));
        std::mem::take(&mut cx.effects)
    }

    /// When to flush again if no input comes.
    pub fn next_wake_ms(&self) -> u64 {
        let cx = &self.cx;
        let idle = cx.ticking.is_empty()
            && cx.requests.is_empty()
            && self.retries.is_empty()
            && self.next_sync_ms <= cx.now.monotonic_ms
            && self.drain_until_ms.is_none()
            && !cx.links.values().any(|link| link.is_throttling());
        let wake_ms = if idle { self.next_chores_ms } else { self.next_tick_ms.min(self.next_chores_ms) };
        wake_ms.min(self.txn.seats.next_wake_ms().unwrap_or(u64::MAX))
    }

    /// Syncs everything and leaves the token with which the next process vouches. No job may be out.
    pub fn close(self, token: Uuid) -> Result<(), taffrail_log::Error> {
        self.cx.volume.close(token)
    }

    fn review_touched(&mut self) {
        while let Some(id) = self.touched.pop_first() {
            if let Some(replica) = self.replicas.get_mut(&id) {
                replica.review(&mut self.cx);
                self.txn.seats.stir(id);
            }
        }
    }

    fn synced(&mut self, outcome: SyncOutcome) {
        self.cx.syncing_since_ms = None;
        match self.cx.volume.finish_sync(outcome) {
            Ok(logs) => self.touch(logs),
            Err(error) if error.is_recoverable() => {
                tracing::error!(%error, "cannot sync; trying again");
                self.next_sync_ms = self.cx.now.monotonic_ms + RETRY_MS;
            }
            Err(error) => self.cx.effects.push(Effect::Fail(error.to_string())),
        }
    }

    fn touch(&mut self, logs: Vec<LogId>) {
        self.touched.extend(logs.into_iter().map(partition_id));
    }

    pub(super) fn write(&mut self, writes: Vec<Write>, acks: Acks, timeout_ms: u64, asker: Asker) {
        let cx = &mut self.cx;
        let slots = cx.requests.open(writes.len(), cx.now.monotonic_ms.saturating_add(timeout_ms), asker);
        for (slot, Write { partition, batch, leader_epoch }) in slots.zip(writes) {
            match self.replicas.get_mut(&partition) {
                Some(Replica { local, role: Role::Leader(leader) })
                    if leader_epoch.is_none_or(|epoch| epoch == local.state.leader_epoch) =>
                {
                    leader.write(local, slot, batch, acks, cx);
                    self.touched.insert(partition);
                }
                _ => cx.refuse(slot, partition, &batch.header, not_led(&cx.image, partition)),
            }
        }
    }

    fn trim(&mut self, trims: Vec<Trim>, timeout_ms: u64, reply: Reply) {
        let cx = &mut self.cx;
        let slots =
            cx.requests.open(trims.len(), cx.now.monotonic_ms.saturating_add(timeout_ms), Asker::Client(reply, None));
        for (slot, Trim { partition, offset }) in slots.zip(trims) {
            if let Some(Replica { local, role: Role::Leader(leader) }) = self.replicas.get_mut(&partition) {
                leader.trim(local, slot, offset, cx);
                self.touched.insert(partition);
            } else {
                cx.requests.fail(slot, not_led(&cx.image, partition));
            }
        }
    }

    fn refused(&mut self, change: Change) {
        match change {
            Change::Isr { partition, based_on_epoch, .. }
            | Change::ConfirmSynced { partition, based_on_epoch }
            | Change::HandOver { partition, based_on_epoch, .. } => {
                if let Some(Replica { role: Role::Leader(leader), .. }) = self.replicas.get_mut(&partition) {
                    leader.proposal_refused(based_on_epoch, &self.cx);
                    self.touched.insert(partition);
                }
            }
            Change::ReportLogEnd { partition, .. } | Change::Disown(partition, _) => {
                if let Some(replica) = self.replicas.get_mut(&partition) {
                    replica.proposal_refused(&mut self.cx);
                }
            }
            Change::ConfirmDeletions(_) | Change::Stop => {
                self.retries.push(change);
                self.retry_at_ms = self.cx.now.monotonic_ms + RETRY_MS;
            }
        }
    }

    fn drain(&mut self) {
        self.cx.draining = true;
        self.drain_until_ms = Some(self.cx.now.monotonic_ms + DRAIN_MS);
        for replica in self.replicas.values_mut() {
            if let Role::Leader(leader) = &mut replica.role {
                leader.drain(&replica.local, &mut self.cx);
            }
        }
    }

    fn finish_drain(&mut self) {
        let Some(until_ms) = self.drain_until_ms else { return };
        let drained = |replica: &Replica| match &replica.role {
            Role::Leader(leader) => leader.handover.is_none() || leader.is_drained(&replica.local, &self.cx),
            _ => true,
        };
        if until_ms <= self.cx.now.monotonic_ms || self.replicas.values().all(drained) {
            self.drain_until_ms = None;
            self.cx.changes.push(Change::Stop);
        }
    }
}

pub(super) fn not_led(image: &Image, partition: PartitionId) -> ErrorCode {
    match image.partition(partition) {
        Some(_) => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    }
}
