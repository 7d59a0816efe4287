//! A transactional producer that sends one request at a time, and a reader of committed records.

use std::collections::BTreeSet;

use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{BatchBuilder, Verdict};
use taffrail_protocol::messages::add_offsets_to_txn::AddOffsetsToTxnRequest;
use taffrail_protocol::messages::add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnTopic};
use taffrail_protocol::messages::describe_transactions::{DescribeTransactionsRequest, TransactionState};
use taffrail_protocol::messages::end_txn::EndTxnRequest;
use taffrail_protocol::messages::fetch::{FetchRequest, PartitionData};
use taffrail_protocol::messages::find_coordinator::FindCoordinatorRequest;
use taffrail_protocol::messages::init_producer_id::InitProducerIdRequest;
use taffrail_protocol::messages::list_offsets::ListOffsetsRequest;
use taffrail_protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use taffrail_protocol::messages::produce::ProduceRequest;
use taffrail_protocol::messages::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};

use super::*;

pub const GROUP: &str = "g";
/// Small internal topics start quickly.
pub const ONE_COORDINATOR: [&str; 2] = ["transaction.state.log.num.partitions=1", "offsets.topic.num.partitions=1"];

/// The newest versions of Produce, EndTxn and TxnOffsetCommit in each generation of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation {
    pub produce: i16,
    pub end: i16,
    pub commit: i16,
}

pub const V1: Generation = Generation { produce: 11, end: 4, commit: 4 };
pub const V2: Generation = Generation { produce: 13, end: 5, commit: 5 };

/// It writes to the first partition of one topic. A clone is a producer whose requests come late.
#[derive(Clone, Debug)]
pub struct Producer {
    pub name: String,
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
    pub generation: Generation,
}

/// Tries again as a client would, and returns the first definite error or `NONE`.
#[track_caller]
pub fn settled(mut attempt: impl FnMut() -> ErrorCode) -> ErrorCode {
    eventually("there is a definite answer", || Some(attempt()).filter(|error| !error.is_retriable()))
}

pub fn init_request(name: &str, timeout_ms: i32) -> InitProducerIdRequest {
    InitProducerIdRequest {
        transactional_id: Some(name.into()),
        transaction_timeout_ms: timeout_ms,
        ..Default::default()
    }
}

impl Producer {
    /// `client` must be connected to the coordinator.
    #[track_caller]
    pub fn start(client: &mut Client, name: &str, generation: Generation, timeout_ms: i32) -> Self {
        client.coordinator(1, name);
        let attempt = || Some(client.ask(&init_request(name, timeout_ms))).filter(|got| !got.error_code.is_retriable());
        let got = eventually("the coordinator is ready", attempt);
        assert_eq!(got.error_code, ErrorCode::NONE);
        Self { name: name.into(), id: got.producer_id, epoch: got.producer_epoch, sequence: 0, generation }
    }

