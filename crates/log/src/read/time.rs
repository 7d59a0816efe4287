//! Finding records by their timestamps.

use std::ops::Range;
use std::sync::Arc;

use taffrail_protocol::batch::NO_TIMESTAMP;

use super::{LogReader, View, Wait, cursor_before};
use crate::ReadError;
use crate::cursor::{Cursor, Located};
use crate::index::IndexKind;
use crate::segment::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: i64,
    pub timestamp_ms: i64,
    pub leader_epoch: i32,
}

impl LogReader {
    /// The first record below `below_offset` whose timestamp is `timestamp_ms` or later. Waits for the disk.
    pub fn offset_for_time(&self, timestamp_ms: i64, below_offset: i64) -> Result<Option<TimedOffset>, ReadError> {
        self.read(|view| first_from(view, timestamp_ms.max(0), below_offset))
    }

    /// The timestamp of the first batch within `offsets` that has records for a consumer. For one without a timestamp,
    /// the last append to its segment. Reads only headers, and waits for the disk.
    pub fn first_record_time(&self, offsets: Range<i64>) -> Result<Option<i64>, ReadError> {
        self.read(|view| {
            let from_offset = offsets.start.max(view.start_offset);
            if from_offset >= offsets.end {
                return Ok(None);
            }
            for segment in view.segments_from(from_offset).iter().take_while(|one| one.base_offset < offsets.end) {
                let file = segment.file(Wait::Block)?;
                let mut cursor = cursor_before(segment, &file, from_offset, Wait::Block)?;
                while let Some(Located { header, .. }) =
                    cursor.next()?.filter(|at| at.header.base_offset() < offsets.end)
                {
                    if header.last_offset() >= from_offset && header.record_count() > 0 && !header.is_control() {
                        let timestamp_ms = Some(header.max_timestamp()).filter(|ms| *ms >= 0);
                        return Ok(timestamp_ms.or(Some(segment.meta().history.appended_ms)));
                    }
                }
            }
            Ok(None)
        })
    }

    /// The first record below `below_offset` with the largest timestamp, if any has one. Waits for the disk.
    pub fn max_timestamp(&self, below_offset: i64) -> Result<Option<TimedOffset>, ReadError> {
        self.read(|view| {
            let mut max_ms = NO_TIMESTAMP;
            for segment in segments_below(view, below_offset) {
                max_ms = max_ms.max(max_in(segment, &(view.start_offset..below_offset))?);
            }
            if max_ms < 0 { Ok(None) } else { first_from(view, max_ms, below_offset) }
        })
    }
}

fn segments_below(view: &View, offset: i64) -> impl Iterator<Item = &Arc<Segment>> {
    view.segments.iter().take_while(move |segment| segment.base_offset < offset)
}

fn first_from(view: &View, timestamp_ms: i64, below_offset: i64) -> Result<Option<TimedOffset>, ReadError> {
    let offsets = view.start_offset..below_offset;
    for segment in segments_below(view, below_offset) {
        let summary = segment.meta().summary;
        if summary.max_timestamp_ms < timestamp_ms {
            continue;
        }
        // The time index gains an entry at every indexed batch by which the maximum has grown. So up to the indexed
        // batch before the first entry that is late enough, all batches are too early.
        let (_, late_enough) = segment.search(IndexKind::Time, Wait::Block, |entry| entry.value < timestamp_ms)?;
        let reached_by = late_enough.map_or(summary.offset_of_max_timestamp, |entry| {
            (segment.base_offset + entry.relative_offset).min(summary.offset_of_max_timestamp)
        });
        let file = segment.file(Wait::Block)?;
        let mut cursor = cursor_before(segment, &file, reached_by.max(offsets.start), Wait::Block)?;
        while let Some(batch) = cursor.next()?.filter(|batch| batch.header.base_offset() < offsets.end) {
            if batch.header.max_timestamp() >= timestamp_ms
                && let records = records_within(segment, &mut cursor, &batch, &offsets)?
                && let Some(found) = records.into_iter().find(|record| record.timestamp_ms >= timestamp_ms)
            {
                return Ok(Some(found));
            }
        }
    }
    Ok(None)
}

/// The largest timestamp among a segment's records within `offsets`.
fn max_in(segment: &Arc<Segment>, offsets: &Range<i64>) -> Result<i64, ReadError> {
    let summary = segment.meta().summary;
    // The first segment may begin with a batch from below its base.
    let is_cut_at_start = segment.base_offset <= offsets.start && offsets.start > 0;
    if !is_cut_at_start && summary.offset_of_max_timestamp < offsets.end {
        return Ok(summary.max_timestamp_ms);
    }
    let (mut max_ms, mut from_offset) = (NO_TIMESTAMP, offsets.start);
    let file = segment.file(Wait::Block)?;
    // The index knows the maximum up to its last entry in range, unless the record that set it has been deleted.
    let is_in_range = |entry: crate::index::Entry| segment.base_offset + entry.relative_offset < offsets.end;
    if let (Some(entry), _) = segment.search(IndexKind::Time, Wait::Block, is_in_range)?
        && let (_, Some(batch)) = super::seek(segment, &file, segment.base_offset + entry.relative_offset, Wait::Block)?
        && batch.header.base_offset() >= offsets.start
    {
        (max_ms, from_offset) = (entry.value, offsets.end.min(summary.next_offset));
    }
    let mut cursor = cursor_before(segment, &file, from_offset, Wait::Block)?;
    while let Some(batch) = cursor.next()?.filter(|batch| batch.header.base_offset() < offsets.end) {
        let header = &batch.header;
        if header.max_timestamp() <= max_ms || header.record_count() == 0 {
            continue;
        }
        max_ms = if header.base_offset() >= offsets.start && header.last_offset() < offsets.end {
            header.max_timestamp()
        } else {
            let records = records_within(segment, &mut cursor, &batch, offsets)?;
            records.iter().map(|record| record.timestamp_ms).fold(max_ms, i64::max)
        };
    }
    Ok(max_ms)
}

fn records_within(
    segment: &Segment,
    cursor: &mut Cursor<'_>,
    located: &Located,
    offsets: &Range<i64>,
) -> Result<Vec<TimedOffset>, ReadError> {
    let (mut found, leader_epoch) = (Vec::<TimedOffset>::new(), located.header.leader_epoch());
    if located.header.last_offset() < offsets.start {
        return Ok(found);
    }
    let records = cursor.load(located)?.records(segment.dir.env.options.max_decompressed_bytes);
    for record in &records.map_err(|error| cursor.damage(located, error))? {
        let record = record.map_err(|error| cursor.damage(located, error))?;
        // Only a record later than all before it can be an answer.
        if offsets.contains(&record.offset) && found.last().is_none_or(|last| record.timestamp > last.timestamp_ms) {
            found.push(TimedOffset { offset: record.offset, timestamp_ms: record.timestamp, leader_epoch });
        }
    }
    Ok(found)
}
