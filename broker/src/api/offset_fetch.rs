use taffrail_group::FetchStableOffsets;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
    OffsetFetchResponse, OffsetFetchResponsePartition, OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};

use super::groups::once_each;
use super::{Call, Serve};

const FIRST_VERSION_WITH_GROUP_ERROR: i16 = 2;
const FIRST_VERSION_WITH_SEVERAL_GROUPS: i16 = 8;

fn in_single_layout(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| OffsetFetchResponsePartition {
        partition_index: partition.partition_index,
        committed_offset: partition.committed_offset,
        committed_leader_epoch: partition.committed_leader_epoch,
        metadata: partition.metadata,
        error_code: partition.error_code,
    });
    OffsetFetchResponseTopic { name: topic.name, partitions: partitions.collect() }
}

fn failed(topic: OffsetFetchRequestTopic, error_code: ErrorCode) -> OffsetFetchResponseTopic {
    let partitions = topic.partition_indexes.into_iter().map(|partition_index| OffsetFetchResponsePartition {
        partition_index,
        committed_offset: -1,
        error_code,
        ..Default::default()
    });
    OffsetFetchResponseTopic { name: topic.name, partitions: partitions.collect() }
}

impl Serve for OffsetFetchRequest {
    async fn serve(self, call: Call) -> OffsetFetchResponse {
        if call.version() >= FIRST_VERSION_WITH_SEVERAL_GROUPS {
            let groups = once_each(self.groups, |group| &group.group_id);
            let groups = match self.require_stable {
                true => call.ask_coordinators(groups.into_iter().map(FetchStableOffsets).collect()).await,
                false => call.ask_coordinators(groups).await,
            };
            return OffsetFetchResponse { groups, ..Default::default() };
        }
        let wanted = |topic: &OffsetFetchRequestTopic| OffsetFetchRequestTopics {
            name: topic.name.clone(),
            partition_indexes: topic.partition_indexes.clone(),
        };
        let topics = self.topics.as_ref().map(|topics| topics.iter().map(wanted).collect());
        let request = OffsetFetchRequestGroup { group_id: self.group_id, topics, ..Default::default() };
        let group = match self.require_stable {
            true => call.ask_coordinator(FetchStableOffsets(request)).await,
            false => call.ask_coordinator(request).await,
        };
        let topics = if group.error_code.is_err() && call.version() < FIRST_VERSION_WITH_GROUP_ERROR {
            self.topics.into_iter().flatten().map(|topic| failed(topic, group.error_code)).collect()
        } else {
            group.topics.into_iter().map(in_single_layout).collect()
        };
        OffsetFetchResponse { topics, error_code: group.error_code, ..Default::default() }
    }
}
