//! Running proposals, and finding out what became of each swap.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use taffrail_metadata::{Election, Image, Reason, Record, Refusal, Stamp, Swap};
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use super::published::{Latest, Published};
use super::{Reply, broker_writer};
use crate::revision::Revision;
use crate::task::Backoff;
use crate::{FormatError, ProposeError, StoreError, Version};

const MAX_BATCH: usize = 1024;

type Run = dyn FnMut(&Image) -> Result<Vec<Record>, Refusal> + Send;

pub struct Proposal {
    pub run: Box<Run>,
    pub reply: Reply<ProposeError>,
}

/// What each proposal of a batch returned: how many records, or its refusal.
type Verdicts = Vec<Result<usize, Refusal>>;

enum Outcome {
    Landed,
    /// It did not land, and never will.
    Lost,
    Unknowable,
}

pub struct Writer<'a> {
    published: &'a Published,
    name: String,
    snapshot_taken: &'a Notify,
    nonces: fastrand::Rng,
    conflicts: Backoff,
    failures: Backoff,
}

impl<'a> Writer<'a> {
    pub fn new(published: &'a Published, name: String, snapshot_taken: &'a Notify, mut nonces: fastrand::Rng) -> Self {
        let (conflicts, failures) = (Backoff::after_conflicts(nonces.u64(..)), Backoff::after_failures(nonces.u64(..)));
        Self { published, name, snapshot_taken, nonces, conflicts, failures }
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<Proposal>) {
        let mut batch = Vec::new();
        loop {
            if batch.is_empty() {
                self.conflicts.reset();
                self.failures.reset();
                if queue.recv_many(&mut batch, MAX_BATCH).await == 0 {
                    return;
                }
            }
            let room = MAX_BATCH - batch.len();
            batch.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
            match self.attempt(&mut batch).await {
                Ok(()) => {}
                Err(error) if batch.len() == 1 => refuse(&mut batch, &error),
                Err(_) => self.attempt_each(std::mem::take(&mut batch)).await,
            }
        }
    }

    /// One swap each, so that no proposal is refused for the size of its neighbours.
    async fn attempt_each(&mut self, batch: Vec<Proposal>) {
        for proposal in batch {
            let mut alone = vec![proposal];
            while !alone.is_empty() {
                if let Err(error) = self.attempt(&mut alone).await {
                    refuse(&mut alone, &error);
                }
            }
        }
    }

    /// Tries the batch once. Proposals that must run again stay in it, as all do if it cannot be stored.
    async fn attempt(&mut self, batch: &mut Vec<Proposal>) -> Result<(), FormatError> {
        let mut base = self.published.latest();
        let (mut records, mut verdicts) = run_all(batch, &base.revision.image);
        if batch.is_empty() {
            return Ok(());
        }
        // A swap that lands proves that its base was current. Without one, a direct read must.
        if records.is_empty() || base.version.is_none() {
            if self.published.read_fresh().await.is_err() {
                self.failures.pause().await;
                return Ok(());
            }
            let stale = std::mem::replace(&mut base, self.published.latest());
            if stale.revision.sequence() != base.revision.sequence() {
                (records, verdicts) = run_all(batch, &base.revision.image);
            }
            if records.is_empty() {
                self.answer(batch, verdicts);
                return Ok(());
            }
        }
        let Latest { revision: base, version: Some(version) } = base else { return Ok(()) };
        let count = |counts: &dyn Fn(&Record) -> bool| records.iter().filter(|record| counts(record)).count() as u64;
        let fences = count(&|record| matches!(record, Record::Fence { broker } if broker_writer(*broker) != self.name));
        let unclean = count(&|record| matches!(record, Record::Elect { election: Election::Unclean, .. }));
        let next = self.prepare(&base, records)?;
        match self.commit(&base, &version, &next).await {
            Outcome::Landed => {
                self.published.counters.swaps.fetch_add(1, Relaxed);
                self.published.counters.fences.fetch_add(fences, Relaxed);
                self.published.counters.unclean_elections.fetch_add(unclean, Relaxed);
                if next.head.snapshot != base.head.snapshot {
                    self.published.counters.snapshots.fetch_add(1, Relaxed);
                    self.snapshot_taken.notify_one();
                }
                self.answer(batch, verdicts);
            }
            Outcome::Lost => {}
            Outcome::Unknowable => fail_changes(batch, verdicts, &ProposeError::Unknown),
        }
        Ok(())
    }

