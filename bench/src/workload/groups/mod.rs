//! How long a new group takes to settle when all its members start at once.
//!
//! Members behave like Java consumers with default settings, and brokers keep their own defaults. So the figure
//! includes the waits that the protocols prescribe: the delay of a first rebalance, and heartbeat intervals.

mod classic;
mod kip848;
mod ownership;

use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;
use taffrail_protocol::messages::offset_fetch::OffsetFetchRequest;

use self::ownership::Ownership;
use super::Bench;
use crate::client::{Connection, PATIENCE, Topic, TopicSpec, check, retry, unique_name};
use crate::report::{Column, Figures};
use crate::threads;

/// Named as in the client's `group.protocol`.
#[derive(Clone, Copy, Debug, Serialize)]
pub enum Protocol {
    Classic,
    Consumer,
}

#[derive(Clone, Copy, Serialize)]
pub struct Group {
    pub protocol: Protocol,
    pub members: usize,
    #[serde(flatten)]
    pub topic: TopicSpec,
}

struct Member<'a> {
    index: usize,
    connection: Connection,
    group: &'a str,
    topic: &'a str,
    partitions: i32,
    ownership: &'a Ownership,
}

pub fn settle(bench: &Bench, spec: &Group) -> Result<Figures> {
    let (topic, group) = (Topic::create(&bench.cluster, spec.topic)?, unique_name());
    let ready_coordinator = || {
        let mut connection = bench.cluster.coordinator(&group)?;
        let response = connection.call(&OffsetFetchRequest { group_id: group.clone(), ..Default::default() })?;
        check(response.error_code).context("the coordinator is not ready")?;
        Ok(connection)
    };
    let connections = (0..spec.members).map(|_| retry(ready_coordinator)).collect::<Result<Vec<_>>>()?;
    bench.brokers.await_quiet()?;

    let (start, partitions) = (Instant::now(), spec.topic.partitions);
    let ownership = &Ownership::new(spec.members, partitions, start + PATIENCE);
    threads::each(connections.into_iter().enumerate(), |(index, connection)| {
        let member = Member { index, connection, group: &group, topic: &topic.name, partitions, ownership };
        let outcome = match spec.protocol {
            Protocol::Classic => classic::take_part(member),
            Protocol::Consumer => kip848::take_part(member),
        };
        outcome.inspect_err(|_| ownership.give_up())
    })?;
    let settled = ownership.settled_at().with_context(|| format!("the group did not settle in {PATIENCE:?}"))?;
    Ok(vec![(Column("settled_s", "settled in s"), (settled - start).as_secs_f64())])
}
