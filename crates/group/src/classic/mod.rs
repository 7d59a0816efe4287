//! A group on the classic protocol: all members join a generation, and one of them, the leader, assigns.
//!
//! The group is stored as one record: when a generation begins, when its assignment arrives, and when a static member
//! is replaced. So a new coordinator knows every generation and every member that a client has been told it joined.

mod join;
mod stored;
mod sync;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::describe_groups::{DescribedGroup, DescribedGroupMember};
use taffrail_protocol::messages::heartbeat::HeartbeatRequest;
use taffrail_protocol::messages::leave_group::MemberIdentity;
use taffrail_protocol::messages::offset_commit::OffsetCommitRequest;

use crate::call::{join_error, sync_error};
use crate::context::{Context, Id, Ticket};
use crate::protocols::{CONSUMER, ClassicProfile, Support, check_instance};
use crate::timers::Timers;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Empty,
    /// The first members have come, and more are expected (KIP-134).
    Gathering {
        latest_end_ms: u64,
    },
    /// Waits for every member to join again.
    Joining,
    /// Waits for the leader's assignment.
    Assigning,
    Stable,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Gathering { .. } | Self::Joining => "PreparingRebalance",
            Self::Assigning => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// Of a member, or of a pending one.
    Session(Id),
    Join,
    Sync,
}

pub(crate) struct Member {
    pub profile: ClassicProfile,
    /// Stays through a rebalance, until the next one replaces it.
    pub assignment: Bytes,
    /// It has been in no generation yet.
    pub is_new: bool,
    /// Its epoch in the consumer group that this group just was. That serves as its generation until the next.
    pub former_epoch: Option<i32>,
    join: Option<Ticket>,
    sync: Option<Ticket>,
}

impl Member {
    pub fn new(profile: ClassicProfile, assignment: Bytes) -> Self {
        Self { profile, assignment, is_new: false, former_epoch: None, join: None, sync: None }
    }
}

#[derive(Default)]
pub(crate) struct ClassicGroup {
    pub id: Id,
    pub state: State,
    /// On the wall clock.
    pub state_since_ms: i64,
    pub generation: i32,
    /// Empty for a group that has only ever stored offsets.
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub members: BTreeMap<Id, Member>,
    /// Whether the log has a record of it.
    pub is_stored: bool,
    leader: Option<Id>,
    instances: BTreeMap<String, Id>,
    /// Given an id, and yet to join with it.
    pending: BTreeSet<Id>,
    /// Yet to ask for their assignment in this generation.
    unsynced: BTreeSet<Id>,
    support: Support,
    waiting_joins: usize,
    member_bytes: usize,
    timers: Timers<Timer>,
}

impl ClassicGroup {
    pub fn new(id: Id) -> Self {
        Self { id, ..Self::default() }
    }

