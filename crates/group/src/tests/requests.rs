//! Short ways to write the requests of the group `g`.

use bytes::Bytes;
use taffrail_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicPartitions,
};
use taffrail_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartition,
};
use taffrail_protocol::messages::heartbeat::HeartbeatRequest;
use taffrail_protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse};
use taffrail_protocol::messages::leave_group::{LeaveGroupRequest, MemberIdentity};
use taffrail_protocol::messages::list_groups::ListGroupsRequest;
use taffrail_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use taffrail_protocol::messages::offset_fetch::OffsetFetchRequestGroup;
use taffrail_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use taffrail_protocol::messages::{consumer_group_describe, describe_groups};
use taffrail_protocol::{ErrorCode, Message};

use super::harness::Harness;
use crate::{DescribeConsumerGroup, DescribeGroup};

pub const SESSION_MS: u64 = 10_000;
pub const REBALANCE_MS: u64 = 30_000;

pub fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}

pub fn protocol(name: &str, topics: &[&str], owned_of_t: &[i32]) -> JoinGroupRequestProtocol {
    let owned_partitions = vec![TopicPartition { topic: "t".into(), partitions: owned_of_t.to_vec() }];
    let subscription = ConsumerProtocolSubscription { topics: strings(topics), owned_partitions, ..Default::default() };
    JoinGroupRequestProtocol { name: name.into(), metadata: subscription.encode_versioned(1) }
}

pub fn join(member_id: &str) -> JoinGroupRequest {
    JoinGroupRequest {
        group_id: "g".into(),
        session_timeout_ms: SESSION_MS as i32,
        rebalance_timeout_ms: REBALANCE_MS as i32,
        member_id: member_id.into(),
        protocol_type: "consumer".into(),
        protocols: vec![protocol("range", &["t"], &[])],
        ..Default::default()
    }
}

pub fn join_owning(member_id: &str, owned: &[i32]) -> JoinGroupRequest {
    JoinGroupRequest { protocols: vec![protocol("range", &["t"], owned)], ..join(member_id) }
}

pub fn static_join(instance_id: &str, member_id: &str) -> JoinGroupRequest {
    JoinGroupRequest { group_instance_id: Some(instance_id.into()), ..join(member_id) }
}

pub fn assignment(partitions_of_t: &[i32]) -> Bytes {
    let assigned_partitions = vec![TopicPartition { topic: "t".into(), partitions: partitions_of_t.to_vec() }];
    ConsumerProtocolAssignment { assigned_partitions, user_data: Some(Bytes::new()) }.encode_versioned(1)
}

pub fn sync(member_id: &str, generation_id: i32, assignments: &[(&str, &[i32])]) -> SyncGroupRequest {
    let assignments = assignments.iter().map(|(id, partitions)| SyncGroupRequestAssignment {
        member_id: id.to_string(),
        assignment: assignment(partitions),
    });
    let (group_id, member_id) = ("g".into(), member_id.into());
    SyncGroupRequest { group_id, member_id, generation_id, assignments: assignments.collect(), ..Default::default() }
}

pub fn heartbeat(member_id: &str, generation_id: i32) -> HeartbeatRequest {
    HeartbeatRequest { group_id: "g".into(), member_id: member_id.into(), generation_id, group_instance_id: None }
}

pub fn leave(member_id: &str) -> LeaveGroupRequest {
    let members = vec![MemberIdentity { member_id: member_id.into(), ..Default::default() }];
    LeaveGroupRequest { group_id: "g".into(), member_id: member_id.into(), members }
}

pub fn beat(member_id: &str, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group_id: "g".into(),
        member_id: member_id.into(),
        member_epoch,
        ..Default::default()
    }
}

pub fn enter(member_id: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        rebalance_timeout_ms: REBALANCE_MS as i32,
        subscribed_topic_names: Some(strings(&["t"])),
        topic_partitions: Some(Vec::new()),
        ..beat(member_id, 0)
    }
}

