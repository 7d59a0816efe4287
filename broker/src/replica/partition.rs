//! One partition on this broker: what both roles share, and the changes between them.

use std::sync::Arc;

use taffrail_log::Log;
use taffrail_metadata::config::{Durability, TopicConfig};
use taffrail_metadata::{Harm, LogEnd, Partition, PartitionId};

use super::context::{Context, log_id};
use super::follower::Follower;
use super::leader::Leader;
use super::message::Marks;
use super::repair::Damaged;
use super::{Change, Position, Progress, Serving, Tally, View};

pub(super) const RETRY_MS: u64 = 250;
const LATE_REPORT_MS: u64 = 2_000;

pub(super) struct Replica {
    pub local: Local,
    pub role: Role,
}

pub(super) enum Role {
    Leader(Box<Leader>),
    /// Also while there is no leader.
    Follower(Follower),
    /// It neither serves nor follows, and so joins no ISR.
    Damaged(Damaged),
}

pub(super) struct Local {
    pub id: PartitionId,
    pub state: Partition,
    pub config: Arc<TopicConfig>,
    pub view: Arc<View>,
    /// Rule 20's back-off. It outlives a leader epoch, or two brokers could pass a partition to and fro.
    pub next_rescue_ms: u64,
    /// As leader: see [`Marks::tombstone_bound`].
    pub tombstone_bound: i64,
    /// Under `flush.ms`: when the unsynced records are due.
    sync_due_ms: Option<u64>,
    reporting: Attempt,
    pub disowning: Attempt,
    pub salvaging: Attempt,
}

/// When something that may fail can be tried next.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempt {
    due_ms: u64,
}

impl Attempt {
    /// True once, and then not again until [`retry_after`](Self::retry_after) or a new partition state.
    pub fn is_due(&mut self, id: PartitionId, cx: &mut Context) -> bool {
        let due = self.due_ms <= cx.now.monotonic_ms;
        if due {
            self.due_ms = u64::MAX;
        } else if self.due_ms != u64::MAX {
            cx.ticking.insert(id);
        }
        due
    }

    pub fn retry_after(&mut self, delay_ms: u64, id: PartitionId, cx: &mut Context) {
        self.due_ms = cx.now.monotonic_ms + delay_ms;
        cx.ticking.insert(id);
    }
}

fn log_of(id: PartitionId, cx: &Context) -> &Log {
    cx.volume.log(log_id(id)).expect("a log is created before its replica, and deleted after it")
}

impl Local {
    pub fn log<'a>(&self, cx: &'a Context) -> &'a Log {
        log_of(self.id, cx)
    }

    pub fn progress(&self, cx: &Context) -> Progress {
        let log = self.log(cx);
        Progress {
            start_offset: log.durable_start_offset(),
            synced_offset: log.synced_offset(),
            end_offset: log.end_offset(),
        }
    }

    /// How far a replica counts toward the high watermark.
    pub fn counted(&self, progress: Progress) -> i64 {
        if self.must_sync(progress) { progress.synced_offset } else { progress.end_offset }
    }

    fn must_sync(&self, progress: Progress) -> bool {
        let unsynced = progress.end_offset.saturating_sub(progress.synced_offset);
        unsynced > 0 && (self.config.durability == Durability::Disk || unsynced >= self.config.flush_messages)
    }

    pub fn marks(&self, cx: &Context) -> Marks {
        let (log, tombstone_bound) = (self.log(cx), self.tombstone_bound);
        Marks {
            high_watermark: log.high_watermark(),
            start_offset: log.start_offset(),
            tombstone_bound,
            purged_below: log.purged_below(),
        }
    }

    pub fn min_isr(&self) -> usize {
        self.state.min_isr(self.config.configured_min_isr)
    }

    /// Asks for a sync now, or in time for `flush.ms`.
    pub fn plan_sync(&mut self, cx: &mut Context) {
        let progress = self.progress(cx);
        if self.must_sync(progress) {
            cx.volume.request_sync(log_id(self.id));
        } else if progress.synced_offset < progress.end_offset && self.config.flush_ms != i64::MAX {
            let due_ms = cx.now.monotonic_ms.saturating_add(self.config.flush_ms as u64);
            self.sync_due_ms = Some(self.sync_due_ms.map_or(due_ms, |earlier| earlier.min(due_ms)));
            cx.ticking.insert(self.id);
        }
    }

    pub fn publish(&self, serving: Serving, cx: &Context) {
        let log = self.log(cx);
        self.view.publish(Position {
            serving,
            leader_epoch: self.state.leader_epoch,
            log_generation: log.generation(),
            start_offset: log.start_offset(),
            last_stable_offset: log.last_stable_offset(),
            high_watermark: log.high_watermark(),
            end_offset: log.end_offset(),
            open_since_ms: log.oldest_transaction().map(|open| open.since_ms),
        });
    }

    /// Says where our log ends, if the partition has no leader and is waiting to hear that (rule 19).
    fn report_log_end(&mut self, cx: &mut Context) {
        let (me, state) = (cx.me.id, &self.state);
        let asked =
            state.leader.is_none() && state.log_ends.iter().all(|end| end.broker != me) && cx.me.is_active(&cx.image);
        if !asked {
            return;
        }
        let log = self.log(cx);
        let end = LogEnd { broker: me, epoch: log.last_epoch().unwrap_or(-1), offset: log.end_offset() };
        if log.synced_offset() < end.offset {
            cx.volume.request_sync(log_id(self.id));
        } else if self.reporting.is_due(self.id, cx) {
            cx.changes.push(Change::ReportLogEnd { partition: self.id, leader_epoch: state.leader_epoch, end });
        }
    }
}

