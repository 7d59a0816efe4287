//! How async code talks to the engine.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};

use anyhow::Context as _;
use taffrail_log::{ProducerInfo, Volume};
use taffrail_metadata::PartitionId;
use taffrail_metadata::proposals::Actor;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Marker;
use taffrail_store::Metadata;
use taffrail_txn::{Producer, Request, Response};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{Mutex, MutexGuard, Semaphore, oneshot, watch};
use uuid::Uuid;

use super::runner::{Command, Runner, Shared, run_syncs};
use super::stopwatch::Stopwatch;
use super::{
    Acks, Claim, Direction, Effect, Engine, GroupMarker, Hosted, Input, Outcome, SessionId, Trim, TxnInput, Write,
};
use crate::clock;
use crate::metrics::Events;
use crate::peer::Outlet;

/// Bytes of requests that may wait to be appended. Beyond them, connections stop reading.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// What a request counts for at least, so that tiny ones cannot queue without bound.
const MIN_REQUEST_BYTES: usize = 1 << 10;

#[derive(Clone)]
pub struct EngineHandle {
    shared: Arc<Shared>,
    room: Arc<Semaphore>,
    hosted: watch::Receiver<Arc<Hosted>>,
    group_markers: Arc<Mutex<UnboundedReceiver<GroupMarker>>>,
}

