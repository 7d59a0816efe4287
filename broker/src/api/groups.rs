//! What the APIs of consumer groups have in common.
//!
//! A request that changes a group reaches the coordinator as it arrives, so a connection's commits overlap and keep
//! their order. One that only reads waits for its turn, so that a connection holds one large answer at a time.

use std::collections::HashSet;

use futures::future::join_all;
use taffrail_group::{Call as GroupCall, Caller};

use super::Call;
use crate::group;

/// What may be done to any group, as Kafka's bit set of ACL operations.
pub(super) const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;
/// The groups of one request that are with their coordinators at the same time.
const MAX_ASKED_AT_ONCE: usize = 256;

impl Call {
    pub(super) fn caller(&self) -> Caller<'_> {
        let client_id = self.header.client_id.as_deref().unwrap_or_default();
        Caller { version: self.version(), client_id, host: self.client.address.ip().to_canonical() }
    }

    pub(super) fn ask_coordinator<C: GroupCall>(&self, request: C) -> impl Future<Output = C::Answer> + use<C> {
        group::ask(self.broker(), request, self.caller())
    }

    /// For a request that names several groups. The answers are in their order.
    pub(super) async fn ask_coordinators<C: GroupCall>(&self, requests: Vec<C>) -> Vec<C::Answer> {
        let (mut answers, mut requests) = (Vec::with_capacity(requests.len()), requests.into_iter());
        while requests.len() > 0 {
            let asked = join_all(requests.by_ref().take(MAX_ASKED_AT_ONCE).map(|one| self.ask_coordinator(one)));
            answers.extend(asked.await);
        }
        answers
    }
}

/// Keeps the first mention of each group, or a short request could ask for a large group many times over.
pub(super) fn once_each<T>(mut items: Vec<T>, group_id: impl Fn(&T) -> &str) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(group_id(item).to_owned()));
    items
}
