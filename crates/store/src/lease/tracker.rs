use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Timing;
use crate::Lease;

/// Rule 9, with no I/O and no clock: direct reads go in, with the observer's monotonic time.
///
/// A Lease has expired once a read that began after its deadline still shows it unchanged. A Lease that is missing,
/// or was never held, gets the observer's own duration. A released one gets none.
pub struct ExpiryTracker<K> {
    timing: Timing,
    timers: BTreeMap<K, Timer>,
    last_read: Option<Read>,
}

#[derive(Clone, Copy)]
struct Read {
    began: Instant,
    ended: Instant,
}

struct Timer {
    lease: Option<Lease>,
    unchanged_since: Instant,
    /// Set by a restart, which even a release must wait out.
    not_before: Instant,
}

impl<K: Ord + Clone> ExpiryTracker<K> {
    pub fn new(duration: Duration) -> Self {
        Self { timing: Timing::new(duration), timers: BTreeMap::new(), last_read: None }
    }

    /// Takes a direct read of all the Leases, which ran from `began` to `now`.
    pub fn observe(&mut self, mut leases: BTreeMap<K, Lease>, began: Instant, now: Instant) {
        // While the store was slow, or we were not looking, holders may have been unable to renew.
        if now.saturating_duration_since(began) > self.timing.patience().slow || !self.is_current(began) {
            self.interrupt(now);
        }
        for (key, timer) in &mut self.timers {
            let lease = leases.remove(key);
            if lease != timer.lease {
                (timer.lease, timer.unchanged_since) = (lease, now);
            }
        }
        let first_seen = |(key, lease)| (key, Timer { lease: Some(lease), unchanged_since: now, not_before: now });
        self.timers.extend(leases.into_iter().map(first_seen));
        self.last_read = Some(Read { began, ended: now });
    }

    /// A call failed or was slow at `when`: every timer starts again from there.
    pub fn interrupt(&mut self, when: Instant) {
        for timer in self.timers.values_mut() {
            timer.unchanged_since = timer.unchanged_since.max(when);
        }
    }

    /// Gives one holder a full duration from `now`, and tracks it even if it has no Lease.
    pub fn restart(&mut self, key: K, now: Instant) {
        let timer = self.timers.entry(key).or_insert(Timer { lease: None, unchanged_since: now, not_before: now });
        timer.unchanged_since = now;
        timer.not_before = now + self.timing.duration;
    }

    pub fn is_expired(&self, key: &K, now: Instant) -> bool {
        self.is_current(now) && self.timers.get(key).is_some_and(|timer| self.is_confirmed(timer))
    }

    pub fn expired(&self, now: Instant) -> impl Iterator<Item = &K> {
        self.timers.keys().filter(move |key| self.is_expired(key, now))
    }

    /// When to read next: at the poll interval, or at the first deadline that awaits confirmation.
    pub fn next_read(&self, now: Instant) -> Instant {
        let unconfirmed = self.timers.values().filter(|timer| !self.is_confirmed(timer));
        unconfirmed.map(|timer| self.deadline(timer)).fold(now + self.timing.poll(), Instant::min)
    }

    fn is_current(&self, now: Instant) -> bool {
        let allowed_gap = self.timing.poll() + self.timing.patience().slow;
        self.last_read.is_some_and(|read| now.saturating_duration_since(read.ended) <= allowed_gap)
    }

    fn is_confirmed(&self, timer: &Timer) -> bool {
        self.last_read.is_some_and(|read| read.began >= self.deadline(timer))
    }

    fn deadline(&self, timer: &Timer) -> Instant {
        let duration = match &timer.lease {
            Some(lease) if lease.is_released() => Duration::ZERO,
            Some(lease) if !lease.duration.is_zero() => Timing::new(lease.duration).duration,
            _ => self.timing.duration,
        };
        (timer.unchanged_since + duration).max(timer.not_before)
    }
}
