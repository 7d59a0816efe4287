//! Making a usable log of what comes before the damage.
//!
//! The rest is stored in the quarantine first. Then one commit records the shorter log, and only then are files cut.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Contents, Log, Order, Progress};
use crate::catalog::{Catalog, Change, Record, Snapshot, Trust};
use crate::cursor::{Cursor, Reading};
use crate::dir::Tidy;
use crate::error::naming;
use crate::flush::{Flush, Root, flush_all};
use crate::index::Indexer;
use crate::names::{FileKind, FileName};
use crate::producers::Producers;
use crate::scrub::{Check, Expected, Verdict, is_loss};
use crate::segment::{DataFile, History, Segment};
use crate::{LogConfig, Result, Wait};

const COPY_BYTES: usize = 1 << 20;

impl Log {
    /// No job may be out that still counts, and the catalog must be up to date.
    pub(crate) fn salvage(
        &mut self,
        quarantine: &Path,
        generation: u64,
        catalog: &Mutex<Catalog>,
        now_ms: i64,
    ) -> Result<()> {
        let (dir, env) = (self.dir.clone(), self.dir.env.clone());
        let old = catalog.lock().state.records.get(&self.id()).cloned().unwrap_or_default();
        match env.disk.create_dir(&dir.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => env.attempt("create", &dir.path, created)?,
        }
        let files = dir.list()?;
        let mut contents = self.good_prefix(&old, &files, now_ms)?;
        contents.advance_start(old.start_offset);
        if contents.segments.is_empty() {
            let offset = contents.start_offset.max(old.start_offset);
            (contents.start_offset, contents.end_offset) = (offset, offset);
            contents.epochs.iter_mut().for_each(|epoch| epoch.start_offset = offset);
        }
        let (snapshot, start_offset, end_offset) = (contents.snapshot(), contents.start_offset, contents.end_offset);
        self.keep_rest(quarantine, &snapshot, &files)?;

        let mut flush = Flush { dir: dir.clone(), files: Vec::new(), has_new_files: true, is_new_log: true };
        if let Some(last) = contents.segments.last() {
            // Through the old segment's file, so that its slices learn of the cut.
            let holder = self.segment_at(last.base_offset).unwrap_or(last);
            flush.files.push(last.adopt(holder.file_for_writer()?));
        }
        flush.save_producers(&contents.segments)?;
        flush_all(&env, [&flush].into_iter(), Root::Changed)?;
        let high_watermark = old.high_watermark.clamp(start_offset, end_offset);
        let (synced, trust) = (snapshot.end(), Trust::Sound);
        let record =
            Record { generation, start_offset, high_watermark, synced, trust, snapshot: Some(snapshot.clone()) };
        catalog.lock().commit(vec![Change::Put { id: self.id(), record }])?;

        let gone = std::mem::replace(&mut self.contents, contents);
        let is_busy = self.progress.is_busy;
        self.progress = Progress { is_busy, ..Progress::settled(snapshot.clone(), start_offset, high_watermark) };
        self.progress.changed_layout();
        (self.generation, self.high_watermark, self.is_sealed) = (generation, high_watermark, false);
        (self.unusable, self.blemishes, self.tombstones.kept) = (None, Vec::new(), None);
        self.publish(&gone.segments);
        *dir.lock() = Some(generation);
        tracing::warn!(log = %self.id(), start_offset, end_offset, rest = %quarantine.display(), "salvaged a log");

        let removed = (|| {
            for file in &flush.files {
                file.cut(&env, synced.position)?;
                file.sync(&env)?;
            }
            dir.tidy(generation, &snapshot, &dir.list()?, Tidy::All)?;
            dir.sync()
        })();
        removed.map_err(|error| env.stop(format!("cannot finish salvaging {}: {error}", dir.path.display())))
    }

