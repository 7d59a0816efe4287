//! The rows of the benchmark. A workload is plain data, so a sweep is a list of them.

mod commits;
mod consumer;
mod groups;
mod producer;
mod records;
mod startup;
mod transactions;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;

use self::commits::Commits;
use self::groups::{Group, Protocol};
use self::records::Traffic;
use crate::client::{Cluster, Durability, TopicSpec};
use crate::launch::Launcher;
use crate::limits::Limits;
use crate::report::{Column, Figures, Row};
use crate::usage::Processes;

const KB: usize = 1024;

#[derive(Serialize)]
#[serde(tag = "workload", rename_all = "snake_case")]
pub enum Workload {
    IdleMemory,
    Produce(Traffic),
    OneAtATime(Traffic),
    Consume(Traffic),
    Transact(Traffic),
    MemoryAfterLoad,
    Settle(Group),
    Commit(Commits),
    DevStartup,
}

/// Every row, in the order in which they run.
pub fn standard() -> Vec<Workload> {
    let topic = |partitions, durability| TopicSpec { partitions, replication_factor: 3, durability };
    let traffic =
        |record_bytes, batch_bytes, durability| Traffic { record_bytes, batch_bytes, topic: topic(6, durability) };
    let durabilities = [Durability::Disk, Durability::Replicated];
    let mut all = vec![Workload::IdleMemory];
    for (record_bytes, batch_bytes) in [(KB, 256 * KB), (200, 256 * KB), (200, 16 * KB)] {
        all.extend(durabilities.map(|durability| Workload::Produce(traffic(record_bytes, batch_bytes, durability))));
    }
    all.extend(durabilities.map(|durability| Workload::OneAtATime(traffic(200, 0, durability))));
    all.extend(durabilities.map(|durability| Workload::Consume(traffic(KB, 256 * KB, durability))));
    all.push(Workload::MemoryAfterLoad);
    all.extend(durabilities.map(|durability| Workload::Transact(traffic(KB, 256 * KB, durability))));
    for protocol in [Protocol::Classic, Protocol::Consumer] {
        all.push(Workload::Settle(Group { protocol, members: 100, topic: topic(1000, Durability::Disk) }));
    }
    all.push(Workload::Commit(Commits { groups: 32, in_flight: 8, topic: topic(1, Durability::Disk) }));
    all.push(Workload::DevStartup);
    all
}

impl Workload {
    pub fn name(&self) -> String {
        let size = |bytes: usize| if bytes < KB { format!("{bytes}B") } else { format!("{}KB", bytes / KB) };
        let batched =
            |t: &Traffic| format!("{}-in-{}/{:?}", size(t.record_bytes), size(t.batch_bytes), t.topic.durability);
        match self {
            Self::IdleMemory => "memory/idle".to_owned(),
            Self::Produce(traffic) => format!("produce/{}", batched(traffic)),
            Self::OneAtATime(one) => format!("one-at-a-time/{}/{:?}", size(one.record_bytes), one.topic.durability),
            Self::Consume(traffic) => format!("consume/{}", batched(traffic)),
            Self::Transact(traffic) => format!("transact/{}", batched(traffic)),
            Self::MemoryAfterLoad => "memory/after-load".to_owned(),
            Self::Settle(group) => {
                format!("groups/{}-on-{}/{:?}", group.members, group.topic.partitions, group.protocol)
            }
            Self::Commit(_) => "groups/commits".to_owned(),
            Self::DevStartup => "dev/launch-to-first-ack".to_owned(),
        }
    }

    pub fn is_compared_with_limits(&self) -> bool {
        matches!(self, Self::Produce(_) | Self::OneAtATime(_) | Self::Consume(_))
    }

    pub fn run(&self, bench: &Bench) -> Result<Row> {
        bench.brokers.await_quiet()?;
        let figures = match self {
            Self::IdleMemory | Self::MemoryAfterLoad => memory(&bench.brokers),
            Self::Produce(traffic) => records::produce(bench, traffic),
            Self::OneAtATime(traffic) => records::one_at_a_time(bench, traffic),
            Self::Consume(traffic) => records::consume(bench, traffic),
            Self::Transact(traffic) => transactions::compare(bench, traffic),
            Self::Settle(group) => groups::settle(bench, group),
            Self::Commit(commits) => commits::commit(bench, commits),
            Self::DevStartup => startup::first_ack(&bench.launcher),
        }?;
        Ok(Row { name: self.name(), parameters: serde_json::to_value(self)?, figures })
    }
}

/// Of the broker that has the most.
fn memory(brokers: &Processes) -> Result<Figures> {
    Ok(vec![
        (Column("resident_mib", "resident MiB"), brokers.largest_mib("VmRSS")?),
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

#[derive(Clone, Copy)]
pub struct Transfer {
    pub bytes: u64,
    pub elapsed: Duration,
    pub cpu_s: f64,
}

impl Transfer {
    pub fn mb_per_s(&self) -> f64 {
        self.bytes as f64 / 1e6 / self.elapsed.as_secs_f64()
    }

    pub fn cpu_s_per_gb(&self) -> f64 {
        self.cpu_s / (self.bytes as f64 / 1e9)
    }
}
