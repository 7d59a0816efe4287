use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use taffrail_metadata::{FORMAT_LEVEL, Image, Swap};
use uuid::Uuid;

use super::frame::Frame;
use super::{FormatError, Restoration};
use crate::ChunkName;

const HEAD: Frame = Frame { what: "head", magic: *b"TFHD", limit_bytes: 1 << 20 };
const SNAPSHOT: Frame = Frame { what: "snapshot", magic: *b"TFSN", limit_bytes: SNAPSHOT_LIMIT_BYTES };
/// Unit tests reach a smaller one, which takes them no minutes.
const SNAPSHOT_LIMIT_BYTES: usize = if cfg!(test) { 2 << 20 } else { 256 << 20 };

/// A head that would be stored larger than this takes a snapshot first.
const SNAPSHOT_AT_BYTES: usize = 32 << 10;
/// 342 KiB in base64, against etcd's limit of 1.5 MiB.
const CHUNK_BYTES: usize = 256 << 10;

pub type Chunks = BTreeMap<ChunkName, Bytes>;

/// A snapshot's description, and the swaps since.
///
/// Payload, compressed: a [`Header`] as one line of JSON, then one line for each [`Swap`].
#[derive(Clone)]
pub struct Head {
    pub cluster_id: Uuid,
    pub format_level: u16,
    pub snapshot: Snapshot,
    pub restored: Option<Arc<Restoration>>,
    swaps: Vec<Line>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format_level: u16,
    cluster_id: Uuid,
    sequence: u64,
    snapshot: Snapshot,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restored: Option<Arc<Restoration>>,
}

/// Kept as text, so that a watcher parses only the swaps that are new to it.
#[derive(Clone)]
struct Line {
    json: Bytes,
    history: u64,
}

/// An image as JSON, compressed, framed and cut into chunks. Sequence 0 is the empty image, and has no chunks.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub sequence: u64,
    format_level: u16,
    history: u64,
    chunks: Vec<ChunkEntry>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct ChunkEntry {
    nonce: u64,
    crc32c: u32,
}

impl Head {
    pub fn empty(cluster_id: Uuid) -> Self {
        let snapshot = Snapshot { sequence: 0, format_level: FORMAT_LEVEL, history: 0, chunks: Vec::new() };
        Self { cluster_id, format_level: FORMAT_LEVEL, snapshot, restored: None, swaps: Vec::new() }
    }

    pub fn sequence(&self) -> u64 {
        self.snapshot.sequence + self.swaps.len() as u64
    }

    /// The sequence of the latest restore, or 0.
    pub fn restored_at(&self) -> u64 {
        self.restored.as_ref().map_or(0, |restored| restored.sequence)
    }

    /// A checksum over every swap since the cluster was created. It tells two histories apart after a restore.
    pub fn history(&self) -> u64 {
        self.swaps.last().map_or(self.snapshot.history, |line| line.history)
    }

    /// [`Self::history`] as it was at `sequence`, if that lies between the snapshot and now.
    pub fn history_at(&self, sequence: u64) -> Option<u64> {
        match sequence.checked_sub(self.snapshot.sequence)? {
            0 => Some(self.snapshot.history),
            count => Some(self.swaps.get(usize::try_from(count - 1).ok()?)?.history),
        }
    }

    pub fn push(&mut self, swap: &Swap) -> Result<(), FormatError> {
        self.push_line(serde_json::to_vec(swap).map_err(|cause| HEAD.damaged(cause))?.into());
        Ok(())
    }

    fn push_line(&mut self, json: Bytes) {
        let link = [self.history().to_be_bytes(), crc_fast::crc64_nvme(&json).to_be_bytes()];
        self.swaps.push(Line { history: crc_fast::crc64_nvme(link.as_flattened()), json });
    }

    /// Applies the swaps that `image` lacks. It must be this head's snapshot, or an image of this history since.
    pub fn replay(&self, image: &mut Image) -> Result<(), FormatError> {
        let applied = image.sequence.saturating_sub(self.snapshot.sequence) as usize;
        for line in self.swaps.iter().skip(applied) {
            let swap = serde_json::from_slice(&line.json).map_err(|cause| FormatError::UnknownRecord {
                sequence: image.sequence + 1,
                cause: cause.to_string(),
            })?;
            image.commit(&swap);
        }
        Ok(())
    }

