//! Classic members inside a consumer group. Each has rebalances of its own, in which it is never the leader: its
//! join reports what it owns, its sync fetches what is assigned, and its generation is its epoch.

use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::heartbeat::HeartbeatRequest;
use taffrail_protocol::messages::join_group::JoinGroupResponse;
use taffrail_protocol::messages::leave_group::MemberIdentity;
use taffrail_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};

use super::{Admission, ConsumerGroup, Deadline, Member, Profile, Progress};
use crate::call::join_error;
use crate::context::{Context, Id};
use crate::protocols::{CONSUMER, Joiner, Protocols, check_instance, existing_partitions};

impl ConsumerGroup {
    pub fn classic_join(&mut self, joiner: Joiner, cx: &mut Context) -> Result<JoinGroupResponse, ErrorCode> {
        let instance_id = joiner.profile.instance_id.as_deref();
        let (id, replaces) = if joiner.member_id.is_empty() {
            (cx.new_member_id(joiner.id_prefix()), instance_id.and_then(|id| self.instances.get(id)).cloned())
        } else {
            check_instance(&self.instances, &joiner.member_id, instance_id)?;
            (joiner.member_id.as_str().into(), None)
        };
        // They must keep a protocol in common, to be able to become a classic group again.
        let old = self.members.get(replaces.as_ref().unwrap_or(&id)).and_then(protocols_of);
        let protocols = &joiner.profile.protocols;
        let fits = joiner.protocol_type == CONSUMER && self.classic_support.admits(protocols, old);
        let (_, subscription) =
            protocols.subscription().filter(|_| fits).ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        let protocol_name = protocols.names().next().map(str::to_owned);
        let (must_fetch_id, timeout_ms) = (joiner.must_fetch_id(), joiner.profile.rebalance_timeout_ms);
        let profile = Profile::of_classic(joiner.profile, subscription.topics, subscription.rack_id);
        let admission = Admission { id: id.clone(), profile, replaces };
        self.check_room(&admission, &cx.settings).map_err(|refusal| refusal.code)?;
        if must_fetch_id {
            return Ok(join_error(ErrorCode::MEMBER_ID_REQUIRED, &id));
        }

        self.admit(admission, cx);
        // No pause here: the member would join again and again until it had the group's epoch.
        self.update_targets(cx);
        let epoch = |group: &Self| group.members.get(&id).map_or(0, |member| member.current.epoch);
        let owned = existing_partitions(&subscription.owned_partitions, &cx.image);
        self.reconcile(&id, epoch(self), Some(&owned), cx);
        self.renew_session(&id, cx);
        self.timers.cancel((id.clone(), Deadline::Join));
        self.timers.set((id.clone(), Deadline::Sync), cx.after(timeout_ms));
        Ok(JoinGroupResponse {
            generation_id: epoch(self),
            protocol_type: Some(CONSUMER.to_owned()),
            protocol_name,
            member_id: id.to_string(),
            ..Default::default()
        })
    }

    pub fn classic_sync(&mut self, request: &SyncGroupRequest, cx: &Context) -> Result<SyncGroupResponse, ErrorCode> {
        let instance_id = request.group_instance_id.as_deref();
        let (id, member, protocols) = self.check_classic(&request.member_id, instance_id, request.generation_id)?;
        if request.protocol_type.as_ref().is_some_and(|given| given != CONSUMER) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if member.current.epoch != self.epoch && member.current.progress != Progress::Revoking {
            return Err(self.demand_join(id, cx));
        }
        if request.protocol_name.as_ref().is_some_and(|given| protocols.metadata(given).is_none()) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let response = SyncGroupResponse {
            protocol_type: Some(CONSUMER.to_owned()),
            protocol_name: request.protocol_name.clone(),
            assignment: protocols.encode_assignment(&member.current.assigned, &cx.image),
            ..Default::default()
        };
        self.renew_session(&id, cx);
        self.timers.cancel((id, Deadline::Sync));
        Ok(response)
    }

    pub fn classic_heartbeat(&mut self, request: &HeartbeatRequest, cx: &Context) -> Result<(), ErrorCode> {
        let instance_id = request.group_instance_id.as_deref();
        let (id, Member { current, target, .. }, _) =
            self.check_classic(&request.member_id, instance_id, request.generation_id)?;
        let must_join = match current.progress {
            _ if current.epoch != self.epoch => true,
            Progress::Complete => false,
            Progress::Revoking => true,
            // A join may stop all its partitions, so it waits until it can get the rest in one.
            Progress::Waiting => {
                target.difference(&current.assigned).all(|missing| !self.holders.contains_key(missing))
            }
        };
        self.renew_session(&id, cx);
        if must_join { Err(self.demand_join(id, cx)) } else { Ok(()) }
    }

    /// Also serves an administrator who removes members, of either protocol.
    pub fn classic_leave(&mut self, leavers: &[MemberIdentity], cx: &mut Context) -> Vec<ErrorCode> {
        let members_before = self.members.len();
        let outcomes = leavers.iter().map(|leaver| self.remove_leaver(leaver, cx).err().unwrap_or_default()).collect();
        if self.members.len() < members_before {
            self.raise_epoch(cx);
        }
        outcomes
    }

    fn remove_leaver(&mut self, leaver: &MemberIdentity, cx: &mut Context) -> Result<(), ErrorCode> {
        let instance_id = leaver.group_instance_id.as_deref();
        let id = if leaver.member_id.is_empty() {
            instance_id.and_then(|id| self.instances.get(id))
        } else {
            check_instance(&self.instances, &leaver.member_id, instance_id)?;
            self.members.get_key_value(leaver.member_id.as_str()).map(|(id, _)| id)
        };
        self.remove(&id.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.clone(), cx);
        Ok(())
    }

    fn check_classic(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<(Id, &Member, &Protocols), ErrorCode> {
        check_instance(&self.instances, member_id, instance_id)?;
        let (id, member) = self.members.get_key_value(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        let protocols = protocols_of(member).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if generation != member.current.epoch {
            return Err(ErrorCode::ILLEGAL_GENERATION);
        }
        Ok((id.clone(), member, protocols))
    }

    fn demand_join(&mut self, id: Id, cx: &Context) -> ErrorCode {
        let timeout_ms = self.members.get(&id).map_or(0, |member| member.profile.rebalance_timeout_ms);
        self.timers.set_if_absent((id, Deadline::Join), cx.after(timeout_ms));
        ErrorCode::REBALANCE_IN_PROGRESS
    }
}

fn protocols_of(member: &Member) -> Option<&Protocols> {
    member.profile.classic.as_ref().map(|classic| &classic.protocols)
}