    pub fn add_request(&self, topic: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.name.clone(),
            v3_and_below_producer_id: self.id,
            v3_and_below_producer_epoch: self.epoch,
            v3_and_below_topics: vec![AddPartitionsToTxnTopic { name: topic.into(), partitions: partitions.into() }],
            ..Default::default()
        }
    }

    pub fn add_offsets_request(&self) -> AddOffsetsToTxnRequest {
        let (transactional_id, group_id) = (self.name.clone(), GROUP.into());
        AddOffsetsToTxnRequest { transactional_id, producer_id: self.id, producer_epoch: self.epoch, group_id }
    }

    pub fn produce_request(&self, topic: &Topic, value: &str) -> ProduceRequest {
        let batch =
            fill(BatchBuilder::default().producer(self.id, self.epoch, self.sequence).transactional(), &[value]);
        ProduceRequest { transactional_id: Some(self.name.clone()), ..produce_request(topic, [(0, batch)]) }
    }

    pub fn commit_request(&self, topic: &Topic, committed_offset: i64) -> TxnOffsetCommitRequest {
        let partitions = vec![TxnOffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        TxnOffsetCommitRequest {
            transactional_id: self.name.clone(),
            group_id: GROUP.into(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            topics: vec![TxnOffsetCommitRequestTopic { name: topic.name.clone(), partitions }],
            ..Default::default()
        }
    }

    pub fn end_request(&self, verdict: Verdict) -> EndTxnRequest {
        let (transactional_id, committed) = (self.name.clone(), verdict == Verdict::Commit);
        EndTxnRequest { transactional_id, producer_id: self.id, producer_epoch: self.epoch, committed }
    }

    /// Does nothing in the second generation, like its clients.
    #[track_caller]
    pub fn add(&self, coordinator: &mut Client, topic: &Topic) -> ErrorCode {
        let request = self.add_request(&topic.name, &[0]);
        let mut ask = || {
            coordinator.ask_at(3, &request).results_by_topic_v3_and_below[0].results_by_partition[0]
                .partition_error_code
        };
        if self.generation == V2 { ErrorCode::NONE } else { settled(&mut ask) }
    }

    #[track_caller]
    pub fn add_offsets(&self, coordinator: &mut Client) -> ErrorCode {
        if self.generation == V2 {
            ErrorCode::NONE
        } else {
            settled(|| coordinator.ask(&self.add_offsets_request()).error_code)
        }
    }

    #[track_caller]
    pub fn write(&mut self, leader: &mut Client, topic: &Topic, value: &str) -> ErrorCode {
        let request = self.produce_request(topic, value);
        let error = settled(|| outcomes(&leader.ask_at(self.generation.produce, &request))[0].0);
        self.sequence += i32::from(error.is_ok());
        error
    }

    #[track_caller]
    pub fn commit_offset(&self, group_coordinator: &mut Client, topic: &Topic, offset: i64) -> ErrorCode {
        let request = self.commit_request(topic, offset);
        settled(|| group_coordinator.ask_at(self.generation.commit, &request).topics[0].partitions[0].error_code)
    }

    #[track_caller]
    pub fn end(&mut self, coordinator: &mut Client, verdict: Verdict) -> ErrorCode {
        settled(|| {
            let got = coordinator.ask_at(self.generation.end, &self.end_request(verdict));
            if got.producer_id >= 0 {
                (self.id, self.epoch, self.sequence) = (got.producer_id, got.producer_epoch, 0);
            }
            got.error_code
        })
    }

    /// Adds the partition and writes to it, on a lone broker.
    #[track_caller]
    pub fn put(&mut self, client: &mut Client, topic: &Topic, value: &str) {
        assert_eq!((self.add(client, topic), self.write(client, topic, value)), (ErrorCode::NONE, ErrorCode::NONE));
    }

    /// A whole transaction of one record, on a lone broker.
    #[track_caller]
    pub fn transact(&mut self, client: &mut Client, topic: &Topic, value: &str, verdict: Verdict) {
        self.put(client, topic, value);
        assert_eq!(self.end(client, verdict), ErrorCode::NONE);
    }
}

pub fn committed_fetch(topic: &Topic, offset: i64) -> FetchRequest {
    FetchRequest { isolation_level: 1, ..fetch_request(topic, &[(0, offset)]) }
}

/// What a consumer makes of an answer.
pub fn committed_values(data: &PartitionData) -> Vec<String> {
    assert_eq!(data.error_code, ErrorCode::NONE);
    let (mut aborted, mut hidden, mut values) =
        (data.aborted_transactions.iter().flatten().peekable(), BTreeSet::new(), Vec::new());
    for batch in batches_of(data) {
        while let Some(begun) = aborted.next_if(|next| next.first_offset <= batch.header.last_offset()) {
            hidden.insert(begun.producer_id);
        }
        if batch.header.is_control() {
            hidden.remove(&batch.header.producer_id());
        } else if !hidden.contains(&batch.header.producer_id()) {
            let records = batch.records(usize::MAX).unwrap();
            values
                .extend(records.iter().map(|record| String::from_utf8(record.unwrap().value.unwrap().into()).unwrap()));
        }
    }
    values
}

impl Client {
    /// Waits until there is one.
    pub fn coordinator(&mut self, key_type: i8, key: &str) -> i32 {
        let request = FindCoordinatorRequest { key_type, coordinator_keys: vec![key.into()], ..Default::default() };
        eventually("there is a coordinator", || Some(self.ask(&request).coordinators[0].node_id).filter(|id| *id >= 0))
    }

    pub fn stable_offset(&mut self, topic: &Topic) -> i64 {
        let request = ListOffsetsRequest { isolation_level: 1, ..offsets_request(topic, LATEST) };
        eventually("the leader is ready", || {
            Some(self.ask(&request).topics[0].partitions[0].offset).filter(|offset| *offset >= 0)
        })
    }

    /// Waits until no transaction is open.
    pub fn read_committed(&mut self, topic: &Topic, offset: i64) -> Vec<String> {
        wait_until("every transaction has ended", || self.stable_offset(topic) == self.end_offset(topic));
        committed_values(&only(self.ask(&committed_fetch(topic, offset))))
    }

    pub fn describe_transaction(&mut self, name: &str) -> TransactionState {
        let request = DescribeTransactionsRequest { transactional_ids: vec![name.into()] };
        let attempt =
            || Some(self.ask(&request).transaction_states.remove(0)).filter(|got| !got.error_code.is_retriable());
        eventually("the coordinator is ready", attempt)
    }

    pub fn await_state(&mut self, name: &str, state: &str) {
        wait_until(state, || self.describe_transaction(name).transaction_state == state);
    }

    /// Of [`GROUP`], with `require_stable`.
    pub fn stable_group_offset(&mut self, topic: &Topic) -> Result<i64, ErrorCode> {
        let topics = Some(vec![OffsetFetchRequestTopic { name: topic.name.clone(), partition_indexes: vec![0] }]);
        let request = OffsetFetchRequest { group_id: GROUP.into(), topics, require_stable: true, ..Default::default() };
        let got =
            eventually("the group is loaded", || Some(self.ask_at(7, &request)).filter(|got| got.error_code.is_ok()));
        let found = &got.topics[0].partitions[0];
        if found.error_code.is_ok() { Ok(found.committed_offset) } else { Err(found.error_code) }
    }

    pub fn await_group_offset(&mut self, topic: &Topic) -> i64 {
        eventually("the offset is stable", || self.stable_group_offset(topic).ok())
    }
}
