//! The `catalog` file: which logs a volume has, which segments each is made of, and how far each is known durable.
//!
//! It is a sequence of frames, each a list of changes that starts on a sector and is synced before the next is
//! written. So one sync records any number of logs, and a crash can tear only the last frame. After each sync an empty
//! frame, the seal, is left for the next commit to overwrite: it shows that a last frame gone bad was once whole.

mod record;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use self::record::{Change, Cleaning, Record, ScrubMark, SegmentKey, Snapshot, State, Trust};
use crate::disk::SECTOR_BYTES;
use crate::env::Env;
use crate::error::if_found;
use crate::frame::{self, Header, Magic, Place};
use crate::{DiskFile, Error, Result};

pub(crate) const FILE_NAME: &str = "catalog";
const NEW_FILE_NAME: &str = "catalog.new";
const DAMAGED_FILE_NAME: &str = "catalog.damaged";
const MAGIC: Magic = *b"TFRC";

pub(crate) enum Found {
    Nothing,
    Sound(Box<Catalog>),
    Damaged { position: u64 },
}

pub(crate) struct Catalog {
    env: Arc<Env>,
    path: PathBuf,
    file: Box<dyn DiskFile>,
    pub salt: u64,
    pub state: State,
    /// Where the next frame goes.
    end: u64,
    /// The size of the first frame, which is everything as of the last rewrite.
    base_bytes: u64,
    allocated_bytes: u64,
    /// This process has written the clean-shutdown marker, which no late job may follow.
    is_closed: bool,
}

impl Catalog {
    /// Replaces any catalog, atomically and durably.
    pub fn create(env: &Arc<Env>, salt: u64, state: State) -> Result<Self> {
        let (path, new_path) = (env.root.join(FILE_NAME), env.root.join(NEW_FILE_NAME));
        let frame = build(salt, 0, &frame::encode(&state.as_changes()));
        let end = frame.len() as u64;
        let allocated_bytes = end + 2 * spare_bytes(env, end);
        let written = env.disk.create(&new_path).and_then(|file| {
            file.allocate(allocated_bytes)?;
            file.write_at(0, &frame).map(|()| file)
        });
        let file = env.attempt("write", &new_path, written.inspect_err(|_| drop(env.disk.remove(&new_path))))?;
        env.fatal("sync", &new_path, file.sync())?;
        env.attempt("rename", &new_path, env.disk.rename(&new_path, &path))?;
        env.fatal("sync", &env.root, env.disk.sync_dir(&env.root))?;
        Ok(Self { env: env.clone(), path, file, salt, state, end, base_bytes: end, allocated_bytes, is_closed: false })
    }

    /// What it returns is durable, even if the process that wrote it died before its sync.
    pub fn load(env: &Arc<Env>) -> Result<Found> {
        let path = env.root.join(FILE_NAME);
        let Some(file) = env.attempt("open", &path, if_found(env.disk.open(&path)))? else { return Ok(Found::Nothing) };
        let mut bytes = vec![0; env.attempt("read", &path, file.size_bytes())? as usize];
        env.attempt("read", &path, file.read_at(0, &mut bytes))?;
        let Some(first) = Header::parse(MAGIC, None, &bytes, &path)? else { return Ok(Found::Damaged { position: 0 }) };
        let salt = first.place.salt;
        let header_at = |position: usize| {
            let header = Header::parse(MAGIC, Some(salt), bytes.get(position..).unwrap_or_default(), &path)?;
            Result::<_>::Ok(header.filter(|header| header.place.position == position as u64))
        };

        let (mut state, mut last) = (State::default(), 0..0);
        while let Some(header) = header_at(last.end)?
            && let Some(changes) = header.decode::<Vec<Change>>(&bytes[last.end + frame::HEADER_BYTES..])
        {
            changes.into_iter().for_each(|change| state.apply(change));
            last = last.end..(last.end + padded(header.body_bytes)).min(bytes.len());
        }
        let mut later = (last.end..bytes.len()).step_by(SECTOR_BYTES as usize).skip(1);
        if last.end == 0 || later.any(|position| !matches!(header_at(position), Ok(None))) {
            return Ok(Found::Damaged { position: last.end as u64 });
        }
        if header_at(last.end)?.is_none() {
            // Written again, since after a failed sync its pages would pass for clean (rule 22).
            env.attempt("write", &path, file.write_at(last.start as u64, &bytes[last.clone()]))?;
            env.fatal("sync", &path, file.sync())?;
        }
        let (end, base_bytes) = ((last.end as u64).next_multiple_of(SECTOR_BYTES), padded(first.body_bytes) as u64);
        let allocated_bytes = bytes.len() as u64;
        Ok(Found::Sound(Box::new(Self {
            env: env.clone(),
            path,
            file,
            salt,
            state,
            end,
            base_bytes,
            allocated_bytes,
            is_closed: false,
        })))
    }

