use std::collections::BTreeSet;

use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::describe_producers::{
    DescribeProducersRequest, DescribeProducersResponse, PartitionResponse, ProducerState, TopicResponse,
};

use super::guard::{TOPIC_DENIED, amend};
use super::lookup::partition_named;
use super::{Call, Guard, Screened, Serve};

async fn describe(call: &Call, topic: &str, index: i32) -> Result<Vec<ProducerState>, ErrorCode> {
    let hosted = call.broker().hosted();
    let id = partition_named(&hosted.image, topic, index)?;
    hosted.view(id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
    let producers = call.broker().engine.describe_producers(id).await.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
    let state = producers.into_iter().map(|producer| ProducerState {
        producer_id: producer.producer_id,
        producer_epoch: producer.epoch.into(),
        last_sequence: producer.last_sequence,
        last_timestamp: producer.last_timestamp_ms,
        coordinator_epoch: producer.coordinator_epoch,
        current_txn_start_offset: producer.transaction.map_or(-1, |open| open.first_offset),
    });
    Ok(state.collect())
}

impl Serve for DescribeProducersRequest {
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<DescribeProducersResponse> {
        amend(|response: &mut DescribeProducersResponse, guard| {
            let denied = response.topics.iter_mut().filter(|topic| guard.denies_topic(Operation::Read, &topic.name));
            for found in denied.flat_map(|topic| &mut topic.partitions) {
                (found.error_code, found.active_producers) = (TOPIC_DENIED, Vec::new());
            }
        })
    }

    async fn serve(self, call: Call) -> DescribeProducersResponse {
        let (mut response, mut seen) = (DescribeProducersResponse::default(), BTreeSet::new());
        for topic in &self.topics {
            let mut partitions = Vec::new();
            for &partition_index in topic.partition_indexes.iter().filter(|index| seen.insert((&topic.name, **index))) {
                let found = describe(&call, &topic.name, partition_index).await;
                let error_code = found.as_ref().err().copied().unwrap_or_default();
                let active_producers = found.unwrap_or_default();
                partitions.push(PartitionResponse {
                    partition_index,
                    error_code,
                    error_message: None,
                    active_producers,
                });
            }
            response.topics.push(TopicResponse { name: topic.name.clone(), partitions });
        }
        response
    }
}
