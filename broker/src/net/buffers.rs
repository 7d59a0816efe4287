//! Receive buffers, shared by all connections, so that an idle one holds none.
//!
//! Frames are cut from a buffer without copying, and may outlive its return here. Fresh memory costs a page fault
//! for every 4 KB, which is more than the copy out of the socket, so buffers are reused once their frames are gone.

use bytes::BytesMut;
use parking_lot::Mutex;

/// Holds a batch of the default `max.message.bytes` with room to spare.
pub(super) const BUFFER_BYTES: usize = (1 << 20) + (128 << 10);
const MAX_POOLED: usize = 24;

struct Pool {
    buffers: Vec<BytesMut>,
    used: bool,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { buffers: Vec::new(), used: false });

/// An empty buffer with room for `bytes`, which is at most [`BUFFER_BYTES`].
pub(super) fn take(bytes: usize) -> BytesMut {
    let mut pool = POOL.lock();
    pool.used |= pool.buffers.len() > 1 && bytes > super::frames::READ_AHEAD_BYTES;
    // The latest is the likeliest to be in the processor's cache, and so is its start.
    let fits = |buffer: &mut BytesMut| buffer.try_reclaim(BUFFER_BYTES) || buffer.capacity() >= bytes;
    match pool.buffers.iter_mut().rposition(fits) {
        Some(found) => pool.buffers.remove(found),
        None => BytesMut::with_capacity(BUFFER_BYTES),
    }
}

pub(super) fn give_back(mut buffer: BytesMut) {
    buffer.clear();
    let mut pool = POOL.lock();
    if pool.buffers.len() == MAX_POOLED {
        pool.buffers.remove(0);
    }
    pool.buffers.push(buffer);
}

/// Frees all but one buffer whenever there has been no large frame for a while.
pub async fn release_idle_buffers() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        let mut pool = POOL.lock();
        if !std::mem::take(&mut pool.used) {
            pool.buffers.truncate(1);
        }
    }
}
