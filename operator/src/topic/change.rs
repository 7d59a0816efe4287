//! What one topic needs to become as its spec says. Pure. A spec is applied whole or not at all.

use taffrail_metadata::config::Configs;
use taffrail_metadata::proposals::{self, Layout};
use taffrail_metadata::{Image, Partition, Reason, Record, Refusal, Topic, TopicId};

use super::claim::Wanted;
use crate::claims::Obstacle;

/// Kafka's reassignment tool sets and clears these by itself, and here they have no effect.
const TOOL_CONFIGS: [&str; 2] = ["follower.replication.throttled.replicas", "leader.replication.throttled.replicas"];

impl From<Refusal> for Obstacle {
    fn from(refusal: Refusal) -> Self {
        let field = match refusal.reason {
            Reason::InvalidTopic => "spec.topicName",
            Reason::InvalidPartitions | Reason::LimitReached => "spec.partitions",
            Reason::InvalidReplicationFactor | Reason::InvalidAssignment => "spec.replicationFactor",
            Reason::InvalidConfig => "spec.config",
            _ => "spec",
        };
        Self::invalid(format!("{field}: {refusal}"))
    }
}

#[derive(Debug, Default)]
pub struct Change {
    pub records: Vec<Record>,
    /// What the records do, each in words that follow "to".
    pub deeds: Vec<String>,
}

impl Change {
    fn add(&mut self, records: Vec<Record>, deed: String) {
        if !records.is_empty() {
            self.records.extend(records);
            self.deeds.push(deed);
        }
    }
}

pub fn create(image: &Image, id: TopicId, name: &str, wanted: &Wanted) -> Result<Change, Obstacle> {
    let factor = wanted.replication_factor.map_or_else(|| image.default_replication_factor(), |factor| factor as usize);
    check_factor(image, wanted, factor)?;
    check_brokers(image)?;
    let layout = Layout::Counts { partitions: wanted.partitions, replication_factor: wanted.replication_factor };
    let records = proposals::create_topic(image, id, name, &layout, &wanted.configs)?;
    Ok(Change { records, deeds: vec!["create the topic".to_owned()] })
}

pub fn update(image: &Image, topic: &Topic, wanted: &Wanted) -> Result<Change, Obstacle> {
    let mut change = Change::default();
    let asked = wanted.replication_factor.map(|factor| factor as usize);
    check_factor(image, wanted, asked.unwrap_or_else(|| replication_factor(topic)))?;

    let present = topic.partitions.len() as i32;
    match wanted.partitions {
        Some(total) if total < present => {
            return Err(Obstacle::invalid(format!(
                "spec.partitions is {total}, but the topic has {present} and cannot lose any: raise it"
            )));
        }
        Some(total) if total > present => {
            check_brokers(image)?;
            let records = proposals::add_partitions(image, &topic.name, total, None)?;
            change.add(records, format!("grow from {present} to {total} partitions"));
        }
        _ => {}
    }
    // Partitions added just now start with the old factor, and follow in the next plan.
    if let Some(factor) = asked.filter(|factor| topic.partitions.iter().any(|each| heading_for(each) != *factor)) {
        let records = proposals::set_replication_factor(image, &topic.name, factor)?;
        change.add(records, format!("change the replication factor to {factor}"));
    }

    let mut configs = wanted.configs.clone();
    for (name, value) in TOOL_CONFIGS.iter().filter_map(|name| topic.configs.get_key_value(*name)) {
        configs.entry(name.clone()).or_insert_with(|| value.clone());
    }
    if configs != topic.configs {
        let differs = |name: &&String| configs.get(*name) != topic.configs.get(*name);
        let set = configs.keys().filter(differs).map(|name| format!("set {name}"));
        let dropped = topic.configs.keys().filter(|name| !configs.contains_key(*name));
        change.deeds.extend(set.chain(dropped.map(|name| format!("unset {name}"))));
        change.records.push(Record::SetTopicConfigs { topic: topic.id, configs });
    }
    Ok(change)
}

/// Adoption unsets the configs that the spec lacks. An oversight must not cost records.
pub fn check_adoption(image: &Image, topic: &Topic, wanted: &Wanted) -> Result<(), Obstacle> {
    let (before, after) = (image.topic_config(&topic.configs), image.topic_config(&wanted.configs));
    let shrinks = |before: Option<i64>, after: Option<i64>| after.unwrap_or(i64::MAX) < before.unwrap_or(i64::MAX);
    let losses = [
        ("cleanup.policy", (after.delete && !before.delete) || (after.compact && !before.compact)),
        ("retention.bytes", after.delete && shrinks(before.retention_bytes, after.retention_bytes)),
        ("retention.ms", after.delete && shrinks(before.retention_ms, after.retention_ms)),
    ];
    let overlooked = losses.into_iter().filter(|(name, loses)| *loses && !wanted.configs.contains_key(*name));
    let lines: Vec<_> =
        overlooked.filter_map(|(name, _)| Some(format!("{name}: {}", topic.configs.get(name)?))).collect();
    if lines.is_empty() {
        return Ok(());
    }
    let message = format!(
        "spec.config lacks what keeps the existing topic's records: add {} (or another value)",
        lines.join(" and ")
    );
    Err(Obstacle::new("AdoptionRefused", message))
}

pub fn replication_factor(topic: &Topic) -> usize {
    topic.partitions.iter().map(Partition::replication_factor).min().unwrap_or_default()
}

fn heading_for(partition: &Partition) -> usize {
    partition.reassignment.as_ref().map_or(partition.replicas.len(), |moving| moving.target.len())
}

fn check_factor(image: &Image, wanted: &Wanted, factor: usize) -> Result<(), Obstacle> {
    let brokers = image.assignable_brokers().len();
    if wanted.replication_factor.is_some() && factor > brokers {
        return Err(Obstacle::invalid(format!(
            "spec.replicationFactor is {factor}, but the cluster has only {brokers} brokers: lower it, or add brokers"
        )));
    }
    match min_isr(&wanted.configs).filter(|min_isr| *min_isr > factor) {
        Some(min_isr) => Err(Obstacle::invalid(format!(
            "spec.config: min.insync.replicas is {min_isr}, but the replication factor is only {factor}"
        ))),
        None => Ok(()),
    }
}

fn min_isr(configs: &Configs) -> Option<usize> {
    configs.get("min.insync.replicas")?.parse().ok()
}

/// In a new cluster, the first broker to register would otherwise lead every partition, and no rack would be known.
fn check_brokers(image: &Image) -> Result<(), Obstacle> {
    let brokers = image.assignable_brokers();
    let message = match brokers.iter().find(|id| !image.brokers.contains_key(id)) {
        Some(id) if image.topics.is_empty() => format!("broker {id} has not started yet"),
        _ if !brokers.iter().any(|id| image.is_active(*id)) => "no broker is running".to_owned(),
        _ => return Ok(()),
    };
    Err(Obstacle::new("ClusterUnavailable", message))
}
