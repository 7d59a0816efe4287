use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kube::Api;
use kube::api::{ListParams, WatchEvent, WatchParams};
use tokio::time::{Instant, timeout_at};

use super::objects::head_from;
use super::{CALL_DEADLINE, KafkaMetadata, Trouble, within_deadline};
use crate::Versioned;
use crate::task::Backoff;

/// The API server ends each watch after this. One that outlives it has lost its connection without a sign.
const WATCH_SECONDS: u32 = 60;

type Events = BoxStream<'static, kube::Result<WatchEvent<KafkaMetadata>>>;

struct Watcher {
    api: Api<KafkaMetadata>,
    selector: String,
    /// The events, and when to give up on them.
    open: Option<(Events, Instant)>,
    /// Whether there was a head in what was last yielded.
    present: bool,
    backoff: Backoff,
}

pub fn watch_head(api: Api<KafkaMetadata>, name: &str) -> BoxStream<'static, Option<Versioned<Bytes>>> {
    let (selector, backoff) = (format!("metadata.name={name}"), Backoff::after_failures(fastrand::u64(..)));
    let watcher = Watcher { api, selector, open: None, present: false, backoff };
    stream::unfold(watcher, |mut watcher| async move {
        let head = watcher.next().await;
        watcher.present = head.is_some();
        Some((head.map(head_from), watcher))
    })
    .boxed()
}

impl Watcher {
    async fn next(&mut self) -> Option<KafkaMetadata> {
        loop {
            let Some((events, deadline)) = &mut self.open else {
                match self.connect().await {
                    Ok(None) if !self.present => {}
                    Ok(head) => return head,
                    Err(trouble) => {
                        tracing::debug!(cause = %trouble.of_read(), "cannot watch the metadata head");
                        self.backoff.pause().await;
                    }
                }
                continue;
            };
            match timeout_at(*deadline, events.next()).await {
                Ok(Some(Ok(WatchEvent::Added(head) | WatchEvent::Modified(head)))) => return Some(head),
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

    /// Every watch starts from a list, so there is no position to lose. A watch with no resourceVersion would do
    /// both in one call, but Kubernetes 1.34 refuses it on an etcd that lacks watch progress requests.
    async fn connect(&mut self) -> Result<Option<KafkaMetadata>, Trouble> {
        let mut list = within_deadline(self.api.list(&ListParams::default().fields(&self.selector))).await?;
        let params = WatchParams::default().fields(&self.selector).timeout(WATCH_SECONDS);
        let since = list.metadata.resource_version.unwrap_or_default();
        let events = within_deadline(self.api.watch(&params, &since)).await?;
        self.open = Some((events.boxed(), Instant::now() + Duration::from_secs(WATCH_SECONDS.into()) + CALL_DEADLINE));
        Ok(list.items.pop())
    }
}
