//! A disk that reads the real one, and keeps every change in memory.
//!
//! On it the broker's own recovery can run, journal replay included, while no file is even opened for writing.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;
use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use taffrail_log::{Disk, DiskFile, Mapping, OsDisk};

const PAGE_BYTES: u64 = 16 << 10;

#[derive(Default)]
pub struct Overlay {
    entries: Mutex<BTreeMap<PathBuf, Entry>>,
    /// The first file that exists and could not be opened. The scrub would pass over it in silence.
    pub unreadable: Mutex<Option<String>>,
}

#[derive(Clone)]
enum Entry {
    File(Arc<Mutex<Contents>>),
    /// An empty directory that is not on the real disk.
    Dir,
    Gone,
}

#[derive(Default)]
struct Contents {
    origin: Option<PathBuf>,
    /// How much of the origin still shows.
    origin_bytes: u64,
    size_bytes: u64,
    changed_pages: BTreeMap<u64, Vec<u8>>,
}

struct Handle {
    origin: Option<File>,
    contents: Arc<Mutex<Contents>>,
}

impl Overlay {
    fn set(&self, path: &Path, entry: Entry) -> io::Result<()> {
        self.entries.lock().insert(path.to_owned(), entry);
        Ok(())
    }

    fn contents(&self, path: &Path) -> io::Result<Arc<Mutex<Contents>>> {
        let mut entries = self.entries.lock();
        let entry = match entries.entry(path.to_owned()) {
            Slot::Occupied(known) => known.into_mut(),
            Slot::Vacant(unknown) => {
                let (size_bytes, origin) = (fs::metadata(path)?.len(), Some(path.to_owned()));
                let contents = Contents { origin, origin_bytes: size_bytes, size_bytes, ..Contents::default() };
                unknown.insert(Entry::File(Arc::new(Mutex::new(contents))))
            }
        };
        if let Entry::File(contents) = entry { Ok(contents.clone()) } else { Err(ErrorKind::NotFound.into()) }
    }
}

impl Disk for Overlay {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.set(path, Entry::Dir)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.set(path, Entry::Gone)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let entries = self.entries.lock();
        let mut names = match entries.get(path) {
            None => OsDisk.list(path)?,
            Some(Entry::Dir) => Vec::new(),
            Some(_) => return Err(ErrorKind::NotFound.into()),
        };
        let below = entries.range(path.to_owned()..).take_while(|(inner, _)| inner.starts_with(path));
        let children = below.filter(|(inner, _)| inner.parent() == Some(path));
        names.extend(children.filter_map(|(child, _)| Some(child.file_name()?.to_string_lossy().into_owned())));
        names.retain(|name| !matches!(entries.get(&path.join(name)), Some(Entry::Gone)));
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.set(path, Entry::File(Arc::default()))?;
        self.open(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let contents = self.contents(path)?;
        let origin = contents.lock().origin.as_ref().map(File::open).transpose().inspect_err(|error| {
            self.unreadable.lock().get_or_insert_with(|| format!("cannot read {path:?}: {error}"));
        })?;
        Ok(Box::new(Handle { origin, contents }))
    }

    fn size_bytes(&self, path: &Path) -> io::Result<u64> {
        Ok(self.contents(path)?.lock().size_bytes)
    }

    /// A directory is only ever renamed in order to be removed, so its files need not follow.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.set(to, if from.is_dir() { Entry::Dir } else { Entry::File(self.contents(from)?) })?;
        self.set(from, Entry::Gone)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.set(to, Entry::File(self.contents(from)?))
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(u64::MAX)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.set(path, Entry::Gone)
    }

    fn random(&self) -> u64 {
        OsDisk.random()
    }
}

