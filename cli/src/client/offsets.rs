//! Where partitions start and end, and where a time lies in them.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use futures::future::join_all;
use taffrail_metadata::BrokerId;
use taffrail_protocol::messages::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};

use super::{Client, Partial, Place, grouped};
use crate::failure::{check_leader, fail};
use crate::units::Position;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

pub type Offsets = BTreeMap<Place, i64>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

impl Client {
    /// One attempt at the high watermarks.
    pub async fn ends(&self, leaders: &BTreeMap<Place, BrokerId>) -> Partial<Offsets> {
        self.list_offsets(leaders, LATEST, Isolation::Uncommitted).await
    }

    /// One attempt.
    pub async fn starts(&self, leaders: &BTreeMap<Place, BrokerId>) -> Partial<Offsets> {
        self.list_offsets(leaders, EARLIEST, Isolation::Uncommitted).await
    }

    /// The offset of a position in each partition. One that lies outside the log becomes its nearer end.
    pub async fn locate(&self, places: &[Place], position: Position, isolation: Isolation) -> Result<Offsets> {
        let attempt = async || {
            let mut leaders = BTreeMap::new();
            for (name, places) in grouped(places.iter().map(|place| (&place.topic, place))) {
                let topic = self.topic(name).await?;
                for place in places {
                    leaders.insert(place.clone(), topic.leader(place.partition)?);
                }
            }
            let list = async |timestamp| self.list_offsets(&leaders, timestamp, isolation).await.whole();
            let mut offsets = list(if position == Position::Start { EARLIEST } else { LATEST }).await?;
            let lower = match position {
                Position::Start | Position::End => Offsets::new(),
                Position::Offset(wanted) => {
                    list(EARLIEST).await?.into_iter().map(|(place, start)| (place, start.max(wanted))).collect()
                }
                Position::Time(time_ms) => list(time_ms).await?,
            };
            for (place, offset) in lower.into_iter().filter(|(_, offset)| *offset >= 0) {
                offsets.entry(place).and_modify(|end| *end = offset.min(*end));
            }
            match places.iter().find(|place| !offsets.contains_key(place)) {
                Some(place) => fail!(Failed, "the leader's answer leaves out {place}"),
                None => Ok(offsets),
            }
        };
        self.retry(attempt).await
    }

    async fn list_offsets(
        &self,
        leaders: &BTreeMap<Place, BrokerId>,
        timestamp: i64,
        isolation: Isolation,
    ) -> Partial<Offsets> {
        let asked = grouped(leaders.iter().map(|(place, leader)| (*leader, place))).into_iter();
        let answers = asked.map(async |(leader, places)| {
            let wanted = |partition_index| ListOffsetsPartition { partition_index, timestamp, ..Default::default() };
            let topics = grouped(places.iter().map(|place| (place.topic.clone(), wanted(place.partition))));
            let request = ListOffsetsRequest {
                replica_id: -1,
                isolation_level: isolation as i8,
                topics: topics.into_iter().map(|(name, partitions)| ListOffsetsTopic { name, partitions }).collect(),
                timeout_ms: self.request_timeout_ms(),
            };
            self.ask(Some(leader), &request).await
        });
        let mut offsets = Partial::<Offsets>::default();
        for answer in join_all(answers).await {
            for topic in offsets.note(answer).into_iter().flat_map(|answer| answer.topics) {
                for found in topic.partitions {
                    let place = Place::new(&topic.name, found.partition_index);
                    let checked = check_leader(found.error_code, None);
                    if offsets.note(checked.with_context(|| format!("cannot get the offsets of {place}"))).is_some() {
                        offsets.found.insert(place, found.offset);
                    }
                }
            }
        }
        offsets
    }
}
