use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use taffrail_metadata::BrokerId;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::{ExpiryTracker, Timing};
use crate::Store;
use crate::task::Task;

/// Starts tracking the brokers' Leases, until the last clone is dropped.
///
/// Every broker runs one all the time, so that a new controller knows at once who was lost along with the old one.
/// Give it the same `store` value as the [`LeaseKeeper`](super::LeaseKeeper), whose failures restart the timers.
pub fn watch_expiry(store: Arc<dyn Store>, duration: Duration) -> ExpiryWatch {
    let tracker = Mutex::new(ExpiryTracker::new(duration));
    let state = Arc::new(State { store, tracker, expired: watch::Sender::default() });
    ExpiryWatch { _task: Arc::new(Task::spawn(poll(state.clone(), Timing::new(duration)))), state }
}

#[derive(Clone)]
pub struct ExpiryWatch {
    state: Arc<State>,
    _task: Arc<Task>,
}

struct State {
    store: Arc<dyn Store>,
    tracker: Mutex<ExpiryTracker<BrokerId>>,
    expired: watch::Sender<BTreeSet<BrokerId>>,
}

impl ExpiryWatch {
    /// The brokers whose Leases have expired. One leaves the set when it renews, or its timer restarts.
    pub fn subscribe(&self) -> watch::Receiver<BTreeSet<BrokerId>> {
        self.state.expired.subscribe()
    }

    pub fn expired(&self) -> BTreeSet<BrokerId> {
        self.state.update(|_, _| {});
        self.state.expired.borrow().clone()
    }

    /// Ask this inside a proposal to fence, which may run again after an outage.
    pub fn is_expired(&self, broker: BrokerId) -> bool {
        self.expired().contains(&broker)
    }

    /// Gives a broker that has registered or unfenced itself a full duration. Call it for each broker of the first
    /// image too: that is how a Lease which is missing comes to be missed.
    pub fn restart(&self, broker: BrokerId) {
        self.state.update(|tracker, now| tracker.restart(broker, now));
    }
}

impl State {
    /// Publishes what follows from `change`, and returns when to read next.
    fn update(&self, change: impl FnOnce(&mut ExpiryTracker<BrokerId>, Instant)) -> Instant {
        let mut tracker = self.tracker.lock();
        let now = Instant::now();
        change(&mut tracker, now);
        if let Some(trouble) = self.store.contact().last_trouble() {
            tracker.interrupt(trouble);
        }
        let expired: BTreeSet<_> = tracker.expired(now).copied().collect();
        self.expired.send_if_modified(|published| std::mem::replace(published, expired) != *published);
        tracker.next_read(now)
    }
}

async fn poll(state: Arc<State>, timing: Timing) {
    loop {
        let began = Instant::now();
        let next = match timing.patience().call(&*state.store, state.store.list_broker_leases()).await {
            Ok(leases) => state.update(|tracker, now| tracker.observe(leases, began, now)),
            Err(_) => state.update(|_, _| {}).max(began + timing.poll()),
        };
        sleep_until(next).await;
    }
}
