//! DeleteGroups: removes empty groups and their offsets.

use crate::{ErrorCode, messages};

messages! {
    pub struct DeleteGroupsRequest [0..=2, flexible 2..] {
        groups_names: Vec<String>,
    }

    pub struct DeleteGroupsResponse [0..=2, flexible 2..] {
        throttle_time_ms: i32,
        results: Vec<DeletableGroupResult>,
    }

    pub struct DeletableGroupResult {
        group_id: String,
        error_code: ErrorCode,
    }
}
