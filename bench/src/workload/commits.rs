//! Offset commits: each is a request of its own, for one partition.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use taffrail_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use taffrail_protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};

use super::Bench;
use crate::client::{Cluster, Connection, Topic, TopicSpec, check, retry, unique_name};
use crate::report::{Column, Figures};
use crate::threads;

#[derive(Clone, Copy, Serialize)]
pub struct Commits {
    /// Each has one consumer, which assigns itself its partition.
    pub groups: usize,
    /// For each consumer, as when it commits asynchronously.
    pub in_flight: usize,
    #[serde(flatten)]
    pub topic: TopicSpec,
}

pub fn commit(bench: &Bench, spec: &Commits) -> Result<Figures> {
    let topic = Topic::create(&bench.cluster, spec.topic)?;
    let mut committers = threads::each(0..spec.groups, |_| retry(|| Committer::open(&bench.cluster, &topic.name)))?;
    let (cpu_before_s, start) = (bench.brokers.cpu_s()?, Instant::now());
    threads::each(&mut committers, |committer| committer.stream(spec.in_flight, start + bench.budget.duration))?;
    let (elapsed_s, cpu_s) = (start.elapsed().as_secs_f64(), bench.brokers.cpu_s()? - cpu_before_s);
    committers.iter_mut().try_for_each(Committer::verify)?;
    let commits = committers.iter().map(|committer| committer.last_offset).sum::<i64>() as f64;
    Ok(vec![
        (Column("commits_per_s", "commits/s"), commits / elapsed_s),
        (Column("cpu_us_per_commit", "CPU us each"), cpu_s * 1e6 / commits),
    ])
}

struct Committer<'a> {
    connection: Connection,
    group: String,
    topic: &'a str,
    last_offset: i64,
}

impl<'a> Committer<'a> {
    /// Commits offset 0, so that the coordinator is known to be ready.
    fn open(cluster: &Cluster, topic: &'a str) -> Result<Self> {
        let group = unique_name();
        let mut committer = Self { connection: cluster.coordinator(&group)?, group, topic, last_offset: -1 };
        committer.send_next()?;
        committer.receive()?;
        Ok(committer)
    }

    fn stream(&mut self, in_flight: usize, end: Instant) -> Result<()> {
        while self.last_offset == 0 || Instant::now() < end {
            if self.connection.in_flight() == in_flight {
                self.receive()?;
            }
            self.send_next()?;
        }
        (0..self.connection.in_flight()).try_for_each(|_| self.receive())
    }

    fn send_next(&mut self) -> Result<()> {
        self.last_offset += 1;
        let partition = OffsetCommitRequestPartition { committed_offset: self.last_offset, ..Default::default() };
        let topics = vec![OffsetCommitRequestTopic { name: self.topic.to_owned(), partitions: vec![partition] }];
        self.connection.send(&OffsetCommitRequest { group_id: self.group.clone(), topics, ..Default::default() })
    }

    fn receive(&mut self) -> Result<()> {
        let response = self.connection.receive::<OffsetCommitRequest>()?;
        let result = response.topics.first().and_then(|topic| topic.partitions.first());
        check(result.context("a commit got no result")?.error_code).context("cannot commit")
    }

    fn verify(&mut self) -> Result<()> {
        let topics = Some(vec![OffsetFetchRequestTopic { name: self.topic.to_owned(), partition_indexes: vec![0] }]);
        let request = OffsetFetchRequest { group_id: self.group.clone(), topics, ..Default::default() };
        let response = self.connection.call(&request)?;
        check(response.error_code).context("cannot fetch the committed offset")?;
        let stored = response.topics.first().and_then(|topic| Some(topic.partitions.first()?.committed_offset));
        ensure!(
            stored == Some(self.last_offset),
            "offset {} was committed, but {stored:?} is stored",
            self.last_offset
        );
        Ok(())
    }
}
