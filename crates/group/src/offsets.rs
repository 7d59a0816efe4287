//! One group's committed offsets.

use std::collections::{BTreeMap, BTreeSet};

use taffrail_metadata::{PartitionId, TopicId};
use taffrail_protocol::batch::{Header, Verdict};
use taffrail_protocol::messages::offset_commit::{OffsetCommitRequest, OffsetCommitResponse};
use taffrail_protocol::messages::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteResponse, OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use taffrail_protocol::messages::offset_fetch::{
    OffsetFetchRequestTopics, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use taffrail_protocol::{ErrorCode, MAX_STRING_BYTES, Message};

use crate::call::commit_response;
use crate::context::Context;
use crate::limits::MAX_COMMIT_BYTES;
use crate::pending::Pending;
use crate::records::{EXPIRING_OFFSET_VERSION, Key, OffsetValue, TOPIC_ID_HEADER, WIDELY_READ_VERSION};

/// A time or an offset that is not set.
const NONE: i64 = -1;
/// What an offset's record takes besides its group id, topic name and metadata, at most.
const RECORD_OVERHEAD_BYTES: usize = 96;

pub(crate) struct Committed {
    pub topic_id: TopicId,
    pub value: OffsetValue,
}

/// What a fetch says of an offset that an open transaction has written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unstable {
    Ignore,
    Refuse,
}

