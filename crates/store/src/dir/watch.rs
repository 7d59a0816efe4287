use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{sleep, timeout};

use super::Root;
use crate::{Version, Versioned};

/// In case an event is lost.
const SLOW_POLL: Duration = Duration::from_secs(2);
/// Without inotify, whose instances and watches are limited for each user, failover waits for this.
const FAST_POLL: Duration = Duration::from_millis(50);

struct Watcher {
    root: Arc<Root>,
    events: Option<AsyncFd<Arc<OwnedFd>>>,
    seen: Option<Version>,
}

pub fn watch_head(root: Arc<Root>) -> BoxStream<'static, Option<Versioned<Bytes>>> {
    let watcher = async move {
        let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        // SAFETY: the `AsyncFd` holds a reference to the `OwnedFd`, which stays open and the same for that long.
        let register = |fd| unsafe { AsyncFd::register_with_interest(Arc::new(fd), Interest::READABLE) }.ok();
        let events = events.and_then(register);
        let watcher = Watcher { root, events, seen: None };
        stream::unfold(watcher, |mut watcher| async move { Some((watcher.next().await, watcher)) })
    };
    stream::once(watcher).flatten().boxed()
}

impl Watcher {
    async fn next(&mut self) -> Option<Versioned<Bytes>> {
        loop {
            let root = self.root.clone();
            let events = self.events.as_ref().map(|events| events.get_ref().clone());
            // Subscribing before each read loses no change, and follows a head directory that has just appeared.
            let look = move || (events.is_some_and(|events| subscribe(&events, &root)), root.read_head());
            let Ok((subscribed, read)) = tokio::task::spawn_blocking(look).await else {
                sleep(SLOW_POLL).await;
                continue;
            };
            if let Ok(head) = read {
                let version = head.as_ref().map(|head| head.version.clone());
                if version != self.seen {
                    self.seen = version;
                    return head;
                }
            }
            match &self.events {
                Some(events) if subscribed => drop(timeout(SLOW_POLL, next_events(events)).await),
                _ => sleep(FAST_POLL).await,
            }
        }
    }
}

fn subscribe(events: &OwnedFd, root: &Root) -> bool {
    let entries = WatchFlags::MOVED_TO | WatchFlags::MOVED_FROM | WatchFlags::DELETE;
    inotify::add_watch(events, &root.dir, entries).is_ok()
        && matches!(
            inotify::add_watch(events, &root.head.dir, WatchFlags::MOVED_TO),
            Ok(_) | Err(rustix::io::Errno::NOENT)
        )
}

/// Waits for events and discards them: any of them only means "look again".
async fn next_events(events: &AsyncFd<Arc<OwnedFd>>) {
    let mut buffer = [0; 4096];
    let read = events.async_io(Interest::READABLE, |fd| Ok(rustix::io::read(fd, &mut buffer)?)).await;
    if read.is_err() {
        sleep(FAST_POLL).await;
    }
}
