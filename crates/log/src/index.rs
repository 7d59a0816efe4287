//! A segment's two sparse indexes, in Kafka's format. All big-endian, offsets relative to the segment's base:
//!
//! ```text
//! .index      last offset of a batch  i32 | position of that batch             i32
//! .timeindex  largest timestamp yet   i64 | last offset of the batch with it   i32
//! ```
//!
//! A third, of [aborted transactions](crate::aborted), has an entry for each, and no file while there is none.
//!
//! New entries wait in memory until a checkpoint appends them. The files are never synced: the catalog holds their
//! checksums, and since the entries follow from the batches alone, a file that does not match is made again.

use serde::{Deserialize, Serialize};
use taffrail_protocol::batch::{BatchHeader, Marker, NO_TIMESTAMP};

use crate::aborted::{self, Aborted};
use crate::names::FileKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IndexKind {
    Offset,
    Time,
    Aborted,
}

impl IndexKind {
    pub const ALL: [Self; 3] = [Self::Offset, Self::Time, Self::Aborted];

    pub fn entry_bytes(self) -> usize {
        match self {
            Self::Offset => 8,
            Self::Time => 12,
            Self::Aborted => aborted::ENTRY_BYTES,
        }
    }

    pub fn file(self) -> FileKind {
        match self {
            Self::Offset => FileKind::OffsetIndex,
            Self::Time => FileKind::TimeIndex,
            Self::Aborted => FileKind::AbortedIndex,
        }
    }

    pub fn entry(self, entries: &[u8], number: usize) -> Option<Entry> {
        let bytes = entries.get(number * self.entry_bytes()..)?;
        let word = |at: usize| Some(i64::from(i32::from_be_bytes(*bytes.get(at..)?.first_chunk()?)));
        Some(match self {
            Self::Offset => Entry { relative_offset: word(0)?, value: word(4)? },
            Self::Time => Entry { relative_offset: word(8)?, value: i64::from_be_bytes(*bytes.first_chunk()?) },
            Self::Aborted => Entry { relative_offset: 0, value: Aborted::decode(bytes)?.last_offset },
        })
    }

    /// How many entries pass `is_before`, which must hold for a prefix of them.
    pub fn count_before(self, entries: &[u8], is_before: impl Fn(Entry) -> bool) -> usize {
        let (mut low, mut high) = (0, entries.len() / self.entry_bytes());
        while low < high {
            let middle = low.midpoint(high);
            if self.entry(entries, middle).is_some_and(&is_before) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub relative_offset: i64,
    /// A position, a timestamp, or a marker's offset.
    pub value: i64,
}

/// The length and checksum of a run of entries. The checksum can be carried forward, one entry at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub size_bytes: usize,
    hash: u64,
}

impl Digest {
    pub fn of(kind: IndexKind, entries: &[u8]) -> Self {
        let mut digest = Self::default();
        digest.add(kind, entries);
        digest
    }

    fn add(&mut self, kind: IndexKind, entries: &[u8]) {
        const FNV_PRIME: u64 = 0x100_0000_01b3;
        self.size_bytes += entries.len();
        let mut mix = |word: u32| self.hash = (self.hash ^ u64::from(word)).wrapping_mul(FNV_PRIME).wrapping_add(1);
        // An entry must be a whole number of words.
        match kind {
            IndexKind::Aborted => entries.as_chunks().0.iter().for_each(|word| mix(u16::from_be_bytes(*word).into())),
            _ => entries.as_chunks().0.iter().for_each(|word| mix(u32::from_be_bytes(*word))),
        }
    }
}

/// What is known of a segment's batches without reading them, and all that is needed to index the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub base_offset: i64,
    pub next_offset: i64,
    pub size_bytes: u64,
    pub max_timestamp_ms: i64,
    /// The last offset of the first batch that has the largest timestamp.
    pub offset_of_max_timestamp: i64,
    /// Fixed for the segment's life, so that a rebuilt index comes out the same.
    pub index_interval_bytes: u64,
    indexed_position: u64,
    indexed_timestamp_ms: i64,
    pub digests: [Digest; 3],
    /// The lowest offset that any of its abort markers hides. It may lie in an earlier segment.
    pub first_aborted_offset: Option<i64>,
}

/// A summary, and the index entries that are in no file yet.
#[derive(Clone)]
pub(crate) struct Indexer {
    pub summary: Summary,
    pub unsaved: [Vec<u8>; 3],
}

