use taffrail_metadata::{Operation, PartitionId, TopicId, is_internal_topic};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::delete_records::{
    DeleteRecordsPartitionResult, DeleteRecordsRequest, DeleteRecordsResponse, DeleteRecordsTopicResult,
};

use super::admin::timeout;
use super::guard::{TOPIC_DENIED, amend};
use super::{Call, Guard, Screened, Serve};
use crate::replica::Trim;

const HIGH_WATERMARK: i64 = -1;

impl Serve for DeleteRecordsRequest {
    const HOLDS_BACK_WRITES: bool = true;

    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<DeleteRecordsResponse> {
        let denied =
            guard.take_denied(Operation::Delete, &mut self.topics, |topic| &topic.name).into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| DeleteRecordsPartitionResult {
                    partition_index: asked.partition_index,
                    low_watermark: -1,
                    error_code: TOPIC_DENIED,
                });
                DeleteRecordsTopicResult { partitions: partitions.collect(), name: topic.name }
            });
        amend(|response: &mut DeleteRecordsResponse, _| response.topics.extend(denied))
    }

    async fn serve(self, call: Call) -> DeleteRecordsResponse {
        let image = call.broker().hosted().image.clone();
        let trims = self.topics.iter().flat_map(|topic| {
            let id = image.topic_ids.get(&topic.name).filter(|_| !is_internal_topic(&topic.name));
            let id = id.copied().unwrap_or(TopicId::nil());
            topic.partitions.iter().map(move |asked| Trim {
                partition: PartitionId { topic: id, index: asked.partition_index },
                offset: Some(asked.offset).filter(|offset| *offset != HIGH_WATERMARK),
            })
        });
        let timeout_ms = timeout(self.timeout_ms).as_millis() as u64;
        let mut outcomes = call.broker().engine.trim(trims.collect(), timeout_ms).await.into_iter();
        let topics = self.topics.into_iter().map(|topic| {
            let internal = is_internal_topic(&topic.name);
            let partitions =
                topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| DeleteRecordsPartitionResult {
                    partition_index: asked.partition_index,
                    low_watermark: outcome.log_start_offset,
                    error_code: if internal { ErrorCode::INVALID_TOPIC_EXCEPTION } else { outcome.error },
                });
            DeleteRecordsTopicResult { partitions: partitions.collect(), name: topic.name }
        });
        DeleteRecordsResponse { topics: topics.collect(), ..Default::default() }
    }
}
