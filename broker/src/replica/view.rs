//! What other threads see of the engine's partitions. Readers never wait for the engine.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use taffrail_log::LogReader;
use taffrail_metadata::config::TopicConfig;
use taffrail_metadata::{Image, PartitionId, TopicId};
use tokio::sync::Notify;

use super::Tally;

/// An image that the engine has applied. Clients are told only of this one, so this broker never names itself the
/// leader of a partition that it is not ready to lead.
pub struct Hosted {
    pub image: Arc<Image>,
    /// Every topic of the image.
    pub topics: BTreeMap<TopicId, Arc<HostedTopic>>,
    /// Whether consumers may read from in-sync followers (KIP-392).
    pub followers_serve: bool,
    pub fetch_max_bytes: usize,
}

pub(super) fn followers_serve(image: &Image) -> bool {
    image
        .setting::<String>(None, "replica.selector.class")
        .is_some_and(|name| name.ends_with("RackAwareReplicaSelector"))
}

pub struct HostedTopic {
    pub config: Arc<TopicConfig>,
    /// By partition index. `None` where this broker is no replica.
    pub views: Vec<Option<Arc<View>>>,
    pub tally: Arc<Tally>,
}

impl Hosted {
    pub fn view(&self, id: PartitionId) -> Option<&Arc<View>> {
        self.topics.get(&id.topic)?.views.get(usize::try_from(id.index).ok()?)?.as_ref()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Serving {
    Leader {
        /// Where the log ended when this leader took over.
        epoch_start_offset: i64,
    },
    /// In sync, and receiving from the leader.
    Follower,
    #[default]
    No,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub serving: Serving,
    pub leader_epoch: i32,
    pub log_generation: u64,
    pub start_offset: i64,
    pub last_stable_offset: i64,
    pub high_watermark: i64,
    pub end_offset: i64,
    /// When the oldest open transaction first wrote here, by the wall clock.
    pub open_since_ms: Option<i64>,
}

impl Position {
    pub fn leads(&self) -> bool {
        matches!(self.serving, Serving::Leader { .. })
    }

    /// Whether the high watermark is known to be at least what any earlier leader showed (rule 21).
    pub fn is_current(&self) -> bool {
        matches!(self.serving, Serving::Leader { epoch_start_offset } if self.high_watermark >= epoch_start_offset)
    }
}

/// Woken when a watched partition changes. One watcher may watch many.
pub type Watcher = Arc<Notify>;

pub struct View {
    pub reader: LogReader,
    /// Its topic's.
    pub tally: Arc<Tally>,
    is_damaged: AtomicBool,
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    position: Position,
    watchers: Vec<Weak<Notify>>,
}

impl View {
    pub(super) fn new(reader: LogReader, tally: Arc<Tally>) -> Self {
        Self { reader, tally, is_damaged: false.into(), shared: Mutex::default() }
    }

    pub fn is_damaged(&self) -> bool {
        self.is_damaged.load(Ordering::Relaxed)
    }

    pub(super) fn note_damage(&self, is_damaged: bool) {
        if is_damaged != self.is_damaged() {
            self.is_damaged.store(is_damaged, Ordering::Relaxed);
            if is_damaged {
                self.tally.count_damage();
            }
        }
    }

    pub fn position(&self) -> Position {
        self.shared.lock().position
    }

    /// Whether the bounds of an earlier position still hold for what has been read since. A log that was cut may have
    /// uncommitted records below them, or a transaction without its abort marker.
    pub fn continues(&self, earlier: Position) -> bool {
        let now = self.position();
        (now.leader_epoch, now.log_generation) == (earlier.leader_epoch, earlier.log_generation)
    }

    /// The position now. `watcher` is woken once, at the next change of anything that a reader could be waiting for.
    pub fn watch(&self, watcher: &Watcher) -> Position {
        let mut shared = self.shared.lock();
        if !shared.watchers.iter().any(|known| std::ptr::eq(known.as_ptr(), Arc::as_ptr(watcher))) {
            shared.watchers.retain(|known| known.strong_count() > 0);
            shared.watchers.push(Arc::downgrade(watcher));
        }
        shared.position
    }

    pub(super) fn publish(&self, position: Position) {
        let mut shared = self.shared.lock();
        let before = std::mem::replace(&mut shared.position, position);
        if position != (Position { end_offset: position.end_offset, open_since_ms: position.open_since_ms, ..before }) {
            let watchers = std::mem::take(&mut shared.watchers);
            drop(shared);
            watchers.iter().filter_map(Weak::upgrade).for_each(|watcher| watcher.notify_one());
        }
    }
}
