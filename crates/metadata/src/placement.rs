//! Chooses the replicas of new partitions.

use crate::{BrokerId, BrokerList, Image, Reason, Refusal, Topic};

struct Candidate<'a> {
    id: BrokerId,
    rack: Option<&'a str>,
    down: bool,
    /// Counted within the topic, then over the whole cluster.
    leaders: [usize; 2],
    replicas: [usize; 2],
}

/// Spreads replicas over racks first, then evens out leaders and replicas, within the topic and over the cluster.
/// Brokers that are down are used only when there are no others.
pub(crate) fn place(
    image: &Image,
    existing: Option<&Topic>,
    partitions: usize,
    replication_factor: usize,
) -> Result<Vec<BrokerList>, Refusal> {
    let mut candidates = candidates(image, existing);
    let count = candidates.len();
    if replication_factor > count {
        let message = format!("the replication factor {replication_factor} is above the number of brokers, {count}");
        return Err(Reason::InvalidReplicationFactor.because(message));
    }
    if candidates.iter().all(|candidate| candidate.down) {
        return Err(Reason::InvalidReplicationFactor.because("no broker is running"));
    }
    let mut assignment = Vec::with_capacity(partitions);
    for _ in 0..partitions {
        let by_leaders = |i: &usize| (candidates[*i].down, candidates[*i].leaders, candidates[*i].replicas);
        let Some(leader) = (0..count).min_by_key(by_leaders) else { break };
        let mut chosen = vec![leader];
        while chosen.len() < replication_factor {
            let cost = |i: &usize| {
                let Candidate { rack, down, replicas, .. } = candidates[*i];
                let in_rack = chosen.iter().filter(|other| rack.is_some() && candidates[**other].rack == rack).count();
                (down, in_rack, replicas, (*i + count - leader) % count)
            };
            chosen.extend((0..count).filter(|i| !chosen.contains(i)).min_by_key(cost));
        }
        // Varying who is second in line spreads a failed broker's leaderships over all the others.
        chosen[1..].sort_by_key(|i| (*i + count - leader) % count);
        chosen[1..].rotate_left(candidates[leader].leaders[1] % (replication_factor - 1).max(1));
        candidates[leader].leaders = candidates[leader].leaders.map(|n| n + 1);
        for &i in &chosen {
            candidates[i].replicas = candidates[i].replicas.map(|n| n + 1);
        }
        assignment.push(chosen.iter().map(|i| candidates[*i].id).collect());
    }
    Ok(assignment)
}

fn candidates<'a>(image: &'a Image, existing: Option<&Topic>) -> Vec<Candidate<'a>> {
    let describe = |id| Candidate {
        id,
        rack: image.brokers.get(&id).and_then(|broker| broker.registration.rack.as_deref()),
        down: !image.is_active(id),
        leaders: [0; 2],
        replicas: [0; 2],
    };
    let mut candidates: Vec<Candidate> = image.assignable_brokers().into_iter().map(describe).collect();
    for (id, partition) in image.partitions() {
        let in_topic = usize::from(existing.is_some_and(|topic| topic.id == id.topic));
        for (position, broker) in partition.replicas.iter().enumerate() {
            let Ok(found) = candidates.binary_search_by_key(broker, |candidate| candidate.id) else { continue };
            let Candidate { leaders, replicas, .. } = &mut candidates[found];
            *replicas = [replicas[0] + in_topic, replicas[1] + 1];
            if position == 0 {
                *leaders = [leaders[0] + in_topic, leaders[1] + 1];
            }
        }
    }
    candidates
}
