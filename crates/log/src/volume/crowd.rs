//! Bounds the memory that idempotent producers take, in each log and in all.

use taffrail_protocol::batch::BatchHeader;

use super::Volume;
use crate::LogId;

/// At a limit, a producer is forgotten after this much silence. Clients give up on a batch within half of it.
const CROWDED_EXPIRATION_MS: i64 = 600_000;
/// Counting visits every log.
const RECOUNT_INTERVAL_MS: u64 = 1_000;

#[derive(Default)]
pub(super) struct Crowd {
    /// The producers of all logs at the last count, and those that have come since.
    producers: usize,
    counted_ms: Option<i64>,
    has_warned: bool,
}

impl Volume {
    /// For a leader, before it appends. Markers, and what a coordinator writes, have no sequence and always pass.
    pub fn admits_producer(&mut self, id: LogId, header: &BatchHeader, now_ms: i64) -> bool {
        let is_new = header.has_producer_id()
            && header.base_sequence() >= 0
            && self.log(id).is_some_and(|log| log.producer(header.producer_id()).is_none());
        let admitted = !is_new || self.make_room(id, now_ms);
        if !admitted && !std::mem::replace(&mut self.crowd.has_warned, true) {
            tracing::warn!(log = %id, "refusing new producers: see producer.max.ids.per.partition and .per.broker");
        }
        admitted
    }

    /// A follower refuses nobody, but forgets as early as its leader.
    pub(super) fn count_new_producers(&mut self, id: LogId, count: usize, now_ms: i64) {
        if count > 0 {
            self.crowd.producers += count;
            self.make_room(id, now_ms);
        }
    }

    /// Says whether one more producer fits.
    fn make_room(&mut self, id: LogId, now_ms: i64) -> bool {
        let Some(log) = self.logs.get_mut(&id) else { return true };
        let Some(config) = log.config.clone() else { return true };
        let producers = &mut log.contents.producers;
        if producers.count() >= config.max_producers {
            producers.expire(CROWDED_EXPIRATION_MS, now_ms);
        }
        let fits_log = producers.count() < config.max_producers;
        let is_crowded = self.crowd.producers >= config.max_volume_producers;
        let is_due = |counted_ms: i64| is_crowded && now_ms.abs_diff(counted_ms) >= RECOUNT_INTERVAL_MS;
        if self.crowd.counted_ms.is_none_or(is_due) {
            // The running count only rises, so it is no reason to forget anybody.
            if self.count_producers() >= config.max_volume_producers {
                for log in self.logs.values_mut() {
                    log.contents.producers.expire(CROWDED_EXPIRATION_MS, now_ms);
                }
            }
            let producers = self.count_producers();
            self.crowd = Crowd { producers, counted_ms: Some(now_ms), has_warned: is_crowded && self.crowd.has_warned };
        }
        fits_log && self.crowd.producers < config.max_volume_producers
    }

    fn count_producers(&self) -> usize {
        self.logs.values().map(|log| log.contents.producers.count()).sum()
    }
}
