//! Changing how many brokers, replicas and which format level a cluster has.

use super::gate::some_of;
use super::{Proposed, declare};
use crate::balance::Balance;
use crate::config::Configs;
use crate::{BrokerId, Image, Partition, Reason, Record, Refusal, is_internal_topic};

/// A rebalance starts no move while this many are under way. It bounds the extra disk space and the size of a swap.
pub const MAX_CONCURRENT_MOVES: usize = 64;

/// Declares `brokers` and the settings, unless a topic would not fit. Brokers beyond that number get no new replica.
pub fn resize(image: &Image, brokers: u32, settings: Configs) -> Proposed {
    check_topics_fit(image, brokers)?;
    declare(image, Some(brokers), settings)
}

/// Internal topics always fit: a rebalance makes their replication factor follow the number of brokers.
pub fn check_topics_fit(image: &Image, brokers: u32) -> Result<(), Refusal> {
    let factor = |partition: &Partition| crate::balance::destination(partition).len();
    let topics = image.topic_ids.values().filter_map(|id| image.topics.get(id));
    let too_wide: Vec<String> = topics
        .filter(|topic| !is_internal_topic(&topic.name))
        .filter_map(|topic| {
            let widest = topic.partitions.iter().map(factor).max().filter(|widest| *widest > brokers as usize)?;
            Some(format!("{} ({widest})", topic.name))
        })
        .collect();
    if too_wide.is_empty() {
        return Ok(());
    }
    let names = some_of(too_wide.len(), too_wide.into_iter());
    Err(Reason::InvalidReplicationFactor.because(format!("these topics have more than {brokers} replicas: {names}")))
}

/// How many partitions a rebalance has yet to move, those under way included. `None` if no rebalance is due.
///
/// One is due after the brokers or their racks have changed, and when an internal topic lacks replicas. At other times
/// an assignment that a person made is left alone.
pub fn partitions_to_move(image: &Image) -> Option<usize> {
    Balance::is_due(image).then(|| Balance::of(image, usize::MAX).rebalance().pending)
}

/// Starts the next moves of a rebalance, or records that it is complete.
pub fn rebalance(image: &Image) -> Proposed {
    if !Balance::is_due(image) {
        return Ok(Vec::new());
    }
    if let Some(down) = image.assignable_brokers().into_iter().find(|id| !image.is_active(*id)) {
        return Err(Reason::InvalidAssignment.because(format!("broker {down} is not running")));
    }
    let moving = image.partitions().filter(|(_, partition)| partition.reassignment.is_some()).count();
    let outcome = Balance::of(image, MAX_CONCURRENT_MOVES.saturating_sub(moving)).rebalance();
    if outcome.pending == 0 {
        return Ok(vec![Record::Balanced { racks: image.racks() }]);
    }
    Ok(outcome.records)
}

/// Moves every partition of a topic to `factor` replicas, and keeps as many of the present ones as it can.
pub fn set_replication_factor(image: &Image, name: &str, factor: usize) -> Proposed {
    let unknown = || Reason::UnknownTopicOrPartition.because(format!("there is no topic {name:?}"));
    let topic = image.topic_named(name).ok_or_else(unknown)?;
    let brokers = image.assignable_brokers().len();
    if !(1..=brokers).contains(&factor) {
        let message =
            format!("the replication factor must be from 1 to the number of brokers, {brokers}, not {factor}");
        return Err(Reason::InvalidReplicationFactor.because(message));
    }
    Ok(Balance::of(image, usize::MAX).refit(topic.id, factor))
}

/// Rule 8. `own_level` is the highest that the proposer supports: it must be able to read what it writes.
pub fn raise_format_level(image: &Image, level: u16, own_level: u16) -> Proposed {
    let refuse = |message: String| Err(Reason::InvalidRequest.because(message));
    if level < image.format_level {
        return refuse(format!("the cluster is at level {}, and the level never falls", image.format_level));
    }
    if level == image.format_level {
        return Ok(Vec::new());
    }
    // A broker that is down counts too: it could not start again.
    let brokers = image.assignable_brokers().into_iter().chain(image.brokers.keys().copied());
    let supported = |id: BrokerId| image.brokers.get(&id).map(|broker| broker.registration.max_format_level);
    match brokers.map(|id| (id, supported(id))).find(|(_, supported)| *supported < Some(level)) {
        Some((id, Some(supported))) => refuse(format!("broker {id} supports levels up to {supported}")),
        Some((id, None)) => refuse(format!("broker {id} has never run")),
        None if own_level < level => refuse(format!("this program supports levels up to {own_level}")),
        None => Ok(vec![Record::RaiseFormatLevel { level }]),
    }
}
