//! A producer's dealings with its transaction coordinator, in the first generation of the protocol, as librdkafka's.

use anyhow::{Context, Result};
use taffrail_protocol::messages::add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnTopic};
use taffrail_protocol::messages::end_txn::EndTxnRequest;
use taffrail_protocol::messages::init_producer_id::InitProducerIdRequest;

use super::{Cluster, Connection, PATIENCE_MS, Topic, check, retry, unique_name};
use crate::payload::ProducerId;

const TRANSACTION_KEY: i8 = 1;

pub struct Transactions {
    pub id: String,
    pub producer: ProducerId,
    coordinator: Connection,
}

impl Transactions {
    pub fn init(cluster: &Cluster) -> Result<Self> {
        let id = unique_name();
        let request = InitProducerIdRequest {
            transactional_id: Some(id.clone()),
            transaction_timeout_ms: PATIENCE_MS,
            ..Default::default()
        };
        retry(|| {
            let mut coordinator = cluster.find_coordinator(TRANSACTION_KEY, &id)?;
            let response = coordinator.call(&request)?;
            check(response.error_code).context("cannot get a transactional producer id")?;
            let producer = ProducerId { id: response.producer_id, epoch: response.producer_epoch };
            Ok(Self { id: id.clone(), producer, coordinator })
        })
    }

    /// With all of the topic's partitions. It tries again, since Kafka refuses while the last one's markers are out.
    pub fn begin(&mut self, topic: &Topic) -> Result<()> {
        let partitions = topic.leaders.iter().flat_map(|leader| leader.partitions.iter().copied()).collect();
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.id.clone(),
            v3_and_below_producer_id: self.producer.id,
            v3_and_below_producer_epoch: self.producer.epoch,
            v3_and_below_topics: vec![AddPartitionsToTxnTopic { name: topic.name.clone(), partitions }],
            ..Default::default()
        };
        retry(|| {
            let topics = self.coordinator.call(&request)?.results_by_topic_v3_and_below;
            let mut results = topics.iter().flat_map(|topic| &topic.results_by_partition);
            results.try_for_each(|result| check(result.partition_error_code)).context("cannot begin a transaction")
        })
    }

    pub fn commit(&mut self) -> Result<()> {
        let ProducerId { id: producer_id, epoch: producer_epoch } = self.producer;
        let request = EndTxnRequest { transactional_id: self.id.clone(), producer_id, producer_epoch, committed: true };
        check(self.coordinator.call(&request)?.error_code).context("cannot commit a transaction")
    }
}
