//! Rebuilds a coordinator from its partition.
//!
//! Only the last record of each key counts, and the order of keys does not. So a compacted log gives the same state
//! as the whole one, and a record that was overwritten is never decoded. A transaction's records count once its marker
//! commits them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use taffrail_metadata::{Image, TopicId};
use taffrail_protocol::batch::{Batch, BatchError, Record};
use taffrail_protocol::{DecodeError, Message};

use crate::Coordinator;
use crate::classic::ClassicGroup;
use crate::consumer::{ConsumerGroup, StoredConsumerGroup};
use crate::context::{Context, Id, Now};
use crate::group::{Group, Membership};
use crate::limits::MAX_BATCH_BYTES;
use crate::offsets::Committed;
use crate::pending::Pending;
use crate::records::{Key, STATE_HEADER, TOPIC_ID_HEADER};

/// Serving without a record that we cannot read could lose offsets, so any such record stops the load.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the batch at offset {offset} is damaged: {error}")]
    Batch { offset: i64, error: BatchError },
    #[error("the control batch at offset {offset} is one that this version cannot read")]
    Control { offset: i64 },
    #[error("the record at offset {offset} has a key that this version cannot read")]
    Key { offset: i64 },
    #[error("the record at offset {offset} has a value that this version cannot read: {error}")]
    Value { offset: i64, error: DecodeError },
}

#[derive(Default)]
struct Latest {
    offset: i64,
    timestamp_ms: i64,
    value: Vec<u8>,
    /// The value of our header. No record has more than one.
    header: Vec<u8>,
}

#[derive(Default)]
pub struct Loader {
    by_key: BTreeMap<Vec<u8>, Latest>,
    pending: Pending<Vec<u8>, Latest>,
}

impl Loader {
    /// Takes the partition's committed batches, in order.
    pub fn replay(&mut self, batch: &Batch) -> Result<(), LoadError> {
        let offset = batch.header.base_offset();
        let damaged = |error| LoadError::Batch { offset, error };
        batch.verify_crc().map_err(damaged)?;
        if batch.header.is_control() {
            let marker = batch.marker().ok_or(LoadError::Control { offset })?;
            self.by_key.extend(self.pending.end(marker.producer_id, marker.verdict));
            return Ok(());
        }
        for record in &batch.records(MAX_BATCH_BYTES).map_err(damaged)? {
            let record = record.map_err(damaged)?;
            let key = record.key.unwrap_or_default();
            if batch.header.is_transactional() {
                let mut latest = Latest::default();
                latest.set(record);
                self.pending.write(key.to_vec(), batch.header.producer_id(), latest);
                continue;
            }
            if !self.pending.is_empty() {
                self.pending.supersede(&key.to_vec());
            }
            match self.by_key.get_mut(key) {
                _ if record.value.is_none() => drop(self.by_key.remove(key)),
                Some(latest) => latest.set(record),
                None => self.by_key.entry(key.to_vec()).or_default().set(record),
            }
        }
        Ok(())
    }

    /// Every session starts afresh at `now`. `seed` makes the member ids, and must differ from load to load.
    ///
    /// `image` must be no older than the one that made this broker the leader. It then has every topic that an
    /// earlier coordinator knew, unless that topic was deleted.
    pub fn finish(self, image: Arc<Image>, seed: u64, now: Now) -> Result<Coordinator, LoadError> {
        let mut cx = Context::new(image, seed, now);
        let mut groups = BTreeMap::<Id, Group>::new();
        let mut consumer_groups = BTreeMap::<Id, StoredConsumerGroup>::new();
        for (key, latest) in self.by_key {
            let (group_id, key) = Key::decode(&key).ok_or(LoadError::Key { offset: latest.offset })?;
            let group = groups.entry(group_id.into()).or_insert_with_key(|id| Group::new(id.clone()));
            match key {
                Key::Offset { topic, partition } => {
                    group.offsets.insert(topic, partition, latest.offset(topic, &cx.image)?)
                }
                Key::ClassicGroup => {
                    let classic = ClassicGroup::restore(group.id.clone(), latest.decode()?, &latest.header, &cx);
                    group.membership = Membership::Classic(Box::new(classic));
                }
                _ => latest.add_to(consumer_groups.entry(group.id.clone()).or_default(), key)?,
            }
        }
        for (key, producer_id, latest) in self.pending.iter() {
            let Some((group_id, Key::Offset { topic, partition })) = Key::decode(key) else {
                return Err(LoadError::Key { offset: latest.offset });
            };
            let group = groups.entry(group_id.into()).or_insert_with_key(|id| Group::new(id.clone()));
            group.offsets.pending.write((topic.to_owned(), partition), producer_id, latest.offset(topic, &cx.image)?);
        }
        for (id, group) in &mut groups {
            if let Some(stored) = consumer_groups.remove(id) {
                group.membership = Membership::Consumer(Box::new(ConsumerGroup::restore(id.clone(), stored, &mut cx)));
                cx.journal.end_step();
            }
        }
        Ok(Coordinator::new(groups, cx))
    }
}

impl Latest {
    fn set(&mut self, mut record: Record<'_>) {
        let header = record.headers.find(|header| [TOPIC_ID_HEADER, STATE_HEADER].contains(&header.key));
        (self.offset, self.timestamp_ms) = (record.offset, record.timestamp);
        record.value.unwrap_or_default().clone_into(&mut self.value);
        header.and_then(|header| header.value).unwrap_or_default().clone_into(&mut self.header);
    }

    fn offset(&self, topic: &str, image: &Image) -> Result<Committed, LoadError> {
        let by_name = || image.topic_ids.get(topic).copied().unwrap_or_default();
        let topic_id = TopicId::from_slice(&self.header).unwrap_or_else(|_| by_name());
        Ok(Committed { topic_id, value: self.decode()? })
    }

    fn decode<M: Message>(&self) -> Result<M, LoadError> {
        let (version, value) =
            self.value.split_first_chunk().map_or((-1, &[][..]), |(v, rest)| (i16::from_be_bytes(*v), rest));
        M::decode(Bytes::copy_from_slice(value), version)
            .map_err(|error| LoadError::Value { offset: self.offset, error })
    }

    fn add_to(&self, group: &mut StoredConsumerGroup, key: Key<'_>) -> Result<(), LoadError> {
        match key {
            Key::GroupEpoch => (group.epoch, group.epoch_timestamp_ms) = (self.decode()?, self.timestamp_ms),
            Key::TargetEpoch => group.target_epoch = self.decode()?,
            Key::Topics => group.topics = self.decode()?,
            Key::Profile { member_id } => drop(group.profiles.insert(member_id.into(), self.decode()?)),
            Key::Target { member_id } => drop(group.targets.insert(member_id.into(), self.decode()?)),
            Key::Current { member_id } => drop(group.currents.insert(member_id.into(), self.decode()?)),
            Key::Offset { .. } | Key::ClassicGroup => {}
        }
        Ok(())
    }
}
