//! Rebalancing, replication factors and the format level.

use std::collections::BTreeSet;

use taffrail_metadata::proposals::{self, Layout, MAX_CONCURRENT_MOVES};
use taffrail_metadata::{BrokerId, Election, OFFSETS_TOPIC, Partition, Reason, Record};

use crate::cluster::{Cluster, Restart};

fn create(cluster: &mut Cluster, name: &str, partitions: i32, factor: i16) {
    let (id, layout) =
        (cluster.uuid(), Layout::Counts { partitions: Some(partitions), replication_factor: Some(factor) });
    cluster.run(|image| proposals::create_topic(image, id, name, &layout, &Default::default())).unwrap();
}

fn partitions<'a>(cluster: &'a Cluster, name: &str) -> &'a [Partition] {
    &cluster.image.topic_named(name).unwrap().partitions
}

fn resize(cluster: &mut Cluster, brokers: i32) {
    cluster.run(|image| proposals::resize(image, brokers as u32, Default::default())).unwrap();
    (cluster.image.brokers.len() as i32..brokers).for_each(|broker| cluster.restart(broker, Restart::Wiped));
}

fn forget_racks(cluster: &mut Cluster) {
    cluster.image.brokers.values_mut().for_each(|broker| broker.registration.rack = None);
}

/// Does the brokers' part of up to `limit` moves. Returns how many replicas were copied.
fn complete_moves(cluster: &mut Cluster, limit: usize) -> usize {
    let image = cluster.image.clone();
    let moves = image.partitions().filter_map(|(id, state)| Some((id, state, state.reassignment.as_ref()?)));
    let mut copied = 0;
    for (partition, state, moving) in moves.take(limit) {
        copied += moving.adding().count();
        cluster.image.apply(&Record::ChangeIsr { partition, based_on_epoch: state.epoch, isr: state.replicas.clone() });
        cluster.image.apply(&Record::Elect { partition, leader: moving.target[0], election: Election::InSync });
    }
    copied
}

fn rebalance(cluster: &mut Cluster) -> usize {
    let mut copied = 0;
    for _ in 0..1000 {
        if proposals::partitions_to_move(&cluster.image).is_none() {
            return copied;
        }
        cluster.run(proposals::rebalance).unwrap();
        let moving = cluster.image.partitions().filter(|(_, state)| state.reassignment.is_some()).count();
        assert!(moving <= MAX_CONCURRENT_MOVES);
        copied += complete_moves(cluster, 40);
    }
    panic!("the rebalance does not end");
}

