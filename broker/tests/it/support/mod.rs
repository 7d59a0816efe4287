mod client;
mod cluster;
pub mod pages;
mod requests;
mod transactions;

use std::time::{Duration, Instant};

pub use client::{Client, framed};
pub use cluster::Cluster;
pub use requests::*;
pub use transactions::*;

/// Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);
pub const DEADLINE_MS: i32 = DEADLINE.as_millis() as i32;

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
