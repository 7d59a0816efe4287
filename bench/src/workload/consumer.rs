//! Reads one leader's partitions from their start, and checks every batch against what was sent.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use taffrail_protocol::RecordSet;
use taffrail_protocol::batch::{Batch, BatchError, Verdict};
use taffrail_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};

use crate::client::{Connection, Leader, PATIENCE, Topic, check};
use crate::payload::{Payload, Place};

/// The Java consumer's defaults.
const PARTITION_MAX_BYTES: i32 = 1 << 20;
const MAX_BYTES: i32 = 50 << 20;
const MAX_WAIT_MS: i32 = 500;

pub struct Consumer<'a> {
    connection: Connection,
    topic: &'a str,
    payload: &'a Payload,
    ends: Vec<Place>,
}

struct Cursor {
    next: Place,
    end: Place,
}

impl<'a> Consumer<'a> {
    pub fn open(topic: &'a Topic, leader: &Leader, payload: &'a Payload, ends: Vec<Place>) -> Result<Self> {
        Ok(Self { connection: topic.cluster.open(&leader.address)?, topic: &topic.name, payload, ends })
    }

    /// Returns the bytes of values read.
    pub fn read_all(&mut self) -> Result<u64> {
        self.read_all_reporting(|_, _| Ok(()))
    }

    /// Tells `report` how many bytes of values a partition has given, whenever it gives more.
    pub fn read_all_reporting(&mut self, report: impl Fn(i32, u64) -> Result<()>) -> Result<u64> {
        let mut cursors: Vec<_> =
            self.ends.iter().map(|&end| Cursor { next: Place { number: 0, markers: 0, ..end }, end }).collect();
        let (mut batches, mut progressed) = (0, Instant::now());
        while !cursors.is_empty() {
            ensure!(progressed.elapsed() < PATIENCE, "acknowledged records cannot be read");
            let offsets = cursors.iter().map(|cursor| (cursor.next.partition, self.payload.base_offset(cursor.next)));
            let isolation_level = i8::from(self.payload.transactional_id.is_some());
            let response = self.connection.call(&FetchRequest { isolation_level, ..request(self.topic, offsets) })?;
            check(response.error_code).context("cannot fetch")?;
            for data in response.responses.into_iter().flat_map(|topic| topic.partitions) {
                let cursor = cursors.iter_mut().find(|cursor| cursor.end.partition == data.partition_index);
                let cursor = cursor.context("a partition came that was not asked for")?;
                let taken = self.take(data, cursor)?;
                if taken > 0 {
                    report(cursor.end.partition, u64::from(cursor.next.number) * self.payload.value_bytes())?;
                    (batches, progressed) = (batches + taken, Instant::now());
                }
            }
            cursors.retain(|cursor| self.payload.base_offset(cursor.next) < self.payload.base_offset(cursor.end));
        }
        Ok(batches * self.payload.value_bytes())
    }

    /// Returns how many batches there were.
    fn take(&self, data: PartitionData, cursor: &mut Cursor) -> Result<u64> {
        let (partition, end, due) = (data.partition_index, data.high_watermark, self.payload.base_offset(cursor.end));
        check(data.error_code).with_context(|| format!("cannot read partition {partition}"))?;
        // Below acks=all, the high watermark may still be on its way.
        ensure!(end <= due, "partition {partition} ends at offset {end}, but {due} records were acknowledged");
        let first = cursor.next.number;
        for batch in Batch::split(data.records.and_then(RecordSet::into_bytes).unwrap_or_default()) {
            match batch {
                // A broker may fill the limit with the start of one more batch.
                Err(BatchError::Truncated) => break,
                Ok(batch) if batch.marker().is_some_and(|marker| marker.verdict == Verdict::Commit) => {
                    cursor.next.markers += 1;
                }
                batch => {
                    self.payload.check(&batch?, cursor.next)?;
                    cursor.next.number += 1;
                }
            }
        }
        Ok((cursor.next.number - first).into())
    }
}

/// From each partition's offset.
pub fn request(topic: &str, offsets: impl Iterator<Item = (i32, i64)>) -> FetchRequest {
    let partition = |(partition, fetch_offset)| FetchPartition {
        partition,
        fetch_offset,
        partition_max_bytes: PARTITION_MAX_BYTES,
        ..Default::default()
    };
    let partitions = offsets.map(partition).collect();
    let topics = vec![FetchTopic { topic: topic.to_owned(), partitions, ..Default::default() }];
    FetchRequest { max_wait_ms: MAX_WAIT_MS, min_bytes: 1, max_bytes: MAX_BYTES, topics, ..Default::default() }
}
