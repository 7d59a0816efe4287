//! Producing and consuming. Whatever a row writes, it reads back and checks.

use std::time::Instant;

use anyhow::Result;
use serde::Serialize;

use super::consumer::Consumer;
use super::producer::Producer;
use super::{Bench, Budget, Transfer};
use crate::client::{Topic, TopicSpec};
use crate::payload::{Payload, ProducerId};
use crate::report::{CPU_S_PER_GB, Column, Figures, MB_PER_S, P50_MS, P99_MS};
use crate::stats::Timings;
use crate::threads;

#[derive(Clone, Copy, Serialize)]
pub struct Traffic {
    pub record_bytes: usize,
    /// A batch holds at least one record, whatever this says.
    pub batch_bytes: usize,
    #[serde(flatten)]
    pub topic: TopicSpec,
}

pub fn produce(bench: &Bench, traffic: &Traffic) -> Result<Figures> {
    let stage = Stage::new(bench, traffic)?;
    let mut producers = stage.producers()?;
    let produced = bench.measure(|| stream(&mut producers, bench.budget))?;
    stage.verify(&producers)?;
    Ok(rates(produced, Column("times_floor", "x floor"), bench.limits()?.floor))
}

/// Each record is sent when the one before it is acknowledged, to the partitions in turn.
pub fn one_at_a_time(bench: &Bench, traffic: &Traffic) -> Result<Figures> {
    let stage = Stage::new(bench, traffic)?;
    let mut producers = stage.producers()?;
    let (leaders, max_rounds) = (producers.len(), (bench.budget.bytes / stage.payload.value_bytes()) as usize);
    let timings = Timings::of(bench.budget.duration / 2, max_rounds, |round| producers[round % leaders].write_one())?;
    stage.verify(&producers)?;
    let (p50_ms, sync_ms) = (timings.percentile_ms(50), bench.limits()?.append_sync.percentile_ms(50));
    let times_sync = Column("p50_times_sync", "p50 x sync");
    Ok(vec![(P50_MS, p50_ms), (P99_MS, timings.percentile_ms(99)), (times_sync, p50_ms / sync_ms)])
}

/// Reads what was just written, and so is in the page cache, again and again.
pub fn consume(bench: &Bench, traffic: &Traffic) -> Result<Figures> {
    let stage = Stage::new(bench, traffic)?;
    let mut producers = stage.producers()?;
    stream(&mut producers, Budget { duration: bench.budget.duration / 2, bytes: bench.budget.bytes / 3 })?;
    let consumers = stage.consumers(&producers)?;
    bench.brokers.await_quiet()?;
    let end = Instant::now() + bench.budget.duration / 2;
    let read_until_end = |mut consumer: Consumer| {
        let mut bytes = consumer.read_all()?;
        while Instant::now() < end {
            bytes += consumer.read_all()?;
        }
        Ok(bytes)
    };
    let consumed = bench.measure(|| Ok(threads::each(consumers, read_until_end)?.iter().sum()))?;
    Ok(rates(consumed, Column("times_sendfile", "x sendfile"), bench.limits()?.sendfile))
}

pub(super) fn stream(producers: &mut [Producer], budget: Budget) -> Result<u64> {
    let share = Budget { bytes: budget.bytes / producers.len() as u64, ..budget };
    Ok(threads::each(producers, |producer| producer.stream(share))?.iter().sum())
}

fn rates(measured: Transfer, ratio: Column, limit: Transfer) -> Figures {
    let cpu_s_per_gb = measured.cpu_s_per_gb();
    vec![(MB_PER_S, measured.mb_per_s()), (CPU_S_PER_GB, cpu_s_per_gb), (ratio, cpu_s_per_gb / limit.cpu_s_per_gb())]
}

/// A new topic, and one producer's batch for it.
pub(super) struct Stage<'a> {
    pub topic: Topic<'a>,
    payload: Payload,
}

impl<'a> Stage<'a> {
    pub fn new(bench: &'a Bench, traffic: &Traffic) -> Result<Self> {
        Self::of(bench, traffic, bench.cluster.new_producer()?, None)
    }

    pub fn of(
        bench: &'a Bench,
        traffic: &Traffic,
        producer: ProducerId,
        transactional_id: Option<String>,
    ) -> Result<Self> {
        let payload = Payload::new(producer, transactional_id, traffic.record_bytes, traffic.batch_bytes)?;
        Ok(Self { topic: Topic::create(&bench.cluster, traffic.topic)?, payload })
    }

    pub fn producers(&self) -> Result<Vec<Producer<'_>>> {
        self.topic.leaders.iter().map(|leader| Producer::open(&self.topic.name, leader, &self.payload)).collect()
    }

    fn consumers(&self, producers: &[Producer]) -> Result<Vec<Consumer<'_>>> {
        let pairs = self.topic.leaders.iter().zip(producers);
        pairs
            .map(|(leader, producer)| Consumer::open(&self.topic.name, leader, &self.payload, producer.ends()))
            .collect()
    }

    pub fn verify(&self, producers: &[Producer]) -> Result<()> {
        self.topic.check_steady()?;
        threads::each(self.consumers(producers)?, |mut consumer| consumer.read_all()).map(drop)
    }
}
