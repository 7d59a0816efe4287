//! SaslHandshake: chooses how to log in.

use crate::{ErrorCode, messages};

messages! {
    pub struct SaslHandshakeRequest [0..=1] {
        mechanism: String,
    }

    pub struct SaslHandshakeResponse [0..=1] {
        error_code: ErrorCode,
        mechanisms: Vec<String>,
    }
}
