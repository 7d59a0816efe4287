//! Encoded messages, in pieces, so that records reach the socket without being copied.

use bytes::Bytes;

/// The record batches of one partition, in a Produce request or a Fetch response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordSet {
    Bytes(Bytes),
    /// `len` bytes that the sender holds elsewhere, such as in a file, and finds again by `token`. Decoding never
    /// gives this.
    External {
        len: usize,
        token: usize,
    },
}

impl RecordSet {
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::External { len, .. } => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The records, unless they are external.
    pub fn into_bytes(self) -> Option<Bytes> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::External { .. } => None,
        }
    }
}

impl Default for RecordSet {
    fn default() -> Self {
        Self::Bytes(Bytes::new())
    }
}

impl From<Bytes> for RecordSet {
    fn from(bytes: Bytes) -> Self {
        Self::Bytes(bytes)
    }
}

/// A piece of a [`Frame`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Bytes(Bytes),
    /// The place of a [`RecordSet::External`]: the sender writes its `len` bytes here.
    External {
        len: usize,
        token: usize,
    },
}

impl Part {
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::External { len, .. } => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A request or response as it is sent, its length prefix included: parts to write in order, none of them empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    parts: Vec<Part>,
    len: usize,
}

impl Frame {
    pub(crate) fn new(parts: Vec<Part>, len: usize) -> Self {
        Self { parts, len }
    }

    /// The bytes in all parts, external ones included.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn into_parts(self) -> Vec<Part> {
        self.parts
    }

    /// The frame in one buffer, unless a part is external. Copies if there are several parts.
    pub fn into_bytes(self) -> Option<Bytes> {
        if let [Part::Bytes(only)] = self.parts.as_slice() {
            return Some(only.clone());
        }
        let slices = self.parts.iter().map(|part| match part {
            Part::Bytes(bytes) => Some(&bytes[..]),
            Part::External { .. } => None,
        });
        Some(slices.collect::<Option<Vec<_>>>()?.concat().into())
    }
}
