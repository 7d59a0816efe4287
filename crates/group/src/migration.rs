//! A group changes its protocol, with its members in it. The old records go and the new ones come in one batch.

use taffrail_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use taffrail_protocol::messages::consumer_protocol::ConsumerProtocolAssignment;
use taffrail_protocol::{ErrorCode, Message};

use crate::call::{Refusal, refusal};
use crate::classic::{self, ClassicGroup};
use crate::consumer::{self, ConsumerGroup, Current, Profile, Progress};
use crate::context::{Caller, Context};
use crate::protocols::{CONSUMER, existing_partitions};

/// The clients' own assignors. Their members need nothing from an assignment's user data.
const PLAIN_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

/// The first member on the new protocol joins. If it is refused, the classic group stays as it was.
pub(crate) fn upgrade(
    classic: &mut ClassicGroup,
    request: &ConsumerGroupHeartbeatRequest,
    caller: Caller<'_>,
    cx: &mut Context,
) -> Result<(ConsumerGroup, ConsumerGroupHeartbeatResponse), Refusal> {
    let stays_classic = |why: &str| refusal(ErrorCode::GROUP_ID_NOT_FOUND, format!("the group is classic, and {why}"));
    if !classic.members.is_empty() && !cx.settings.may_upgrade {
        return Err(stays_classic("group.consumer.migration.policy allows no upgrade"));
    }
    if !classic.members.is_empty() && classic.protocol_type != CONSUMER {
        return Err(stays_classic("its members are not consumers"));
    }
    // New members own nothing yet, and simply join again.
    let settled = classic.members.iter().filter(|(_, member)| !member.is_new);
    let members = settled.map(|(id, member)| Ok((id.clone(), upgraded(classic, member, cx).map_err(stays_classic)?)));
    let members = members.collect::<Result<Vec<_>, Refusal>>()?;
    let mut group = ConsumerGroup::with_members(classic.id.clone(), classic.generation, members, cx);
    let admission = group.check_admission(request, caller, cx)?;

    if !classic.members.is_empty() {
        tracing::info!(group = ?classic.id, "moving a classic group to the consumer protocol");
    }
    classic.turn_away_waiting(ErrorCode::REBALANCE_IN_PROGRESS, cx);
    classic.erase(cx);
    group.store_as_successor(cx);
    let response = group.apply_heartbeat(admission, request, cx);
    Ok((group, response))
}

fn upgraded(group: &ClassicGroup, member: &classic::Member, cx: &Context) -> Result<consumer::Member, &'static str> {
    let (_, subscription) = member.profile.protocols.subscription().ok_or("a member's subscription is malformed")?;
    let assignment = match ConsumerProtocolAssignment::decode_versioned(member.assignment.clone()) {
        Ok((_, assignment)) => assignment,
        Err(_) if member.assignment.is_empty() => ConsumerProtocolAssignment::default(),
        Err(_) => return Err("a member's assignment is malformed"),
    };
    let is_plain = group.protocol.as_deref().is_some_and(|name| PLAIN_ASSIGNORS.contains(&name));
    if !is_plain && assignment.user_data.is_some_and(|data| !data.is_empty()) {
        return Err("its assignor passes data of its own to the members");
    }
    let assigned = existing_partitions(&assignment.assigned_partitions, &cx.image);
    // A cooperative member may not have let go of what the last rebalance took from it.
    let revoking = &existing_partitions(&subscription.owned_partitions, &cx.image) - &assigned;
    let progress = if revoking.is_empty() { Progress::Complete } else { Progress::Revoking };
    let epoch = member.former_epoch.unwrap_or(group.generation);
    Ok(consumer::Member {
        profile: Profile::of_classic(member.profile.clone(), subscription.topics, subscription.rack_id),
        target: assigned.clone(),
        current: Current { epoch, previous_epoch: epoch, progress, assigned, revoking },
        confirmed: false,
        last_report: None,
    })
}

pub(crate) fn should_downgrade(group: &ConsumerGroup, cx: &Context) -> bool {
    group.has_only_classic_members() && cx.settings.may_downgrade && group.members.len() <= cx.settings.classic_max_size
}

/// For a group that has no member on the new protocol.
pub(crate) fn downgrade(group: &ConsumerGroup, cx: &mut Context) -> ClassicGroup {
    let members = group.members.iter().filter_map(|(id, member)| {
        let profile = member.profile.to_classic()?;
        let held = member.current.held().copied().collect();
        let assignment = profile.protocols.encode_assignment(&held, &cx.image);
        let mut classic = classic::Member::new(profile, assignment);
        classic.former_epoch = Some(member.current.epoch);
        Some((id.clone(), classic))
    });
    let members: Vec<_> = members.collect();
    if !members.is_empty() {
        tracing::info!(group = ?group.id, "moving a consumer group back to the classic protocol");
    }
    // Only this one of the members' epochs is stored, so it is the one that most of them are likely to have.
    let generation = group.members.values().map(|member| member.current.epoch).max().unwrap_or(group.epoch);
    group.erase(cx);
    ClassicGroup::succeed(group.id.clone(), generation, members, group.epoch_since_ms, cx)
}
