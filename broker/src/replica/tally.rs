//! What has happened to one topic's replicas on this broker. Nothing is decided by it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use taffrail_protocol::batch::Batch;

#[derive(Default)]
pub struct Tally {
    bytes_in: AtomicU64,
    records_in: AtomicU64,
    bytes_out: AtomicU64,
    damage_found: AtomicU64,
}

/// For a counter that only the engine writes, and that so needs no locked instruction.
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

impl Tally {
    pub(super) fn count_append(&self, batch: &Batch) {
        add(&self.bytes_in, batch.size_bytes() as u64);
        if !batch.header.is_control() {
            add(&self.records_in, batch.header.record_count() as u64);
        }
    }

    pub(super) fn count_damage(&self) {
        add(&self.damage_found, 1);
    }

    pub fn count_fetch(&self, size_bytes: usize) {
        self.bytes_out.fetch_add(size_bytes as u64, Relaxed);
    }

    pub fn bytes_in(&self) -> u64 {
        self.bytes_in.load(Relaxed)
    }

    pub fn records_in(&self) -> u64 {
        self.records_in.load(Relaxed)
    }

    pub fn bytes_out(&self) -> u64 {
        self.bytes_out.load(Relaxed)
    }

    pub fn damage_found(&self) -> u64 {
        self.damage_found.load(Relaxed)
    }
}
