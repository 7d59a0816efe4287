use serde::{Deserialize, Serialize};

use crate::config::Configs;
use crate::{Partition, PartitionId, Reason, Refusal, TopicId};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
const MAX_NAME_BYTES: usize = 249;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// Only the overrides. [`Image::topic_config`](crate::Image::topic_config) adds the defaults.
    pub configs: Configs,
    pub partitions: Vec<Partition>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn partitions_by_id(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        (0..).zip(&self.partitions).map(|(index, partition)| (PartitionId { topic: self.id, index }, partition))
    }
}

/// Whether only the brokers write to a topic of this name.
pub fn is_internal_topic(name: &str) -> bool {
    name == OFFSETS_TOPIC || name == TRANSACTIONS_TOPIC
}

pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let illegal = |c: &char| !(c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'));
    let fault = if name.is_empty() {
        "a topic name cannot be empty".to_owned()
    } else if name == "." || name == ".." {
        format!("a topic cannot be named {name:?}")
    } else if name.len() > MAX_NAME_BYTES {
        format!("a topic name has at most {MAX_NAME_BYTES} characters, and this one has {}", name.len())
    } else if let Some(c) = name.chars().find(illegal) {
        format!("the topic name {name:?} contains {c:?}; only ASCII letters, digits, '.', '_' and '-' are allowed")
    } else {
        return Ok(());
    };
    Err(Reason::InvalidTopic.because(fault))
}
