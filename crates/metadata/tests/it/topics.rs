//! Creating and deleting topics, and where their replicas go.

use std::collections::{BTreeMap, BTreeSet};

use taffrail_metadata::proposals::{self, Layout};
use taffrail_metadata::{BrokerId, Image, Reason};

use crate::cluster::{Cluster, PARTITION};

fn create(cluster: &mut Cluster, name: &str, partitions: i32, factor: Option<i16>) -> Result<(), Reason> {
    let (id, layout) = (cluster.uuid(), Layout::Counts { partitions: Some(partitions), replication_factor: factor });
    cluster.run(|image| proposals::create_topic(image, id, name, &layout, &BTreeMap::new()))
}

/// The difference between the busiest broker and the idlest.
fn spread(image: &Image, held: impl Iterator<Item = BrokerId>) -> usize {
    let mut counts = vec![0; image.brokers.len()];
    held.for_each(|broker| counts[broker as usize] += 1);
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn leaders_and_replicas_are_even_and_no_rack_has_two_copies() {
    let mut rng = fastrand::Rng::with_seed(1);
    for brokers in [3, 6, 9] {
        let mut cluster = Cluster::of(brokers);
        (0..40).for_each(|n| create(&mut cluster, &format!("t{n}"), rng.i32(1..12), None).unwrap());
        let image = &cluster.image;
        assert!(spread(image, image.partitions().filter_map(|(_, partition)| partition.leader)) <= 1);
        assert!(spread(image, image.partitions().flat_map(|(_, partition)| partition.replicas.clone())) <= 2);
        for (_, partition) in image.partitions() {
            assert_eq!(partition.replicas.iter().map(|id| id % 3).collect::<BTreeSet<_>>().len(), 3);
        }
    }
}

#[test]
fn a_failed_brokers_leaderships_spread_over_the_others() {
    let mut cluster = Cluster::of(3);
    create(&mut cluster, "t", 60, None).unwrap();
    cluster.fence(&[0]);
    assert_eq!(cluster.image.partitions().filter(|(_, partition)| partition.leader == Some(1)).count(), 30);
}

#[test]
fn the_default_replication_factor_follows_the_declared_brokers_not_the_running_ones() {
    let mut cluster = Cluster::of(1);
    create(&mut cluster, "alone", 1, None).unwrap();
    cluster.run(|image| proposals::declare(image, Some(5), BTreeMap::new())).unwrap();
    create(&mut cluster, "declared", 1, None).unwrap();
    let state = |name| cluster.image.topic_named(name).unwrap().partitions[0].clone();
    assert_eq!((state("alone").replicas.len(), state("declared").replicas.len()), (1, 3));
    assert_eq!((state("declared").leader, &state("declared").isr[..]), (Some(0), &[0][..]));
}

#[test]
fn bad_names_and_counts_are_refused_by_kind() {
    let mut cluster = Cluster::of(3);
    create(&mut cluster, "a.b", 1, None).unwrap();
    create(&mut cluster, &"x".repeat(249), 1, None).unwrap();
    for name in ["", ".", "..", "a/b", "a b", "é", "a_b", &"x".repeat(250)] {
        assert_eq!(create(&mut cluster, name, 1, None), Err(Reason::InvalidTopic), "{name:?}");
    }
    assert_eq!(create(&mut cluster, "a.b", 1, None), Err(Reason::TopicExists));
    assert_eq!(create(&mut cluster, "c", 0, None), Err(Reason::InvalidPartitions));
    assert_eq!(create(&mut cluster, "c", i32::MAX, None), Err(Reason::LimitReached));
    assert_eq!(create(&mut cluster, "c", 1, Some(4)), Err(Reason::InvalidReplicationFactor));
    assert_eq!(create(&mut cluster, "c", 1, Some(0)), Err(Reason::InvalidReplicationFactor));
}

#[test]
fn a_deletion_stays_until_each_volume_confirms_it() {
    let mut cluster = Cluster::with_partition(&[0, 2]);
    cluster.run(|image| proposals::delete_topic(image, PARTITION.topic)).unwrap();
    let (order, holder) = (*cluster.image.deletions[&2].first().unwrap(), cluster.actor(2));
    cluster.run(|image| proposals::confirm_deletions(image, holder, &[order])).unwrap();
    assert!(cluster.image.topic_named("t").is_none());
    assert_eq!(cluster.image.deletions.keys().collect::<Vec<_>>(), [&0]);
}
