//! A topic that lasts for one row.

use anyhow::{Context, Result};
use serde::Serialize;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use taffrail_protocol::messages::delete_topics::DeleteTopicsRequest;
use taffrail_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};

use super::{Cluster, Connection, PATIENCE_MS, address, check, retry, unique_name};

#[derive(Clone, Copy, Debug, Serialize)]
pub enum Durability {
    Disk,
    Replicated,
}

#[derive(Clone, Copy, Serialize)]
pub struct TopicSpec {
    pub partitions: i32,
    pub replication_factor: i16,
    pub durability: Durability,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Leader {
    pub address: String,
    pub partitions: Vec<i32>,
}

impl Leader {
    /// Its partitions in at most this many shares.
    pub fn split(&self, shares: usize) -> impl Iterator<Item = Self> {
        let share = |partitions: &[i32]| Self { address: self.address.clone(), partitions: partitions.to_vec() };
        self.partitions.chunks(self.partitions.len().div_ceil(shares)).map(share)
    }
}

/// Deleted when dropped.
pub struct Topic<'a> {
    pub name: String,
    pub leaders: Vec<Leader>,
    pub cluster: &'a Cluster,
}

impl<'a> Topic<'a> {
    /// Returns once all its replicas are in sync.
    pub fn create(cluster: &'a Cluster, spec: TopicSpec) -> Result<Self> {
        let name = unique_name();
        let (ours, kafkas) = match spec.durability {
            Durability::Disk => (("durability", "Disk"), Some(("flush.messages", "1"))),
            Durability::Replicated => (("durability", "Replicated"), None),
        };
        match create(cluster, &name, spec, Some(ours)) {
            Err(error) if error.downcast_ref() == Some(&ErrorCode::INVALID_CONFIG) => {
                create(cluster, &name, spec, kafkas)
            }
            outcome => outcome,
        }?;
        let mut topic = Self { name, leaders: Vec::new(), cluster };
        topic.await_in_sync()?;
        Ok(topic)
    }

    pub fn await_in_sync(&mut self) -> Result<()> {
        self.leaders = retry(|| self.current_leaders())?;
        Ok(())
    }

    /// Fails if a replica has fallen behind or a leader has moved, since the brokers then did less than was asked.
    pub fn check_steady(&self) -> Result<()> {
        anyhow::ensure!(self.current_leaders()? == self.leaders, "a leader moved during the measurement");
        Ok(())
    }

    fn current_leaders(&self) -> Result<Vec<Leader>> {
        let topics = Some(vec![MetadataRequestTopic { name: Some(self.name.clone()), ..Default::default() }]);
        let request = MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
        let metadata = self.cluster.call(&request)?;
        let topic = metadata.topics.first().context("the metadata lacks the topic")?;
        check(topic.error_code).context("cannot describe the topic")?;
        for partition in &topic.partitions {
            let index = partition.partition_index;
            check(partition.error_code).with_context(|| format!("cannot describe partition {index}"))?;
            if partition.isr_nodes.len() < partition.replica_nodes.len() {
                return Err(ErrorCode::NOT_ENOUGH_REPLICAS).context(format!("partition {index} is under-replicated"));
            }
        }
        let mut leaders = Vec::new();
        for broker in &metadata.brokers {
            let led = topic.partitions.iter().filter(|partition| partition.leader_id == broker.node_id);
            let mut partitions: Vec<i32> = led.map(|partition| partition.partition_index).collect();
            partitions.sort_unstable();
            leaders.extend(
                (!partitions.is_empty()).then(|| Leader { address: address(&broker.host, broker.port), partitions }),
            );
        }
        leaders.sort_by(|a, b| a.address.cmp(&b.address));
        Ok(leaders)
    }

    fn delete(&self) -> Result<()> {
        let topic_names = vec![self.name.clone()];
        let request = DeleteTopicsRequest { topic_names, timeout_ms: PATIENCE_MS, ..Default::default() };
        Ok(controller(self.cluster)?.call(&request)?.responses.iter().try_for_each(|topic| check(topic.error_code))?)
    }
}

impl Drop for Topic<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.delete() {
            eprintln!("cannot delete {}: {error:#}", self.name);
        }
    }
}

fn controller(cluster: &Cluster) -> Result<Connection> {
    let metadata = cluster.call(&MetadataRequest::default())?;
    let found = metadata.brokers.iter().find(|broker| broker.node_id == metadata.controller_id);
    cluster.open(&found.map_or_else(|| cluster.bootstrap.clone(), |broker| address(&broker.host, broker.port)))
}

fn create(cluster: &Cluster, name: &str, spec: TopicSpec, durability: Option<(&str, &str)>) -> Result<()> {
    let min_isr = ("min.insync.replicas", if spec.replication_factor < 3 { "1" } else { "2" });
    let config = |(name, value): (&str, &str)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) };
    let topic = CreatableTopic {
        name: name.to_owned(),
        num_partitions: spec.partitions,
        replication_factor: spec.replication_factor,
        configs: durability.into_iter().chain([min_isr]).map(config).collect(),
        ..Default::default()
    };
    let request = CreateTopicsRequest { topics: vec![topic], timeout_ms: PATIENCE_MS, validate_only: false };
    for result in controller(cluster)?.call(&request)?.topics {
        let why = result.error_message.unwrap_or_default();
        check(result.error_code).with_context(|| format!("cannot create a topic: {why}"))?;
    }
    Ok(())
}
