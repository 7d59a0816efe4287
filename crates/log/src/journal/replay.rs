//! Reads the journal back after a crash.

use std::collections::BTreeMap;

use super::{BLOCK_BYTES, Entry, Journal, MAGIC};
use crate::frame::{self, Header};
use crate::log::Point;
use crate::{LogId, Result};

/// Bytes in the journal that belong in a segment.
#[derive(Clone, Copy)]
pub(crate) struct Patch {
    pub journal_position: u64,
    pub size_bytes: u32,
    pub end: Point,
}

impl Patch {
    pub fn position(&self) -> u64 {
        self.end.position.saturating_sub(self.size_bytes.into())
    }
}

#[derive(Default)]
pub(crate) struct LogReplay {
    pub synced: Point,
    pub patches: Vec<Patch>,
}

#[derive(Default)]
pub(crate) struct Replay {
    /// By id and generation.
    pub logs: BTreeMap<(LogId, u64), LogReplay>,
    /// Where in the file a frame that had been synced is unreadable. Nothing tells which logs it held.
    pub lost_at: Option<u64>,
}

impl Journal {
    pub fn replay(&self, tail: u64) -> Result<Replay> {
        let headers = self.headers_from(tail)?;
        let synced_below = headers.values().map(|header| header.place.synced_below).max().unwrap_or(tail);
        let mut replay = Replay::default();
        let mut position = tail;
        loop {
            let was_synced = position < synced_below;
            let frame = headers.get(&position).map(|header| self.read_frame(header)).transpose()?.flatten();
            match frame {
                // A bad copy in a synced frame harms only its own log, whose segment may well have the bytes.
                Some(frame) if was_synced || frame.entries.iter().all(|(_, copy)| !matches!(copy, Copied::Bad)) => {
                    position = frame.end;
                    frame.entries.into_iter().for_each(|(entry, copied)| replay.add(entry, copied));
                }
                _ if was_synced => {
                    replay.lost_at.get_or_insert(position % self.size_bytes);
                    position = headers.range(position + 1..).next().map_or(synced_below, |(&next, _)| next);
                }
                _ => return Ok(replay),
            }
        }
    }

    /// Looks at every block until far behind the last frame: one beyond a bad one tells damage from a torn write.
    fn headers_from(&self, tail: u64) -> Result<BTreeMap<u64, Header>> {
        let mut headers = BTreeMap::new();
        let mut chunk = vec![0; (self.reach_bytes() / 4).next_multiple_of(BLOCK_BYTES).min(1 << 20) as usize];
        for start in (tail..tail + self.size_bytes).step_by(chunk.len()) {
            if start >= headers.last_key_value().map_or(tail, |(last, _)| *last) + self.reach_bytes() {
                break;
            }
            chunk.truncate((tail + self.size_bytes - start) as usize);
            self.read(start, &mut chunk)?;
            for (position, block) in (start..).step_by(BLOCK_BYTES as usize).zip(chunk.chunks(BLOCK_BYTES as usize)) {
                if let Some(header) = Header::parse(MAGIC, Some(self.salt), block, &self.path)?
                    && header.place.position >= tail
                    && header.place.position % self.size_bytes == position % self.size_bytes
                {
                    headers.insert(header.place.position, header);
                }
            }
        }
        Ok(headers)
    }

    fn read_frame(&self, header: &Header) -> Result<Option<Frame>> {
        let mut position = header.place.position + frame::HEADER_BYTES as u64;
        let mut body = vec![0; header.body_bytes.min(self.size_bytes as usize)];
        self.read(position, &mut body)?;
        position += body.len() as u64;
        let Some(entries) = header.decode::<Vec<Entry>>(&body) else { return Ok(None) };
        let copies_bytes: u64 =
            entries.iter().filter_map(|entry| entry.copy).map(|copy| u64::from(copy.size_bytes)).sum();
        if copies_bytes > self.size_bytes {
            return Ok(None);
        }
        let mut copies = vec![0; copies_bytes as usize];
        self.read(position, &mut copies)?;
        let mut rest = copies.as_slice();
        let checked = entries.into_iter().map(|entry| {
            let Some(copy) = entry.copy else { return (entry, Copied::Nothing) };
            let (bytes, journal_position);
            (bytes, rest) = rest.split_at(copy.size_bytes as usize);
            (journal_position, position) = (position, position + bytes.len() as u64);
            let patch = Patch { journal_position, size_bytes: copy.size_bytes, end: entry.synced };
            (entry, if frame::crc(bytes) == copy.crc { Copied::Whole(patch) } else { Copied::Bad })
        });
        let entries = checked.collect();
        Ok(Some(Frame { entries, end: position.next_multiple_of(BLOCK_BYTES) }))
    }
}

struct Frame {
    entries: Vec<(Entry, Copied)>,
    end: u64,
}

enum Copied {
    Nothing,
    Whole(Patch),
    Bad,
}

impl Replay {
    fn add(&mut self, entry: Entry, copied: Copied) {
        let log = self.logs.entry((entry.id, entry.generation)).or_default();
        log.synced = log.synced.max(entry.synced);
        if let Copied::Whole(patch) = copied {
            log.patches.push(patch);
        }
    }
}
