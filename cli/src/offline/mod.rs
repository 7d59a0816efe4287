//! A stopped broker's data directory, which is only read.

mod overlay;

use std::fs::{self, File, TryLockError};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use serde::Deserialize;
use taffrail_log::{LogId, Volume, VolumeOptions};
use taffrail_metadata::{BrokerId, Image, uuid_text};
use taffrail_store::{DirCopy, MemoryCopy, read_copy};
use uuid::Uuid;

use self::overlay::Overlay;
use crate::client::Place;
use crate::failure::fail;
use crate::units::now_ms;

const IDENTITY_VERSION: u64 = 1;
/// Well within the usual limit of 1,024 descriptors.
const MAX_OPEN_SEGMENTS: usize = 64;
/// A volume looks for due work once a second.
const NEXT_REVIEW_MS: i64 = 2000;

/// `volume.json`.
#[derive(Deserialize)]
pub struct Identity {
    pub broker: BrokerId,
    pub volume: Uuid,
    pub cluster: Option<Uuid>,
    pub incarnations: Vec<Uuid>,
}

pub struct DataDir {
    path: PathBuf,
    /// Shared, so it keeps out only a broker.
    _lock: File,
    pub identity: Identity,
}

/// The logs as a broker would find them, after recovery.
pub struct Logs {
    pub volume: Volume,
    pub was_shut_down_cleanly: bool,
    disk: Arc<Overlay>,
    opened_ms: i64,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<Self> {
        let identity = match fs::read(path.join("volume.json")) {
            Ok(bytes) => serde_json::from_slice::<serde_json::Value>(&bytes).unwrap_or_default(),
            Err(error) => fail!(BadInput, "{path:?} is not a broker's data directory: volume.json: {error}"),
        };
        if let Some(version) = identity["version"].as_u64().filter(|version| *version != IDENTITY_VERSION) {
            bail!("{path:?} has format version {version}, and this build reads only {IDENTITY_VERSION}");
        }
        let Ok(identity) = serde_json::from_value(identity) else {
            fail!(Unwell, "volume.json in {path:?} is damaged")
        };
        let lock = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
        match lock.try_lock_shared() {
            Err(TryLockError::WouldBlock) => bail!("a broker is running on {path:?}: stop it first"),
            locked => locked.with_context(|| format!("cannot lock {path:?}"))?,
        }
        Ok(Self { path: path.to_owned(), _lock: lock, identity })
    }

    pub fn metadata_copy(&self) -> Result<MemoryCopy> {
        Ok(DirCopy::inspect(self.path.join("metadata"))?)
    }

    pub async fn image(&self) -> Result<Option<Image>> {
        Ok(read_copy(&self.metadata_copy()?).await?)
    }

    pub fn logs(&self) -> Result<Logs> {
        let (disk, opened_ms, path) = (Arc::new(Overlay::default()), now_ms(), self.path.join("logs"));
        if !self.identity.incarnations.is_empty() && !path.exists() {
            fail!(Unwell, "{path:?} is missing");
        }
        let options =
            VolumeOptions { max_open_segments: MAX_OPEN_SEGMENTS, journal_growth: 1, ..VolumeOptions::default() };
        let (volume, recovery) = Volume::open_with(disk.clone(), path, options, opened_ms)?;
        Ok(Logs { volume, was_shut_down_cleanly: recovery.shutdown_token.is_some(), disk, opened_ms })
    }
}

impl Logs {
    /// Runs the broker's scrub over every batch. Each log's `damage` then tells what it found.
    pub fn scrub(&mut self, on_read: impl Fn(usize)) -> Result<()> {
        self.volume.set_scrub_interval_ms(i64::MAX);
        let mut now_ms = self.opened_ms;
        // After a crash, opening has begun a whole pass. Otherwise at most the rest of one is due.
        if self.was_shut_down_cleanly {
            self.run_chores(now_ms, &|_| ())?;
            self.volume.set_scrub_interval_ms(0);
            now_ms += NEXT_REVIEW_MS;
        }
        self.run_chores(now_ms, &on_read)?;
        self.disk.unreadable.lock().take().map_or(Ok(()), |fault| bail!(fault))
    }

    fn run_chores(&mut self, now_ms: i64, on_read: &dyn Fn(usize)) -> Result<()> {
        while let Some(chore) = self.volume.next_chore(now_ms) {
            self.volume.finish_chore(chore.run(&mut |bytes| {
                on_read(bytes);
                ControlFlow::Continue(())
            }))?;
        }
        Ok(())
    }
}

/// Without the metadata, a topic goes by its id.
pub fn place_of(id: LogId, image: Option<&Image>) -> Place {
    let topic = image.and_then(|image| image.topics.get(&id.topic));
    Place { topic: topic.map_or_else(|| uuid_text(id.topic), |topic| topic.name.clone()), partition: id.partition }
}
