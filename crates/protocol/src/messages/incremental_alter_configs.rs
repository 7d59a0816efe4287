//! IncrementalAlterConfigs: changes some of a resource's settings.

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct IncrementalAlterConfigsRequest [0..=1, flexible 1..] {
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
        config_operation: i8,
        value: Option<String> = empty(),
    }

    pub struct IncrementalAlterConfigsResponse [0..=1, flexible 1..] {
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
