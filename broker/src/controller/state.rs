//! What the controller should do, from images and the time alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use taffrail_metadata::proposals::{self, Actor};
use taffrail_metadata::{BrokerId, BrokerState, Image, PartitionId, Record};

/// How long a leaderless partition waits for every member of its last quorum (rule 19).
const RECOVERY_WAIT_MS: u64 = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Fence { broker: Actor, false_fences: u32 },
    Recover { partition: PartitionId, leader_epoch: i32 },
}

#[derive(Default)]
pub struct Controller {
    image: Option<Arc<Image>>,
    /// Each leaderless partition's leader epoch, and when that was first seen.
    leaderless: BTreeMap<PartitionId, (i32, u64)>,
}

impl Controller {
    /// Returns the brokers that have registered or unfenced themselves since the last image.
    pub fn observe(&mut self, image: &Arc<Image>, now_ms: u64) -> Vec<BrokerId> {
        let before = self.image.replace(image.clone());
        if before.as_ref().is_some_and(|before| before.sequence == image.sequence) {
            return Vec::new();
        }
        let offline = image.partitions().filter(|(_, partition)| partition.leader.is_none());
        let since = |id, epoch| self.leaderless.get(&id).copied().filter(|(seen, _)| *seen == epoch);
        self.leaderless = offline
            .map(|(id, partition)| (id, since(id, partition.leader_epoch).unwrap_or((partition.leader_epoch, now_ms))))
            .collect();
        let life =
            |image: &Image, id: &BrokerId| image.brokers.get(id).map(|broker| (broker.epoch, broker.false_fences));
        let returned = |id: &&BrokerId| before.as_ref().and_then(|before| life(before, id)) != life(image, id);
        image.brokers.keys().filter(returned).copied().collect()
    }

    /// `expired` holds the brokers whose Lease has run out.
    pub fn duties(&self, expired: &BTreeSet<BrokerId>, now_ms: u64) -> Vec<Duty> {
        let Some(image) = &self.image else { return Vec::new() };
        let fences = expired.iter().filter_map(|&id| {
            let found = image.brokers.get(&id).filter(|found| found.state != BrokerState::Fenced)?;
            Some(Duty::Fence { broker: Actor { id, epoch: found.epoch }, false_fences: found.false_fences })
        });
        let recoveries = self.leaderless.iter().filter_map(|(&partition, &(leader_epoch, since_ms))| {
            let possible =
                || proposals::recover_after_waiting(image, partition, leader_epoch).is_ok_and(|r| !r.is_empty());
            (now_ms >= since_ms + RECOVERY_WAIT_MS && possible()).then_some(Duty::Recover { partition, leader_epoch })
        });
        fences.chain(recoveries).collect()
    }
}

/// Runs duties as one proposal. It may run again after an outage, which restarts the Lease timers (rule 9), so it
/// asks afresh whether each Lease has expired.
pub fn run_duties(image: &Image, duties: &[Duty], is_expired: impl Fn(BrokerId) -> bool) -> Vec<Record> {
    let (mut image, mut records) = (image.clone(), Vec::new());
    for duty in duties {
        let proposed = match *duty {
            Duty::Fence { broker, .. } if !is_expired(broker.id) => continue,
            Duty::Fence { broker, false_fences } => proposals::fence_expired(&image, broker, false_fences),
            Duty::Recover { partition, leader_epoch } => {
                proposals::recover_after_waiting(&image, partition, leader_epoch)
            }
        };
        for record in proposed.unwrap_or_default() {
            image.apply(&record);
            records.push(record);
        }
    }
    records
}
