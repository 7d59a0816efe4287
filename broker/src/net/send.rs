//! Writes buffers and file ranges to a socket.

use std::io::{self, IoSlice};

use bytes::Bytes;
use rustix::net::{SendAncillaryBuffer, SendFlags};
use taffrail_log::Slice;
use tokio::io::Interest;
use tokio::net::TcpStream;

/// Below this, reading a range and sending it with its neighbours is cheaper than a `sendfile` of its own.
const MIN_SENDFILE_BYTES: usize = 8 << 10;
const MAX_GATHERED: usize = 128;

pub enum Chunk {
    Bytes(Bytes),
    File(Slice),
}

pub async fn send(stream: &TcpStream, chunks: impl IntoIterator<Item = Chunk>) -> io::Result<()> {
    let mut gathered = Vec::new();
    for chunk in chunks {
        // After `MORE`, the kernel holds bytes back until further ones come.
        if matches!(&chunk, Chunk::Bytes(bytes) if bytes.is_empty()) {
            continue;
        }
        if gathered.len() == MAX_GATHERED {
            send_buffers(stream, &mut gathered, SendFlags::MORE).await?;
        }
        match chunk {
            Chunk::Bytes(bytes) => gathered.push(bytes),
            Chunk::File(slice) => {
                let slice = cached(slice).await?;
                if slice.len < MIN_SENDFILE_BYTES || slice.raw().is_none() {
                    gathered.push(slice.read()?);
                } else {
                    send_buffers(stream, &mut gathered, SendFlags::MORE).await?;
                    send_file(stream, &slice).await?;
                }
            }
        }
    }
    send_buffers(stream, &mut gathered, SendFlags::empty()).await
}

/// `sendfile` blocks on cold pages, whatever the socket's mode: another thread brings them in first.
async fn cached(slice: Slice) -> io::Result<Slice> {
    if slice.is_cached() {
        return Ok(slice);
    }
    tokio::task::spawn_blocking(move || slice.warm().map(|()| slice)).await?
}

async fn send_buffers(stream: &TcpStream, buffers: &mut Vec<Bytes>, flags: SendFlags) -> io::Result<()> {
    let mut slices: Vec<IoSlice> = buffers.iter().map(|bytes| IoSlice::new(bytes)).collect();
    let mut unsent = &mut slices[..];
    while !unsent.is_empty() {
        let write = || Ok(rustix::net::sendmsg(stream, unsent, &mut SendAncillaryBuffer::default(), flags)?);
        let sent = stream.async_io(Interest::WRITABLE, write).await?;
        IoSlice::advance_slices(&mut unsent, sent);
    }
    buffers.clear();
    Ok(())
}

async fn send_file(stream: &TcpStream, slice: &Slice) -> io::Result<()> {
    let (file, mut position) = slice.raw().ok_or(io::ErrorKind::Unsupported)?;
    let mut unsent = slice.len;
    while unsent > 0 {
        // A slow reader can keep a range waiting while the log is cut and written again.
        let write = || match slice.is_truncated() {
            true => Ok(0),
            false => Ok(rustix::fs::sendfile(stream, file, Some(&mut position), unsent)?),
        };
        match stream.async_io(Interest::WRITABLE, write).await? {
            0 => return Err(io::Error::other("a segment was truncated while it was being sent")),
            sent => unsent -= sent,
        }
    }
    Ok(())
}
