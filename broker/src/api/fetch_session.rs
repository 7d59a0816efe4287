//! Incremental fetch sessions (KIP-227).
//!
//! A session belongs to its connection and ends with it. So nothing is ever evicted, and no client can take
//! another's. After a reconnect the client is told that its session is gone, and opens a new one.

use std::collections::BTreeMap;

use taffrail_metadata::check_topic_name;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::fetch::{FetchPartition, FetchRequest};
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use super::lookup::TopicRef;
use crate::broker::Broker;

const FIRST_TOPIC_ID_VERSION: i16 = 13;
const OPEN_EPOCH: i32 = 0;
const NO_SESSION_EPOCH: i32 = -1;
/// How many more partitions a session may hold than the cluster has.
const MAX_SURPLUS_PARTITIONS: usize = 1_000;

/// One partition that a client reads.
pub(super) struct Wanted {
    pub topic: TopicRef,
    pub request: FetchPartition,
    /// The high watermark, last stable offset and log start in its last answer.
    pub told: Option<[i64; 3]>,
}

pub(super) struct Session {
    id: i32,
    next_epoch: i32,
    by_id: bool,
    _slot: OwnedSemaphorePermit,
}

/// The partitions of the fetch under way, which outlast it if there is a session.
#[derive(Default)]
pub(super) struct Subscription {
    pub wanted: Vec<Wanted>,
    session: Option<Session>,
}

impl Subscription {
    pub fn session_id(&self) -> i32 {
        self.session.as_ref().map_or(0, |session| session.id)
    }

    pub fn update(&mut self, request: &mut FetchRequest, version: i16, broker: &Broker) -> Result<(), ErrorCode> {
        let by_id = version >= FIRST_TOPIC_ID_VERSION;
        let topic = |name: &str, id: Uuid| if by_id { TopicRef::Id(id) } else { TopicRef::Name(name.into()) };
        let illegal_name = !by_id && request.topics.iter().any(|asked| check_topic_name(&asked.topic).is_err());
        let named = std::mem::take(&mut request.topics).into_iter().flat_map(|asked| {
            let topic = topic(&asked.topic, asked.topic_id);
            asked.partitions.into_iter().map(move |request| Wanted { topic: topic.clone(), request, told: None })
        });
        if matches!(request.session_epoch, OPEN_EPOCH | NO_SESSION_EPOCH) {
            *self = Self::default();
            self.merge(named);
            // With no slot free the client goes on without a session, as the protocol provides.
            let opens = request.session_epoch == OPEN_EPOCH && !illegal_name && !self.is_too_large(broker);
            let slot = opens.then(|| broker.fetch_session_slots.clone().try_acquire_owned().ok()).flatten();
            self.session = slot.map(|_slot| Session { id: fastrand::i32(1..), next_epoch: 1, by_id, _slot });
            return Ok(());
        }
        let session = self.session.as_mut().filter(|session| session.id == request.session_id);
        let session = session.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        if session.next_epoch != request.session_epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.by_id != by_id {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        self.merge(named);
        let forgotten: std::collections::BTreeSet<(TopicRef, i32)> = (request.forgotten_topics_data.iter())
            .flat_map(|gone| {
                let topic = topic(&gone.topic, gone.topic_id);
                gone.partitions.iter().map(move |index| (topic.clone(), *index))
            })
            .collect();
        if !forgotten.is_empty() {
            self.wanted.retain(|wanted| !forgotten.contains(&(wanted.topic.clone(), wanted.request.partition)));
        }
        if illegal_name || self.is_too_large(broker) {
            *self = Self::default();
            return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
        }
        Ok(())
    }

    /// A session outlasts its requests, so what it holds must follow from the cluster, not from a client's say-so.
    fn is_too_large(&self, broker: &Broker) -> bool {
        let surplus = self.wanted.len().saturating_sub(MAX_SURPLUS_PARTITIONS);
        surplus > 0 && surplus > broker.hosted().image.partition_count()
    }

    /// Updates the partitions that are known, and adds the others in their order. One named twice counts once.
    fn merge(&mut self, named: impl Iterator<Item = Wanted>) {
        let mut named: BTreeMap<(TopicRef, i32), (usize, Wanted)> = named
            .enumerate()
            .map(|(order, wanted)| ((wanted.topic.clone(), wanted.request.partition), (order, wanted)))
            .collect();
        for known in &mut self.wanted {
            if named.is_empty() {
                return;
            }
            if let Some((_, update)) = named.remove(&(known.topic.clone(), known.request.partition)) {
                known.request = update.request;
            }
        }
        let mut added: Vec<(usize, Wanted)> = named.into_values().collect();
        added.sort_unstable_by_key(|(order, _)| *order);
        self.wanted.extend(added.into_iter().map(|(_, wanted)| wanted));
    }

    /// After the answer. Without a session nothing is kept.
    pub fn finish(&mut self) {
        if self.session.is_none() {
            self.wanted = Vec::new();
        }
    }
}
