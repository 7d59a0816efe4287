//! Cuts each topic into one run of partitions for each subscriber. Topics with the same subscribers and the same
//! number of partitions are cut alike, so that they can be joined.

use taffrail_metadata::PartitionId;

use super::Problem;
use crate::topics::Partitions;

pub(super) fn assign(problem: &Problem<'_>) -> Vec<Partitions> {
    let by_subscription = problem.members_by_subscription();
    let mut targets = vec![Vec::new(); problem.members.len()];
    for pool in problem.pools() {
        let mut members: Vec<usize> = pool.members(&by_subscription).collect();
        members.sort_unstable();
        for &(topic, count) in &pool.topics {
            let mut rest = (0..count).map(|index| PartitionId { topic, index });
            for (served, member) in members.iter().enumerate().take(count as usize) {
                let share = rest.len().div_ceil(members.len() - served);
                targets[*member].extend(rest.by_ref().take(share));
            }
        }
    }
    targets.into_iter().map(Partitions::from_iter).collect()
}
