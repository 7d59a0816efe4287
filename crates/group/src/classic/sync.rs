//! The second half of a rebalance: the leader's assignment reaches the members.

use std::collections::BTreeMap;

use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment, SyncGroupResponse};

use super::{ClassicGroup, State, Timer};
use crate::call::sync_error;
use crate::context::{Context, Id, Ticket};
use crate::limits::MAX_GROUP_BYTES;

impl ClassicGroup {
    /// Responds now or later, unless it returns an error.
    pub fn sync(&mut self, ticket: Ticket, request: &SyncGroupRequest, cx: &mut Context) -> Result<(), ErrorCode> {
        let id = self.check_member(&request.member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        if self.is_joining() {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        if request.protocol_type.as_ref().is_some_and(|given| *given != self.protocol_type)
            || request.protocol_name.is_some() && request.protocol_name != self.protocol
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        self.unsynced.remove(&id);
        if self.unsynced.is_empty() {
            self.timers.cancel(Timer::Sync);
        }
        if let Some(earlier) = self.members.get_mut(&id).and_then(|member| member.sync.replace(ticket)) {
            cx.respond(earlier, sync_error(ErrorCode::REBALANCE_IN_PROGRESS));
        }
        if self.state == State::Stable {
            self.answer_sync(&id, cx);
        } else if self.is_leader(&id) {
            self.assign(&request.assignments, cx);
        }
        Ok(())
    }

    fn assign(&mut self, assignments: &[SyncGroupRequestAssignment], cx: &mut Context) {
        let given: BTreeMap<_, _> = assignments.iter().map(|one| (one.member_id.as_str(), &one.assignment)).collect();
        if given.values().map(|assignment| assignment.len()).sum::<usize>() > MAX_GROUP_BYTES {
            tracing::warn!(group = ?self.id, "refusing an assignment of more than {MAX_GROUP_BYTES} bytes");
            self.fail_syncs(ErrorCode::MESSAGE_TOO_LARGE, cx);
            return self.rebalance("the assignment was too large", cx);
        }
        for (id, member) in &mut self.members {
            member.assignment = given.get(&**id).copied().cloned().unwrap_or_default();
        }
        self.enter(State::Stable, cx);
        self.store(cx);
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            self.answer_sync(&id, cx);
        }
    }

    fn answer_sync(&mut self, id: &Id, cx: &mut Context) {
        let Some(member) = self.members.get_mut(id) else { return };
        let Some(ticket) = member.sync.take() else { return };
        let response = SyncGroupResponse {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            assignment: member.assignment.clone(),
            ..Default::default()
        };
        cx.respond(ticket, response);
        self.renew_session(id, cx);
    }

    pub(super) fn fail_syncs(&mut self, error: ErrorCode, cx: &mut Context) {
        for (id, member) in &mut self.members {
            if let Some(ticket) = member.sync.take() {
                cx.respond(ticket, sync_error(error));
                self.timers.set(Timer::Session(id.clone()), cx.after(member.profile.session_timeout_ms));
            }
        }
    }

    pub(super) fn await_syncs(&mut self, cx: &Context) {
        self.unsynced = self.members.keys().cloned().collect();
        if !self.unsynced.is_empty() {
            self.timers.set(Timer::Sync, cx.after(self.rebalance_timeout_ms()));
        }
    }

    /// Otherwise a leader that heartbeats and never assigns would hold up the group for ever.
    pub(super) fn remove_unsynced(&mut self, cx: &mut Context) {
        let late = std::mem::take(&mut self.unsynced);
        for id in &late {
            tracing::info!(group = ?self.id, member = ?id, "removing a member that did not sync in time");
            self.remove(id, ErrorCode::UNKNOWN_MEMBER_ID, cx);
        }
        if !late.is_empty() {
            self.rebalance("a member did not sync", cx);
        }
    }
}
