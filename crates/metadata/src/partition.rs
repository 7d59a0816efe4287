//! Who holds a partition's committed records, and so who may lead it (rules 16 to 19).

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::Durability;
use crate::{Broker, BrokerId, BrokerList, BrokerState, Election, Image};

pub(crate) const RESTORE_EPOCH_MARGIN: i32 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// The first is the preferred leader. During a move: the target, then those that will leave.
    pub replicas: BrokerList,
    pub leader: Option<BrokerId>,
    pub leader_epoch: i32,
    /// Rises with every change of this struct.
    pub epoch: i32,
    pub isr: BrokerList,
    /// Left the ISR while the high watermark stood still, so they hold every committed record.
    #[serde(default, skip_serializing_if = "BrokerList::is_empty")]
    pub eligible: BrokerList,
    /// The last ISR that met min ISR and all who joined since, less those whose volume was replaced.
    pub quorum: BrokerList,
    /// Whether its durability is `Replicated`. Kept here so that a change of it raises `epoch`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_replicated: bool,
    /// Members of `quorum` that acknowledged records without syncing them, and may have lost those. While
    /// `is_replicated`, that goes without saying for the ISR.
    #[serde(default, skip_serializing_if = "BrokerList::is_empty")]
    pub doubted: BrokerList,
    /// Members of `quorum` whose volume is a copy from the past. It may even hold records that were cut since.
    #[serde(default, skip_serializing_if = "BrokerList::is_empty")]
    pub restored: BrokerList,
    /// While there is no leader: where the replicas' logs end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log_ends: Vec<LogEnd>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reassignment: Option<Box<Reassignment>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEnd {
    pub broker: BrokerId,
    /// The leader epoch of the last batch, or -1.
    pub epoch: i32,
    pub offset: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reassignment {
    pub origin: BrokerList,
    pub target: BrokerList,
}

impl Reassignment {
    pub fn adding(&self) -> impl Iterator<Item = BrokerId> {
        self.target.iter().copied().filter(|id| !self.origin.contains(id))
    }
}

/// How badly a replica's log is damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// All but some batches can be read.
    Blemished,
    Unusable,
}

/// What the rules need to know of the world around a partition.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub brokers: &'a BTreeMap<BrokerId, Broker>,
    pub configured_min_isr: Option<usize>,
    pub durability: Durability,
}

impl Surroundings<'_> {
    pub fn is(&self, broker: BrokerId, state: BrokerState) -> bool {
        self.brokers.get(&broker).is_some_and(|found| found.state == state)
    }
}

pub(crate) fn remove(list: &mut BrokerList, broker: BrokerId) {
    list.retain(|id| *id != broker);
}

pub(crate) fn add(list: &mut BrokerList, broker: BrokerId) {
    if !list.contains(&broker) {
        list.push(broker);
    }
}

pub fn default_min_isr(replication_factor: usize) -> usize {
    if replication_factor >= 3 { 2 } else { 1 }
}

fn min_isr_for(replication_factor: usize, configured: Option<usize>) -> usize {
    configured.unwrap_or(default_min_isr(replication_factor)).min(replication_factor).max(1)
}

impl Partition {
    /// A move changes the replication factor only as it completes.
    pub fn replication_factor(&self) -> usize {
        self.reassignment.as_ref().map_or(self.replicas.len(), |moving| moving.origin.len())
    }

    pub fn min_isr(&self, configured: Option<usize>) -> usize {
        min_isr_for(self.replication_factor(), configured)
    }

    pub fn preferred_leader(&self) -> Option<BrokerId> {
        self.replicas.first().copied()
    }

    /// The replicas that leave when the move under way completes.
    pub fn removing(&self) -> impl Iterator<Item = BrokerId> {
        let leaves = |id: &BrokerId| self.reassignment.as_ref().is_some_and(|moving| !moving.target.contains(id));
        self.replicas.iter().copied().filter(leaves)
    }

