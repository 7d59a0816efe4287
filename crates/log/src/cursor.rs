//! Walks the batches of a segment file in bounded memory.

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use taffrail_protocol::batch::{Batch, BatchHeader, HEADER_BYTES, Marker};

use crate::error::naming;
use crate::segment::DataFile;
use crate::{Damage, ReadError, Wait};

/// Where a batch's checksum starts to count.
const CHECKSUMMED_FROM: usize = 21;
/// Takes in the headers between two entries of a default index.
const HEADER_WINDOW_BYTES: u64 = 8 << 10;
const BULK_WINDOW_BYTES: u64 = 256 << 10;

/// How much of each batch the caller will want, which decides how far to read ahead.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    Headers(Wait),
    Batches,
    /// Whole batches that nobody else is known to want, from a descriptor that nobody else uses.
    Once,
}

#[derive(Clone, Copy)]
pub(crate) struct Located {
    pub header: BatchHeader,
    pub position: u64,
}

impl Located {
    pub fn end(&self) -> u64 {
        self.position + self.header.size_bytes() as u64
    }
}

pub(crate) struct Cursor<'a> {
    file: &'a DataFile,
    reading: Reading,
    position: u64,
    end: u64,
    /// The offset after the last batch. The next one cannot end below it.
    offset: i64,
    last_batch_bytes: u64,
    window: Bytes,
    window_position: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a DataFile, range: std::ops::Range<u64>, offset: i64, reading: Reading) -> Self {
        let (position, end) = (range.start, range.end);
        Self { file, reading, position, end, offset, last_batch_bytes: 0, window: Bytes::new(), window_position: 0 }
    }

    /// The next header. Its batch lies within the range, but has not been verified.
    pub fn next(&mut self) -> Result<Option<Located>, ReadError> {
        let position = self.position;
        if position >= self.end {
            return Ok(None);
        }
        let bytes = self.bytes(position, (self.end - position).min(HEADER_BYTES as u64))?;
        let header = BatchHeader::parse(&bytes).map_err(|error| self.file.damage(position, self.offset, error))?;
        let located = Located { header, position };
        if located.end() > self.end {
            return Err(self.file.damage(position, self.offset, "the batch runs past the end of the segment").into());
        }
        // Otherwise a search would pass over the batch, and no reader would get it to check its checksum.
        if matches!(self.reading, Reading::Headers(_)) && header.last_offset() < self.offset.max(header.base_offset()) {
            return Err(self.file.damage(position, self.offset, "the batch's offsets go backwards").into());
        }
        (self.position, self.offset) = (located.end(), header.next_offset());
        self.last_batch_bytes = header.size_bytes() as u64;
        Ok(Some(located))
    }

    /// Checks the checksum piece by piece: until it matches, the length may be garbage.
    pub fn verify(&mut self, located: &Located) -> Result<(), ReadError> {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        for position in (located.position + CHECKSUMMED_FROM as u64..located.end()).step_by(BULK_WINDOW_BYTES as usize)
        {
            digest.update(&self.bytes(position, (located.end() - position).min(BULK_WINDOW_BYTES))?);
        }
        if digest.finalize() as u32 == located.header.crc() {
            Ok(())
        } else {
            Err(self.damage(located, "the batch's checksum does not match").into())
        }
    }

    /// The whole batch, verified.
    pub fn load(&mut self, located: &Located) -> Result<Batch, ReadError> {
        self.verify(located)?;
        let body_position = located.position + HEADER_BYTES as u64;
        Ok(Batch { header: located.header, body: self.bytes(body_position, located.end() - body_position)? })
    }

    /// The marker that a batch holds, if it is one.
    pub fn marker(&mut self, located: &Located) -> Result<Option<Marker>, ReadError> {
        if located.header.is_control() { Ok(self.load(located)?.marker()) } else { Ok(None) }
    }

    pub fn damage(&self, located: &Located, reason: impl ToString) -> Damage {
        self.file.damage(located.position, located.header.base_offset(), reason)
    }

    fn bytes(&mut self, position: u64, size_bytes: u64) -> Result<Bytes, ReadError> {
        let window_end = self.window_position + self.window.len() as u64;
        if position < self.window_position || position + size_bytes > window_end {
            let ahead_bytes = match self.reading {
                Reading::Batches | Reading::Once => BULK_WINDOW_BYTES,
                Reading::Headers(_) if self.last_batch_bytes < HEADER_WINDOW_BYTES => HEADER_WINDOW_BYTES,
                Reading::Headers(_) => 0,
            };
            let read_bytes = ahead_bytes.min(self.end - position).max(size_bytes);
            if matches!(self.reading, Reading::Headers(Wait::Never)) && !self.file.raw.is_cached(position, read_bytes) {
                return Err(ReadError::WouldBlock);
            }
            let mut window = vec![0; read_bytes as usize];
            let read = match self.reading {
                // What lies ahead may be unreadable or gone, which is not this batch's fault.
                Reading::Once => self.file.raw.read_once_at(position, &mut window).or_else(|_| {
                    window.truncate(size_bytes as usize);
                    self.file.raw.read_once_at(position, &mut window)
                }),
                _ => self.file.raw.read_at(position, &mut window),
            };
            read.map_err(|error| naming(&self.file.path, error))?;
            (self.window, self.window_position) = (window.into(), position);
        }
        let skip = (position - self.window_position) as usize;
        Ok(self.window.slice(skip..skip + size_bytes as usize))
    }
}
