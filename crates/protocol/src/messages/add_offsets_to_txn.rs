//! AddOffsetsToTxn: names a group whose offsets a transaction is about to commit.

use crate::{ErrorCode, messages};

messages! {
    pub struct AddOffsetsToTxnRequest [0..=4, flexible 3..] {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        group_id: String,
    }

    pub struct AddOffsetsToTxnResponse [0..=4, flexible 3..] {
        throttle_time_ms: i32,
        error_code: ErrorCode,
    }
}
