//! DeleteAcls: removes the ACLs that pass any of some filters.

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct DeleteAclsRequest [1..=3, flexible 2..] {
        filters: Vec<DeleteAclsFilter>,
    }

    pub struct DeleteAclsFilter {
        resource_type_filter: i8,
        resource_name_filter: Option<String> = empty(),
        pattern_type_filter: i8 = 3,
        principal_filter: Option<String> = empty(),
        host_filter: Option<String> = empty(),
        operation: i8,
        permission_type: i8,
    }

    pub struct DeleteAclsResponse [1..=3, flexible 2..] {
        throttle_time_ms: i32,
        filter_results: Vec<DeleteAclsFilterResult>,
    }

    pub struct DeleteAclsFilterResult {
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
        matching_acls: Vec<DeleteAclsMatchingAcl>,
    }

    pub struct DeleteAclsMatchingAcl {
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
        resource_type: i8,
        resource_name: String,
        pattern_type: i8 = 3,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }
}
