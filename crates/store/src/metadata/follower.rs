//! Learning of other writers' swaps: from the watch, from direct reads, and from peers.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::published::Published;
use super::{MAX_QUEUED_REFRESHES, Reply};
use crate::format::Head;
use crate::revision::Revision;
use crate::task::Backoff;
use crate::{AdoptError, Bundle, Halt, ReadError, Versioned};

/// The longest that a watch which has silently stopped can hide a change, or a restore.
const READ_INTERVAL: Duration = Duration::from_secs(5);
/// Echoes of our own swaps often arrive late, so one read answers all the doubts of this long.
const DOUBT_DELAY: Duration = Duration::from_millis(250);
const MAX_SKIPPED_EVENTS: usize = 256;

pub async fn follow(published: &Published, mut refreshes: mpsc::Receiver<Reply<ReadError>>, seed: u64) {
    let mut backoff = Backoff::after_failures(seed);
    let mut heads = published.store.watch_head().fuse();
    let mut next_read = Instant::now() + READ_INTERVAL;
    let mut last_event = Instant::now();
    loop {
        let mut waiting = Vec::new();
        tokio::select! {
            biased;
            1.. = refreshes.recv_many(&mut waiting, MAX_QUEUED_REFRESHES) => {}
            () = sleep_until(next_read) => {}
            Some(mut head) = heads.next() => {
                // Each head holds all before it, so only the last of a backlog matters.
                for _ in 0..MAX_SKIPPED_EVENTS {
                    let Some(Some(newer)) = heads.next().now_or_never() else { break };
                    head = newer;
                }
                // A watch may be stale, so only a direct read can halt us (rule 4).
                if take_watched(published, head).await.is_err() {
                    next_read = next_read.min(Instant::now() + DOUBT_DELAY);
                }
                last_event = Instant::now();
                continue;
            }
        }
        let before = published.latest().revision.sequence();
        let read = published.read_fresh().await;
        if read.is_ok() {
            backoff.reset();
            next_read = Instant::now() + READ_INTERVAL;
        } else {
            next_read = Instant::now() + backoff.next_pause();
        }
        // The read brought news that the watch did not: its connection may be dead.
        if published.latest().revision.sequence() > before && last_event.elapsed() >= READ_INTERVAL {
            heads = published.store.watch_head().fuse();
            last_event = Instant::now();
        }
        for reply in waiting {
            drop(reply.send(read.clone().map(|()| published.image()).map_err(ReadError::Store)));
        }
    }
}

async fn take_watched(published: &Published, head: Option<Versioned<Bytes>>) -> Result<(), ReadError> {
    let Versioned { version, value: bytes } = head.ok_or(Halt::NoCluster)?;
    let known = published.latest().revision;
    let revision = if known.bundle.head == bytes {
        known
    } else {
        Revision::fetch(&*published.store, Head::decode(bytes.clone())?, bytes, Some(&known)).await?
    };
    published.install(revision, Some(version)).await
}

pub async fn adopt_bundles(published: &Published, mut bundles: mpsc::Receiver<(Bytes, Reply<AdoptError>)>) {
    while let Some((bundle, reply)) = bundles.recv().await {
        let adopted = adopt(published, bundle).await.map_err(|error| {
            AdoptError(match error {
                ReadError::Halted(Halt::OtherCluster { .. }) => "it is another cluster's".to_owned(),
                ReadError::Halted(Halt::Behind { .. }) => "it lacks changes already seen here".to_owned(),
                other => other.to_string(),
            })
        });
        drop(reply.send(adopted.map(|()| published.image())));
    }
}

async fn adopt(published: &Published, bytes: Bytes) -> Result<(), ReadError> {
    let bundle = Bundle::decode(bytes)?;
    let head = Head::decode(bundle.head.clone())?;
    let known = published.latest().revision;
    if head.cluster_id == known.head.cluster_id && head.sequence() <= known.sequence() {
        return Ok(());
    }
    known.check_head(&head)?;
    published.install(Arc::new(Revision::assemble(head, bundle, Some(&known))?), None).await
}