    fn answer(&self, batch: &mut Vec<Proposal>, verdicts: Verdicts) {
        let image = self.published.image();
        for (proposal, verdict) in batch.drain(..).zip(verdicts) {
            drop(proposal.reply.send(verdict.map(|_| image.clone()).map_err(ProposeError::Refused)));
        }
    }

    fn prepare(&mut self, base: &Revision, records: Vec<Record>) -> Result<Arc<Revision>, FormatError> {
        let counter = self.stamp_in(base).counter.saturating_add(1);
        let swap = Swap { writer: self.name.clone(), stamp: Stamp { counter, nonce: self.nonces.u64(..) }, records };
        base.after(&swap, &mut self.nonces).map(Arc::new)
    }

    fn stamp_in(&self, revision: &Revision) -> Stamp {
        revision.image.writers.get(&self.name).copied().unwrap_or_default()
    }

    /// Returns only once the outcome is certain, and a swap that landed is published (rule 2).
    async fn commit(&mut self, base: &Revision, version: &Version, next: &Arc<Revision>) -> Outcome {
        let written = self.write(base, version, next).await;
        match written {
            Ok(()) => {}
            Err(StoreError::Conflict) => self.conflicts.pause().await,
            Err(StoreError::Unknown(_)) => self.failures.pause().await,
            Err(StoreError::Failed(_)) => {
                self.failures.pause().await;
                return Outcome::Lost;
            }
        }
        let mut read = false;
        loop {
            let latest = self.published.latest();
            // After a conflict the watch may show a later head, but only a read gives the next try a current one.
            if latest.revision.sequence() > base.sequence() && (read || written != Err(StoreError::Conflict)) {
                return match self.outcome_of(next, &latest.revision) {
                    Outcome::Unknowable if written.is_ok() => Outcome::Landed,
                    outcome => outcome,
                };
            }
            if read {
                // Somebody edited a label: the version moved, and the sequence did not.
                if written == Err(StoreError::Conflict) {
                    return Outcome::Lost;
                }
                if self.swap_nothing(latest).await.is_err() {
                    self.failures.pause().await;
                }
                read = false;
            } else {
                read = self.published.read_fresh().await.is_ok();
                if !read {
                    self.failures.pause().await;
                }
            }
        }
    }

    /// Moves the head, so that a swap still on its way can no longer land.
    async fn swap_nothing(&mut self, base: Latest) -> Result<(), StoreError> {
        let version = base.version.ok_or(StoreError::Conflict)?;
        let next = self.prepare(&base.revision, Vec::new()).map_err(|cause| StoreError::Failed(cause.to_string()))?;
        self.write(&base.revision, &version, &next).await
    }

    async fn write(&self, base: &Revision, version: &Version, next: &Arc<Revision>) -> Result<(), StoreError> {
        let Published { store, counters, .. } = self.published;
        let began = Instant::now();
        let written = match next.put_new_chunks(&**store, base).await {
            Ok(()) => next.write_head(&**store, Some(version)).await,
            Err(error) => Err(StoreError::Failed(error.to_string())),
        };
        counters.attempts.fetch_add(1, Relaxed);
        counters.attempts_us.fetch_add(began.elapsed().as_micros() as u64, Relaxed);
        let counter = match &written {
            Ok(version) => match self.published.install(next.clone(), Some(version.clone())).await {
                Ok(()) => return Ok(()),
                // The direct read that follows installs it, or halts.
                Err(_) => &counters.failures,
            },
            Err(StoreError::Conflict) => &counters.conflicts,
            Err(_) => &counters.failures,
        };
        counter.fetch_add(1, Relaxed);
        written.map(drop)
    }