#[derive(Default)]
pub(crate) struct Offsets {
    /// By topic name and partition. No topic is empty.
    stored: BTreeMap<String, BTreeMap<i32, Committed>>,
    pub pending: Pending<(String, i32), Committed>,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.stored.is_empty() && self.pending.is_empty()
    }

    pub fn committed(&self) -> impl Iterator<Item = (PartitionId, i64)> {
        let all = self.stored.values().flatten();
        all.map(|(&index, committed)| (PartitionId { topic: committed.topic_id, index }, committed.value.offset))
    }

    pub fn insert(&mut self, topic: &str, partition: i32, committed: Committed) {
        match self.stored.get_mut(topic) {
            Some(partitions) => drop(partitions.insert(partition, committed)),
            None => drop(self.stored.insert(topic.to_owned(), BTreeMap::from([(partition, committed)]))),
        }
    }

    pub fn end_transaction(&mut self, producer_id: i64, verdict: Verdict) {
        for ((topic, partition), committed) in self.pending.end(producer_id, verdict) {
            self.insert(&topic, partition, committed);
        }
    }

    /// With a producer id, the offsets wait for its transaction.
    pub fn commit(
        &mut self,
        request: &OffsetCommitRequest,
        producer_id: Option<i64>,
        cx: &mut Context,
    ) -> Result<OffsetCommitResponse, ErrorCode> {
        let record_sizes = request.topics.iter().flat_map(|topic| {
            let fixed = RECORD_OVERHEAD_BYTES + request.group_id.len() + topic.name.len();
            topic.partitions.iter().map(move |one| fixed + one.committed_metadata.as_ref().map_or(0, String::len))
        });
        if record_sizes.sum::<usize>() > MAX_COMMIT_BYTES {
            return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
        }
        let (version, expire_timestamp) = match request.retention_time_ms {
            NONE => (WIDELY_READ_VERSION, NONE),
            retention_ms => (EXPIRING_OFFSET_VERSION, cx.now.wall_ms.saturating_add(retention_ms).max(0)),
        };
        Ok(commit_response(request, |topic, given| {
            let partition = given.partition_index;
            let found = cx.image.topic_named(topic).filter(|found| found.partition(partition).is_some());
            let Some(topic_id) = found.map(|found| found.id) else { return ErrorCode::UNKNOWN_TOPIC_OR_PARTITION };
            let metadata = given.committed_metadata.as_deref().unwrap_or_default();
            // Despite the setting's name, Kafka counts Java's characters.
            if metadata.len() > MAX_STRING_BYTES
                || metadata.encode_utf16().count() > cx.settings.offset_metadata_max_len
            {
                return ErrorCode::OFFSET_METADATA_TOO_LARGE;
            }
            let value = OffsetValue {
                offset: given.committed_offset,
                leader_epoch: given.committed_leader_epoch.max(-1),
                metadata: metadata.to_owned(),
                commit_timestamp: if given.commit_timestamp == NONE { cx.now.wall_ms } else { given.commit_timestamp },
                expire_timestamp,
            };
            let header = Header { key: TOPIC_ID_HEADER, value: Some(topic_id.as_bytes()) };
            let key = Key::Offset { topic, partition };
            cx.write_with(&request.group_id, key, &value.encode_versioned(version), &[header]);
            let committed = Committed { topic_id, value };
            if let Some(producer_id) = producer_id {
                self.pending.write((topic.to_owned(), partition), producer_id, committed);
            } else {
                self.supersede(topic, partition);
                self.insert(topic, partition, committed);
            }
            ErrorCode::NONE
        }))
    }

    /// `None` asks for all.
    pub fn fetch(
        &self,
        wanted: Option<&[OffsetFetchRequestTopics]>,
        unstable: Unstable,
    ) -> Vec<OffsetFetchResponseTopics> {
        let mut topics = self.fetch_stored(wanted);
        if unstable == Unstable::Refuse && !self.pending.is_empty() {
            for OffsetFetchResponseTopics { name, partitions } in &mut topics {
                for one in
                    partitions.iter_mut().filter(|one| self.pending.contains(&(name.clone(), one.partition_index)))
                {
                    *one = fetched(one.partition_index, None);
                    one.error_code = ErrorCode::UNSTABLE_OFFSET_COMMIT;
                }
            }
        }
        topics
    }

    fn fetch_stored(&self, wanted: Option<&[OffsetFetchRequestTopics]>) -> Vec<OffsetFetchResponseTopics> {
        let Some(wanted) = wanted else {
            let topics = self.stored.iter().map(|(name, partitions)| OffsetFetchResponseTopics {
                name: name.clone(),
                partitions: partitions.iter().map(|(index, committed)| fetched(*index, Some(committed))).collect(),
            });
            return topics.collect();
        };
        // Each stored offset is given once, or a short request could ask for gigabytes of metadata.
        let mut given = BTreeSet::new();
        let topics = wanted.iter().map(|topic| {
            let stored = self.stored.get(&topic.name);
            let partitions = topic.partition_indexes.iter().filter_map(|index| {
                let committed = stored.and_then(|stored| stored.get(index));
                (committed.is_none() || given.insert((&topic.name, *index))).then(|| fetched(*index, committed))
            });
            OffsetFetchResponseTopics { name: topic.name.clone(), partitions: partitions.collect() }
        });
        topics.collect()
    }

    pub fn delete(
        &mut self,
        request: &OffsetDeleteRequest,
        is_subscribed: impl Fn(&str, TopicId) -> bool,
        cx: &mut Context,
    ) -> OffsetDeleteResponse {
        let topics = request.topics.iter().map(|topic| {
            let found = cx.image.topic_named(&topic.name).cloned();
            let in_use = found.as_ref().is_some_and(|found| is_subscribed(&found.name, found.id));
            let partitions = topic.partitions.iter().map(|one| {
                let partition_index = one.partition_index;
                let error_code = if found.as_ref().is_none_or(|found| found.partition(partition_index).is_none()) {
                    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                } else if in_use {
                    ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC
                } else {
                    let stored = self.stored.get_mut(&topic.name).and_then(|stored| stored.remove(&partition_index));
                    if self.supersede(&topic.name, partition_index) || stored.is_some() {
                        erase(&request.group_id, &topic.name, partition_index, cx);
                    }
                    ErrorCode::NONE
                };
                OffsetDeleteResponsePartition { partition_index, error_code }
            });
            OffsetDeleteResponseTopic { name: topic.name.clone(), partitions: partitions.collect() }
        });
        let topics = topics.collect();
        self.stored.retain(|_, partitions| !partitions.is_empty());
        OffsetDeleteResponse { topics, ..Default::default() }
    }

    /// Drops the offsets that have been out of use for the retention time (KIP-211).
    pub fn expire(
        &mut self,
        group_id: &str,
        is_subscribed: impl Fn(&str, TopicId) -> bool,
        in_use_until_ms: i64,
        cx: &mut Context,
    ) {
        // A deletion would take the open transaction's offset with it. The next check comes soon enough.
        let busy: BTreeSet<_> = self.pending.iter().map(|((topic, _), ..)| topic.clone()).collect();
        let (now_ms, retention_ms) = (cx.now.wall_ms, cx.settings.retention_ms);
        self.drop_where(group_id, cx, |topic, Committed { topic_id, value }| {
            let expiry_ms = match value.expire_timestamp {
                NONE => value.commit_timestamp.max(in_use_until_ms).saturating_add(retention_ms),
                asked_for => asked_for,
            };
            expiry_ms <= now_ms && !is_subscribed(topic, *topic_id) && !busy.contains(topic)
        });
    }

    pub fn drop_deleted_topics(&mut self, group_id: &str, cx: &mut Context) {
        let image = cx.image.clone();
        self.drop_where(group_id, cx, |_, committed| !image.topics.contains_key(&committed.topic_id));
    }

    pub fn drop_where(&mut self, group_id: &str, cx: &mut Context, is_doomed: impl Fn(&str, &Committed) -> bool) {
        let pending = self.pending.iter().filter(|((topic, _), _, committed)| is_doomed(topic, committed));
        for (topic, partition) in pending.map(|(key, ..)| key.clone()).collect::<BTreeSet<_>>() {
            self.supersede(&topic, partition);
            self.stored.get_mut(&topic).and_then(|stored| stored.remove(&partition));
            erase(group_id, &topic, partition, cx);
        }
        self.stored.retain(|topic, partitions| {
            for (partition, _) in partitions.extract_if(.., |_, committed| is_doomed(topic, committed)) {
                erase(group_id, topic, partition, cx);
            }
            !partitions.is_empty()
        });
    }

    fn supersede(&mut self, topic: &str, partition: i32) -> bool {
        !self.pending.is_empty() && self.pending.supersede(&(topic.to_owned(), partition))
    }
}

fn erase(group_id: &str, topic: &str, partition: i32, cx: &mut Context) {
    cx.erase(group_id, Key::Offset { topic, partition });
    cx.journal.allow_split();
}

fn fetched(partition_index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    let absent = OffsetFetchResponsePartitions { partition_index, committed_offset: NONE, ..Default::default() };
    let Some(Committed { value, .. }) = committed else { return absent };
    OffsetFetchResponsePartitions {
        committed_offset: value.offset,
        committed_leader_epoch: value.leader_epoch,
        metadata: Some(value.metadata.clone()),
        ..absent
    }
}
