//! A bounded queue of records on disk, between a thread that reads the input and a task that sends.

mod frame;
mod segments;
mod state;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use parking_lot::{Condvar, Mutex};

use self::segments::Segments;
pub use self::state::Sending;
use self::state::State;
use crate::failure::fail;
use crate::records::Record;
use crate::ui;
use crate::units::{count, size};

const VERSION: u16 = 1;
const REJECTED_FILE: &str = "rejected.jsonl";
pub const MIN_SIZE_BYTES: u64 = 64 << 10;
const MAX_SEGMENT_BYTES: u64 = 16 << 20;

pub struct Spool {
    dir: PathBuf,
    size_bytes: u64,
    /// Keeps other processes out for as long as it is open.
    _lock: File,
    queue: Mutex<Queue>,
    has_room: Condvar,
}

struct Queue {
    state: State,
    segments: Segments,
    records: u64,
    has_been_full: bool,
}

/// The records to send next.
pub struct Chunk {
    pub records: Vec<Record>,
    pub end: u64,
}

fn lock(dir: &Path) -> Result<File> {
    let handle = File::open(dir)?;
    match handle.try_lock() {
        Err(TryLockError::WouldBlock) => fail!(Failed, "another process is using it"),
        locked => Ok(locked.map(|()| handle)?),
    }
}

impl Queue {
    fn scan(dir: &Path, state: State) -> Result<Self> {
        let synced = state.sending.as_ref().map_or(state.delivered, |sending| sending.end);
        let (segments, records) = Segments::scan(dir, state.delivered, synced)?;
        Ok(Self { state, segments, records, has_been_full: false })
    }
}

impl Spool {
    pub fn open(dir: &Path, topic: &str, size_bytes: u64) -> Result<Self> {
        let open = || {
            if !dir.exists() {
                taffrail_store::create_dirs(dir)?;
                fs::set_permissions(dir, fs::Permissions::from_mode(0o700))?;
            }
            let (lock, found) = (lock(dir)?, State::load(dir)?);
            let mut names = fs::read_dir(dir)?.flatten().map(|entry| entry.file_name());
            if let (None, Some(name)) = (&found, names.find(|name| name != state::DRAFT && name != "lost+found")) {
                fail!(BadInput, "it holds {name:?} and no {}, so it is not a spool", state::FILE);
            }
            let mut queue = Queue::scan(dir, found.unwrap_or_else(|| State::new(topic)))?;
            if queue.state.topic != topic && queue.records > 0 {
                fail!(
                    BadInput,
                    "it still holds {} for the topic {}",
                    count(queue.records, "record"),
                    queue.state.topic
                );
            }
            queue.segments.settle()?;
            queue.state.topic = topic.to_owned();
            queue.state.save(dir)?;
            queue.segments.remove_before(queue.state.delivered)?;
            Ok(Self {
                dir: dir.to_owned(),
                size_bytes,
                _lock: lock,
                queue: Mutex::new(queue),
                has_room: Condvar::new(),
            })
        };
        open().with_context(|| format!("cannot open the spool {dir:?}"))
    }

    pub fn is_at(dir: &Path) -> bool {
        dir.join(state::FILE).exists()
    }

