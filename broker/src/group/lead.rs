//! The task of one partition, for as long as this broker leads it.
//!
//! A coordinator's memory runs ahead of its log. After any write that is not known to be committed, the two may
//! differ, so the coordinator is dropped and a new one is loaded.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use taffrail_metadata::PartitionId;
use taffrail_protocol::ErrorCode;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::leader_epoch;
use super::load::load;
use super::serving::Slot;
use crate::broker::Broker;
use crate::clock;
use crate::replica::{Acks, Hosted, Input, Outcome, Position, Unreadable, View, Watcher, Write};

/// Between loads that follow failures. It doubles, and a new image cuts it short.
const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

struct Append {
    base_offset: i64,
    deadline_ms: u64,
    outcomes: BoxFuture<'static, Vec<Outcome>>,
}

#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error("the leader changed")]
    Deposed,
    #[error("a write failed with {0}")]
    Refused(ErrorCode),
    #[error("a write was not committed within offsets.commit.timeout.ms")]
    TimedOut,
    #[error("the log holds a write that the coordinator lacks")]
    Diverged,
}

struct Lead {
    broker: Arc<Broker>,
    id: PartitionId,
    slot: Arc<Slot>,
    hosted: watch::Receiver<Arc<Hosted>>,
    appends: VecDeque<Append>,
    backoff: Duration,
}

/// Returns `id` once this broker no longer leads it.
pub(super) async fn lead(broker: Arc<Broker>, id: PartitionId, slot: Arc<Slot>) -> PartitionId {
    let hosted = broker.engine.subscribe();
    let mut lead = Lead { broker, id, slot, hosted, appends: VecDeque::new(), backoff: MIN_BACKOFF };
    while let Some((hosted, view, position)) = lead.await_settled_log().await {
        lead.coordinate(hosted, view, position).await;
    }
    id
}

impl Lead {
    /// Waits until all of the log is committed: no earlier leader has then shown more (rule 21), and no write of an
    /// earlier coordinator is still to take effect.
    async fn await_settled_log(&mut self) -> Option<(Arc<Hosted>, Arc<View>, Position)> {
        let watcher = Watcher::default();
        loop {
            // An engine that has stopped leaves its last image behind.
            self.hosted.has_changed().ok()?;
            let hosted = self.hosted.borrow_and_update().clone();
            let epoch = leader_epoch(&hosted, self.id, self.broker.me.id)?;
            if let Some(view) = hosted.view(self.id).cloned() {
                let position = view.watch(&watcher);
                let is_settled = position.is_current() && position.high_watermark == position.end_offset;
                if is_settled && position.leader_epoch == epoch {
                    return Some((hosted, view, position));
                }
            }
            tokio::select! {
                () = watcher.notified() => {}
                changed = self.hosted.changed() => changed.ok()?,
            }
        }
    }

    async fn coordinate(&mut self, hosted: Arc<Hosted>, view: Arc<View>, position: Position) {
        let (partition, started_ms) = (self.id.index, clock::now().monotonic_ms);
        let (image, image_sequence) = (hosted.image.clone(), hosted.image.sequence);
        drop(hosted);
        match load(view.clone(), position, image, &self.broker.groups.loads).await {
            Ok(coordinator) => {
                tracing::debug!(partition, took_ms = clock::now().monotonic_ms - started_ms, "loaded groups");
                self.slot.open(coordinator, position.leader_epoch, image_sequence);
                let why = self.serve(&view, position).await;
                if self.is_deposed(&view, position) {
                    self.slot.close(ErrorCode::NOT_COORDINATOR);
                } else {
                    self.slot.close(ErrorCode::COORDINATOR_NOT_AVAILABLE);
                    tracing::warn!(partition, "loading groups again: {why}");
                }
                for append in std::mem::take(&mut self.appends) {
                    append.outcomes.await;
                }
            }
            Err(_) if self.is_deposed(&view, position) => {}
            Err(error) => {
                tracing::error!(partition, "cannot load groups: {error:#}");
                if let Some(&Unreadable { offset }) = error.downcast_ref() {
                    self.broker.engine.send(Input::Suspect { partition: self.id, offset });
                }
            }
        }
        if !self.is_deposed(&view, position) {
            let _ = timeout(self.backoff, self.hosted.changed()).await;
            self.backoff = (2 * self.backoff).min(MAX_BACKOFF);
        }
    }

    /// The view hears of it before the image is published.
    fn is_deposed(&self, view: &View, loaded_at: Position) -> bool {
        let position = view.position();
        !position.leads() || position.leader_epoch != loaded_at.leader_epoch
    }

    async fn serve(&mut self, view: &View, loaded_at: Position) -> Interruption {
        let (mut end_offset, mut committed_batches) = (loaded_at.end_offset, 0);
        loop {
            let hosted = self.hosted.borrow_and_update().clone();
            if leader_epoch(&hosted, self.id, self.broker.me.id) != Some(loaded_at.leader_epoch) {
                return Interruption::Deposed;
            }
            if view.position().end_offset > end_offset {
                return Interruption::Diverged;
            }
            let Some(work) = self.slot.turn(&hosted.image, std::mem::take(&mut committed_batches)) else {
                return Interruption::Deposed;
            };
            for batch in work.batches {
                let (base_offset, size_bytes) = (end_offset, batch.size_bytes());
                end_offset += i64::from(batch.header.record_count());
                let deadline_ms = clock::now().monotonic_ms + hosted.image.number("offsets.commit.timeout.ms") as u64;
                let write = Write { partition: self.id, batch, leader_epoch: Some(loaded_at.leader_epoch) };
                // The deadline is ours, so that the engine's answer always means that it is done with the write.
                let outcomes =
                    self.broker.engine.write(vec![write], None, size_bytes, Acks::All, u64::MAX).await.boxed();
                self.appends.push_back(Append { base_offset, deadline_ms, outcomes });
            }
            drop(hosted);

            let deadline_ms = self.appends.front().map(|append| append.deadline_ms);
            tokio::select! {
                biased;
                outcome = finish_oldest(&mut self.appends) => match outcome {
                    Ok(()) => (committed_batches, self.backoff) = (1, MIN_BACKOFF),
                    Err(interruption) => return interruption,
                },
                () = sleep_until(deadline_ms) => return Interruption::TimedOut,
                () = self.slot.work.notified() => {}
                changed = self.hosted.changed() => if changed.is_err() {
                    return Interruption::Deposed;
                },
                () = sleep_until(work.wake_ms) => {}
            }
        }
    }
}

async fn finish_oldest(appends: &mut VecDeque<Append>) -> Result<(), Interruption> {
    let Some(oldest) = appends.front_mut() else { return std::future::pending().await };
    let (outcomes, base_offset) = ((&mut oldest.outcomes).await, oldest.base_offset);
    appends.pop_front();
    match outcomes.first() {
        Some(outcome) if outcome.error.is_err() => Err(Interruption::Refused(outcome.error)),
        Some(outcome) if outcome.base_offset == base_offset => Ok(()),
        _ => Err(Interruption::Diverged),
    }
}

async fn sleep_until(monotonic_ms: Option<u64>) {
    match monotonic_ms {
        Some(end_ms) => sleep(Duration::from_millis(end_ms.saturating_sub(clock::now().monotonic_ms))).await,
        None => std::future::pending().await,
    }
}
