//! A leader's handling of markers: a coordinator's, and an administrator's.

use taffrail_log::Log;
use taffrail_metadata::{OFFSETS_TOPIC, PartitionId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{Marker, Verdict};

use super::wire::Mark;
use super::{Errand, Route};
use crate::replica::engine::not_led;
use crate::replica::partition::{Replica, Role};
use crate::replica::requests::{Asker, Slot};
use crate::replica::{Acks, Engine, Reply};

/// A marker that is not committed by then is reported as failed, and its coordinator sends it again.
const TIMEOUT_MS: u64 = 30_000;

/// A marker that a group coordinator must append, because its state runs ahead of its log.
#[derive(Clone, Copy, Debug)]
pub struct GroupMarker {
    pub partition: PartitionId,
    pub leader_epoch: i32,
    pub marker: Marker,
    pub(super) slot: Slot,
}

pub(super) fn check(log: &Log, marker: &Marker) -> Result<(), ErrorCode> {
    match log.producer(marker.producer_id) {
        Some(known) if known.epoch > marker.producer_epoch => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
        Some(known) if known.coordinator_epoch > marker.coordinator_epoch => {
            Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED)
        }
        _ => Ok(()),
    }
}

impl Engine {
    pub(super) fn mark(&mut self, from: Route, mark: &Mark) {
        let Mark { ticket, producer_id, producer_epoch, coordinator_epoch, commits, ref partitions } = *mark;
        let marker =
            Marker { producer_id, producer_epoch, coordinator_epoch, verdict: Verdict::of(commits), extent: None };
        let asker = Asker::Engine(Errand::Mark { from, ticket });
        let slots = self.cx.requests.open(partitions.len(), self.cx.now.monotonic_ms + TIMEOUT_MS, asker);
        for (slot, &(partition, leader_epoch)) in slots.zip(partitions) {
            self.write_marker(slot, partition, leader_epoch, marker);
        }
    }

    /// It never raises an epoch: that would fence a producer or a coordinator that is at work.
    pub(super) fn abort(&mut self, marker: Marker, partitions: &[PartitionId], reply: Reply) {
        let asker = Asker::Client(reply, None);
        let slots = self.cx.requests.open(partitions.len(), self.cx.now.monotonic_ms + TIMEOUT_MS, asker);
        for (slot, &partition) in slots.zip(partitions) {
            let Some(Replica { local, role: Role::Leader(_) }) = self.replicas.get(&partition) else {
                self.cx.requests.fail(slot, not_led(&self.cx.image, partition));
                continue;
            };
            let (log, leader_epoch) = (local.log(&self.cx), local.state.leader_epoch);
            match (check(log, &marker), log.producer(marker.producer_id)) {
                (Err(error), _) => self.cx.requests.fail(slot, error),
                (_, Some(known)) if known.epoch != marker.producer_epoch => {
                    self.cx.requests.fail(slot, ErrorCode::INVALID_PRODUCER_EPOCH);
                }
                // Even if none is open: an earlier attempt's marker may not be committed yet (rule 21).
                (_, Some(known)) => {
                    let (name, producer_id) = (self.cx.image.partition_name(partition), marker.producer_id);
                    tracing::warn!(
                        partition = name,
                        producer_id,
                        "aborting a transaction at an administrator's request"
                    );
                    let marker =
                        Marker { coordinator_epoch: known.coordinator_epoch, verdict: Verdict::Abort, ..marker };
                    self.write_marker(slot, partition, leader_epoch, marker);
                }
                _ => self.cx.requests.fail(slot, ErrorCode::NONE),
            }
        }
    }

    fn write_marker(&mut self, slot: Slot, partition: PartitionId, leader_epoch: i32, marker: Marker) {
        let cx = &mut self.cx;
        match self.replicas.get_mut(&partition) {
            Some(Replica { local, role: Role::Leader(leader) }) if local.state.leader_epoch == leader_epoch => {
                if let Err(error) = check(local.log(cx), &marker) {
                    cx.requests.fail(slot, error);
                } else if cx.image.topic_ids.get(OFFSETS_TOPIC) == Some(&partition.topic) {
                    self.txn.group_markers.push(GroupMarker { partition, leader_epoch, marker, slot });
                } else {
                    leader.write(local, slot, marker.to_batch(cx.now.wall_ms), Acks::All, cx);
                    self.touched.insert(partition);
                }
            }
            _ => cx.requests.fail(slot, ErrorCode::NOT_LEADER_OR_FOLLOWER),
        }
    }
}
