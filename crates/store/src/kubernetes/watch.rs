use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kube::Api;
use kube::api::{WatchEvent, WatchParams};
use tokio::time::{Instant, timeout, timeout_at};

use super::objects::head_from;
use super::{CALL_DEADLINE, KafkaMetadata};
use crate::Versioned;
use crate::task::Backoff;

/// The API server ends each watch after this. One that outlives it has lost its connection without a sign.
const WATCH_SECONDS: u32 = 60;

type Events = BoxStream<'static, kube::Result<WatchEvent<KafkaMetadata>>>;

struct Watcher {
    api: Api<KafkaMetadata>,
    params: WatchParams,
    open: Option<(Events, Instant)>,
    backoff: Backoff,
}

pub fn watch_head(api: Api<KafkaMetadata>, name: &str) -> BoxStream<'static, Option<Versioned<Bytes>>> {
    let params = WatchParams::default().fields(&format!("metadata.name={name}")).timeout(WATCH_SECONDS);
    let watcher = Watcher { api, params, open: None, backoff: Backoff::after_failures(fastrand::u64(..)) };
    stream::unfold(watcher, |mut watcher| async move { Some((watcher.next().await, watcher)) }).boxed()
}

impl Watcher {
    async fn next(&mut self) -> Option<Versioned<Bytes>> {
        loop {
            let Some((events, deadline)) = &mut self.open else {
                self.connect().await;
                continue;
            };
            match timeout_at(*deadline, events.next()).await {
                Ok(Some(Ok(WatchEvent::Added(head)))) => return Some(head_from(head)),
                Ok(Some(Ok(WatchEvent::Modified(head)))) => {
                    self.backoff.reset();
                    return Some(head_from(head));
                }
                Ok(Some(Ok(WatchEvent::Deleted(_)))) => return None,
                Ok(Some(Ok(WatchEvent::Bookmark(_)))) => {}
                // It ran its course, so the next one starts at once.
                Ok(None) if *deadline - Instant::now() <= 2 * CALL_DEADLINE => {
                    self.open = None;
                    self.backoff.reset();
                }
                ended => {
                    tracing::debug!(?ended, "the watch on the metadata head broke off");
                    self.open = None;
                    self.backoff.pause().await;
                }
            }
        }
    }

    /// With no resourceVersion, a watch starts with the object as it is now. There is no position to lose.
    async fn connect(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(WATCH_SECONDS.into()) + CALL_DEADLINE;
        match timeout(CALL_DEADLINE, self.api.watch(&self.params, "")).await {
            Ok(Ok(events)) => return self.open = Some((events.boxed(), deadline)),
            Ok(Err(cause)) => tracing::debug!(%cause, "cannot watch the metadata head"),
            Err(cause) => tracing::debug!(%cause, "cannot watch the metadata head"),
        }
        self.backoff.pause().await;
    }
}
