//! A broker's own copy of the metadata (rule 4).

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::dir::files::{create_dirs, names_in, read_if_present, sync_path};
use crate::format::{Chunks, Slot};
use crate::{Bundle, ChunkName, FormatError, OpenError, Reserve};

const STAGING: &str = "chunk.new";
/// Room for the largest head, so that saving one allocates nothing.
const SLOT_BYTES: usize = 64 << 10;
/// Room for this many more snapshots of the present size. A full volume needs one; the logs may win races for others.
const RESERVED_SNAPSHOTS: u64 = 4;
/// Room for an image that grows suddenly, and for the broker's other small files.
const RESERVE_BASE_BYTES: u64 = 1 << 20;

#[async_trait]
pub trait LocalCopy: Send + Sync + 'static {
    async fn load(&self) -> io::Result<Option<Bundle>>;

    /// Durable once it returns. After a failure or a crash, the copy is either this bundle or the one before.
    async fn save(&self, bundle: &Bundle) -> io::Result<()>;
}

/// A copy for tests and simulations.
#[derive(Default)]
pub struct MemoryCopy(Mutex<Option<Bundle>>);

#[async_trait]
impl LocalCopy for MemoryCopy {
    async fn load(&self) -> io::Result<Option<Bundle>> {
        Ok(self.0.lock().clone())
    }

    async fn save(&self, bundle: &Bundle) -> io::Result<()> {
        *self.0.lock() = Some(bundle.clone());
        Ok(())
    }
}

/// A copy in a directory that one process has to itself: `head.0`, `head.1`, and one file for each chunk.
///
/// A save overwrites the older head file in place, which takes one sync. A crash can tear only that file, and the
/// other one then counts. A [`Reserve`] makes room for new chunks on a full volume.
pub struct DirCopy(Arc<Mutex<Files>>);

struct Files {
    dir: PathBuf,
    /// The newest intact slot.
    saved: Option<Slot>,
}

impl DirCopy {
    /// Blocks on the disk.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, OpenError> {
        let mut files = Files { dir: dir.as_ref().to_owned(), saved: None };
        files.recover().map_err(|cause| OpenError::Io { path: files.dir.clone(), cause })?;
        Ok(Self(Arc::new(Mutex::new(files))))
    }

    /// What a directory holds, read with no write to it. Blocks on the disk.
    pub fn inspect(dir: impl AsRef<Path>) -> Result<MemoryCopy, OpenError> {
        let mut files = Files { dir: dir.as_ref().to_owned(), saved: None };
        let bundle = files.find_newest().and_then(|()| files.load());
        Ok(MemoryCopy(Mutex::new(bundle.map_err(|cause| OpenError::Io { path: files.dir, cause })?)))
    }

    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Files) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let files = self.0.clone();
        let located = move || {
            let mut files = files.lock();
            work(&mut files).map_err(|cause| io::Error::new(cause.kind(), format!("{:?}: {cause}", files.dir)))
        };
        tokio::task::spawn_blocking(located).await?
    }
}

#[async_trait]
impl LocalCopy for DirCopy {
    async fn load(&self) -> io::Result<Option<Bundle>> {
        self.with_files(|files| files.load()).await
    }

    async fn save(&self, bundle: &Bundle) -> io::Result<()> {
        let bundle = bundle.clone();
        self.with_files(move |files| files.save_with_reserve(&bundle)).await
    }
}

impl Files {
    fn slot_path(&self, generation: u64) -> PathBuf {
        self.dir.join(format!("head.{}", generation % 2))
    }

    fn recover(&mut self) -> io::Result<()> {
        create_dirs(&self.dir)?;
        self.find_newest()?;
        for path in [self.slot_path(0), self.slot_path(1)] {
            let bytes = read_if_present(&path)?.unwrap_or_default();
            if bytes.len() < SLOT_BYTES && bytes.iter().all(|byte| *byte == 0) {
                fs::write(&path, vec![0; SLOT_BYTES])?;
            }
            // Rule 22: after a process crash, the page cache only looks durable.
            sync_path(&path)?;
        }
        sync_path(&self.dir)
    }

