//! Reassignments, and the deletions that follow them (rule 6).

use taffrail_metadata::{BrokerId, BrokerList, Reason, proposals};

use crate::cluster::{Cluster, PARTITION};

fn reassign(cluster: &mut Cluster, target: Option<&[BrokerId]>) -> Result<(), Reason> {
    cluster.run(|image| proposals::reassign(image, PARTITION, target.map(BrokerList::from).as_ref()))
}

fn owing_deletions(cluster: &Cluster) -> Vec<BrokerId> {
    cluster.image.deletions.keys().copied().collect()
}

#[test]
fn a_move_ends_once_its_target_is_in_sync_and_leads() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    reassign(&mut cluster, Some(&[3, 1, 2])).unwrap();
    cluster.change_isr(&[3], &[]).unwrap();
    assert_eq!((&cluster.state().replicas[..], owing_deletions(&cluster)), (&[3, 1, 2, 0][..], vec![]));
    let (leader, epoch) = (cluster.actor(0), cluster.state().epoch);
    cluster.run(|image| proposals::hand_over(image, leader, PARTITION, epoch, 3)).unwrap();
    let state = cluster.state();
    assert_eq!((&state.replicas[..], state.isr.len(), &state.reassignment), (&[3, 1, 2][..], 3, &None));
    assert_eq!(owing_deletions(&cluster), [0]);
}

#[test]
fn growing_from_one_replica_raises_min_isr_only_at_the_end() {
    let mut cluster = Cluster::with_partition(&[0]);
    reassign(&mut cluster, Some(&[0, 1, 2])).unwrap();
    assert_eq!(cluster.state().min_isr(None), 1);
    cluster.change_isr(&[1, 2], &[]).unwrap();
    assert_eq!(cluster.state().min_isr(None), 2);
}

#[test]
fn cancelling_moves_back_and_adding_again_calls_off_the_deletion() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    assert_eq!(reassign(&mut cluster, None), Err(Reason::NoReassignment));
    reassign(&mut cluster, Some(&[0, 1, 3])).unwrap();
    reassign(&mut cluster, None).unwrap();
    assert_eq!((&cluster.state().replicas[..], owing_deletions(&cluster)), (&[0, 1, 2][..], vec![3]));
    let (earlier, holder) = (*cluster.image.deletions[&3].first().unwrap(), cluster.actor(3));
    reassign(&mut cluster, Some(&[0, 1, 3])).unwrap();
    assert_eq!(owing_deletions(&cluster), [0; 0]);
    reassign(&mut cluster, None).unwrap();
    cluster.run(|image| proposals::confirm_deletions(image, holder, &[earlier])).unwrap();
    assert_eq!(owing_deletions(&cluster), [3], "a late confirmation must not stand for the later order");
}

#[test]
fn a_target_names_known_brokers_once_each() {
    let mut cluster = Cluster::with_partition(&[0, 1, 2]);
    for target in [&[][..], &[0, 0], &[0, 9], &[-1]] {
        assert_eq!(reassign(&mut cluster, Some(target)), Err(Reason::InvalidAssignment), "{target:?}");
    }
}
