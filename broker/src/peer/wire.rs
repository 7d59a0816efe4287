//! A session's frames: a length, a [`Packet`] in postcard, and then its payload, if it has one.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::net::Chunk;
use crate::replica::{Message, Payload};

/// The variants are on the wire by position: only append.
#[derive(Serialize, Deserialize)]
pub(super) enum Packet<M = Message> {
    Replication(M),
    /// Sent at intervals, and whenever the sender acts on a new image. The payload is a note for the metrics.
    Heartbeat {
        image_sequence: u64,
    },
    ImageWanted,
    /// The payload is the head with its chunks.
    Image,
}

/// Frames on their way to one session. The window bounds the records in it, and a session that stalls is closed.
#[derive(Clone)]
pub struct Outlet(pub(super) mpsc::UnboundedSender<Outgoing>);

pub(super) enum Outgoing {
    Frames(Vec<Chunk>),
    HangUp,
}

impl Outlet {
    /// Copies small batches, so that the buffers which they arrived in are free however slow the peer is.
    pub fn send_replication(&self, messages: &[Message]) {
        let in_memory = |message: &Message| match message {
            Message::Append(append) if matches!(append.payload, Payload::Batches(_)) => append.payload.size_bytes(),
            _ => 0,
        };
        let mut buffer = BytesMut::with_capacity(messages.iter().map(|message| 64 + in_memory(message)).sum());
        let mut chunks = Vec::new();
        for message in messages {
            let payload = if let Message::Append(append) = message { Some(&append.payload) } else { None };
            put_frame(&mut buffer, &Packet::Replication(message), payload.map_or(0, Payload::size_bytes));
            match payload {
                Some(Payload::Batches(batches)) => batches.iter().for_each(|batch| {
                    buffer.put_slice(batch.header.as_bytes());
                    buffer.put_slice(&batch.body);
                }),
                Some(Payload::File(slice)) => {
                    chunks.extend([Chunk::Bytes(buffer.split().freeze()), Chunk::File(slice.clone())]);
                }
                Some(Payload::Corrupt { .. }) | None => {}
            }
        }
        chunks.push(Chunk::Bytes(buffer.freeze()));
        let _ = self.0.send(Outgoing::Frames(chunks));
    }

    pub fn hang_up(&self) {
        let _ = self.0.send(Outgoing::HangUp);
    }

    pub(super) fn send(&self, packet: &Packet, payload: Bytes) {
        let _ = self.0.send(Outgoing::Frames(vec![frame(packet, payload.len()), Chunk::Bytes(payload)]));
    }
}

/// A frame up to its payload.
pub(super) fn frame(value: &impl Serialize, payload_bytes: usize) -> Chunk {
    let mut buffer = BytesMut::new();
    put_frame(&mut buffer, value, payload_bytes);
    Chunk::Bytes(buffer.freeze())
}

fn put_frame(buffer: &mut BytesMut, value: &impl Serialize, payload_bytes: usize) {
    let start = buffer.len();
    buffer.put_u32(0);
    postcard::to_io(value, buffer.writer()).expect("plain data always encodes into memory");
    let length = (buffer.len() - start - 4 + payload_bytes) as u32;
    buffer[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// The value at the start of a frame, and the payload after it.
pub(super) fn parse<T: DeserializeOwned>(frame: &Bytes) -> io::Result<(T, Bytes)> {
    let (value, payload) =
        postcard::take_from_bytes(frame).map_err(|e| io::Error::new(io::ErrorKind::InvalidData, e))?;
    Ok((value, frame.slice_ref(payload)))
}
