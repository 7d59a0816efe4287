//! What the APIs that change the image have in common.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use taffrail_metadata::proposals::Proposed;
use taffrail_metadata::{Image, Reason, Refusal};
use taffrail_protocol::ErrorCode;
use taffrail_store::ProposeError;

use crate::broker::Broker;

/// For a request that names no timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The most topics, partitions or resources that one request may change.
const MAX_ITEMS: usize = 100_000;
/// Messages quote what the client sent, once for each item.
const MAX_MESSAGE_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub code: ErrorCode,
    pub message: String,
}

impl Failure {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        let message: String = message.into();
        let kept = message.floor_char_boundary(MAX_MESSAGE_BYTES);
        Self { code, message: if kept < message.len() { format!("{}...", &message[..kept]) } else { message } }
    }

    /// From one of the codes for a missing right.
    pub fn denied(code: ErrorCode) -> Self {
        Self::new(code, "no ACL allows this")
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::INVALID_REQUEST, message)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.reason {
            Reason::Stale => ErrorCode::NOT_CONTROLLER,
            Reason::InvalidRequest => ErrorCode::INVALID_REQUEST,
            Reason::InvalidTopic => ErrorCode::INVALID_TOPIC_EXCEPTION,
            Reason::InvalidPartitions => ErrorCode::INVALID_PARTITIONS,
            Reason::InvalidReplicationFactor => ErrorCode::INVALID_REPLICATION_FACTOR,
            Reason::InvalidAssignment => ErrorCode::INVALID_REPLICA_ASSIGNMENT,
            Reason::InvalidConfig => ErrorCode::INVALID_CONFIG,
            Reason::TopicExists => ErrorCode::TOPIC_ALREADY_EXISTS,
            Reason::UnknownTopicOrPartition => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Reason::UnknownTopicId => ErrorCode::UNKNOWN_TOPIC_ID,
            Reason::DeletionDisabled => ErrorCode::TOPIC_DELETION_DISABLED,
            Reason::LimitReached => ErrorCode::POLICY_VIOLATION,
            Reason::ElectionNotNeeded => ErrorCode::ELECTION_NOT_NEEDED,
            Reason::PreferredLeaderUnavailable => ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE,
            Reason::NoEligibleLeader => ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE,
            Reason::InvalidCredential => ErrorCode::UNACCEPTABLE_CREDENTIAL,
            Reason::UnknownCredential => ErrorCode::RESOURCE_NOT_FOUND,
            Reason::NoReassignment => ErrorCode::NO_REASSIGNMENT_IN_PROGRESS,
        };
        Self::new(code, refusal.message)
    }
}

/// The error code and message of a response.
pub(super) fn error_of<T>(result: &Result<T, Failure>) -> (ErrorCode, Option<String>) {
    result.as_ref().err().map_or((ErrorCode::NONE, None), |failure| (failure.code, Some(failure.message.clone())))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Apply,
    ValidateOnly,
}

impl Mode {
    pub fn of(validate_only: bool) -> Self {
        if validate_only { Self::ValidateOnly } else { Self::Apply }
    }
}

pub(super) fn timeout(timeout_ms: i32) -> Duration {
    u64::try_from(timeout_ms).ok().filter(|ms| *ms > 0).map_or(DEFAULT_TIMEOUT, Duration::from_millis)
}

/// For each item, whether the request names it more than once.
pub(super) fn repeated<K: Ord>(keys: impl Iterator<Item = K> + Clone) -> Vec<bool> {
    let mut counts = BTreeMap::new();
    keys.clone().for_each(|key| *counts.entry(key).or_insert(0) += 1);
    keys.map(|key| counts[&key] > 1).collect()
}

pub(super) fn partition_id(image: &Image, topic: &str, index: i32) -> Result<taffrail_metadata::PartitionId, Refusal> {
    super::lookup::partition_named(image, topic, index)
        .map_err(|_| Reason::UnknownTopicOrPartition.because("there is no such topic or partition"))
}

/// Makes one change for each item, all in one swap, and gives each its own result.
///
/// `propose` sees what the earlier items did. `describe` sees the image just after its own item.
/// The answer waits until the brokers within reach have the change, so that the client's next request finds it.
pub(super) async fn change_each<I: Send + 'static, T: Send + 'static>(
    broker: &Broker,
    items: Vec<Result<I, Failure>>,
    mode: Mode,
    timeout: Duration,
    propose: impl Fn(&Image, &I) -> Proposed + Send + 'static,
    describe: impl Fn(&Image, &I) -> T + Send + 'static,
) -> Vec<Result<T, Failure>> {
    let count = items.len();
    let refused: Vec<Option<Failure>> = items.iter().map(|item| item.as_ref().err().cloned()).collect();
    let fail_all = |failure: Failure| refused.iter().map(|own| Err(own.clone().unwrap_or(failure.clone()))).collect();
    if count > MAX_ITEMS {
        return fail_all(Failure::new(ErrorCode::POLICY_VIOLATION, format!("one request changes at most {MAX_ITEMS}")));
    }
    if refused.iter().all(Option::is_some) {
        return refused.into_iter().flatten().map(Err).collect();
    }
    let results = Arc::new(Mutex::new(Vec::new()));
    let shared = results.clone();
    let proposal = broker.metadata.propose(move |image| {
        let (mut image, mut records) = (image.clone(), Vec::new());
        let run = |item: &Result<I, Failure>| {
            let item = item.as_ref().map_err(Failure::clone)?;
            let own = propose(&image, item)?;
            own.iter().for_each(|record| image.apply(record));
            records.extend(own);
            Ok(describe(&image, item))
        };
        *shared.lock() = items.iter().map(run).collect();
        Ok(if mode == Mode::Apply { records } else { Vec::new() })
    });
    match tokio::time::timeout(timeout, proposal).await {
        Ok(Ok(image)) => {
            broker.await_image(image.sequence).await;
            std::mem::take(&mut *results.lock())
        }
        Ok(Err(ProposeError::Refused(refusal))) => fail_all(refusal.into()),
        Ok(Err(error @ ProposeError::Busy)) => {
            fail_all(Failure::new(ErrorCode::THROTTLING_QUOTA_EXCEEDED, error.to_string()))
        }
        Ok(Err(_)) | Err(_) => {
            let message = "the metadata store did not answer in time; the change may still be made";
            fail_all(Failure::new(ErrorCode::REQUEST_TIMED_OUT, message))
        }
    }
}
