//! EndTxn: commits or aborts a transaction.

use crate::{ErrorCode, messages};

messages! {
    pub struct EndTxnRequest [0..=5, flexible 3..] {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
    }

    pub struct EndTxnResponse [0..=5, flexible 3..] {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }
}
