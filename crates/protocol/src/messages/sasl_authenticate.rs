//! SaslAuthenticate: one step of a login.

use bytes::Bytes;

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct SaslAuthenticateRequest [0..=2, flexible 2..] {
        auth_bytes: Bytes,
    }

    pub struct SaslAuthenticateResponse [0..=2, flexible 2..] {
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
        auth_bytes: Bytes,
        session_lifetime_ms: i64 [1..],
    }
}
