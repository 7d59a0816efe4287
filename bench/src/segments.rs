//! The brokers' large segment files, to take them out of the page cache and to read them without a broker.

use std::fs::{self, File};
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::fs::{Advice, fadvise};

use crate::usage::Processes;

/// Smaller ones are being written to.
const MIN_BYTES: u64 = 1 << 20;
const READ_BYTES: usize = 256 << 10;

/// Each with the index of its partition.
pub struct Segments(Vec<(i32, File)>);

impl Segments {
    pub fn open_in(brokers: &Processes) -> Result<Self> {
        // A descriptor may have been closed since.
        let open = |link| {
            let partition = partition_of(&fs::read_link(&link).ok()?)?;
            let file = File::open(link).ok()?;
            (file.metadata().ok()?.len() >= MIN_BYTES).then_some((partition, file))
        };
        let segments: Vec<_> = brokers.descriptors()?.into_iter().filter_map(open).collect();
        ensure!(!segments.is_empty(), "the brokers have no segment of {MIN_BYTES} bytes open");
        Ok(Self(segments))
    }

    pub fn evict(&self) -> Result<()> {
        Ok(self.0.iter().try_for_each(|(_, file)| fadvise(file, 0, None, Advice::DontNeed))?)
    }

    /// Evicts the first bytes of a partition's segments.
    pub fn evict_start(&self, partition: i32, bytes: u64) -> Result<()> {
        let mut own = self.0.iter().filter(|(index, _)| *index == partition);
        Ok(own.try_for_each(|(_, file)| fadvise(file, 0, NonZeroU64::new(bytes), Advice::DontNeed))?)
    }

    /// Reads them round and round at this rate, and evicts what it has read.
    pub fn read_until(&self, mb_per_s: f64, is_done: impl Fn() -> bool) -> Result<()> {
        let (mut buffer, mut due) = (vec![0; READ_BYTES], Instant::now());
        let interval = Duration::try_from_secs_f64(READ_BYTES as f64 / 1e6 / mb_per_s)?;
        for (_, file) in self.0.iter().cycle() {
            for position in (0..file.metadata()?.len()).step_by(READ_BYTES) {
                if is_done() {
                    return self.evict();
                }
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let end = position + file.read_at(&mut buffer, position)? as u64;
                fadvise(file, 0, NonZeroU64::new(end), Advice::DontNeed)?;
                due += interval;
            }
        }
        Ok(())
    }
}

/// As in Kafka, a segment's directory ends in the index of its partition.
fn partition_of(segment: &Path) -> Option<i32> {
    let directory = segment.parent().filter(|_| segment.extension().is_some_and(|own| own == "log"))?;
    directory.to_str()?.rsplit_once('-')?.1.parse().ok()
}
