//! Refuses appends while the disk still has room for everything else.

use std::io;

use crate::env::Env;
use crate::{Error, Result};

/// What an append may cost beyond its bytes: a block for a new file, and one for its directory.
const OVERHEAD_BYTES: u64 = 8 << 10;
/// The free space is asked for again after this much, since others may be using it up too.
const MAX_ALLOWANCE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Room {
    /// What may be appended without another look.
    allowance_bytes: u64,
    pub is_full: bool,
    is_reported_full: bool,
}

impl Room {
    pub fn take(&mut self, env: &Env, log_count: usize, size_bytes: u64, is_essential: bool) -> Result<()> {
        let cost_bytes = size_bytes + OVERHEAD_BYTES;
        if env.options.headroom_bytes == 0 {
            return Ok(());
        }
        if self.allowance_bytes < cost_bytes {
            let (free_bytes, headroom_bytes) = self.measure(env, log_count, cost_bytes);
            if self.is_full && !(is_essential && free_bytes >= headroom_bytes / 2 + cost_bytes) {
                let text =
                    format!("the disk is full: {free_bytes} bytes are free, and {headroom_bytes} must stay free");
                let source = io::Error::new(io::ErrorKind::StorageFull, text);
                return Err(Error::Exhausted { action: "append in", path: env.root.clone(), source });
            }
        }
        self.allowance_bytes = self.allowance_bytes.saturating_sub(cost_bytes);
        Ok(())
    }

    /// Notices what others have taken or freed, and logs a change.
    pub fn review(&mut self, env: &Env, log_count: usize) {
        if env.options.headroom_bytes == 0 {
            return;
        }
        let (free_bytes, headroom_bytes) = self.measure(env, log_count, 0);
        let path = env.root.display();
        match (std::mem::replace(&mut self.is_reported_full, self.is_full), self.is_full) {
            (false, true) => tracing::error!(%path, free_bytes, headroom_bytes, "the disk is full; refusing writes"),
            (true, false) => tracing::info!(%path, free_bytes, "the disk has room again; taking writes"),
            _ => {}
        }
    }

    /// Returns the free bytes and the headroom.
    fn measure(&mut self, env: &Env, log_count: usize, wanted_bytes: u64) -> (u64, u64) {
        // Each log may yet need blocks for its indexes, its producers and its record.
        let headroom_bytes = env.options.headroom_bytes + env.options.headroom_bytes / 1024 * log_count as u64;
        let free_bytes = env.free_bytes();
        // Without a margin, small writes would get through between large ones that are refused.
        let margin_bytes = if self.is_full { headroom_bytes / 8 } else { 0 };
        self.is_full = free_bytes < headroom_bytes + margin_bytes.max(wanted_bytes);
        self.allowance_bytes = if self.is_full { 0 } else { (free_bytes - headroom_bytes).min(MAX_ALLOWANCE_BYTES) };
        (free_bytes, headroom_bytes)
    }
}
