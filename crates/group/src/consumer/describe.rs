//! What administrators see of a consumer group.

use taffrail_protocol::messages::consumer_group_describe::{Assignment, DescribedGroup, Member, TopicPartitions};

use super::ConsumerGroup;
use crate::context::Context;
use crate::topics::{Partitions, by_known_topic};

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl ConsumerGroup {
    pub fn state_name(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.target_epoch != self.epoch {
            "Assigning"
        } else if self.members.values().all(|member| member.current.has_reached(self.epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, cx: &Context) -> DescribedGroup {
        let named = |partitions: &Partitions| {
            let topics = by_known_topic(partitions, &cx.image).map(|(topic, partitions)| TopicPartitions {
                topic_id: topic.id,
                topic_name: topic.name.clone(),
                partitions,
            });
            Assignment { topic_partitions: topics.collect() }
        };
        let members = self.members.iter().map(|(id, member)| Member {
            member_id: id.to_string(),
            instance_id: member.profile.instance_id.clone(),
            rack_id: member.profile.rack_id.clone(),
            member_epoch: member.current.epoch,
            client_id: member.profile.client.id.clone(),
            client_host: member.profile.client.host.clone(),
            subscribed_topic_names: member.profile.subscription.names.iter().cloned().collect(),
            subscribed_topic_regex: member.profile.subscription.regex.clone(),
            assignment: named(&member.current.assigned),
            target_assignment: named(&member.target),
            member_type: if member.profile.classic.is_some() { CLASSIC_MEMBER } else { CONSUMER_MEMBER },
        });
        DescribedGroup {
            group_id: self.id.to_string(),
            group_state: self.state_name().to_owned(),
            group_epoch: self.epoch,
            assignment_epoch: self.target_epoch,
            assignor_name: self.assignor(&cx.settings).name().to_owned(),
            members: members.collect(),
            ..Default::default()
        }
    }
}
