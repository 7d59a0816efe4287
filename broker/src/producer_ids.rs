//! Hands out producer ids from blocks reserved in the image.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use taffrail_metadata::proposals::{self, PRODUCER_ID_BLOCK};
use taffrail_store::Metadata;
use tokio::sync::Notify;

const WAIT: Duration = Duration::from_secs(1);

/// A block is reserved ahead of need, so that new producers can start while the store is down.
#[derive(Default)]
pub struct ProducerIds {
    blocks: Mutex<VecDeque<Range<i64>>>,
    taken: Notify,
    refilled: Notify,
}

impl ProducerIds {
    /// `None` if there are none, and the store does not give more in time.
    pub async fn next(&self) -> Option<i64> {
        let refilled = self.refilled.notified();
        match self.take() {
            Some(id) => Some(id),
            None => tokio::time::timeout(WAIT, refilled).await.ok().and_then(|()| self.take()),
        }
    }

    fn take(&self) -> Option<i64> {
        let mut blocks = self.blocks.lock();
        blocks.retain(|block| !block.is_empty());
        self.taken.notify_one();
        blocks.front_mut()?.next()
    }

    pub async fn keep_stocked(&self, metadata: &Metadata) {
        loop {
            let stock: i64 = self.blocks.lock().iter().map(|block| block.end - block.start).sum();
            if stock > PRODUCER_ID_BLOCK / 2 {
                self.taken.notified().await;
                continue;
            }
            let start = Arc::new(AtomicI64::new(0));
            let last_run = start.clone();
            let reserved = metadata.propose(move |image| {
                last_run.store(image.next_producer_id, Ordering::Relaxed);
                proposals::reserve_producer_ids()
            });
            if reserved.await.is_ok() {
                let start = start.load(Ordering::Relaxed);
                self.blocks.lock().push_back(start..start.saturating_add(PRODUCER_ID_BLOCK));
                self.refilled.notify_waiters();
            } else {
                tokio::time::sleep(WAIT).await;
            }
        }
    }
}
