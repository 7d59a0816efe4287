//! Every row, in the order in which they run.

use std::path::Path;

use super::commits::Commits;
use super::groups::{Group, Protocol};
use super::producer::Acks;
use super::python::Python;
use super::records::Traffic;
use super::{Work, Workload};
use crate::client::{Durability, TopicSpec};
use crate::payload::batch_bytes_for;

const KB: usize = 1024;

fn topic(partitions: i32) -> TopicSpec {
    TopicSpec { partitions, replication_factor: 3, durability: Durability::Disk }
}

fn traffic(record_bytes: usize, batch_bytes: usize) -> Traffic {
    Traffic { record_bytes, batch_bytes, acks: Acks::All, producers_per_leader: 1, topic: topic(6) }
}

#[derive(Default)]
struct Rows(Vec<Workload>);

impl Rows {
    fn add(&mut self, name: impl Into<String>, work: Work) {
        self.0.push(Workload { name: name.into(), work });
    }

    fn add_for_both_durabilities(&mut self, name: &str, work: fn(Traffic) -> Work, traffic: Traffic) {
        for durability in [Durability::Disk, Durability::Replicated] {
            let topic = TopicSpec { durability, ..traffic.topic };
            self.add(format!("{name}/{durability:?}"), work(Traffic { topic, ..traffic }));
        }
    }
}

pub fn standard(python: Option<&Path>, many_partitions: i32) -> Vec<Workload> {
    let (large, small, single) = (traffic(KB, 256 * KB), traffic(200, 16 * KB), traffic(200, 0));
    let mut rows = Rows::default();
    rows.add("memory/idle", Work::IdleMemory);
    rows.add_for_both_durabilities("produce/100KB-in-1000KB", Work::Produce, traffic(100 * KB, 1000 * KB));
    rows.add_for_both_durabilities("produce/1KB-in-256KB", Work::Produce, large);
    rows.add_for_both_durabilities("produce/200B-in-256KB", Work::Produce, traffic(200, 256 * KB));
    rows.add_for_both_durabilities("produce/200B-in-16KB", Work::Produce, small);
    for records in [1, 50, 200] {
        rows.add(format!("batch/{records}-records"), Work::Produce(traffic(200, batch_bytes_for(records, 200))));
    }
    for acks in [Acks::None, Acks::Leader, Acks::All] {
        rows.add(format!("acks/{acks:?}"), Work::Produce(Traffic { acks, ..small }));
    }
    for partitions in [6, 100, 1000] {
        rows.add(format!("partitions/{partitions}"), Work::Produce(Traffic { topic: topic(partitions), ..small }));
    }
    for producers_per_leader in [1, 4, 16] {
        let traffic = Traffic { producers_per_leader, topic: topic(48), ..small };
        rows.add(format!("producers/{}", 3 * producers_per_leader), Work::Produce(traffic));
    }
    rows.add_for_both_durabilities("one-at-a-time/200B", Work::OneAtATime, single);
    rows.add_for_both_durabilities("fixed-rate/200B", Work::FixedRate, single);
    rows.add("cold-consumer/200B", Work::ColdConsumer(single));
    rows.add_for_both_durabilities("consume/1KB-in-256KB", Work::Consume, large);
    rows.add("consume/200B-by-50", Work::Consume(traffic(200, batch_bytes_for(50, 200))));
    rows.add("memory/after-load", Work::MemoryAfterLoad);
    for (program, processes) in python.into_iter().flat_map(|program| [(program, 1), (program, 10)]) {
        let topic = TopicSpec { replication_factor: 2, ..topic(5) };
        let work = Work::Python(Python { program: program.to_owned(), processes, topic });
        rows.add(format!("kafka-python/processes-{processes}"), work);
    }
    rows.add_for_both_durabilities("transact/1KB-in-256KB", Work::Transact, large);
    for protocol in [Protocol::Classic, Protocol::Consumer] {
        let name = format!("groups/100-on-1000/{protocol:?}");
        rows.add(name, Work::Settle(Group { protocol, members: 100, topic: topic(1000) }));
    }
    rows.add("groups/commits", Work::Commit(Commits { groups: 32, in_flight: 8, topic: topic(1) }));
    rows.add("tls/producing", Work::TlsProduce(large));
    rows.add("tls/consuming", Work::TlsConsume(large));
    rows.add("scale/partitions", Work::ManyPartitions(Traffic { topic: topic(many_partitions), ..single }));
    rows.add("scale/tenfold-data", Work::TenfoldData(large));
    rows.add("dev/launch-to-first-ack", Work::DevStartup);
    rows.0
}
