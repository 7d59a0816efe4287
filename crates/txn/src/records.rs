//! The records of `__transaction_state`, in Kafka's layouts. They are frozen.
//!
//! A key is version 0 as an `i16`, and the transactional id. A value is an `i16` version and a message, or null for an
//! id that has expired. What Kafka's layout has no field for goes in a record header, which its readers ignore.

use bytes::Bytes;
use taffrail_protocol::batch::{BatchBuilder, Header, Record};
use taffrail_protocol::{Message, messages};

use crate::transaction::{State, Transaction};
use crate::{Producer, Protocol};

/// The epoch of [`Transaction::former`], as an `i16`.
const FORMER_EPOCH_HEADER: &[u8] = b"last.epoch";
const KEY_VERSION: i16 = 0;
const VALUE_VERSION: i16 = 1;
const NO_ID: i64 = -1;

messages! {
    struct Key [0..=0] {
        transactional_id: String,
    }

    struct Value [0..=1, flexible 1..] {
        producer_id: i64,
        previous_producer_id: i64 [1.., tag 0] = NO_ID,
        next_producer_id: i64 [1.., tag 1] = NO_ID,
        producer_epoch: i16,
        timeout_ms: i32,
        state: i8,
        topics: Option<Vec<TopicValue>>,
        updated_ms: i64,
        started_ms: i64,
        client_transaction_version: i16 [1.., tag 2],
    }

    struct TopicValue {
        name: String,
        partitions: Vec<i32>,
    }
}

pub(crate) fn push(batch: &mut BatchBuilder, wall_ms: i64, transactional_id: &str, transaction: Option<&Transaction>) {
    let key = Key { transactional_id: transactional_id.to_owned() }.encode_versioned(KEY_VERSION);
    let value = transaction.map(|transaction| value_of(transaction).encode_versioned(VALUE_VERSION));
    let epoch = transaction.and_then(|transaction| transaction.former).map(|former| former.epoch.to_be_bytes());
    let header = epoch.as_ref().map(|epoch| Header { key: FORMER_EPOCH_HEADER, value: Some(epoch) });
    batch.push(wall_ms, Some(&key), value.as_deref(), header.as_slice());
}

fn value_of(transaction: &Transaction) -> Value {
    let Transaction { producer, former, next_id, state, protocol, timeout_ms, started_ms, updated_ms, .. } =
        *transaction;
    let topics = transaction.partitions.iter();
    let topics =
        topics.map(|(name, indexes)| TopicValue { name: name.clone(), partitions: indexes.iter().copied().collect() });
    Value {
        producer_id: producer.id,
        previous_producer_id: former.map(|former| former.id).filter(|id| *id != producer.id).unwrap_or(NO_ID),
        next_producer_id: next_id.unwrap_or(NO_ID),
        producer_epoch: producer.epoch,
        timeout_ms,
        state: state.number() as i8,
        topics: (state != State::Empty).then(|| topics.collect()),
        updated_ms,
        started_ms,
        client_transaction_version: if protocol == Protocol::V2 { 2 } else { 0 },
    }
}

/// The id, and its transaction unless it has expired. `None` if the record is not one that this version writes.
pub(crate) fn read(mut record: Record<'_>) -> Option<(String, Option<Transaction>)> {
    let Key { transactional_id } = decode(record.key?)?;
    let Some(value) = record.value else { return Some((transactional_id, None)) };
    let value: Value = decode(value)?;
    let given = |id: i64| (id != NO_ID).then_some(id);
    let former_id = given(value.previous_producer_id).unwrap_or(value.producer_id);
    let header = record.headers.find(|header| header.key == FORMER_EPOCH_HEADER);
    let former_epoch = header.and_then(|header| header.value?.first_chunk().copied()).map(i16::from_be_bytes);
    let topics = value.topics.into_iter().flatten();
    let transaction = Transaction {
        producer: Producer { id: value.producer_id, epoch: value.producer_epoch },
        former: former_epoch.map(|epoch| Producer { id: former_id, epoch }),
        next_id: given(value.next_producer_id),
        state: *State::ALL.get(usize::try_from(value.state).ok()?)?,
        protocol: if value.client_transaction_version >= 2 { Protocol::V2 } else { Protocol::V1 },
        timeout_ms: value.timeout_ms,
        partitions: topics.map(|topic| (topic.name, topic.partitions.into_iter().collect())).collect(),
        started_ms: value.started_ms,
        updated_ms: value.updated_ms,
    };
    Some((transactional_id, Some(transaction)))
}

fn decode<M: Message>(bytes: &[u8]) -> Option<M> {
    let (version, rest) = bytes.split_first_chunk()?;
    M::decode(Bytes::copy_from_slice(rest), i16::from_be_bytes(*version)).ok()
}
