//! Cutting a log's tail.
//!
//! What stays is flushed first, so that the journal has nothing more to give. Then one commit records the shorter log
//! under a new generation, which kills its journal entries. Only then are files cut. A crash before the cut is durable
//! leaves a log that ends somewhere between the new end and the old, and never one with a hole.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Contents, Log, Progress};
use crate::catalog::{Catalog, Change, Record, Trust};
use crate::cursor::{Cursor, Reading};
use crate::dir::Tidy;
use crate::flush::{Root, flush_all};
use crate::index::{IndexKind, Indexer};
use crate::producers::Producers;
use crate::read::seek;
use crate::segment::{DataFile, Segment};
use crate::{ReadError, Result, Wait};

/// The log as it will be.
struct Shorter {
    contents: Contents,
    /// The last segment's file and its new size, if the cut falls inside it.
    cut: Option<(Arc<DataFile>, u64)>,
    /// How many of the old segments stay as they are.
    whole_count: usize,
}

impl Log {
    /// `offset` is at most the end.
    pub(crate) fn truncate(&mut self, offset: i64, generation: u64, catalog: &Mutex<Catalog>) -> Result<()> {
        let (dir, env) = (self.dir.clone(), self.dir.env.clone());
        let mut flush = self.flush();
        flush.save_producers(&self.contents.segments)?;
        let Shorter { contents, cut, whole_count } = self.shorten(offset)?;
        flush_all(&env, [flush].iter(), Root::Unchanged)?;

        let (snapshot, start_offset, end_offset) = (contents.snapshot(), contents.start_offset, contents.end_offset);
        let high_watermark = self.high_watermark.clamp(start_offset, end_offset);
        let (synced, trust) = (snapshot.end(), Trust::Sound);
        let record =
            Record { generation, start_offset, high_watermark, synced, trust, snapshot: Some(snapshot.clone()) };
        catalog.lock().commit(vec![Change::Put { id: self.id(), record }])?;

        let old = std::mem::replace(&mut self.contents, contents);
        let was =
            std::mem::replace(&mut self.progress, Progress::settled(snapshot.clone(), start_offset, high_watermark));
        self.progress.announced = (was.announced.0.min(start_offset), was.announced.1.min(end_offset));
        (self.progress.is_busy, self.progress.is_sync_requested) = (was.is_busy, was.is_sync_requested);
        self.progress.safe_snapshot = was.safe_snapshot.filter(|safe| safe.end_offset <= end_offset);
        // For the next checkpoint to write the indexes.
        self.progress.changed_layout();
        (self.generation, self.high_watermark, self.is_sealed) = (generation, high_watermark, false);
        self.publish(&old.segments[whole_count..]);
        self.shed_blemishes();
        *dir.lock() = Some(generation);

        let removed = (|| {
            if let Some((file, size_bytes)) = cut {
                file.cut(&env, size_bytes)?;
                file.sync(&env)?;
            }
            dir.tidy(generation, &snapshot, &dir.list()?, Tidy::All)?;
            dir.sync()
        })();
        removed.map_err(|error| env.stop(format!("cannot finish truncating {}: {error}", dir.path.display())))
    }

    fn shorten(&self, offset: i64) -> Result<Shorter> {
        let old = &self.contents;
        let number = old.segments.partition_point(|segment| segment.next_offset() <= offset);
        let (mut end_offset, mut cut, mut segments) = (offset, None, old.segments[..number].to_vec());
        if let Some(segment) = old.segments.get(number) {
            let file = segment.file_for_writer()?;
            let head = segment.checked(head_of(segment, &file, offset))?;
            end_offset = head.as_ref().map_or(segment.base_offset, |head| head.next_offset());
            if end_offset <= old.start_offset {
                end_offset = old.start_offset.min(offset);
            } else if let Some(head) = head {
                cut = Some((head.adopt(file), head.size_bytes()));
                segments.push(head);
            }
        }
        let mut cleaning = old.cleaning;
        cleaning.clean_offset = cleaning.clean_offset.min(end_offset);
        let contents = Contents {
            start_offset: old.start_offset.min(end_offset),
            end_offset,
            epochs: old.epochs.iter().copied().filter(|epoch| epoch.start_offset < end_offset).collect(),
            producers: self.producers_at(end_offset)?,
            segments,
            cleaning,
        };
        Ok(Shorter { contents, cut, whole_count: number })
    }

