//! CreateTopics: creates topics, or checks that they could be created.

use uuid::Uuid;

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct CreateTopicsRequest [0..=7, flexible 5..] {
        topics: Vec<CreatableTopic>,
        timeout_ms: i32 = 60_000,
        validate_only: bool [1..],
    }

    pub struct CreatableTopic {
        name: String,
        num_partitions: i32,
        replication_factor: i16,
        assignments: Vec<CreatableReplicaAssignment>,
        configs: Vec<CreatableTopicConfig>,
    }

    pub struct CreatableReplicaAssignment {
        partition_index: i32,
        broker_ids: Vec<i32>,
    }

    pub struct CreatableTopicConfig {
        name: String,
        value: Option<String> = empty(),
    }

    pub struct CreateTopicsResponse [0..=7, flexible 5..] {
        throttle_time_ms: i32 [2..],
        topics: Vec<CreatableTopicResult>,
    }

    pub struct CreatableTopicResult {
        name: String,
        topic_id: Uuid [7..],
        error_code: ErrorCode,
        error_message: Option<String> [1..] = empty(),
        topic_config_error_code: ErrorCode [5.., tag 0],
        num_partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<CreatableTopicConfigs>> [5..] = empty(),
    }

    pub struct CreatableTopicConfigs {
        name: String,
        value: Option<String> = empty(),
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
    }
}
