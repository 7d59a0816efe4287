//! Producers that are processes of a stock client, which is what limits them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use taffrail_protocol::RecordSet;
use taffrail_protocol::batch::Batch;

use super::{Bench, consumer};
use crate::client::{PATIENCE, Topic, TopicSpec, check};
use crate::report::{Column, Figures, RECORDS_PER_S};
use crate::threads;

const PRODUCER: &str = include_str!("../../python_producer.py");

#[derive(Serialize)]
pub struct Python {
    #[serde(skip)]
    pub program: PathBuf,
    pub processes: usize,
    #[serde(flatten)]
    pub topic: TopicSpec,
}

pub fn produce(bench: &Bench, spec: &Python) -> Result<Figures> {
    let topic = Topic::create(&bench.cluster, spec.topic)?;
    let run = |process: usize| {
        let mut command = Command::new(&spec.program);
        command.args(["-c", PRODUCER, &bench.cluster.bootstrap, &topic.name, &process.to_string()]);
        let output = command.arg(bench.budget.duration.as_secs_f64().to_string()).output();
        let output = output.with_context(|| format!("cannot run {}", spec.program.display()))?;
        ensure!(output.status.success(), "a producer failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice::<(usize, f64, f64)>(&output.stdout)?)
    };
    let cpu_before_s = bench.brokers.cpu_s()?;
    let runs = threads::each(0..spec.processes, run)?;
    let cpu_s = bench.brokers.cpu_s()? - cpu_before_s;
    let (began_s, ended_s) = runs.iter().fold((f64::MAX, 0.0), |all, run| (all.0.min(run.1), run.2.max(all.1)));

    let values = |(process, run): (usize, &(usize, _, _))| (0..run.0).map(move |number| format!("{process} {number}"));
    let sent: BTreeSet<_> = runs.iter().enumerate().flat_map(values).collect();
    let count = sent.len() as f64;
    topic.check_steady()?;
    read_back(&topic, sent)?;
    Ok(vec![
        (RECORDS_PER_S, count / (ended_s - began_s)),
        (Column("cpu_us_per_record", "CPU us/record"), cpu_s * 1e6 / count),
    ])
}

fn read_back(topic: &Topic, mut unread: BTreeSet<String>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    for (leader, &partition) in
        topic.leaders.iter().flat_map(|leader| leader.partitions.iter().map(move |p| (leader, p)))
    {
        let (mut connection, mut offset, mut end) = (topic.cluster.open(&leader.address)?, 0, 1);
        while offset < end {
            ensure!(Instant::now() < deadline, "acknowledged records cannot be read");
            let response = connection.call(&consumer::request(&topic.name, [(partition, offset)].into_iter()))?;
            let data = response.responses.into_iter().flat_map(|topic| topic.partitions).next();
            let data = data.context("the answer lacks the partition")?;
            check(data.error_code).with_context(|| format!("cannot read partition {partition}"))?;
            end = data.high_watermark;
            for batch in Batch::split(data.records.and_then(RecordSet::into_bytes).unwrap_or_default()).flatten() {
                for record in &batch.records(usize::MAX)? {
                    let value = String::from_utf8_lossy(record?.value.unwrap_or_default());
                    ensure!(unread.remove(value.trim_end()), "{:?} was not sent, or came twice", value.trim_end());
                }
                offset = batch.header.next_offset();
            }
        }
    }
    ensure!(unread.is_empty(), "{} acknowledged records are missing", unread.len());
    Ok(())
}
