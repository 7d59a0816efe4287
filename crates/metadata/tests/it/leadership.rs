//! Rules 10 and 16 to 19.

use taffrail_metadata::{Harm, Reason, Record, proposals};

use crate::cluster::{Cluster, PARTITION, Restart};

/// Brokers 1 and 2 were the last ISR that met min ISR, and both are down.
fn all_down() -> Cluster {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    cluster.fence(&[0, 1, 2]);
    assert_eq!((cluster.state().leader, &cluster.state().quorum[..]), (None, &[1, 2][..]));
    cluster
}

#[test]
fn one_fence_record_shrinks_the_isr_and_elects() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    cluster.fence(&[0]);
    assert_eq!(cluster.swaps.last().unwrap().records, [Record::Fence { broker: 0 }]);
    let state = cluster.state();
    assert_eq!((state.leader, state.leader_epoch > 0, &state.isr[..]), (Some(1), true, &[1, 2][..]));
    assert!(state.eligible.is_empty());
}

#[test]
fn a_broker_that_was_fenced_while_alive_is_immune_to_fast_fences() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    let (witness, target) = (cluster.actor(1), cluster.actor(0));
    cluster.run(|image| proposals::fence_refused(image, witness, target)).unwrap();
    assert_eq!(cluster.run(|image| proposals::fence_refused(image, target, witness)), Err(Reason::Stale));
    cluster.run(|image| proposals::unfence(image, target)).unwrap();
    cluster.run(|image| proposals::fence_refused(image, witness, target)).unwrap();
    assert!(cluster.image.is_active(0));
    cluster.run(|image| proposals::fence_expired(image, target, 1)).unwrap();
    assert!(!cluster.image.is_active(0));
}

#[test]
fn a_stale_epoch_changes_no_isr() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    let (leader, old_follower, old_epoch) = (cluster.actor(0), cluster.actor(2), cluster.state().epoch);
    cluster.restart(2, Restart::Wiped);
    let (follower, epoch) = (cluster.actor(2), cluster.state().epoch);
    for (epoch, joiner) in [(old_epoch, follower), (epoch, old_follower)] {
        let refused = cluster.run(|image| proposals::change_isr(image, leader, PARTITION, epoch, &[joiner], &[]));
        assert_eq!(refused, Err(Reason::Stale));
    }
    cluster.run(|image| proposals::stop(image, follower)).unwrap();
    assert_eq!(cluster.change_isr(&[2], &[]), Err(Reason::Stale));
}

#[test]
fn who_drops_out_below_min_isr_stays_eligible_until_min_isr_is_lowered() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    cluster.change_isr(&[], &[2]).unwrap();
    cluster.change_isr(&[], &[1]).unwrap();
    assert_eq!(cluster.state().eligible[..], [1]);
    cluster.fence(&[0]);
    assert_eq!((cluster.state().leader, &cluster.state().eligible[..]), (Some(1), &[0][..]));
    cluster.set("min.insync.replicas", "1");
    assert_eq!((&cluster.state().eligible[..], &cluster.state().quorum[..]), (&[][..], &[1][..]));
}

#[test]
fn only_a_clean_shutdown_on_the_same_volume_vouches() {
    use Restart::*;
    for (how, leader) in [(Clean, Some(2)), (Crashed, None), (RolledBack, None), (OnAnotherClaim, None), (Wiped, None)]
    {
        let mut cluster = all_down();
        cluster.restart(2, how);
        assert_eq!(cluster.state().leader, leader);
    }
}

#[test]
fn the_longest_log_of_the_quorum_wins_once_all_have_answered() {
    let mut cluster = all_down();
    (0..3).for_each(|broker| cluster.restart(broker, Restart::Crashed));
    cluster.report(0, 9, 99);
    cluster.report(1, 3, 50);
    assert_eq!(cluster.state().leader, None);
    cluster.report(2, 4, 40);
    assert_eq!((cluster.state().leader, &cluster.state().isr[..]), (Some(2), &[2][..]));
}

/// The highest (epoch, offset) alone would lose a record: broker 1 wrote one in epoch 2 that was never committed, and
/// cut it to make room for the committed one of epoch 1. Its snapshot still has it.
#[test]
fn a_restored_log_loses_to_an_intact_one_however_late_its_epoch() {
    let mut cluster = all_down();
    cluster.restart(1, Restart::RolledBack);
    cluster.restart(2, Restart::Crashed);
    cluster.report(1, 2, 11);
    cluster.report(2, 1, 11);
    assert_eq!(cluster.state().leader, Some(2));
}

#[test]
fn after_the_wait_one_member_is_enough_only_under_disk_and_on_its_own_volume() {
    use Restart::*;
    let cases =
        [("Disk", Crashed, Some(1)), ("Disk", RolledBack, None), ("Disk", Wiped, None), ("Replicated", Crashed, None)];
    for (durability, how, leader) in cases {
        let mut cluster = all_down();
        cluster.set("durability", durability);
        // Changing to Disk now does not sync what was lost before.
        cluster.set("durability", "Disk");
        cluster.restart(1, how);
        cluster.report(1, 0, 10);
        cluster.stop_waiting();
        assert_eq!(cluster.state().leader, leader, "{durability}");
    }
}

