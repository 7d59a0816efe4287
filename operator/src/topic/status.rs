//! From a standing to the resource's status. Pure, and the same facts give the same status.

use k8s_openapi::jiff::Timestamp;

use super::claim::Claim;
use super::crd::KafkaTopicStatus;
use super::plan::Standing;
use crate::claims::conditions;

pub fn build(claim: &Claim, standing: &Standing, now: Timestamp) -> KafkaTopicStatus {
    let facts = standing.facts.as_ref();
    KafkaTopicStatus {
        observed_generation: claim.generation,
        conditions: conditions(claim, &claim.status.conditions, &standing.progress, standing.conflict.as_deref(), now),
        topic_name: Some(claim.subject.clone()),
        topic_id: facts.and_then(|facts| facts.id.clone()),
        partitions: facts.map(|facts| facts.partitions),
        replication_factor: facts.map(|facts| facts.replication_factor),
    }
}
