use std::collections::BTreeSet;

use taffrail_access::Resource;
use taffrail_metadata::{Image, Operation, Partition, check_topic_name, is_internal_topic};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::describe_topic_partitions::{
    Cursor, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, DescribeTopicPartitionsResponsePartition,
    DescribeTopicPartitionsResponseTopic, TopicRequest,
};

use super::guard::{TOPIC_DENIED, amend};
use super::lookup::{TOPIC_OPERATIONS, offline_replicas};
use super::{Call, Guard, Screened, Serve};

/// Kafka's default for `max.request.partition.size.limit`.
const MAX_PARTITIONS_PER_PAGE: i32 = 2_000;

fn describe(image: &Image, partition_index: i32, partition: &Partition) -> DescribeTopicPartitionsResponsePartition {
    let last_known =
        partition.quorum.iter().filter(|id| !partition.isr.contains(id) && !partition.eligible.contains(id));
    DescribeTopicPartitionsResponsePartition {
        error_code: ErrorCode::NONE,
        partition_index,
        leader_id: partition.leader.unwrap_or(-1),
        leader_epoch: partition.leader_epoch,
        replica_nodes: partition.replicas.to_vec(),
        isr_nodes: partition.isr.to_vec(),
        eligible_leader_replicas: Some(partition.eligible.to_vec()),
        last_known_elr: Some(last_known.copied().collect()),
        offline_replicas: offline_replicas(image, partition),
    }
}

impl Serve for DescribeTopicPartitionsRequest {
    fn screen(&mut self, guard: &Guard, call: &Call) -> Screened<DescribeTopicPartitionsResponse> {
        if self.topics.is_empty() {
            // Named here, so that neither a page nor its cursor shows another.
            let hosted = call.broker().hosted();
            let from = self.cursor.as_ref().map(|cursor| &cursor.topic_name);
            let names = hosted
                .image
                .topic_ids
                .keys()
                .filter(|name| Some(*name) >= from && guard.allows(Operation::Describe, Resource::Topic(name)));
            self.topics = names.map(|name| TopicRequest { name: name.clone() }).collect();
            let Some(first) = self.topics.first() else { return Screened::Refuse(Default::default()) };
            self.cursor.take_if(|cursor| cursor.topic_name != first.name);
        }
        let denied = guard.take_denied(Operation::Describe, &mut self.topics, |topic| &topic.name).into_iter();
        let denied = denied.map(|topic| DescribeTopicPartitionsResponseTopic {
            error_code: TOPIC_DENIED,
            name: Some(topic.name),
            ..Default::default()
        });
        if self.topics.is_empty() {
            return Screened::Refuse(DescribeTopicPartitionsResponse {
                topics: denied.collect(),
                ..Default::default()
            });
        }
        amend(|response: &mut DescribeTopicPartitionsResponse, guard| {
            for topic in &mut response.topics {
                guard.narrow(
                    &mut topic.topic_authorized_operations,
                    Resource::Topic(topic.name.as_deref().unwrap_or_default()),
                );
            }
            response.topics.extend(denied);
        })
    }

    async fn serve(self, call: Call) -> DescribeTopicPartitionsResponse {
        let image = &call.broker().hosted().image;
        let names: BTreeSet<&String> = match self.topics.is_empty() {
            true => image.topic_ids.keys().collect(),
            false => self.topics.iter().map(|topic| &topic.name).collect(),
        };
        let bad_cursor = self.cursor.as_ref().is_some_and(|cursor| {
            cursor.partition_index < 0 || (!self.topics.is_empty() && !names.contains(&cursor.topic_name))
        });
        let cursor = self.cursor.filter(|_| !bad_cursor).unwrap_or_default();
        let mut room = self.response_partition_limit.clamp(1, MAX_PARTITIONS_PER_PAGE) as usize;
        let mut response = DescribeTopicPartitionsResponse::default();
        for name in names.into_iter().filter(|name| **name >= cursor.topic_name) {
            let mut answer = DescribeTopicPartitionsResponseTopic { name: Some(name.clone()), ..Default::default() };
            let Some(topic) = image.topic_named(name).filter(|_| !bad_cursor) else {
                answer.error_code = match check_topic_name(name) {
                    _ if bad_cursor => ErrorCode::INVALID_REQUEST,
                    Ok(()) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                    Err(_) => ErrorCode::INVALID_TOPIC_EXCEPTION,
                };
                response.topics.push(answer);
                continue;
            };
            let first = if *name == cursor.topic_name { cursor.partition_index as usize } else { 0 };
            let mut rest = topic.partitions_by_id().skip(first);
            if room > 0 {
                answer.partitions =
                    rest.by_ref().take(room).map(|(id, found)| describe(image, id.index, found)).collect();
                room -= answer.partitions.len();
                (answer.topic_id, answer.is_internal) = (topic.id, is_internal_topic(name));
                answer.topic_authorized_operations = TOPIC_OPERATIONS;
                response.topics.push(answer);
            }
            if let Some((next, _)) = rest.next() {
                response.next_cursor = Some(Cursor { topic_name: name.clone(), partition_index: next.index });
                break;
            }
        }
        response
    }
}
