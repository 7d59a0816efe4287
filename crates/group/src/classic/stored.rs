//! A classic group's record, and the ways in which a group comes to exist with members.

use taffrail_protocol::Message;
use taffrail_protocol::batch::Header;

use super::{ClassicGroup, Member, State, Timer};
use crate::context::{Client, Context, Id};
use crate::protocols::{CONSUMER, ClassicProfile, Protocols};
use crate::records::{ClassicGroupValue, ClassicMemberValue, Key, STATE_HEADER, WIDELY_READ_VERSION};

impl ClassicGroup {
    pub(super) fn store(&mut self, cx: &mut Context) {
        let members = self.members.iter().map(|(id, member)| ClassicMemberValue {
            member_id: id.to_string(),
            instance_id: member.profile.instance_id.clone(),
            client_id: member.profile.client.id.clone(),
            client_host: member.profile.client.host.clone(),
            rebalance_timeout_ms: member.profile.rebalance_timeout_ms,
            session_timeout_ms: member.profile.session_timeout_ms,
            subscription: self.metadata_of(member),
            assignment: member.assignment.clone(),
        });
        let value = ClassicGroupValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.as_deref().map(str::to_owned),
            state_timestamp: self.state_since_ms,
            members: members.collect(),
        };
        let header = (!matches!(self.state, State::Empty | State::Stable))
            .then(|| Header { key: STATE_HEADER, value: Some(self.state.name().as_bytes()) });
        cx.write_with(&self.id, Key::ClassicGroup, &value.encode_versioned(WIDELY_READ_VERSION), header.as_slice());
        self.is_stored = true;
    }

    pub fn erase(&self, cx: &mut Context) {
        if self.is_stored {
            cx.erase(&self.id, Key::ClassicGroup);
        }
    }

    /// The record holds each member's metadata for the chosen protocol only.
    pub fn restore(id: Id, value: ClassicGroupValue, state_header: &[u8], cx: &Context) -> Self {
        let protocol = value.protocol.clone().unwrap_or_default();
        let members = value.members.into_iter().map(|member| {
            let profile = ClassicProfile {
                instance_id: member.instance_id,
                client: Client { id: member.client_id, host: member.client_host },
                session_timeout_ms: member.session_timeout_ms,
                rebalance_timeout_ms: member.rebalance_timeout_ms,
                protocols: Protocols(vec![(protocol.clone(), member.subscription)]),
            };
            (member.member_id.into(), Member::new(profile, member.assignment))
        });
        let mut group = Self {
            state_since_ms: value.state_timestamp,
            generation: value.generation,
            protocol_type: value.protocol_type,
            protocol: value.protocol,
            leader: value.leader.map(Id::from),
            is_stored: true,
            ..Self::new(id)
        };
        let unsettled = [State::Joining, State::Assigning].into_iter().find(|s| s.name().as_bytes() == state_header);
        group.resume(members, unsettled.unwrap_or(State::Stable), cx);
        group
    }

    /// What remains of a consumer group. It rebalances, so that a leader takes over the assigning.
    pub fn succeed(id: Id, generation: i32, members: Vec<(Id, Member)>, since_ms: i64, cx: &mut Context) -> Self {
        let protocol_type = CONSUMER.to_owned();
        let mut group = Self { generation, protocol_type, state_since_ms: since_ms, ..Self::new(id) };
        group.resume(members.into_iter(), State::Joining, cx);
        group.protocol = group.choose_protocol();
        group.leader = group.members.keys().next().cloned();
        group.store(cx);
        group
    }

    fn resume(&mut self, members: impl Iterator<Item = (Id, Member)>, state: State, cx: &Context) {
        for (id, member) in members {
            if !self.members.contains_key(&id) {
                self.insert(id.clone(), member);
                self.renew_session(&id, cx);
            }
        }
        self.state = if self.members.is_empty() { State::Empty } else { state };
        match self.state {
            State::Joining => self.timers.set(Timer::Join, cx.after(self.rebalance_timeout_ms())),
            State::Assigning => self.await_syncs(cx),
            _ => {}
        }
    }
}