/// The epoch, and the partitions of all topics if the response has an assignment.
#[track_caller]
pub fn told(response: ConsumerGroupHeartbeatResponse) -> (i32, Option<Vec<i32>>) {
    assert_eq!(response.error_code, ErrorCode::NONE, "{:?}", response.error_message);
    let topics = response.assignment.map(|assignment| assignment.topic_partitions);
    (response.member_epoch, topics.map(|topics| topics.into_iter().flat_map(|topic| topic.partitions).collect()))
}

pub fn commit(member_id: &str, epoch: i32, topic: &str, partition_index: i32, offset: i64) -> OffsetCommitRequest {
    let partitions =
        vec![OffsetCommitRequestPartition { partition_index, committed_offset: offset, ..Default::default() }];
    OffsetCommitRequest {
        group_id: "g".into(),
        generation_id_or_member_epoch: epoch,
        member_id: member_id.into(),
        topics: vec![OffsetCommitRequestTopic { name: topic.into(), partitions }],
        ..Default::default()
    }
}

pub fn fetch_all() -> OffsetFetchRequestGroup {
    OffsetFetchRequestGroup { group_id: "g".into(), topics: None, ..Default::default() }
}

impl Harness {
    #[track_caller]
    pub fn new_member_id(&mut self) -> String {
        let response = self.call(join(""));
        assert_eq!(response.error_code, ErrorCode::MEMBER_ID_REQUIRED);
        response.member_id
    }

    /// A classic group in generation 1. The first member leads and has partitions 0 to 2, the second the rest.
    pub fn stable_pair(&mut self) -> (String, String) {
        let (a, b) = (self.new_member_id(), self.new_member_id());
        self.settle_pair([join(&a), join(&b)])
    }

    /// The same, with the static members `a` and `b`.
    pub fn static_pair(&mut self) -> (String, String) {
        self.set("group.initial.rebalance.delay.ms", 1);
        self.settle_pair([static_join("a", ""), static_join("b", "")])
    }

    fn settle_pair(&mut self, joins: [JoinGroupRequest; 2]) -> (String, String) {
        let tickets = joins.map(|join| self.send(join));
        self.advance(1);
        let [a, b] = tickets.map(|ticket| self.answer::<JoinGroupResponse>(ticket).member_id);
        assert_eq!(self.call(sync(&a, 1, &[(&a, &[0, 1, 2]), (&b, &[3, 4, 5])])).assignment, assignment(&[0, 1, 2]));
        assert_eq!(self.call(sync(&b, 1, &[])).assignment, assignment(&[3, 4, 5]));
        (a, b)
    }

    pub fn owning(&self, member_id: &str, epoch: i32, partitions_of_t: &[i32]) -> ConsumerGroupHeartbeatRequest {
        let owned = TopicPartitions { topic_id: self.topic_id("t"), partitions: partitions_of_t.to_vec() };
        ConsumerGroupHeartbeatRequest { topic_partitions: Some(vec![owned]), ..beat(member_id, epoch) }
    }

    /// The error of the first partition.
    pub fn commit(&mut self, request: OffsetCommitRequest) -> ErrorCode {
        self.call(request).topics[0].partitions[0].error_code
    }

    pub fn offsets(&mut self) -> Vec<(String, i32, i64)> {
        let response = self.call(fetch_all());
        assert_eq!(response.error_code, ErrorCode::NONE);
        let all = response.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |one| (topic, one)));
        all.map(|(topic, one)| (topic.name.clone(), one.partition_index, one.committed_offset)).collect()
    }

    /// Type and state, such as `classic Stable`, or nothing if there is no group.
    pub fn state(&mut self) -> String {
        let groups = self.call(ListGroupsRequest::default()).groups;
        let found = groups.iter().find(|group| group.group_id == "g");
        found.map(|group| format!("{} {}", group.group_type, group.group_state)).unwrap_or_default()
    }

    pub fn describe(&mut self) -> describe_groups::DescribedGroup {
        self.call(DescribeGroup { group_id: "g".into() })
    }

    pub fn describe_consumers(&mut self) -> consumer_group_describe::DescribedGroup {
        self.call(DescribeConsumerGroup { group_id: "g".into() })
    }
}
