//! A spool's segments are made of frames, each synced before the next is written. Numbers are big-endian.
//!
//! ```text
//!  0 magic "TFSP"    6 position u64    18 body size    u32    26 header CRC-32C u32, of bytes 0 to 25
//!  4 version u16    14 records  u32    22 body CRC-32C u32    30 body: the records, in postcard's encoding
//! ```

use anyhow::Result;
use bytes::{Buf, BufMut};
use crc_fast::crc32_iscsi as crc;

use super::VERSION;
use crate::records::Record;

pub const HEADER_BYTES: usize = 30;
const MAGIC: &[u8] = b"TFSP";

#[derive(Clone, Copy)]
pub struct Header {
    pub records: u32,
    pub body_bytes: u32,
    body_crc: u32,
}

pub fn encode(position: u64, records: &[Record]) -> Result<Vec<u8>> {
    let body = postcard::to_stdvec(records)?;
    let mut frame = MAGIC.to_vec();
    frame.put_u16(VERSION);
    frame.put_u64(position);
    frame.put_u32(records.len().try_into()?);
    frame.put_u32(body.len().try_into()?);
    frame.put_u32(crc(&body));
    frame.put_u32(crc(&frame));
    frame.extend(body);
    Ok(frame)
}

impl Header {
    /// The header at the start of `bytes`, if it is whole and belongs at `position`.
    pub fn parse(bytes: &[u8], position: u64) -> Option<Self> {
        let (checked, stored_crc) = bytes.get(..HEADER_BYTES)?.split_last_chunk()?;
        let mut fields = checked.strip_prefix(MAGIC).filter(|_| crc(checked) == u32::from_be_bytes(*stored_crc))?;
        let is_ours = (fields.get_u16(), fields.get_u64()) == (VERSION, position);
        is_ours.then(|| Self { records: fields.get_u32(), body_bytes: fields.get_u32(), body_crc: fields.get_u32() })
    }

    pub fn frame_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.body_bytes)
    }

    pub fn decode(&self, body: &[u8]) -> Option<Vec<Record>> {
        postcard::from_bytes(Some(body).filter(|body| crc(body) == self.body_crc)?).ok()
    }
}
