//! From launching `dev` on an empty directory to its first acknowledged write, a topic's creation included.

use std::time::Instant;

use anyhow::{Context, Result};

use super::producer::Producer;
use crate::client::{Cluster, Durability, Topic, TopicSpec, Transport};
use crate::launch::Launcher;
use crate::payload::Payload;
use crate::report::{Column, Figures, P50_MS};

const ROUNDS: usize = 5;
const TOPIC: TopicSpec = TopicSpec { partitions: 1, replication_factor: 3, durability: Durability::Disk };

pub fn first_ack(launcher: &Launcher) -> Result<Figures> {
    let mut times_ms = (0..ROUNDS).map(|round| first_ack_ms(launcher, round)).collect::<Result<Vec<_>>>()?;
    times_ms.sort_by(f64::total_cmp);
    Ok(vec![(P50_MS, times_ms[ROUNDS / 2]), (Column("max_ms", "max ms"), times_ms[ROUNDS - 1])])
}

fn first_ack_ms(launcher: &Launcher, round: usize) -> Result<f64> {
    let start = Instant::now();
    let dev = launcher.dev(round)?;
    let cluster =
        Cluster::connect(&dev.addresses.split(',').map(str::to_owned).collect::<Vec<_>>(), &Transport::Plain)?;
    let payload = Payload::new(cluster.new_producer()?, None, 200, 0)?;
    let topic = Topic::create(&cluster, TOPIC)?;
    Producer::open(&topic, topic.leaders.first().context("the topic has no leader")?, &payload)?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}
