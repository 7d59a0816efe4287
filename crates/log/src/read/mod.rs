//! Reading a log from any thread.

mod slice;
mod time;

use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;

pub use self::slice::Slice;
pub use self::time::TimedOffset;
use crate::aborted::{Aborted, overlapping};
use crate::cursor::{Cursor, Located, Reading};
use crate::index::{Entry, IndexKind};
use crate::segment::{DataFile, Segment};
use crate::{Damage, EpochStart, ReadError};

/// What to do with a first batch that is larger than the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstBatch {
    Always,
    IfItFits,
}

/// Whether a read may wait for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Never,
    Block,
}

pub(crate) struct Bounds {
    pub from_offset: i64,
    pub below_offset: i64,
    pub max_bytes: u64,
    pub first_batch: FirstBatch,
}

/// Whole batches within one segment.
pub(crate) struct Span {
    pub positions: Range<u64>,
    pub next_offset: i64,
    /// Written a moment ago, and so taken to be in the page cache.
    pub is_fresh: bool,
}

/// A log as readers see it. The writer replaces it whole; only the last segment grows in place.
#[derive(Default)]
pub(crate) struct View {
    pub segments: Vec<Arc<Segment>>,
    /// Those with abort markers, and the last, which may gain some. A fetch need not look at the others.
    pub with_aborts: Vec<Arc<Segment>>,
    pub start_offset: i64,
    pub epochs: Vec<EpochStart>,
    pub closed: Option<Closed>,
}

pub(crate) enum Closed {
    Deleted,
    Damaged(Damage),
}

impl View {
    /// The segment that holds `offset`, and all after it.
    fn segments_from(&self, offset: i64) -> &[Arc<Segment>] {
        &self.segments[self.segments.partition_point(|segment| segment.base_offset <= offset).saturating_sub(1)..]
    }
}

/// A handle for the life of a log, across truncations and resets. No call on it makes the writer wait for the disk.
#[derive(Clone, Default)]
pub struct LogReader(Arc<RwLock<Arc<View>>>);

impl std::fmt::Debug for LogReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LogReader").field("start_offset", &self.start_offset()).finish_non_exhaustive()
    }
}

impl LogReader {
    pub(crate) fn publish(&self, view: View) {
        let view = Arc::new(view);
        let _dropped_outside_the_lock = std::mem::replace(&mut *self.0.write(), view);
    }

    pub fn start_offset(&self) -> i64 {
        self.0.read().start_offset
    }

    pub fn epochs(&self) -> Vec<EpochStart> {
        self.view().epochs.clone()
    }

    pub fn size_bytes(&self) -> u64 {
        self.view().segments.iter().map(|segment| segment.size_bytes()).sum()
    }

    /// Whole batches, from the one that holds `from_offset` or else the next, all of them below `below_offset`. A slice
    /// stops at the end of its segment. `None` means that there is no such batch, or that it does not fit.
    pub fn slice(
        &self,
        from_offset: i64,
        below_offset: i64,
        max_bytes: usize,
        first_batch: FirstBatch,
        wait: Wait,
    ) -> Result<Option<Slice>, ReadError> {
        let bounds = Bounds { from_offset, below_offset, max_bytes: max_bytes as u64, first_batch };
        self.read(|view| {
            if from_offset < view.start_offset {
                return Err(ReadError::OutOfRange { start_offset: view.start_offset });
            }
            match view.segments_from(from_offset).first() {
                Some(segment) if from_offset < below_offset.min(segment.next_offset()) => {
                    slice_of(segment, &bounds, wait)
                }
                _ => Ok(None),
            }
        })
    }

    /// Like [`slice`](Self::slice), but passes over batches that compaction has emptied, unless nothing follows them.
    /// librdkafka takes an answer without records for a batch that was too large, and gives up after ten.
    pub fn slice_for_consumer(
        &self,
        mut from_offset: i64,
        below_offset: i64,
        max_bytes: usize,
        first_batch: FirstBatch,
        wait: Wait,
    ) -> Result<Option<Slice>, ReadError> {
        loop {
            match self.slice(from_offset, below_offset, max_bytes, first_batch, wait)? {
                Some(slice) if slice.next_offset < below_offset && slice.is_emptied(wait)? => {
                    from_offset = slice.next_offset;
                }
                found => return Ok(found),
            }
        }
    }

    /// The same below the last stable offset, with the aborted transactions that have records or a marker in the slice.
    pub fn committed_slice(
        &self,
        from_offset: i64,
        below_offset: i64,
        max_bytes: usize,
        first_batch: FirstBatch,
        wait: Wait,
    ) -> Result<Option<(Slice, Vec<Aborted>)>, ReadError> {
        // In one read, so that compaction cannot take the markers from behind the slice.
        self.read(|view| {
            let Some(slice) = self.slice_for_consumer(from_offset, below_offset, max_bytes, first_batch, wait)? else {
                return Ok(None);
            };
            let later = view.with_aborts.partition_point(|segment| segment.base_offset <= from_offset);
            let aborted =
                overlapping(&view.with_aborts[later.saturating_sub(1)..], from_offset..slice.next_offset, wait)?;
            Ok(Some((slice, aborted)))
        })
    }

