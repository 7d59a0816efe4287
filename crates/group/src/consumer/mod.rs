//! A group on the protocol of KIP-848: the coordinator assigns, and each member moves to its target by itself.
//!
//! Any change of members, subscriptions or topics raises the group's epoch. The next heartbeat makes a target
//! assignment for that epoch. Every change is written as it is made.

mod classic_members;
mod describe;
mod heartbeat;
mod member;
mod stored;
mod subscription;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use taffrail_metadata::{PartitionId, TopicId};
use taffrail_protocol::ErrorCode;

pub(crate) use self::heartbeat::check_heartbeat;
pub(crate) use self::member::{Current, Member, Profile, Progress};
pub(crate) use self::stored::StoredConsumerGroup;
pub use self::subscription::compile_regex;
use self::subscription::{Subscription, Subscriptions};
use crate::assignor::{Assignor, Problem, Subscriber};
use crate::call::{Refusal, refusal};
use crate::context::{Context, Id, next_epoch};
use crate::limits::MAX_GROUP_BYTES;
use crate::protocols::Support;
use crate::settings::Settings;
use crate::timers::Timers;
use crate::topics::{Partitions, TopicChanges};

/// A group with more members and partitions than this pauses between assignments, so that a crowd that joins at
/// once does not cost one assignment each.
const LARGE_GROUP_SIZE: usize = 5000;
const SIZE_PER_PAUSE_MS: usize = 50;

/// A member that misses any of these is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Deadline {
    Session,
    Revocation,
    /// A classic member that was told to join again.
    Join,
    /// A classic member that has joined.
    Sync,
}

/// A member's arrival or change, checked and ready to be applied.
pub(crate) struct Admission {
    id: Id,
    profile: Profile,
    /// The static member whose place it takes.
    replaces: Option<Id>,
}

#[derive(Default)]
pub(crate) struct ConsumerGroup {
    pub id: Id,
    pub epoch: i32,
    /// When the epoch last rose, on the wall clock. For an empty group, that is when its last member left.
    pub epoch_since_ms: i64,
    pub members: BTreeMap<Id, Member>,
    target_epoch: i32,
    /// The topics that the targets were made for.
    target_topics: BTreeMap<TopicId, i32>,
    next_assignment_ms: u64,
    /// Until then more changes are likely, so members heartbeat faster.
    unsettled_until_ms: u64,
    instances: BTreeMap<String, Id>,
    subscriptions: Subscriptions,
    /// How many members hold each partition. More than one only if a classic leader had assigned it so.
    holders: BTreeMap<PartitionId, u32>,
    classic_support: Support,
    member_bytes: usize,
    timers: Timers<(Id, Deadline)>,
}

impl ConsumerGroup {
    pub fn has_only_classic_members(&self) -> bool {
        !self.members.is_empty() && self.classic_support.members == self.members.len()
    }

    pub fn is_subscribed(&self, topic: TopicId) -> bool {
        self.subscriptions.iter().any(|(_, topics)| topics.contains(&topic))
    }

    pub fn follow_topics(&mut self, changes: &TopicChanges, cx: &mut Context) {
        if self.subscriptions.follow(changes) {
            self.raise_epoch(cx);
        }
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        self.timers.next_ms()
    }

    pub fn wake(&mut self, cx: &mut Context) {
        if let Some((id, deadline)) = self.timers.pop_due(cx.now.monotonic_ms) {
            tracing::info!(group = ?self.id, member = ?id, ?deadline, "removing a member that missed a deadline");
            self.remove(&id, cx);
            self.raise_epoch(cx);
        }
    }

    /// Checks the epoch in a member's OffsetCommit or OffsetFetch.
    pub fn check_offsets_epoch(&self, member_id: &str, epoch: i32) -> Result<&Member, ErrorCode> {
        match self.members.get(member_id) {
            None => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            Some(member) if member.current.epoch == epoch => Ok(member),
            Some(member) if member.profile.classic.is_some() => Err(ErrorCode::ILLEGAL_GENERATION),
            Some(_) => Err(ErrorCode::STALE_MEMBER_EPOCH),
        }
    }

