//! Heartbeat: keeps a classic group's member alive.

use crate::{ErrorCode, messages};

messages! {
    pub struct HeartbeatRequest [0..=4, flexible 4..] {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
    }

    pub struct HeartbeatResponse [0..=4, flexible 4..] {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
    }
}