impl Replica {
    pub fn new(id: PartitionId, config: Arc<TopicConfig>, tally: Arc<Tally>, cx: &Context) -> Self {
        let log = log_of(id, cx);
        let local = Local {
            id,
            state: Partition { leader_epoch: -1, epoch: -1, ..Partition::default() },
            config,
            view: Arc::new(View::new(log.reader(), tally)),
            next_rescue_ms: 0,
            tombstone_bound: 0,
            sync_due_ms: None,
            reporting: Attempt::default(),
            disowning: Attempt::default(),
            salvaging: Attempt::default(),
        };
        Self {
            local,
            role: if log.damage().is_some() {
                Role::Damaged(Damaged::silent())
            } else {
                Role::Follower(Follower::default())
            },
        }
    }

    /// Takes the partition's state from a new image.
    pub fn update(&mut self, state: &Partition, config: &Arc<TopicConfig>, cx: &mut Context) {
        let new_epoch = state.leader_epoch != self.local.state.leader_epoch;
        self.local.state = state.clone();
        self.local.config = config.clone();
        // Replicas outside the quorum matter only to an unclean election, so they keep out of the way at first.
        let delay_ms = if state.quorum.contains(&cx.me.id) || state.quorum.is_empty() { 0 } else { LATE_REPORT_MS };
        self.local.reporting = Attempt { due_ms: cx.now.monotonic_ms + delay_ms };
        self.local.disowning = Attempt::default();
        if new_epoch {
            let next = if state.leader == Some(cx.me.id) && self.local.make_usable(cx) {
                Role::Leader(Box::new(Leader::new(&self.local, cx)))
            } else if self.local.log(cx).damage().is_some() {
                Role::Damaged(Damaged::silent())
            } else {
                Role::Follower(Follower::default())
            };
            if let Role::Leader(deposed) = std::mem::replace(&mut self.role, next) {
                deposed.step_down(&self.local, cx);
            }
        }
        if let Role::Leader(leader) = &mut self.role {
            leader.follow_image(&self.local, cx);
        }
        if state.isr.contains(&cx.me.id) && state.leader != Some(cx.me.id) {
            cx.volume.drop_set_aside(log_id(self.local.id));
        }
        self.local.plan_sync(cx);
        self.review(cx);
    }

    /// Does whatever the log, the image and the time now call for.
    pub fn review(&mut self, cx: &mut Context) {
        self.review_damage(cx);
        let local = &mut self.local;
        match local.sync_due_ms {
            Some(due_ms) if due_ms <= cx.now.monotonic_ms => {
                local.sync_due_ms = None;
                cx.volume.request_sync(log_id(local.id));
            }
            Some(_) => _ = cx.ticking.insert(local.id),
            None => {}
        }
        match &mut self.role {
            Role::Leader(leader) => leader.review(local, cx),
            Role::Follower(follower) => {
                follower.review(local, cx);
                local.report_log_end(cx);
            }
            Role::Damaged(_) => {
                local.publish(Serving::No, cx);
                // The only copy still has more than any other.
                if local.log(cx).is_usable() && !local.state.can_spare(cx.me.id, Harm::Blemished, &cx.image) {
                    local.report_log_end(cx);
                }
            }
        }
    }

    pub fn proposal_refused(&mut self, cx: &mut Context) {
        self.local.reporting.retry_after(RETRY_MS, self.local.id, cx);
        self.local.disowning.retry_after(RETRY_MS, self.local.id, cx);
    }

    /// The partition was deleted, or moved away.
    pub fn retire(self, cx: &mut Context) {
        if let Role::Leader(leader) = self.role {
            leader.step_down(&self.local, cx);
        }
        self.local.view.publish(Position::default());
    }
}
