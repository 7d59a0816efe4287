//! Random settings and batches, small enough that every limit is met often.

use fastrand::Rng;
use taffrail_log::{LogConfig, VolumeOptions};
use taffrail_protocol::batch::{Batch, BatchBuilder, Compression, Extent, Marker, Verdict};

use super::history::History;

pub fn options(rng: &mut Rng) -> VolumeOptions {
    VolumeOptions {
        journal_bytes: rng.u64(32..96) << 10,
        direct_sync_bytes: [0, 1500, 1500, 1 << 20][rng.usize(..4)],
        max_open_segments: rng.usize(1..20),
        compaction_keys: [3, 1000][rng.usize(..2)],
        headroom_bytes: [0, 0, 500][rng.usize(..3)],
        journal_growth: rng.u64(1..=4),
        ..VolumeOptions::default()
    }
}

/// Logs 0 to 3 have no cleanup, `delete`, `compact`, and both.
pub fn config(rng: &mut Rng, number: usize) -> LogConfig {
    LogConfig {
        segment_bytes: [600, 2500, 20_000][rng.usize(..3)],
        segment_ms: 60_000,
        index_interval_bytes: rng.u64(..600),
        retention_ms: rng.bool().then_some(100_000),
        retention_bytes: rng.bool().then_some(5000),
        delete: number % 2 == 1,
        compact: number >= 2,
        delete_retention_ms: rng.i64(0..20_000),
        min_compaction_lag_ms: [0, 5000][rng.usize(..2)],
        max_compaction_lag_ms: [20_000, i64::MAX][rng.usize(..2)],
        min_cleanable_dirty_ratio: 0.2,
        ..LogConfig::default()
    }
}

/// The producers from this id on are transactional.
const TRANSACTIONAL_FROM: i64 = 3;

fn marker(rng: &mut Rng, history: &History, producer_id: i64, producer_epoch: i16, now_ms: i64) -> Batch {
    let open: Vec<_> = history.transactions().into_iter().filter(|one| one.marker.is_none()).collect();
    let (own, others): (Vec<_>, Vec<_>) = open.iter().partition(|one| one.producer_id == producer_id);
    let stable_offset = others.iter().map(|one| one.offsets[0]).fold(history.end_offset + 1, i64::min);
    let verdict = Verdict::of(rng.bool());
    let extent = own
        .first()
        .filter(|_| verdict == Verdict::Abort)
        .map(|own| Extent { first_offset: own.offsets[0], stable_offset });
    Marker { producer_id, producer_epoch, coordinator_epoch: 0, verdict, extent }.to_batch(now_ms)
}

/// A batch that a leader would accept after `history`.
pub fn batch(rng: &mut Rng, history: &History, now_ms: i64) -> Batch {
    let mut builder = BatchBuilder::new(if rng.u8(..8) == 0 { Compression::Lz4 } else { Compression::None });
    let producer_id = rng.i64(-1..6);
    let latest = history.batches.iter().rfind(|batch| batch.header.producer_id() == producer_id);
    let latest_epoch = latest.map_or(0, |latest| latest.header.producer_epoch());
    if producer_id >= TRANSACTIONAL_FROM {
        if rng.u8(..5) < 2 {
            let epoch = latest_epoch + i16::from(rng.bool());
            return marker(rng, history, producer_id, epoch, now_ms);
        }
        builder = builder.transactional();
    }
    if producer_id >= 0 {
        let (epoch, sequence) = match history.batches_of(producer_id).first().map(|last| last.header) {
            Some(last) if rng.u8(..20) > 0 => (last.producer_epoch(), last.last_sequence() + 1),
            last => (latest_epoch + i16::from(last.is_some()), 0),
        };
        builder = builder.producer(producer_id, epoch, sequence);
    }
    for _ in 0..rng.u8(1..5) {
        let value = rng.u64(..).to_be_bytes().repeat([1, 4, 10, 60][rng.usize(..4)]);
        let timestamp_ms = if rng.u8(..10) == 0 { -1 } else { now_ms - rng.i64(0..3000) };
        builder.push(timestamp_ms, Some(&[rng.u8(..10)]), (rng.u8(..5) > 0).then_some(&value), &[]);
    }
    builder.build()
}
