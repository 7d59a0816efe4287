//! What a leader and its followers say to each other. The variants are on the wire by position: only append.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use taffrail_log::Slice;
use taffrail_metadata::PartitionId;
use taffrail_protocol::batch::Batch;

use super::TxnMessage;

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The leader describes its log, so that the follower can cut its own back to where they agree (rule 15).
    Offer(Offer),
    /// The follower's log is a prefix of the leader's now.
    Joined {
        partition: PartitionId,
        leader_epoch: i32,
        progress: Progress,
    },
    /// Records, or with an empty payload only new marks.
    Append(Append),
    Ack {
        partition: PartitionId,
        leader_epoch: i32,
        progress: Progress,
    },
    /// The follower could not append, and ignores the stream until the next offer.
    Rejoin {
        partition: PartitionId,
        leader_epoch: i32,
    },
    /// What the leader sent from this offset was damaged, probably in its own file.
    BadChecksum {
        partition: PartitionId,
        from_offset: i64,
    },
    /// The follower is done with this many payload bytes, so the window has room for them again.
    Credit {
        bytes: u64,
    },
    /// Between any two brokers, whether or not they share a partition.
    Transaction(TxnMessage),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    pub partition: PartitionId,
    pub leader_epoch: i32,
    /// A follower whose image is older keeps the offer until it has caught up.
    pub image_sequence: u64,
    pub start_offset: i64,
    pub end_offset: i64,
    /// See [`Marks::purged_below`].
    pub purged_below: i64,
    /// Each leader epoch that has records, with its first offset, oldest first.
    pub epochs: Vec<(i32, i64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Append {
    pub partition: PartitionId,
    pub leader_epoch: i32,
    /// Where the follower's log must end.
    pub from_offset: i64,
    pub marks: Marks,
    /// Follows the message on the wire.
    #[serde(skip)]
    pub payload: Payload,
}

/// What a leader has decided about its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub high_watermark: i64,
    pub start_offset: i64,
    /// Every replica, in sync or not, has synced the tombstones below this. Removing one that a replica has yet to
    /// see would leave that replica with the deleted value for good.
    pub tombstone_bound: i64,
    /// The leader may lack tombstones below this. The bound does not help a replica that has gone back in time, or
    /// that came after them.
    pub purged_below: i64,
}

/// How much of a partition one replica holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub start_offset: i64,
    pub synced_offset: i64,
    pub end_offset: i64,
}

#[derive(Debug)]
pub enum Payload {
    Batches(Vec<Batch>),
    /// On the leader only: leaves by `sendfile`.
    File(Slice),
    /// On the follower only: bytes that failed their checksum.
    Corrupt {
        bytes: usize,
    },
}

impl Default for Payload {
    fn default() -> Self {
        Self::Batches(Vec::new())
    }
}

impl Payload {
    /// Checked as it arrives, so that a follower stores nothing that was damaged on the leader or on the way.
    pub fn checked(bytes: Bytes) -> Self {
        let corrupt = Self::Corrupt { bytes: bytes.len() };
        let batches = Batch::split(bytes).map(|batch| batch.and_then(|batch| batch.verify_crc().map(|()| batch)));
        batches.collect::<Result<_, _>>().map_or(corrupt, Self::Batches)
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Batches(batches) => batches.iter().map(Batch::size_bytes).sum(),
            Self::File(slice) => slice.len,
            Self::Corrupt { bytes } => *bytes,
        }
    }
}
