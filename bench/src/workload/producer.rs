//! An idempotent producer's connection to one leader.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::Serialize;
use taffrail_protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};

use super::Budget;
use crate::client::{Connection, Leader, PATIENCE_MS, Topic, check, retry};
use crate::payload::{Payload, Place};

/// The Java producer's limits.
const MAX_IN_FLIGHT: usize = 5;
const MAX_REQUEST_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Acks {
    None = 0,
    Leader = 1,
    All = -1,
}

pub struct Producer<'a> {
    /// Of what is streamed. The rest goes at acks=all.
    pub acks: Acks,
    connection: Connection,
    topic: &'a str,
    payload: &'a Payload,
    /// The next batch of each partition. The one whose turn it is comes first.
    next: VecDeque<Place>,
    /// One for each batch of a request.
    buffers: Vec<Bytes>,
    unanswered: VecDeque<Vec<Place>>,
}

impl<'a> Producer<'a> {
    /// Writes one batch to each partition, so that all are known to be ready.
    pub fn open(topic: &'a Topic, leader: &Leader, payload: &'a Payload) -> Result<Self> {
        let batches = (MAX_REQUEST_BYTES / payload.size_bytes()).clamp(1, leader.partitions.len());
        let mut producer = Self {
            acks: Acks::All,
            connection: topic.cluster.open(&leader.address)?,
            topic: &topic.name,
            payload,
            next: leader.partitions.iter().map(|&partition| Place { partition, number: 1, markers: 0 }).collect(),
            buffers: (0..batches).map(|_| payload.buffer()).collect(),
            unanswered: VecDeque::new(),
        };
        for partitions in leader.partitions.chunks(batches) {
            let first = || partitions.iter().map(|&partition| Place { partition, number: 0, markers: 0 }).collect();
            retry(|| producer.send(first(), Acks::All).and_then(|()| producer.receive()))?;
        }
        Ok(producer)
    }

    /// Keeps the pipeline full until the budget is spent. Returns the bytes of values that were acknowledged.
    pub fn stream(&mut self, budget: Budget) -> Result<u64> {
        let (mut bytes, end) = (0, Instant::now() + budget.duration);
        while bytes == 0 || (bytes < budget.bytes && Instant::now() < end) {
            if self.unanswered.len() == MAX_IN_FLIGHT {
                self.receive()?;
            }
            self.send_next(self.buffers.len(), self.acks)?;
            bytes += self.buffers.len() as u64 * self.payload.value_bytes();
        }
        if self.acks == Acks::None {
            // Its answer shows that the broker has taken the others.
            self.send_next(1, Acks::Leader)?;
        }
        while !self.unanswered.is_empty() {
            self.receive()?;
        }
        Ok(bytes)
    }

    /// Sends one batch, and waits for its acknowledgement.
    pub fn write_one(&mut self) -> Result<()> {
        self.send_next(1, Acks::All)?;
        self.receive()
    }

    pub fn note_commit(&mut self) {
        self.next.iter_mut().for_each(|place| place.markers += 1);
    }

    /// Where each partition ends.
    pub fn ends(&self) -> Vec<Place> {
        self.next.iter().copied().collect()
    }

    fn send_next(&mut self, batches: usize, acks: Acks) -> Result<()> {
        let places: Vec<Place> = self.next.drain(..batches).collect();
        self.next.extend(places.iter().map(|place| Place { number: place.number + 1, ..*place }));
        self.send(places, acks)
    }

    fn send(&mut self, places: Vec<Place>, acks: Acks) -> Result<()> {
        let batch = |(place, buffer): (&Place, &mut Bytes)| {
            self.payload.stamp(buffer, *place);
            PartitionProduceData { index: place.partition, records: Some(buffer.clone().into()) }
        };
        let partition_data = places.iter().zip(&mut self.buffers).map(batch).collect();
        let topic_data = vec![TopicProduceData { name: self.topic.to_owned(), partition_data, ..Default::default() }];
        let transactional_id = self.payload.transactional_id.clone();
        let request = ProduceRequest { transactional_id, acks: acks as i16, timeout_ms: PATIENCE_MS, topic_data };
        if acks == Acks::None {
            return self.connection.send_and_forget(&request);
        }
        self.unanswered.push_back(places);
        self.connection.send(&request)
    }

    fn receive(&mut self) -> Result<()> {
        let response = self.connection.receive::<ProduceRequest>()?;
        for place in self.unanswered.pop_front().unwrap_or_default() {
            let (partition, due) = (place.partition, self.payload.base_offset(place));
            let mut results = response.responses.iter().flat_map(|topic| &topic.partition_responses);
            let result = results.find(|result| result.index == partition).context("a write got no result")?;
            check(result.error_code).with_context(|| format!("cannot write to partition {partition}"))?;
            let offset = result.base_offset;
            ensure!(offset == due, "partition {partition} acknowledged offset {offset} where {due} was due");
        }
        Ok(())
    }
}
