//! The checksummed envelope of everything in the journal, the catalog and `.producers` files. All big-endian:
//!
//! ```text
//!  0 magic    [u8; 4]     8 salt      u64    24 synced below  u64    36 body CRC-32C    u32
//!  4 version  u16        16 position  u64    32 body size     u32    40 header CRC-32C  u32, of bytes 0 to 39
//!  6 zero     u16                                                    44 body, in postcard's encoding
//! ```
//!
//! The salt is the volume's secret, so that a record's bytes cannot pass for a frame.

use std::path::Path;

use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

pub(crate) const HEADER_BYTES: usize = 44;
const VERSION: u16 = 1;

pub(crate) type Magic = [u8; 4];

pub(crate) fn crc(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always encodes")
}

/// Where a frame belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub salt: u64,
    pub position: u64,
    /// The frames before this position had been synced when this one was written.
    pub synced_below: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub place: Place,
    pub body_bytes: usize,
    body_crc: u32,
}

pub(crate) fn build(magic: Magic, place: Place, body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(HEADER_BYTES + body.len());
    frame.put_slice(&magic);
    frame.put_u16(VERSION);
    frame.put_u16(0);
    frame.put_u64(place.salt);
    frame.put_u64(place.position);
    frame.put_u64(place.synced_below);
    frame.put_u32(body.len() as u32);
    frame.put_u32(crc(body));
    frame.put_u32(crc(&frame));
    frame.put_slice(body);
    frame
}

impl Header {
    /// The header at the start of `bytes`, if it is whole and has the wanted salt. A newer version is an error, so
    /// that it is never taken for a torn write.
    pub fn parse(magic: Magic, salt: Option<u64>, bytes: &[u8], path: &Path) -> Result<Option<Self>> {
        let Some((checked, stored_crc)) = bytes.get(..HEADER_BYTES).and_then(|header| header.split_last_chunk()) else {
            return Ok(None);
        };
        if !checked.starts_with(&magic) || crc(checked) != u32::from_be_bytes(*stored_crc) {
            return Ok(None);
        }
        let mut fields = &checked[magic.len()..];
        let (version, _zero) = (fields.get_u16(), fields.get_u16());
        let place = Place { salt: fields.get_u64(), position: fields.get_u64(), synced_below: fields.get_u64() };
        if salt.is_some_and(|salt| salt != place.salt) {
            return Ok(None);
        }
        if version != VERSION {
            return Err(Error::Version { path: path.into(), version });
        }
        Ok(Some(Self { place, body_bytes: fields.get_u32() as usize, body_crc: fields.get_u32() }))
    }

    /// The body at the start of `bytes`, if it is whole.
    pub fn body<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        bytes.get(..self.body_bytes).filter(|body| crc(body) == self.body_crc)
    }

    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Option<T> {
        postcard::from_bytes(self.body(bytes)?).ok()
    }
}
