use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::offset_for_leader_epoch::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, OffsetForLeaderPartition,
    OffsetForLeaderTopicResult,
};

use super::guard::{TOPIC_DENIED, amend};
use super::lookup::led;
use super::{Call, Guard, Screened, Serve};
use crate::replica::{Position, Serving, View};

/// The latest epoch up to `epoch` that the leader's log knows, and where it ends. `(-1, -1)` if there is none.
pub(super) fn end_of_epoch(view: &View, position: Position, epoch: i32) -> (i32, i64) {
    let Serving::Leader { epoch_start_offset } = position.serving else { return (-1, -1) };
    if epoch == position.leader_epoch {
        return (epoch, position.end_offset);
    }
    if !(0..position.leader_epoch).contains(&epoch) {
        return (-1, -1);
    }
    let epochs = view.reader.epochs();
    let (up_to, later) = epochs.split_at(epochs.partition_point(|run| run.epoch <= epoch));
    (up_to.last().map_or(epoch, |run| run.epoch), later.first().map_or(epoch_start_offset, |run| run.start_offset))
}

impl Serve for OffsetForLeaderEpochRequest {
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<OffsetForLeaderEpochResponse> {
        amend(|response: &mut OffsetForLeaderEpochResponse, guard| {
            let denied =
                response.topics.iter_mut().filter(|topic| guard.denies_topic(Operation::Describe, &topic.topic));
            for found in denied.flat_map(|topic| &mut topic.partitions) {
                *found = EpochEndOffset { partition: found.partition, error_code: TOPIC_DENIED, ..Default::default() };
            }
        })
    }

    async fn serve(self, call: Call) -> OffsetForLeaderEpochResponse {
        let hosted = call.broker().hosted();
        let answer = |topic: &str, asked: &OffsetForLeaderPartition| {
            let partition = asked.partition;
            match led(&hosted, topic, partition, asked.current_leader_epoch) {
                Ok((view, position)) => {
                    let (leader_epoch, end_offset) = end_of_epoch(view, position, asked.leader_epoch);
                    EpochEndOffset { error_code: ErrorCode::NONE, partition, leader_epoch, end_offset }
                }
                Err(error_code) => EpochEndOffset { error_code, partition, ..Default::default() },
            }
        };
        let topics = self.topics.into_iter().map(|asked| OffsetForLeaderTopicResult {
            partitions: asked.partitions.iter().map(|partition| answer(&asked.topic, partition)).collect(),
            topic: asked.topic,
        });
        OffsetForLeaderEpochResponse { topics: topics.collect(), ..Default::default() }
    }
}