impl EngineHandle {
    /// Starts the engine on the current image. The caller feeds it the later ones.
    pub(crate) fn start(me: Actor, volume: Volume, metadata: Metadata, events: &Events) -> anyhow::Result<Self> {
        let mut engine = Engine::new(me, volume, metadata.image(), clock::now());
        let effects = engine.flush(clock::now());
        let first = effects.iter().find_map(|effect| match effect {
            Effect::Publish(hosted) => Some(hosted.clone()),
            _ => None,
        });
        let first = first.with_context(|| format!("another process has registered as broker {}", me.id))?;
        let ((publisher, hosted), (commands, queue), (syncs, jobs)) =
            (watch::channel(first), mpsc::channel(), mpsc::channel());
        let (writing, syncing, closing, is_disk_full, busy_rounds, failure) = Default::default();
        let shared = Arc::new(Shared { commands, writing, syncing, closing, is_disk_full, busy_rounds, failure });
        let (group_markers, for_groups) = unbounded_channel();
        let mut runner = Runner {
            me,
            engine,
            shared: shared.clone(),
            metadata,
            runtime: tokio::runtime::Handle::current(),
            hosted: publisher,
            syncs,
            outlets: BTreeMap::new(),
            group_markers,
            jobs_out: 0,
            stopwatch: Stopwatch::new(events.replication_seconds.clone()),
        };
        let (for_syncs, sync_seconds) = (shared.clone(), events.sync_seconds.clone());
        std::thread::Builder::new().name("sync".into()).spawn(move || run_syncs(&jobs, &for_syncs, &sync_seconds))?;
        std::thread::Builder::new().name("engine".into()).spawn(move || {
            if runner.carry_out(effects).is_continue() {
                runner.run(&queue);
            }
        })?;
        Ok(Self {
            shared,
            room: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)),
            hosted,
            group_markers: Arc::new(for_groups.into()),
        })
    }

    pub fn hosted(&self) -> Arc<Hosted> {
        self.hosted.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Hosted>> {
        self.hosted.clone()
    }

    pub fn send(&self, input: Input) {
        self.shared.send(input);
    }

    pub fn session_up(&self, session: SessionId, peer: Actor, direction: Direction, outlet: Outlet) {
        let _ = self.shared.commands.send(Command::SessionUp { session, peer, direction, outlet });
    }

    /// Waits for room and queues the writes, which fixes their order. The returned future waits for their outcomes.
    pub async fn write(
        &self,
        writes: Vec<Write>,
        claim: Option<Claim>,
        size_bytes: usize,
        acks: Acks,
        timeout_ms: u64,
    ) -> impl Future<Output = Vec<Outcome>> + Send + use<> {
        let counted = size_bytes.clamp(MIN_REQUEST_BYTES, MAX_QUEUED_BYTES) as u32;
        let permit = self.room.clone().acquire_many_owned(counted).await.ok();
        let (count, (reply, outcomes)) = (writes.len(), oneshot::channel());
        let input = match claim {
            None => Input::Write { writes, acks, timeout_ms, reply },
            Some(claim) => Input::Transaction(TxnInput::Write { claim, writes, acks, timeout_ms, reply }),
        };
        let _ = self.shared.commands.send(Command::Input(input, permit));
        or_unknown(outcomes, count)
    }

    pub async fn trim(&self, trims: Vec<Trim>, timeout_ms: u64) -> Vec<Outcome> {
        let (count, (reply, outcomes)) = (trims.len(), oneshot::channel());
        self.send(Input::Trim { trims, timeout_ms, reply });
        or_unknown(outcomes, count).await
    }

    pub async fn describe_producers(&self, partition: PartitionId) -> Option<Vec<ProducerInfo>> {
        let (reply, producers) = oneshot::channel();
        self.send(Input::DescribeProducers { partition, reply });
        producers.await.ok()
    }

    /// Queues a request for the coordinator of a partition of `__transaction_state`. The future waits for the answer.
    pub fn ask_coordinator(&self, index: i32, request: Request) -> impl Future<Output = Response> + Send + use<> {
        let (reply, response) = oneshot::channel();
        self.send(Input::Transaction(TxnInput::Call { index, request, reply }));
        async { response.await.unwrap_or(Err(ErrorCode::NOT_COORDINATOR)) }
    }

    pub async fn enlist(&self, claim: Claim, producer: Producer, partition: PartitionId, timeout_ms: u64) -> ErrorCode {
        let (reply, outcomes) = oneshot::channel();
        self.send(Input::Transaction(TxnInput::Enlist { claim, producer, partition, timeout_ms, reply }));
        or_unknown(outcomes, 1).await[0].error
    }

    pub async fn abort(&self, marker: Marker, partitions: Vec<PartitionId>) -> Vec<Outcome> {
        let (count, (reply, outcomes)) = (partitions.len(), oneshot::channel());
        self.send(Input::Transaction(TxnInput::Abort { marker, partitions, reply }));
        or_unknown(outcomes, count).await
    }

    /// For the one task that takes them to the group coordinators.
    pub async fn group_markers(&self) -> MutexGuard<'_, UnboundedReceiver<GroupMarker>> {
        self.group_markers.lock().await
    }

    /// How long the disk has kept a write or a sync waiting, so far.
    pub fn stalled_ms(&self) -> u64 {
        self.shared.writing.for_ms().max(self.shared.syncing.for_ms())
    }

    pub fn is_disk_full(&self) -> bool {
        self.shared.is_disk_full.load(Ordering::Relaxed)
    }

    /// While this stays the same, no partition has changed.
    pub fn busy_rounds(&self) -> u64 {
        self.shared.busy_rounds.load(Ordering::Relaxed)
    }

    /// Resolves, with the reason, if the engine stops by itself.
    pub async fn failed(&self) -> String {
        let mut failure = self.shared.failure.subscribe();
        let reason = failure.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        reason.unwrap_or_default()
    }

    /// Stops the engine, syncs everything, and leaves `token` on the volume.
    pub async fn close(&self, token: Uuid) -> anyhow::Result<()> {
        let (done, closed) = oneshot::channel();
        let _ = self.shared.commands.send(Command::Close { token, done });
        Ok(closed.await.context("the engine had stopped already")??)
    }
}

/// An engine that stops leaves the outcome open.
async fn or_unknown(outcomes: oneshot::Receiver<Vec<Outcome>>, count: usize) -> Vec<Outcome> {
    outcomes.await.unwrap_or_else(|_| vec![Outcome::failed(ErrorCode::REQUEST_TIMED_OUT); count])
}
