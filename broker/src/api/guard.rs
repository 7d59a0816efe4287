//! The checks that requests pass on a broker with an authorizer.

use taffrail_access::{Resource, Rights};
use taffrail_group::{Call as GroupCall, Request as GroupRequest};
use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;

use super::Call;
use crate::net::may_complain;

type Amendment<T> = Box<dyn FnOnce(&mut T, &Guard) + Send>;

/// What an API's check makes of a request.
pub(super) enum Screened<T> {
    Pass,
    /// It is not run, and gets this answer.
    Refuse(T),
    /// What it may not change has been taken out of it. Its answer is to say so, and to lose what it may not show.
    Amend(Amendment<T>),
}

pub(super) fn amend<T>(amendment: impl FnOnce(&mut T, &Guard) + Send + 'static) -> Screened<T> {
    Screened::Amend(Box::new(amendment))
}

/// A client's rights as its request arrived.
#[derive(Clone)]
pub(super) struct Guard(pub Rights);

pub(super) const TOPIC_DENIED: ErrorCode = ErrorCode::TOPIC_AUTHORIZATION_FAILED;

impl Guard {
    /// For what a listing leaves out, which is no offence.
    pub fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.0.allow(operation, resource)
    }

    pub fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ErrorCode> {
        if self.allows(operation, resource) {
            return Ok(());
        }
        if may_complain() {
            let resource: String = format!("{resource:?}").chars().take(300).collect();
            tracing::info!(principal = self.0.principal.as_str(), host = %self.0.host, ?operation, resource, "denied");
        }
        Err(match resource {
            Resource::Cluster => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            Resource::Topic(_) => TOPIC_DENIED,
            Resource::Group(_) => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            Resource::TransactionalId(_) => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        })
    }

    pub fn denies_topic(&self, operation: Operation, name: &str) -> bool {
        self.check(operation, Resource::Topic(name)).is_err()
    }

    pub fn may_create(&self, topic: &str) -> bool {
        self.allows(Operation::Create, Resource::Cluster) || !self.denies_topic(Operation::Create, topic)
    }

    /// For a request that needs one right, as a whole.
    pub fn require<T>(
        &self,
        operation: Operation,
        resource: Resource<'_>,
        refusal: impl FnOnce(ErrorCode) -> T,
    ) -> Screened<T> {
        self.check(operation, resource).map_or_else(|code| Screened::Refuse(refusal(code)), |()| Screened::Pass)
    }

    /// For a request that its group's coordinator takes as it is.
    pub fn require_group<C: GroupCall + Clone>(
        &self,
        operation: Operation,
        id: &str,
        request: &C,
    ) -> Screened<C::Answer> {
        self.require(operation, Resource::Group(id), |code| refuse_group(request.clone(), code))
    }

    /// Takes out of `items` those whose topic is denied, and returns them.
    pub fn take_denied<I>(&self, operation: Operation, items: &mut Vec<I>, topic: impl Fn(&I) -> &str) -> Vec<I> {
        items.extract_if(.., |item| self.denies_topic(operation, topic(item))).collect()
    }

    /// For a field of authorized operations, which the lowest number marks as not asked for.
    pub fn narrow(&self, operations: &mut i32, resource: Resource<'_>) {
        if *operations != i32::MIN {
            *operations = self.0.narrow(*operations, resource);
        }
    }
}

pub(super) fn refuse_group<C: GroupCall>(request: C, code: ErrorCode) -> C::Answer {
    let request: GroupRequest = request.into();
    request.refuse(code).try_into().unwrap_or_else(|_| unreachable!("a refusal is of its request's kind"))
}

impl Call {
    /// For the handlers that check as they go.
    pub(super) fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ErrorCode> {
        self.guard.as_ref().map_or(Ok(()), |guard| guard.check(operation, resource))
    }
}