    fn find_newest(&mut self) -> io::Result<()> {
        let mut torn = 0;
        for path in [self.slot_path(0), self.slot_path(1)] {
            let written = read_if_present(&path)?.filter(|bytes| bytes.iter().any(|byte| *byte != 0));
            match written.map(Slot::decode) {
                None => {}
                Some(Ok(slot)) => self.saved = self.saved.take().into_iter().chain([slot]).max_by_key(|s| s.generation),
                Some(Err(error @ FormatError::UnknownVersion { .. })) => return Err(io::Error::other(error)),
                Some(Err(_)) => torn += 1,
            }
        }
        if torn == 2 {
            return Err(io::Error::other("both head files of the local metadata copy are damaged"));
        }
        Ok(())
    }

    fn load(&self) -> io::Result<Option<Bundle>> {
        let Some(slot) = &self.saved else { return Ok(None) };
        let mut chunks = Chunks::new();
        for name in &slot.chunks {
            let chunk = read_if_present(&self.dir.join(name.to_string()))?;
            chunks.insert(*name, chunk.ok_or_else(|| io::Error::other(format!("chunk {name} is missing")))?);
        }
        Ok(Some(Bundle { head: slot.head.clone(), chunks }))
    }

    fn save_with_reserve(&mut self, bundle: &Bundle) -> io::Result<()> {
        let reserve = Reserve::in_dir(&self.dir);
        let snapshot_bytes = bundle.chunks.values().map(|chunk| chunk.len() as u64).sum();
        let saved = reserve.spend_on(snapshot_bytes, || self.save(bundle));
        if saved.is_err() {
            // Left in place, a part of a snapshot would take the room of every later one.
            drop(self.remove_unnamed_chunks());
        }
        // At once, before the logs take the room of the chunks just removed. The next save tries again for the rest.
        drop(reserve.refill(RESERVE_BASE_BYTES + RESERVED_SNAPSHOTS * snapshot_bytes));
        saved
    }

    /// Removes the chunks that no head file names. What cannot be removed is tried again at the next snapshot.
    fn remove_unnamed_chunks(&self) -> io::Result<()> {
        let mut named = Vec::new();
        for generation in [0, 1] {
            let slot = read_if_present(&self.slot_path(generation))?.and_then(|bytes| Slot::decode(bytes).ok());
            named.extend(slot.into_iter().flat_map(|slot| slot.chunks));
        }
        for file_name in names_in(&self.dir)? {
            if file_name == STAGING || ChunkName::parse(&file_name).is_some_and(|name| !named.contains(&name)) {
                let _ = fs::remove_file(self.dir.join(file_name));
            }
        }
        Ok(())
    }

    fn save(&mut self, bundle: &Bundle) -> io::Result<()> {
        let (generation, had) = self.saved.as_ref().map_or((0, &[][..]), |s| (s.generation.wrapping_add(1), &s.chunks));
        let slot = Slot { generation, chunks: bundle.chunks.keys().copied().collect(), head: bundle.head.clone() };
        let new_snapshot = slot.chunks != had;
        if new_snapshot {
            for (name, chunk) in bundle.chunks.iter().filter(|(name, _)| !had.contains(name)) {
                // Never in place: a save that failed may have left a slot that names this chunk.
                let staging = self.dir.join(STAGING);
                let mut file = File::create(&staging)?;
                file.write_all(chunk)?;
                file.sync_all()?;
                fs::rename(staging, self.dir.join(name.to_string()))?;
            }
            sync_path(&self.dir)?;
        }
        let file = File::options().write(true).open(self.slot_path(generation))?;
        file.write_all_at(&slot.encode(), 0)?;
        file.sync_data()?;
        if new_snapshot {
            drop(self.remove_unnamed_chunks());
        }
        self.saved = Some(slot);
        Ok(())
    }
}
