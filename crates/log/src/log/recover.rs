//! Brings one log back: its snapshot, then the journal's copies, then whatever whole batches follow.

use std::path::PathBuf;
use std::sync::Arc;

use super::Point;
use super::contents::{Contents, Order};
use crate::catalog::{Record, Snapshot, Trust};
use crate::cursor::{Cursor, Reading};
use crate::dir::{LogDir, Tidy};
use crate::flush::Flush;
use crate::journal::{Journal, Patch};
use crate::names::{FileKind, FileName};
use crate::segment::{DataFile, Segment};
use crate::{Damage, Error, LogConfig, ReadError, Result};

const COPY_BYTES: usize = 1 << 20;

pub(crate) struct Recovered {
    pub finding: Finding,
    /// Must be done before any offset is reported (rule 22).
    pub flush: Flush,
}

pub(crate) enum Finding {
    /// Exactly what the snapshot says.
    AsRecorded(Contents),
    /// Longer than that, or cut.
    Changed(Contents),
    Damaged(Damage),
}

struct Recovery<'a> {
    dir: &'a Arc<LogDir>,
    record: &'a Record,
    files: Vec<FileName>,
    /// The files that were written to.
    touched: Vec<(i64, Arc<DataFile>)>,
    /// Files with junk at their end, and where it starts.
    torn: Vec<(Arc<DataFile>, u64)>,
    /// Why the scan ended where it did, if not at the end of the last file.
    stop: Option<Damage>,
    now_ms: i64,
}

/// `record.synced` takes in what the journal knows.
pub(crate) fn recover(
    dir: &Arc<LogDir>,
    record: &Record,
    journal: &Journal,
    patches: &[Patch],
    now_ms: i64,
) -> Result<Recovered> {
    let mut recovery =
        Recovery { dir, record, files: dir.list()?, touched: Vec::new(), torn: Vec::new(), stop: None, now_ms };
    let finding = match recovery.run(journal, patches) {
        Err(Error::Damaged(damage)) => Finding::Damaged(damage),
        other => other?,
    };
    let files = recovery.touched.into_iter().map(|(_, file)| file).collect();
    Ok(Recovered { finding, flush: Flush { dir: dir.clone(), files, has_new_files: true, is_new_log: false } })
}

