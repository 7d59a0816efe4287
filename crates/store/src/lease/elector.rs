use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::{ExpiryTracker, Holder, Timing};
use crate::task::Task;
use crate::{Lease, LeaseName, Store, StoreError, Versioned};

/// Competes for one Lease, until it is released or the last clone is dropped.
///
/// Leading only keeps work from being done twice: a process that was paused may believe for a moment that it still
/// leads (rule 1).
#[derive(Clone)]
pub struct Elector {
    holder: Holder,
    leading: watch::Sender<bool>,
    task: Arc<Task>,
}

/// Clears the flag however the leadership ends.
struct Leading<'a>(&'a watch::Sender<bool>);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.send_replace(false);
    }
}

impl Elector {
    /// No two running candidates may share an `identity`. One that finds its own in the Lease takes it at once.
    pub fn start(store: Arc<dyn Store>, name: LeaseName, identity: impl Into<String>, duration: Duration) -> Self {
        Self::start_while(store, name, identity, duration, || true)
    }

    /// Competes only while `is_fit`. A leader asks at each renewal, and frees the Lease once it is not.
    pub fn start_while(
        store: Arc<dyn Store>,
        name: LeaseName,
        identity: impl Into<String>,
        duration: Duration,
        is_fit: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let holder = Holder { store, name, identity: identity.into(), timing: Timing::new(duration) };
        let leading = watch::Sender::new(false);
        let task = Arc::new(Task::spawn(compete(holder.clone(), leading.clone(), is_fit)));
        Self { holder, leading, task }
    }

    pub fn is_leader(&self) -> watch::Receiver<bool> {
        self.leading.subscribe()
    }

    /// Steps down for good, and frees the Lease if it is ours (rule 11). After an error it expires by itself.
    pub async fn release(&self) -> Result<(), StoreError> {
        self.task.stop().await;
        self.leading.send_if_modified(std::mem::take);
        self.holder.release().await
    }
}

async fn compete(holder: Holder, leading: watch::Sender<bool>, is_fit: impl Fn() -> bool + Sync) {
    loop {
        let (mut held, mut sent) = acquire(&holder, &is_fit).await;
        tracing::info!(lease = ?holder.name, "took the Lease");
        leading.send_replace(true);
        let tenure = Leading(&leading);
        while is_fit() {
            let renewed = tokio::select! {
                biased;
                () = sleep_until(sent + holder.timing.tenure()) => None,
                renewed = renew(&holder, held, sent + holder.timing.renewal()) => renewed,
            };
            let Some(renewed) = renewed else { break };
            (held, sent) = renewed;
        }
        drop(tenure);
        if is_fit() {
            tracing::warn!(lease = ?holder.name, "could not renew the Lease, and stepped down");
        } else {
            tracing::warn!(lease = ?holder.name, "cannot do the work, and gives the Lease up");
            // After an error it expires by itself.
            drop(holder.release().await);
        }
    }
}

/// Returns the Lease once it is ours, and when the write was sent.
async fn acquire(holder: &Holder, is_fit: &(impl Fn() -> bool + Sync)) -> (Versioned<Lease>, Instant) {
    let mut tracker = ExpiryTracker::new(holder.timing.duration);
    loop {
        while !is_fit() {
            sleep(holder.timing.poll()).await;
        }
        let began = Instant::now();
        let Ok(seen) = holder.read().await else {
            sleep(holder.timing.poll()).await;
            continue;
        };
        let now = Instant::now();
        tracker.observe(seen.iter().map(|seen| ((), seen.value.clone())).collect(), began, now);
        if let Some(trouble) = holder.store.contact().last_trouble() {
            tracker.interrupt(trouble);
        }
        let free = seen.as_ref().is_none_or(|seen| seen.value.holder.is_none() || holder.holds(&seen.value));
        if !free && !tracker.is_expired(&(), now) {
            sleep_until(tracker.next_read(now)).await;
        } else if let Ok(held) = holder.claim(&seen, None).await {
            return (held, now);
        } else {
            sleep(holder.timing.retry()).await;
        }
    }
}

/// Keeps trying from `due` on. `None` if the Lease is no longer ours.
async fn renew(holder: &Holder, held: Versioned<Lease>, due: Instant) -> Option<(Versioned<Lease>, Instant)> {
    sleep_until(due).await;
    let mut seen = Some(held);
    loop {
        let sent = Instant::now();
        match holder.claim(&seen, None).await {
            Ok(held) => return Some((held, sent)),
            Err(StoreError::Conflict) => {
                if let Ok(read) = holder.read().await {
                    seen = Some(read.filter(|read| holder.holds(&read.value))?);
                }
            }
            Err(_) => {}
        }
        sleep_until(sent + holder.timing.retry()).await;
    }
}
