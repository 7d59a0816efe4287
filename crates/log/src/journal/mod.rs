//! The `journal` file: a ring through which small writes to many logs become durable with one sync.
//!
//! A frame starts on a 4 KiB block, so writing it never touches one that was synced before. Its body is a table of
//! [`Entry`], and the entries' bytes follow the body. Positions count up for ever; modulo the file's size they give
//! the place in the ring. The catalog holds the tail, before which everything has been flushed to the segments.

mod replay;

use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::replay::{Patch, Replay};
use crate::env::Env;
use crate::error::if_found;
use crate::frame::{self, Magic, Place};
use crate::log::Point;
use crate::{DiskFile, LogId, Result};

pub(crate) const FILE_NAME: &str = "journal";
const MAGIC: Magic = *b"TFRJ";
const BLOCK_BYTES: u64 = 4096;
/// No encoded [`Entry`] is longer.
pub(crate) const MAX_ENTRY_BYTES: u64 = 80;
/// The most that a frame takes beyond its entries and their bytes.
pub(crate) const MAX_OVERHEAD_BYTES: u64 = BLOCK_BYTES + 64;

/// Says that a log is durable up to `synced`, once this entry's bytes are in its segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub id: LogId,
    pub generation: u64,
    pub synced: Point,
    /// `None` if the segment itself was synced. Such an entry only helps to tell damage from a torn tail.
    pub copy: Option<SegmentCopy>,
}

/// Describes the bytes that lead up to an entry's point.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SegmentCopy {
    pub size_bytes: u32,
    pub crc: u32,
}

/// The part of the ring that is in use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    pub tail: u64,
    /// The frames below this have been synced.
    pub synced: u64,
    pub head: u64,
}

pub(crate) struct Journal {
    env: Arc<Env>,
    path: PathBuf,
    file: Box<dyn DiskFile>,
    salt: u64,
    pub size_bytes: u64,
}

impl Journal {
    fn size_for(wanted_bytes: u64) -> u64 {
        wanted_bytes.clamp(8 * BLOCK_BYTES, 1 << 32).next_multiple_of(BLOCK_BYTES)
    }

    pub fn size_for_new_volume(env: &Env) -> u64 {
        let (least_bytes, share_bytes) = (env.options.journal_bytes, env.disk.free_bytes(&env.root).unwrap_or(0) / 32);
        Self::size_for(share_bytes.min(least_bytes.saturating_mul(env.options.journal_growth)).max(least_bytes))
    }

    /// How far recovery looks for the next frame.
    fn reach_bytes(&self) -> u64 {
        self.size_bytes.min(Self::size_for(self.env.options.journal_bytes))
    }

    /// What one round may copy.
    pub fn round_bytes(&self) -> u64 {
        self.reach_bytes() / 4
    }

    /// `None` if the file is missing or short.
    pub fn open(env: &Arc<Env>, salt: u64, size_bytes: u64) -> Result<Option<Self>> {
        let path = env.root.join(FILE_NAME);
        let Some(file) = env.attempt("open", &path, if_found(env.disk.open(&path)))? else { return Ok(None) };
        let is_whole = env.attempt("open", &path, file.size_bytes())? >= size_bytes;
        Ok(is_whole.then(|| Self { env: env.clone(), path, file, salt, size_bytes }))
    }

    /// Reserves the blocks without writing them, which is quick. Syncs get cheaper from the second lap on.
    pub fn create(env: &Arc<Env>, salt: u64, size_bytes: u64) -> Result<Self> {
        let path = env.root.join(FILE_NAME);
        let existing = env.attempt("open", &path, if_found(env.disk.open(&path)))?;
        let file = env.attempt("create", &path, existing.map_or_else(|| env.disk.create(&path), Ok))?;
        env.attempt("allocate", &path, file.allocate(size_bytes))?;
        env.fatal("sync", &path, file.sync())?;
        env.sync_dir(&env.root)?;
        Ok(Self { env: env.clone(), path, file, salt, size_bytes })
    }

    /// An empty ring beyond every frame that can have been written since `tail`, so that none is met again.
    pub fn ring_after(&self, tail: u64) -> Ring {
        let position = (tail + self.size_bytes).next_multiple_of(self.size_bytes);
        Ring { tail: position, synced: position, head: position }
    }

    /// Writes a frame at the head, where the caller has left room for it.
    pub fn append(&self, ring: &mut Ring, entries: &[Entry], copies: &[u8]) -> Result<()> {
        static ZEROS: [u8; BLOCK_BYTES as usize] = [0; BLOCK_BYTES as usize];
        self.env.check()?;
        let place = Place { salt: self.salt, position: ring.head, synced_below: ring.synced };
        let table = frame::build(MAGIC, place, &frame::encode(&entries));
        let used_bytes = (table.len() + copies.len()) as u64;
        let frame_bytes = used_bytes.next_multiple_of(BLOCK_BYTES);
        if ring.head + frame_bytes > ring.tail + self.size_bytes {
            return Err(self.env.stop("a frame would overwrite the journal's tail".into()));
        }
        // Whole blocks, so that the kernel need not read the last one first.
        let parts = [&table, copies, &ZEROS[..(frame_bytes - used_bytes) as usize]];
        let at = ring.head % self.size_bytes;
        let written = if at + frame_bytes <= self.size_bytes {
            self.file.write_parts_at(at, &mut parts.map(IoSlice::new))
        } else {
            let frame = parts.concat();
            let (before, after) = frame.split_at((self.size_bytes - at) as usize);
            self.file.write_at(at, before).and_then(|()| self.file.write_at(0, after))
        };
        self.env.fatal("write", &self.path, written)?;
        ring.head += frame_bytes;
        Ok(())
    }

    pub fn start_writeback(&self) -> Result<()> {
        self.env.fatal("sync", &self.path, self.file.start_writeback())
    }

    pub fn sync(&self, ring: &mut Ring) -> Result<()> {
        self.env.fatal("sync", &self.path, self.file.sync())?;
        ring.synced = ring.head;
        Ok(())
    }

    /// `buffer` is no larger than the ring.
    pub fn read(&self, position: u64, buffer: &mut [u8]) -> Result<()> {
        let at = position % self.size_bytes;
        let (before, after) = buffer.split_at_mut(buffer.len().min((self.size_bytes - at) as usize));
        let mut read = self.file.read_at(at, before);
        if !after.is_empty() {
            read = read.and_then(|()| self.file.read_at(0, after));
        }
        self.env.attempt("read", &self.path, read)
    }
}
