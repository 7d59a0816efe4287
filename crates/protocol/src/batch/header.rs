use std::fmt;

use super::{BatchError, NO_PRODUCER_ID, NO_TIMESTAMP};

/// The size of a [`BatchHeader`].
pub const HEADER_BYTES: usize = 61;

/// The length field counts the bytes after itself.
const UNCOUNTED_BYTES: usize = 12;
const MAGIC_AT: usize = 16;
const MAGIC: u8 = 2;
const CHECKSUMMED_FROM: usize = 21;

const COMPRESSION_BITS: i16 = 0x07;
pub(super) const LOG_APPEND_TIME: i16 = 0x08;
pub(super) const TRANSACTIONAL: i16 = 0x10;
pub(super) const CONTROL: i16 = 0x20;
pub(super) const DELETE_HORIZON: i16 = 0x40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    /// Every codec, in the order of their ids.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The name that Kafka's `compression.type` uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    /// Each record has the time that its producer gave it.
    #[default]
    CreateTime,
    /// Every record has the batch's max timestamp, which the leader set.
    LogAppendTime,
}

/// The fixed start of a batch. All fields are big-endian; the CRC-32C covers byte 21 to the end of the batch.
///
/// ```text
///  0 base offset   i64    21 attributes         i16    43 producer id     i64
///  8 length        i32    23 last offset delta  i32    51 producer epoch  i16
/// 12 leader epoch  i32    27 base timestamp     i64    53 base sequence   i32
/// 16 magic         i8     35 max timestamp      i64    57 record count    i32
/// 17 crc           u32
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader([u8; HEADER_BYTES]);

macro_rules! fields {
    ($($(#[$doc:meta])* $vis:vis $get:ident, $set:ident: $ty:ident at $at:literal;)*) => {
        impl BatchHeader {$(
            $(#[$doc])*
            #[inline]
            $vis fn $get(&self) -> $ty {
                $ty::from_be_bytes(std::array::from_fn(|i| self.0[$at + i]))
            }

            pub(super) fn $set(&mut self, value: $ty) {
                self.0[$at..$at + size_of::<$ty>()].copy_from_slice(&value.to_be_bytes());
            }
        )*}

        impl fmt::Debug for BatchHeader {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct("BatchHeader")$(.field(stringify!($get), &self.$get()))*.finish()
            }
        }
    };
}

fields! {
    pub base_offset, set_base_offset: i64 at 0;
    length, set_length: i32 at 8;
    pub leader_epoch, set_leader_epoch: i32 at 12;
    pub crc, set_crc: u32 at 17;
    pub(super) attributes, set_attributes: i16 at 21;
    /// Compaction keeps this, even when it removes the last record.
    pub last_offset_delta, set_last_offset_delta: i32 at 23;
    /// What the records' timestamp deltas count from: the first record's time, or the delete horizon.
    pub base_timestamp, set_base_timestamp: i64 at 27;
    pub max_timestamp, set_max_timestamp: i64 at 35;
    pub producer_id, set_producer_id: i64 at 43;
    pub producer_epoch, set_producer_epoch: i16 at 51;
    pub base_sequence, set_base_sequence: i32 at 53;
    pub record_count, set_record_count: i32 at 57;
}

impl BatchHeader {
    /// Reads the header at the start of `bytes`, checking its magic byte, length field and compression type. The rest
    /// of the batch need not be there.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // The older formats keep their magic byte at the same place, but can be shorter than this header.
        match *bytes.get(MAGIC_AT).ok_or(BatchError::Truncated)? {
            MAGIC => {}
            magic @ (0 | 1) => return Err(BatchError::LegacyMagic(magic as i8)),
            magic => return Err(BatchError::UnknownMagic(magic as i8)),
        }
        let header = Self(*bytes.first_chunk().ok_or(BatchError::Truncated)?);
        let lengths = (HEADER_BYTES - UNCOUNTED_BYTES) as i32..=i32::MAX - UNCOUNTED_BYTES as i32;
        if !lengths.contains(&header.length()) {
            return Err(BatchError::Length(header.length()));
        }
        if header.compression_id() >= Compression::ALL.len() {
            return Err(BatchError::UnknownCompression(header.compression_id() as u8));
        }
        Ok(header)
    }

    /// The header of a batch with no records, no producer and no place in a log.
    pub(super) fn blank() -> Self {
        let mut header = Self([0; HEADER_BYTES]);
        header.0[MAGIC_AT] = MAGIC;
        header.set_body_bytes(0);
        header.set_leader_epoch(-1);
        header.set_last_offset_delta(-1);
        header.set_base_timestamp(NO_TIMESTAMP);
        header.set_max_timestamp(NO_TIMESTAMP);
        header.set_producer_id(NO_PRODUCER_ID);
        header.set_producer_epoch(-1);
        header.set_base_sequence(-1);
        header
    }

    pub fn as_bytes(&self) -> &[u8; HEADER_BYTES] {
        &self.0
    }

    /// The size of the whole batch, this header included.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        UNCOUNTED_BYTES + self.length() as usize
    }

    #[inline]
    pub fn last_offset(&self) -> i64 {
        self.base_offset().saturating_add(self.last_offset_delta().into())
    }

    /// The first offset after this batch.
    #[inline]
    pub fn next_offset(&self) -> i64 {
        self.last_offset().saturating_add(1)
    }

    pub fn has_producer_id(&self) -> bool {
        self.producer_id() > NO_PRODUCER_ID
    }

    /// The sequence number at the last offset, or -1 without one. Sequence numbers wrap from `i32::MAX` to 0.
    pub fn last_sequence(&self) -> i32 {
        match self.base_sequence() {
            -1 => -1,
            base => base.wrapping_add(self.last_offset_delta()) & i32::MAX,
        }
    }

    pub fn compression(&self) -> Compression {
        Compression::ALL[self.compression_id()]
    }

    pub fn timestamp_type(&self) -> TimestampType {
        if self.has(LOG_APPEND_TIME) { TimestampType::LogAppendTime } else { TimestampType::CreateTime }
    }

    pub fn is_transactional(&self) -> bool {
        self.has(TRANSACTIONAL)
    }

    pub fn is_control(&self) -> bool {
        self.has(CONTROL)
    }

    /// The time from which compaction may remove this batch's tombstones, once an earlier pass has set it.
    pub fn delete_horizon(&self) -> Option<i64> {
        self.has(DELETE_HORIZON).then(|| self.base_timestamp())
    }

    pub(super) fn checksummed(&self) -> &[u8] {
        &self.0[CHECKSUMMED_FROM..]
    }

    pub(super) fn set_compression(&mut self, compression: Compression) {
        self.set_attributes(self.attributes() & !COMPRESSION_BITS | compression as i16);
    }

    pub(super) fn set_body_bytes(&mut self, body_bytes: usize) {
        let size_bytes = i32::try_from(HEADER_BYTES + body_bytes).expect("a batch is smaller than 2 GiB");
        self.set_length(size_bytes - UNCOUNTED_BYTES as i32);
    }

    fn has(&self, attribute: i16) -> bool {
        self.attributes() & attribute != 0
    }

    fn compression_id(&self) -> usize {
        (self.attributes() & COMPRESSION_BITS) as usize
    }
}
