//! Latency at a fixed rate, alone and beside a consumer that reads from the disk.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::consumer::Consumer;
use super::producer::Producer;
use super::records::{Stage, Traffic, stream};
use super::{Bench, Budget};
use crate::client::PATIENCE;
use crate::report::{Column, Figures, P50_MS, P99_MS};
use crate::segments::Segments;
use crate::stats::Timings;
use crate::threads;

/// Between one producer's records.
const INTERVAL: Duration = Duration::from_millis(5);
/// With and without the consumer, so that a machine's bad moments fall on both.
const TURNS: u32 = 4;
/// Enough for every segment to count as large.
const MIN_COLD_BYTES: u64 = 12 << 20;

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
    stream(&mut writers, Budget { bytes: (bench.budget.bytes / 8).max(MIN_COLD_BYTES), duration: PATIENCE })?;
    // Only clean pages can be evicted.
    rustix::fs::sync();
    let segments = Segments::open_in(&bench.brokers)?;
    segments.evict()?;
    let (stage, mut consumers) = (Stage::new(bench, traffic)?, old.consumers(&writers)?);
    let mut producers = stage.producers()?;
    // A hypervisor may stall the disk while it takes back the memory that has just come free.
    paced(&mut producers, bench.budget.duration)?;

    let (mut alone, mut consumed, mut bare, mut mean_mb_per_s) = (Vec::new(), Vec::new(), Vec::new(), 0.0);
    let turn = bench.budget.duration / 2;
    for _ in 0..TURNS {
        alone.push(paced(&mut producers, turn)?);
        let consume = |is_done: IsDone| bench.measure(|| consume_cold(&mut consumers, &segments, is_done));
        let (timings, read) = beside(&mut producers, turn, consume)?;
        consumed.push(timings);
        bare.push(beside(&mut producers, turn, |is_done| segments.read_until(read.mb_per_s(), is_done))?.0);
        mean_mb_per_s += read.mb_per_s() / f64::from(TURNS);
    }
    stage.verify(&producers)?;
    let [p99_ms, alone_ms, bare_ms] = [consumed, alone, bare].map(|turns| Timings::merged(turns).percentile_ms(99));
    Ok(vec![
        (P99_MS, p99_ms),
        (Column("alone_p99_ms", "alone p99 ms"), alone_ms),
        (Column("times_alone", "x alone"), p99_ms / alone_ms),
        (Column("bare_read_p99_ms", "bare p99 ms"), bare_ms),
        (Column("read_mb_per_s", "read MB/s"), mean_mb_per_s),
    ])
}

type IsDone<'a> = &'a dyn Fn() -> bool;

fn beside<T: Send>(
    producers: &mut [Producer],
    duration: Duration,
    load: impl FnOnce(IsDone) -> Result<T> + Send,
) -> Result<(Timings, T)> {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let loading = scope.spawn(|| load(&|| is_done.load(Ordering::Relaxed)));
        let timings = paced(producers, duration);
        is_done.store(true, Ordering::Relaxed);
        Ok((timings?, loading.join().map_err(|_| anyhow!("the reader panicked"))??))
    })
}

/// Evicts what it has read as it goes, so that the same memory is used again, as in a page cache that is full.
fn consume_cold(consumers: &mut [Consumer], segments: &Segments, is_done: IsDone) -> Result<u64> {
    // It stands for a client on another machine. On Linux this holds for the calling thread alone.
    rustix::process::setpriority_process(None, 19)?;
    let evict = |partition, bytes| segments.evict_start(partition, bytes);
    let mut bytes = 0;
    while bytes == 0 || !is_done() {
        bytes += consumers.iter_mut().map(|consumer| consumer.read_all_reporting(evict)).sum::<Result<u64>>()?;
        segments.evict()?;
    }
    Ok(bytes)
}
