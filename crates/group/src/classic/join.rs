//! The first half of a rebalance: members join, and a generation begins.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::join_group::{JoinGroupResponse, JoinGroupResponseMember};

use super::{ClassicGroup, Member, State, Timer};
use crate::call::join_error;
use crate::context::{Context, Id, Ticket, next_epoch};
use crate::limits::MAX_GROUP_BYTES;
use crate::protocols::{CONSUMER, ClassicProfile, Joiner, Protocols};

/// A new member has no session yet. After this long in a rebalance that does not end, its client has given up.
const NEW_MEMBER_TIMEOUT_MS: i32 = 5 * 60_000;
/// From this version on, a leader can be told not to assign (KIP-814).
const SKIP_ASSIGNMENT_VERSION: i16 = 9;

impl ClassicGroup {
    /// Responds now or later, unless it returns an error.
    pub fn join(&mut self, ticket: Ticket, joiner: Joiner, cx: &mut Context) -> Result<(), ErrorCode> {
        let instance_id = joiner.profile.instance_id.as_deref();
        let pending = self.pending.get(joiner.member_id.as_str()).filter(|_| instance_id.is_none()).cloned();
        let known = if joiner.member_id.is_empty() {
            instance_id.and_then(|instance_id| self.instances.get(instance_id)).cloned()
        } else if pending.is_none() {
            Some(self.identify(&joiner.member_id, instance_id)?.0.clone())
        } else {
            None
        };
        self.check_fit(&joiner, known.as_ref())?;
        if let Some(id) = known {
            return self.join_again(ticket, id, joiner, cx);
        }
        if pending.is_none() && self.members.len() + self.pending.len() >= cx.settings.classic_max_size {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        let id = pending.unwrap_or_else(|| cx.new_member_id(joiner.id_prefix()));
        if joiner.must_fetch_id() {
            self.timers.set(Timer::Session(id.clone()), cx.after(joiner.profile.session_timeout_ms));
            cx.respond(ticket, join_error(ErrorCode::MEMBER_ID_REQUIRED, &id));
            self.pending.insert(id);
            return Ok(());
        }
        self.protocol_type = joiner.protocol_type;
        self.leader.get_or_insert_with(|| id.clone());
        self.timers.set(Timer::Session(id.clone()), cx.after(NEW_MEMBER_TIMEOUT_MS));
        let rebalance_timeout_ms = joiner.profile.rebalance_timeout_ms;
        self.insert(id, Member { is_new: true, join: Some(ticket), ..Member::new(joiner.profile, Bytes::new()) });

        let delay_ms = cx.settings.initial_rebalance_delay_ms;
        if self.state == State::Empty && delay_ms > 0 {
            self.enter(State::Gathering { latest_end_ms: cx.after(rebalance_timeout_ms.max(delay_ms)) }, cx);
        }
        match self.state {
            State::Gathering { latest_end_ms } => self.timers.set(Timer::Join, cx.after(delay_ms).min(latest_end_ms)),
            _ => self.rebalance("a member joined", cx),
        }
        Ok(())
    }

    fn check_fit(&self, joiner: &Joiner, known: Option<&Id>) -> Result<(), ErrorCode> {
        let old = known.and_then(|id| Some((id, &self.members.get(id)?.profile)));
        let same_type = self.members.is_empty() || self.protocol_type == joiner.protocol_type;
        if !same_type || !self.support.admits(&joiner.profile.protocols, old.map(|(_, old)| &old.protocols)) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let old_bytes = old.map_or(0, |(id, old)| old.size_bytes(&self.id, id));
        let new_bytes = joiner.profile.size_bytes(&self.id, known.map_or(&joiner.member_id, |id| id));
        if new_bytes > old_bytes && self.member_bytes - old_bytes + new_bytes > MAX_GROUP_BYTES {
            tracing::warn!(group = ?self.id, "refusing a member: the group's metadata is full");
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        Ok(())
    }

    fn join_again(&mut self, ticket: Ticket, id: Id, joiner: Joiner, cx: &mut Context) -> Result<(), ErrorCode> {
        let member = self.members.get(&id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        // Only a limit that was lowered can do this.
        if member.join.is_none() && self.waiting_joins >= cx.settings.classic_max_size {
            self.remove(&id, ErrorCode::GROUP_MAX_SIZE_REACHED, cx);
            self.finish_join_if_complete(cx);
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        if joiner.member_id.is_empty() {
            self.replace_static(ticket, &id, joiner, cx);
            return Ok(());
        }
        // A follower that says nothing new has only missed our answer. A leader wants to assign again.
        let is_repeat = member.profile.protocols == joiner.profile.protocols
            && (self.state == State::Assigning || self.state == State::Stable && !self.is_leader(&id));
        if is_repeat {
            self.renew_session(&id, cx);
            cx.respond(ticket, self.generation_for(&id));
        } else if let Some(old) = self.take(&id, ErrorCode::REBALANCE_IN_PROGRESS, cx) {
            let profile = ClassicProfile { instance_id: old.profile.instance_id, ..joiner.profile };
            self.insert(id, Member { profile, join: Some(ticket), ..old });
            self.rebalance("a member joined again", cx);
        }
        Ok(())
    }

    /// A static member has restarted (KIP-345). It gets a new id, which fences the old process.
    fn replace_static(&mut self, ticket: Ticket, old_id: &Id, joiner: Joiner, cx: &mut Context) {
        let was_leader = self.is_leader(old_id);
        let Some(old) = self.remove(old_id, ErrorCode::FENCED_INSTANCE_ID, cx) else { return };
        let id = cx.new_member_id(joiner.id_prefix());
        if was_leader {
            self.leader = Some(id.clone());
        }
        let same_topics =
            self.protocol_type != CONSUMER || topics(&old.profile.protocols) == topics(&joiner.profile.protocols);
        self.timers.set(Timer::Session(id.clone()), cx.after(joiner.profile.session_timeout_ms));
        self.insert(id.clone(), Member::new(joiner.profile, old.assignment));

        if self.state == State::Stable && same_topics && self.choose_protocol() == self.protocol {
            self.store(cx);
            let mut response = self.generation_for(&id);
            if was_leader && joiner.version >= SKIP_ASSIGNMENT_VERSION {
                response.skip_assignment = true;
            } else if was_leader {
                // If it knew that it leads, it would make an assignment that nobody gets.
                (response.leader, response.members) = (old_id.to_string(), Vec::new());
            }
            cx.respond(ticket, response);
        } else if let Some(member) = self.members.get_mut(&id) {
            member.join = Some(ticket);
            self.waiting_joins += 1;
            self.rebalance("a static member came back", cx);
        }
    }

    /// Starts a rebalance, or goes on with the one under way.
    pub(super) fn rebalance(&mut self, reason: &str, cx: &mut Context) {
        if !self.is_joining() {
            tracing::debug!(group = ?self.id, generation = self.generation, reason, "rebalancing");
            self.fail_syncs(ErrorCode::REBALANCE_IN_PROGRESS, cx);
            self.unsynced.clear();
            self.timers.cancel(Timer::Sync);
            self.enter(State::Joining, cx);
            self.timers.set(Timer::Join, cx.after(self.rebalance_timeout_ms()));
        }
        self.finish_join_if_complete(cx);
    }

    pub(super) fn finish_join_if_complete(&mut self, cx: &mut Context) {
        let all_joined = self.waiting_joins == self.members.len() && self.pending.is_empty();
        if self.state == State::Joining && all_joined || self.is_joining() && self.members.is_empty() {
            self.finish_join(cx);
        }
    }

    pub(super) fn finish_join(&mut self, cx: &mut Context) {
        self.timers.cancel(Timer::Join);
        // A static member that is late keeps its place until its session ends.
        let is_late = |member: &Member| member.join.is_none() && member.profile.instance_id.is_none();
        let late: Vec<Id> =
            self.members.iter().filter(|(_, member)| is_late(member)).map(|(id, _)| id.clone()).collect();
        for id in late {
            tracing::info!(group = ?self.id, member = ?id, "removing a member that did not join in time");
            self.remove(&id, ErrorCode::UNKNOWN_MEMBER_ID, cx);
        }
        let mut candidates = self.leader.iter().chain(self.members.keys());
        match candidates.find(|id| self.members.get(*id).is_some_and(|member| member.join.is_some())).cloned() {
            None if !self.members.is_empty() => {
                self.enter(State::Joining, cx);
                // Never at once: a timeout of zero would spin.
                return self.timers.set(Timer::Join, cx.after(self.rebalance_timeout_ms().max(1000)));
            }
            leader => self.leader = leader,
        }

        self.generation = next_epoch(self.generation);
        self.protocol = self.choose_protocol();
        self.enter(if self.members.is_empty() { State::Empty } else { State::Assigning }, cx);
        self.store(cx);
        tracing::info!(group = ?self.id, generation = self.generation, members = self.members.len(), "new generation");
        self.waiting_joins = 0;
        let mut joined = Vec::new();
        for (id, member) in &mut self.members {
            (member.is_new, member.former_epoch) = (false, None);
            joined.extend(member.join.take().map(|ticket| (ticket, id.clone())));
            self.timers.set(Timer::Session(id.clone()), cx.after(member.profile.session_timeout_ms));
        }
        for (ticket, id) in joined {
            cx.respond(ticket, self.generation_for(&id));
        }
        self.await_syncs(cx);
    }

    /// Each member votes for its first protocol among those that all have.
    pub(super) fn choose_protocol(&self) -> Option<String> {
        let mut votes = BTreeMap::<&str, usize>::new();
        for member in self.members.values() {
            if let Some(name) = member.profile.protocols.names().find(|name| self.support.is_common(name)) {
                *votes.entry(name).or_default() += 1;
            }
        }
        votes.into_iter().max_by_key(|(_, count)| *count).map(|(name, _)| name.to_owned())
    }

    pub(super) fn is_leader(&self, id: &Id) -> bool {
        self.leader.as_ref() == Some(id)
    }

    fn generation_for(&self, id: &Id) -> JoinGroupResponse {
        let members = self.members.iter().map(|(id, member)| JoinGroupResponseMember {
            member_id: id.to_string(),
            group_instance_id: member.profile.instance_id.clone(),
            metadata: self.metadata_of(member),
        });
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            leader: self.leader.as_deref().unwrap_or_default().to_owned(),
            member_id: id.to_string(),
            members: if self.is_leader(id) { members.collect() } else { Vec::new() },
            ..Default::default()
        }
    }
}

fn topics(protocols: &Protocols) -> Option<BTreeSet<String>> {
    protocols.subscription().map(|(_, subscription)| subscription.topics.into_iter().collect())
}
