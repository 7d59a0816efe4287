//! Transactions whose coordinator and partitions are on different brokers, and move.

use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Verdict::{Abort, Commit};

use crate::support::*;
use crate::transactions::LONG_MS;

const NONE: ErrorCode = ErrorCode::NONE;

/// Broker 0 leads the topic, broker 1 coordinates transactions and broker 2 groups.
fn start() -> (Cluster, Topic, [Client; 3]) {
    let cluster = Cluster::start(3, &ONE_COORDINATOR);
    let topic = cluster.replicated_topic("t");
    for (key_type, name, leader) in [(1, "__transaction_state", 1), (0, "__consumer_offsets", 2)] {
        (0..3).for_each(|id| _ = cluster.client(id).coordinator(key_type, "any"));
        cluster.move_leader(&Topic::unknown(name), leader);
    }
    let clients = [0, 1, 2].map(|id| cluster.client(id));
    (cluster, topic, clients)
}

#[test]
fn an_open_transaction_goes_on_under_new_leaders_and_coordinators() {
    for generation in [V1, V2] {
        let (mut cluster, topic, [mut leader, mut coordinator, mut groups]) = start();
        let mut producer = Producer::start(&mut coordinator, "p", generation, LONG_MS);
        assert_eq!(leader.ask(&producer.end_request(Abort)).error_code, ErrorCode::NOT_COORDINATOR);
        assert_eq!([producer.add(&mut coordinator, &topic), producer.write(&mut leader, &topic, "aborted")], [NONE; 2]);
        assert_eq!(producer.end(&mut coordinator, Abort), NONE);
        assert_eq!([producer.add(&mut coordinator, &topic), producer.write(&mut leader, &topic, "before")], [NONE; 2]);
        assert_eq!([producer.add_offsets(&mut coordinator), producer.commit_offset(&mut groups, &topic, 9)], [NONE; 2]);

        cluster.move_leader(&topic, 2);
        cluster.move_leader(&Topic::unknown("__consumer_offsets"), 0);
        let (mut leader, mut groups) = (groups, leader);
        cluster.kill(1);
        cluster.wait_for_all(|client| client.coordinator(1, "p") != 1);
        let mut coordinator = cluster.client(leader.coordinator(1, "p"));
        assert_eq!(leader.stable_offset(&topic), 2);
        assert_eq!(groups.stable_group_offset(&topic), Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));
        assert_eq!([producer.write(&mut leader, &topic, "after"), producer.end(&mut coordinator, Commit)], [NONE; 2]);
        assert_eq!(leader.read_committed(&topic, 0), ["before", "after"]);
        assert_eq!(groups.await_group_offset(&topic), 9);
    }
}

#[test]
fn a_coordinator_that_takes_over_finishes_a_decided_transaction() {
    let (mut cluster, _, [_, mut coordinator, _]) = start();
    let lone = coordinator.create_assigned("lone", &[0]);
    let mut producer = Producer::start(&mut coordinator, "p", V2, LONG_MS);
    assert_eq!(producer.write(&mut cluster.client(0), &lone, "x"), NONE);
    let mut late = producer.clone();
    cluster.stop(0);
    assert_eq!(producer.end(&mut coordinator, Commit), NONE);
    assert_eq!(coordinator.describe_transaction("p").transaction_state, "PrepareCommit");
    assert_eq!(coordinator.ask(&init_request("p", LONG_MS)).error_code, ErrorCode::CONCURRENT_TRANSACTIONS);

    cluster.stop(1);
    cluster.launch(0);
    assert_eq!(cluster.client(0).read_committed(&lone, 0), ["x"]);
    let mut successor = cluster.client(cluster.client(2).coordinator(1, "p"));
    assert_eq!((late.end(&mut successor, Commit), late.epoch), (NONE, producer.epoch));
}