    fn view(&self) -> Arc<View> {
        self.0.read().clone()
    }

    /// Runs `read` again if one of the segments was replaced meanwhile: it may have met another file's bytes.
    fn read<T>(&self, read: impl Fn(&View) -> Result<T, ReadError>) -> Result<T, ReadError> {
        loop {
            let view = self.view();
            let result = match &view.closed {
                Some(Closed::Deleted) => return Err(ReadError::Deleted),
                Some(Closed::Damaged(damage)) => return Err(damage.clone().into()),
                None => read(&view),
            };
            if Arc::ptr_eq(&view, &self.0.read()) || !view.segments.iter().any(|segment| segment.is_retired()) {
                return result;
            }
        }
    }
}

fn slice_of(segment: &Arc<Segment>, bounds: &Bounds, wait: Wait) -> Result<Option<Slice>, ReadError> {
    let recent = segment.find_recent(bounds);
    if matches!(recent, Some(None)) {
        return Ok(None);
    }
    let file = segment.file(wait)?;
    let span = match recent {
        Some(span) => span,
        None => find_indexed(segment, &file, bounds, wait)?,
    };
    Ok(span.map(|span| Slice::new(file, span)))
}

fn find_indexed(
    segment: &Arc<Segment>,
    file: &DataFile,
    bounds: &Bounds,
    wait: Wait,
) -> Result<Option<Span>, ReadError> {
    let summary = segment.meta().summary;
    let (mut cursor, Some(first)) = seek(segment, file, bounds.from_offset, wait)? else { return Ok(None) };
    let max_end = first.position.saturating_add(bounds.max_bytes).min(summary.size_bytes);
    let is_wanted = |batch: &Located| batch.header.last_offset() < bounds.below_offset;
    if !is_wanted(&first) || (first.end() > max_end && bounds.first_batch == FirstBatch::IfItFits) {
        return Ok(None);
    }
    let span = |end, next_offset| Some(Span { positions: first.position..end, next_offset, is_fresh: false });
    if first.end() >= max_end {
        return Ok(span(first.end(), first.header.next_offset()));
    }
    if max_end == summary.size_bytes && summary.next_offset <= bounds.below_offset {
        return Ok(span(max_end, summary.next_offset));
    }
    // Jump to the last indexed batch that is sure to be in the slice: the one before the last that starts within it.
    let starts_within = |entry: Entry| {
        (entry.value as u64) < max_end && segment.base_offset + entry.relative_offset < bounds.below_offset
    };
    if let (Some(edge), _) = segment.search(IndexKind::Offset, wait, starts_within)?
        && let (Some(inside), _) = segment.search(IndexKind::Offset, wait, |entry| entry.value < edge.value)?
        && inside.value as u64 > first.end()
    {
        cursor = Cursor::new(file, inside.value as u64..summary.size_bytes, bounds.from_offset, Reading::Headers(wait));
    }
    let mut last = first;
    // The header after the last one that is wanted may be damaged.
    while last.header.next_offset() < bounds.below_offset
        && let Some(batch) = cursor.next()?.filter(|batch| is_wanted(batch) && batch.end() <= max_end)
    {
        last = batch;
    }
    Ok(span(last.end(), last.header.next_offset()))
}

/// The first batch that ends at or after `offset`, and a cursor just past it.
pub(crate) fn seek<'a>(
    segment: &Arc<Segment>,
    file: &'a DataFile,
    offset: i64,
    wait: Wait,
) -> Result<(Cursor<'a>, Option<Located>), ReadError> {
    let mut cursor = cursor_before(segment, file, offset, wait)?;
    loop {
        match cursor.next()? {
            Some(batch) if batch.header.last_offset() < offset => {}
            found => return Ok((cursor, found)),
        }
    }
}

/// A cursor at the last indexed batch that ends below `offset`, or at the segment's start.
pub(crate) fn cursor_before<'a>(
    segment: &Arc<Segment>,
    file: &'a DataFile,
    offset: i64,
    wait: Wait,
) -> Result<Cursor<'a>, ReadError> {
    let relative_offset = offset.saturating_sub(segment.base_offset);
    let entry = match relative_offset {
        ..=0 => None,
        _ => segment.search(IndexKind::Offset, wait, |entry| entry.relative_offset < relative_offset)?.0,
    };
    let (position, relative_offset) = entry.map_or((0, 0), |entry| (entry.value as u64, entry.relative_offset));
    Ok(Cursor::new(file, position..segment.size_bytes(), segment.base_offset + relative_offset, Reading::Headers(wait)))
}
