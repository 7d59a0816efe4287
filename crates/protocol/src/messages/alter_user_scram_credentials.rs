//! AlterUserScramCredentials: sets and deletes users' passwords.

use bytes::Bytes;

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct AlterUserScramCredentialsRequest [0..=0, flexible 0..] {
        deletions: Vec<ScramCredentialDeletion>,
        upsertions: Vec<ScramCredentialUpsertion>,
    }

    pub struct ScramCredentialDeletion {
        name: String,
        mechanism: i8,
    }

    pub struct ScramCredentialUpsertion {
        name: String,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        salted_password: Bytes,
    }

    pub struct AlterUserScramCredentialsResponse [0..=0, flexible 0..] {
        throttle_time_ms: i32,
        results: Vec<AlterUserScramCredentialsResult>,
    }

    pub struct AlterUserScramCredentialsResult {
        user: String,
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
    }
}