#[test]
fn a_change_to_disk_leaves_the_isr_doubted_until_its_leader_has_seen_it_sync() {
    for is_confirmed in [false, true] {
        let mut cluster = Cluster::with_partition(&[0, 1, 2]);
        let leader = cluster.actor(0);
        let confirm = |epoch| move |image: &_| proposals::confirm_synced(image, leader, PARTITION, epoch);
        cluster.set("durability", "Replicated");
        cluster.set("durability", "Disk");
        let outdated = cluster.state().epoch;
        cluster.set("durability", "Replicated");
        cluster.set("durability", "Disk");
        assert_eq!(cluster.run(confirm(outdated)), Err(Reason::Stale));
        if is_confirmed {
            cluster.run(confirm(cluster.state().epoch)).unwrap();
        }
        cluster.fence(&[0, 1, 2]);
        cluster.restart(1, Restart::Crashed);
        cluster.report(1, 0, 10);
        cluster.stop_waiting();
        assert_eq!(cluster.state().leader, is_confirmed.then_some(1));
    }
}

#[test]
fn blank_volumes_lead_only_when_a_person_asks_and_then_the_best_log_does() {
    let mut cluster = all_down();
    cluster.restart(0, Restart::Crashed);
    (1..3).for_each(|broker| cluster.restart(broker, Restart::Wiped));
    cluster.report(1, -1, 0);
    cluster.report(0, 0, 10);
    cluster.stop_waiting();
    assert_eq!(cluster.state().leader, None);
    cluster.run(|image| proposals::elect_unclean(image, PARTITION)).unwrap();
    assert_eq!((cluster.state().leader, &cluster.state().quorum[..]), (Some(0), &[0][..]));
}

#[test]
fn a_damaged_copy_is_given_up_unless_it_is_the_last() {
    let mut cluster = Cluster::with_partition(&[0, 1]);
    let (first, second) = (cluster.actor(0), cluster.actor(1));
    cluster.run(|image| proposals::disown(image, first, PARTITION, Harm::Blemished)).unwrap();
    assert_eq!((cluster.state().leader, &cluster.state().quorum[..]), (Some(1), &[1][..]));
    assert_eq!(
        cluster.run(|image| proposals::disown(image, second, PARTITION, Harm::Blemished)),
        Err(Reason::NoEligibleLeader)
    );
}

#[test]
fn a_damaged_copy_gives_way_only_to_one_that_runs_and_was_not_restored() {
    for (other, spared) in [(None, false), (Some(Restart::RolledBack), false), (Some(Restart::Crashed), true)] {
        let mut cluster = all_down();
        cluster.restart(1, Restart::Crashed);
        other.into_iter().for_each(|how| cluster.restart(2, how));
        let damaged = cluster.actor(1);
        assert_eq!(cluster.run(|image| proposals::disown(image, damaged, PARTITION, Harm::Blemished)).is_ok(), spared);
    }
}

#[test]
fn a_copy_that_still_serves_is_not_given_up_for_one_that_may_have_less() {
    let cases = [
        ("Disk", Restart::Crashed, Harm::Blemished, true),
        ("Disk", Restart::Damaged, Harm::Blemished, false),
        ("Replicated", Restart::Crashed, Harm::Blemished, false),
        ("Replicated", Restart::Clean, Harm::Blemished, true),
        ("Replicated", Restart::Crashed, Harm::Unusable, true),
    ];
    for (number, (durability, other, harm, is_spared)) in cases.into_iter().enumerate() {
        let mut cluster = Cluster::with_partition(&[0, 1, 2]);
        cluster.set("durability", durability);
        cluster.fence(&[2, 1]);
        cluster.restart(1, other);
        let leader = cluster.actor(0);
        let outcome = cluster.run(|image| proposals::disown(image, leader, PARTITION, harm));
        assert_eq!(outcome.is_ok(), is_spared, "case {number}");
    }
}

#[test]
fn a_restored_log_does_not_lead_by_itself_while_another_replica_may_have_more() {
    for (dropped_out_end, by_itself, in_the_end) in [(5, Some(2), 2), (50, None, 0)] {
        let mut cluster = all_down();
        cluster.restart(0, Restart::Crashed);
        cluster.restart(1, Restart::Wiped);
        cluster.restart(2, Restart::RolledBack);
        cluster.report(2, 0, 10);
        cluster.report(1, -1, 0);
        assert_eq!(cluster.state().leader, None);
        cluster.report(0, 0, dropped_out_end);
        assert_eq!(cluster.state().leader, by_itself);
        let _ = cluster.run(|image| proposals::elect_unclean(image, PARTITION));
        assert_eq!(cluster.state().leader, Some(in_the_end));
    }
}

#[test]
fn an_unclean_election_prefers_a_damaged_copy_to_an_empty_one() {
    let mut cluster = all_down();
    cluster.restart(1, Restart::Wiped);
    cluster.restart(2, Restart::Crashed);
    cluster.report(1, -1, 0);
    cluster.run(|image| proposals::elect_unclean(image, PARTITION)).unwrap();
    assert_eq!(cluster.state().leader, Some(2));
}

#[test]
fn a_stopping_broker_keeps_only_what_nobody_else_can_take() {
    for (replicas, leader) in [(&[0, 1, 2][..], 1), (&[0][..], 0)] {
        let mut cluster = Cluster::with_partition(replicas);
        let stopping = cluster.actor(0);
        cluster.run(|image| proposals::stop(image, stopping)).unwrap();
        assert_eq!(cluster.state().leader, Some(leader));
    }
}

#[test]
fn after_a_restore_nobody_vouches_and_no_epoch_or_producer_id_comes_again() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    cluster.run(|_| Ok(vec![Record::Restore { waived: vec![2] }])).unwrap();
    (0..2).for_each(|broker| cluster.restart(broker, Restart::Clean));
    assert_eq!(cluster.state().leader, None);
    cluster.report(0, 0, 5);
    cluster.report(1, 0, 6);
    assert_eq!(cluster.state().leader, Some(1));
    assert!(cluster.state().leader_epoch > 1_000_000 && cluster.actor(0).epoch > 1_000_000);
    assert_eq!(cluster.image.next_producer_id, 1_000_000_000);
}