    /// Whether `sent` became the head, judging by a head at its sequence or later.
    fn outcome_of(&self, sent: &Revision, later: &Revision) -> Outcome {
        let (ours, found) = (self.stamp_in(sent), self.stamp_in(later));
        if found == ours {
            return Outcome::Landed;
        }
        if found.counter <= ours.counter {
            return Outcome::Lost;
        }
        // Another process has since stamped under our name. Until the next snapshot, the head still tells.
        match later.head.history_at(sent.sequence()) {
            Some(history) if history == sent.head.history() => Outcome::Landed,
            Some(_) => Outcome::Lost,
            None => Outcome::Unknowable,
        }
    }
}

/// Runs the proposals that are still awaited, each on the records of those before it.
fn run_all(batch: &mut Vec<Proposal>, base: &Image) -> (Vec<Record>, Verdicts) {
    batch.retain(|proposal| !proposal.reply.is_closed());
    let mut changed: Option<Image> = None;
    let (mut records, mut applied) = (Vec::new(), 0);
    let mut verdicts = Verdicts::with_capacity(batch.len());
    for proposal in batch {
        for record in &records[applied..] {
            changed.get_or_insert_with(|| base.clone()).apply(record);
        }
        applied = records.len();
        verdicts.push((proposal.run)(changed.as_ref().unwrap_or(base)).map(|new| {
            records.extend(new);
            records.len() - applied
        }));
    }
    (records, verdicts)
}

fn refuse(batch: &mut Vec<Proposal>, error: &FormatError) {
    let refusal = Reason::LimitReached.because(format!("the metadata cannot be stored: {error}"));
    batch.drain(..).for_each(|proposal| drop(proposal.reply.send(Err(ProposeError::Refused(refusal.clone())))));
}

/// Fails the proposals that had records. The others' answers rested on those records, so they run again.
fn fail_changes(batch: &mut Vec<Proposal>, verdicts: Verdicts, error: &ProposeError) {
    for (proposal, verdict) in std::mem::take(batch).into_iter().zip(verdicts) {
        match verdict {
            Ok(1..) => drop(proposal.reply.send(Err(error.clone()))),
            _ => batch.push(proposal),
        }
    }
}

/// Rule 7. What a failure or a crash leaves behind goes after the next snapshot.
pub async fn delete_old_chunks(published: &Published, snapshot_taken: &Notify) {
    loop {
        snapshot_taken.notified().await;
        if published.latest().revision.delete_older_chunks(&*published.store).await.is_err() {
            published.counters.failures.fetch_add(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MemoryStore, Metadata, Options, create_head};

    #[tokio::test(start_paused = true)]
    async fn only_the_proposal_that_is_too_large_is_refused() {
        let store = Arc::new(MemoryStore::new());
        create_head(&*store, "founder", uuid::Uuid::max(), Vec::new()).await.unwrap();
        let metadata = Metadata::start(store, Options { writer: "a".into(), local_copy: None, seed: 1 }).await.unwrap();
        let propose = |record: Record| metadata.propose(move |_| Ok(vec![record.clone()]));
        let huge = Record::SetBrokerConfigs { broker: Some(0), configs: [("a".into(), "x".repeat(3 << 20))].into() };
        let small = |count| Record::ReserveProducerIds { count };

        let (before, refused, after) = tokio::join!(propose(small(1)), propose(huge), propose(small(10)));
        assert!(refused.unwrap_err().to_string().contains("larger than its limit"));
        assert_eq!([before, after].map(|image| image.unwrap().next_producer_id), [1, 11]);
    }
}
