//! ListConfigResources: the resources that have settings.

use crate::{ErrorCode, messages};

messages! {
    pub struct ListConfigResourcesRequest [0..=1, flexible 0..] {
        resource_types: Vec<i8> [1..],
    }

    pub struct ListConfigResourcesResponse [0..=1, flexible 0..] {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        config_resources: Vec<ConfigResource>,
    }

    pub struct ConfigResource {
        resource_name: String,
        resource_type: i8 [1..] = 16,
    }
}
