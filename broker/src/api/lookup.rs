//! Finding partitions and brokers, with Kafka's errors for what is missing.

use std::collections::BTreeSet;
use std::sync::Arc;

use taffrail_metadata::{BrokerId, Image, Partition, PartitionId, Topic, TopicId};
use taffrail_protocol::ErrorCode;

use crate::broker::Broker;
use crate::replica::{Hosted, Position, View};

/// What may be done to any topic, and to the cluster, as Kafka's bit sets of ACL operations.
pub(super) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub(super) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

/// A topic as a request names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TopicRef {
    Name(Arc<str>),
    Id(TopicId),
}

impl TopicRef {
    pub fn find<'a>(&self, image: &'a Image) -> Result<&'a Arc<Topic>, ErrorCode> {
        match self {
            Self::Name(name) => image.topic_named(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            Self::Id(id) => image.topics.get(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Isolation {
    ReadUncommitted,
    ReadCommitted,
}

impl Isolation {
    /// A level that we do not know gets the stricter one.
    pub fn of(level: i8) -> Self {
        if level == 0 { Self::ReadUncommitted } else { Self::ReadCommitted }
    }

    /// Where a partition ends for such a reader.
    pub fn end_offset(self, position: Position) -> i64 {
        match self {
            Self::ReadUncommitted => position.high_watermark,
            Self::ReadCommitted => position.last_stable_offset,
        }
    }
}

pub(super) fn partition_named(image: &Image, topic: &str, index: i32) -> Result<PartitionId, ErrorCode> {
    let topic = image.topic_named(topic).filter(|topic| topic.partition(index).is_some());
    topic.map(|topic| PartitionId { topic: topic.id, index }).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
}

/// Compares the leader epoch that a client believes in, if it says, with ours (rule 15).
pub(super) fn check_epoch(believed: i32, actual: i32) -> Result<(), ErrorCode> {
    match believed {
        ..0 => Ok(()),
        _ if believed < actual => Err(ErrorCode::FENCED_LEADER_EPOCH),
        _ if believed > actual => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
        _ => Ok(()),
    }
}

/// A partition that this broker leads.
pub(super) fn led<'a>(
    hosted: &'a Hosted,
    topic: &str,
    index: i32,
    believed_epoch: i32,
) -> Result<(&'a Arc<View>, Position), ErrorCode> {
    let view = hosted.view(partition_named(&hosted.image, topic, index)?).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
    let position = view.position();
    check_epoch(believed_epoch, position.leader_epoch)?;
    if position.leads() { Ok((view, position)) } else { Err(ErrorCode::NOT_LEADER_OR_FOLLOWER) }
}

/// A broker as the clients of one listener reach it.
pub(super) struct Node {
    pub id: BrokerId,
    pub host: String,
    pub port: i32,
    pub rack: Option<String>,
}

pub(super) fn node(image: &Image, listener: &str, id: BrokerId) -> Option<Node> {
    let registration = &image.brokers.get(&id)?.registration;
    let endpoint = registration.listeners.get(listener)?;
    Some(Node { id, host: endpoint.host.clone(), port: endpoint.port.into(), rack: registration.rack.clone() })
}

/// Any broker takes admin requests. Clients are all sent to the same one, and not to one that is stopping.
pub(super) fn admin_broker(image: &Image, listener: &str) -> BrokerId {
    let reachable = image.unfenced_brokers().filter(|(_, broker)| broker.registration.listeners.contains_key(listener));
    reachable.map(|(id, _)| id).min_by_key(|id| !image.is_active(*id)).unwrap_or(-1)
}

pub(super) fn offline_replicas(image: &Image, partition: &Partition) -> Vec<BrokerId> {
    let fenced = |id: &BrokerId| {
        image.brokers.get(id).is_none_or(|broker| broker.state == taffrail_metadata::BrokerState::Fenced)
    };
    partition.replicas.iter().copied().filter(fenced).collect()
}

/// Collects the leaders that a response points clients to (KIP-951).
pub(super) struct LeaderHints<'a> {
    broker: &'a Broker,
    image: Option<Arc<Image>>,
    leaders: BTreeSet<BrokerId>,
}

impl<'a> LeaderHints<'a> {
    pub fn new(broker: &'a Broker) -> Self {
        Self { broker, image: None, leaders: BTreeSet::new() }
    }

    /// The newest image. The engine wakes the requests that an image ends before it publishes that image, so the
    /// published one may still name this broker as the leader.
    pub fn image(&mut self) -> &Image {
        self.image.get_or_insert_with(|| self.broker.metadata.image())
    }

    /// The partition's leader and its epoch, if `error` says that the client went to the wrong broker.
    pub fn hint(&mut self, id: PartitionId, error: ErrorCode) -> Option<(BrokerId, i32)> {
        if error != ErrorCode::NOT_LEADER_OR_FOLLOWER && error != ErrorCode::FENCED_LEADER_EPOCH {
            return None;
        }
        let partition = self.image().partition(id)?;
        let (leader, leader_epoch) = (partition.leader?, partition.leader_epoch);
        self.leaders.insert(leader);
        Some((leader, leader_epoch))
    }

    pub fn nodes(self, listener: &str) -> impl Iterator<Item = Node> {
        self.leaders.into_iter().filter_map(move |id| node(self.image.as_ref()?, listener, id))
    }
}
