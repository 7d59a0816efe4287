//! An idempotent producer at acks=all, with one chunk of records in flight.

mod delivery;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Error, Result, anyhow};
use futures::future::join_all;
use taffrail_metadata::BrokerId;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Compression;
use taffrail_protocol::messages::init_producer_id::InitProducerIdRequest;
use taffrail_protocol::messages::produce::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, TopicProduceData,
};

use self::delivery::Numbering;
pub use self::delivery::{Delivery, Session};
use crate::client::{Client, Partial, Topic, grouped};
use crate::failure::{check, check_leader, only};
use crate::records::Record;
use crate::ui;

/// A chunk is filled up to about this. With its last piece it stays well below the default `max.message.bytes`.
pub const CHUNK_BYTES: usize = 384 << 10;
/// So that new partitions are used.
const METADATA_AGE: Duration = Duration::from_secs(30);

type Batches<'a> = BTreeMap<i32, Vec<&'a Record>>;

/// A record that the topic will never take.
pub struct Rejection<'a> {
    pub record: &'a Record,
    pub reason: Error,
}

pub struct Producer {
    client: Client,
    compression: Compression,
    topic: Topic,
    /// When `topic` should be read again.
    stale_at: Instant,
    chunks: usize,
}

impl Producer {
    pub async fn new(client: Client, topic: &str, compression: Compression) -> Result<Self> {
        let (topic, stale_at) = (client.topic(topic).await?, Instant::now() + METADATA_AGE);
        Ok(Self { client, compression, topic, stale_at, chunks: fastrand::usize(..usize::MAX / 2) })
    }

    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// For a new chunk. `session` is that of the chunk before.
    pub async fn plan(&mut self, session: Option<&Session>) -> Result<Delivery> {
        self.refresh().await?;
        let session = match session.filter(|session| session.topic_id == self.topic.id) {
            Some(session) => session.clone(),
            None => Session { topic_id: self.topic.id, first: self.new_id().await?, next: BTreeMap::new() },
        };
        self.chunks += 1;
        let partitions = &self.topic.partitions;
        let mut turns = partitions.iter().cycle().skip(self.chunks % partitions.len().max(1)).take(partitions.len());
        let spare_partition = turns.find(|partition| partition.leader.is_some()).map_or(0, |partition| partition.index);
        let (partition_count, codec) = (partitions.len() as i32, self.compression as u8);
        Ok(Delivery {
            session,
            partition_count,
            spare_partition,
            codec,
            lanes: BTreeMap::new(),
            is_accounted_for: true,
        })
    }

    /// Sends these of the delivery's next batches once, and notes what became of each. Whoever keeps the delivery on disk
    /// stores it before the next step, also after an error.
    pub async fn step<'a>(&mut self, delivery: &mut Delivery, batches: Batches<'a>) -> Partial<Vec<Rejection<'a>>> {
        let mut outcome = Partial::default();
        let stepped = self.try_step(delivery, batches, &mut outcome).await;
        outcome.note(stepped);
        if outcome.error.is_some() {
            delivery.is_accounted_for = false;
            self.stale_at = Instant::now();
        }
        outcome
    }

    async fn try_step<'a>(
        &mut self,
        delivery: &mut Delivery,
        batches: Batches<'a>,
        outcome: &mut Partial<Vec<Rejection<'a>>>,
    ) -> Result<()> {
        self.refresh().await?;
        if delivery.session.topic_id != self.topic.id {
            // In another cluster our producer id may be somebody else's, and our batches would pass for repeats.
            *delivery = self.plan(None).await?;
            return Ok(());
        }
        let mut led = Vec::new();
        for (&partition, records) in &batches {
            if partition < delivery.partition_count {
                led.extend(outcome.note(self.topic.leader(partition)).map(|leader| (leader, partition)));
            } else {
                let reason = || anyhow!("the topic {} has no partition {partition}", self.topic.name);
                outcome.found.extend(records.iter().map(|record| Rejection { record, reason: reason() }));
                delivery.skip(partition, records.len());
            }
        }
        let requests = grouped(led).into_iter().map(|(leader, partitions)| {
            let data = partitions.into_iter().map(|index| {
                let batch = delivery.build(index, &batches[&index]);
                PartitionProduceData { index, records: Some(batch.to_bytes().into()) }
            });
            self.send(leader, data.collect())
        });
        for answers in join_all(requests).await {
            for answer in outcome.note(answers).into_iter().flatten() {
                let Some(records) = batches.get(&answer.index) else { continue };
                let settled = self.settle(delivery, &answer, records).await;
                let settled = settled.with_context(|| format!("cannot write to {}-{}", self.topic.name, answer.index));
                let rejection = outcome.note(settled).flatten();
                outcome.found.extend(rejection);
            }
        }
        Ok(())
    }

    async fn send(&self, leader: BrokerId, data: Vec<PartitionProduceData>) -> Result<Vec<PartitionProduceResponse>> {
        let topic = TopicProduceData { name: self.topic.name.clone(), partition_data: data, ..Default::default() };
        let timeout_ms = self.client.request_timeout_ms();
        let request = ProduceRequest { transactional_id: None, acks: -1, timeout_ms, topic_data: vec![topic] };
        let answer = self.client.ask(Some(leader), &request).await?;
        Client::wait_out(answer.throttle_time_ms).await;
        Ok(only(answer.responses)?.partition_responses)
    }

    async fn settle<'a>(
        &self,
        delivery: &mut Delivery,
        answer: &PartitionProduceResponse,
        records: &[&'a Record],
    ) -> Result<Option<Rejection<'a>>> {
        let (partition, code) = (answer.index, answer.error_code);
        let Err(error) = check_leader(code, answer.error_message.as_deref()) else {
            delivery.stored(partition, records.len());
            return Ok(None);
        };
        match code {
            ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::INVALID_RECORD | ErrorCode::INVALID_TIMESTAMP => {
                if let [record] = records {
                    // Had an earlier try been stored, the next batch could pass for a repeat of it.
                    if !delivery.is_accounted_for {
                        delivery.session.next.insert(partition, self.new_id().await?);
                    }
                    delivery.skip(partition, 1);
                    return Ok(Some(Rejection { record, reason: error }));
                }
                delivery.halve(partition, records.len());
            }
            ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER | ErrorCode::UNKNOWN_PRODUCER_ID => {
                delivery.session.next.insert(partition, self.new_id().await?);
                let name = &self.topic.name;
                ui::warn(format_args!("{name}-{partition} lost track of this producer ({code}); one batch may repeat"));
            }
            _ => return Err(error),
        }
        Ok(None)
    }

    async fn refresh(&mut self) -> Result<()> {
        if Instant::now() >= self.stale_at {
            self.topic = self.client.topic(&self.topic.name).await?;
            self.stale_at = Instant::now() + METADATA_AGE;
        }
        Ok(())
    }

    async fn new_id(&self) -> Result<Numbering> {
        let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
        let numbering = self.client.admin(&request, |answer| {
            check(answer.error_code, None)?;
            Ok(Numbering { producer_id: answer.producer_id, epoch: answer.producer_epoch, sequence: 0 })
        });
        numbering.await.with_context(|| format!("cannot write to {}", self.topic.name))
    }
}
