//! A member of a group whose partitions the broker assigns.

use std::time::Duration;

use anyhow::{Context, Result};
use taffrail_protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;

use super::Member;
use crate::client::{PATIENCE_MS, check};

/// Heartbeats as often as the broker asks, and at once to acknowledge a new assignment.
pub fn take_part(mut member: Member) -> Result<()> {
    let blank = ConsumerGroupHeartbeatRequest { group_id: member.group.to_owned(), ..Default::default() };
    let mut request = ConsumerGroupHeartbeatRequest {
        rebalance_timeout_ms: PATIENCE_MS,
        subscribed_topic_names: Some(vec![member.topic.to_owned()]),
        topic_partitions: Some(Vec::new()),
        ..blank.clone()
    };
    let mut owned = Vec::new();
    loop {
        let response = member.connection.call(&request)?;
        let why = response.error_message.unwrap_or_default();
        check(response.error_code).with_context(|| format!("cannot heartbeat: {why}"))?;
        let member_id = response.member_id.unwrap_or(request.member_id);
        request = ConsumerGroupHeartbeatRequest { member_id, member_epoch: response.member_epoch, ..blank.clone() };

        let mut interval = Duration::from_millis(response.heartbeat_interval_ms.try_into()?);
        if let Some(assignment) = response.assignment.filter(|assignment| assignment.topic_partitions != owned) {
            owned = assignment.topic_partitions;
            let partitions: Vec<i32> = owned.iter().flat_map(|topic| topic.partitions.iter().copied()).collect();
            member.ownership.set(member.index, &partitions)?;
            (request.topic_partitions, interval) = (Some(owned.clone()), Duration::ZERO);
        }
        if !member.ownership.pause(interval) {
            return Ok(());
        }
    }
}