    /// Copies a damaged catalog aside, for a person to look at.
    pub fn preserve_damaged(env: &Env) -> Result<()> {
        let (path, copy_path) = (env.root.join(FILE_NAME), env.root.join(DAMAGED_FILE_NAME));
        let copied = env.disk.open(&path).and_then(|file| {
            let mut bytes = vec![0; file.size_bytes()? as usize];
            file.read_at(0, &mut bytes)?;
            let copy = env.disk.create(&copy_path)?;
            copy.write_at(0, &bytes).and_then(|()| copy.sync())
        });
        env.attempt("write", &copy_path, copied)
    }

    /// Makes all of `changes` durable, or none. A recoverable error means none.
    pub fn commit(&mut self, changes: Vec<Change>) -> Result<()> {
        let env = self.env.clone();
        env.check()?;
        if self.is_closed {
            return Err(Error::Poisoned("it has been closed".into()));
        }
        if changes.is_empty() {
            return Ok(());
        }
        let frame = build(self.salt, self.end, &frame::encode(&changes));
        let end = self.end + frame.len() as u64;
        self.reserve(end + SECTOR_BYTES)?;
        env.fatal("write", &self.path, self.file.write_at(self.end, &frame))?;
        env.fatal("sync", &self.path, self.file.sync())?;
        env.fatal("write", &self.path, self.file.write_at(end, &build(self.salt, end, &[])))?;
        self.end = end;
        changes.into_iter().for_each(|change| self.state.apply(change));
        self.is_closed = self.state.token.is_some();
        Ok(())
    }

    /// Rewrites the file as one frame, if most of it is history.
    pub fn shrink(&mut self) -> Result<()> {
        self.env.check()?;
        if !self.is_closed
            && self.end > 2 * self.base_bytes + 2 * spare_bytes(&self.env, self.base_bytes)
            && let Some(rewritten) =
                self.env.unless_exhausted(Self::create(&self.env, self.salt, self.state.clone()))?
        {
            *self = rewritten;
        }
        Ok(())
    }

    /// Stays ahead of the writes, so that the commits which free a full disk still have room.
    fn reserve(&mut self, needed_bytes: u64) -> Result<()> {
        let spare_bytes = spare_bytes(&self.env, self.base_bytes);
        if self.allocated_bytes < needed_bytes + spare_bytes {
            let wanted_bytes = needed_bytes + 2 * spare_bytes;
            if self.file.allocate(wanted_bytes).is_ok() {
                self.allocated_bytes = wanted_bytes;
            } else if self.allocated_bytes < needed_bytes {
                self.env.attempt("grow", &self.path, self.file.allocate(needed_bytes))?;
                self.allocated_bytes = needed_bytes;
            }
        }
        Ok(())
    }
}

/// 1 MiB beside a default journal, and less on the small volumes of tests.
fn spare_bytes(env: &Env, base_bytes: u64) -> u64 {
    base_bytes.max((env.options.journal_bytes / 64).clamp(8 << 10, 1 << 20))
}

fn padded(body_bytes: usize) -> usize {
    (frame::HEADER_BYTES + body_bytes).next_multiple_of(SECTOR_BYTES as usize)
}

fn build(salt: u64, position: u64, body: &[u8]) -> Vec<u8> {
    let mut frame = frame::build(MAGIC, Place { salt, position, synced_below: position }, body);
    frame.resize(padded(body.len()), 0);
    frame
}
