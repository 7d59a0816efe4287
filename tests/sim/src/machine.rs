//! What outlives a process: its volume, and the state of the machine around it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use taffrail_log::{Disk, SimDisk};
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

    /// Every file under the logs' directory.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut pending = vec![PathBuf::from(LOGS)];
        while let Some(path) = pending.pop() {
            match self.disk.list(&path) {
                Ok(names) => pending.extend(names.iter().map(|name| path.join(name))),
                Err(error) if error.kind() == io::ErrorKind::NotADirectory => files.push(path),
                Err(_) => {}
            }
        }
        files
    }

    /// A copy as of this moment, like a snapshot of the volume.
    pub fn snapshot(&self, seed: u64) -> io::Result<Self> {
        let disk = SimDisk::new(seed);
        for path in self.files() {
            let dirs: Vec<&Path> = path.ancestors().skip(1).collect();
            for dir in dirs.iter().rev().filter(|dir| disk.list(dir).is_err()) {
                disk.create_dir(dir)?;
            }
            let source = self.disk.open(&path)?;
            let mut bytes = vec![0; source.size_bytes()? as usize];
            source.read_at(0, &mut bytes)?;
            let file = disk.create(&path)?;
            file.write_at(0, &bytes)?;
            file.sync()?;
            dirs.iter().try_for_each(|dir| disk.sync_dir(dir))?;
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