    /// Whether a move is under way and its target holds the data, so that only a leader outside it can be in the way.
    pub fn move_is_ready(&self, configured_min_isr: Option<usize>) -> bool {
        self.reassignment.as_ref().is_some_and(|moving| {
            let in_sync = moving.target.iter().filter(|id| self.isr.contains(id)).count();
            moving.adding().all(|id| self.isr.contains(&id))
                && in_sync >= min_isr_for(moving.target.len(), configured_min_isr)
        })
    }

    /// Whether the committed records are held without `broker`, whose copy is damaged. A member of the quorum counts
    /// only while it runs, since it may yet return on a restored volume. One that may have lost its tail should first
    /// copy that from a log which can still be read.
    pub fn can_spare(&self, broker: BrokerId, harm: Harm, image: &Image) -> bool {
        let is_whole = |id| harm == Harm::Unusable || !self.doubted.contains(&id) || self.eligible.contains(&id);
        let holds = |id: BrokerId| {
            self.isr.contains(&id) || (image.is_active(id) && !self.restored.contains(&id) && is_whole(id))
        };
        self.quorum.iter().any(|id| *id != broker && holds(*id))
    }

    /// Whether the broker is sure to have every committed record on its disk, although it cannot vouch for its log.
    pub fn is_undoubted(&self, broker: BrokerId) -> bool {
        self.quorum.contains(&broker) && !self.doubted.contains(&broker) && !self.restored.contains(&broker)
    }

    /// The best log reported so far: the most trusted, then the longest, then the first in `replicas`.
    ///
    /// Length alone would not do. A restored log may end in a later epoch's records that were never committed, and
    /// lack the ones that were committed in their place.
    pub fn best_log_end(&self) -> Option<LogEnd> {
        self.log_ends.iter().copied().max_by_key(|&LogEnd { broker, epoch, offset }| {
            let member = self.quorum.contains(&broker);
            let trust = (member && !self.restored.contains(&broker), self.is_undoubted(broker));
            (trust, epoch, offset, member, Reverse(self.replicas.iter().position(|id| *id == broker)))
        })
    }

    pub(crate) fn create(replicas: &BrokerList, around: Surroundings) -> Self {
        let isr: BrokerList = replicas.iter().copied().filter(|id| around.is(*id, BrokerState::Active)).collect();
        let (leader, is_replicated) = (isr.first().copied(), around.durability == Durability::Replicated);
        Self { replicas: replicas.clone(), leader, quorum: isr.clone(), isr, is_replicated, ..Self::default() }
    }

    /// Replaces the ISR. If it ends below min ISR the high watermark stops, so those who left stay eligible (rule 17).
    pub(crate) fn set_isr(&mut self, isr: BrokerList, around: Surroundings) {
        let previous = std::mem::replace(&mut self.isr, isr);
        if self.isr.len() < self.min_isr(around.configured_min_isr) {
            for broker in previous {
                add(&mut self.eligible, broker);
            }
        }
        if self.leader.is_some_and(|leader| !self.isr.contains(&leader)) {
            self.set_leader(None);
        }
    }

    pub(crate) fn leave_isr(&mut self, broker: BrokerId, around: Surroundings) {
        self.set_isr(self.isr.iter().copied().filter(|id| *id != broker).collect(), around);
    }

    pub(crate) fn disown(&mut self, broker: BrokerId, around: Surroundings) {
        self.leave_isr(broker, around);
        remove(&mut self.eligible, broker);
        remove(&mut self.quorum, broker);
        // A new epoch makes the leader forget what the broker had acknowledged.
        self.set_leader(self.leader);
    }

    pub(crate) fn elect(&mut self, leader: BrokerId, election: Election) {
        if election != Election::InSync {
            self.isr = [leader].into_iter().collect();
            self.eligible.clear();
        }
        if election == Election::Unclean {
            // The others' longer logs are history now, and must not win a later recovery.
            self.quorum.clear();
        }
        self.set_leader(Some(leader));
    }