    /// Replaces the swaps by a snapshot of `image`, which must be what they lead to. Returns its chunks.
    pub fn take_snapshot(&mut self, image: &Image, nonces: &mut fastrand::Rng) -> Result<Chunks, FormatError> {
        let whole = SNAPSHOT.compress(&serde_json::to_vec(image).map_err(|cause| SNAPSHOT.damaged(cause))?)?;
        let (sequence, format_level) = (image.sequence, image.format_level);
        let mut snapshot = Snapshot { sequence, format_level, history: self.history(), chunks: Vec::new() };
        let mut chunks = Chunks::new();
        for piece in whole.chunks(CHUNK_BYTES) {
            let nonce = nonces.u64(..);
            snapshot.chunks.push(ChunkEntry { nonce, crc32c: crc_fast::crc32_iscsi(piece) });
            chunks.insert(ChunkName { sequence, nonce }, whole.slice_ref(piece));
        }
        self.snapshot = snapshot;
        self.swaps.clear();
        Ok(chunks)
    }

    /// The image at the snapshot, from chunks that have passed [`Snapshot::check`].
    pub fn snapshot_image(&self, chunks: &Chunks) -> Result<Image, FormatError> {
        if self.snapshot.sequence == 0 {
            return Ok(Image { format_level: self.snapshot.format_level, ..Image::new(self.cluster_id) });
        }
        let pieces: Vec<&[u8]> = self.snapshot.names().filter_map(|name| Some(&chunks.get(&name)?[..])).collect();
        let json = SNAPSHOT.decompress(pieces.concat().into())?;
        let image: Image = serde_json::from_slice(&json).map_err(|cause| SNAPSHOT.damaged(cause))?;
        if (image.cluster_id, image.sequence) != (self.cluster_id, self.snapshot.sequence) {
            return Err(SNAPSHOT.damaged("it is not the one that the head describes"));
        }
        Ok(image)
    }

    /// `None` if it is time for a snapshot.
    pub fn encode_if_small(&self) -> Result<Option<Bytes>, FormatError> {
        match self.encode() {
            Ok(bytes) => Ok((bytes.len() <= SNAPSHOT_AT_BYTES).then_some(bytes)),
            Err(FormatError::TooLarge { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn encode(&self) -> Result<Bytes, FormatError> {
        let header = Header {
            format_level: self.format_level,
            cluster_id: self.cluster_id,
            sequence: self.sequence(),
            snapshot: self.snapshot.clone(),
            restored: self.restored.clone(),
        };
        let mut text = serde_json::to_vec(&header).map_err(|cause| HEAD.damaged(cause))?;
        for line in &self.swaps {
            text.push(b'\n');
            text.extend_from_slice(&line.json);
        }
        HEAD.compress(&text)
    }

    pub fn decode(bytes: Bytes) -> Result<Self, FormatError> {
        let text = HEAD.decompress(bytes)?;
        let mut lines = str::from_utf8(&text).map_err(|cause| HEAD.damaged(cause))?.split('\n');
        let Header { format_level, cluster_id, sequence, snapshot, restored } =
            serde_json::from_str(lines.next().unwrap_or_default()).map_err(|cause| HEAD.damaged(cause))?;
        if !(1..=FORMAT_LEVEL).contains(&format_level) {
            return Err(FormatError::UnknownLevel(format_level));
        }
        let mut head = Self { cluster_id, format_level, snapshot, restored, swaps: Vec::new() };
        lines.for_each(|line| head.push_line(text.slice_ref(line.as_bytes())));
        // Kubernetes shows the sequence as an int64, and the bound keeps every later sum from overflowing.
        if sequence > i64::MAX as u64 || sequence.checked_sub(head.snapshot.sequence) != Some(head.swaps.len() as u64) {
            return Err(HEAD.damaged("its sequence does not match its swaps"));
        }
        if head.snapshot.chunks.len() > SNAPSHOT.limit_bytes / CHUNK_BYTES {
            return Err(FormatError::TooLarge { what: SNAPSHOT.what, limit_bytes: SNAPSHOT.limit_bytes });
        }
        Ok(head)
    }
}

impl Snapshot {
    pub fn names(&self) -> impl Iterator<Item = ChunkName> {
        self.chunks.iter().map(|entry| ChunkName { sequence: self.sequence, nonce: entry.nonce })
    }

    pub fn check(&self, chunks: &Chunks) -> Result<(), FormatError> {
        for (name, entry) in self.names().zip(&self.chunks) {
            let chunk = chunks.get(&name).ok_or_else(|| SNAPSHOT.damaged(format!("chunk {name} is missing")))?;
            if chunk.len() > CHUNK_BYTES || crc_fast::crc32_iscsi(chunk) != entry.crc32c {
                return Err(SNAPSHOT.damaged(format!("chunk {name} does not match its checksum")));
            }
        }
        Ok(())
    }
}
