//! Brokers, topics and the sizes of replicas.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use serde::Serialize;
use taffrail_metadata::{BrokerId, Endpoint, check_topic_name};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::describe_cluster::DescribeClusterRequest;
use taffrail_protocol::messages::describe_log_dirs::DescribeLogDirsRequest;
use taffrail_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponseTopic};
use uuid::Uuid;

use super::{Client, Place};
use crate::failure::{Exit, check, fail, only};
use crate::units::count;

pub struct Broker {
    pub id: BrokerId,
    pub endpoint: Endpoint,
    pub rack: Option<String>,
    pub is_fenced: bool,
}

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub is_internal: bool,
    /// In order.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Serialize)]
pub struct Partition {
    #[serde(rename = "partition")]
    pub index: i32,
    pub leader: Option<BrokerId>,
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
}

/// One broker's.
#[derive(Default)]
pub struct Disk {
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub replica_bytes: BTreeMap<Place, u64>,
}

pub fn leaders(topics: &[Topic]) -> BTreeMap<Place, BrokerId> {
    topics.iter().flat_map(Topic::places).filter_map(|(place, partition)| Some((place, partition.leader?))).collect()
}

impl Topic {
    fn of(answer: MetadataResponseTopic) -> Self {
        let partitions = answer.partitions.into_iter().map(|partition| Partition {
            index: partition.partition_index,
            leader: Some(partition.leader_id).filter(|id| *id >= 0),
            replicas: partition.replica_nodes,
            isr: partition.isr_nodes,
        });
        let mut partitions: Vec<_> = partitions.collect();
        partitions.sort_by_key(|partition| partition.index);
        Self { name: answer.name.unwrap_or_default(), id: answer.topic_id, is_internal: answer.is_internal, partitions }
    }

    pub fn places(&self) -> impl Iterator<Item = (Place, &Partition)> {
        self.partitions.iter().map(|partition| (Place::new(&self.name, partition.index), partition))
    }

    pub fn partition(&self, index: i32) -> Result<&Partition> {
        let found = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        found.ok_or_else(|| {
            let has = count(self.partitions.len(), "partition");
            Exit::NotFound.because(format_args!("the topic {} has {has}, so no partition {index}", self.name))
        })
    }

    pub fn leader(&self, index: i32) -> Result<BrokerId> {
        let leaderless = || Exit::Unavailable.because(format_args!("{}-{index} has no leader", self.name));
        self.partition(index)?.leader.ok_or_else(leaderless)
    }

    /// These partitions, or all if there are none.
    pub fn select(&self, indexes: &[i32]) -> Result<Vec<Place>> {
        indexes.iter().try_for_each(|index| self.partition(*index).map(drop))?;
        let all = self.places().map(|(place, _)| place);
        Ok(all.filter(|place| indexes.is_empty() || indexes.contains(&place.partition)).collect())
    }

    /// A partition that is moving has more replicas for a while.
    pub fn replication_factor(&self) -> usize {
        self.partitions.iter().map(|partition| partition.replicas.len()).min().unwrap_or(0)
    }
}

impl Client {
    /// The cluster's id, and its brokers whether or not they run.
    pub async fn brokers(&self) -> Result<(String, Vec<Broker>)> {
        let request = DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() };
        let answer = self.admin(&request, |answer| check(answer.error_code, None).map(|()| answer)).await?;
        let brokers = answer.brokers.into_iter().map(|broker| {
            self.learn(broker.broker_id, &broker.host, broker.port);
            let endpoint = Endpoint { host: broker.host, port: broker.port as u16 };
            Broker { id: broker.broker_id, endpoint, rack: broker.rack, is_fenced: broker.is_fenced }
        });
        Ok((answer.cluster_id, brokers.collect()))
    }

    pub async fn running_brokers(&self) -> Result<Vec<BrokerId>> {
        Ok(self.brokers().await?.1.iter().filter(|broker| !broker.is_fenced).map(|broker| broker.id).collect())
    }

    async fn metadata(&self, name: Option<&str>) -> Result<Vec<MetadataResponseTopic>> {
        let topics = name.map(|name| vec![MetadataRequestTopic { name: Some(name.to_owned()), ..Default::default() }]);
        let request = MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
        let answer = self.admin(&request, Ok).await?;
        answer.brokers.iter().for_each(|broker| self.learn(broker.node_id, &broker.host, broker.port));
        Ok(answer.topics)
    }

    /// All that we may see, by name.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        let mut topics: Vec<_> = self.metadata(None).await?.into_iter().map(Topic::of).collect();
        topics.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(topics)
    }

    /// Never creates it.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        check_topic_name(name).map_err(|refusal| Exit::BadInput.because(refusal.message))?;
        let answer = only(self.metadata(Some(name)).await?)?;
        if answer.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
            fail!(NotFound, "there is no topic {name}");
        }
        check(answer.error_code, None).with_context(|| format!("cannot look up the topic {name}"))?;
        Ok(Topic::of(answer))
    }

    /// One attempt.
    pub async fn disk(&self, broker: BrokerId) -> Result<Disk> {
        let answer = self.ask(Some(broker), &DescribeLogDirsRequest { topics: None }).await?;
        check(answer.error_code, None)?;
        let mut disk = Disk::default();
        for dir in answer.results {
            disk.total_bytes += dir.total_bytes.max(0) as u64;
            disk.free_bytes += dir.usable_bytes.max(0) as u64;
            for topic in dir.topics {
                let sizes = topic.partitions.iter().map(|one| (one.partition_index, one.partition_size.max(0) as u64));
                disk.replica_bytes.extend(sizes.map(|(index, bytes)| (Place::new(&topic.name, index), bytes)));
            }
        }
        Ok(disk)
    }

    /// Each replica's size, from the brokers that tell it.
    pub async fn replica_sizes(&self) -> Result<BTreeMap<Place, BTreeMap<BrokerId, u64>>> {
        let asked = self.running_brokers().await?.into_iter().map(async |id| (id, self.disk(id).await));
        let mut sizes: BTreeMap<Place, BTreeMap<_, _>> = BTreeMap::new();
        for (id, disk) in futures::future::join_all(asked).await {
            for (place, bytes) in disk.unwrap_or_default().replica_bytes {
                sizes.entry(place).or_default().insert(id, bytes);
            }
        }
        Ok(sizes)
    }
}
