//! Cuts a socket's bytes into frames, each preceded by its length as a big-endian `i32`.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use super::buffers::{self, BUFFER_BYTES};

const LENGTH_BYTES: usize = 4;
/// How far a read may go past the frame that it completes. What it gets there may have to be copied once.
pub(super) const READ_AHEAD_BYTES: usize = 64 << 10;
/// The same after a large frame, since the next one is probably large too.
const SHORT_READ_AHEAD_BYTES: usize = 4 << 10;

/// Memory that readers share for the frames that do not fit a pooled buffer. They wait their turn for it.
pub(super) struct Budget {
    room: Semaphore,
    total_bytes: usize,
    /// How long the rest of a frame may take once it has its memory, so that a stalled sender cannot keep it.
    patience: Duration,
}

impl Budget {
    pub const fn new(total_bytes: usize, patience: Duration) -> Self {
        Self { room: Semaphore::const_new(total_bytes), total_bytes, patience }
    }
}

pub struct FrameReader<'a> {
    stream: &'a TcpStream,
    buffer: BytesMut,
    /// An oversized buffer, or a small one that holds the start of a frame, is not the pool's.
    pooled: bool,
    max_frame_bytes: usize,
    budget: Option<&'a Budget>,
    /// The memory of the oversized frame that is arriving or was just returned, and when it must be complete.
    reserved: Option<(SemaphorePermit<'a>, Instant)>,
}

impl<'a> FrameReader<'a> {
    pub fn new(stream: &'a TcpStream, max_frame_bytes: usize) -> Self {
        Self { stream, buffer: BytesMut::new(), pooled: false, max_frame_bytes, budget: None, reserved: None }
    }

    pub(super) fn within(mut self, budget: &'a Budget) -> Self {
        self.budget = Some(budget);
        self
    }

    pub fn set_max_frame_bytes(&mut self, max_frame_bytes: usize) {
        self.max_frame_bytes = max_frame_bytes;
    }

    /// The next frame, without its length, or `None` when the other side has closed. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        self.release_budget();
        loop {
            if let Some(frame) = self.buffered()? {
                return Ok(Some(frame));
            }
            self.release_while_waiting();
            self.grow_if_full().await?;
            match &self.reserved {
                Some((_, deadline)) => timeout_at(*deadline, self.stream.readable()).await.map_err(|_| {
                    io::Error::new(io::ErrorKind::InvalidData, "a large frame took too long to arrive")
                })??,
                None => self.stream.readable().await?,
            }
            tokio::task::coop::consume_budget().await;
            match self.fill() {
                Ok(0) => return Ok(None),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
    }

    /// Says that the last frame is dealt with. Asking for the next one says so too.
    pub(super) fn release_budget(&mut self) {
        if self.buffer.is_empty() && self.reserved.take().is_some() {
            self.replace_buffer(BytesMut::new(), false);
        }
    }

    /// The next frame, if it has been read already.
    pub fn buffered(&mut self) -> io::Result<Option<Bytes>> {
        let Some(total) = self.frame_bytes()?.filter(|total| *total <= self.buffer.len()) else { return Ok(None) };
        self.buffer.advance(LENGTH_BYTES);
        Ok(Some(self.buffer.split_to(total - LENGTH_BYTES).freeze()))
    }

    /// The size of the first frame with its length, once that is known.
    fn frame_bytes(&self) -> io::Result<Option<usize>> {
        let Some(length) = self.buffer.first_chunk().copied().map(i32::from_be_bytes) else { return Ok(None) };
        match usize::try_from(length) {
            Ok(length) if length <= self.max_frame_bytes => Ok(Some(LENGTH_BYTES + length)),
            _ => {
                let message = format!("a frame declares {length} bytes; the limit is {}", self.max_frame_bytes);
                Err(io::Error::new(io::ErrorKind::InvalidData, message))
            }
        }
    }

    /// A connection that has sent little of its next frame must not hold a whole buffer while it stalls.
    fn release_while_waiting(&mut self) {
        if self.buffer.is_empty() || (self.pooled && self.buffer.len() <= SHORT_READ_AHEAD_BYTES) {
            let kept = BytesMut::from(&self.buffer[..]);
            self.replace_buffer(kept, false);
        }
    }

    /// A frame that has filled a pooled buffer gets one of exactly its size, so that nothing after it keeps that
    /// alive. A length alone reserves nothing.
    async fn grow_if_full(&mut self) -> io::Result<()> {
        let total = self.frame_bytes()?.unwrap_or(0);
        if self.buffer.len() < BUFFER_BYTES || self.buffer.capacity() >= total {
            return Ok(());
        }
        if let Some(budget) = self.budget {
            let room = budget.room.acquire_many(total.min(budget.total_bytes) as u32).await;
            self.reserved = Some((room.map_err(io::Error::other)?, Instant::now() + budget.patience));
        }
        let mut whole = BytesMut::with_capacity(total);
        whole.extend_from_slice(&self.buffer);
        self.replace_buffer(whole, false);
        Ok(())
    }

    fn replace_buffer(&mut self, buffer: BytesMut, pooled: bool) {
        let old = std::mem::replace(&mut self.buffer, buffer);
        if std::mem::replace(&mut self.pooled, pooled) {
            buffers::give_back(old);
        }
    }

    fn fill(&mut self) -> io::Result<usize> {
        let (held, total) = (self.buffer.len(), self.frame_bytes()?.unwrap_or(0));
        let read_ahead = if total > READ_AHEAD_BYTES { SHORT_READ_AHEAD_BYTES } else { READ_AHEAD_BYTES };
        let wanted = if held < BUFFER_BYTES { (total + read_ahead).min(BUFFER_BYTES) } else { total };
        if self.buffer.capacity() < wanted.min(total.max(held + SHORT_READ_AHEAD_BYTES)) {
            let mut larger = buffers::take(wanted);
            larger.extend_from_slice(&self.buffer);
            self.replace_buffer(larger, true);
        }
        let room = wanted.min(self.buffer.capacity()) - held;
        let mut received = 0;
        // Reporting a short read as "would block" clears the readiness, and saves the read that would find nothing.
        let result = self.stream.try_io(Interest::READABLE, || {
            let spare = &mut self.buffer.spare_capacity_mut()[..room];
            received = rustix::io::read(self.stream, spare)?.0.len();
            if (1..room).contains(&received) { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        // SAFETY: the read initialised this many bytes at the start of the spare capacity.
        unsafe { self.buffer.advance_mut(received) };
        if received > 0 { Ok(received) } else { result.map(|()| 0) }
    }
}

impl Drop for FrameReader<'_> {
    fn drop(&mut self) {
        self.replace_buffer(BytesMut::new(), false);
    }
}

#[cfg(test)]
mod tests;
