use std::sync::Arc;

use taffrail_access::Resource;
use taffrail_metadata::{BrokerList, Image, Operation, Reason, proposals};
use taffrail_protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, ReassignablePartitionResponse,
    ReassignableTopicResponse,
};

use super::admin::{Mode, change_each, error_of, partition_id, timeout};
use super::{Call, Guard, Screened, Serve};

struct Move {
    topic: Arc<str>,
    index: i32,
    /// `None` cancels.
    target: Option<BrokerList>,
}

impl Serve for AlterPartitionReassignmentsRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<AlterPartitionReassignmentsResponse> {
        guard.require(Operation::Alter, Resource::Cluster, |error_code| AlterPartitionReassignmentsResponse {
            error_code,
            ..Default::default()
        })
    }

    async fn serve(self, call: Call) -> AlterPartitionReassignmentsResponse {
        let items = self.topics.iter().flat_map(|topic| {
            let name: Arc<str> = topic.name.as_str().into();
            topic.partitions.iter().map(move |asked| {
                let target = asked.replicas.as_deref().map(BrokerList::from);
                Ok(Move { topic: name.clone(), index: asked.partition_index, target })
            })
        });
        let allow_replication_factor_change = self.allow_replication_factor_change;
        let propose = move |image: &Image, asked: &Move| {
            let id = partition_id(image, &asked.topic, asked.index)?;
            let factor = image.partition(id).map(|partition| partition.replication_factor());
            if !allow_replication_factor_change && asked.target.as_ref().is_some_and(|t| Some(t.len()) != factor) {
                return Err(Reason::InvalidReplicationFactor.because("the move would change the replication factor"));
            }
            proposals::reassign(image, id, asked.target.as_ref())
        };
        let timeout = timeout(self.timeout_ms);
        let mut results =
            change_each(call.broker(), items.collect(), Mode::Apply, timeout, propose, |_, _| ()).await.into_iter();
        let responses = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
                let (error_code, error_message) = error_of(&result);
                ReassignablePartitionResponse { partition_index: asked.partition_index, error_code, error_message }
            });
            ReassignableTopicResponse { partitions: partitions.collect(), name: topic.name }
        });
        AlterPartitionReassignmentsResponse {
            allow_replication_factor_change,
            error_message: None,
            responses: responses.collect(),
            ..Default::default()
        }
    }
}
