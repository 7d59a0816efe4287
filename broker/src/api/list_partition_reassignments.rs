use std::collections::BTreeSet;

use taffrail_access::Resource;
use taffrail_metadata::Operation;
use taffrail_protocol::messages::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, OngoingPartitionReassignment,
    OngoingTopicReassignment,
};

use super::{Call, Guard, Screened, Serve};

impl Serve for ListPartitionReassignmentsRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<ListPartitionReassignmentsResponse> {
        guard.require(Operation::Describe, Resource::Cluster, |error_code| ListPartitionReassignmentsResponse {
            error_code,
            ..Default::default()
        })
    }

    async fn serve(self, call: Call) -> ListPartitionReassignmentsResponse {
        let image = &call.broker().hosted().image;
        let asked: Option<BTreeSet<(&String, i32)>> = (self.topics.as_ref())
            .map(|topics| topics.iter().flat_map(|t| t.partition_indexes.iter().map(|i| (&t.name, *i))).collect());
        let topics = image.topics.values().map(|topic| {
            let partitions = topic.partitions_by_id().filter_map(|(id, partition)| {
                let wanted = asked.as_ref().is_none_or(|asked| asked.contains(&(&topic.name, id.index)));
                partition.reassignment.as_ref().filter(|_| wanted).map(|moving| OngoingPartitionReassignment {
                    partition_index: id.index,
                    replicas: partition.replicas.to_vec(),
                    adding_replicas: moving.adding().collect(),
                    removing_replicas: partition.removing().collect(),
                })
            });
            OngoingTopicReassignment { name: topic.name.clone(), partitions: partitions.collect() }
        });
        let topics = topics.filter(|topic| !topic.partitions.is_empty()).collect();
        ListPartitionReassignmentsResponse { error_message: None, topics, ..Default::default() }
    }
}