impl Handle {
    /// Past the end there are zeros.
    fn fill(&self, contents: &Contents, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let shown_bytes = contents.origin_bytes.saturating_sub(position).min(buffer.len() as u64) as usize;
        if let Some(origin) = &self.origin {
            origin.read_exact_at(&mut buffer[..shown_bytes], position)?;
        }
        buffer[shown_bytes..].fill(0);
        let end = position + buffer.len() as u64;
        for (&start, page) in contents.changed_pages.range(position - position % PAGE_BYTES..end) {
            let (from, to) = (start.max(position), (start + PAGE_BYTES).min(end));
            let within = |base: u64| (from - base) as usize..(to - base) as usize;
            buffer[within(position)].copy_from_slice(&page[within(start)]);
        }
        Ok(())
    }
}

impl DiskFile for Handle {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.contents.lock().size_bytes)
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let contents = self.contents.lock();
        if position.saturating_add(buffer.len() as u64) > contents.size_bytes {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.fill(&contents, position, buffer)
    }

    fn write_parts_at(&self, mut position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let mut contents = self.contents.lock();
        for mut rest in parts.iter().map(|part| &part[..]) {
            while !rest.is_empty() {
                let (start, within) = (position - position % PAGE_BYTES, (position % PAGE_BYTES) as usize);
                let (piece, mut page) =
                    (&rest[..rest.len().min(PAGE_BYTES as usize - within)], vec![0; PAGE_BYTES as usize]);
                self.fill(&contents, start, &mut page)?;
                // Recovery writes much back as it found it, which need not take memory.
                if !page[within..].starts_with(piece) {
                    page[within..within + piece.len()].copy_from_slice(piece);
                    contents.changed_pages.insert(start, page);
                }
                (position, rest) = (position + piece.len() as u64, &rest[piece.len()..]);
                contents.size_bytes = contents.size_bytes.max(position);
            }
        }
        Ok(())
    }

    fn set_size(&self, size_bytes: u64) -> io::Result<()> {
        let mut contents = self.contents.lock();
        (contents.size_bytes, contents.origin_bytes) = (size_bytes, contents.origin_bytes.min(size_bytes));
        contents.changed_pages.retain(|start, page| {
            page.iter_mut().skip(size_bytes.saturating_sub(*start) as usize).for_each(|byte| *byte = 0);
            *start < size_bytes
        });
        Ok(())
    }

    fn allocate(&self, size_bytes: u64) -> io::Result<()> {
        self.set_size(size_bytes.max(self.size_bytes()?))
    }

    fn start_writeback(&self) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn is_cached(&self, _: u64, _: u64) -> bool {
        true
    }

    fn map(&self, size_bytes: usize) -> io::Result<Box<dyn Mapping>> {
        let mut bytes = vec![0; size_bytes];
        self.read_at(0, &mut bytes)?;
        Ok(Box::new(bytes))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_behaves_like_a_real_one_which_stays_as_it_was() {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let (path, original) = (dir.path().join("a"), vec![7; 50_000]);
        fs::write(&path, &original).unwrap();
        let (overlay, mut model) = (Overlay::default(), original.clone());
        overlay.rename(&path, &dir.path().join("b")).unwrap();
        assert_eq!(overlay.list(dir.path()).unwrap(), ["b"]);
        let file = overlay.open(&dir.path().join("b")).unwrap();
        for _ in 0..300 {
            let (position, bytes) = (rng.usize(..70_000), vec![rng.u8(6..9); rng.usize(1..40_000)]);
            if rng.u8(..4) == 0 {
                file.set_size(position as u64).unwrap();
                model.resize(position, 0);
            } else {
                file.write_at(position as u64, &bytes).unwrap();
                model.resize(model.len().max(position + bytes.len()), 0);
                model[position..position + bytes.len()].copy_from_slice(&bytes);
            }
            let from = rng.usize(..=model.len());
            let mut read = vec![1; model.len() - from];
            file.read_at(from as u64, &mut read).unwrap();
            assert!(read == model[from..] && file.read_at(model.len() as u64, &mut [0]).is_err());
        }
        assert_eq!((fs::read(&path).unwrap(), OsDisk.list(dir.path()).unwrap()), (original, vec!["a".to_owned()]));
    }
}