impl Recovery<'_> {
    fn run(&mut self, journal: &Journal, patches: &[Patch]) -> Result<Finding> {
        let snapshot = self.record.snapshot.clone().unwrap_or_else(|| Arc::new(self.blank_snapshot()));
        if self.dir.promote(self.record.generation, &snapshot, &self.files)? {
            self.files = self.dir.list()?;
        }
        self.patch(journal, patches.iter().filter(|patch| patch.end.offset > snapshot.end_offset))?;
        if let Trust::Lost { file, position } = &self.record.trust {
            let (id, file, position) = (self.dir.id, self.dir.env.root.join(file), *position);
            let reason = "the volume's record of what had been synced is unreadable".into();
            return Err(Damage { id, file, position, offset: self.record.synced.offset, reason }.into());
        }

        if self.record.trust == Trust::Missing {
            let offset = self.record.start_offset;
            return Err(self.damage(self.dir.path.clone(), 0, offset, "its directory went missing").into());
        }

        let undecodable = || self.damage(self.dir.path.clone(), 0, 0, "its producers cannot be decoded");
        let mut contents = Contents::restore(self.dir, &snapshot).ok_or_else(undecodable)?;
        self.check_listed(&mut contents)?;
        while self.has_log(contents.end_offset) {
            let segment = contents.next_segment(self.dir, LogConfig::default().index_interval_bytes, self.now_ms);
            self.scan(&mut contents, &segment)?;
            if segment.size_bytes() == 0 {
                break;
            }
        }
        let is_beyond = |file: &&FileName| file.kind == FileKind::Log && file.base_offset >= contents.end_offset;
        let beyond = self.files.iter().find(is_beyond).copied();
        let is_whole = self.torn.is_empty() && beyond.is_none();
        if contents.end_offset < self.record.synced.offset || (self.record.trust == Trust::Unchecked && !is_whole) {
            return Err(self.explain(&contents).into());
        }

        for (file, size_bytes) in &self.torn {
            tracing::info!(path = %file.path.display(), size_bytes, "cutting a torn tail");
            file.cut(&self.dir.env, *size_bytes)?;
        }
        let is_as_recorded = is_whole && contents.end_offset == snapshot.end_offset && self.record.snapshot.is_some();
        let snapshot = if is_as_recorded { snapshot } else { contents.snapshot() };
        self.dir.tidy(self.record.generation, &snapshot, &self.files, Tidy::All)?;
        Ok(if is_as_recorded { Finding::AsRecorded(contents) } else { Finding::Changed(contents) })
    }

    fn blank_snapshot(&self) -> Snapshot {
        let first = self.files.iter().find(|file| file.kind == FileKind::Log);
        let first = first.filter(|_| self.record.trust == Trust::Unchecked);
        Snapshot { end_offset: first.map_or(0, |first| first.base_offset), ..Snapshot::default() }
    }

    fn has_log(&self, base_offset: i64) -> bool {
        self.files.binary_search(&FileName { base_offset, kind: FileKind::Log }).is_ok()
    }

    fn touch(&mut self, base_offset: i64) -> Result<Arc<DataFile>> {
        if let Some((_, file)) = self.touched.iter().rfind(|(touched, _)| *touched == base_offset) {
            return Ok(file.clone());
        }
        let (env, path) = (&self.dir.env, self.dir.file(base_offset, FileKind::Log));
        let file = DataFile::new(env.attempt("open", &path, env.disk.open(&path))?, path, self.dir.id);
        self.touched.push((base_offset, file.clone()));
        Ok(file)
    }

    /// Writes the journal's copies back, joining neighbours. A missing file is left for the scan to report.
    fn patch<'p>(&mut self, journal: &Journal, patches: impl Iterator<Item = &'p Patch>) -> Result<()> {
        let (mut patches, mut bytes) = (patches.peekable(), Vec::new());
        while let Some(patch) = patches.next() {
            let (filled, end) = (bytes.len(), (patch.end.base_offset, patch.end.position));
            bytes.resize(filled + patch.size_bytes as usize, 0);
            journal.read(patch.journal_position, &mut bytes[filled..])?;
            if bytes.len() < COPY_BYTES
                && patches.peek().is_some_and(|next| (next.end.base_offset, next.position()) == end)
            {
                continue;
            }
            if self.has_log(patch.end.base_offset) {
                let file = self.touch(patch.end.base_offset)?;
                self.dir.env.attempt(
                    "write",
                    &file.path,
                    file.raw.write_at(patch.position() - filled as u64, &bytes),
                )?;
            }
            bytes.clear();
        }
        Ok(())
    }

    /// Compares the snapshot's segments with their files by size alone, and reads what the last has gained.
    fn check_listed(&mut self, contents: &mut Contents) -> Result<()> {
        let segments = contents.segments.clone();
        for (number, segment) in segments.iter().enumerate() {
            let (base_offset, listed_bytes) = (segment.base_offset, segment.size_bytes());
            let (env, path) = (&self.dir.env, self.dir.file(base_offset, FileKind::Log));
            if !self.has_log(base_offset) {
                return Err(self.damage(path, 0, base_offset, "the file is missing").into());
            }
            let size_bytes = env.attempt("inspect", &path, env.disk.size_bytes(&path))?;
            if size_bytes < listed_bytes {
                let reason = format!("the file ends here, but {listed_bytes} bytes had been synced");
                return Err(self.damage(path, size_bytes, base_offset, &reason).into());
            } else if size_bytes > listed_bytes && number + 1 == segments.len() {
                self.scan(contents, segment)?;
            } else if size_bytes > listed_bytes {
                let file = self.touch(base_offset)?;
                self.torn.push((file, listed_bytes));
            }
        }
        Ok(())
    }

    /// Adds the whole batches that follow what `segment` is known to hold.
    fn scan(&mut self, contents: &mut Contents, segment: &Arc<Segment>) -> Result<()> {
        let (env, file) = (&self.dir.env, self.touch(segment.base_offset)?);
        let (start, end) = (segment.size_bytes(), env.attempt("inspect", &file.path, file.raw.size_bytes())?);
        let mut order =
            Order { end_offset: contents.end_offset, epoch: contents.last_epoch(), may_overlap: start == 0 };
        let mut cursor = Cursor::new(&file, start..end, contents.end_offset, Reading::Batches);
        let mut first_unsynced = None;
        let mut read = || -> Result<(), ReadError> {
            while let Some(batch) = cursor.next()? {
                cursor.verify(&batch)?;
                order.admit(&batch.header).map_err(|what| cursor.damage(&batch, what))?;
                let (synced, base_offset) = (self.record.synced, segment.base_offset);
                let point = Point { offset: batch.header.next_offset(), base_offset, position: batch.end() };
                let reaches = point.offset >= synced.offset
                    || (base_offset, point.position) >= (synced.base_offset, synced.position);
                if contents.end_offset >= synced.offset {
                    first_unsynced.get_or_insert(batch.position);
                } else if reaches && point != synced {
                    return Err(cursor.damage(&batch, "the batch's offsets are not the ones that were synced").into());
                }
                contents.add(segment, &batch.header, cursor.marker(&batch)?.as_ref(), self.now_ms);
            }
            Ok(())
        };
        self.stop = match read() {
            Err(ReadError::Damaged(damage)) => Some(Damage { offset: contents.end_offset, ..damage }),
            other => segment.checked(other).map(|()| None)?,
        };
        segment.forget_recent();
        if self.stop.is_some() {
            self.torn.push((file.clone(), segment.size_bytes()));
        }
        // If a sync failed before the crash, these pages pass for clean, and only writing them again gets them stored.
        let unsynced =
            first_unsynced.filter(|_| self.record.trust == Trust::Sound).unwrap_or(end)..segment.size_bytes();
        for position in unsynced.clone().step_by(COPY_BYTES) {
            let mut bytes = vec![0; COPY_BYTES.min((unsynced.end - position) as usize)];
            env.attempt("read", &file.path, file.raw.read_at(position, &mut bytes))?;
            env.attempt("write", &file.path, file.raw.write_at(position, &bytes))?;
        }
        Ok(())
    }

    fn explain(&self, contents: &Contents) -> Damage {
        let first_torn = self.torn.first().map(|(file, position)| (file.path.clone(), *position));
        let last =
            contents.segments.last().map(|last| (self.dir.file(last.base_offset, FileKind::Log), last.size_bytes()));
        let (file, position) = first_torn.or(last).unwrap_or((self.dir.file(contents.end_offset, FileKind::Log), 0));
        let ends_early = || self.damage(file, position, contents.end_offset, "the batches that follow are missing");
        self.stop.clone().unwrap_or_else(ends_early)
    }

    fn damage(&self, file: PathBuf, position: u64, offset: i64, reason: &str) -> Damage {
        Damage { id: self.dir.id, file, position, offset, reason: reason.into() }
    }
}
