//! The files beside a `.log`: its indexes, and the producers' state at its start.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::Segment;
use crate::cursor::{Cursor, Reading};
use crate::error::if_found;
use crate::frame::{self, Header, Magic, Place};
use crate::index::{Digest, Entry, IndexKind, Indexer};
use crate::names::FileKind;
use crate::{DiskFile, Mapping, ReadError, Result, Wait};

const PRODUCERS_MAGIC: Magic = *b"TFRP";

impl Segment {
    /// The last entry that passes `is_before`, which must hold for a prefix of the entries, and the one after it.
    pub fn search(
        self: &Arc<Self>,
        kind: IndexKind,
        wait: Wait,
        is_before: impl Fn(Entry) -> bool,
    ) -> Result<(Option<Entry>, Option<Entry>), ReadError> {
        let around = |entries: &[u8]| {
            let count = kind.count_before(entries, &is_before);
            (count.checked_sub(1).and_then(|last| kind.entry(entries, last)), kind.entry(entries, count))
        };
        let state = self.state.lock();
        let (before, after) = around(&state.indexer.unsaved[kind as usize]);
        let saved = state.saved[kind as usize].unwrap_or_default();
        drop(state);
        if before.is_some() || saved.size_bytes == 0 {
            return Ok((before, after));
        }
        let (before, saved_after) = around(&self.map(kind, saved, wait)?.bytes()[..saved.size_bytes]);
        Ok((before, saved_after.or(after)))
    }

    /// What `read` makes of the saved entries of an index, and of the others.
    pub fn scan<T>(
        self: &Arc<Self>,
        kind: IndexKind,
        wait: Wait,
        read: impl Fn(&[u8]) -> T,
    ) -> Result<[T; 2], ReadError> {
        let state = self.state.lock();
        let (saved, later) =
            (state.saved[kind as usize].unwrap_or_default(), read(&state.indexer.unsaved[kind as usize]));
        drop(state);
        if saved.size_bytes == 0 {
            return Ok([read(&[]), later]);
        }
        Ok([read(&self.map(kind, saved, wait)?.bytes()[..saved.size_bytes]), later])
    }

    /// Every entry of an index. Only the writer's copy is sure to stay complete.
    pub fn entries(self: &Arc<Self>, kind: IndexKind) -> Result<Vec<u8>, ReadError> {
        let state = self.state.lock();
        let (saved, unsaved) =
            (state.saved[kind as usize].unwrap_or_default(), state.indexer.unsaved[kind as usize].clone());
        drop(state);
        if saved.size_bytes == 0 {
            return Ok(unsaved);
        }
        Ok([&self.map(kind, saved, Wait::Block)?.bytes()[..saved.size_bytes], &unsaved].concat())
    }

    /// A map that starts with the entries that `saved` describes.
    fn map(self: &Arc<Self>, kind: IndexKind, saved: Digest, wait: Wait) -> Result<Arc<dyn Mapping>, ReadError> {
        let map = self.handles.lock().maps[kind as usize].clone();
        match map.filter(|map| map.bytes().len() >= saved.size_bytes) {
            Some(map) if wait == Wait::Block || map.is_resident() => return Ok(map),
            _ if wait == Wait::Never => return Err(ReadError::WouldBlock),
            _ => {}
        }
        let file = self.dir.env.disk.open(&self.dir.file(self.base_offset, kind.file()));
        let map = match file.and_then(|file| file.map(saved.size_bytes)) {
            // The path may have led to a successor's file, which only the directory's lock would have prevented.
            Ok(map) if !self.is_retired() && Digest::of(kind, map.bytes()) == saved => map,
            _ => Box::new(self.rebuild(kind, saved)?),
        };
        let map = Arc::<dyn Mapping>::from(map);
        let _unmapped_outside_the_lock = self.keep(|handles| handles.maps[kind as usize].replace(map.clone()));
        Ok(map)
    }

    fn rebuild(self: &Arc<Self>, kind: IndexKind, saved: Digest) -> Result<Vec<u8>, ReadError> {
        if self.is_retired() {
            return Err(ReadError::Deleted);
        }
        let path = self.dir.file(self.base_offset, kind.file());
        tracing::info!(path = %path.display(), "rebuilding an index");
        let (file, summary) = (self.file(Wait::Block)?, self.meta().summary);
        let mut indexer = Indexer::new(self.base_offset, summary.index_interval_bytes);
        let mut cursor = Cursor::new(&file, 0..summary.size_bytes, self.base_offset, Reading::Headers(Wait::Block));
        while indexer.summary.digests[kind as usize].size_bytes < saved.size_bytes
            && let Some(located) = cursor.next()?
        {
            indexer.add(&located.header, cursor.marker(&located)?.as_ref());
        }
        if indexer.summary.digests[kind as usize] != saved {
            return Err(file
                .damage(0, self.base_offset, "the batch headers are not the ones that were indexed")
                .into());
        }
        let entries = std::mem::take(&mut indexer.unsaved[kind as usize]);
        let written = self.while_listed(|| {
            let is_current = self.state.lock().saved[kind as usize] == Some(saved);
            if is_current { self.replace(kind.file())?.write_at(0, &entries) } else { Ok(()) }
        });
        if let Some(Err(error)) = written {
            tracing::warn!(path = %path.display(), %error, "cannot store a rebuilt index");
        }
        Ok(entries)
    }

