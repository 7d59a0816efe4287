//! Errors that decide the exit code, and whether trying again can help.

use std::fmt::Display;

use anyhow::{Error, Result};
use taffrail_protocol::ErrorCode;

pub const EXIT_CODES: &str = "Exit codes:
  0  Done
  1  Refused or failed
  2  A bad flag, file or input line
  3  The cluster is unreachable or unavailable
  4  A certificate, a login or a right was refused
  5  No such topic, partition, group, user or cluster
  6  The cluster is unwell, or the data is damaged
  7  The question was not answered with yes
  8  All input is in the spool, but some is not yet sent";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Whoever read our output has seen enough, as `head` does.
    ReaderLeft = 0,
    Failed = 1,
    BadInput = 2,
    /// The only kind that is tried again.
    Unavailable = 3,
    Denied = 4,
    NotFound = 5,
    Unwell = 6,
    Declined = 7,
    Spooled = 8,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    exit: Exit,
    message: String,
}

impl Exit {
    pub fn of(error: &Error) -> Self {
        error.downcast_ref::<Failure>().map_or(Self::Failed, |failure| failure.exit)
    }

    pub fn because(self, message: impl Display) -> Error {
        Failure { exit: self, message: format!("{message:#}") }.into()
    }
}

/// Returns an error with an exit code: `fail!(NotFound, "there is no {name}")`.
macro_rules! fail {
    ($exit:ident, $($message:tt)*) => {
        return Err($crate::failure::Exit::$exit.because(format!($($message)*)))
    };
}
pub(crate) use fail;

pub fn is_passing(error: &Error) -> bool {
    Exit::of(error) == Exit::Unavailable
}

/// Turns a broker's answer into an error, in the broker's own words if it has any.
pub fn check(code: ErrorCode, message: Option<&str>) -> Result<()> {
    let (exit, meaning) = match code {
        ErrorCode::NONE => return Ok(()),
        ErrorCode::TOPIC_AUTHORIZATION_FAILED => (Exit::Denied, "a right on the topic is missing"),
        ErrorCode::GROUP_AUTHORIZATION_FAILED => (Exit::Denied, "a right on the group is missing"),
        ErrorCode::CLUSTER_AUTHORIZATION_FAILED => (Exit::Denied, "a right on the cluster is missing"),
        ErrorCode::SASL_AUTHENTICATION_FAILED => (Exit::Denied, "the login was refused"),
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => (Exit::NotFound, "there is no such topic or partition"),
        ErrorCode::GROUP_ID_NOT_FOUND => (Exit::NotFound, "there is no such group"),
        ErrorCode::RESOURCE_NOT_FOUND => (Exit::NotFound, "it does not exist"),
        ErrorCode::NON_EMPTY_GROUP | ErrorCode::UNKNOWN_MEMBER_ID => (Exit::Failed, "the group has members"),
        ErrorCode::SECURITY_DISABLED => (Exit::Failed, "ACLs are turned off"),
        ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE => (Exit::Failed, "no replica can lead"),
        ErrorCode::NOT_ENOUGH_REPLICAS => (Exit::Unavailable, "too few replicas are in sync"),
        ErrorCode::KAFKA_STORAGE_ERROR => (Exit::Unavailable, "the broker's disk is full or failing"),
        _ if code.is_retriable() => (Exit::Unavailable, "the cluster cannot do this now"),
        _ => (Exit::Failed, "the cluster refused"),
    };
    let is_own_better = exit == Exit::Denied && code != ErrorCode::SASL_AUTHENTICATION_FAILED;
    let message = message.filter(|message| !message.is_empty() && !is_own_better).unwrap_or(meaning);
    Err(exit.because(format_args!("{message} ({code})")))
}

/// For an answer of a partition's leader, which may hear of a new topic later than we did.
pub fn check_leader(code: ErrorCode, message: Option<&str>) -> Result<()> {
    check(code, message).map_err(|error| if code.is_retriable() { Exit::Unavailable.because(error) } else { error })
}

/// The answer about the one thing that a request named.
pub fn only<T>(answers: Vec<T>) -> Result<T> {
    answers.into_iter().next().ok_or_else(|| Exit::Failed.because("the broker's answer is empty"))
}