    /// Follows the segments' names from the first, for as long as the batches are sound.
    fn good_prefix(&self, record: &Record, files: &[FileName], now_ms: i64) -> Result<Contents> {
        let env = &self.dir.env;
        let first_file = files.iter().find(|file| file.kind == FileKind::Log).map_or(0, |first| first.base_offset);
        let unlisted = || Arc::new(Snapshot { end_offset: first_file, ..Snapshot::default() });
        let snapshot = record.snapshot.clone().unwrap_or_else(unlisted);
        let first = snapshot.segments.first();
        let start_offset = first.map_or(snapshot.end_offset, |first| first.summary.base_offset);
        let producers = match first {
            Some(first) => Segment::restore(&self.dir, first).producers_at_start()?,
            None => Some(snapshot.producers.clone()),
        };
        let mut producers = producers.and_then(|bytes| Producers::decode(&bytes)).unwrap_or_default();
        producers.prepare_replay(start_offset, snapshot.cleaning.purged_below);
        let mut contents = Contents { start_offset, end_offset: start_offset, producers, ..Contents::default() };

        while files.binary_search(&FileName { base_offset: contents.end_offset, kind: FileKind::Log }).is_ok() {
            let (base_offset, path) = (contents.end_offset, self.dir.file(contents.end_offset, FileKind::Log));
            let file = DataFile::new(env.attempt("open", &path, env.disk.open(&path))?, path, self.id());
            let listed = snapshot.segment(base_offset);
            let mut size_bytes = env.attempt("inspect", &file.path, file.raw.size_bytes())?;
            let closed = listed.filter(|listed| listed.summary.next_offset < snapshot.end_offset);
            size_bytes = size_bytes.min(closed.map_or(u64::MAX, |closed| closed.summary.size_bytes));
            let found = self.unusable.as_ref().filter(|damage| damage.file == file.path);
            size_bytes = size_bytes.min(found.map_or(u64::MAX, |damage| damage.position));
            let whole = listed.filter(|listed| listed.summary.size_bytes == size_bytes);
            let expected = Expected {
                size_bytes,
                next_offset: whole.map(|whole| whole.summary.next_offset),
                start_offset: record.start_offset,
                epochs: snapshot.epochs.clone(),
                epochs_end_offset: snapshot.end_offset,
            };
            let may_overlap = base_offset <= record.start_offset.max(start_offset);
            let order = Order { end_offset: base_offset, epoch: contents.last_epoch(), may_overlap };
            let verdict = Check::at(0, order).advance(&file, &expected, u64::MAX, &mut |_| ControlFlow::Continue(()));
            let good_bytes = match env.attempt("read", &file.path, verdict)? {
                Verdict::Flawed(flaw) => flaw.damage.position,
                _ => size_bytes,
            };

            let interval_bytes = LogConfig::default().index_interval_bytes;
            let segment = match listed {
                Some(listed) => {
                    let producers = contents.producers.encode();
                    let history = History { has_producers: producers.is_some(), ..listed.history };
                    let indexer = Indexer::new(base_offset, listed.summary.index_interval_bytes);
                    Segment::new(&self.dir, indexer, history, listed.revision, producers)
                }
                None => contents.next_segment(&self.dir, interval_bytes, now_ms),
            };
            let appended_ms = listed.map_or(now_ms, |listed| listed.history.appended_ms);
            let mut cursor = Cursor::new(&file, 0..good_bytes, base_offset, Reading::Headers(Wait::Block));
            while let Some(batch) = segment.checked(cursor.next())? {
                contents.add(&segment, &batch.header, segment.checked(cursor.marker(&batch))?.as_ref(), appended_ms);
            }
            segment.forget_recent();
            file.sync(env)?;
            if good_bytes == 0 || good_bytes < size_bytes || found.is_some() {
                break;
            }
        }
        contents.cleaning = snapshot.cleaning;
        contents.cleaning.clean_offset = contents.cleaning.clean_offset.min(contents.end_offset);
        Ok(contents)
    }

    /// Stores every byte of records that `kept` leaves out: whole files by a link, and the last one's tail by a copy.
    fn keep_rest(&self, quarantine: &Path, kept: &Snapshot, files: &[FileName]) -> Result<()> {
        let (env, mut has_dir) = (&self.dir.env, false);
        for name in files.iter().filter(|file| matches!(file.kind, FileKind::Log | FileKind::Cleaned { .. })) {
            let path = self.dir.file(name.base_offset, name.kind);
            let size_bytes = env.attempt("inspect", &path, env.disk.size_bytes(&path))?;
            let listed = kept.segment(name.base_offset).filter(|_| name.kind == FileKind::Log);
            let kept_bytes = listed.map_or(0, |listed| listed.summary.size_bytes);
            if kept_bytes >= size_bytes {
                continue;
            }
            if !std::mem::replace(&mut has_dir, true) {
                env.attempt("create", quarantine, env.disk.create_dir(quarantine))?;
            }
            if kept_bytes > 0 {
                self.copy(&path, kept_bytes..size_bytes, &quarantine.join(format!("{name}.from-{kept_bytes}")))?;
            } else if env.disk.link(&path, &quarantine.join(name.to_string())).is_err() {
                self.copy(&path, 0..size_bytes, &quarantine.join(name.to_string()))?;
            }
        }
        if has_dir { env.sync_dir(quarantine) } else { Ok(()) }
    }

    /// What the disk cannot read becomes zeros.
    fn copy(&self, from: &Path, range: std::ops::Range<u64>, to: &Path) -> Result<()> {
        const PAGE_BYTES: usize = 4096;
        let env = &self.dir.env;
        let source = DataFile::new(env.attempt("open", from, env.disk.open(from))?, from.into(), self.id());
        let copy = env.attempt("create", to, env.disk.create(to))?;
        for position in range.clone().step_by(COPY_BYTES) {
            let mut bytes = vec![0; COPY_BYTES.min((range.end - position) as usize)];
            if source.raw.read_at(position, &mut bytes).is_err() {
                for (page, position) in bytes.chunks_mut(PAGE_BYTES).zip((position..).step_by(PAGE_BYTES)) {
                    match source.raw.read_at(position, page).map_err(|error| naming(from, error)) {
                        Err(error) if is_loss(&error) => page.fill(0),
                        read => env.attempt("read", from, read)?,
                    }
                }
            }
            env.attempt("write", to, copy.write_at(position - range.start, &bytes))?;
        }
        env.fatal("sync", to, copy.sync())
    }
}
