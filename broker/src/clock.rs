//! The one place where the broker reads a clock for its state machines.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// For deadlines. It starts anywhere, and never goes back.
    pub monotonic_ms: u64,
    /// For what is stored or shown to clients.
    pub wall_ms: i64,
}

pub fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now { monotonic_ms: START.elapsed().as_millis() as u64, wall_ms: wall_ms() }
}

pub fn wall_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}
