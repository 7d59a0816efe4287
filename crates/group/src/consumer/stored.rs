//! A consumer group's records: three for the group, and three for each member.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::member::ClassicTerms;
use super::{ConsumerGroup, Current, Member, Profile, Progress, Subscription};
use crate::assignor::Assignor;
use crate::context::{Client, Context, Id};
use crate::protocols::Protocols;
use crate::records::{
    ClassicProfileValue, CurrentValue, EpochValue, Key, PartitionsValue, ProfileValue, ProtocolValue, TargetValue,
    TopicValue, TopicsValue,
};
use crate::topics::{Partitions, by_topic, partitions_of};

/// The last value of each of a group's keys.
#[derive(Default)]
pub(crate) struct StoredConsumerGroup {
    pub epoch: EpochValue,
    pub epoch_timestamp_ms: i64,
    pub target_epoch: EpochValue,
    pub topics: TopicsValue,
    pub profiles: BTreeMap<Id, ProfileValue>,
    pub targets: BTreeMap<Id, TargetValue>,
    pub currents: BTreeMap<Id, CurrentValue>,
}

impl ConsumerGroup {
    /// A group whose members have reached `epoch`. Nothing is written.
    pub fn with_members(id: Id, epoch: i32, members: impl IntoIterator<Item = (Id, Member)>, cx: &Context) -> Self {
        let mut group = Self { id, epoch, target_epoch: epoch, epoch_since_ms: cx.now.wall_ms, ..Self::default() };
        for (id, member) in members {
            group.insert(id, member, cx);
        }
        group
    }

    pub fn restore(id: Id, mut stored: StoredConsumerGroup, cx: &mut Context) -> Self {
        let members = stored.profiles.into_iter().map(|(id, profile)| {
            let target = from_values(&stored.targets.remove(&id).unwrap_or_default().topics);
            let current = restore_current(&stored.currents.remove(&id).unwrap_or_default());
            (id, Member { profile: restore_profile(profile), target, current, confirmed: false, last_report: None })
        });
        let mut group = Self {
            epoch_since_ms: stored.epoch_timestamp_ms,
            target_epoch: stored.target_epoch.epoch,
            target_topics: stored.topics.topics.iter().map(|topic| (topic.topic_id, topic.partition_count)).collect(),
            ..Self::with_members(id, stored.epoch.epoch, members, cx)
        };
        // Topics may have changed while the group had no coordinator.
        if group.epoch == group.target_epoch && group.target_topics != group.subscriptions.partition_counts(&cx.image) {
            group.raise_epoch(cx);
        }
        group
    }

    /// Writes a group that was classic, whose assignment is then made anew.
    pub fn store_as_successor(&mut self, cx: &mut Context) {
        self.store_target_epoch(cx);
        for id in self.members.keys() {
            self.store_profile(id, cx);
            self.store_target(id, cx);
            self.store_current(id, cx);
        }
        if !self.members.is_empty() {
            self.raise_epoch(cx);
        }
    }

    pub fn erase(&self, cx: &mut Context) {
        self.members.keys().for_each(|id| self.erase_member(id, cx));
        for key in [Key::TargetEpoch, Key::Topics, Key::GroupEpoch] {
            cx.erase(&self.id, key);
        }
    }

    pub(super) fn erase_member(&self, member_id: &str, cx: &mut Context) {
        for key in [Key::Current { member_id }, Key::Target { member_id }, Key::Profile { member_id }] {
            cx.erase(&self.id, key);
        }
    }

    pub(super) fn store_epoch(&self, cx: &mut Context) {
        cx.write(&self.id, Key::GroupEpoch, &EpochValue { epoch: self.epoch });
    }

    pub(super) fn store_target_epoch(&self, cx: &mut Context) {
        cx.write(&self.id, Key::TargetEpoch, &EpochValue { epoch: self.target_epoch });
    }

    pub(super) fn store_topics(&self, cx: &mut Context) {
        let topics = self.target_topics.iter().map(|(&topic_id, &partition_count)| {
            let name = cx.image.topics.get(&topic_id).map(|topic| topic.name.clone()).unwrap_or_default();
            TopicValue { topic_id, name, partition_count, racks: Vec::new() }
        });
        let value = TopicsValue { topics: topics.collect() };
        cx.write(&self.id, Key::Topics, &value);
    }

    pub(super) fn store_profile(&self, member_id: &str, cx: &mut Context) {
        let Some(Member { profile, .. }) = self.members.get(member_id) else { return };
        let classic = profile.classic.clone().map(|ClassicTerms { session_timeout_ms, protocols }| {
            let protocols = protocols.0.into_iter().map(|(name, metadata)| ProtocolValue { name, metadata });
            ClassicProfileValue { session_timeout_ms, protocols: protocols.collect() }
        });
        let value = ProfileValue {
            instance_id: profile.instance_id.clone(),
            rack_id: profile.rack_id.clone(),
            client_id: profile.client.id.clone(),
            client_host: profile.client.host.clone(),
            topic_names: profile.subscription.names.iter().cloned().collect(),
            topic_regex: profile.subscription.regex.clone(),
            rebalance_timeout_ms: profile.rebalance_timeout_ms,
            assignor: profile.assignor.map(|assignor| assignor.name().to_owned()),
            classic,
        };
        cx.write(&self.id, Key::Profile { member_id }, &value);
    }

    pub(super) fn store_target(&self, member_id: &str, cx: &mut Context) {
        let Some(member) = self.members.get(member_id) else { return };
        cx.write(&self.id, Key::Target { member_id }, &TargetValue { topics: to_values(&member.target) });
    }

    pub(super) fn store_current(&self, member_id: &str, cx: &mut Context) {
        let Some(Member { current, .. }) = self.members.get(member_id) else { return };
        let value = CurrentValue {
            epoch: current.epoch,
            previous_epoch: current.previous_epoch,
            progress: current.progress as i8,
            assigned: to_values(&current.assigned),
            revoking: to_values(&current.revoking),
        };
        cx.write(&self.id, Key::Current { member_id }, &value);
    }
}

fn restore_profile(value: ProfileValue) -> Profile {
    let classic = value.classic.map(|classic| ClassicTerms {
        session_timeout_ms: classic.session_timeout_ms,
        protocols: Protocols(classic.protocols.into_iter().map(|one| (one.name, one.metadata)).collect()),
    });
    Profile {
        instance_id: value.instance_id,
        rack_id: value.rack_id,
        client: Client { id: value.client_id, host: value.client_host },
        subscription: Arc::new(Subscription {
            names: value.topic_names.into_iter().collect(),
            regex: value.topic_regex,
        }),
        rebalance_timeout_ms: value.rebalance_timeout_ms,
        assignor: value.assignor.as_deref().and_then(Assignor::named),
        classic,
    }
}

fn restore_current(value: &CurrentValue) -> Current {
    let known = [Progress::Complete, Progress::Revoking].into_iter().find(|known| *known as i8 == value.progress);
    Current {
        epoch: value.epoch,
        previous_epoch: value.previous_epoch,
        progress: known.unwrap_or(Progress::Waiting),
        assigned: from_values(&value.assigned),
        revoking: from_values(&value.revoking),
    }
}

fn to_values(partitions: &Partitions) -> Vec<PartitionsValue> {
    by_topic(partitions).map(|(topic_id, partitions)| PartitionsValue { topic_id, partitions }).collect()
}

fn from_values(topics: &[PartitionsValue]) -> Partitions {
    topics.iter().flat_map(|topic| partitions_of(topic.topic_id, &topic.partitions)).collect()
}
