//! Compaction.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use taffrail_log::{ChoreKind, FirstBatch, LogConfig, SequenceCheck, Wait};
use taffrail_protocol::batch::{Batch, BatchBuilder, Compression};

use crate::support::*;

fn config() -> LogConfig {
    let base = LogConfig { segment_bytes: 300, delete_retention_ms: 10_000, ..LogConfig::default() };
    LogConfig { compact: true, delete: false, min_cleanable_dirty_ratio: 0.01, ..base }
}

/// From text like "a=1 b", where b is a tombstone.
fn keyed(mut builder: BatchBuilder, records: &str) -> Batch {
    for record in records.split(' ') {
        let (key, value) = record.split_once('=').map_or((record, None), |(key, value)| (key, Some(value.as_bytes())));
        builder.push(START_MS, Some(key.as_bytes()), value, &[]);
    }
    builder.build()
}

fn put(bench: &mut Bench, batches: &[&str]) {
    batches.iter().for_each(|records| drop(bench.put(A, keyed(BatchBuilder::default(), records))));
}

/// Starts a new segment with a record that `stored` leaves out, and commits.
fn roll(bench: &mut Bench) {
    put(bench, &[&format!("~={}", "x".repeat(300))]);
    bench.commit(A);
}

fn stored(bench: &Bench) -> String {
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    let show = |row: Row| {
        format!(
            "{}:{}{}",
            row.offset,
            text(row.key.unwrap()),
            row.value.map_or(String::new(), |value| format!("={}", text(value)))
        )
    };
    rows(&read_all(bench.log(A))).into_iter().map(show).filter(|row| !row.contains('~')).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_key_keeps_its_last_value_in_every_codec() {
    for compression in Compression::ALL {
        for mut bench in Bench::both(config()) {
            for records in ["a=1 b=1 c=1", "a=2 a=3", "b=2 d=1", "d=2"] {
                bench.put(A, keyed(BatchBuilder::new(compression), records));
            }
            roll(&mut bench);
            bench.wait(1000);
            for _ in 0..2 {
                assert_eq!(stored(&bench), "2:c=1 4:a=3 5:b=2 7:d=2");
                assert_eq!(
                    (read_all(bench.log(A))[0].header.compression(), bench.files(A, "cleaned")),
                    (compression, vec![])
                );
                bench.open();
            }
        }
    }
}

#[test]
fn a_consumer_gets_records_however_many_segments_were_emptied_before_them() {
    for compression in Compression::ALL {
        let (mut bench, _) = Bench::simulated(1, LogConfig { segment_bytes: 100, ..config() });
        (0..20).for_each(|version| drop(bench.put(A, keyed(BatchBuilder::new(compression), &format!("a={version}")))));
        roll(&mut bench);
        bench.wait(1000);
        assert!(bench.log(A).segment_count() > 20);
        let reader = bench.log(A).reader();
        let first_below = |below_offset| {
            let slice = reader.slice_for_consumer(0, below_offset, 1 << 20, FirstBatch::Always, Wait::Block);
            let header = Batch::split(slice.unwrap().unwrap().read().unwrap()).next().unwrap().unwrap().header;
            (header.base_offset(), header.record_count())
        };
        assert_eq!((first_below(21), first_below(15)), ((19, 1), (14, 0)), "{compression:?}");
    }
}

#[test]
fn a_log_remembers_how_far_its_tombstones_or_those_of_its_source_are_gone() {
    let (mut bench, disk) = Bench::simulated(1, config());
    put(&mut bench, &["a=1 b=1", "a", "c=1"]);
    roll(&mut bench);
    bench.wait(1000);
    assert_eq!(bench.log(A).purged_below(), 0);
    bench.wait(20_000);
    bench.volume().reset(B, 0, 7).unwrap();
    disk.cut_power();
    bench.open();
    assert_eq!(
        (stored(&bench), bench.log(A).purged_below(), bench.log(B).purged_below()),
        ("1:b=1 3:c=1".into(), 3, 7)
    );
    bench.put(B, sized(1));
    [A, B].into_iter().for_each(|id| bench.volume().end_copying(id).unwrap());
    disk.cut_power();
    bench.open();
    assert_eq!((bench.log(A).purged_below(), bench.log(B).purged_below(), bench.log(B).end_offset()), (3, 1, 1));
}

#[test]
fn a_tombstone_stays_for_its_retention_and_then_goes_from_a_quiet_log() {
    let (mut bench, _) = Bench::simulated(1, config());
    put(&mut bench, &["a=1 b=1", "a"]);
    roll(&mut bench);
    bench.wait(1000);
    bench.close();
    bench.open();
    bench.wait(9000);
    assert_eq!(stored(&bench), "1:b=1 2:a");
    bench.wait(1000);
    assert_eq!(stored(&bench), "1:b=1");
}

#[test]
fn nothing_is_removed_in_favour_of_a_record_above_the_high_watermark() {
    let (mut bench, _) = Bench::simulated(1, LogConfig { segment_bytes: 1, ..config() });
    put(&mut bench, &["a=1", "a=2", "a=3", "a=4"]);
    bench.volume().set_high_watermark(A, 2);
    bench.wait(1000);
    assert_eq!(stored(&bench), "1:a=2 2:a=3 3:a=4");
}

#[test]
fn the_lag_settings_and_the_dirty_ratio_decide_when() {
    let (mut bench, _) = Bench::simulated(1, LogConfig { min_compaction_lag_ms: 60_000, ..config() });
    put(&mut bench, &["a=1", "a=2"]);
    roll(&mut bench);
    (0..59).for_each(|_| drop(bench.wait(1000)));
    assert_eq!(stored(&bench), "0:a=1 1:a=2");
    bench.wait(1000);
    assert_eq!(stored(&bench), "1:a=2");

    let config = LogConfig { max_compaction_lag_ms: 60_000, min_cleanable_dirty_ratio: 0.9, ..config() };
    let (mut bench, _) = Bench::simulated(1, config);
    put(&mut bench, &["a=1"]);
    roll(&mut bench);
    put(&mut bench, &["a=2"]);
    bench.volume().set_high_watermark(A, 2);
    bench.wait(1000);
    roll(&mut bench);
    put(&mut bench, &["a=3"]);
    bench.commit(A);
    (0..58).for_each(|_| drop(bench.wait(1000)));
    assert_eq!(stored(&bench), "0:a=1 2:a=2 4:a=3");
    bench.wait(1000);
    assert_eq!(stored(&bench), "4:a=3");
}

#[test]
fn consumers_advance_over_emptied_batches_and_producers_keep_their_last() {
    let (mut bench, _) = Bench::simulated(1, config());
    for (producer_id, sequence) in [(1, 0), (1, 1), (2, 0), (3, 0), (3, 1), (4, 0)] {
        bench.put(A, keyed(BatchBuilder::default().producer(producer_id, 0, sequence), "a=1"));
    }
    put(&mut bench, &["a=2"]);
    roll(&mut bench);
    bench.wait(1000);
    let batches = read_all(bench.log(A));
    let emptied: Vec<_> = batches
        .iter()
        .filter(|batch| batch.header.record_count() == 0)
        .map(|batch| batch.header.base_offset())
        .collect();
    assert_eq!((stored(&bench).as_str(), emptied), ("6:a=2", vec![0, 1, 2, 3, 4, 5]));

    // A new follower learns every producer's sequence from what is left.
    bench.volume().append(B, &batches, START_MS).unwrap();
    assert_eq!(bench.log(B).producers(), bench.log(A).producers());
    assert_eq!(bench.log(B).check_sequence(&sequenced(1, 0, 2, 1).header), SequenceCheck::Next);
}

#[test]
fn small_segments_merge_and_a_small_key_map_only_takes_more_passes() {
    let (mut bench, _) = Bench::simulated(1, config());
    bench.options.compaction_keys = 2;
    bench.open();
    (0..40).for_each(|number| put(&mut bench, &[&format!("a={number} b={number} c={number}")]));
    roll(&mut bench);
    assert_eq!(bench.log(A).segment_count(), 15);
    (0..70).for_each(|_| drop(bench.wait(1000)));
    assert_eq!((stored(&bench).as_str(), bench.files(A, "log")), ("117:a=39 118:b=39 119:c=39", vec![0, 120]));
}

#[test]
fn compact_and_delete_does_both() {
    let (mut bench, _) = Bench::simulated(1, LogConfig { delete: true, retention_ms: Some(50_000), ..config() });
    put(&mut bench, &["a=1", "a=2"]);
    roll(&mut bench);
    bench.wait(1000);
    assert_eq!(stored(&bench), "1:a=2");
    assert_eq!((bench.wait(50_000), bench.log(A).start_offset()), (vec![A], 3));
}

#[test]
fn a_compaction_reports_its_bytes_can_be_cancelled_and_holds_back_no_other_chore() {
    let (mut bench, _) = Bench::simulated(1, config());
    put(&mut bench, &["a=1", "a=2", "a=3"]);
    bench.put(A, keyed(BatchBuilder::default(), &format!("b={}", "x".repeat(200))));
    bench.wait(1000);
    bench.commit(A);
    let before = stored(&bench);
    let compaction = bench.volume().next_chore(START_MS + 2000).unwrap();
    assert_eq!(compaction.kind(), ChoreKind::Compaction);
    bench.put(B, sized(1));
    bench.wait(10_000);
    assert_eq!(bench.log(B).synced_offset(), 1);

    let mut reported_bytes = 0;
    let outcome = compaction.run(&mut |bytes| {
        reported_bytes += bytes;
        if reported_bytes > 300 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    bench.volume().finish_chore(outcome).unwrap();
    assert!(reported_bytes > 300);
    assert_eq!((stored(&bench), bench.files(A, "cleaned")), (before, vec![]));
    bench.wait(1000);
    assert!(stored(&bench).starts_with("2:a=3"));
}

#[test]
fn a_crash_at_any_step_loses_no_value_and_revives_no_key() {
    for (seed, steps) in (0..4).flat_map(|seed| (0..130).map(move |steps| (seed, steps))) {
        let (mut bench, disk) = Bench::simulated(seed, LogConfig { delete_retention_ms: 0, ..config() });
        put(&mut bench, &["a=1 b=1", "c=1", "d=1", "a=2", "e=1", "b", "c=2", "d", "e=2", "d=2", "a", "c=3"]);
        roll(&mut bench);
        bench.sync(&[A]);
        disk.halt_after(steps);
        for now_ms in (1..5).map(|seconds| START_MS + seconds * 1000) {
            while let Some(chore) = bench.volume().next_chore(now_ms) {
                drop(bench.volume().finish_chore(chore.run(&mut |_| ControlFlow::Continue(()))));
            }
        }
        assert!(steps < 129 || (!disk.is_halted() && stored(&bench) == "9:e=2 10:d=2 12:c=3"));
        if seed == 0 {
            disk.crash_process()
        } else {
            disk.cut_power()
        }
        assert_eq!(bench.open().damaged, []);
        let mut table: BTreeMap<_, _> =
            rows(&read_all(bench.log(A))).into_iter().map(|row| (row.key.unwrap()[0], row.value)).collect();
        table.retain(|key, value| value.is_some() && *key != b'~');
        let expected = [(b'c', b"3"), (b'd', b"2"), (b'e', b"2")].map(|(key, value)| (key, Some(value.to_vec())));
        assert_eq!((table, bench.files(A, "cleaned")), (expected.into(), vec![]), "seed {seed}, {steps} steps");
    }
}

#[test]
fn a_tombstone_waits_for_the_bound_without_further_passes() {
    let (mut bench, disk) = Bench::simulated(1, config());
    bench.volume().set_tombstone_bound(A, 0);
    put(&mut bench, &["a=1 b=1 c=1", "a", "b", "c"]);
    roll(&mut bench);
    bench.wait(1000);
    let reads = disk.stats().reads;
    for bound in (0..40).map(|number| number % 4) {
        bench.volume().set_tombstone_bound(A, bound);
        bench.wait(2000);
    }
    assert_eq!(disk.stats().reads, reads);
    assert_eq!(stored(&bench), "3:a 4:b 5:c");
    for (bound, expected) in [(4, "4:b 5:c"), (5, "4:b 5:c"), (6, "")] {
        bench.volume().set_tombstone_bound(A, bound);
        bench.wait(1000);
        assert_eq!(stored(&bench), expected);
    }
}

#[test]
fn a_bound_that_moves_down_during_a_step_still_holds() {
    let (mut bench, _) = Bench::simulated(1, config());
    put(&mut bench, &["a=1 b=1", "a"]);
    roll(&mut bench);
    bench.wait(1000);
    bench.now_ms += 10_000;
    let now_ms = bench.now_ms;
    let chores: Vec<_> = std::iter::from_fn(|| bench.volume().next_chore(now_ms)).collect();
    assert!(chores.iter().any(|chore| chore.kind() == ChoreKind::Compaction));
    bench.volume().set_tombstone_bound(A, 2);
    for chore in chores {
        bench.volume().finish_chore(chore.run(&mut |_| ControlFlow::Continue(()))).unwrap();
    }
    bench.wait(1000);
    assert_eq!((stored(&bench).as_str(), bench.files(A, "cleaned")), ("1:b=1 2:a", vec![]));
}

#[test]
fn a_copy_of_a_compacted_log_has_the_same_epochs() {
    for (start_offset, is_moved_first) in [(0, true), (1, true), (4, true), (1, false), (4, false)] {
        let (mut bench, _) = Bench::simulated(1, LogConfig { segment_bytes: 1000, ..config() });
        let batches: Vec<_> =
            (0..12).map(|offset| stamped(keyed(BatchBuilder::default(), "a=1"), offset, offset as i32 / 3)).collect();
        bench.volume().append(A, &batches, START_MS).unwrap();
        roll(&mut bench);
        bench.volume().advance_start(A, if is_moved_first { start_offset } else { 0 });
        bench.wait(1000);
        bench.volume().advance_start(A, start_offset);
        assert_eq!(stored(&bench), "11:a=1");
        let left = read_all(bench.log(A));
        bench.volume().reset(B, start_offset, 0).unwrap();
        bench.volume().append(B, &left, START_MS).unwrap();
        let (original, copy) = (bench.log(A).epochs(), bench.log(B).epochs());
        if is_moved_first {
            assert_eq!(copy, original);
        } else {
            // The start lies in a gap. The epoch that has no batch left is lost, and the next begins no later for it.
            assert_eq!((copy[0].start_offset, &copy[1..]), (start_offset, &original[2..]));
        }
    }
}

#[test]
fn a_horizon_that_came_from_the_leader_starts_again() {
    let (mut bench, _) = Bench::simulated(1, config());
    put(&mut bench, &["a=1"]);
    bench.put(A, keyed(BatchBuilder::default(), "a").retain(|_| true, Some(START_MS), 0).unwrap());
    roll(&mut bench);
    bench.wait(1000);
    bench.wait(1000);
    assert_eq!(stored(&bench), "1:a");
    bench.wait(10_000);
    assert_eq!(stored(&bench), "");
}