impl Indexer {
    pub fn new(base_offset: i64, index_interval_bytes: u64) -> Self {
        Self::resume(Summary {
            base_offset,
            next_offset: base_offset,
            size_bytes: 0,
            max_timestamp_ms: NO_TIMESTAMP,
            offset_of_max_timestamp: base_offset,
            index_interval_bytes,
            indexed_position: 0,
            indexed_timestamp_ms: NO_TIMESTAMP,
            digests: Default::default(),
            first_aborted_offset: None,
        })
    }

    pub fn resume(summary: Summary) -> Self {
        Self { summary, unsaved: Default::default() }
    }

    /// Goes back to the last indexed batch before `position`, given all of a segment's entries. The batches from
    /// `summary.size_bytes` on must then be added again.
    pub fn rewind(summary: &Summary, [offsets, times, aborts]: [&[u8]; 3], position: u64) -> Self {
        let mut indexer = Self::new(summary.base_offset, summary.index_interval_bytes);
        let offset_count = IndexKind::Offset.count_before(offsets, |entry| (entry.value as u64) < position);
        let Some(last) = offset_count.checked_sub(1).and_then(|number| IndexKind::Offset.entry(offsets, number)) else {
            return indexer;
        };
        let time_count = IndexKind::Time.count_before(times, |entry| entry.relative_offset <= last.relative_offset);
        indexer.push(IndexKind::Offset, &offsets[..offset_count * IndexKind::Offset.entry_bytes()]);
        indexer.push(IndexKind::Time, &times[..time_count * IndexKind::Time.entry_bytes()]);
        let aborts = aborts.chunks_exact(aborted::ENTRY_BYTES).filter_map(Aborted::decode);
        let resumed_offset = summary.base_offset + last.relative_offset;
        aborts
            .take_while(|aborted| aborted.last_offset < resumed_offset)
            .for_each(|aborted| indexer.add_abort(aborted));
        let summary = &mut indexer.summary;
        (summary.size_bytes, summary.indexed_position) = (last.value as u64, last.value as u64);
        if let Some(time) = time_count.checked_sub(1).and_then(|number| IndexKind::Time.entry(times, number)) {
            (summary.max_timestamp_ms, summary.indexed_timestamp_ms) = (time.value, time.value);
            summary.offset_of_max_timestamp = summary.base_offset + time.relative_offset;
        }
        indexer
    }

    /// The size of the entries that come before the unsaved ones.
    pub fn saved_bytes(&self, kind: IndexKind) -> usize {
        self.summary.digests[kind as usize].size_bytes - self.unsaved[kind as usize].len()
    }

    pub fn add(&mut self, header: &BatchHeader, marker: Option<&Marker>) {
        if let Some(aborted) = marker.and_then(|marker| Aborted::of(marker, header.base_offset())) {
            self.add_abort(aborted);
        }
        let summary = &mut self.summary;
        let position = summary.size_bytes;
        summary.size_bytes += header.size_bytes() as u64;
        summary.next_offset = header.next_offset();
        // A batch that compaction emptied keeps a timestamp that no record has.
        if header.record_count() > 0 && header.max_timestamp() > summary.max_timestamp_ms {
            summary.max_timestamp_ms = header.max_timestamp();
            summary.offset_of_max_timestamp = header.last_offset();
        }
        if position - summary.indexed_position <= summary.index_interval_bytes {
            return;
        }
        let relative = |offset: i64| i32::try_from(offset.saturating_sub(summary.base_offset));
        let (Ok(offset), Ok(offset_of_max), Ok(position)) =
            (relative(header.last_offset()), relative(summary.offset_of_max_timestamp), i32::try_from(position))
        else {
            return;
        };
        let timestamp_ms = summary.max_timestamp_ms;
        summary.indexed_position = position as u64;
        if std::mem::replace(&mut summary.indexed_timestamp_ms, timestamp_ms) < timestamp_ms {
            self.push(IndexKind::Time, &timestamp_ms.to_be_bytes());
            self.push(IndexKind::Time, &offset_of_max.to_be_bytes());
        }
        self.push(IndexKind::Offset, [offset.to_be_bytes(), position.to_be_bytes()].as_flattened());
    }

    fn add_abort(&mut self, aborted: Aborted) {
        let first = self.summary.first_aborted_offset.get_or_insert(aborted.first_offset);
        *first = aborted.first_offset.min(*first);
        self.push(IndexKind::Aborted, &aborted.encode());
    }

    fn push(&mut self, kind: IndexKind, bytes: &[u8]) {
        self.summary.digests[kind as usize].add(kind, bytes);
        self.unsaved[kind as usize].extend_from_slice(bytes);
    }
}