    /// Replays from the latest state known at or below `offset`.
    fn producers_at(&self, offset: i64) -> Result<Producers> {
        let Contents { producers, segments, .. } = &self.contents;
        if !producers.any_after(offset) {
            return Ok(producers.clone());
        }
        let segments = &segments[..segments.partition_point(|segment| segment.base_offset <= offset)];
        let Some(first) = segments.first() else { return Ok(Producers::default()) };
        let snapshots = [&self.progress.snapshot, &self.progress.safe_snapshot].into_iter().flatten();
        let usable = snapshots.filter(|snapshot| (first.base_offset..=offset).contains(&snapshot.end_offset));
        let mut known =
            usable.max_by_key(|snapshot| snapshot.end_offset).map(|best| (best.end_offset, best.producers.clone()));
        for segment in segments.iter().rev() {
            if known.as_ref().is_some_and(|(known_offset, _)| *known_offset >= segment.base_offset) {
                break;
            }
            if let Some(producers) = segment.producers_at_start()? {
                known = Some((segment.base_offset, producers));
            }
        }
        let decoded = known.and_then(|(from_offset, bytes)| Some((from_offset, Producers::decode(&bytes)?)));
        let (from_offset, mut producers) = decoded.unwrap_or((first.base_offset, Producers::default()));
        producers.prepare_replay(from_offset, self.purged_below());
        for segment in segments.iter().filter(|segment| segment.next_offset() > from_offset) {
            let (file, appended_ms) = (segment.file_for_writer()?, segment.meta().history.appended_ms);
            let mut replay = || {
                let (mut cursor, mut next) = seek(segment, &file, from_offset, Wait::Block)?;
                while let Some(batch) = next.filter(|batch| batch.header.last_offset() < offset) {
                    producers.add(&batch.header, cursor.marker(&batch)?.as_ref(), appended_ms);
                    next = cursor.next()?;
                }
                Ok(())
            };
            segment.checked(replay())?;
        }
        Ok(producers)
    }
}

/// The segment without the batches that reach `offset`, unless none is left.
fn head_of(segment: &Arc<Segment>, file: &DataFile, offset: i64) -> Result<Option<Arc<Segment>>, ReadError> {
    let meta = segment.meta();
    if offset <= segment.base_offset {
        return Ok(None);
    }
    // Looking for the offset before leaves the first batch that goes unread, and that may be a damaged one.
    let (_, edge) = seek(segment, file, offset - 1, Wait::Block)?;
    let edge = edge.ok_or_else(|| file.damage(meta.summary.size_bytes, offset, "the segment ends too early"))?;
    let size_bytes = if edge.header.last_offset() < offset { edge.end() } else { edge.position };
    if size_bytes == 0 {
        return Ok(None);
    }
    let (offsets, times) = (segment.entries(IndexKind::Offset)?, segment.entries(IndexKind::Time)?);
    let aborts = segment.entries(IndexKind::Aborted)?;
    let mut indexer = Indexer::rewind(&meta.summary, [&offsets, &times, &aborts], size_bytes);
    let rest = indexer.summary.size_bytes..size_bytes;
    let mut cursor = Cursor::new(file, rest, segment.base_offset, Reading::Headers(Wait::Block));
    while let Some(batch) = cursor.next()? {
        indexer.add(&batch.header, cursor.marker(&batch)?.as_ref());
    }
    Ok(Some(Segment::new(&segment.dir, indexer, meta.history, meta.revision, segment.unsaved_producers())))
}
