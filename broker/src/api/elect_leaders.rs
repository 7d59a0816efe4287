use std::sync::Arc;

use taffrail_access::Resource;
use taffrail_metadata::{Image, Operation, proposals};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::elect_leaders::{
    ElectLeadersRequest, ElectLeadersResponse, PartitionResult, ReplicaElectionResult, TopicPartitions,
};

use super::admin::{Mode, change_each, error_of, partition_id, timeout};
use super::{Call, Guard, Screened, Serve};

fn every_partition(image: &Image) -> Vec<TopicPartitions> {
    let of = |topic: &Arc<taffrail_metadata::Topic>| TopicPartitions {
        topic: topic.name.clone(),
        partitions: (0..topic.partitions.len() as i32).collect(),
    };
    image.topics.values().map(of).collect()
}

impl Serve for ElectLeadersRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<ElectLeadersResponse> {
        guard.require(Operation::Alter, Resource::Cluster, |error_code| {
            let refuse = |topic: TopicPartitions| {
                let partitions = topic.partitions.into_iter().map(|partition_id| PartitionResult {
                    partition_id,
                    error_code,
                    error_message: None,
                });
                ReplicaElectionResult { topic: topic.topic, partition_result: partitions.collect() }
            };
            let replica_election_results = self.topic_partitions.take().into_iter().flatten().map(refuse).collect();
            ElectLeadersResponse { error_code, replica_election_results, ..Default::default() }
        })
    }

    async fn serve(self, call: Call) -> ElectLeadersResponse {
        let elect = match self.election_type {
            0 => proposals::elect_preferred,
            1 => proposals::elect_unclean,
            _ => return ElectLeadersResponse { error_code: ErrorCode::INVALID_REQUEST, ..Default::default() },
        };
        let for_all = self.topic_partitions.is_none();
        let topics = self.topic_partitions.unwrap_or_else(|| every_partition(&call.broker().hosted().image));
        let items = topics.iter().flat_map(|topic| {
            let name: Arc<str> = topic.topic.as_str().into();
            topic.partitions.iter().map(move |index| Ok((name.clone(), *index)))
        });
        let propose =
            move |image: &Image, (name, index): &(Arc<str>, i32)| elect(image, partition_id(image, name, *index)?);
        let timeout = timeout(self.timeout_ms);
        let mut results =
            change_each(call.broker(), items.collect(), Mode::Apply, timeout, propose, |_, _| ()).await.into_iter();
        let answers = topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().zip(&mut results).map(|(partition_id, result)| {
                let (error_code, error_message) = error_of(&result);
                PartitionResult { partition_id, error_code, error_message }
            });
            // Asked for all partitions, Kafka lists only those that needed an election.
            let listed = partitions.filter(|result| !for_all || result.error_code != ErrorCode::ELECTION_NOT_NEEDED);
            ReplicaElectionResult { topic: topic.topic, partition_result: listed.collect() }
        });
        ElectLeadersResponse { replica_election_results: answers.collect(), ..Default::default() }
    }
}
