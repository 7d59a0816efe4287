//! A member of a classic group, with eager rebalances.

use std::time::Duration;

use anyhow::{Context, Result};
use taffrail_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartition,
};
use taffrail_protocol::messages::heartbeat::HeartbeatRequest;
use taffrail_protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse};
use taffrail_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use taffrail_protocol::{ErrorCode, Message};

use super::Member;
use crate::client::{PATIENCE_MS, check};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
const SESSION_TIMEOUT_MS: i32 = 45_000;

pub fn take_part(mut member: Member) -> Result<()> {
    let mut member_id = String::new();
    while member.ownership.pause(Duration::ZERO) {
        let joined = join(&mut member, &member_id)?;
        member_id.clone_from(&joined.member_id);
        if joined.error_code != ErrorCode::MEMBER_ID_REQUIRED
            && !must_rejoin(joined.error_code).context("cannot join")?
            && let Some(partitions) = sync(&mut member, &joined)?
        {
            member.ownership.set(member.index, &partitions)?;
            heartbeat_until_rebalance(&mut member, &joined)?;
            member.ownership.set(member.index, &[])?;
        }
    }
    Ok(())
}

fn must_rejoin(code: ErrorCode) -> Result<bool, ErrorCode> {
    if code == ErrorCode::REBALANCE_IN_PROGRESS { Ok(true) } else { check(code).map(|()| false) }
}

fn join(member: &mut Member, member_id: &str) -> Result<JoinGroupResponse> {
    let subscription = ConsumerProtocolSubscription { topics: vec![member.topic.to_owned()], ..Default::default() };
    let protocol = JoinGroupRequestProtocol { name: "roundrobin".into(), metadata: subscription.encode_versioned(0) };
    member.connection.call(&JoinGroupRequest {
        group_id: member.group.to_owned(),
        session_timeout_ms: SESSION_TIMEOUT_MS,
        rebalance_timeout_ms: PATIENCE_MS / 2,
        member_id: member_id.to_owned(),
        protocol_type: "consumer".into(),
        protocols: vec![protocol],
        ..Default::default()
    })
}

/// Only the leader is told the members, so only the leader assigns. Returns `None` if a rebalance has begun.
fn sync(member: &mut Member, joined: &JoinGroupResponse) -> Result<Option<Vec<i32>>> {
    let assignments = (0..).zip(&joined.members).map(|(first, other)| {
        let partitions = (first..member.partitions).step_by(joined.members.len()).collect();
        let assigned_partitions = vec![TopicPartition { topic: member.topic.to_owned(), partitions }];
        let assignment = ConsumerProtocolAssignment { assigned_partitions, user_data: None }.encode_versioned(0);
        SyncGroupRequestAssignment { member_id: other.member_id.clone(), assignment }
    });
    let request = SyncGroupRequest {
        group_id: member.group.to_owned(),
        generation_id: joined.generation_id,
        member_id: joined.member_id.clone(),
        group_instance_id: None,
        protocol_type: joined.protocol_type.clone(),
        protocol_name: joined.protocol_name.clone(),
        assignments: assignments.collect(),
    };
    let response = member.connection.call(&request)?;
    if must_rejoin(response.error_code).context("cannot sync")? {
        return Ok(None);
    }
    let (_, assignment) = ConsumerProtocolAssignment::decode_versioned(response.assignment)?;
    Ok(Some(assignment.assigned_partitions.into_iter().flat_map(|topic| topic.partitions).collect()))
}

fn heartbeat_until_rebalance(member: &mut Member, joined: &JoinGroupResponse) -> Result<()> {
    let request = HeartbeatRequest {
        group_id: member.group.to_owned(),
        generation_id: joined.generation_id,
        member_id: joined.member_id.clone(),
        group_instance_id: None,
    };
    while member.ownership.pause(HEARTBEAT_INTERVAL) {
        if must_rejoin(member.connection.call(&request)?.error_code).context("cannot heartbeat")? {
            break;
        }
    }
    Ok(())
}
