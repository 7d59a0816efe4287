//! AlterClientQuotas: sets and removes quotas.

pub use self::response::{AlterClientQuotasResponse, EntryData as EntryResult};
use super::describe_client_quotas::EntityData;
use super::empty;
use crate::messages;

messages! {
    pub struct AlterClientQuotasRequest [0..=1, flexible 1..] {
        entries: Vec<EntryData>,
        validate_only: bool,
    }

    pub struct EntryData {
        entity: Vec<EntityData>,
        ops: Vec<OpData>,
    }

    pub struct OpData {
        key: String,
        value: f64,
        remove: bool,
    }
}

/// Kafka gives its entries the same name as the request's.
mod response {
    use super::{EntityData, empty};
    use crate::{ErrorCode, messages};

    messages! {
        pub struct AlterClientQuotasResponse [0..=1, flexible 1..] {
            throttle_time_ms: i32,
            entries: Vec<EntryData>,
        }

        pub struct EntryData {
            error_code: ErrorCode,
            error_message: Option<String> = empty(),
            entity: Vec<EntityData>,
        }
    }
}
