use taffrail_log::ReadError;
use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsResponse,
    ListOffsetsTopicResponse,
};

use super::admin::repeated;
use super::guard::{TOPIC_DENIED, amend};
use super::lookup::{Isolation, led};
use super::{Call, Guard, Screened, Serve};
use crate::replica::Hosted;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const FIRST_OFFSET_NOT_AVAILABLE_VERSION: i16 = 5;

async fn look_up(
    hosted: &Hosted,
    topic: &str,
    asked: &ListOffsetsPartition,
    version: i16,
    isolation: Isolation,
) -> Result<ListOffsetsPartitionResponse, ErrorCode> {
    let (view, position) = led(hosted, topic, asked.partition_index, asked.current_leader_epoch)?;
    let at = |offset, leader_epoch| ListOffsetsPartitionResponse { offset, leader_epoch, ..Default::default() };
    let (timestamp, end_offset) = (asked.timestamp, isolation.end_offset(position));
    match (timestamp, version) {
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => {
            let epochs = view.reader.epochs();
            let first = epochs.iter().rfind(|run| run.start_offset <= position.start_offset).or(epochs.first());
            Ok(at(position.start_offset, first.map_or(position.leader_epoch, |run| run.epoch)))
        }
        (LATEST_TIERED, 9..) => Ok(at(-1, -1)),
        // A new leader's high watermark may be below what clients have seen already (rule 21).
        (LATEST.., _) | (MAX_TIMESTAMP, 7..) if !position.is_current() => Err(match version {
            FIRST_OFFSET_NOT_AVAILABLE_VERSION.. => ErrorCode::OFFSET_NOT_AVAILABLE,
            _ => ErrorCode::LEADER_NOT_AVAILABLE,
        }),
        (LATEST, _) => Ok(at(end_offset, position.leader_epoch)),
        (0.., _) | (MAX_TIMESTAMP, 7..) => {
            let reader = view.reader.clone();
            let search = move || match timestamp {
                MAX_TIMESTAMP => reader.max_timestamp(end_offset),
                _ => reader.offset_for_time(timestamp, end_offset),
            };
            let found = tokio::task::spawn_blocking(search).await.map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR)?;
            let found = found.map_err(|error| {
                if matches!(error, ReadError::Deleted) {
                    return ErrorCode::NOT_LEADER_OR_FOLLOWER;
                }
                tracing::error!(topic, partition = asked.partition_index, %error, "cannot search by time");
                ErrorCode::KAFKA_STORAGE_ERROR
            })?;
            Ok(found.map_or(at(-1, -1), |found| ListOffsetsPartitionResponse {
                timestamp: found.timestamp_ms,
                ..at(found.offset, found.leader_epoch)
            }))
        }
        _ => Err(ErrorCode::UNSUPPORTED_VERSION),
    }
}

impl Serve for ListOffsetsRequest {
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<ListOffsetsResponse> {
        amend(|response: &mut ListOffsetsResponse, guard| {
            let denied =
                response.topics.iter_mut().filter(|topic| guard.denies_topic(Operation::Describe, &topic.name));
            for found in denied.flat_map(|topic| &mut topic.partitions) {
                *found = ListOffsetsPartitionResponse {
                    partition_index: found.partition_index,
                    error_code: TOPIC_DENIED,
                    ..Default::default()
                };
            }
        })
    }

    async fn serve(self, call: Call) -> ListOffsetsResponse {
        let hosted = call.broker().hosted();
        let keys = self.topics.iter().flat_map(|t| t.partitions.iter().map(|p| (&t.name, p.partition_index)));
        let mut repeated = repeated(keys).into_iter();
        let mut response = ListOffsetsResponse::default();
        for topic in self.topics {
            let mut partitions = Vec::with_capacity(topic.partitions.len());
            for asked in &topic.partitions {
                let found = match repeated.next() {
                    Some(true) => Err(ErrorCode::INVALID_REQUEST),
                    _ => {
                        look_up(&hosted, &topic.name, asked, call.version(), Isolation::of(self.isolation_level)).await
                    }
                };
                let answer = found
                    .unwrap_or_else(|error_code| ListOffsetsPartitionResponse { error_code, ..Default::default() });
                partitions.push(ListOffsetsPartitionResponse { partition_index: asked.partition_index, ..answer });
            }
            response.topics.push(ListOffsetsTopicResponse { name: topic.name, partitions });
        }
        response
    }
}
