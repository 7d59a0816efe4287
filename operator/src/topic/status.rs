//! From a standing to the resource's status. Pure, and the same facts give the same status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use super::claim::Claim;
use super::crd::KafkaTopicStatus;
use super::plan::{Progress, Standing};
use crate::clip;

const MAX_MESSAGE_CHARS: usize = 2000;

pub fn build(claim: &Claim, standing: &Standing, now: Timestamp) -> KafkaTopicStatus {
    let condition = |type_: &str, holds: bool, reason: &str, message: &str| {
        let status = if holds { "True" } else { "False" };
        let unchanged = claim.status.conditions.iter().find(|old| old.type_ == type_ && old.status == status);
        Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: clip(message, MAX_MESSAGE_CHARS),
            observed_generation: claim.generation,
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    let ready = match &standing.progress {
        Progress::AsWanted => condition("Ready", true, "Reconciled", ""),
        Progress::Changing(_) => condition("Ready", false, "Pending", "the change waits for its turn"),
        Progress::Held(obstacle) => condition("Ready", false, obstacle.reason, &obstacle.message),
    };
    let conflict = match &standing.conflict {
        Some(message) => condition("Conflict", true, "SameTopic", message),
        None => condition("Conflict", false, "OnlyClaim", ""),
    };
    let facts = standing.facts.as_ref();
    KafkaTopicStatus {
        observed_generation: claim.generation,
        conditions: vec![ready, conflict],
        topic_name: Some(claim.topic.clone()),
        topic_id: facts.and_then(|facts| facts.id.clone()),
        partitions: facts.map(|facts| facts.partitions),
        replication_factor: facts.map(|facts| facts.replication_factor),
    }
}
