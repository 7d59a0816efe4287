//! CreateAcls: adds ACLs.

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct CreateAclsRequest [1..=3, flexible 2..] {
        creations: Vec<AclCreation>,
    }

    pub struct AclCreation {
        resource_type: i8,
        resource_name: String,
        resource_pattern_type: i8 = 3,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }

    pub struct CreateAclsResponse [1..=3, flexible 2..] {
        throttle_time_ms: i32,
        results: Vec<AclCreationResult>,
    }

    pub struct AclCreationResult {
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
    }
}
