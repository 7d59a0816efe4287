//! The live image of one process, and its way to change it.

mod follower;
mod published;
mod writer;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::Bytes;
use taffrail_metadata::{BrokerId, Image, Record, Refusal};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::Instant;

use self::published::Published;
use self::writer::{Proposal, Writer};
use crate::task::Task;
use crate::{AdoptError, Halt, LocalCopy, ProposeError, ReadError, Store};

/// Beyond these and the batch being written, a proposal is refused as [`ProposeError::Busy`].
pub const MAX_QUEUED_PROPOSALS: usize = 4096;
const MAX_QUEUED_REFRESHES: usize = 64;
const MAX_QUEUED_BUNDLES: usize = 2;

type Reply<E> = oneshot::Sender<Result<Arc<Image>, E>>;

/// The name under which a broker writes.
pub fn broker_writer(broker: BrokerId) -> String {
    format!("broker-{broker}")
}

pub struct Options {
    /// The name under which swaps are stamped, such as `broker-0`. The image keeps every name, so use a stable one.
    pub writer: String,
    pub local_copy: Option<Arc<dyn LocalCopy>>,
    /// For nonces and jitter. It must differ between processes, and between runs of one: random, unless simulated.
    pub seed: u64,
}

/// Totals since the start.
#[derive(Debug, Default)]
pub struct Counters {
    /// Swaps with records that landed.
    pub swaps: AtomicU64,
    /// Swaps that another writer came before.
    pub conflicts: AtomicU64,
    /// Reads and writes of the head, the chunks or the local copy that failed or timed out.
    pub failures: AtomicU64,
    /// Landed swaps that carried a new snapshot.
    pub snapshots: AtomicU64,
    /// Swaps that were sent, and the time until each was answered or given up.
    pub attempts: AtomicU64,
    pub attempts_us: AtomicU64,
    /// Among the records of landed swaps. A broker that fences itself, as it stops, does not count.
    pub fences: AtomicU64,
    pub unclean_elections: AtomicU64,
}

/// A handle on the cluster image. The background task ends with the last clone, or on a [`Halt`].
#[derive(Clone)]
pub struct Metadata(Arc<Handle>);

struct Handle {
    published: Arc<Published>,
    proposals: mpsc::Sender<Proposal>,
    refreshes: mpsc::Sender<Reply<ReadError>>,
    bundles: mpsc::Sender<(Bytes, Reply<AdoptError>)>,
    started: Instant,
    _task: Task,
}

impl Metadata {
    /// Reads the head, checks it against the local copy, and saves it there. Waits for as long as the store is down.
    pub async fn start(store: Arc<dyn Store>, options: Options) -> Result<Self, Halt> {
        let mut seeds = fastrand::Rng::with_seed(options.seed);
        let published = Arc::new(Published::start(store, &options.writer, options.local_copy, seeds.u64(..)).await?);
        let (proposals, queued_proposals) = mpsc::channel(MAX_QUEUED_PROPOSALS);
        let (refreshes, queued_refreshes) = mpsc::channel(MAX_QUEUED_REFRESHES);
        let (bundles, queued_bundles) = mpsc::channel(MAX_QUEUED_BUNDLES);
        let shared = published.clone();
        // Separate loops, so that a call that hangs in one holds up none of the others.
        let task = Task::spawn(async move {
            let snapshot_taken = Notify::new();
            let writer = Writer::new(&shared, options.writer, &snapshot_taken, seeds.fork());
            tokio::select! {
                biased;
                () = shared.until_halted(follower::follow(&shared, queued_refreshes, seeds.u64(..))) => {}
                () = shared.until_halted(follower::adopt_bundles(&shared, queued_bundles)) => {}
                () = shared.until_halted(writer.run(queued_proposals)) => {}
                () = shared.until_halted(writer::delete_old_chunks(&shared, &snapshot_taken)) => {}
            }
        });
        Ok(Self(Arc::new(Handle { published, proposals, refreshes, bundles, started: Instant::now(), _task: task })))
    }

    pub fn image(&self) -> Arc<Image> {
        self.0.published.image()
    }

    /// Images only move forward, and each is in the local copy before it appears here (rule 4).
    pub fn subscribe(&self) -> watch::Receiver<Arc<Image>> {
        self.0.published.subscribe()
    }

    /// Queues `proposal` at once, behind those of earlier calls, and resolves to a published image with its records.
    ///
    /// The proposal may run several times, and only its last run counts. The future waits through any outage until
    /// the outcome is certain (rule 2). Dropping it stops further runs, but a swap under way may still land.
    pub fn propose<P>(&self, proposal: P) -> impl Future<Output = Result<Arc<Image>, ProposeError>> + Send + use<P>
    where
        P: FnMut(&Image) -> Result<Vec<Record>, Refusal> + Send + 'static,
    {
        let (reply, outcome) = oneshot::channel();
        let queued = self.0.proposals.try_send(Proposal { run: Box::new(proposal), reply });
        let busy = matches!(queued, Err(TrySendError::Full(_)));
        let metadata = self.clone();
        async move {
            if busy {
                return Err(ProposeError::Busy);
            }
            metadata.answer(outcome).await.map_err(ProposeError::Halted)?
        }
    }

    /// One direct read: the image holds every swap that landed before the call.
    pub async fn refresh(&self) -> Result<Arc<Image>, ReadError> {
        let (reply, outcome) = oneshot::channel();
        drop(self.0.refreshes.send(reply).await);
        self.answer(outcome).await?
    }

    /// The current head with its chunks, for a peer that lags (rule 12).
    pub fn bundle(&self) -> Bytes {
        self.0.published.latest().revision.bundle.encode()
    }

    /// Takes a peer's [`Self::bundle`] if it is newer, without the store. Resolves to the current image.
    pub async fn adopt(&self, bundle: Bytes) -> Result<Arc<Image>, AdoptError> {
        let (reply, outcome) = oneshot::channel();
        drop(self.0.bundles.send((bundle, reply)).await);
        self.answer(outcome).await.map_err(|halt| AdoptError(halt.to_string()))?
    }

    /// Resolves once the store is found to have lost what this process has seen, or cannot be understood.
    pub fn halted(&self) -> impl Future<Output = Halt> + Send + use<> {
        let published = self.0.published.clone();
        async move { published.halted().await }
    }

    /// When the store last answered a call, those for Leases included.
    pub fn last_contact(&self) -> Instant {
        self.0.published.store.contact().last_answer().unwrap_or(self.0.started)
    }

    /// For how long saving the local copy has failed or hung. The image stands still meanwhile.
    pub fn stalled_for(&self) -> Duration {
        self.0.published.stalled_for()
    }

    pub fn counters(&self) -> &Counters {
        &self.0.published.counters
    }

    /// The task drops a request unanswered only when it halts.
    async fn answer<T>(&self, outcome: oneshot::Receiver<T>) -> Result<T, Halt> {
        match outcome.await {
            Ok(answer) => Ok(answer),
            Err(_) => Err(self.halted().await),
        }
    }
}
