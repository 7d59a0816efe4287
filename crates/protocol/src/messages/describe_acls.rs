//! DescribeAcls: lists the ACLs that pass a filter.

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct DescribeAclsRequest [1..=3, flexible 2..] {
        resource_type_filter: i8,
        resource_name_filter: Option<String> = empty(),
        pattern_type_filter: i8 = 3,
        principal_filter: Option<String> = empty(),
        host_filter: Option<String> = empty(),
        operation: i8,
        permission_type: i8,
    }

    pub struct DescribeAclsResponse [1..=3, flexible 2..] {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
        resources: Vec<DescribeAclsResource>,
    }

    pub struct DescribeAclsResource {
        resource_type: i8,
        resource_name: String,
        pattern_type: i8 = 3,
        acls: Vec<AclDescription>,
    }

    pub struct AclDescription {
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }
}
