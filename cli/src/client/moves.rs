//! Moving replicas and leaders.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use taffrail_metadata::BrokerId;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use taffrail_protocol::messages::elect_leaders::{ElectLeadersRequest, TopicPartitions};
use taffrail_protocol::messages::list_partition_reassignments::ListPartitionReassignmentsRequest;

use super::{Client, Place, grouped};
use crate::failure::check;

#[derive(Clone, Copy)]
pub enum Election {
    Preferred = 0,
    Unclean = 1,
}

impl Client {
    /// The partitions that are moving, and the replicas that each is gaining.
    pub async fn moves(&self) -> Result<BTreeMap<Place, Vec<BrokerId>>> {
        let request = ListPartitionReassignmentsRequest::default();
        let listed = self.admin(&request, |answer| check(answer.error_code, None).map(|()| answer.topics));
        let moves = listed.await.context("cannot list the moves")?.into_iter().flat_map(|topic| {
            let partitions = topic.partitions.into_iter();
            partitions.map(move |one| (Place::new(&topic.name, one.partition_index), one.adding_replicas))
        });
        Ok(moves.collect())
    }

    /// A target of `None` cancels the partition's move.
    pub async fn reassign(&self, targets: Vec<(Place, Option<Vec<BrokerId>>)>) -> Result<()> {
        let topics = grouped(targets.into_iter().map(|(place, replicas)| {
            (place.topic, ReassignablePartition { partition_index: place.partition, replicas })
        }));
        let topics = topics.into_iter().map(|(name, partitions)| ReassignableTopic { name, partitions }).collect();
        let timeout_ms = self.request_timeout_ms();
        let request = AlterPartitionReassignmentsRequest { topics, timeout_ms, ..Default::default() };
        self.admin(&request, |answer| {
            check(answer.error_code, answer.error_message.as_deref()).context("cannot move partitions")?;
            for topic in &answer.responses {
                for one in
                    topic.partitions.iter().filter(|one| one.error_code != ErrorCode::NO_REASSIGNMENT_IN_PROGRESS)
                {
                    let checked = check(one.error_code, one.error_message.as_deref());
                    checked.with_context(|| format!("cannot move {}-{}", topic.name, one.partition_index))?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Returns the partitions whose leader changed. Passes over those whose preferred replica is not in sync.
    pub async fn elect(&self, election: Election, places: &[Place]) -> Result<Vec<Place>> {
        let topics = grouped(places.iter().map(|place| (place.topic.clone(), place.partition)));
        let topics = topics.into_iter().map(|(topic, partitions)| TopicPartitions { topic, partitions });
        let (topic_partitions, timeout_ms) = (Some(topics.collect()), self.request_timeout_ms());
        let request = ElectLeadersRequest { election_type: election as i8, topic_partitions, timeout_ms };
        self.admin(&request, |answer| {
            check(answer.error_code, None).context("cannot elect leaders")?;
            let mut elected = Vec::new();
            for topic in &answer.replica_election_results {
                for one in &topic.partition_result {
                    let (place, code) = (Place::new(&topic.topic, one.partition_id), one.error_code);
                    if ![ErrorCode::ELECTION_NOT_NEEDED, ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE].contains(&code) {
                        let checked = check(code, one.error_message.as_deref());
                        checked.with_context(|| format!("cannot elect a leader of {place}"))?;
                        elected.push(place);
                    }
                }
            }
            Ok(elected)
        })
        .await
    }
}