    /// Shows the topic and each waiting record, until `visit` returns false. Changes nothing.
    pub fn inspect(dir: &Path, mut visit: impl FnMut(&str, &Record) -> Result<bool>) -> Result<()> {
        let open = || anyhow::Ok((lock(dir)?, Queue::scan(dir, State::load(dir)?.context("it is not a spool")?)?));
        let (_lock, Queue { state, segments, .. }) =
            open().with_context(|| format!("cannot open the spool {dir:?}"))?;
        let mut position = state.delivered;
        while position < segments.end {
            let records;
            (records, position) = segments.read(position)?;
            for record in &records {
                if !visit(&state.topic, record)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub fn waiting_records(&self) -> u64 {
        self.queue.lock().records
    }

    /// How much to append at once, at most.
    pub fn piece_bytes(&self) -> usize {
        (self.size_bytes / 8).min(MAX_SEGMENT_BYTES) as usize
    }

    /// Durable once it returns. Waits while the spool is full.
    pub fn append(&self, records: &[Record]) -> Result<()> {
        let mut queue = self.queue.lock();
        let frame = frame::encode(queue.segments.end, records)?;
        if frame.len() as u64 > self.size_bytes {
            drop(queue);
            return match records {
                [earlier @ .., _] if !earlier.is_empty() => {
                    self.append(earlier).and_then(|()| self.append(&records[earlier.len()..]))
                }
                _ => {
                    let line = records.first().map_or(0, |record| record.line);
                    fail!(BadInput, "line {line}: it is larger than the spool's {}", size(self.size_bytes))
                }
            };
        }
        while queue.segments.size_bytes() + frame.len() as u64 > self.size_bytes {
            if queue.records == 0 {
                queue.segments.remove_all()?;
                continue;
            }
            if !std::mem::replace(&mut queue.has_been_full, true) {
                ui::warn(format_args!(
                    "the spool is full at {}; input waits until there is room",
                    size(self.size_bytes)
                ));
            }
            self.has_room.wait(&mut queue);
        }
        let appended = queue.segments.append(&frame, self.piece_bytes() as u64);
        let line = records.first().map_or(0, |record| record.line);
        appended.with_context(|| format!("line {line}: cannot write to the spool {:?}", self.dir))?;
        queue.records += records.len() as u64;
        Ok(())
    }

    /// What an earlier process had in flight.
    pub fn sending(&self) -> Option<Sending> {
        self.queue.lock().state.sending.clone()
    }

    /// The frames in flight, or else the next ones up to about `enough_bytes`. `None` if nothing waits.
    pub fn front(&self, enough_bytes: usize) -> Result<Option<Chunk>> {
        let queue = self.queue.lock();
        let start = queue.state.delivered;
        let fresh_end = queue.segments.end.min(start + enough_bytes as u64);
        let wanted_end = queue.state.sending.as_ref().map_or(fresh_end, |sending| sending.end);
        let mut chunk = Chunk { records: Vec::new(), end: start };
        while chunk.end < wanted_end {
            let (records, end) = queue.segments.read(chunk.end)?;
            chunk.records.extend(records);
            chunk.end = end;
        }
        Ok((chunk.end > start).then_some(chunk))
    }

    /// Must come before any batch that `sending` describes is sent.
    pub fn record(&self, sending: &Sending) -> Result<()> {
        let mut queue = self.queue.lock();
        if queue.state.sending.as_ref() == Some(sending) {
            return Ok(());
        }
        let state = State { sending: Some(sending.clone()), ..queue.state.clone() };
        self.save(&mut queue, state)
    }

    pub fn release(&self, chunk: &Chunk) -> Result<()> {
        let mut queue = self.queue.lock();
        let state = State { delivered: chunk.end, sending: None, ..queue.state.clone() };
        self.save(&mut queue, state)?;
        queue.records -= chunk.records.len() as u64;
        self.has_room.notify_one();
        queue.segments.remove_before(chunk.end)
    }

    /// Leaves no sent record behind.
    pub fn tidy(&self) -> Result<()> {
        let mut queue = self.queue.lock();
        if queue.records == 0 { queue.segments.remove_all() } else { Ok(()) }
    }

    pub fn rejected_path(&self) -> PathBuf {
        self.dir.join(REJECTED_FILE)
    }

    /// Keeps a record that the topic will never take, as input for `produce --input json`.
    pub fn set_aside(&self, topic: &str, record: &Record) -> Result<()> {
        let path = self.rejected_path();
        let write = || {
            let mut file = File::options().append(true).create(true).open(&path)?;
            if file.metadata()?.len() >= self.size_bytes {
                fail!(Failed, "it has reached {}: deal with its records, and remove it", size(self.size_bytes));
            }
            file.write_all(format!("{}\n", ui::json_line(&record.seen(topic))?).as_bytes())?;
            file.sync_data()?;
            Ok(File::open(&self.dir)?.sync_all()?)
        };
        write().with_context(|| format!("cannot add to {path:?}"))
    }

    fn save(&self, queue: &mut Queue, state: State) -> Result<()> {
        state.save(&self.dir).with_context(|| format!("cannot write to the spool {:?}", self.dir))?;
        queue.state = state;
        Ok(())
    }
}
