//! DescribeConfigs: the settings of topics, brokers and other resources.

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct DescribeConfigsRequest [0..=4, flexible 4..] {
        resources: Vec<DescribeConfigsResource>,
        include_synonyms: bool [1..],
        include_documentation: bool [3..],
    }

    pub struct DescribeConfigsResource {
        resource_type: i8,
        resource_name: String,
        configuration_keys: Option<Vec<String>> = empty(),
    }

    pub struct DescribeConfigsResponse [0..=4, flexible 4..] {
        throttle_time_ms: i32,
        results: Vec<DescribeConfigsResult>,
    }

    pub struct DescribeConfigsResult {
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
        resource_type: i8,
        resource_name: String,
        configs: Vec<DescribeConfigsResourceResult>,
    }

    pub struct DescribeConfigsResourceResult {
        name: String,
        value: Option<String> = empty(),
        read_only: bool,
        is_default: bool [0],
        config_source: i8 [1..] = -1,
        is_sensitive: bool,
        synonyms: Vec<DescribeConfigsSynonym> [1..],
        config_type: i8 [3..],
        documentation: Option<String> [3..] = empty(),
    }

    pub struct DescribeConfigsSynonym {
        name: String,
        value: Option<String> = empty(),
        source: i8,
    }
}
