//! The rows of the benchmark. A workload is plain data, so a sweep is a list of them.

mod apart;
mod commits;
mod consumer;
mod groups;
mod latency;
mod producer;
mod python;
mod records;
mod rows;
mod scale;
mod startup;
mod tls;
mod transactions;

use std::ops::AddAssign;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;

use self::commits::Commits;
use self::groups::Group;
use self::python::Python;
use self::records::Traffic;
pub use self::rows::standard;
use crate::client::Cluster;
use crate::launch::Launcher;
use crate::limits::Limits;
use crate::report::{Column, Figures, RESIDENT_MIB, Row};
use crate::usage::Processes;
use crate::warm::warm_memory;

pub struct Workload {
    name: String,
    work: Work,
}

#[derive(Serialize)]
#[serde(tag = "workload", rename_all = "snake_case")]
enum Work {
    IdleMemory,
    Produce(Traffic),
    OneAtATime(Traffic),
    FixedRate(Traffic),
    ColdConsumer(Traffic),
    Consume(Traffic),
    Transact(Traffic),
    Python(Python),
    MemoryAfterLoad,
    Settle(Group),
    Commit(Commits),
    TlsProduce(Traffic),
    TlsConsume(Traffic),
    ManyPartitions(Traffic),
    TenfoldData(Traffic),
    DevStartup,
}

impl Workload {
    pub fn name(&self) -> String {
        self.name.clone()
    }

    pub fn is_compared_with_limits(&self) -> bool {
        matches!(self.work, Work::Produce(_) | Work::OneAtATime(_) | Work::Consume(_))
    }

    pub fn launches_brokers(&self) -> bool {
        use Work::*;
        matches!(self.work, TlsProduce(_) | TlsConsume(_) | ManyPartitions(_) | TenfoldData(_) | DevStartup)
    }

    pub fn run(&self, bench: &Bench) -> Result<Row> {
        bench.brokers.await_quiet()?;
        if matches!(self.work, Work::Produce(_) | Work::Transact(_) | Work::TlsProduce(_)) {
            warm_memory(4 * bench.budget.bytes)?;
        }
        let figures = match &self.work {
            Work::IdleMemory | Work::MemoryAfterLoad => memory(&bench.brokers),
            Work::Produce(traffic) => records::produce(bench, traffic),
            Work::OneAtATime(traffic) => records::one_at_a_time(bench, traffic),
            Work::FixedRate(traffic) => latency::fixed_rate(bench, traffic),
            Work::ColdConsumer(traffic) => latency::beside_cold_consumer(bench, traffic),
            Work::Consume(traffic) => records::consume(bench, traffic),
            Work::Transact(traffic) => transactions::compare(bench, traffic),
            Work::Python(python) => python::produce(bench, python),
            Work::Settle(group) => groups::settle(bench, group),
            Work::Commit(commits) => commits::commit(bench, commits),
            Work::TlsProduce(traffic) => tls::produce(bench, traffic),
            Work::TlsConsume(traffic) => tls::consume(bench, traffic),
            Work::ManyPartitions(traffic) => scale::many_partitions(bench, traffic),
            Work::TenfoldData(traffic) => scale::tenfold_data(bench, traffic),
            Work::DevStartup => startup::first_ack(&bench.launcher),
        }?;
        Ok(Row { name: self.name(), parameters: serde_json::to_value(&self.work)?, figures })
    }
}

/// Of the broker that has the most.
fn memory(brokers: &Processes) -> Result<Figures> {
    Ok(vec![
        (RESIDENT_MIB, brokers.largest_mib("VmRSS")?),
        (Column("peak_resident_mib", "peak MiB"), brokers.largest_mib("VmHWM")?),
    ])
}

/// A row ends when it has used up either.
#[derive(Clone, Copy)]
pub struct Budget {
    pub duration: Duration,
    pub bytes: u64,
}

pub struct Bench {
    pub cluster: Cluster,
    pub brokers: Processes,
    pub launcher: Launcher,
    pub limits: Option<Limits>,
    pub budget: Budget,
}

impl Bench {
    fn limits(&self) -> Result<&Limits> {
        self.limits.as_ref().context("the machine's limits were not measured")
    }

    /// Times `work`, which returns the bytes that it moved, and takes the CPU that the brokers used meanwhile.
    fn measure(&self, work: impl FnOnce() -> Result<u64>) -> Result<Transfer> {
        let (cpu_before_s, start) = (self.brokers.cpu_s()?, Instant::now());
        let bytes = work()?;
        Ok(Transfer { bytes, elapsed: start.elapsed(), cpu_s: self.brokers.cpu_s()? - cpu_before_s })
    }
}

#[derive(Clone, Copy, Default)]
pub struct Transfer {
    pub bytes: u64,
    pub elapsed: Duration,
    pub cpu_s: f64,
}

impl AddAssign for Transfer {
    fn add_assign(&mut self, more: Self) {
        self.bytes += more.bytes;
        self.elapsed += more.elapsed;
        self.cpu_s += more.cpu_s;
    }
}

impl Transfer {
    pub fn mb_per_s(&self) -> f64 {
        self.bytes as f64 / 1e6 / self.elapsed.as_secs_f64()
    }

    pub fn cpu_s_per_gb(&self) -> f64 {
        self.cpu_s / (self.bytes as f64 / 1e9)
    }
}
