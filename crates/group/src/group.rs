//! One group of either kind, with its offsets. Takes each request to the code for that kind.

use taffrail_metadata::{PartitionId, TopicId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use taffrail_protocol::messages::heartbeat::{HeartbeatRequest, HeartbeatResponse};
use taffrail_protocol::messages::join_group::JoinGroupRequest;
use taffrail_protocol::messages::leave_group::{LeaveGroupRequest, LeaveGroupResponse, MemberIdentity, MemberResponse};
use taffrail_protocol::messages::list_groups::ListedGroup;
use taffrail_protocol::messages::offset_commit::{OffsetCommitRequest, OffsetCommitResponse};
use taffrail_protocol::messages::offset_delete::{OffsetDeleteRequest, OffsetDeleteResponse};
use taffrail_protocol::messages::offset_fetch::{OffsetFetchRequestGroup, OffsetFetchResponseGroup};
use taffrail_protocol::messages::sync_group::SyncGroupRequest;

use crate::call::{CommitInTransaction, Refusal};
use crate::classic::ClassicGroup;
use crate::consumer::{ConsumerGroup, check_heartbeat};
use crate::context::{Caller, Context, Id, Ticket};
use crate::migration;
use crate::offsets::{Offsets, Unstable};
use crate::protocols::{CONSUMER, Joiner};
use crate::topics::TopicChanges;

/// The first version of OffsetCommit that can say STALE_MEMBER_EPOCH.
pub(crate) const MEMBER_EPOCH_COMMIT_VERSION: i16 = 9;
/// The first version of LeaveGroup with a list of members.
const BATCHED_LEAVE_VERSION: i16 = 3;

pub(crate) enum Membership {
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
}

pub(crate) struct Group {
    pub id: Id,
    pub membership: Membership,
    pub offsets: Offsets,
}

/// What monitoring shows of a group.
pub struct GroupSummary {
    pub id: Id,
    pub state: &'static str,
    pub members: usize,
    /// The committed ones, topic by topic.
    pub offsets: Vec<(PartitionId, i64)>,
}

impl Group {
    /// As in Kafka, a group is classic until a member says otherwise.
    pub fn new(id: Id) -> Self {
        let membership = Membership::Classic(Box::new(ClassicGroup::new(id.clone())));
        Self { id, membership, offsets: Offsets::default() }
    }

    pub fn has_members(&self) -> bool {
        match &self.membership {
            Membership::Classic(group) => !group.members.is_empty(),
            Membership::Consumer(group) => !group.members.is_empty(),
        }
    }

    /// Whether it has no offset, and no member now or about to join.
    pub fn is_unused(&self) -> bool {
        self.offsets.is_empty()
            && match &self.membership {
                Membership::Classic(group) => group.is_deserted(),
                Membership::Consumer(group) => group.members.is_empty(),
            }
    }

    /// Responds now or later, unless it returns an error.
    pub fn join(
        &mut self,
        ticket: Ticket,
        request: &JoinGroupRequest,
        caller: Caller<'_>,
        cx: &mut Context,
    ) -> Result<(), ErrorCode> {
        let joiner = Joiner::check(request, caller, cx)?;
        if let Membership::Consumer(group) = &self.membership
            && group.members.is_empty()
        {
            if !joiner.member_id.is_empty() {
                return Err(ErrorCode::UNKNOWN_MEMBER_ID);
            }
            self.membership = Membership::Classic(Box::new(migration::downgrade(group, cx)));
        }
        match &mut self.membership {
            Membership::Classic(group) => group.join(ticket, joiner, cx),
            Membership::Consumer(group) => group.classic_join(joiner, cx).map(|response| cx.respond(ticket, response)),
        }
    }

    /// Responds now or later, unless it returns an error.
    pub fn sync(&mut self, ticket: Ticket, request: &SyncGroupRequest, cx: &mut Context) -> Result<(), ErrorCode> {
        match &mut self.membership {
            Membership::Classic(group) => group.sync(ticket, request, cx),
            Membership::Consumer(group) => group.classic_sync(request, cx).map(|response| cx.respond(ticket, response)),
        }
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest, cx: &Context) -> Result<HeartbeatResponse, ErrorCode> {
        match &mut self.membership {
            Membership::Classic(group) => group.heartbeat(request, cx)?,
            Membership::Consumer(group) => group.classic_heartbeat(request, cx)?,
        }
        Ok(HeartbeatResponse::default())
    }

    pub fn leave(&mut self, request: &LeaveGroupRequest, version: i16, cx: &mut Context) -> LeaveGroupResponse {
        let single = [MemberIdentity { member_id: request.member_id.clone(), ..Default::default() }];
        let leavers = if version < BATCHED_LEAVE_VERSION { &single[..] } else { &request.members };
        let outcomes = match &mut self.membership {
            Membership::Classic(group) => group.leave(leavers, cx),
            Membership::Consumer(group) => group.classic_leave(leavers, cx),
        };
        let error_code = outcomes.first().copied().filter(|_| version < BATCHED_LEAVE_VERSION).unwrap_or_default();
        let members = leavers.iter().zip(outcomes).map(|(leaver, error_code)| MemberResponse {
            member_id: leaver.member_id.clone(),
            group_instance_id: leaver.group_instance_id.clone(),
            error_code,
        });
        LeaveGroupResponse { error_code, members: members.collect(), ..Default::default() }
    }

    pub fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        caller: Caller<'_>,
        cx: &mut Context,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        check_heartbeat(request, caller.version, &cx.settings)?;
        match &mut self.membership {
            Membership::Consumer(group) => group.heartbeat(request, caller, cx),
            // The group went away or became classic after it lost this member, which can join again.
            Membership::Classic(_) if request.member_epoch != 0 => Err(ErrorCode::UNKNOWN_MEMBER_ID.into()),
            Membership::Classic(classic) => {
                let (group, response) = migration::upgrade(classic, request, caller, cx)?;
                self.membership = Membership::Consumer(Box::new(group));
                Ok(response)
            }
        }
    }

    pub fn commit_offsets(
        &mut self,
        request: &OffsetCommitRequest,
        version: i16,
        cx: &mut Context,
    ) -> Result<OffsetCommitResponse, ErrorCode> {
        let epoch = request.generation_id_or_member_epoch;
        match &mut self.membership {
            Membership::Classic(group) => group.admit_commit(request, cx)?,
            Membership::Consumer(group) if epoch < 0 && group.members.is_empty() => {}
            Membership::Consumer(group) => {
                let member = group.members.get(request.member_id.as_str());
                if version < MEMBER_EPOCH_COMMIT_VERSION && member.is_some_and(|one| one.profile.classic.is_none()) {
                    return Err(ErrorCode::UNSUPPORTED_VERSION);
                }
                group.check_offsets_epoch(&request.member_id, epoch)?;
            }
        }
        self.offsets.commit(request, None, cx)
    }

    /// A producer that names its consumer is fenced with it (KIP-447). A rebalance under way does not stop it.
    pub fn commit_in_transaction(
        &mut self,
        request: &CommitInTransaction,
        cx: &mut Context,
    ) -> Result<OffsetCommitResponse, ErrorCode> {
        let OffsetCommitRequest { member_id, group_instance_id, .. } = &request.offsets;
        let generation = request.offsets.generation_id_or_member_epoch;
        let is_anonymous = member_id.is_empty() && group_instance_id.is_none();
        match &self.membership {
            _ if generation < 0 && (is_anonymous || !self.has_members()) => {}
            Membership::Classic(group) => {
                drop(group.check_member(member_id, group_instance_id.as_deref(), generation)?)
            }
            Membership::Consumer(group) => match group.check_offsets_epoch(member_id, generation) {
                Ok(_) => {}
                Err(ErrorCode::STALE_MEMBER_EPOCH) => return Err(ErrorCode::ILLEGAL_GENERATION),
                Err(error) => return Err(error),
            },
        }
        cx.journal.begin_transactional(request.producer_id, request.producer_epoch);
        let response = self.offsets.commit(&request.offsets, Some(request.producer_id), cx);
        cx.journal.end_transactional();
        response
    }

    pub fn fetch_offsets(
        &self,
        request: &OffsetFetchRequestGroup,
        unstable: Unstable,
    ) -> Result<OffsetFetchResponseGroup, ErrorCode> {
        let member_id = request.member_id.as_deref().unwrap_or_default();
        if let Membership::Consumer(group) = &self.membership
            && (!member_id.is_empty() || request.member_epoch >= 0)
        {
            group.check_offsets_epoch(member_id, request.member_epoch)?;
        }
        let topics = self.offsets.fetch(request.topics.as_deref(), unstable);
        Ok(OffsetFetchResponseGroup { group_id: request.group_id.clone(), topics, ..Default::default() })
    }

    pub fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
        cx: &mut Context,
    ) -> Result<OffsetDeleteResponse, ErrorCode> {
        if self.has_members() && self.protocol_type() != CONSUMER {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        Ok(self.offsets.delete(request, self.membership.subscribed(), cx))
    }

    pub fn expire_offsets(&mut self, cx: &mut Context) {
        let emptied_ms = match &self.membership {
            _ if self.has_members() => i64::MIN,
            Membership::Classic(group) => group.state_since_ms,
            Membership::Consumer(group) => group.epoch_since_ms,
        };
        self.offsets.expire(&self.id, self.membership.subscribed(), emptied_ms, cx);
    }

    /// Deletes every record of the group.
    pub fn erase(&mut self, cx: &mut Context) {
        self.offsets.drop_where(&self.id, cx, |_, _| true);
        match &self.membership {
            Membership::Classic(group) => group.erase(cx),
            Membership::Consumer(group) => group.erase(cx),
        }
    }

    pub fn follow_topics(&mut self, changes: &TopicChanges, cx: &mut Context) {
        if !changes.deleted.is_empty() {
            self.offsets.drop_deleted_topics(&self.id, cx);
        }
        // In a classic group, the leader watches the topics.
        if let Membership::Consumer(group) = &mut self.membership {
            group.follow_topics(changes, cx);
        }
    }

    pub fn downgrade_if_due(&mut self, cx: &mut Context) {
        if let Membership::Consumer(group) = &self.membership
            && migration::should_downgrade(group, cx)
        {
            self.membership = Membership::Classic(Box::new(migration::downgrade(group, cx)));
        }
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        match &self.membership {
            Membership::Classic(group) => group.next_wake_ms(),
            Membership::Consumer(group) => group.next_wake_ms(),
        }
    }

    /// Handles the first timer that is due.
    pub fn wake(&mut self, cx: &mut Context) {
        match &mut self.membership {
            Membership::Classic(group) => group.wake(cx),
            Membership::Consumer(group) => group.wake(cx),
        }
    }

    pub fn summary(&self) -> GroupSummary {
        let (state, members) = match &self.membership {
            Membership::Classic(group) => (group.state.name(), group.members.len()),
            Membership::Consumer(group) => (group.state_name(), group.members.len()),
        };
        GroupSummary { id: self.id.clone(), state, members, offsets: self.offsets.committed().collect() }
    }

    pub fn listed(&self) -> ListedGroup {
        let (group_type, state) = match &self.membership {
            Membership::Classic(group) => ("classic", group.state.name()),
            Membership::Consumer(group) => ("consumer", group.state_name()),
        };
        ListedGroup {
            group_id: self.id.to_string(),
            protocol_type: self.protocol_type().to_owned(),
            group_state: state.to_owned(),
            group_type: group_type.to_owned(),
        }
    }

    fn protocol_type(&self) -> &str {
        match &self.membership {
            Membership::Classic(group) => &group.protocol_type,
            Membership::Consumer(_) => CONSUMER,
        }
    }
}

impl Membership {
    /// Says whether a member may be reading a topic. In doubt, one is.
    fn subscribed(&self) -> impl Fn(&str, TopicId) -> bool {
        let names = match self {
            Self::Classic(group) => group.subscribed_topics(),
            Self::Consumer(_) => None,
        };
        move |name, id| match self {
            Self::Classic(_) => names.as_ref().is_none_or(|names| names.contains(name)),
            Self::Consumer(group) => group.is_subscribed(id),
        }
    }
}
