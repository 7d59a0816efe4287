//! One member of a consumer group, and the steps that take it to its target.

use std::sync::Arc;

use taffrail_metadata::PartitionId;

use super::Subscription;
use crate::assignor::Assignor;
use crate::context::Client;
use crate::protocols::{ClassicProfile, Protocols, member_base_bytes};
use crate::topics::Partitions;

/// The epoch with which a member joins.
pub(super) const JOINING: i32 = 0;
/// The epoch with which a member leaves.
pub(super) const LEAVING: i32 = -1;
/// The epoch of a static member that has stopped, and whose partitions wait for it.
pub(super) const AWAY: i32 = -2;

#[derive(Default)]
pub(crate) struct Member {
    pub profile: Profile,
    pub target: Partitions,
    pub current: Current,
    /// Whether it has reported owning exactly what is assigned. Until then each response repeats the assignment,
    /// since any of them may be lost.
    pub confirmed: bool,
    pub last_report: Option<Report>,
}

/// What a member last said that it owns.
pub(crate) struct Report {
    pub owned: Partitions,
    /// How many more heartbeats a revocation may wait for the next report.
    patience: u8,
}

impl Report {
    pub fn new(owned: Partitions) -> Self {
        Self { owned, patience: 20 }
    }
}

impl Member {
    /// Whether to put off taking back a grant that the member may never have heard of.
    ///
    /// It would be told what it has already. librdkafka then sees no change and reports nothing, so the partitions
    /// would stay blocked until its rebalance timeout. Once it has heard of the grant, it does see a change.
    pub fn must_hear_of_grant_first(&mut self) -> bool {
        let Some(report) = self.last_report.as_mut().filter(|report| report.patience > 0) else { return false };
        let kept = &self.current.assigned & &self.target;
        let unnoticeable = kept == report.owned && kept != self.current.assigned && self.current.revoking.is_empty();
        report.patience -= u8::from(unnoticeable);
        unnoticeable
    }
}

/// What a member says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Profile {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client: Client,
    pub subscription: Arc<Subscription>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Assignor>,
    /// Set for a member that speaks the classic protocol.
    pub classic: Option<ClassicTerms>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClassicTerms {
    pub session_timeout_ms: i32,
    pub protocols: Protocols,
}

impl Profile {
    pub fn of_classic(classic: ClassicProfile, topics: Vec<String>, rack_id: Option<String>) -> Self {
        Self {
            instance_id: classic.instance_id,
            rack_id: rack_id.filter(|rack| !rack.is_empty()),
            client: classic.client,
            subscription: Arc::new(Subscription { names: topics.into_iter().collect(), regex: None }),
            rebalance_timeout_ms: classic.rebalance_timeout_ms,
            assignor: None,
            classic: Some(ClassicTerms {
                session_timeout_ms: classic.session_timeout_ms,
                protocols: classic.protocols,
            }),
        }
    }

    pub fn to_classic(&self) -> Option<ClassicProfile> {
        let ClassicTerms { session_timeout_ms, protocols } = self.classic.clone()?;
        let (instance_id, client) = (self.instance_id.clone(), self.client.clone());
        let rebalance_timeout_ms = self.rebalance_timeout_ms;
        Some(ClassicProfile { instance_id, client, session_timeout_ms, rebalance_timeout_ms, protocols })
    }

    pub fn size_bytes(&self, group_id: &str, member_id: &str) -> usize {
        member_base_bytes(group_id, member_id, self.instance_id.as_deref(), &self.client)
            + self.rack_id.as_ref().map_or(0, String::len)
            + self.subscription.size_bytes()
            + self.classic.as_ref().map_or(0, |classic| classic.protocols.size_bytes())
    }
}

/// The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Progress {
    /// It has all of its epoch's target.
    #[default]
    Complete = 0,
    /// It must give up partitions before its epoch can rise.
    Revoking = 1,
    /// Others still hold some of its target.
    Waiting = 2,
}

/// What a member may be using.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Current {
    pub epoch: i32,
    /// The epoch that it still has if it missed our last response.
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Partitions,
    pub revoking: Partitions,
}

impl Current {
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.iter().chain(&self.revoking)
    }

    pub fn has_reached(&self, target_epoch: i32) -> bool {
        self.progress == Progress::Complete && self.epoch == target_epoch
    }

    /// One step toward the target, if one can be taken. `owned` is what the member reports, if it does.
    ///
    /// A member first gives up what it must, at its old epoch. Then it moves to the target's epoch, and gets each
    /// partition of the target once no other member holds it.
    pub fn advance(
        &self,
        target: &Partitions,
        target_epoch: i32,
        owned: Option<&Partitions>,
        is_free: impl Fn(&PartitionId) -> bool,
    ) -> Option<Self> {
        let may_own = |partitions: &Partitions| {
            !partitions.is_empty() && owned.is_none_or(|owned| !owned.is_disjoint(partitions))
        };
        if self.has_reached(target_epoch) || may_own(&self.revoking) {
            return None;
        }
        let mut assigned = &self.assigned & target;
        let revoking = &self.assigned - target;
        let next = if may_own(&revoking) {
            Self { progress: Progress::Revoking, assigned, revoking, ..*self }
        } else {
            assigned.extend(target.difference(&self.assigned).filter(|partition| is_free(partition)));
            let progress = if assigned.len() == target.len() { Progress::Complete } else { Progress::Waiting };
            Self { epoch: target_epoch, progress, assigned, revoking: Partitions::new(), ..*self }
        };
        (next != *self).then_some(next)
    }
}
