//! AlterConfigs: replaces all of a resource's settings.

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct AlterConfigsRequest [0..=2, flexible 2..] {
        resources: Vec<AlterConfigsResource>,
        validate_only: bool,
    }

    pub struct AlterConfigsResource {
        resource_type: i8,
        resource_name: String,
        configs: Vec<AlterableConfig>,
    }

    pub struct AlterableConfig {
        name: String,
        value: Option<String> = empty(),
    }

    pub struct AlterConfigsResponse [0..=2, flexible 2..] {
        throttle_time_ms: i32,
        responses: Vec<AlterConfigsResourceResponse>,
    }

    pub struct AlterConfigsResourceResponse {
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
        resource_type: i8,
        resource_name: String,
    }
}
