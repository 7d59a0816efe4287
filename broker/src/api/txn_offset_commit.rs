use taffrail_access::Resource;
use taffrail_group::CommitInTransaction;
use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use taffrail_protocol::messages::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestTopic, TxnOffsetCommitResponse, TxnOffsetCommitResponsePartition,
    TxnOffsetCommitResponseTopic,
};
use taffrail_txn::Producer;

use super::guard::{TOPIC_DENIED, amend};
use super::{Call, Guard, Screened, Serve};
use crate::group;

const FIRST_ABORTABLE_VERSION: i16 = 4;
const FIRST_V2_VERSION: i16 = 5;

/// Has the transaction's coordinator vouch for the group's partition.
async fn enlist(request: &TxnOffsetCommitRequest, call: &Call) -> Result<(), ErrorCode> {
    let image = call.broker().hosted().image.clone();
    let partition = group::partition_of(&image, &request.group_id).ok_or(ErrorCode::NOT_COORDINATOR)?;
    let (claim, timeout_ms) =
        (call.claim(&request.transactional_id, FIRST_V2_VERSION), image.number("offsets.commit.timeout.ms"));
    let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
    match call.broker().engine.enlist(claim, producer, partition, timeout_ms as u64).await {
        ErrorCode::NONE => Ok(()),
        ErrorCode::NOT_LEADER_OR_FOLLOWER => Err(ErrorCode::NOT_COORDINATOR),
        error if error.is_retriable() => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE),
        error => Err(call.abortable_since(FIRST_ABORTABLE_VERSION, error)),
    }
}

fn as_plain(topic: TxnOffsetCommitRequestTopic) -> OffsetCommitRequestTopic {
    let partitions = topic.partitions.into_iter().map(|one| OffsetCommitRequestPartition {
        partition_index: one.partition_index,
        committed_offset: one.committed_offset,
        committed_leader_epoch: one.committed_leader_epoch,
        committed_metadata: one.committed_metadata,
        ..Default::default()
    });
    OffsetCommitRequestTopic { name: topic.name, partitions: partitions.collect() }
}

fn answer(name: String, errors: impl Iterator<Item = (i32, ErrorCode)>) -> TxnOffsetCommitResponseTopic {
    let partitions =
        errors.map(|(partition_index, error_code)| TxnOffsetCommitResponsePartition { partition_index, error_code });
    TxnOffsetCommitResponseTopic { name, partitions: partitions.collect() }
}

impl Serve for TxnOffsetCommitRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<TxnOffsetCommitResponse> {
        let refuse = |topic: TxnOffsetCommitRequestTopic, error| {
            answer(topic.name, topic.partitions.iter().map(|one| (one.partition_index, error)))
        };
        let id = guard.check(Operation::Write, Resource::TransactionalId(&self.transactional_id));
        if let Err(error) = id.and_then(|()| guard.check(Operation::Read, Resource::Group(&self.group_id))) {
            let topics = self.topics.drain(..).map(|topic| refuse(topic, error)).collect();
            return Screened::Refuse(TxnOffsetCommitResponse { topics, ..Default::default() });
        }
        let denied = guard.take_denied(Operation::Read, &mut self.topics, |topic| &topic.name);
        amend(move |response: &mut TxnOffsetCommitResponse, _| {
            response.topics.extend(denied.into_iter().map(|topic| refuse(topic, TOPIC_DENIED)))
        })
    }

    async fn serve(self, call: Call) -> TxnOffsetCommitResponse {
        if let Err(error) = enlist(&self, &call).await {
            let topics = self.topics.into_iter();
            let topics =
                topics.map(|topic| answer(topic.name, topic.partitions.iter().map(|one| (one.partition_index, error))));
            return TxnOffsetCommitResponse { topics: topics.collect(), ..Default::default() };
        }
        let offsets = OffsetCommitRequest {
            group_id: self.group_id,
            generation_id_or_member_epoch: self.generation_id,
            member_id: self.member_id,
            group_instance_id: self.group_instance_id,
            topics: self.topics.into_iter().map(as_plain).collect(),
            ..Default::default()
        };
        let commit =
            CommitInTransaction { producer_id: self.producer_id, producer_epoch: self.producer_epoch, offsets };
        let topics = call.ask_coordinator(commit).await.topics.into_iter();
        let topics = topics
            .map(|topic| answer(topic.name, topic.partitions.iter().map(|one| (one.partition_index, one.error_code))));
        TxnOffsetCommitResponse { topics: topics.collect(), ..Default::default() }
    }
}
