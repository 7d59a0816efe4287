//! Partitions on disk: segments, indexes, group commit, recovery, retention, compaction and the scrub.
//!
//! One thread owns a [`Volume`] and tells it the time; the crate has no clock and no threads. What is slow comes out
//! as a [`SyncJob`] or a [`Chore`], to be run elsewhere and handed back. Any thread reads through a [`LogReader`].
//! docs/storage.md describes the files, and what a crash does to each.

mod aborted;
mod catalog;
mod compact;
mod config;
mod cursor;
mod dir;
mod disk;
mod env;
mod error;
mod flush;
mod frame;
mod index;
mod journal;
mod log;
mod names;
mod pool;
mod producers;
mod read;
mod scrub;
mod segment;
mod volume;

pub use aborted::Aborted;
pub use config::{LogConfig, VolumeOptions};
pub use disk::{Disk, DiskFile, Mapping, OsDisk, SimDisk, SimStats};
pub use error::{Damage, Error, ReadError, Result};
pub use log::{EpochStart, Log};
pub use names::LogId;
pub use producers::{OpenTransaction, ProducerInfo, SequenceCheck};
pub use read::{FirstBatch, LogReader, Slice, TimedOffset, Wait};
pub use volume::{Chore, ChoreKind, ChoreOutcome, Recovery, SyncJob, SyncOutcome, Volume};
