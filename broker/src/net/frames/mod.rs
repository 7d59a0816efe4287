//! Cuts a socket's bytes into frames, each preceded by its length as a big-endian `i32`.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::time::{Instant, timeout_at};

use super::buffers::{self, BUFFER_BYTES};
use super::memory::Held;
use super::{Account, Lane, Stream};

const LENGTH_BYTES: usize = 4;
/// How far a read may go past the frame that it completes. What it gets there may have to be copied once.
pub(super) const READ_AHEAD_BYTES: usize = 64 << 10;
/// The same after a large frame, since the next one is probably large too. Also what a reader may hold when memory
/// is short.
const SHORT_READ_AHEAD_BYTES: usize = 4 << 10;
/// How long the rest of a client's frame may take. Clients give up on a request after 30 s by default.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct FrameReader<'a> {
    stream: &'a Stream,
    buffer: BytesMut,
    /// An oversized buffer, or a small one that holds the start of a frame, is not the pool's.
    pooled: bool,
    max_frame_bytes: usize,
    /// A peer has none: its window bounds what it sends.
    account: Option<&'a Account>,
    /// The memory of a pooled or an oversized buffer.
    reserved: Option<Held<'a>>,
    /// When the frame that is arriving must be complete.
    deadline: Option<Instant>,
}

impl<'a> FrameReader<'a> {
    pub fn new(stream: &'a Stream, max_frame_bytes: usize) -> Self {
        let (account, reserved, deadline) = (None, None, None);
        Self { stream, buffer: BytesMut::new(), pooled: false, max_frame_bytes, account, reserved, deadline }
    }

    pub(super) fn on(mut self, account: &'a Account) -> Self {
        self.account = Some(account);
        self
    }

    pub fn set_max_frame_bytes(&mut self, max_frame_bytes: usize) {
        self.max_frame_bytes = max_frame_bytes;
    }

    /// The next frame, without its length, or `None` when the other side has closed. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        loop {
            if let Some(frame) = self.buffered()? {
                self.deadline = None;
                return Ok(Some(frame));
            }
            self.release_unless_needed();
            self.make_room().await?;
            if self.account.is_none() || self.buffer.is_empty() {
                self.stream.readable().await?;
            } else {
                let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + ARRIVAL_TIMEOUT);
                let late = |_| io::Error::new(io::ErrorKind::InvalidData, "a request took too long to arrive");
                timeout_at(deadline, self.stream.readable()).await.map_err(late)??;
            }
            tokio::task::coop::consume_budget().await;
            match self.fill() {
                Ok(0) => return Ok(None),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
    }

    /// Says that the last frame is dealt with. A sender that never pauses gives up its buffer here, if others wait.
    pub(super) fn finish_frame(&mut self) {
        let is_wanted = self.reserved.is_some() && self.account.is_some_and(|account| account.is_short(Lane::Ordinary));
        if self.buffer.is_empty() || is_wanted {
            self.shrink();
        }
    }

    /// Whether the last frame is in memory that has been paid for.
    pub(super) fn has_reservation(&self) -> bool {
        self.reserved.is_some()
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
    fn release_unless_needed(&mut self) {
        if self.buffer.is_empty() || (self.pooled && self.buffer.len() < SHORT_READ_AHEAD_BYTES) {
            self.shrink();
        }
    }

    /// Keeps only what has been read ahead.
    pub(super) fn shrink(&mut self) {
        self.replace_buffer(BytesMut::from(&self.buffer[..]), false);
        self.reserved = None;
    }

    /// Waits for the memory of a frame that is under way. A length alone reserves nothing.
    ///
    /// A frame that outgrows a pooled buffer gets one of exactly its size, so that nothing after it keeps that alive.
    async fn make_room(&mut self) -> io::Result<()> {
        let total = self.frame_bytes()?.unwrap_or(0);
        if self.buffer.len() < SHORT_READ_AHEAD_BYTES {
            return Ok(());
        }
        if total > BUFFER_BYTES && self.buffer.capacity() < total {
            if let Some(account) = self.account {
                self.shrink();
                let _meanwhile = account.overdraw(Lane::Ordinary, self.buffer.len());
                (self.reserved, self.deadline) = (Some(account.take(Lane::Large, total).await), None);
            }
            let mut whole = BytesMut::with_capacity(total);
            whole.extend_from_slice(&self.buffer);
            self.replace_buffer(whole, false);
        } else if let Some(account) = self.account.filter(|_| self.reserved.is_none()) {
            let _meanwhile = account.overdraw(Lane::Ordinary, self.buffer.len());
            (self.reserved, self.deadline) = (Some(account.take(Lane::Ordinary, BUFFER_BYTES).await), None);
        }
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
        if self.reserved.is_none() && total <= BUFFER_BYTES && self.max_frame_bytes >= SHORT_READ_AHEAD_BYTES {
            self.reserved = self.account.and_then(|account| account.try_take(Lane::Ordinary, BUFFER_BYTES));
        }
        let wanted = if total > BUFFER_BYTES && self.buffer.capacity() >= total {
            total
        } else if total > BUFFER_BYTES || (self.account.is_some() && self.reserved.is_none()) {
            self.buffer.reserve(SHORT_READ_AHEAD_BYTES - held);
            SHORT_READ_AHEAD_BYTES
        } else {
            let read_ahead = if total > READ_AHEAD_BYTES { SHORT_READ_AHEAD_BYTES } else { READ_AHEAD_BYTES };
            let wanted = (total + read_ahead).min(BUFFER_BYTES);
            if self.buffer.capacity() < wanted.min(total.max(held + SHORT_READ_AHEAD_BYTES)) {
                let mut larger = buffers::take(wanted);
                larger.extend_from_slice(&self.buffer);
                self.replace_buffer(larger, true);
            }
            wanted
        };
        let room = wanted.min(self.buffer.capacity()) - held;
        self.stream.try_read(&mut self.buffer, room)
    }
}

impl Drop for FrameReader<'_> {
    fn drop(&mut self) {
        self.replace_buffer(BytesMut::new(), false);
    }
}

#[cfg(test)]
mod tests;
