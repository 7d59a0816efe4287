//! The requests that most tests need.

use bytes::Bytes;
use taffrail_protocol::batch::{Batch, BatchBuilder, Compression};
use taffrail_protocol::messages::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use taffrail_protocol::messages::delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use taffrail_protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use taffrail_protocol::messages::describe_log_dirs::DescribeLogDirsRequest;
use taffrail_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, PartitionData};
use taffrail_protocol::messages::init_producer_id::InitProducerIdRequest;
use taffrail_protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsTopic,
};
use taffrail_protocol::messages::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponsePartition,
};
use taffrail_protocol::messages::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use taffrail_protocol::messages::produce::{PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData};
use taffrail_protocol::{ErrorCode, RecordSet};
use uuid::Uuid;

use super::{Client, DEADLINE_MS, eventually, wait_until};

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;
/// A fetch with this wait that is not woken fails its test.
pub const FOREVER_MS: i32 = i32::MAX;

/// Requests carry both, and each version sends the one that it has a field for.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

impl Topic {
    pub fn unknown(name: &str) -> Self {
        Self { name: name.to_owned(), id: Uuid::new_v4() }
    }
}

pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

pub fn fill(mut builder: BatchBuilder, values: &[&str]) -> Bytes {
    values.iter().for_each(|value| builder.push(now_ms(), None, Some(value.as_bytes()), &[]));
    builder.build().to_bytes()
}

pub fn batch(values: &[&str]) -> Bytes {
    fill(BatchBuilder::default(), values)
}

/// A batch of one record, whose value has this size.
pub fn sized_batch(value_bytes: usize) -> Bytes {
    batch(&[&"x".repeat(value_bytes)])
}

pub fn idempotent(producer_id: i64, epoch: i16, sequence: i32, values: &[&str]) -> Bytes {
    fill(BatchBuilder::new(Compression::None).producer(producer_id, epoch, sequence), values)
}

pub fn produce_request(topic: &Topic, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let data = |(index, batch): (i32, Bytes)| PartitionProduceData { index, records: Some(batch.into()) };
    let partition_data = batches.into_iter().map(data).collect();
    let topic_data = vec![TopicProduceData { name: topic.name.clone(), topic_id: topic.id, partition_data }];
    ProduceRequest { transactional_id: None, acks: -1, timeout_ms: DEADLINE_MS, topic_data }
}

/// Each partition's error and base offset.
pub fn outcomes(response: &ProduceResponse) -> Vec<(ErrorCode, i64)> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    partitions.map(|partition| (partition.error_code, partition.base_offset)).collect()
}

/// A fetch of `(partition, offset)` that does not wait.
pub fn fetch_request(topic: &Topic, from: &[(i32, i64)]) -> FetchRequest {
    let asked = |&(partition, fetch_offset): &(i32, i64)| FetchPartition {
        partition,
        fetch_offset,
        partition_max_bytes: i32::MAX,
        ..Default::default()
    };
    let partitions = from.iter().map(asked).collect();
    let topics = vec![FetchTopic { topic: topic.name.clone(), topic_id: topic.id, partitions }];
    FetchRequest { topics, min_bytes: 1, ..Default::default() }
}

pub fn parked_fetch(topic: &Topic, offset: i64) -> FetchRequest {
    FetchRequest { max_wait_ms: FOREVER_MS, ..fetch_request(topic, &[(0, offset)]) }
}

pub fn partitions_of(response: FetchResponse) -> Vec<PartitionData> {
    assert_eq!(response.error_code, ErrorCode::NONE);
    response.responses.into_iter().flat_map(|topic| topic.partitions).collect()
}

#[track_caller]
pub fn only(response: FetchResponse) -> PartitionData {
    let [partition] = partitions_of(response).try_into().unwrap();
    partition
}

pub fn records_of(data: &PartitionData) -> Bytes {
    data.records.clone().and_then(RecordSet::into_bytes).expect("records are never null")
}

pub fn batches_of(data: &PartitionData) -> Vec<Batch> {
    Batch::split(records_of(data)).map(Result::unwrap).inspect(|batch| batch.verify_crc().unwrap()).collect()
}

#[track_caller]
pub fn values_of(data: &PartitionData) -> Vec<String> {
    assert_eq!(data.error_code, ErrorCode::NONE);
    let values = |batch: &Batch| -> Vec<String> {
        let records = batch.records(usize::MAX).unwrap();
        records.iter().map(|record| String::from_utf8(record.unwrap().value.unwrap().to_vec()).unwrap()).collect()
    };
    batches_of(data).iter().flat_map(values).collect()
}

pub fn metadata_request(names: &[&str]) -> MetadataRequest {
    let topics = names.iter().map(|name| MetadataRequestTopic { name: Some(name.to_string()), ..Default::default() });
    MetadataRequest { topics: Some(topics.collect()), allow_auto_topic_creation: false, ..Default::default() }
}

