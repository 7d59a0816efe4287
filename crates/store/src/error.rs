use std::io;
use std::path::PathBuf;

use taffrail_metadata::{Refusal, uuid_text};
use uuid::Uuid;

use crate::{ChunkName, FormatError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The object is not at the expected version, so the write cannot land from now on. An HTTP client that repeats
    /// requests may conflict with its own first try: read the object to see whose write it holds.
    #[error("the object was changed by another writer")]
    Conflict,
    /// The call had no effect, and never will.
    #[error("{0}")]
    Failed(String),
    /// A write may have landed, or may still land (rule 2).
    #[error("{0}")]
    Unknown(String),
}

/// Why this process must not go on with the metadata (rule 4). It needs a person.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("the store has no metadata head: the cluster has not been created")]
    NoCluster,
    #[error(
        "the metadata head of cluster {} is missing from the store; nothing was deleted or written",
        uuid_text(*.cluster)
    )]
    HeadMissing { cluster: Uuid },
    #[error(
        "the store holds cluster {}, but this volume or process belongs to cluster {}",
        uuid_text(*.found), uuid_text(*.own)
    )]
    OtherCluster { found: Uuid, own: Uuid },
    #[error(
        "the metadata head (sequence {head}) lacks changes already seen here (sequence {seen}), \
         as after a restore of the store; nothing was deleted or written"
    )]
    Behind { head: u64, seen: u64 },
    #[error("the metadata cannot be read: {0}")]
    Unreadable(#[from] FormatError),
    #[error("the metadata head names chunk {0}, which is missing from the store")]
    ChunkMissing(ChunkName),
    #[error("the local copy of the metadata cannot be read: {0}")]
    CopyUnreadable(String),
    #[error("the metadata head was restored while this broker ran, so it must start again")]
    Restored,
    /// Unlike the others it needs no person: the broker sets its logs and its copy aside, and starts again.
    #[error("the local copy of the metadata (sequence {seen}) is of a history that a restore gave up")]
    Forked { seen: u64 },
}

impl Halt {
    /// Whether restoring the head from the brokers' copies is the remedy.
    pub fn is_loss(&self) -> bool {
        matches!(
            self,
            Self::NoCluster
                | Self::HeadMissing { .. }
                | Self::Behind { .. }
                | Self::ChunkMissing(_)
                | Self::Unreadable(FormatError::Damaged { .. })
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// Worth trying again.
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Halted(#[from] Halt),
}

impl From<FormatError> for ReadError {
    fn from(error: FormatError) -> Self {
        Self::Halted(error.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposeError {
    #[error(transparent)]
    Refused(Refusal),
    /// The queue is full. The proposal was never run.
    #[error("too many metadata changes are waiting")]
    Busy,
    /// Says nothing of whether the change was made.
    #[error(transparent)]
    Halted(Halt),
    #[error("the change may or may not have been made: another process writes under this one's name")]
    Unknown,
}

/// A peer's bundle was not taken. Nothing else follows from it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot take the peer's metadata: {0}")]
pub struct AdoptError(pub String);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0:?} is not empty and is not a Taffrail store")]
    Foreign(PathBuf),
    #[error("{path:?} is a store of version {version:?}, and this build reads only version 1")]
    UnknownVersion { path: PathBuf, version: String },
    #[error("cannot open {path:?}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("cannot set up the Kubernetes client: {0}")]
    Kubernetes(String),
}
