use taffrail_access::Resource;
use taffrail_group::FetchStableOffsets;
use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
    OffsetFetchResponse, OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};

use super::groups::once_each;
use super::guard::TOPIC_DENIED;
use super::{Call, Guard, Screened, Serve};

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

async fn fetch(
    call: &Call,
    groups: Vec<OffsetFetchRequestGroup>,
    require_stable: bool,
) -> Vec<OffsetFetchResponseGroup> {
    let asks_for_all: Vec<bool> = groups.iter().map(|group| group.topics.is_none()).collect();
    let mut groups = match require_stable {
        true => call.ask_coordinators(groups.into_iter().map(FetchStableOffsets).collect()).await,
        false => call.ask_coordinators(groups).await,
    };
    let Some(guard) = &call.guard else { return groups };
    for (group, asked_for_all) in groups.iter_mut().zip(asks_for_all) {
        if let Err(error_code) = guard.check(Operation::Describe, Resource::Group(&group.group_id)) {
            (group.error_code, group.topics) = (error_code, Vec::new());
        }
        group.topics.retain(|topic| !asked_for_all || guard.allows(Operation::Describe, Resource::Topic(&topic.name)));
        let denied = group.topics.iter_mut().filter(|topic| guard.denies_topic(Operation::Describe, &topic.name));
        for found in denied.flat_map(|topic| &mut topic.partitions) {
            (found.error_code, found.committed_offset, found.committed_leader_epoch) = (TOPIC_DENIED, -1, -1);
            found.metadata = Some(String::new());
        }
    }
    groups
}

impl Serve for OffsetFetchRequest {
    /// Each group is checked as it is fetched, in the one layout that all versions are turned into.
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<OffsetFetchResponse> {
        Screened::Pass
    }

    async fn serve(self, call: Call) -> OffsetFetchResponse {
        if call.version() >= FIRST_VERSION_WITH_SEVERAL_GROUPS {
            let groups = once_each(self.groups, |group| &group.group_id);
            let groups = fetch(&call, groups, self.require_stable).await;
            return OffsetFetchResponse { groups, ..Default::default() };
        }
        let wanted = |topic: &OffsetFetchRequestTopic| OffsetFetchRequestTopics {
            name: topic.name.clone(),
            partition_indexes: topic.partition_indexes.clone(),
        };
        let topics = self.topics.as_ref().map(|topics| topics.iter().map(wanted).collect());
        let request = OffsetFetchRequestGroup { group_id: self.group_id, topics, ..Default::default() };
        let group = fetch(&call, vec![request], self.require_stable).await.pop().unwrap_or_default();
        let topics = if group.error_code.is_err() && call.version() < FIRST_VERSION_WITH_GROUP_ERROR {
            self.topics.into_iter().flatten().map(|topic| failed(topic, group.error_code)).collect()
        } else {
            group.topics.into_iter().map(in_single_layout).collect()
        };
        OffsetFetchResponse { topics, error_code: group.error_code, ..Default::default() }
    }
}
