//! The gate that every voluntary disruption passes (rule 23).
//!
//! The image names at most one admitted broker. It holds the gate until it is back in sync, or has been removed.

use super::Proposed;
use crate::{BrokerId, BrokerState, Image, Partition, PartitionId, Reason, Record, Refusal};

/// A refusal names this many partitions, and counts the rest.
const MAX_NAMED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    /// The broker stops, and returns with its volume.
    Restart,
    /// It returns with a blank volume.
    Replacement,
    /// It does not return.
    Removal,
}

/// Admits `broker`. For the one that is admitted already it has no records, but checks everything again.
pub fn admit(image: &Image, broker: BrokerId, disruption: Disruption) -> Proposed {
    let has_left = |id: BrokerId| !image.is_active(id) && check_retired(image, id).is_ok();
    if let Some(holder) = image.admitted.filter(|holder| *holder != broker && !has_left(*holder)) {
        return Err(closed(format!("broker {holder} was admitted first, and is not back in sync")));
    }
    match disruption {
        Disruption::Restart => check_others_serve(image, broker)?,
        Disruption::Replacement => {
            check_volume_is_spare(image, broker)?;
            check_others_serve(image, broker)?;
        }
        Disruption::Removal => {
            check_retired(image, broker)?;
            // A volume that is gone confirms nothing. Its orders stay in the image, in case that it returns (rule 6).
            if image.is_active(broker) && image.deletions.contains_key(&broker) {
                return Err(closed(format!("broker {broker} has yet to delete the replicas that it gave away")));
            }
        }
    }
    Ok((image.admitted != Some(broker)).then_some(Record::Admit { broker: Some(broker) }).into_iter().collect())
}

/// Opens the gate again, once `broker` is in sync and leads what it should.
pub fn release(image: &Image, broker: BrokerId) -> Proposed {
    if image.admitted != Some(broker) {
        return Ok(Vec::new());
    }
    if !image.is_active(broker) {
        return Err(closed(format!("broker {broker} is not running")));
    }
    refuse_any(image, &format!("broker {broker} is not in sync for"), |partition, _| lags(partition, broker))?;
    if image.flag("auto.leader.rebalance.enable") {
        refuse_any(image, &format!("broker {broker} has yet to lead"), |partition, _| {
            let is_preferred = partition.reassignment.is_none() && partition.preferred_leader() == Some(broker);
            is_preferred && partition.leader.is_some_and(|leader| leader != broker)
        })?;
    }
    Ok(vec![Record::Admit { broker: None }])
}

/// Forgets a broker that was removed and has stopped.
pub fn unregister(image: &Image, broker: BrokerId) -> Proposed {
    check_retired(image, broker)?;
    match image.brokers.get(&broker) {
        Some(found) if found.state != BrokerState::Fenced => Err(closed(format!("broker {broker} is still running"))),
        None if image.admitted != Some(broker) => Ok(Vec::new()),
        _ => Ok(vec![Record::Unregister { broker }]),
    }
}

/// Whether every partition's committed records are on an in-sync replica other than `broker`.
pub fn check_volume_is_spare(image: &Image, broker: BrokerId) -> Result<(), Refusal> {
    refuse_any(image, &format!("no broker but {broker} is in sync for"), |partition, _| {
        partition.replicas.contains(&broker) && others_in_sync(partition, broker) == 0
    })
}

/// Whether `broker` has joined every ISR that a leader could take it into.
pub fn has_caught_up(image: &Image, broker: BrokerId) -> bool {
    image.partitions().all(|(_, partition)| !lags(partition, broker))
}

fn check_others_serve(image: &Image, broker: BrokerId) -> Result<(), Refusal> {
    let short = refuse_any(image, "too few other replicas are in sync for", |partition, configured_min_isr| {
        let needed = partition.min_isr(configured_min_isr).min(partition.replication_factor().saturating_sub(1));
        partition.replicas.contains(&broker) && others_in_sync(partition, broker) < needed
    });
    let down = image.assignable_brokers().into_iter().find(|id| *id != broker && !image.is_active(*id));
    match (down, short) {
        (None, short) => short,
        (Some(down), Ok(())) => Err(closed(format!("broker {down} is not running"))),
        (Some(down), Err(short)) => Err(closed(format!("broker {down} is not running, and {short}"))),
    }
}

fn check_retired(image: &Image, broker: BrokerId) -> Result<(), Refusal> {
    if image.assignable_brokers().contains(&broker) {
        return Err(closed(format!("broker {broker} is still one of the declared brokers")));
    }
    refuse_any(image, &format!("broker {broker} still holds"), |partition, _| partition.replicas.contains(&broker))
}

fn others_in_sync(partition: &Partition, broker: BrokerId) -> usize {
    partition.isr.iter().filter(|id| **id != broker).count()
}

/// Not without a leader to catch up with. Nor while a move adds it: that may take hours, and nothing counts on it.
fn lags(partition: &Partition, broker: BrokerId) -> bool {
    let is_arriving = partition.reassignment.as_ref().is_some_and(|moving| !moving.origin.contains(&broker));
    let is_due = partition.leader.is_some() && partition.replicas.contains(&broker) && !is_arriving;
    is_due && !partition.isr.contains(&broker)
}

/// `is_in_the_way` also gets the topic's configured min ISR. The partitions' names follow `complaint`.
fn refuse_any(
    image: &Image,
    complaint: &str,
    is_in_the_way: impl Fn(&Partition, Option<usize>) -> bool,
) -> Result<(), Refusal> {
    let mut found: Vec<PartitionId> = Vec::new();
    for topic in image.topic_ids.values().filter_map(|id| image.topics.get(id)) {
        let min_isr = image.configured_min_isr(&topic.configs);
        found.extend(topic.partitions_by_id().filter(|(_, state)| is_in_the_way(state, min_isr)).map(|(id, _)| id));
    }
    if found.is_empty() {
        return Ok(());
    }
    Err(closed(format!("{complaint} {}", some_of(found.len(), found.iter().map(|id| image.partition_name(*id))))))
}

/// The first few of `count` names.
pub(super) fn some_of(count: usize, names: impl Iterator<Item = String>) -> String {
    let named = names.take(MAX_NAMED).collect::<Vec<_>>().join(", ");
    if count > MAX_NAMED { format!("{named} and {} more", count - MAX_NAMED) } else { named }
}

fn closed(message: String) -> Refusal {
    Reason::InvalidRequest.because(message)
}
