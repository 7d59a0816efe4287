//! DeleteTopics: deletes topics by name or id.

use uuid::Uuid;

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct DeleteTopicsRequest [0..=6, flexible 4..] {
        topics: Vec<DeleteTopicState> [6..],
        topic_names: Vec<String> [0..=5],
        timeout_ms: i32,
    }

    pub struct DeleteTopicState {
        name: Option<String>,
        topic_id: Uuid,
    }

    pub struct DeleteTopicsResponse [0..=6, flexible 4..] {
        throttle_time_ms: i32 [1..],
        responses: Vec<DeletableTopicResult>,
    }

    pub struct DeletableTopicResult {
        name: Option<String> [0.., null 6..] = empty(),
        topic_id: Uuid [6..],
        error_code: ErrorCode,
        error_message: Option<String> [5..],
    }
}