    pub fn has_unsaved(&self) -> bool {
        let state = self.state.lock();
        state.unsaved_producers.is_some()
            || IndexKind::ALL
                .iter()
                .any(|&kind| state.saved[kind as usize] != Some(state.indexer.summary.digests[kind as usize]))
    }

    /// Moves the index entries from memory to their files.
    pub fn save_indexes(&self) -> Result<()> {
        for kind in IndexKind::ALL {
            let path = self.dir.file(self.base_offset, kind.file());
            let saved = self.while_listed(|| self.save_index(kind, &path));
            self.dir.env.attempt("write", &path, saved.unwrap_or(Ok(())))?;
        }
        Ok(())
    }

    fn save_index(&self, kind: IndexKind, path: &std::path::Path) -> io::Result<()> {
        let state = self.state.lock();
        let (digest, position) = (state.indexer.summary.digests[kind as usize], state.indexer.saved_bytes(kind));
        if state.saved[kind as usize] == Some(digest) {
            return Ok(());
        }
        let entries = state.indexer.unsaved[kind as usize].clone();
        drop(state);
        if kind == IndexKind::Aborted && digest.size_bytes == 0 {
            // The file would be that of the segment which this one has replaced.
            if_found(self.dir.env.disk.remove(path))?;
            self.state.lock().saved[kind as usize] = Some(digest);
            return Ok(());
        }
        let existing = if position == 0 { None } else { if_found(self.dir.env.disk.open(path))? };
        let file = existing.map_or_else(|| self.replace(kind.file()), Ok)?;
        file.write_at(position as u64, &entries)?;
        let end = (position + entries.len()) as u64;
        if position > 0 && file.size_bytes()? > end {
            file.set_size(end)?;
        }
        let mut state = self.state.lock();
        state.indexer.unsaved[kind as usize] = state.indexer.unsaved[kind as usize].split_off(entries.len());
        state.saved[kind as usize] = Some(digest);
        Ok(())
    }

    pub fn unsaved_producers(&self) -> Option<Bytes> {
        self.state.lock().unsaved_producers.clone()
    }

    /// Writes and syncs the `.producers` file, if that is still to do. Says whether the directory has a new entry.
    pub fn save_producers(&self) -> Result<bool> {
        let Some(producers) = self.unsaved_producers() else { return Ok(false) };
        let (env, path) = (&self.dir.env, self.dir.file(self.base_offset, FileKind::Producers));
        let place = Place { salt: 0, position: self.base_offset as u64, synced_below: 0 };
        let bytes = frame::build(PRODUCERS_MAGIC, place, &producers);
        let written = self.while_listed(|| {
            let file = self.replace(FileKind::Producers)?;
            file.write_at(0, &bytes).map(|()| file)
        });
        let Some(file) = env.attempt("write", &path, written.transpose())? else { return Ok(false) };
        env.fatal("sync", &path, file.sync())?;
        self.state.lock().unsaved_producers = None;
        Ok(true)
    }

    /// The encoded producers at the segment's start: empty if there were none, `None` if their file is lost.
    pub fn producers_at_start(&self) -> Result<Option<Bytes>> {
        if !self.meta().history.has_producers {
            return Ok(Some(Bytes::new()));
        }
        if let Some(producers) = self.unsaved_producers() {
            return Ok(Some(producers));
        }
        let (env, path) = (&self.dir.env, self.dir.file(self.base_offset, FileKind::Producers));
        let read = if_found(env.disk.open(&path).and_then(|file| {
            let mut bytes = vec![0; file.size_bytes()? as usize];
            file.read_at(0, &mut bytes).map(|()| bytes)
        }));
        let bytes = env.attempt("read", &path, read)?.unwrap_or_default();
        let header = Header::parse(PRODUCERS_MAGIC, None, &bytes, &path)?;
        let header = header.filter(|header| header.place.position == self.base_offset as u64);
        Ok(header.and_then(|header| header.body(&bytes[frame::HEADER_BYTES..])).map(Bytes::copy_from_slice))
    }

    /// Runs `action` under the directory's lock, unless the segment's paths may belong to another by now.
    fn while_listed<T>(&self, action: impl FnOnce() -> T) -> Option<T> {
        let generation = self.dir.lock();
        (generation.is_some() && !self.is_retired() && self.dir.env.check().is_ok()).then(action)
    }

    /// A new file in place of the old one, which a reader may have mapped.
    fn replace(&self, kind: FileKind) -> io::Result<Box<dyn DiskFile>> {
        let (disk, path) = (&self.dir.env.disk, self.dir.file(self.base_offset, kind));
        if_found(disk.remove(&path))?;
        disk.create(&path)
    }
}
