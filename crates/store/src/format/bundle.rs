use bytes::{Buf, BufMut, Bytes};

use super::frame::Frame;
use super::{Chunks, FormatError};
use crate::ChunkName;

const BUNDLE: Frame = Frame { what: "bundle", magic: *b"TFBN", limit_bytes: 260 << 20 };
const SLOT: Frame = Frame { what: "slot", magic: *b"TFCP", limit_bytes: 1 << 20 };

/// A head with the chunks that it names: all that is needed to rebuild an image.
///
/// Payload: chunk count (u32); for each, sequence (u64), nonce (u64), length (u32) and bytes; then the head.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bundle {
    pub head: Bytes,
    pub chunks: Chunks,
}

impl Bundle {
    pub fn encode(&self) -> Bytes {
        let mut payload = Vec::new();
        payload.put_u32(self.chunks.len() as u32);
        for (name, chunk) in &self.chunks {
            put_name(&mut payload, name);
            payload.put_u32(chunk.len() as u32);
            payload.put_slice(chunk);
        }
        payload.put_slice(&self.head);
        BUNDLE.seal(&payload)
    }

    pub fn decode(bytes: Bytes) -> Result<Self, FormatError> {
        let mut payload = BUNDLE.open(bytes)?;
        let mut chunks = Chunks::new();
        for _ in 0..BUNDLE.field(payload.try_get_u32())? {
            let name = get_name(&BUNDLE, &mut payload)?;
            let length = BUNDLE.field(payload.try_get_u32())?;
            chunks.insert(name, BUNDLE.take(&mut payload, length as usize)?);
        }
        Ok(Self { head: payload, chunks })
    }
}

/// One of the local copy's two head files.
///
/// Payload: generation (u64), chunk count (u32); for each, sequence (u64) and nonce (u64); then the head.
#[derive(Clone)]
pub struct Slot {
    pub generation: u64,
    pub chunks: Vec<ChunkName>,
    pub head: Bytes,
}

impl Slot {
    pub fn encode(&self) -> Bytes {
        let mut payload = Vec::new();
        payload.put_u64(self.generation);
        payload.put_u32(self.chunks.len() as u32);
        self.chunks.iter().for_each(|name| put_name(&mut payload, name));
        payload.put_slice(&self.head);
        SLOT.seal(&payload)
    }

    pub fn decode(bytes: Bytes) -> Result<Self, FormatError> {
        let mut payload = SLOT.open(bytes)?;
        let generation = SLOT.field(payload.try_get_u64())?;
        let count = SLOT.field(payload.try_get_u32())?;
        let chunks = (0..count).map(|_| get_name(&SLOT, &mut payload)).collect::<Result<_, _>>()?;
        Ok(Self { generation, chunks, head: payload })
    }
}

fn put_name(payload: &mut Vec<u8>, name: &ChunkName) {
    payload.put_u64(name.sequence);
    payload.put_u64(name.nonce);
}

fn get_name(frame: &Frame, payload: &mut Bytes) -> Result<ChunkName, FormatError> {
    Ok(ChunkName { sequence: frame.field(payload.try_get_u64())?, nonce: frame.field(payload.try_get_u64())? })
}
