use std::fmt;

use base64::Engine as _;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use uuid::Uuid;

pub type BrokerId = i32;
/// Names one registration, so one process. Later registrations have higher epochs.
pub type BrokerEpoch = i64;
pub type BrokerList = SmallVec<[BrokerId; 4]>;
pub type TopicId = Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", uuid_text(self.topic), self.index)
    }
}

/// An id as Kafka prints it: 22 characters of URL-safe base64.
pub fn uuid_text(id: Uuid) -> String {
    base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(id.as_bytes())
}
