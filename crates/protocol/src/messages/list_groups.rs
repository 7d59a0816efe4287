//! ListGroups: the groups that one broker coordinates.

use crate::{ErrorCode, messages};

messages! {
    pub struct ListGroupsRequest [0..=5, flexible 3..] {
        states_filter: Vec<String> [4..],
        types_filter: Vec<String> [5..],
    }

    pub struct ListGroupsResponse [0..=5, flexible 3..] {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        groups: Vec<ListedGroup>,
    }

    pub struct ListedGroup {
        group_id: String,
        protocol_type: String,
        group_state: String [4..],
        group_type: String [5..],
    }
}
