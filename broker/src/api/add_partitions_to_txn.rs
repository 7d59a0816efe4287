use std::ops::RangeInclusive;

use taffrail_access::Resource;
use taffrail_metadata::{Operation, is_internal_topic};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::add_partitions_to_txn::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    AddPartitionsToTxnTopicResult,
};
use taffrail_txn::{Action, Producer, Protocol};

use super::lookup::partition_named;
use super::{Call, Guard, Screened, Serve};

const FIRST_FENCED_VERSION: i16 = 2;

impl Serve for AddPartitionsToTxnRequest {
    /// Only Kafka's brokers send the later ones. Ours ask on their own sessions.
    const SERVED: RangeInclusive<i16> = 0..=3;

    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<AddPartitionsToTxnResponse> {
        let id = guard.check(Operation::Write, Resource::TransactionalId(&self.v3_and_below_transactional_id));
        let errors: Vec<_> = self
            .v3_and_below_topics
            .iter()
            .map(|topic| id.and_then(|()| guard.check(Operation::Write, Resource::Topic(&topic.name))).err())
            .collect();
        if id.is_ok() && errors.iter().all(Option::is_none) {
            return Screened::Pass;
        }
        let topics = self.v3_and_below_topics.drain(..).zip(errors).map(|(topic, error)| {
            let partition_error_code = error.unwrap_or(ErrorCode::OPERATION_NOT_ATTEMPTED);
            let results = topic
                .partitions
                .into_iter()
                .map(|partition_index| AddPartitionsToTxnPartitionResult { partition_index, partition_error_code });
            AddPartitionsToTxnTopicResult { name: topic.name, results_by_partition: results.collect() }
        });
        Screened::Refuse(AddPartitionsToTxnResponse {
            results_by_topic_v3_and_below: topics.collect(),
            ..Default::default()
        })
    }

    /// All partitions are added, or none.
    async fn serve(self, call: Call) -> AddPartitionsToTxnResponse {
        let image = call.broker().hosted().image.clone();
        let find = |topic: &str, index| match is_internal_topic(topic) {
            // Only AddOffsetsToTxn brings a marker to one.
            true => Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            false => partition_named(&image, topic, index),
        };
        let named = self
            .v3_and_below_topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|index| find(&topic.name, *index)));
        let error = match named.collect() {
            Ok(partitions) => {
                let producer = Producer { id: self.v3_and_below_producer_id, epoch: self.v3_and_below_producer_epoch };
                let action = Action::Add { producer, partitions, protocol: Protocol::V1 };
                let added = call.ask_transaction(&self.v3_and_below_transactional_id, action).await;
                call.fenced_since(FIRST_FENCED_VERSION, added.err().unwrap_or_default())
            }
            Err(_) => ErrorCode::OPERATION_NOT_ATTEMPTED,
        };
        let topics = self.v3_and_below_topics.iter().map(|topic| {
            let results = topic.partitions.iter().map(|&partition_index| AddPartitionsToTxnPartitionResult {
                partition_index,
                partition_error_code: find(&topic.name, partition_index).err().unwrap_or(error),
            });
            AddPartitionsToTxnTopicResult { name: topic.name.clone(), results_by_partition: results.collect() }
        });
        AddPartitionsToTxnResponse { results_by_topic_v3_and_below: topics.collect(), ..Default::default() }
    }
}
