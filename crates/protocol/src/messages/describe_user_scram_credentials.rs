//! DescribeUserScramCredentials: which users can log in, and how.

use super::empty;
use crate::{ErrorCode, messages};

messages! {
    pub struct DescribeUserScramCredentialsRequest [0..=0, flexible 0..] {
        users: Option<Vec<UserName>> = empty(),
    }

    pub struct UserName {
        name: String,
    }

    pub struct DescribeUserScramCredentialsResponse [0..=0, flexible 0..] {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
        results: Vec<DescribeUserScramCredentialsResult>,
    }

    pub struct DescribeUserScramCredentialsResult {
        user: String,
        error_code: ErrorCode,
        error_message: Option<String> = empty(),
        credential_infos: Vec<CredentialInfo>,
    }

    pub struct CredentialInfo {
        mechanism: i8,
        iterations: i32,
    }
}