    /// Whether nobody is in it, or about to be.
    pub fn is_deserted(&self) -> bool {
        self.members.is_empty() && self.pending.is_empty()
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest, cx: &Context) -> Result<(), ErrorCode> {
        let id = self.check_member(&request.member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        self.renew_session(&id, cx);
        if self.is_joining() { Err(ErrorCode::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    pub fn leave(&mut self, leavers: &[MemberIdentity], cx: &mut Context) -> Vec<ErrorCode> {
        let members_before = self.members.len();
        let outcomes = leavers.iter().map(|leaver| self.remove_leaver(leaver, cx).err().unwrap_or_default()).collect();
        if self.members.len() < members_before {
            self.rebalance("a member left", cx);
        } else {
            self.finish_join_if_complete(cx);
        }
        outcomes
    }

    fn remove_leaver(&mut self, leaver: &MemberIdentity, cx: &mut Context) -> Result<(), ErrorCode> {
        let instance_id = leaver.group_instance_id.as_deref();
        let id = if let Some(pending) = self.pending.get(leaver.member_id.as_str()) {
            pending.clone()
        } else if leaver.member_id.is_empty() {
            // An administrator names a static member by its instance id alone.
            instance_id.and_then(|id| self.instances.get(id)).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.clone()
        } else {
            self.identify(&leaver.member_id, instance_id)?.0.clone()
        };
        self.remove(&id, ErrorCode::UNKNOWN_MEMBER_ID, cx);
        Ok(())
    }

    /// A commit also counts as a heartbeat.
    pub fn admit_commit(&mut self, request: &OffsetCommitRequest, cx: &Context) -> Result<(), ErrorCode> {
        let generation = request.generation_id_or_member_epoch;
        if generation < 0 && self.state == State::Empty {
            return Ok(());
        }
        let id = self.check_member(&request.member_id, request.group_instance_id.as_deref(), generation)?;
        if self.state == State::Assigning {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        self.renew_session(&id, cx);
        Ok(())
    }

    /// `None` if the members' metadata does not say.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let (_, subscription) =
                member.profile.protocols.subscription().filter(|_| self.protocol_type == CONSUMER)?;
            topics.extend(subscription.topics);
        }
        Some(topics)
    }

    pub fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol.as_deref().filter(|_| self.state == State::Stable);
        let members = self.members.iter().map(|(id, member)| DescribedGroupMember {
            member_id: id.to_string(),
            group_instance_id: member.profile.instance_id.clone(),
            client_id: member.profile.client.id.clone(),
            client_host: member.profile.client.host.clone(),
            member_metadata: protocol.map(|_| self.metadata_of(member)).unwrap_or_default(),
            member_assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
        });
        DescribedGroup {
            group_id: self.id.to_string(),
            group_state: self.state.name().to_owned(),
            protocol_type: self.protocol_type.clone(),
            protocol_data: protocol.unwrap_or_default().to_owned(),
            members: members.collect(),
            ..Default::default()
        }
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        self.timers.next_ms()
    }

    pub fn wake(&mut self, cx: &mut Context) {
        match self.timers.pop_due(cx.now.monotonic_ms) {
            Some(Timer::Session(id)) => self.end_session(&id, cx),
            Some(Timer::Join) => self.finish_join(cx),
            Some(Timer::Sync) => self.remove_unsynced(cx),
            None => {}
        }
    }

    fn end_session(&mut self, id: &Id, cx: &mut Context) {
        match self.members.get(id) {
            // It cannot heartbeat while it waits for us. The answer starts its session again.
            Some(member) if !member.is_new && (member.join.is_some() || member.sync.is_some()) => {}
            Some(_) => {
                tracing::info!(group = ?self.id, member = ?id, "removing a member whose session expired");
                self.remove(id, ErrorCode::UNKNOWN_MEMBER_ID, cx);
                self.rebalance("a session expired", cx);
            }
            None => {
                self.pending.remove(id);
                self.finish_join_if_complete(cx);
            }
        }
    }

    /// Answers every join and sync that waits.
    pub fn turn_away_waiting(&mut self, error: ErrorCode, cx: &mut Context) {
        self.waiting_joins = 0;
        for (id, member) in &mut self.members {
            turn_away(id, member, error, cx);
        }
    }

    fn is_joining(&self) -> bool {
        matches!(self.state, State::Gathering { .. } | State::Joining)
    }

    fn enter(&mut self, state: State, cx: &Context) {
        (self.state, self.state_since_ms) = (state, cx.now.wall_ms);
    }

    fn identify(&self, member_id: &str, instance_id: Option<&str>) -> Result<(&Id, &Member), ErrorCode> {
        check_instance(&self.instances, member_id, instance_id)?;
        self.members.get_key_value(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    pub fn check_member(&self, member_id: &str, instance_id: Option<&str>, generation: i32) -> Result<Id, ErrorCode> {
        let (id, member) = self.identify(member_id, instance_id)?;
        if generation == self.generation || Some(generation) == member.former_epoch {
            Ok(id.clone())
        } else {
            Err(ErrorCode::ILLEGAL_GENERATION)
        }
    }

    fn metadata_of(&self, member: &Member) -> Bytes {
        self.protocol.as_deref().and_then(|name| member.profile.protocols.metadata(name)).cloned().unwrap_or_default()
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        self.members.values().map(|member| member.profile.rebalance_timeout_ms).max().unwrap_or(0)
    }

    fn renew_session(&mut self, id: &Id, cx: &Context) {
        if let Some(member) = self.members.get(id).filter(|member| !member.is_new) {
            self.timers.set(Timer::Session(id.clone()), cx.after(member.profile.session_timeout_ms));
        }
    }

    fn insert(&mut self, id: Id, member: Member) {
        self.pending.remove(&id);
        self.support.add(&member.profile.protocols);
        self.member_bytes += member.profile.size_bytes(&self.id, &id);
        self.waiting_joins += usize::from(member.join.is_some());
        self.instances.extend(member.profile.instance_id.clone().map(|instance_id| (instance_id, id.clone())));
        self.members.insert(id, member);
    }

    /// Undoes [`Self::insert`], and answers the member's waiting requests with `error`.
    fn take(&mut self, id: &Id, error: ErrorCode, cx: &mut Context) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        self.support.remove(&member.profile.protocols);
        self.member_bytes -= member.profile.size_bytes(&self.id, id);
        self.waiting_joins -= usize::from(member.join.is_some());
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.remove(instance_id);
        }
        turn_away(id, &mut member, error, cx);
        Some(member)
    }

    /// Forgets a member or a pending one.
    fn remove(&mut self, id: &Id, error: ErrorCode, cx: &mut Context) -> Option<Member> {
        self.timers.cancel(Timer::Session(id.clone()));
        self.pending.remove(id);
        self.unsynced.remove(id);
        self.leader.take_if(|leader| leader == id);
        self.take(id, error, cx)
    }
}

fn turn_away(id: &str, member: &mut Member, error: ErrorCode, cx: &mut Context) {
    if let Some(ticket) = member.join.take() {
        cx.respond(ticket, join_error(error, if error == ErrorCode::UNKNOWN_MEMBER_ID { "" } else { id }));
    }
    if let Some(ticket) = member.sync.take() {
        cx.respond(ticket, sync_error(error));
    }
}