    fn check_room(&self, admission: &Admission, settings: &Settings) -> Result<(), Refusal> {
        let old = self.members.get_key_value(admission.replaces.as_ref().unwrap_or(&admission.id));
        if old.is_some_and(|(_, old)| old.profile == admission.profile) {
            return Ok(());
        }
        let full = |why| Err(refusal(ErrorCode::GROUP_MAX_SIZE_REACHED, why));
        if old.is_none() && self.members.len() >= settings.consumer_max_size {
            return full(format!("the group is full: group.consumer.max.size is {}", settings.consumer_max_size));
        }
        let old_bytes = old.map_or(0, |(id, old)| old.profile.size_bytes(&self.id, id));
        let new_bytes = admission.profile.size_bytes(&self.id, &admission.id);
        if new_bytes > old_bytes && self.member_bytes - old_bytes + new_bytes > MAX_GROUP_BYTES {
            return full(format!("the subscriptions of a group's members take at most {MAX_GROUP_BYTES} bytes"));
        }
        self.subscriptions.check(&admission.profile.subscription)
    }

    fn admit(&mut self, Admission { id, profile, replaces }: Admission, cx: &mut Context) {
        let old = self.members.get(replaces.as_ref().unwrap_or(&id)).map(|old| &old.profile);
        if replaces.is_none() && old == Some(&profile) {
            return;
        }
        let mut needs_assignment =
            old.is_none_or(|old| old.subscription != profile.subscription || old.assignor != profile.assignor);
        // Held meanwhile, so that an unchanged subscription is not resolved again.
        let subscription = self.subscriptions.add(&profile.subscription, &cx.image);
        let inherited = replaces.and_then(|old_id| self.remove(&old_id, cx));
        let own = self.take(&id);
        needs_assignment |= inherited.is_some() && own.is_some();
        let is_newcomer = inherited.is_some() || own.is_none();
        let before = match inherited {
            Some(old) => Member { current: Current { epoch: 0, previous_epoch: 0, ..old.current }, ..old },
            None => own.unwrap_or_default(),
        };
        self.insert(id.clone(), Member { profile, confirmed: false, ..before }, cx);
        self.subscriptions.remove(&subscription);
        self.store_profile(&id, cx);
        if is_newcomer {
            self.store_target(&id, cx);
            self.store_current(&id, cx);
        }
        if needs_assignment {
            self.raise_epoch(cx);
        }
    }

    fn raise_epoch(&mut self, cx: &mut Context) {
        (self.epoch, self.epoch_since_ms) = (next_epoch(self.epoch), cx.now.wall_ms);
        self.unsettled_until_ms = cx.after(cx.heartbeat_interval_ms(&self.id));
        self.store_epoch(cx);
    }

    /// The one that most members ask for.
    fn assignor(&self, settings: &Settings) -> Assignor {
        let votes = |assignor| self.members.values().filter(|member| member.profile.assignor == Some(assignor)).count();
        settings.assignors.iter().copied().min_by_key(|assignor| Reverse(votes(*assignor))).unwrap_or(Assignor::Uniform)
    }

    fn update_targets(&mut self, cx: &mut Context) {
        if self.target_epoch == self.epoch {
            return;
        }
        let partition_counts = self.subscriptions.partition_counts(&cx.image);
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(_, member)| (member.profile.instance_id.is_none(), &member.profile.instance_id));
        // Addresses only look up: their order plays no part.
        let indexes: BTreeMap<_, _> =
            self.subscriptions.iter().map(|(shared, _)| Arc::as_ptr(shared)).zip(0..).collect();
        let subscribers = members.iter().map(|(_, member)| Subscriber {
            subscription: indexes[&Arc::as_ptr(&member.profile.subscription)],
            previous: &member.target,
        });
        let problem = Problem {
            partition_counts: &partition_counts,
            subscriptions: self.subscriptions.iter().map(|(_, topics)| topics).collect(),
            members: subscribers.collect(),
        };
        let targets = members.iter().zip(self.assignor(&cx.settings).assign(&problem));
        let changed = targets.filter(|((_, member), target)| member.target != *target);
        for (id, target) in changed.map(|((id, _), target)| (Id::clone(id), target)).collect::<Vec<_>>() {
            self.members.entry(id.clone()).and_modify(|member| member.target = target);
            self.store_target(&id, cx);
        }