    fn set_leader(&mut self, leader: Option<BrokerId>) {
        self.leader = leader;
        self.leader_epoch = self.leader_epoch.saturating_add(1);
        self.log_ends.clear();
    }

    /// Nobody leads or vouches after the head was restored, and no epoch of the lost history is used again (rule 4).
    pub(crate) fn start_over(&mut self, waived: &[BrokerId]) {
        self.isr.clear();
        self.eligible.clear();
        self.quorum.retain(|id| !waived.contains(id));
        self.set_leader(None);
        self.leader_epoch = self.leader_epoch.saturating_add(RESTORE_EPOCH_MARGIN);
        self.epoch = self.epoch.saturating_add(RESTORE_EPOCH_MARGIN);
    }

    pub(crate) fn start_move(&mut self, target: &BrokerList) {
        let origin = self.reassignment.take().map_or_else(|| self.replicas.clone(), |moving| moving.origin);
        // Replicas of an earlier move stay until this one completes: they may be the only ones in sync.
        let others = self.replicas.iter().copied().filter(|id| !target.contains(id));
        self.replicas = target.iter().copied().chain(others).collect();
        self.reassignment = Some(Box::new(Reassignment { origin, target: target.clone() }));
    }

    /// Draws the consequences of a change: elects, completes a move, and updates who holds the committed records.
    pub(crate) fn settle(&mut self, around: Surroundings) {
        if self.leader.is_none() {
            self.find_leader(around);
        }
        self.complete_move(around);
        if self.isr.len() >= self.min_isr(around.configured_min_isr) {
            self.eligible.clear();
            self.quorum.clear();
        }
        for &broker in &self.isr {
            add(&mut self.quorum, broker);
            remove(&mut self.eligible, broker);
        }
        let was_replicated = std::mem::replace(&mut self.is_replicated, around.durability == Durability::Replicated);
        if was_replicated || self.is_replicated {
            // A change to Disk syncs nothing by itself, so the doubt stays until the leader lifts it.
            self.quorum.iter().for_each(|id| add(&mut self.doubted, *id));
        }
        self.doubted.retain(|id| self.quorum.contains(id) && !(self.is_replicated && self.isr.contains(id)));
        self.restored.retain(|id| self.quorum.contains(id) && !self.isr.contains(id));
    }

    fn find_leader(&mut self, around: Surroundings) {
        let first = |among: &BrokerList, state| {
            self.replicas.iter().copied().find(|id| among.contains(id) && around.is(*id, state))
        };
        let in_sync = first(&self.isr, BrokerState::Active).or_else(|| first(&self.isr, BrokerState::Stopping));
        if let Some(leader) = in_sync.or_else(|| first(&self.eligible, BrokerState::Active)) {
            add(&mut self.isr, leader);
            self.set_leader(Some(leader));
        } else if let Some(best) = self.best_log_end().filter(|best| self.quorum.contains(&best.broker))
            // A restored log may be older than that of a replica which had dropped out.
            && let asked = if self.restored.contains(&best.broker) { &self.replicas } else { &self.quorum }
            && asked.iter().all(|id| self.log_ends.iter().any(|end| end.broker == *id))
        {
            self.elect(best.broker, Election::Recovered);
        }
    }

    fn complete_move(&mut self, around: Surroundings) {
        let leader_stays = |moving: &Reassignment| self.leader.is_some_and(|id| moving.target.contains(&id));
        if !self.move_is_ready(around.configured_min_isr) || !self.reassignment.as_deref().is_some_and(leader_stays) {
            return;
        }
        let Some(moving) = self.reassignment.take() else { return };
        if self.replicas.len() != moving.target.len() {
            // A new epoch makes the leader forget what the removed replicas had acknowledged.
            self.set_leader(self.leader);
        }
        self.isr.retain(|id| moving.target.contains(id));
        self.replicas = moving.target;
    }
}
