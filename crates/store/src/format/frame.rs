//! The envelope of every format: magic (4 bytes), version (u16), payload length (u32), CRC-32C of the payload (u32),
//! payload. Numbers are big-endian.

use std::fmt::Display;
use std::io::Read;

use bytes::{Buf, BufMut, Bytes, TryGetError};

use super::FormatError;

pub const VERSION: u16 = 1;
const HEADER_BYTES: usize = 14;
const ZSTD_LEVEL: i32 = 3;
/// Bounds the decoder's own memory at 8 MiB. Our level uses a window of at most 2 MiB.
const ZSTD_WINDOW_LOG_MAX: u32 = 23;

pub struct Frame {
    pub what: &'static str,
    pub magic: [u8; 4],
    /// For a compressed payload, its size before compression.
    pub limit_bytes: usize,
}

impl Frame {
    pub fn seal(&self, payload: &[u8]) -> Bytes {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + payload.len());
        bytes.put_slice(&self.magic);
        bytes.put_u16(VERSION);
        bytes.put_u32(payload.len() as u32);
        bytes.put_u32(crc_fast::crc32_iscsi(payload));
        bytes.put_slice(payload);
        bytes.into()
    }

    /// Returns the payload. Padding may follow it.
    pub fn open(&self, mut bytes: Bytes) -> Result<Bytes, FormatError> {
        if self.take(&mut bytes, 4)? != self.magic[..] {
            return Err(self.damaged("it does not start with its magic bytes"));
        }
        let version = self.field(bytes.try_get_u16())?;
        if version != VERSION {
            return Err(FormatError::UnknownVersion { what: self.what, version });
        }
        let length = self.field(bytes.try_get_u32())? as usize;
        let checksum = self.field(bytes.try_get_u32())?;
        self.check_size(length)?;
        let payload = self.take(&mut bytes, length)?;
        if crc_fast::crc32_iscsi(&payload) != checksum {
            return Err(self.damaged("its checksum is wrong"));
        }
        Ok(payload)
    }

    pub fn compress(&self, plain: &[u8]) -> Result<Bytes, FormatError> {
        self.check_size(plain.len())?;
        Ok(self.seal(&zstd::bulk::compress(plain, ZSTD_LEVEL).map_err(|cause| self.damaged(cause))?))
    }

    pub fn decompress(&self, bytes: Bytes) -> Result<Bytes, FormatError> {
        let payload = self.open(bytes)?;
        let mut plain = Vec::new();
        zstd::Decoder::with_buffer(&payload[..])
            .and_then(|mut decoder| {
                decoder.window_log_max(ZSTD_WINDOW_LOG_MAX)?;
                decoder.take(self.limit_bytes as u64 + 1).read_to_end(&mut plain)
            })
            .map_err(|cause| self.damaged(cause))?;
        self.check_size(plain.len())?;
        Ok(plain.into())
    }

    pub fn take(&self, bytes: &mut Bytes, length: usize) -> Result<Bytes, FormatError> {
        if bytes.len() < length { Err(self.damaged("it is cut short")) } else { Ok(bytes.split_to(length)) }
    }

    pub fn field<T>(&self, read: Result<T, TryGetError>) -> Result<T, FormatError> {
        read.map_err(|_| self.damaged("it is cut short"))
    }

    pub fn damaged(&self, cause: impl Display) -> FormatError {
        FormatError::Damaged { what: self.what, cause: cause.to_string() }
    }

    fn check_size(&self, bytes: usize) -> Result<(), FormatError> {
        if bytes > self.limit_bytes {
            return Err(FormatError::TooLarge { what: self.what, limit_bytes: self.limit_bytes });
        }
        Ok(())
    }
}