        let size = self.members.len() + partition_counts.values().map(|count| *count as usize).sum::<usize>();
        self.next_assignment_ms = if size > LARGE_GROUP_SIZE { cx.after((size / SIZE_PER_PAUSE_MS) as i32) } else { 0 };
        if partition_counts != self.target_topics {
            self.target_topics = partition_counts;
            self.store_topics(cx);
        }
        self.target_epoch = self.epoch;
        self.store_target_epoch(cx);
        tracing::debug!(group = ?self.id, epoch = self.epoch, members = self.members.len(), "new target assignment");
    }

    /// Moves a member toward its target. `known_epoch` is the one that the member is known to have.
    fn reconcile(&mut self, id: &Id, known_epoch: i32, owned: Option<&Partitions>, cx: &mut Context) {
        let Some(Member { target, current, .. }) = self.members.get(id) else { return };
        let is_free = |partition: &PartitionId| {
            self.holders.get(partition).is_none_or(|holders| *holders == 1 && current.revoking.contains(partition))
        };
        if let Some(next) = current.advance(target, self.target_epoch, owned, is_free) {
            self.set_current(id, Current { previous_epoch: known_epoch, ..next }, cx);
        }
    }

    fn set_current(&mut self, id: &Id, current: Current, cx: &mut Context) {
        let Some(member) = self.members.get_mut(id) else { return };
        member.confirmed &= member.current.assigned == current.assigned;
        hold(&mut self.holders, &current);
        release(&mut self.holders, &std::mem::replace(&mut member.current, current));
        self.unsettled_until_ms = cx.after(cx.heartbeat_interval_ms(&self.id));
        self.watch_revocation(id, cx);
        self.store_current(id, cx);
    }

    fn watch_revocation(&mut self, id: &Id, cx: &Context) {
        let key = (id.clone(), Deadline::Revocation);
        match self.members.get(id) {
            // A classic member revokes by joining again, which has its own deadline.
            Some(member) if member.current.progress == Progress::Revoking && member.profile.classic.is_none() => {
                self.timers.set(key, cx.after(member.profile.rebalance_timeout_ms));
            }
            _ => self.timers.cancel(key),
        }
    }

    fn renew_session(&mut self, id: &Id, cx: &Context) {
        let classic = self.members.get(id).and_then(|member| member.profile.classic.as_ref());
        let timeout_ms = classic.map_or_else(|| cx.session_timeout_ms(&self.id), |classic| classic.session_timeout_ms);
        self.timers.set((id.clone(), Deadline::Session), cx.after(timeout_ms));
    }

    fn insert(&mut self, id: Id, mut member: Member, cx: &Context) {
        member.profile.subscription = self.subscriptions.add(&member.profile.subscription, &cx.image);
        hold(&mut self.holders, &member.current);
        if let Some(classic) = &member.profile.classic {
            self.classic_support.add(&classic.protocols);
        }
        self.instances.extend(member.profile.instance_id.clone().map(|instance_id| (instance_id, id.clone())));
        self.member_bytes += member.profile.size_bytes(&self.id, &id);
        self.members.insert(id.clone(), member);
        self.renew_session(&id, cx);
        self.watch_revocation(&id, cx);
    }

    /// Undoes [`Self::insert`].
    fn take(&mut self, id: &Id) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.subscriptions.remove(&member.profile.subscription);
        release(&mut self.holders, &member.current);
        if let Some(classic) = &member.profile.classic {
            self.classic_support.remove(&classic.protocols);
        }
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.remove(instance_id);
        }
        self.member_bytes -= member.profile.size_bytes(&self.id, id);
        for deadline in [Deadline::Session, Deadline::Revocation, Deadline::Join, Deadline::Sync] {
            self.timers.cancel((id.clone(), deadline));
        }
        Some(member)
    }

    fn remove(&mut self, id: &Id, cx: &mut Context) -> Option<Member> {
        self.erase_member(id, cx);
        self.take(id)
    }
}

fn hold(holders: &mut BTreeMap<PartitionId, u32>, current: &Current) {
    current.held().for_each(|partition| *holders.entry(*partition).or_default() += 1);
}

fn release(holders: &mut BTreeMap<PartitionId, u32>, current: &Current) {
    for partition in current.held() {
        match holders.get_mut(partition) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(holders.remove(partition)),
        }
    }
}
