//! What outlives a process: its volume, and the state of the machine around it.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use taffrail_log::{Disk, SimDisk};
use taffrail_protocol::batch::Batch;
use taffrail_store::{Link, MemoryCopy};
use uuid::Uuid;

use crate::world::Pid;

pub const LOGS: &str = "/logs";

/// One persistent volume.
#[derive(Clone)]
pub struct Drive {
    pub disk: SimDisk,
    pub copy: Arc<MemoryCopy>,
    pub id: Uuid,
    pub incarnations: Vec<Uuid>,
}

pub struct Machine {
    pub drive: Drive,
    pub backup: Option<Drive>,
    /// The process that has the drive. Another of the same broker id may live on with an older one.
    pub process: Option<Pid>,
    /// A machine without power does not even refuse connections.
    pub powered: bool,
    pub disk_stalled_until_ms: u64,
    pub store_link: Link,
    pub wall_skew_ms: i64,
    /// Its monotonic clock's speed, in thousandths.
    pub clock_rate: u64,
}

impl Drive {
    pub fn blank(rng: &mut fastrand::Rng) -> Self {
        let (disk, id) = (SimDisk::new(rng.u64(..)), Uuid::from_u128(rng.u128(1..)));
        Self { disk, copy: Arc::default(), id, incarnations: Vec::new() }
    }

    /// The logs' directory and everything in it, each directory before its contents.
    pub fn paths(&self) -> Vec<PathBuf> {
        let (mut paths, mut pending) = (Vec::new(), vec![PathBuf::from(LOGS)]);
        while let Some(path) = pending.pop() {
            pending.extend(self.disk.list(&path).into_iter().flatten().map(|name| path.join(name)));
            paths.push(path);
        }
        paths
    }

    /// Where the whole batches of a segment lie.
    pub fn batches_in(&self, segment: &Path) -> Vec<Range<u64>> {
        let batches = Batch::split(self.read(segment).unwrap_or_default().into()).map_while(Result::ok);
        let mut end = 0;
        let place = |batch: Batch| {
            end += batch.size_bytes() as u64;
            end - batch.size_bytes() as u64..end
        };
        batches.map(place).collect()
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.disk.open(path)?;
        let mut bytes = vec![0; file.size_bytes()? as usize];
        file.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    /// A copy as of this moment, like a snapshot of the volume.
    pub fn snapshot(&self, seed: u64) -> io::Result<Self> {
        let disk = SimDisk::new(seed);
        for path in self.paths() {
            if self.disk.list(&path).is_ok() {
                disk.create_dir(&path)?;
            } else {
                let file = disk.create(&path)?;
                file.write_at(0, &self.read(&path)?)?;
                file.sync()?;
            }
            disk.sync_dir(path.parent().unwrap_or(Path::new("/")))?;
        }
        Ok(Self { disk, copy: Arc::default(), ..self.clone() })
    }
}

impl Machine {
    pub fn new(rng: &mut fastrand::Rng) -> Self {
        Self {
            drive: Drive::blank(rng),
            backup: None,
            process: None,
            powered: true,
            disk_stalled_until_ms: 0,
            store_link: Link::Up,
            wall_skew_ms: rng.i64(-600_000..600_000),
            clock_rate: rng.u64(800..=1250),
        }
    }
}
