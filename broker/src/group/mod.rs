//! Runs a group coordinator for each partition of `__consumer_offsets` that this broker leads.
//!
//! A request goes to its coordinator on the connection's own task, under a lock, which keeps a connection's commits
//! in order. The partition's task does the rest: it loads, appends, and keeps the time.

mod lead;
mod load;
mod serving;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::RwLock;
use taffrail_group::{Call, Caller, GroupSummary, Marked, Request, Response, partition_for};
use taffrail_metadata::{BrokerId, Image, OFFSETS_TOPIC, PartitionId};
use taffrail_protocol::ErrorCode;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tracing::Instrument;

use self::serving::Slot;
use crate::broker::Broker;
use crate::replica::{GroupMarker, Hosted, Input, TxnInput};

/// Partitions that are read from disk at the same time.
const MAX_LOADS: usize = 4;

pub struct Groups {
    /// By partition index: those that have a task.
    slots: RwLock<BTreeMap<i32, Arc<Slot>>>,
    loads: Semaphore,
}

impl Default for Groups {
    fn default() -> Self {
        Self { slots: RwLock::default(), loads: Semaphore::new(MAX_LOADS) }
    }
}

impl Groups {
    /// Those that `image` gives to this broker, as far as they are loaded.
    pub fn summaries(&self, image: &Image, me: BrokerId) -> Vec<GroupSummary> {
        let slots = led_partitions(image, me).filter_map(|id| self.slots.read().get(&id.index).cloned());
        slots.flat_map(|slot| slot.summaries()).collect()
    }
}

/// The partition that holds a group, once the topic exists.
pub fn partition_of(image: &Image, group_id: &str) -> Option<PartitionId> {
    let topic = image.topic_named(OFFSETS_TOPIC)?;
    Some(PartitionId { topic: topic.id, index: partition_for(group_id, topic.partitions.len()) })
}

pub fn led_partitions(image: &Image, broker: BrokerId) -> impl Iterator<Item = PartitionId> {
    let all = image.topic_named(OFFSETS_TOPIC).into_iter().flat_map(|topic| topic.partitions_by_id());
    all.filter(move |(_, partition)| partition.leader == Some(broker)).map(|(id, _)| id)
}

/// Hands a request to its group's coordinator at once. The future only waits for the answer.
pub fn ask<C: Call>(broker: &Broker, request: C, caller: Caller<'_>) -> impl Future<Output = C::Answer> + use<C> {
    let (request, hosted) = (request.into(), broker.hosted());
    let partition = partition_of(&hosted.image, request.group_id());
    answer::<C>(submit(broker, &hosted, partition, request, caller))
}

/// The same for a request to one partition's coordinator.
pub fn ask_partition<C: Call>(
    broker: &Broker,
    partition: PartitionId,
    request: C,
    caller: Caller<'_>,
) -> impl Future<Output = C::Answer> + use<C> {
    answer::<C>(submit(broker, &broker.hosted(), Some(partition), request.into(), caller))
}

async fn answer<C: Call>(response: oneshot::Receiver<Response>) -> C::Answer {
    match response.await.map(C::Answer::try_from) {
        Ok(Ok(answer)) => answer,
        // A coordinator answers each request in kind, unless the broker stops, which ends the connection too.
        _ => std::future::pending().await,
    }
}

fn submit(
    broker: &Broker,
    hosted: &Hosted,
    partition: Option<PartitionId>,
    request: Request,
    caller: Caller<'_>,
) -> oneshot::Receiver<Response> {
    let (reply, response) = oneshot::channel();
    let found = partition.and_then(|id| Some((id, leader_epoch(hosted, id, broker.me.id)?)));
    let slot = found.ok_or(ErrorCode::NOT_COORDINATOR).and_then(|(id, leader_epoch)| {
        // The write would be refused anyway, and that would cost a reload.
        if always_writes(&request) && !takes_writes(hosted, id) {
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        let slot = broker.groups.slots.read().get(&id.index).cloned();
        Ok((slot.ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)?, leader_epoch))
    });
    match slot {
        Ok((slot, leader_epoch)) => slot.submit(&hosted.image, leader_epoch, request, caller, reply),
        Err(error) => _ = reply.send(request.refuse(error)),
    }
    response
}

/// The partition's leader epoch, if `broker` leads it.
fn leader_epoch(hosted: &Hosted, id: PartitionId, broker: BrokerId) -> Option<i32> {
    hosted.image.partition(id).filter(|partition| partition.leader == Some(broker)).map(|led| led.leader_epoch)
}

fn takes_writes(hosted: &Hosted, id: PartitionId) -> bool {
    let configured = hosted.topics.get(&id.topic).and_then(|topic| topic.config.configured_min_isr);
    hosted.image.partition(id).is_some_and(|partition| partition.isr.len() >= partition.min_isr(configured))
}

fn always_writes(request: &Request) -> bool {
    match request {
        Request::Join(_) | Request::CommitOffsets(_) | Request::DeleteOffsets(_) | Request::Delete(_) => true,
        Request::CommitInTransaction(_) => true,
        Request::ConsumerHeartbeat(request) => request.member_epoch <= 0,
        _ => false,
    }
}

/// Hands a marker to its coordinator at once. The future tells the engine what came of it.
fn mark(broker: &Broker, order: GroupMarker) -> impl Future<Output = ()> + use<> {
    let (reply, response) = oneshot::channel();
    let (hosted, slot) = (broker.hosted(), broker.groups.slots.read().get(&order.partition.index).cloned());
    if let Some(slot) = slot.filter(|_| takes_writes(&hosted, order.partition)) {
        let caller = Caller { version: 0, client_id: "", host: Ipv4Addr::UNSPECIFIED.into() };
        slot.submit(&hosted.image, order.leader_epoch, order.marker.into(), caller, reply);
    }
    let engine = broker.engine.clone();
    async move {
        let error = match response.await {
            Ok(Response::Mark(Marked(error))) => error,
            _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        };
        engine.send(Input::Transaction(TxnInput::GroupsMarked(order, error)));
    }
}

async fn pass_markers(broker: &Broker) {
    let (mut orders, mut marking) = (broker.engine.group_markers().await, JoinSet::new());
    loop {
        tokio::select! {
            Some(order) = orders.recv() => drop(marking.spawn(mark(broker, order))),
            Some(_) = marking.join_next() => {}
            else => return,
        }
    }
}

pub async fn run(broker: Arc<Broker>) {
    tokio::join!(keep_tasks(broker.clone()), pass_markers(&broker));
}

/// Keeps one task for each partition that this broker leads.
async fn keep_tasks(broker: Arc<Broker>) {
    let (mut hosted, mut tasks) = (broker.engine.subscribe(), JoinSet::new());
    loop {
        let image = hosted.borrow_and_update().image.clone();
        for id in led_partitions(&image, broker.me.id) {
            broker.groups.slots.write().entry(id.index).or_insert_with(|| {
                let slot = Arc::<Slot>::default();
                tasks.spawn(lead::lead(broker.clone(), id, slot.clone()).in_current_span());
                slot
            });
        }
        tokio::select! {
            changed = hosted.changed() => if changed.is_err() {
                return;
            },
            Some(Ok(ended)) = tasks.join_next() => drop(broker.groups.slots.write().remove(&ended.index)),
        }
    }
}
