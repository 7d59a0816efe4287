//! A broker's data directory: who it belongs to, and the lock that keeps a second process out (rule 14).
//!
//! It holds `volume.json`, `metadata/` with the local copy of the image, and `logs/`.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use taffrail_metadata::BrokerId;
use taffrail_store::{Reserve, Volume};
use uuid::Uuid;

const IDENTITY_FILE: &str = "volume.json";
const IDENTITY_DRAFT: &str = "volume.json.tmp";
const COPY_DIR: &str = "metadata";
const IDENTITY_VERSION: u32 = 1;
const MAX_INCARNATIONS: usize = 32;

/// `volume.json`. It is replaced by a rename, so a crash leaves the old one or the new.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    version: u32,
    pub broker: BrokerId,
    pub volume: Uuid,
    /// Unset while the volume is blank.
    pub cluster: Option<Uuid>,
    /// The latest processes that set out to register from this volume, oldest first.
    pub incarnations: Vec<Uuid>,
}

pub struct DataDir {
    path: PathBuf,
    /// The lock lasts as long as this handle.
    handle: File,
    identity: Identity,
}

impl Identity {
    /// Before the registration, which may land without this process ever learning of it.
    pub fn note_incarnation(&mut self, incarnation: Uuid) {
        self.incarnations.drain(..self.incarnations.len().saturating_sub(MAX_INCARNATIONS - 1));
        self.incarnations.push(incarnation);
    }

    pub fn as_volume(&self) -> Volume {
        Volume { id: self.volume, incarnations: self.incarnations.clone() }
    }
}

impl DataDir {
    pub fn open(path: &Path, broker: BrokerId) -> Result<Self> {
        let cannot_open = || format!("cannot open the data directory {path:?}");
        taffrail_store::create_dirs(path).with_context(cannot_open)?;
        let handle = lock(path)?;
        let mut identity = match fs::read(path.join(IDENTITY_FILE)) {
            Ok(bytes) => parse(&bytes).with_context(|| format!("cannot read {:?}", path.join(IDENTITY_FILE)))?,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let mut names = fs::read_dir(path).with_context(cannot_open)?.flatten().map(|entry| entry.file_name());
                if let Some(name) = names.find(|name| name != "lost+found" && name != IDENTITY_DRAFT) {
                    bail!("{path:?} is not empty and is not a Taffrail data directory: it holds {name:?}");
                }
                Identity {
                    version: IDENTITY_VERSION,
                    broker,
                    volume: Uuid::new_v4(),
                    cluster: None,
                    incarnations: Vec::new(),
                }
            }
            Err(error) => return Err(error).with_context(cannot_open),
        };
        let owner = identity.broker;
        ensure!(owner == broker, "the data directory {path:?} belongs to broker {owner}, not to broker {broker}");
        // Without its logs the volume must count as a new one, or it could be elected for data that it lacks.
        let emptied = !identity.incarnations.is_empty() && is_empty(&path.join("logs")).with_context(cannot_open)?;
        if emptied {
            (identity.volume, identity.incarnations) = (Uuid::new_v4(), Vec::new());
        }
        let mut dir = Self { path: std::path::absolute(path).with_context(cannot_open)?, handle, identity };
        if emptied {
            dir.update(|_| {})?;
        }
        Ok(dir)
    }

    /// Locks a directory that some broker has used, and changes nothing in it.
    pub fn open_existing(path: &Path) -> Result<Self> {
        let (handle, file) = (lock(path)?, path.join(IDENTITY_FILE));
        let identity = fs::read(&file).map_err(anyhow::Error::from).and_then(|bytes| parse(&bytes));
        let identity = identity.with_context(|| format!("cannot read {file:?}"))?;
        Ok(Self { path: std::path::absolute(path)?, handle, identity })
    }

    pub fn copy_path(&self) -> PathBuf {
        self.path.join(COPY_DIR)
    }

    /// Moves the logs and the metadata copy into a directory of this name, and goes on as a new volume.
    ///
    /// The copy, which shows the need for it, goes last: after a crash this is done again.
    pub fn set_aside(&mut self, name: &str) -> Result<PathBuf> {
        let (root, kept) = (self.path.clone(), self.path.join(name));
        let reserve = Reserve::in_dir(&self.copy_path());
        let move_over = |entry: &str| {
            let moved = reserve.spend_on(0, || {
                fs::create_dir_all(&kept)?;
                if !is_empty(&root.join(entry))? {
                    fs::rename(root.join(entry), kept.join(entry))?;
                }
                [&kept, &root].into_iter().try_for_each(|dir| File::open(dir)?.sync_all())
            });
            moved.with_context(|| format!("cannot move {entry} into {kept:?}"))
        };
        move_over("logs")?;
        self.update(|identity| (identity.volume, identity.incarnations) = (Uuid::new_v4(), Vec::new()))?;
        move_over(COPY_DIR)?;
        Ok(kept)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn update(&mut self, change: impl FnOnce(&mut Identity)) -> Result<()> {
        change(&mut self.identity);
        let (draft, target) = (self.path.join(IDENTITY_DRAFT), self.path.join(IDENTITY_FILE));
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(&self.identity)?)?;
            file.sync_all()?;
            fs::rename(&draft, &target)?;
            self.handle.sync_all()
        };
        Reserve::in_dir(&self.copy_path()).spend_on(0, write).with_context(|| format!("cannot write {target:?}"))
    }
}

fn lock(path: &Path) -> Result<File> {
    let cannot_open = || format!("cannot open the data directory {path:?}");
    let handle = File::open(path).with_context(cannot_open)?;
    match handle.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("the data directory {path:?} is locked by another broker"),
        locked => locked.with_context(cannot_open)?,
    }
    Ok(handle)
}

fn is_empty(dir: &Path) -> std::io::Result<bool> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        entries => Ok(entries?.next().is_none()),
    }
}

fn parse(bytes: &[u8]) -> Result<Identity> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_slice(bytes)?;
    ensure!(version == IDENTITY_VERSION, "it has version {version}, and this build reads only {IDENTITY_VERSION}");
    Ok(serde_json::from_slice(bytes)?)
}
