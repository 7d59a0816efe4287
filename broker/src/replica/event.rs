//! What goes into the engine, and what comes out.

use std::sync::Arc;

use taffrail_log::{Chore, ChoreOutcome, LogReader, ProducerInfo, ReadError, Slice, SyncJob, SyncOutcome, Wait};
use taffrail_metadata::proposals::Actor;
use taffrail_metadata::{BrokerId, Image, PartitionId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Batch;
use tokio::sync::oneshot;

use super::txn::{Load, Loaded};
use super::{Change, Hosted, Message, TxnInput, push};

/// Names one connection between two brokers. Never reused.
pub type SessionId = u64;

/// Receives one outcome for each write or trim of a request, in their order.
pub type Reply = oneshot::Sender<Vec<Outcome>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// We dialled: it carries the partitions that we lead.
    Outbound,
    Inbound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

#[derive(Debug)]
pub struct Write {
    /// The nil topic id stands for a topic that this broker has not heard of.
    pub partition: PartitionId,
    /// Validated already.
    pub batch: Batch,
    /// Set by a coordinator, whose state is good for one leader epoch only.
    pub leader_epoch: Option<i32>,
}

/// Deletes the records below an offset. `None` is the high watermark.
#[derive(Clone, Copy, Debug)]
pub struct Trim {
    pub partition: PartitionId,
    pub offset: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub error: ErrorCode,
    pub base_offset: i64,
    pub log_append_time_ms: i64,
    pub log_start_offset: i64,
}

impl Outcome {
    pub fn failed(error: ErrorCode) -> Self {
        Self { error, base_offset: -1, log_append_time_ms: -1, log_start_offset: -1 }
    }
}

pub enum Input {
    Image(Arc<Image>),
    /// A read from this offset has failed, so the scrub should look there next.
    Suspect {
        partition: PartitionId,
        offset: i64,
    },
    Write {
        writes: Vec<Write>,
        acks: Acks,
        timeout_ms: u64,
        reply: Reply,
    },
    Trim {
        trims: Vec<Trim>,
        timeout_ms: u64,
        reply: Reply,
    },
    DescribeProducers {
        partition: PartitionId,
        reply: oneshot::Sender<Vec<ProducerInfo>>,
    },
    Transaction(TxnInput),
    SessionUp {
        session: SessionId,
        peer: Actor,
        direction: Direction,
    },
    SessionDown {
        session: SessionId,
    },
    Received {
        session: SessionId,
        messages: Vec<Message>,
    },
    Synced(SyncOutcome),
    ReadDone(ReadDone),
    ChoreDone(ChoreOutcome),
    /// These changes did not land and never will. One that landed shows in the image instead.
    Refused(Vec<Change>),
    /// The broker is stopping: finish the writes under way, then hand over.
    Drain,
}

pub enum Effect {
    /// The image that the engine now acts on, and where to read each partition.
    Publish(Arc<Hosted>),
    Send {
        session: SessionId,
        messages: Vec<Message>,
    },
    HangUp(SessionId),
    Sync(SyncJob),
    Read(ReadJob),
    Chore(Chore),
    Propose(Vec<Change>),
    /// The volume can no longer be believed. The process must end without a clean shutdown.
    Fail(String),
}

/// A read that may wait for the disk.
pub struct ReadJob(pub(super) Job);

pub struct ReadDone(pub(super) Done);

pub(super) enum Job {
    Locate(Locate),
    Load(Load),
}

pub(super) enum Done {
    Located(Located),
    Loaded(Loaded),
}

/// Finds the next records for a follower.
pub(super) struct Locate {
    pub(super) target: ReadTarget,
    pub(super) reader: LogReader,
    pub(super) below_offset: i64,
    pub(super) max_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ReadTarget {
    pub partition: PartitionId,
    pub follower: BrokerId,
    pub session: SessionId,
    pub leader_epoch: i32,
    pub from_offset: i64,
}

pub(super) struct Located {
    pub(super) target: ReadTarget,
    pub(super) found: Result<Option<Slice>, ReadError>,
}

impl ReadJob {
    pub fn run(self) -> ReadDone {
        ReadDone(match self.0 {
            Job::Locate(job) => Done::Located(job.run()),
            Job::Load(load) => Done::Loaded(load.run()),
        })
    }
}

impl Locate {
    fn run(self) -> Located {
        // An unreadable sector must show here, for one partition. In the session it would end all their streams.
        let warm = |slice: Slice| slice.warm().map(|()| slice);
        let found = push::locate(&self, Wait::Block).and_then(|slice| Ok(slice.map(warm).transpose()?));
        Located { target: self.target, found }
    }
}
