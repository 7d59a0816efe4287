//! Times replication from outside the engine: one append on each session at a time, until it is acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use prometheus::{Histogram, HistogramVec};
use taffrail_metadata::config::Durability;
use taffrail_metadata::{BrokerId, PartitionId};
use tokio::sync::watch;

use super::{Hosted, Message, SessionId};

pub(super) struct Stopwatch {
    seconds: HistogramVec,
    sessions: BTreeMap<SessionId, (Histogram, Option<Timed>)>,
}

struct Timed {
    partition: PartitionId,
    leader_epoch: i32,
    from_offset: i64,
    durability: Durability,
    sent: Instant,
}

impl Stopwatch {
    pub fn new(seconds: HistogramVec) -> Self {
        Self { seconds, sessions: BTreeMap::new() }
    }

    pub fn session_up(&mut self, session: SessionId, follower: BrokerId) {
        self.sessions.insert(session, (self.seconds.with_label_values(&[follower.to_string()]), None));
    }

    pub fn session_down(&mut self, session: SessionId) {
        self.sessions.remove(&session);
    }

    pub fn sent(&mut self, session: SessionId, messages: &[Message], hosted: &watch::Sender<Arc<Hosted>>) {
        let Some((_, timed @ None)) = self.sessions.get_mut(&session) else { return };
        *timed = messages.iter().find_map(|message| match message {
            Message::Append(append) if append.payload.size_bytes() > 0 => Some(Timed {
                partition: append.partition,
                leader_epoch: append.leader_epoch,
                from_offset: append.from_offset,
                durability: hosted.borrow().topics.get(&append.partition.topic)?.config.durability,
                sent: Instant::now(),
            }),
            _ => None,
        });
    }

    pub fn received(&mut self, session: SessionId, messages: &[Message]) {
        let Some((seconds, slot)) = self.sessions.get_mut(&session) else { return };
        for message in messages {
            let Some(timed) = slot else { return };
            match message {
                Message::Ack { partition, progress, .. } if *partition == timed.partition => {
                    let is_disk = timed.durability == Durability::Disk;
                    if timed.from_offset < if is_disk { progress.synced_offset } else { progress.end_offset } {
                        seconds.observe(timed.sent.elapsed().as_secs_f64());
                        *slot = None;
                    }
                }
                Message::Joined { partition, .. } | Message::Rejoin { partition, .. }
                    if *partition == timed.partition =>
                {
                    *slot = None;
                }
                _ => {}
            }
        }
    }

    /// Gives up on appends that will get no answer.
    pub fn follow(&mut self, hosted: &Hosted) {
        let epoch = |id| hosted.image.partition(id).map(|partition| partition.leader_epoch);
        for (_, slot) in self.sessions.values_mut() {
            slot.take_if(|timed| epoch(timed.partition) != Some(timed.leader_epoch));
        }
    }
}
