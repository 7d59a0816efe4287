//! Voluntary disruptions (rule 23).

use taffrail_metadata::proposals::{self, Disruption, Proposed};
use taffrail_metadata::{BrokerId, BrokerList};

use crate::cluster::{Cluster, PARTITION, Restart};

fn said(proposed: Proposed) -> String {
    proposed.err().map_or_else(String::new, |refusal| refusal.message)
}

fn admit(cluster: &mut Cluster, broker: BrokerId, disruption: Disruption) {
    cluster.run(|image| proposals::admit(image, broker, disruption)).unwrap();
}

#[test]
fn a_restart_needs_enough_other_replicas_in_sync() {
    let short = "too few other replicas are in sync for t-0";
    for (replicas, min_isr, lagging, broker, expected) in [
        (&[0, 1, 2][..], "2", &[][..], 0, ""),
        (&[0, 1, 2], "2", &[2], 0, short),
        (&[0, 1, 2], "2", &[2], 2, ""),
        (&[0, 1, 2], "2", &[2], 3, ""),
        (&[0, 1, 2], "2", &[1, 2], 2, short),
        (&[0, 1, 2], "1", &[2], 0, ""),
        (&[0, 1, 2], "3", &[], 0, ""),
        (&[0, 1], "2", &[], 0, ""),
        (&[0, 1], "1", &[1], 0, short),
        (&[0], "2", &[], 0, ""),
    ] {
        let mut cluster = Cluster::with_partition(replicas);
        cluster.set("min.insync.replicas", min_isr);
        if !lagging.is_empty() {
            cluster.change_isr(&[], lagging).unwrap();
        }
        let answer = said(proposals::admit(&cluster.image, broker, Disruption::Restart));
        assert_eq!(answer, expected, "{replicas:?}, min ISR {min_isr}, lagging {lagging:?}, broker {broker}");
    }
}

#[test]
fn one_broker_holds_the_gate_until_it_is_in_sync_and_leads_again() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    admit(&mut cluster, 0, Disruption::Restart);
    assert!(cluster.run(|image| proposals::admit(image, 3, Disruption::Restart)).is_err());
    assert_eq!(proposals::admit(&cluster.image, 0, Disruption::Restart), Ok(vec![]));

    cluster.fence(&[0]);
    assert_eq!(said(proposals::release(&cluster.image, 0)), "broker 0 is not running");
    cluster.restart(0, Restart::Clean);
    assert_eq!(said(proposals::release(&cluster.image, 0)), "broker 0 is not in sync for t-0");
    assert!(!proposals::has_caught_up(&cluster.image, 0));
    cluster.change_isr(&[0], &[]).unwrap();
    assert!(proposals::has_caught_up(&cluster.image, 0));
    assert_eq!(said(proposals::release(&cluster.image, 0)), "broker 0 has yet to lead t-0");
    cluster.run(|image| proposals::elect_preferred(image, PARTITION)).unwrap();
    cluster.run(|image| proposals::release(image, 0)).unwrap();
    admit(&mut cluster, 3, Disruption::Restart);
}

#[test]
fn an_admission_is_checked_again_and_no_other_broker_may_be_down() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    admit(&mut cluster, 0, Disruption::Restart);
    cluster.fence(&[3]);
    assert_eq!(said(proposals::admit(&cluster.image, 0, Disruption::Restart)), "broker 3 is not running");
    cluster.fence(&[1]);
    assert!(said(proposals::admit(&cluster.image, 0, Disruption::Restart)).ends_with("in sync for t-0"));
}

#[test]
fn a_replica_that_is_being_added_is_not_waited_for() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    cluster.run(|image| proposals::reassign(image, PARTITION, Some(&BrokerList::from(&[3, 1, 2][..])))).unwrap();
    admit(&mut cluster, 3, Disruption::Restart);
    assert!(proposals::has_caught_up(&cluster.image, 3));
    cluster.run(|image| proposals::release(image, 3)).unwrap();
}

#[test]
fn the_only_copy_is_not_replaced() {
    let mut cluster = Cluster::with_partition(&[0]);
    let answer = |broker| said(proposals::admit(&cluster.image, broker, Disruption::Replacement));
    assert_eq!([answer(0), answer(1)], ["no broker but 0 is in sync for t-0", ""]);

    // Given up all the same, it leaves a partition that must not hold the gate for ever.
    admit(&mut cluster, 0, Disruption::Restart);
    cluster.restart(0, Restart::Wiped);
    assert_eq!(cluster.state().leader, None);
    cluster.run(|image| proposals::release(image, 0)).unwrap();
}

#[test]
fn only_an_empty_broker_is_removed_and_only_a_stopped_one_forgotten() {
    let mut cluster = Cluster::with_partition(&[0, 3]);
    let removal = |cluster: &Cluster| said(proposals::admit(&cluster.image, 3, Disruption::Removal));
    assert_eq!(removal(&cluster), "broker 3 is still one of the declared brokers");
    cluster.run(|image| proposals::resize(image, 3, Default::default())).unwrap();
    cluster.run(proposals::rebalance).unwrap();
    assert_eq!(removal(&cluster), "broker 3 still holds t-0");
    cluster.change_isr(&[1], &[]).unwrap();
    assert!(removal(&cluster).contains("has yet to delete"));
    let (actor, done) = (cluster.actor(3), Vec::from_iter(cluster.image.deletions[&3].clone()));
    cluster.run(|image| proposals::confirm_deletions(image, actor, &done)).unwrap();
    admit(&mut cluster, 3, Disruption::Removal);

    assert_eq!(said(proposals::unregister(&cluster.image, 3)), "broker 3 is still running");
    cluster.fence(&[3]);
    assert_eq!(said(proposals::admit(&cluster.image, 0, Disruption::Restart)), "", "one that has left holds nothing");
    cluster.run(|image| proposals::unregister(image, 3)).unwrap();
    assert_eq!((cluster.image.admitted, cluster.image.brokers.len()), (None, 3));
}
