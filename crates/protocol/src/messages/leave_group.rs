//! LeaveGroup: removes members from a classic group.

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct LeaveGroupRequest [0..=5, flexible 4..] {
        group_id: String,
        member_id: String [0..=2],
        members: Vec<MemberIdentity> [3..],
    }

    pub struct MemberIdentity {
        member_id: String,
        group_instance_id: Option<String>,
        reason: Option<String> [5..],
    }

    pub struct LeaveGroupResponse [0..=5, flexible 4..] {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        members: Vec<MemberResponse> [3..],
    }

    pub struct MemberResponse {
        member_id: String,
        group_instance_id: Option<String> = empty(),
        error_code: ErrorCode,
    }
}
