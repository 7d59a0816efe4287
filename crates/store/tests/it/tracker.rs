//! Rule 9, step by step. Times are milliseconds, and Leases last 6,000.

use std::ops::RangeInclusive;

use taffrail_store::{ExpiryTracker, Lease};
use tokio::time::Instant;

use crate::support::*;

struct Observer {
    tracker: ExpiryTracker<u8>,
    zero: Instant,
    lease: Option<Lease>,
}

impl Observer {
    fn new() -> Self {
        let lease = Lease { holder: Some("a".into()), duration: seconds(6), renewals: 1, note: None };
        Self { tracker: ExpiryTracker::new(seconds(6)), zero: Instant::now(), lease: Some(lease) }
    }

    fn at(&self, time: u64) -> Instant {
        self.zero + millis(time)
    }

    fn edit(&mut self) -> &mut Lease {
        self.lease.as_mut().unwrap()
    }

    /// Whether the Lease has expired after one read.
    fn read(&mut self, began: u64, ended: u64) -> bool {
        let leases = self.lease.iter().map(|lease| (0, lease.clone())).collect();
        self.tracker.observe(leases, self.at(began), self.at(ended));
        self.tracker.is_expired(&0, self.at(ended))
    }

    /// Reads every 500 ms, and returns when the Lease was first found expired.
    fn poll(&mut self, times: RangeInclusive<u64>) -> Option<u64> {
        times.step_by(500).find(|time| self.read(*time, *time))
    }
}

#[test]
fn only_a_read_begun_after_the_deadline_confirms_expiry() {
    let mut observer = Observer::new();
    assert_eq!(observer.poll(0..=5_500), None);
    assert_eq!(observer.tracker.next_read(observer.at(5_500)), observer.at(6_000));
    assert!(!observer.tracker.is_expired(&0, observer.at(6_500)));
    assert!(!observer.read(5_999, 6_500));
    assert!(observer.read(6_500, 6_501));
    assert_eq!(observer.tracker.next_read(observer.at(6_501)), observer.at(7_251));
    assert!(!observer.tracker.is_expired(&0, observer.at(9_000)), "the confirmation has grown old");
}

#[test]
fn a_renewal_ends_expiry_and_brings_its_own_duration() {
    let mut observer = Observer::new();
    assert_eq!(observer.poll(0..=60_000), Some(6_000));
    observer.edit().renewals += 1;
    observer.edit().duration = seconds(10);
    assert_eq!(observer.poll(6_500..=60_000), Some(16_500));

    observer.edit().duration = std::time::Duration::MAX;
    assert_eq!(observer.poll(17_000..=4_000_000), Some(3_617_000));
}

#[test]
fn a_failure_a_slow_read_or_a_pause_restarts_the_timer() {
    let mut failed = Observer::new();
    failed.poll(0..=5_000);
    failed.tracker.interrupt(failed.at(5_500));
    assert_eq!(failed.poll(6_000..=60_000), Some(11_500));

    let mut slow = Observer::new();
    slow.poll(0..=5_500);
    assert!(!slow.read(6_000, 8_000));
    assert_eq!(slow.poll(8_500..=60_000), Some(14_000));

    let mut paused = Observer::new();
    paused.poll(0..=1_000);
    assert_eq!(paused.poll(30_000..=60_000), Some(36_000));
}

#[test]
fn a_release_counts_at_once_unless_the_holder_has_just_come_back() {
    let mut observer = Observer::new();
    observer.poll(0..=1_000);
    observer.edit().holder = None;
    assert_eq!(observer.poll(1_500..=60_000), Some(1_500));

    observer.tracker.restart(0, observer.at(2_000));
    assert!(!observer.tracker.is_expired(&0, observer.at(2_000)));
    assert_eq!(observer.poll(2_000..=60_000), Some(8_000));
}

#[test]
fn a_lease_that_is_missing_or_was_never_held_gets_a_full_duration() {
    for lease in [None, Some(Lease::default())] {
        let mut deleted = Observer::new();
        deleted.poll(0..=1_000);
        deleted.lease = lease.clone();
        assert_eq!(deleted.poll(1_500..=60_000), Some(7_500));

        let mut never_seen = Observer { lease, ..Observer::new() };
        never_seen.tracker.restart(0, never_seen.at(0));
        assert_eq!(never_seen.poll(0..=60_000), Some(6_000));
    }
}
