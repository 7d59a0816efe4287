//! Producing and consuming. Whatever a row writes, it reads back and checks.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::consumer::Consumer;
use super::producer::{Acks, Producer};
use super::{Bench, Budget, Transfer};
use crate::client::{Leader, Topic, TopicSpec, retry};
use crate::payload::{Payload, Place, ProducerId};
use crate::report::{CPU_S_PER_GB, Column, Figures, MB_PER_S, P50_MS, P99_MS, RECORDS_PER_S};
use crate::stats::Timings;
use crate::threads;

#[derive(Clone, Copy, Serialize)]
pub struct Traffic {
    pub record_bytes: usize,
    /// A batch holds at least one record, whatever this says.
    pub batch_bytes: usize,
    pub acks: Acks,
    /// Each has its own share of a leader's partitions.
    pub producers_per_leader: usize,
    #[serde(flatten)]
    pub topic: TopicSpec,
}

pub fn produce(bench: &Bench, traffic: &Traffic) -> Result<Figures> {
    let stage = Stage::new(bench, traffic)?;
    let mut producers = stage.producers()?;
    let produced = bench.measure(|| stream(&mut producers, bench.budget))?;
    stage.verify(&producers)?;
    let mut figures = rates(produced, Column("times_floor", "x floor"), bench.limits()?.floor);
    let records_per_s = produced.mb_per_s() * 1e6 / traffic.record_bytes as f64;
    let written_mb_per_s = produced.mb_per_s() * f64::from(traffic.topic.replication_factor);
    figures.push((RECORDS_PER_S, records_per_s));
    figures
        .push((Column("share_of_disk", "of the disk"), written_mb_per_s / bench.limits()?.sequential_write.mb_per_s()));
    Ok(figures)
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
    let mut consumers = stage.consumers(&producers)?;
    bench.brokers.await_quiet()?;
    let consumed = bench.measure(|| read_for(&mut consumers, bench.budget.duration / 2))?;
    Ok(rates(consumed, Column("times_sendfile", "x sendfile"), bench.limits()?.sendfile))
}

/// Reads everything, at least once. Returns the bytes of values read.
pub(super) fn read_for(consumers: &mut [Consumer], duration: Duration) -> Result<u64> {
    let end = Instant::now() + duration;
    let read_until_end = |consumer: &mut Consumer| {
        let mut bytes = consumer.read_all()?;
        while Instant::now() < end {
            bytes += consumer.read_all()?;
        }
        Ok(bytes)
    };
    Ok(threads::each(consumers, read_until_end)?.iter().sum())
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
    traffic: Traffic,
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
        Ok(Self { topic: Topic::create(&bench.cluster, traffic.topic)?, payload, traffic: *traffic })
    }

    fn shares(&self) -> impl Iterator<Item = Leader> {
        self.topic.leaders.iter().flat_map(|leader| leader.split(self.traffic.producers_per_leader))
    }

    pub fn producers(&self) -> Result<Vec<Producer<'_>>> {
        let open = |share| {
            let mut producer = Producer::open(&self.topic, &share, &self.payload)?;
            producer.acks = self.traffic.acks;
            Ok(producer)
        };
        threads::each(self.shares(), open)
    }

    pub fn consumers(&self, producers: &[Producer]) -> Result<Vec<Consumer<'_>>> {
        let pairs = self.shares().zip(producers);
        pairs.map(|(share, producer)| Consumer::open(&self.topic, &share, &self.payload, producer.ends())).collect()
    }

    /// Like [`Self::verify`], wherever the leaders are now.
    pub fn verify_after_restart(&mut self, ends: &[Place]) -> Result<()> {
        // Preferred leaders take their partitions back meanwhile.
        retry(|| self.topic.await_in_sync().and_then(|()| self.read_from_leaders(ends)))
    }

    fn read_from_leaders(&self, ends: &[Place]) -> Result<()> {
        let read = |leader: &Leader| {
            let led = ends.iter().filter(|end| leader.partitions.binary_search(&end.partition).is_ok());
            Consumer::open(&self.topic, leader, &self.payload, led.copied().collect())?.read_all()
        };
        threads::each(&self.topic.leaders, read).map(drop)
    }

    pub fn verify(&self, producers: &[Producer]) -> Result<()> {
        self.topic.check_steady()?;
        threads::each(self.consumers(producers)?, |mut consumer| consumer.read_all()).map(drop)
    }
}
