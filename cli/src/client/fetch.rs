//! Reading batches from a leader.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use taffrail_metadata::BrokerId;
use taffrail_protocol::batch::Batch;
use taffrail_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};

use super::{Client, Isolation, Offsets, Place, grouped};
use crate::failure::check;
use crate::records::MAX_DECOMPRESSED_BYTES;
use crate::units::now_ms;

const MAX_RESPONSE_BYTES: i32 = 16 << 20;
/// A leader sends one batch however large, but of the other partitions only what fits in this.
const PEEK_BYTES: i32 = 32 << 10;
const MAX_PEEKS: usize = 64;

pub struct Fetch {
    pub from: Vec<(Place, i64)>,
    pub partition_bytes: i32,
    pub wait: Duration,
    pub isolation: Isolation,
}

impl Client {
    /// One attempt. Waits out a quota.
    pub async fn fetch(&self, leader: BrokerId, fetch: Fetch) -> Result<Vec<(Place, PartitionData)>> {
        let Fetch { from, partition_bytes: partition_max_bytes, wait, isolation } = fetch;
        let topics = grouped(from.into_iter().map(|(Place { topic, partition }, fetch_offset)| {
            (topic, FetchPartition { partition, fetch_offset, partition_max_bytes, ..Default::default() })
        }));
        let topics =
            topics.into_iter().map(|(topic, partitions)| FetchTopic { topic, partitions, ..Default::default() });
        let request = FetchRequest {
            max_wait_ms: wait.min(self.attempt / 2).as_millis() as i32,
            min_bytes: 1,
            max_bytes: MAX_RESPONSE_BYTES,
            isolation_level: isolation as i8,
            topics: topics.collect(),
            ..Default::default()
        };
        let answer = self.ask(Some(leader), &request).await?;
        check(answer.error_code, None)?;
        Self::wait_out(answer.throttle_time_ms).await;
        let partitions = answer.responses.into_iter().flat_map(|topic| {
            topic.partitions.into_iter().map(move |data| (Place::new(&topic.topic, data.partition_index), data))
        });
        Ok(partitions.collect())
    }

    pub async fn wait_out(throttle_time_ms: i32) {
        if throttle_time_ms > 0 {
            tokio::time::sleep(Duration::from_millis(throttle_time_ms as u64)).await;
        }
    }

    /// The age in seconds of the record at each offset. Leaves out what cannot be read.
    pub async fn ages(&self, offsets: &Offsets, leaders: &BTreeMap<Place, BrokerId>) -> BTreeMap<Place, u64> {
        let led = offsets.iter().filter_map(|(place, offset)| Some((*leaders.get(place)?, (place.clone(), *offset))));
        let peeks = grouped(led).into_iter().map(async |(leader, from)| {
            let (mut left, mut ages): (Offsets, _) = (from.into_iter().collect(), Vec::new());
            for _ in 0..MAX_PEEKS {
                let (from, before) = (left.clone().into_iter().collect(), left.len());
                let (wait, isolation) = (Duration::ZERO, Isolation::Uncommitted);
                let answer = self.fetch(leader, Fetch { from, partition_bytes: PEEK_BYTES, wait, isolation }).await;
                for (place, data) in answer.unwrap_or_default() {
                    let bytes = data.records.and_then(|records| records.into_bytes()).unwrap_or_default();
                    if (data.error_code.is_err() || !bytes.is_empty())
                        && let Some(offset) = left.remove(&place)
                        && let Some(time_ms) = Batch::split(bytes).flatten().find_map(|batch| time_at(&batch, offset))
                    {
                        ages.push((place, now_ms().saturating_sub(time_ms).max(0) as u64 / 1000));
                    }
                }
                if left.is_empty() || left.len() == before {
                    break;
                }
            }
            ages
        });
        join_all(peeks).await.into_iter().flatten().collect()
    }
}

fn time_at(batch: &Batch, offset: i64) -> Option<i64> {
    let records = batch.records(MAX_DECOMPRESSED_BYTES).ok().filter(|_| !batch.header.is_control())?;
    let record = records.iter().flatten().find(|record| record.offset >= offset)?;
    (record.timestamp >= 0).then_some(record.timestamp)
}
