//! Creating, growing and deleting topics.

use super::{Proposed, check_replicas};
use crate::config::{Configs, check_topic_configs};
use crate::placement::place;
use crate::{BrokerList, Image, MAX_PARTITIONS, Reason, Record, Refusal, TopicId, check_topic_name, is_internal_topic};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `None` takes the cluster's default.
    Counts {
        partitions: Option<i32>,
        replication_factor: Option<i16>,
    },
    Assigned(Vec<BrokerList>),
}

pub fn create_topic(image: &Image, id: TopicId, name: &str, layout: &Layout, configs: &Configs) -> Proposed {
    check_topic_name(name)?;
    if image.topic_ids.contains_key(name) || image.topics.contains_key(&id) {
        return Err(Reason::TopicExists.because(format!("Topic '{name}' already exists.")));
    }
    if let Some(other) = image.topic_ids.keys().find(|other| collides(name, other)) {
        let message = format!("the name {name:?} collides with the topic {other:?}: '.' and '_' count as the same");
        return Err(Reason::InvalidTopic.because(message));
    }
    let configs = check_topic_configs(configs)?;
    let assignment = match layout {
        Layout::Assigned(assignment) => checked_assignment(image, assignment, None)?,
        Layout::Counts { partitions, replication_factor } => {
            let factor = replication_factor.map_or_else(|| image.default_replication_factor() as i64, i64::from);
            let Ok(factor @ 1..) = usize::try_from(factor) else {
                let message = format!("the replication factor must be at least 1, not {factor}");
                return Err(Reason::InvalidReplicationFactor.because(message));
            };
            let partitions = partitions.map_or_else(|| image.number("num.partitions"), i64::from);
            let Ok(partitions @ 1..) = usize::try_from(partitions) else {
                let message = format!("the number of partitions must be at least 1, not {partitions}");
                return Err(Reason::InvalidPartitions.because(message));
            };
            check_room(image, partitions)?;
            place(image, None, partitions, factor)?
        }
    };
    Ok(vec![Record::CreateTopic { id, name: name.to_owned(), configs, assignment }])
}

/// Grows a topic to `total` partitions. `assignment` is for the new ones.
pub fn add_partitions(image: &Image, name: &str, total: i32, assignment: Option<&[BrokerList]>) -> Proposed {
    let topic = image.topic_named(name).ok_or_else(|| Reason::UnknownTopicOrPartition.because("no such topic"))?;
    if is_internal_topic(name) {
        return Err(Reason::InvalidTopic.because(format!("{name} cannot grow: its keys would map to other partitions")));
    }
    let present = topic.partitions.len();
    let Some(added @ 1..) = usize::try_from(total).ok().and_then(|total| total.checked_sub(present)) else {
        let message = format!("the topic has {present} partitions already, and can only grow");
        return Err(Reason::InvalidPartitions.because(message));
    };
    check_room(image, added)?;
    let factor = topic.partitions.first().map_or(1, |first| first.replication_factor());
    let assignment = match assignment {
        None => place(image, Some(topic), added, factor)?,
        Some(given) if given.len() == added => checked_assignment(image, given, Some(factor))?,
        Some(given) => {
            let message = format!("{added} partitions are added, but {} are assigned", given.len());
            return Err(Reason::InvalidAssignment.because(message));
        }
    };
    Ok(vec![Record::AddPartitions { topic: topic.id, assignment }])
}

pub fn delete_topic(image: &Image, topic: TopicId) -> Proposed {
    let found = image.topics.get(&topic).ok_or_else(|| Reason::UnknownTopicId.because("no topic has this id"))?;
    if !image.flag("delete.topic.enable") {
        return Err(Reason::DeletionDisabled.because("delete.topic.enable is false"));
    }
    if is_internal_topic(&found.name) {
        return Err(Reason::InvalidRequest.because(format!("{} is internal, and cannot be deleted", found.name)));
    }
    Ok(vec![Record::DeleteTopic { topic }])
}

/// Kafka's metric names replace '.' with '_', so it refuses names that differ in nothing else.
fn collides(a: &str, b: &str) -> bool {
    let unified = |byte: u8| if byte == b'.' { b'_' } else { byte };
    a.len() == b.len() && a.bytes().map(unified).eq(b.bytes().map(unified))
}

fn check_room(image: &Image, added: usize) -> Result<(), Refusal> {
    let present = image.partition_count();
    if added > MAX_PARTITIONS.saturating_sub(present) {
        let message = format!("a cluster holds {MAX_PARTITIONS} partitions: it has {present}, so {added} do not fit");
        return Err(Reason::LimitReached.because(message));
    }
    Ok(())
}

fn checked_assignment(image: &Image, given: &[BrokerList], factor: Option<usize>) -> Result<Vec<BrokerList>, Refusal> {
    check_room(image, given.len())?;
    let factor = factor.or(given.first().map(BrokerList::len));
    let factor = factor.ok_or_else(|| Reason::InvalidPartitions.because("a topic needs at least one partition"))?;
    for replicas in given {
        check_replicas(image, replicas)?;
        if replicas.len() != factor {
            return Err(Reason::InvalidAssignment.because(format!("every partition must have {factor} replicas")));
        }
        if !replicas.iter().any(|broker| image.is_active(*broker)) {
            return Err(Reason::InvalidAssignment.because(format!("none of the brokers {replicas:?} is running")));
        }
    }
    Ok(given.to_vec())
}