/// The gap between the busiest and the idlest broker.
fn spread(brokers: i32, all: impl Iterator<Item = BrokerId>) -> usize {
    let mut counts = vec![0; brokers as usize];
    all.for_each(|broker| counts[broker as usize] += 1);
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn any_change_of_size_ends_even_and_copies_little_more_than_it_must() {
    for (before, after) in [(3, 4), (3, 5), (3, 9), (5, 3), (5, 4), (9, 4)] {
        let mut cluster = Cluster::of(before);
        forget_racks(&mut cluster);
        let topics = [("a", 200, 3), ("b", 12, 2), ("c", 7, 1), ("d", 3, 3)];
        topics.iter().for_each(|(name, count, factor)| create(&mut cluster, name, *count, *factor));
        resize(&mut cluster, after);
        forget_racks(&mut cluster);
        let copied = rebalance(&mut cluster);

        let least = 640 * before.abs_diff(after) as usize / before.max(after) as usize;
        assert!(copied <= least + least / 5, "{before} to {after}: {copied} copies, where {least} would do");
        for (name, _, factor) in topics {
            let partitions = partitions(&cluster, name);
            assert!(partitions.iter().all(|partition| partition.replicas.len() == factor as usize));
            assert!(spread(after, partitions.iter().flat_map(|p| p.replicas.clone())) <= 1, "{before} {after} {name}");
            assert!(spread(after, partitions.iter().map(|p| p.replicas[0])) <= 2, "{before} {after} {name}");
        }
    }
}

#[test]
fn many_small_topics_are_spread_too() {
    let mut cluster = Cluster::of(1);
    (0..30).for_each(|number| create(&mut cluster, &format!("t{number}"), 1, 1));
    resize(&mut cluster, 3);
    assert_eq!(rebalance(&mut cluster), 20);
    assert_eq!(spread(3, cluster.image.partitions().map(|(_, partition)| partition.replicas[0])), 0);
}

#[test]
fn new_racks_start_a_rebalance_that_parts_the_replicas() {
    let mut cluster = Cluster::of(6);
    let with_racks = cluster.image.brokers.clone();
    forget_racks(&mut cluster);
    let (id, layout) = (cluster.uuid(), Layout::Assigned(vec![[0, 3, 1][..].into(); 12]));
    rebalance(&mut cluster);
    cluster.run(|image| proposals::create_topic(image, id, "t", &layout, &Default::default())).unwrap();
    assert_eq!(rebalance(&mut cluster), 0, "a person's assignment is left alone");

    cluster.image.brokers = with_racks;
    rebalance(&mut cluster);
    for partition in partitions(&cluster, "t") {
        assert_eq!(partition.replicas.iter().map(|broker| broker % 3).collect::<BTreeSet<_>>().len(), 3);
    }
}

#[test]
fn internal_topics_follow_the_number_of_brokers_and_others_must_fit() {
    let mut cluster = Cluster::of(1);
    for name in [OFFSETS_TOPIC, "__transaction_state", "t"] {
        create(&mut cluster, name, 50, 1);
    }
    for (brokers, factor) in [(3, 3), (5, 3), (2, 2)] {
        resize(&mut cluster, brokers);
        rebalance(&mut cluster);
        for (name, factor) in [(OFFSETS_TOPIC, factor), ("__transaction_state", factor), ("t", 1)] {
            assert!(partitions(&cluster, name).iter().all(|partition| partition.replicas.len() == factor), "{name}");
        }
    }
    cluster.run(|image| proposals::set_replication_factor(image, "t", 2)).unwrap();
    let refusal = proposals::resize(&cluster.image, 1, Default::default()).unwrap_err();
    assert_eq!(refusal.message, "these topics have more than 1 replicas: t (2)");
}

#[test]
fn a_rebalance_waits_for_every_broker_and_turns_round_when_the_size_does() {
    let mut cluster = Cluster::of(3);
    create(&mut cluster, "t", 10, 3);
    cluster.run(|image| proposals::resize(image, 4, Default::default())).unwrap();
    assert_eq!(proposals::rebalance(&cluster.image).unwrap_err().message, "broker 3 is not running");
    cluster.restart(3, Restart::Wiped);
    cluster.run(proposals::rebalance).unwrap();
    assert!(partitions(&cluster, "t").iter().any(|partition| partition.replicas.contains(&3)));
    resize(&mut cluster, 3);
    assert_eq!(rebalance(&mut cluster), 0);
    assert!(partitions(&cluster, "t").iter().all(|partition| !partition.replicas.contains(&3)));
}

#[test]
fn a_new_replication_factor_keeps_the_leaders_and_spreads_over_racks() {
    let mut cluster = Cluster::of(6);
    create(&mut cluster, "t", 12, 1);
    let leaders = |cluster: &Cluster| partitions(cluster, "t").iter().map(|p| p.replicas[0]).collect::<Vec<_>>();
    let before = leaders(&cluster);
    for (factor, copies) in [(3, 24), (2, 0)] {
        cluster.run(|image| proposals::set_replication_factor(image, "t", factor)).unwrap();
        assert_eq!(proposals::set_replication_factor(&cluster.image, "t", factor), Ok(vec![]));
        assert_eq!(complete_moves(&mut cluster, usize::MAX), copies);
        assert_eq!(leaders(&cluster), before);
        for partition in partitions(&cluster, "t") {
            assert_eq!(partition.replicas.iter().map(|broker| broker % 3).collect::<BTreeSet<_>>().len(), factor);
        }
    }
    for factor in [0, 7] {
        let refused = cluster.run(|image| proposals::set_replication_factor(image, "t", factor));
        assert_eq!(refused, Err(Reason::InvalidReplicationFactor));
    }
}

/// The brokers here register as a later build would.
#[test]
fn the_format_level_rises_only_when_everybody_supports_it() {
    let mut cluster = Cluster::of(2);
    let said =
        |cluster: &Cluster, level, own| proposals::raise_format_level(&cluster.image, level, own).unwrap_err().message;
    let upgrade =
        |cluster: &mut Cluster, id| cluster.image.brokers.get_mut(&id).unwrap().registration.max_format_level = 2;
    let earlier_build = cluster.image.brokers[&0].registration.clone();
    assert_eq!(proposals::raise_format_level(&cluster.image, 1, 1), Ok(vec![]));
    upgrade(&mut cluster, 0);
    cluster.fence(&[1]);
    assert_eq!(said(&cluster, 2, 2), "broker 1 supports levels up to 1");
    upgrade(&mut cluster, 1);
    assert_eq!(said(&cluster, 2, 1), "this program supports levels up to 1");
    cluster.image.declared_brokers = Some(3);
    assert_eq!(said(&cluster, 2, 2), "broker 2 has never run");
    cluster.image.declared_brokers = Some(2);

    cluster.run(|image| proposals::raise_format_level(image, 2, 2)).unwrap();
    assert_eq!(said(&cluster, 1, 2), "the cluster is at level 2, and the level never falls");
    assert!(proposals::register(&cluster.image, 0, &earlier_build, &Default::default()).is_err());
}
