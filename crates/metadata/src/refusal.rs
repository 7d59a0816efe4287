/// Why a proposal changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The proposer's broker epoch, or the partition epoch it started from, is no longer current.
    Stale,
    InvalidRequest,
    InvalidTopic,
    InvalidPartitions,
    InvalidReplicationFactor,
    InvalidAssignment,
    InvalidConfig,
    TopicExists,
    UnknownTopicOrPartition,
    UnknownTopicId,
    DeletionDisabled,
    LimitReached,
    ElectionNotNeeded,
    PreferredLeaderUnavailable,
    NoEligibleLeader,
    NoReassignment,
    InvalidCredential,
    UnknownCredential,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { reason: self, message: message.into() }
    }
}
