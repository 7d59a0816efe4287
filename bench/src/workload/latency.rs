//! Latency at a fixed rate, alone and beside a consumer that reads from the disk.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::producer::Producer;
use super::records::{Stage, Traffic, stream};
use super::{Bench, Budget};
use crate::report::{Column, Figures, P50_MS, P99_MS};
use crate::stats::Timings;
use crate::threads;

/// Between one producer's records.
const INTERVAL: Duration = Duration::from_millis(5);

fn paced(producers: &mut [Producer], duration: Duration) -> Result<Timings> {
    let count = producers.len() as u32;
    let write = |(number, producer): (u32, &mut Producer)| {
        thread::sleep(INTERVAL * number / count);
        Timings::paced(duration, INTERVAL, || producer.write_one())
    };
    Ok(Timings::merged(threads::each((0..).zip(producers), write)?))
}

pub fn fixed_rate(bench: &Bench, traffic: &Traffic) -> Result<Figures> {
    let stage = Stage::new(bench, traffic)?;
    let mut producers = stage.producers()?;
    let timings = paced(&mut producers, bench.budget.duration)?;
    stage.verify(&producers)?;
    let max_ms = Column("max_ms", "max ms");
    Ok([(P50_MS, 50), (P99_MS, 99), (max_ms, 100)].map(|(column, rank)| (column, timings.percentile_ms(rank))).into())
}

pub fn beside_cold_consumer(bench: &Bench, traffic: &Traffic) -> Result<Figures> {
    let old = Stage::new(bench, &Traffic { record_bytes: 1 << 10, batch_bytes: 256 << 10, ..*traffic })?;
    let mut writers = old.producers()?;
    stream(&mut writers, Budget { bytes: bench.budget.bytes / 2, ..bench.budget })?;
    // Only clean pages can be evicted.
    rustix::fs::sync();
    let (stage, mut consumers) = (Stage::new(bench, traffic)?, old.consumers(&writers)?);
    let mut producers = stage.producers()?;
    bench.brokers.await_quiet()?;
    let alone = paced(&mut producers, bench.budget.duration)?;

    let is_done = AtomicBool::new(false);
    let mut read_cold = || {
        let mut bytes = 0;
        while bytes == 0 || !is_done.load(Ordering::Relaxed) {
            bench.brokers.evict_files()?;
            bytes += consumers.iter_mut().map(|consumer| consumer.read_all()).sum::<Result<u64>>()?;
        }
        Ok(bytes)
    };
    let (beside, read) = thread::scope(|scope| {
        let reading = scope.spawn(|| bench.measure(&mut read_cold));
        let beside = paced(&mut producers, bench.budget.duration);
        is_done.store(true, Ordering::Relaxed);
        anyhow::Ok((beside?, reading.join().map_err(|_| anyhow!("the consumer panicked"))??))
    })?;
    stage.verify(&producers)?;
    let (p99_ms, alone_ms) = (beside.percentile_ms(99), alone.percentile_ms(99));
    Ok(vec![
        (P99_MS, p99_ms),
        (Column("alone_p99_ms", "alone p99 ms"), alone_ms),
        (Column("times_alone", "x alone"), p99_ms / alone_ms),
        (Column("read_mb_per_s", "read MB/s"), read.mb_per_s()),
    ])
}
