//! InitProducerId: gives a producer its id and epoch.

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct InitProducerIdRequest [0..=5, flexible 2..] {
        transactional_id: Option<String> = empty(),
        transaction_timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }

    pub struct InitProducerIdResponse [0..=5, flexible 2..] {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 = -1,
        producer_epoch: i16,
    }
}
