//! Consumer groups of both protocols, and their offsets.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use futures::future::join_all;
use serde::Serialize;
use taffrail_metadata::BrokerId;
use taffrail_protocol::messages::consumer_group_describe::{self, ConsumerGroupDescribeRequest};
use taffrail_protocol::messages::consumer_protocol::ConsumerProtocolAssignment;
use taffrail_protocol::messages::describe_groups::{self, DescribeGroupsRequest};
use taffrail_protocol::messages::find_coordinator::FindCoordinatorRequest;
use taffrail_protocol::messages::list_groups::ListGroupsRequest;
use taffrail_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use taffrail_protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestGroup};
use taffrail_protocol::{ErrorCode, Message};

use super::{Client, Offsets, Partial, Place, grouped};
use crate::failure::{check, check_leader, only};

const GROUPS_PER_REQUEST: usize = 500;

pub struct Group {
    pub name: String,
    pub state: String,
    pub protocol: &'static str,
    pub members: Vec<Member>,
    pub offsets: Offsets,
}

#[derive(Serialize)]
pub struct Member {
    pub id: String,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<Place>,
}

fn places(topic: &str, partitions: &[i32]) -> Vec<Place> {
    partitions.iter().map(|index| Place::new(topic, *index)).collect()
}

impl Group {
    fn of_consumer_protocol(found: consumer_group_describe::DescribedGroup) -> Self {
        let members = found.members.into_iter().map(|member| {
            let assigned = member.assignment.topic_partitions.iter();
            let partitions = assigned.flat_map(|topic| places(&topic.topic_name, &topic.partitions)).collect();
            Member { id: member.member_id, client_id: member.client_id, host: member.client_host, partitions }
        });
        let (name, state) = (found.group_id, found.group_state);
        Self { name, state, protocol: "consumer", members: members.collect(), offsets: Offsets::new() }
    }

    fn of_classic_protocol(found: describe_groups::DescribedGroup) -> Self {
        let members = found.members.into_iter().map(|member| {
            let assignment = ConsumerProtocolAssignment::decode_versioned(member.member_assignment).ok();
            let assignment = assignment.filter(|_| found.protocol_type == "consumer");
            let assigned = assignment.iter().flat_map(|(_, assignment)| &assignment.assigned_partitions);
            let partitions = assigned.flat_map(|topic| places(&topic.topic, &topic.partitions)).collect();
            Member { id: member.member_id, client_id: member.client_id, host: member.client_host, partitions }
        });
        let (members, offsets) = (members.collect(), Offsets::new());
        Self { name: found.group_id, state: found.group_state, protocol: "classic", members, offsets }
    }
}

impl Client {
    pub async fn coordinator(&self, group: &str) -> Result<BrokerId> {
        let request = FindCoordinatorRequest { coordinator_keys: vec![group.to_owned()], ..Default::default() };
        let found = only(self.ask(None, &request).await?.coordinators)?;
        check(found.error_code, found.error_message.as_deref())?;
        self.learn(found.node_id, &found.host, found.port);
        Ok(found.node_id)
    }

    pub async fn group(&self, name: &str) -> Result<Option<Group>> {
        let attempt = async || self.describe_groups(self.coordinator(name).await?, &[name.to_owned()]).await;
        Ok(self.retry(attempt).await.with_context(|| format!("cannot describe the group {name:?}"))?.pop())
    }

    /// One attempt at the groups that these brokers coordinate, by name.
    pub async fn groups(&self, brokers: &[BrokerId]) -> Partial<Vec<Group>> {
        let lists = brokers.iter().map(async |&broker| {
            let listed = self.ask(Some(broker), &ListGroupsRequest::default()).await?;
            check(listed.error_code, None)?;
            let (names, mut groups): (Vec<_>, _) =
                (listed.groups.into_iter().map(|g| g.group_id).collect(), Vec::new());
            for names in names.chunks(GROUPS_PER_REQUEST) {
                groups.extend(self.describe_groups(broker, names).await?);
            }
            Ok(groups)
        });
        let mut groups = Partial::<Vec<Group>>::default();
        for list in join_all(lists).await {
            let list: Option<Vec<Group>> = groups.note(list);
            groups.found.extend(list.into_iter().flatten());
        }
        groups.found.sort_by(|one, other| one.name.cmp(&other.name));
        groups
    }

    /// Leaves out those that do not exist.
    async fn describe_groups(&self, coordinator: BrokerId, names: &[String]) -> Result<Vec<Group>> {
        let (coordinator, mut groups, mut others) = (Some(coordinator), BTreeMap::new(), Vec::new());
        let request = ConsumerGroupDescribeRequest { group_ids: names.to_vec(), ..Default::default() };
        for found in self.ask(coordinator, &request).await?.groups {
            match found.error_code {
                ErrorCode::NONE => drop(groups.insert(found.group_id.clone(), Group::of_consumer_protocol(found))),
                _ => others.push(found.group_id),
            }
        }
        for found in
            self.ask(coordinator, &DescribeGroupsRequest { groups: others, ..Default::default() }).await?.groups
        {
            if found.error_code != ErrorCode::GROUP_ID_NOT_FOUND {
                check(found.error_code, found.error_message.as_deref())?;
                groups.insert(found.group_id.clone(), Group::of_classic_protocol(found));
            }
        }
        groups.retain(|_, group| group.state != "Dead");
        let asked = groups.keys().map(|name| OffsetFetchRequestGroup {
            group_id: name.clone(),
            topics: None,
            ..Default::default()
        });
        let request = OffsetFetchRequest { groups: asked.collect(), ..Default::default() };
        for found in self.ask(coordinator, &request).await?.groups {
            check(found.error_code, None)?;
            let Some(group) = groups.get_mut(&found.group_id) else { continue };
            for topic in found.topics {
                let committed =
                    topic.partitions.iter().filter(|one| one.error_code.is_ok() && one.committed_offset >= 0);
                let place = |index| Place::new(&topic.name, index);
                group.offsets.extend(committed.map(|one| (place(one.partition_index), one.committed_offset)));
            }
        }
        Ok(groups.into_values().collect())
    }

    /// From outside the group, which the coordinator accepts only while that has no members.
    pub async fn commit(&self, group: &str, offsets: &Offsets) -> Result<()> {
        let topics = grouped(offsets.iter().map(|(place, &committed_offset)| {
            let partition_index = place.partition;
            (
                place.topic.clone(),
                OffsetCommitRequestPartition { partition_index, committed_offset, ..Default::default() },
            )
        }));
        let topics = topics.into_iter().map(|(name, partitions)| OffsetCommitRequestTopic { name, partitions });
        let request =
            OffsetCommitRequest { group_id: group.to_owned(), topics: topics.collect(), ..Default::default() };
        let attempt = async || {
            let answer = self.ask(Some(self.coordinator(group).await?), &request).await?;
            answer.topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|p| check_leader(p.error_code, None))
        };
        self.retry(attempt).await.with_context(|| format!("cannot store the offsets of the group {group:?}"))
    }
}
