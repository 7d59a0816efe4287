//! DescribeClientQuotas: lists the quotas of the users and clients that pass a filter.

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct DescribeClientQuotasRequest [0..=1, flexible 1..] {
        components: Vec<ComponentData>,
        strict: bool,
    }

    pub struct ComponentData {
        entity_type: String,
        match_type: i8,
        r#match: Option<String> = empty(),
    }

    pub struct DescribeClientQuotasResponse [0..=1, flexible 1..] {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
        entries: Option<Vec<EntryData>> = empty(),
    }

    pub struct EntryData {
        entity: Vec<EntityData>,
        values: Vec<ValueData>,
    }

    pub struct EntityData {
        entity_type: String,
        entity_name: Option<String> = empty(),
    }

    pub struct ValueData {
        key: String,
        value: f64,
    }
}
