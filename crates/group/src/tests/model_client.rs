//! A consumer that follows one of the protocols, one request at a time.

use bytes::Bytes;
use taffrail_metadata::{Image, PartitionId};
use taffrail_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicPartitions,
};
use taffrail_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartition,
};
use taffrail_protocol::messages::heartbeat::HeartbeatRequest;
use taffrail_protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse};
use taffrail_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use taffrail_protocol::{ErrorCode as E, Message};

use super::harness::Harness;
use super::requests::*;
use crate::protocols::existing_partitions;
use crate::topics::{Partitions, by_known_topic, by_topic, partitions_of};
use crate::{Response, Ticket};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Eager,
    Cooperative,
    Consumer,
}

#[derive(Debug)]
enum Step {
    Join,
    Sync(Vec<SyncGroupRequestAssignment>),
    Heartbeat,
}

#[derive(Debug)]
pub struct Client {
    pub protocol: Protocol,
    pub instance_id: Option<String>,
    pub topics: Vec<String>,
    pub member_id: String,
    pub epoch: i32,
    pub owned: Partitions,
    pub ticket: Option<Ticket>,
    /// What it must let go of. It takes its time.
    pub revoking: Partitions,
    step: Step,
    must_report: bool,
    must_repeat_all: bool,
    /// For a classic leader: how many partitions existed when it assigned, and of which topics.
    assigned_for: Option<Vec<(String, usize)>>,
}

impl Client {
    pub fn new(protocol: Protocol, name: String, instance_id: Option<String>, topics: Vec<String>) -> Self {
        Self {
            protocol,
            instance_id,
            topics,
            member_id: if protocol == Protocol::Consumer { name } else { String::new() },
            epoch: 0,
            owned: Partitions::new(),
            ticket: None,
            revoking: Partitions::new(),
            step: Step::Join,
            must_report: true,
            must_repeat_all: true,
            assigned_for: None,
        }
    }

    pub fn subscribe(&mut self, topics: Vec<String>) {
        (self.topics, self.must_repeat_all, self.step) = (topics, true, Step::Join);
    }

    pub fn finish_revoking(&mut self) {
        if !self.revoking.is_empty() {
            self.owned = &self.owned - &std::mem::take(&mut self.revoking);
            (self.must_report, self.step) = (true, Step::Join);
        }
    }

    pub fn send_next(&mut self, h: &mut Harness) {
        if self.protocol == Protocol::Consumer {
            self.ticket = Some(h.send(self.consumer_heartbeat()));
            return;
        }
        if self.assigned_for.take_if(|topics| *topics != topic_sizes(&h.image)).is_some() {
            self.step = Step::Join;
        }
        let group_instance_id = self.instance_id.clone();
        self.ticket = Some(match &self.step {
            Step::Heartbeat => h.send(HeartbeatRequest { group_instance_id, ..heartbeat(&self.member_id, self.epoch) }),
            Step::Sync(assignments) => {
                let assignments = assignments.clone();
                h.send(SyncGroupRequest { group_instance_id, assignments, ..sync(&self.member_id, self.epoch, &[]) })
            }
            Step::Join => {
                self.finish_revoking();
                if self.protocol == Protocol::Eager {
                    self.owned.clear();
                }
                let (topics, owned_partitions) = (self.topics.clone(), named(&self.owned, &h.image));
                let metadata = ConsumerProtocolSubscription {
                    topics,
                    owned_partitions,
                    generation_id: self.epoch,
                    ..Default::default()
                };
                let protocols =
                    vec![JoinGroupRequestProtocol { name: "range".into(), metadata: metadata.encode_versioned(2) }];
                h.send(JoinGroupRequest { group_instance_id, protocols, ..join(&self.member_id) })
            }
        });
    }

    pub fn leave(&self, h: &mut Harness) {
        match (self.protocol, self.instance_id.clone()) {
            (Protocol::Consumer, None) => drop(h.send(beat(&self.member_id, -1))),
            (Protocol::Consumer, instance_id) => {
                h.send(ConsumerGroupHeartbeatRequest { instance_id, ..beat(&self.member_id, -2) });
            }
            (_, None) => drop(h.send(leave(&self.member_id))),
            (_, Some(_)) => {}
        }
    }

    pub fn lose_response(&mut self) {
        self.must_repeat_all = true;
        if matches!(self.step, Step::Sync(_)) {
            self.step = Step::Join;
        }
    }

