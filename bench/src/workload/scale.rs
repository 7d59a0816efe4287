//! What many partitions cost, and what much data does.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::apart::Apart;
use super::producer::Producer;
use super::records::{Stage, Traffic, stream};
use super::{Bench, Budget};
use crate::client::{PATIENCE, Transport};
use crate::payload::Place;
use crate::report::{Column, Figures, MB_PER_S, RESIDENT_MIB};
use crate::warm::warm_memory;

const RESTART_S: Column = Column("restart_s", "restart s");

/// Until every replica is in sync again. Then everything is read back.
fn restart(brokers: &mut Apart, bench: &Bench, stage: &mut Stage, ends: &[Place]) -> Result<Duration> {
    let elapsed = brokers.restart(bench, || stage.topic.await_in_sync())?;
    stage.verify_after_restart(ends).map(|()| elapsed)
}

fn ends(producers: Vec<Producer>) -> Vec<Place> {
    producers.iter().flat_map(Producer::ends).collect()
}

/// Each partition has been written to once.
pub fn many_partitions(beside: &Bench, traffic: &Traffic) -> Result<Figures> {
    let (mut brokers, bench) = Apart::launch(beside, &[], &Transport::Plain)?;
    let start = Instant::now();
    let mut stage = Stage::new(&bench, traffic)?;
    let created = start.elapsed();
    let ends = ends(stage.producers()?);
    let written = start.elapsed();
    // Until the writes are in snapshots, which by default is after 35 s.
    thread::sleep(bench.budget.duration * 7);
    bench.brokers.await_quiet()?;
    let idle = bench.measure(|| {
        thread::sleep(bench.budget.duration);
        Ok(0)
    })?;
    let resident_mib = bench.brokers.largest_mib("VmRSS")?;
    let restarted = restart(&mut brokers, &bench, &mut stage, &ends)?;
    Ok(vec![
        (Column("created_s", "created s"), created.as_secs_f64()),
        (Column("all_written_s", "all written s"), written.as_secs_f64()),
        (Column("idle_percent_of_core", "idle % core"), 100.0 * idle.cpu_s / 3.0 / idle.elapsed.as_secs_f64()),
        (RESIDENT_MIB, resident_mib),
        (RESTART_S, restarted.as_secs_f64()),
    ])
}

/// Throughput, memory and restart time, after `earlier` times as much was written as is measured.
fn after_writing(beside: &Bench, traffic: &Traffic, earlier: u64) -> Result<[f64; 3]> {
    let (mut brokers, bench) = Apart::launch(beside, &[], &Transport::Plain)?;
    let mut stage = Stage::new(&bench, traffic)?;
    let (mut producers, bytes) = (stage.producers()?, bench.budget.bytes / 5);
    stream(&mut producers, Budget { duration: PATIENCE, bytes: earlier * bytes })?;
    warm_memory(4 * bytes)?;
    let produced = bench.measure(|| stream(&mut producers, Budget { duration: PATIENCE, bytes }))?;
    let (resident_mib, ends) = (bench.brokers.largest_mib("VmRSS")?, ends(producers));
    let restarted = restart(&mut brokers, &bench, &mut stage, &ends)?;
    Ok([produced.mb_per_s(), resident_mib, restarted.as_secs_f64()])
}

pub fn tenfold_data(beside: &Bench, traffic: &Traffic) -> Result<Figures> {
    let (once, tenfold) = (after_writing(beside, traffic, 0)?, after_writing(beside, traffic, 9)?);
    let before =
        [Column("once_mb_per_s", "1x MB/s"), Column("once_mib", "1x MiB"), Column("once_restart_s", "1x restart s")];
    Ok([MB_PER_S, RESIDENT_MIB, RESTART_S].into_iter().zip(tenfold).chain(before.into_iter().zip(once)).collect())
}
