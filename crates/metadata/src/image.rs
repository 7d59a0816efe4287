use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::config::Configs;
use crate::{
    Access, Broker, BrokerEpoch, BrokerId, BrokerState, FORMAT_LEVEL, Partition, PartitionId, Stamp, Topic, TopicId,
    uuid_text,
};

/// All cluster state. Clones share their topics, so [`Arc::ptr_eq`] finds the ones that a change left alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub cluster_id: Uuid,
    /// How many swaps led to this image.
    pub sequence: u64,
    pub format_level: u16,
    /// Each writer's latest swap.
    pub writers: BTreeMap<String, Stamp>,
    /// The brokers `0..n` that are meant to exist. Without it, those that have registered count.
    pub declared_brokers: Option<u32>,
    /// Cluster-wide settings from the KafkaCluster or the brokers' flags.
    pub declared_settings: Configs,
    /// Cluster-wide settings from the admin API. They override the declared ones.
    pub cluster_configs: Configs,
    /// Settings from the admin API for one broker.
    pub broker_configs: BTreeMap<BrokerId, Configs>,
    pub brokers: BTreeMap<BrokerId, Broker>,
    pub topics: BTreeMap<TopicId, Arc<Topic>>,
    pub topic_ids: Arc<BTreeMap<String, TopicId>>,
    /// Data that each broker has yet to remove from its volume (rule 6).
    pub deletions: BTreeMap<BrokerId, BTreeSet<Deletion>>,
    pub last_broker_epoch: BrokerEpoch,
    pub next_producer_id: i64,
    /// The broker that holds the gate (rule 23).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admitted: Option<BrokerId>,
    /// What [`Self::racks`] was when the last rebalance ended.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub balanced_racks: BTreeMap<BrokerId, Option<String>>,
    #[serde(default, skip_serializing_if = "Access::is_empty")]
    pub access: Arc<Access>,
    /// By group id. They can precede and outlive their group.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub group_configs: Arc<BTreeMap<String, Configs>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Deletion {
    pub topic: TopicId,
    /// `None` is the whole topic.
    pub partition: Option<i32>,
    /// When it was ordered, so that a late confirmation cannot stand for a later order.
    pub sequence: u64,
}

/// Counts of partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub offline: usize,
    pub under_min_isr: usize,
    pub under_replicated: usize,
}

impl Image {
    pub fn new(cluster_id: Uuid) -> Self {
        Self {
            cluster_id,
            sequence: 0,
            access: Arc::default(),
            group_configs: Arc::default(),
            format_level: FORMAT_LEVEL,
            writers: BTreeMap::new(),
            declared_brokers: None,
            declared_settings: Configs::new(),
            cluster_configs: Configs::new(),
            broker_configs: BTreeMap::new(),
            brokers: BTreeMap::new(),
            topics: BTreeMap::new(),
            topic_ids: Arc::default(),
            deletions: BTreeMap::new(),
            last_broker_epoch: 0,
            next_producer_id: 0,
            admitted: None,
            balanced_racks: BTreeMap::new(),
        }
    }

    pub fn cluster_id_text(&self) -> String {
        uuid_text(self.cluster_id)
    }

    /// Whether `copy` has seen a swap that this image lacks (rule 4).
    pub fn is_behind(&self, copy: &Image) -> bool {
        let lacks = |(writer, seen): (&String, &Stamp)| {
            self.writers.get(writer).is_none_or(|own| own.counter <= seen.counter && own != seen)
        };
        self.sequence < copy.sequence || copy.writers.iter().any(lacks)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topics.get(&id.topic)?.partition(id.index)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.topics.values().flat_map(|topic| topic.partitions_by_id())
    }

    pub fn partition_count(&self) -> usize {
        self.topics.values().map(|topic| topic.partitions.len()).sum()
    }

    /// A partition as people name it, such as `orders-3`.
    pub fn partition_name(&self, id: PartitionId) -> String {
        self.topics.get(&id.topic).map_or_else(|| id.to_string(), |topic| format!("{}-{}", topic.name, id.index))
    }

    pub fn is_active(&self, broker: BrokerId) -> bool {
        self.brokers.get(&broker).is_some_and(|found| found.state == BrokerState::Active)
    }

    /// The brokers that clients may connect to.
    pub fn unfenced_brokers(&self) -> impl Iterator<Item = (BrokerId, &Broker)> {
        self.brokers.iter().filter(|(_, broker)| broker.state != BrokerState::Fenced).map(|(id, broker)| (*id, broker))
    }

    /// The brokers that replicas may be assigned to, whether or not they are running.
    pub fn assignable_brokers(&self) -> BTreeSet<BrokerId> {
        match self.declared_brokers {
            Some(count) => (0..).take(count as usize).collect(),
            None => self.brokers.keys().copied().collect(),
        }
    }

    /// The rack of each assignable broker.
    pub fn racks(&self) -> BTreeMap<BrokerId, Option<String>> {
        let rack = |id| self.brokers.get(&id).and_then(|broker| broker.registration.rack.clone());
        self.assignable_brokers().into_iter().map(|id| (id, rack(id))).collect()
    }

    pub fn health(&self) -> Health {
        self.health_of(|_| true)
    }

    pub fn health_of(&self, counts: impl Fn(&Partition) -> bool) -> Health {
        let mut health = Health::default();
        for topic in self.topics.values() {
            let configured = self.configured_min_isr(&topic.configs);
            for partition in topic.partitions.iter().filter(|partition| counts(partition)) {
                health.offline += usize::from(partition.leader.is_none());
                health.under_min_isr += usize::from(partition.isr.len() < partition.min_isr(configured));
                health.under_replicated += usize::from(partition.isr.len() < partition.replication_factor());
            }
        }
        health
    }
}