pub fn new_topic(name: &str, num_partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    let config = |&(name, value): &(&str, &str)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) };
    let configs = configs.iter().map(config).collect();
    CreatableTopic { name: name.into(), num_partitions, replication_factor: -1, assignments: Vec::new(), configs }
}

pub fn create_request(topics: impl IntoIterator<Item = CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest { topics: topics.into_iter().collect(), ..Default::default() }
}

pub fn delete_request(name: &str) -> DeleteTopicsRequest {
    let topics = vec![DeleteTopicState { name: Some(name.into()), ..Default::default() }];
    DeleteTopicsRequest { topics, topic_names: vec![name.into()], timeout_ms: DEADLINE_MS }
}

pub fn trim_request(topic: &Topic, offset: i64) -> DeleteRecordsRequest {
    let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset }];
    let topics = vec![DeleteRecordsTopic { name: topic.name.clone(), partitions }];
    DeleteRecordsRequest { topics, timeout_ms: DEADLINE_MS }
}

pub fn offsets_request(topic: &Topic, timestamp: i64) -> ListOffsetsRequest {
    let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
    let topics = vec![ListOffsetsTopic { name: topic.name.clone(), partitions }];
    ListOffsetsRequest { replica_id: -1, topics, ..Default::default() }
}

pub fn epoch_request(topic: &Topic, leader_epoch: i32, current_leader_epoch: i32) -> OffsetForLeaderEpochRequest {
    let partitions = vec![OffsetForLeaderPartition { partition: 0, current_leader_epoch, leader_epoch }];
    let topics = vec![OffsetForLeaderTopic { topic: topic.name.clone(), partitions }];
    OffsetForLeaderEpochRequest { replica_id: -1, topics }
}

/// Where no partition is named, these mean the first.
impl Client {
    pub fn metadata(&mut self, names: &[&str]) -> MetadataResponse {
        self.ask(&metadata_request(names))
    }

    pub fn topic_names(&mut self) -> Vec<String> {
        let all = self.ask(&MetadataRequest { topics: None, ..Default::default() });
        all.topics.into_iter().filter_map(|topic| topic.name).collect()
    }

    pub fn partition(&mut self, topic: &Topic) -> MetadataResponsePartition {
        self.metadata(&[&topic.name]).topics.remove(0).partitions.remove(0)
    }

    #[track_caller]
    fn create_one(&mut self, topic: CreatableTopic) -> Topic {
        let result = self.ask(&create_request([topic])).topics.remove(0);
        assert_eq!((result.error_code, result.error_message), (ErrorCode::NONE, None));
        Topic { name: result.name, id: result.topic_id }
    }

    #[track_caller]
    pub fn create(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        self.create_one(new_topic(name, partitions, configs))
    }

    #[track_caller]
    pub fn create_assigned(&mut self, name: &str, replicas: &[i32]) -> Topic {
        let assignments = vec![CreatableReplicaAssignment { partition_index: 0, broker_ids: replicas.to_vec() }];
        self.create_one(CreatableTopic { assignments, ..new_topic(name, -1, &[]) })
    }

    #[track_caller]
    pub fn try_produce(&mut self, topic: &Topic, batch: Bytes) -> (ErrorCode, i64) {
        outcomes(&self.ask(&produce_request(topic, [(0, batch)])))[0]
    }

    /// Returns the base offset.
    #[track_caller]
    pub fn produce(&mut self, topic: &Topic, batch: Bytes) -> i64 {
        let (error, base_offset) = self.try_produce(topic, batch);
        assert_eq!(error, ErrorCode::NONE);
        base_offset
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &Topic, offset: i64) -> PartitionData {
        only(self.ask(&fetch_request(topic, &[(0, offset)])))
    }

    pub fn list_offset(&mut self, topic: &Topic, timestamp: i64) -> ListOffsetsPartitionResponse {
        self.ask(&offsets_request(topic, timestamp)).topics.remove(0).partitions.remove(0)
    }

    /// Waits until this broker leads the partition and knows its high watermark.
    #[track_caller]
    pub fn end_offset(&mut self, topic: &Topic) -> i64 {
        let known = |found: &ListOffsetsPartitionResponse| found.error_code == ErrorCode::NONE;
        eventually("the leader is ready", || Some(self.list_offset(topic, LATEST)).filter(known)).offset
    }

    /// Returns once a lone broker has done a round of expiring things, as retention on a topic of its own shows.
    pub fn await_housekeeping(&mut self) {
        let witness = self.create("witness", 1, &[("retention.ms", "1")]);
        self.produce(&witness, batch(&["x"]));
        wait_until("retention has run", || self.list_offset(&witness, EARLIEST).offset == 1);
    }

    /// The size of the broker's only partition, committed or not.
    pub fn log_bytes(&mut self) -> i64 {
        self.ask(&DescribeLogDirsRequest { topics: None }).results[0].topics[0].partitions[0].partition_size
    }

    pub fn producer_id(&mut self) -> i64 {
        let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
        eventually("there is a producer id", || Some(self.ask(&request).producer_id).filter(|id| *id >= 0))
    }
}
