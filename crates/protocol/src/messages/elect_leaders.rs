//! ElectLeaders: asks for preferred or unclean elections.

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct ElectLeadersRequest [0..=2, flexible 2..] {
        election_type: i8 [1..],
        topic_partitions: Option<Vec<TopicPartitions>> = empty(),
        timeout_ms: i32 = 60_000,
    }

    pub struct TopicPartitions {
        topic: String,
        partitions: Vec<i32>,
    }

    pub struct ElectLeadersResponse [0..=2, flexible 2..] {
        throttle_time_ms: i32,
        error_code: ErrorCode [1..],
        replica_election_results: Vec<ReplicaElectionResult>,
    }

    pub struct ReplicaElectionResult {
        topic: String,
        partition_result: Vec<PartitionResult>,
    }

    pub struct PartitionResult {
        partition_id: i32,
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
    }
}