    pub fn receive(&mut self, response: Response, image: &Image) {
        let error = match response {
            Response::ConsumerHeartbeat(response) => return self.receive_consumer_heartbeat(response),
            Response::Join(response) if response.error_code.is_ok() => return self.receive_generation(response, image),
            Response::Join(response) if response.error_code == E::MEMBER_ID_REQUIRED => {
                return self.member_id = response.member_id;
            }
            Response::Sync(response) if response.error_code.is_ok() => {
                let assignment = ConsumerProtocolAssignment::decode_versioned(response.assignment);
                self.take(existing_partitions(&assignment.unwrap_or_default().1.assigned_partitions, image));
                return self.step = Step::Heartbeat;
            }
            Response::Join(response) => response.error_code,
            Response::Sync(response) => response.error_code,
            Response::Heartbeat(response) => response.error_code,
            other => panic!("{other:?}"),
        };
        match error {
            E::NONE => return,
            E::NOT_COORDINATOR => return self.lose_response(),
            E::REBALANCE_IN_PROGRESS => {}
            E::ILLEGAL_GENERATION => self.owned.clear(),
            E::UNKNOWN_MEMBER_ID => {
                assert_eq!(self.epoch, 0, "a live member was removed: {self:?}");
                self.member_id.clear();
            }
            other => panic!("{other} for {self:?}"),
        }
        self.step = Step::Join;
    }

    fn take(&mut self, assigned: Partitions) {
        self.revoking = &self.owned - &assigned;
        self.must_report |= !assigned.is_subset(&self.owned);
        self.owned.extend(assigned);
    }

    fn consumer_heartbeat(&mut self) -> ConsumerGroupHeartbeatRequest {
        let mut request = beat(&self.member_id, self.epoch);
        if std::mem::take(&mut self.must_report) || self.must_repeat_all {
            let owned = by_topic(&self.owned).map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions });
            request.topic_partitions = Some(owned.collect());
        }
        if std::mem::take(&mut self.must_repeat_all) {
            (request.instance_id, request.rebalance_timeout_ms) = (self.instance_id.clone(), REBALANCE_MS as i32);
            // One topic goes by its name, and the rest by a regular expression.
            request.subscribed_topic_names = Some(self.topics.iter().take(1).cloned().collect());
            request.subscribed_topic_regex = Some(self.topics.get(1..).unwrap_or_default().join("|"));
        }
        request
    }

    fn receive_consumer_heartbeat(&mut self, response: ConsumerGroupHeartbeatResponse) {
        match response.error_code {
            E::NONE => self.epoch = response.member_epoch,
            E::NOT_COORDINATOR | E::UNRELEASED_INSTANCE_ID => return self.lose_response(),
            other => panic!("{other} for {self:?}"),
        }
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.iter();
            self.take(topics.flat_map(|topic| partitions_of(topic.topic_id, &topic.partitions)).collect());
        }
    }

    fn receive_generation(&mut self, response: JoinGroupResponse, image: &Image) {
        self.assigned_for = (response.leader == response.member_id).then(|| topic_sizes(image));
        // A leader that is told not to assign cannot know which topics the assignment was made for.
        if response.skip_assignment {
            self.assigned_for = Some(Vec::new());
        }
        self.step = Step::Sync(assign(&response, image));
        (self.member_id, self.epoch) = (response.member_id, response.generation_id);
    }
}

/// Deals out the partitions, but holds back any that another member still owns.
fn assign(response: &JoinGroupResponse, image: &Image) -> Vec<SyncGroupRequestAssignment> {
    let decode = |metadata: &Bytes| ConsumerProtocolSubscription::decode_versioned(metadata.clone()).unwrap().1;
    let subscriptions: Vec<_> = response.members.iter().map(|member| decode(&member.metadata)).collect();
    let owned: Vec<_> = subscriptions.iter().map(|one| existing_partitions(&one.owned_partitions, image)).collect();
    let mut targets = vec![Partitions::new(); subscriptions.len()];
    for topic in image.topics.values() {
        let takers: Vec<_> = (0..targets.len()).filter(|m| subscriptions[*m].topics.contains(&topic.name)).collect();
        for (index, taker) in (0..topic.partitions.len() as i32).zip(takers.iter().cycle()) {
            let partition = PartitionId { topic: topic.id, index };
            if !owned.iter().enumerate().any(|(member, owned)| member != *taker && owned.contains(&partition)) {
                targets[*taker].insert(partition);
            }
        }
    }
    let assignments = response.members.iter().zip(targets).map(|(member, target)| {
        let assignment = ConsumerProtocolAssignment { assigned_partitions: named(&target, image), user_data: None };
        SyncGroupRequestAssignment { member_id: member.member_id.clone(), assignment: assignment.encode_versioned(2) }
    });
    assignments.collect()
}

fn named(partitions: &Partitions, image: &Image) -> Vec<TopicPartition> {
    let topics = by_known_topic(partitions, image);
    topics.map(|(topic, partitions)| TopicPartition { topic: topic.name.clone(), partitions }).collect()
}

fn topic_sizes(image: &Image) -> Vec<(String, usize)> {
    image.topics.values().map(|topic| (topic.name.clone(), topic.partitions.len())).collect()
}
