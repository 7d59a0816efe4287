//! Measures a cluster through the Kafka protocol alone, beside the limits of the machine that it runs on.

mod client;
mod launch;
mod limits;
mod payload;
mod plot;
mod report;
mod scratch;
mod segments;
mod stats;
mod threads;
mod usage;
mod warm;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::client::{Cluster, Transport};
use crate::launch::Launcher;
use crate::limits::Limits;
use crate::report::Report;
use crate::scratch::Scratch;
use crate::usage::Processes;
use crate::workload::{Bench, Budget, Workload};

const LIMITS: &str = "limits";

/// Measures a Kafka-protocol cluster beside the machine's limits. Starts three Taffrail brokers, unless given others.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The taffrail-broker to start [default: the one beside this program]
    #[arg(long, value_name = "PATH", conflicts_with = "bootstrap")]
    broker: Option<PathBuf>,
    /// A setting for the brokers that are started
    #[arg(long, value_name = "KEY=VALUE", conflicts_with = "bootstrap")]
    set: Vec<String>,
    /// Measure this running cluster, of three brokers or more. Topics named taffrail-bench-* come and go on it
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', requires = "pids")]
    bootstrap: Vec<String>,
    /// That cluster's processes, whose CPU and memory are measured
    #[arg(long, value_name = "PID,...", value_delimiter = ',', requires = "bootstrap")]
    pids: Vec<u32>,
    /// A directory on the disk to measure [default: this program's]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Run only the rows whose names contain this; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Print the names of the rows, and run nothing
    #[arg(long)]
    list: bool,
    /// How long each row runs, at most
    #[arg(long, default_value = "6", value_parser = seconds)]
    seconds: Duration,
    /// How much each row writes, at most. The disk holds three times as much
    #[arg(long, default_value_t = 1500, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    megabytes: u64,
    /// Also write the results to this file
    #[arg(long, value_name = "PATH")]
    json: Option<PathBuf>,
    /// Also draw them, as one SVG file in this directory for each kind of row
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
    /// A Python that has kafka-python, which adds the rows for that client
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// The partitions of the row scale/partitions
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(i32).range(3..=100_000))]
    many_partitions: i32,
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!((0.01..=3600.0).contains(&seconds), "it must be from 0.01 to 3600");
    Ok(Duration::from_secs_f64(seconds))
}

impl Options {
    fn selects(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| name.contains(part))
    }

    fn workloads(&self) -> Result<Vec<Workload>> {
        let mut all = workload::standard(self.python.as_deref(), self.many_partitions);
        all.retain(|workload| self.bootstrap.is_empty() || !workload.launches_brokers());
        for part in &self.only {
            let known = LIMITS.contains(part) || all.iter().any(|workload| workload.name().contains(part));
            ensure!(known, "no row's name contains {part:?}: see --list");
        }
        all.retain(|workload| self.selects(&workload.name()));
        Ok(all)
    }
}

fn run(options: &Options) -> Result<()> {
    let workloads = options.workloads()?;
    let with_limits = options.selects(LIMITS) || workloads.iter().any(Workload::is_compared_with_limits);
    if options.list {
        let names = with_limits.then(|| LIMITS.to_owned()).into_iter().chain(workloads.iter().map(Workload::name));
        names.for_each(|name| println!("{name}"));
        return Ok(());
    }

    let program = std::env::current_exe().context("cannot find this program's path")?;
    let scratch = Scratch::claim(&options.dir.clone().unwrap_or_else(|| program.with_file_name("")))?;
    let broker = options.broker.clone().unwrap_or_else(|| program.with_file_name("taffrail-broker"));
    let launcher = Launcher::new(broker, options.set.clone(), scratch.path());
    let budget = Budget { duration: options.seconds, bytes: options.megabytes * 1_000_000 };
    let mut report = Report::new(options.json.clone(), budget)?;

    let launched = options.bootstrap.is_empty().then(|| launcher.serve()).transpose()?;
    let (addresses, pids) = match &launched {
        Some(brokers) => brokers.iter().map(|broker| (broker.addresses.clone(), broker.pid())).unzip(),
        None => (options.bootstrap.clone(), options.pids.clone()),
    };
    let (cluster, brokers) = (Cluster::connect(&addresses, &Transport::Plain)?, Processes::new(pids)?);

    let limits = with_limits.then(|| Limits::measure(scratch.path(), budget)).transpose()?;
    for row in limits.iter().flat_map(Limits::rows) {
        report.add(row)?;
    }
    let bench = Bench { cluster, brokers, launcher, limits, budget };
    for workload in &workloads {
        let row = workload.run(&bench).with_context(|| workload.name());
        if row.is_err() {
            launched.iter().flatten().for_each(|broker| eprintln!("{}", broker.log_tail()));
        }
        report.add(row?)?;
    }
    options.plots.as_ref().map_or(Ok(()), |dir| plot::draw(&report.rows, dir))
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
