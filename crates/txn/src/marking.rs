//! Takes a decided transaction's marker to each of its partitions, until all have committed it.
//!
//! A marker that came late would end the producer's next transaction. Three things rule that out. An order names the
//! leader epoch that it is for. Orders to one broker arrive in their order, or never. And a partition is done only by
//! the answer to the last order that named it.

use std::collections::BTreeMap;

use taffrail_metadata::{BrokerId, Image, PartitionId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Marker;

use crate::call::Id;

const MIN_BACKOFF_MS: u64 = 10;
const MAX_BACKOFF_MS: u64 = 500;

/// Asks one broker to append a marker to partitions that it leads. Each order must come back with its outcome, which
/// may be that the connection was lost.
#[derive(Clone, Debug)]
pub struct MarkerOrder {
    pub broker: BrokerId,
    pub marker: Marker,
    /// Each with its leader epoch.
    pub partitions: Vec<(PartitionId, i32)>,
    pub(crate) transactional_id: Id,
    number: u64,
}

#[derive(Clone, Copy)]
struct Sent {
    number: u64,
    leader_epoch: i32,
}

/// The orders of one coordinator, numbered, until its driver takes them.
#[derive(Default)]
pub(crate) struct Orders {
    pub unsent: std::collections::VecDeque<MarkerOrder>,
    last_number: u64,
}

pub(crate) struct Marking {
    marker: Marker,
    unmarked: BTreeMap<PartitionId, Option<Sent>>,
    backoff_ms: u64,
    pub retry_at_ms: Option<u64>,
}

impl Marking {
    pub fn new(marker: Marker, partitions: impl Iterator<Item = PartitionId>) -> Self {
        let unmarked = partitions.map(|id| (id, None)).collect();
        Self { marker, unmarked, backoff_ms: MIN_BACKOFF_MS, retry_at_ms: None }
    }

    pub fn is_done(&self) -> bool {
        self.unmarked.is_empty()
    }

    /// Orders the marker wherever the present leader has not been asked. A partition without one waits for an image.
    pub fn send(&mut self, transactional_id: &Id, image: &Image, orders: &mut Orders) {
        let mut by_broker = BTreeMap::new();
        self.retry_at_ms = None;
        self.unmarked.retain(|&id, sent| {
            let Some(partition) = image.partition(id) else { return false };
            let leader_epoch = partition.leader_epoch;
            if let Some(broker) = partition.leader.filter(|_| sent.is_none_or(|sent| sent.leader_epoch != leader_epoch))
            {
                let order = by_broker.entry(broker).or_insert_with(|| {
                    orders.last_number += 1;
                    let (transactional_id, number) = (transactional_id.clone(), orders.last_number);
                    MarkerOrder { broker, marker: self.marker, partitions: Vec::new(), transactional_id, number }
                });
                order.partitions.push((id, leader_epoch));
                *sent = Some(Sent { number: order.number, leader_epoch });
            }
            true
        });
        orders.unsent.extend(by_broker.into_values());
    }

    /// A partition for which `outcomes` has none has failed.
    pub fn answered(&mut self, order: &MarkerOrder, outcomes: &[ErrorCode], now_ms: u64) {
        for (position, (id, _)) in order.partitions.iter().enumerate() {
            let Some(sent) = self.unmarked.get_mut(id) else { continue };
            if sent.take_if(|sent| sent.number == order.number).is_none() {
                continue;
            }
            // A partition that has seen a later epoch of the producer holds nothing open of this one.
            if matches!(outcomes.get(position), Some(&ErrorCode::NONE | &ErrorCode::INVALID_PRODUCER_EPOCH)) {
                self.unmarked.remove(id);
            } else if self.retry_at_ms.is_none() {
                self.retry_at_ms = Some(now_ms + self.backoff_ms);
                self.backoff_ms = (2 * self.backoff_ms).min(MAX_BACKOFF_MS);
            }
        }
    }
}
