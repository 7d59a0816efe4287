//! Whole batches, still in their file.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use taffrail_protocol::batch::HEADER_BYTES;

use super::{Span, Wait};
use crate::ReadError;
use crate::cursor::{Cursor, Reading};
use crate::error::naming;
use crate::segment::DataFile;

/// Keeps its file open, so it outlives retention, compaction and deletion. Only a truncation can take its bytes away.
#[derive(Clone)]
pub struct Slice {
    /// In bytes. Never 0.
    pub len: usize,
    /// The offset after the last batch.
    pub next_offset: i64,
    file: Arc<DataFile>,
    position: u64,
    cut_count: usize,
    is_fresh: bool,
}

impl Slice {
    pub(super) fn new(file: Arc<DataFile>, span: Span) -> Self {
        let Span { positions, next_offset, is_fresh } = span;
        let len = (positions.end - positions.start) as usize;
        Self { len, next_offset, cut_count: file.cut_count(), file, position: positions.start, is_fresh }
    }

    /// Whether it holds no record. Fails only by `WouldBlock`: other errors are left for whoever reads the slice.
    pub(super) fn is_emptied(&self, wait: Wait) -> Result<bool, ReadError> {
        // An emptied batch is a bare header, so this spares nearly all other slices a read.
        if !self.len.is_multiple_of(HEADER_BYTES) {
            return Ok(false);
        }
        let positions = self.position..self.position + self.len as u64;
        let mut cursor = Cursor::new(&self.file, positions, 0, Reading::Headers(wait));
        loop {
            match cursor.next() {
                Ok(Some(batch)) if batch.header.size_bytes() == HEADER_BYTES => {}
                Err(ReadError::WouldBlock) => return Err(ReadError::WouldBlock),
                other => return Ok(matches!(other, Ok(None))),
            }
        }
    }

    /// Copies the batches out. Waits for the disk unless they are cached.
    pub fn read(&self) -> io::Result<Bytes> {
        self.read_part(0..self.len)
    }

    /// The same for some of its bytes.
    pub fn read_part(&self, part: Range<usize>) -> io::Result<Bytes> {
        let mut bytes = vec![0; part.len()];
        let read = self.file.raw.read_at(self.position + part.start as u64, &mut bytes);
        let checked = if self.is_truncated() { Err(io::Error::other("truncated during the read")) } else { read };
        checked.map(|()| bytes.into()).map_err(|error| naming(&self.file.path, error))
    }

    /// The descriptor and position for `sendfile`, unless the disk is simulated.
    pub fn raw(&self) -> Option<(BorrowedFd<'_>, u64)> {
        self.file.raw.descriptor().map(|descriptor| (descriptor, self.position))
    }

    /// Whether the log has since been truncated into the slice, so that its file is short or holds other batches.
    pub fn is_truncated(&self) -> bool {
        self.file.was_cut_below(self.position + self.len as u64, self.cut_count)
    }

    /// Whether reading or sending it will not wait for the disk. Free for batches of the last second or two.
    pub fn is_cached(&self) -> bool {
        self.is_fresh || self.file.raw.is_cached(self.position, self.len as u64)
    }

    /// Brings the batches into the page cache.
    pub fn warm(&self) -> io::Result<()> {
        let mut scratch = vec![0; self.len.min(256 << 10)];
        for done in (0..self.len).step_by(scratch.len()) {
            scratch.truncate(self.len - done);
            let read = self.file.raw.read_at(self.position + done as u64, &mut scratch);
            read.map_err(|error| naming(&self.file.path, error))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {} of {}, up to {}", self.len, self.position, self.file.path.display(), self.next_offset)
    }
}
