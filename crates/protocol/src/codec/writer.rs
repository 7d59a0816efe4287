use bytes::Bytes;

use super::{Prefix, Wire};
use crate::{Frame, Part};

/// Copying fewer bytes than this costs less than another entry in a vectored write.
const SHARE_FROM_BYTES: usize = 4 << 10;

/// Collects small values in one buffer, and keeps large ones apart without copying them.
pub struct Writer {
    buffer: Vec<u8>,
    /// Each part belongs before the buffer's byte at its position.
    apart: Vec<(usize, Part)>,
    apart_bytes: usize,
    version: i16,
    flexible: bool,
}

impl Writer {
    /// Starts in the layout of headers, which is not flexible.
    pub(crate) fn new() -> Self {
        Self { buffer: Vec::with_capacity(256), apart: Vec::new(), apart_bytes: 0, version: 0, flexible: false }
    }

    pub(crate) fn set_version(&mut self, version: i16, first_flexible: i16) {
        (self.version, self.flexible) = (version, version >= first_flexible);
    }

    #[inline]
    pub fn version(&self) -> i16 {
        self.version
    }

    /// Writes a value at a version that cannot say null.
    pub fn or_empty<T: Wire>(&mut self, value: &Option<T>) {
        value.as_ref().unwrap_or(&T::default()).write(self);
    }

    /// Starts a struct's tagged fields, and returns where their count is. Does nothing unless the version is flexible.
    #[inline]
    pub fn begin_tags(&mut self) -> usize {
        let count_at = self.buffer.len();
        if self.flexible {
            self.buffer.push(0);
        }
        count_at
    }

    /// Adds a tagged field. A struct has fewer than 128, so their count stays one byte.
    pub fn tagged(&mut self, count_at: usize, tag: u32, value: &impl Wire) {
        if !self.flexible {
            return;
        }
        self.buffer[count_at] += 1;
        self.varint(tag as usize);
        let (start, first_part, len_before) = (self.buffer.len(), self.apart.len(), self.len());
        value.write(self);
        // The size precedes the value, but is known only now.
        let end = self.buffer.len();
        self.varint(self.len() - len_before);
        let size_bytes = self.buffer.len() - end;
        self.buffer[start..].rotate_right(size_bytes);
        self.apart[first_part..].iter_mut().for_each(|(position, _)| *position += size_bytes);
    }

    #[inline]
    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub(super) fn bytes(&mut self, bytes: &Bytes) {
        self.prefix(Prefix::Length, Some(bytes.len()));
        if bytes.len() < SHARE_FROM_BYTES { self.raw(bytes) } else { self.part(Part::Bytes(bytes.clone())) }
    }

    pub(super) fn part(&mut self, part: Part) {
        if !part.is_empty() {
            self.apart_bytes = self.apart_bytes.saturating_add(part.len());
            self.apart.push((self.buffer.len(), part));
        }
    }

    pub(super) fn prefix(&mut self, prefix: Prefix, len: Option<usize>) {
        match prefix {
            Prefix::Marker => self.buffer.push(len.map_or(0xff, |_| 1)),
            _ if self.flexible => self.varint(len.map_or(0, |len| len.saturating_add(1))),
            Prefix::ShortLength => self.raw(&len.map_or(-1, |len| len as i16).to_be_bytes()),
            Prefix::Length => self.raw(&len.map_or(-1, |len| len as i32).to_be_bytes()),
        }
    }

    /// Overwrites the first four bytes with the length of the rest. A frame of 2 GiB or more gets the length -1, so
    /// that its reader refuses it instead of misreading it.
    pub(crate) fn fill_in_length(&mut self) {
        let len = i32::try_from(self.len() - 4).unwrap_or(-1);
        self.buffer[..4].copy_from_slice(&len.to_be_bytes());
    }

    pub(crate) fn finish(self) -> Frame {
        let len = self.len();
        let mut buffer = Bytes::from(self.buffer);
        let mut parts = Vec::with_capacity(2 * self.apart.len() + 1);
        let mut done = 0;
        for (position, part) in self.apart {
            parts.push(Part::Bytes(buffer.split_to(position - done)));
            parts.push(part);
            done = position;
        }
        if !buffer.is_empty() {
            parts.push(Part::Bytes(buffer));
        }
        Frame::new(parts, len)
    }

    fn len(&self) -> usize {
        self.buffer.len().saturating_add(self.apart_bytes)
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.buffer.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.buffer.push(value as u8);
    }
}
