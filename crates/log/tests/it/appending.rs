//! Appending, rolling, truncating, resetting and deleting.

use std::sync::Arc;

use taffrail_log::{Disk, EpochStart, Error, FirstBatch, LogConfig, ReadError, Wait};

use crate::support::*;

fn segments_of(segment_bytes: u64) -> LogConfig {
    LogConfig { segment_bytes, ..LogConfig::default() }
}

#[test]
fn an_append_is_one_write_and_no_sync() {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    bench.put(A, sized(10));
    let (before, batches) = (disk.stats(), (1..50).map(|offset| stamped(sized(500), offset, 0)).collect::<Vec<_>>());
    bench.volume().append(A, &batches, START_MS).unwrap();
    assert_eq!((disk.stats().steps - before.steps, disk.stats().reads - before.reads), (1, 0));
}

#[test]
fn an_append_may_have_more_parts_than_one_system_call_takes() {
    let mut bench = Bench::real(LogConfig::default());
    let batches: Vec<_> = (0..1500).map(|offset| stamped(sized(3), offset, 0)).collect();
    bench.volume().append(A, &batches, START_MS).unwrap();
    assert_eq!(read_all(bench.log(A)), batches);
}

#[test]
fn segments_roll_by_size_age_index_size_and_offset_range() {
    let (mut bench, _) = Bench::simulated(1, LogConfig { segment_ms: 1000, ..segments_of(2500) });
    let batches: Vec<_> = (0..5).map(|offset| stamped(sized(1000), offset, 0)).collect();
    bench.volume().append(A, &batches, START_MS).unwrap();
    assert_eq!(bench.files(A, "log"), [0, 2, 4]);
    bench.now_ms += 1001;
    bench.put(A, sized(1));
    bench.volume().append(A, &[stamped(sized(1), 1 << 40, 0)], START_MS + 1001).unwrap();
    bench.put(A, sized(1));
    assert_eq!(bench.files(A, "log"), [0, 2, 4, 5, 6, (1 << 40) + 1]);
    let expected = read_all(bench.log(A));
    bench.open();
    assert_eq!((read_all(bench.log(A)), expected.len()), (expected, 8));

    let config = LogConfig { index_interval_bytes: 0, segment_index_bytes: 24, ..LogConfig::default() };
    bench.volume().ensure(B, Arc::new(config));
    (0..5).for_each(|_| drop(bench.put(B, sized(1))));
    assert_eq!(bench.files(B, "log"), [0, 4]);
}

#[test]
fn offsets_and_epochs_never_go_back() {
    let (mut bench, _) = Bench::simulated(1, LogConfig::default());
    bench.volume().append(A, &[stamped(sized(1), 3, 2), stamped(sized(1), 9, 4)], START_MS).unwrap();
    for (offset, epoch) in [(10, 4), (11, 3), (-1, 4), (i64::MAX, 4)] {
        let error = bench.volume().append(A, &[stamped(sized(1), 10, 4), stamped(sized(1), offset, epoch)], START_MS);
        assert!(matches!(error, Err(Error::Refused { .. })), "{offset} {epoch}");
    }
    assert_eq!(bench.log(A).end_offset(), 10);
    // Nothing tells when the first epoch began, so it counts from the start.
    let epochs = [EpochStart { epoch: 2, start_offset: 0 }, EpochStart { epoch: 4, start_offset: 9 }];
    assert_eq!(bench.log(A).epochs(), epochs);
    assert!(matches!(bench.volume().append(id(9), &[sized(1)], START_MS), Err(Error::UnknownLog(_))));
}

#[test]
fn an_empty_log_takes_a_batch_that_begins_below_its_start() {
    for mut bench in Bench::both(LogConfig::default()) {
        bench.volume().reset(A, 100, 0).unwrap();
        assert!(bench.volume().append(A, &[stamped(sequenced(1, 0, 0, 5), 95, 3)], START_MS).is_err());
        let batch = stamped(timed(Default::default(), &[9, 9, 9, 4, 5]), 97, 3);
        bench.volume().append(A, std::slice::from_ref(&batch), START_MS).unwrap();
        for _ in 0..2 {
            let log = bench.log(A);
            assert_eq!((log.start_offset(), log.end_offset(), read_all(log)), (100, 102, vec![batch.clone()]));
            assert_eq!(log.epochs(), [EpochStart { epoch: 3, start_offset: 100 }]);
            assert_eq!(log.reader().max_timestamp(102).unwrap().unwrap().offset, 101);
            bench.open();
        }
    }
}

#[test]
fn a_torn_base_offset_cannot_pass_for_a_smaller_gap() {
    for seed in 0..60 {
        let (mut bench, disk) = Bench::simulated(seed, LogConfig::default());
        // The next header's last offset byte would be the first of a sector.
        let first = bench.put(A, (400..).map(sized).find(|batch| batch.size_bytes() == 505).unwrap());
        bench.sync(&[A]);
        let second = stamped(sized(1), 0x12c, 0);
        bench.volume().append(A, std::slice::from_ref(&second), START_MS).unwrap();
        disk.cut_power();
        bench.open();
        assert!([first, second].starts_with(&read_all(bench.log(A))), "seed {seed}");
    }
}

#[test]
fn a_full_disk_refuses_the_whole_append_for_good() {
    for seed in 0..30 {
        let (mut bench, disk) = Bench::simulated(seed, segments_of(2500));
        let first = bench.put(A, sized(1000));
        bench.sync(&[A]);
        disk.set_capacity(Some(disk.used_bytes() + 2500));
        let batches: Vec<_> = (1..4).map(|offset| stamped(sized(1000), offset, 0)).collect();
        let error = bench.volume().append(A, &batches, START_MS).unwrap_err();
        assert!(error.is_recoverable() && error.is_disk_full() && error.to_string().contains("02.log"), "{error}");
        assert_eq!((bench.files(A, "log"), read_all(bench.log(A))), (vec![0], vec![first.clone()]));
        disk.cut_power();
        bench.open();
        assert_eq!(read_all(bench.log(A)), [first]);
        disk.set_capacity(None);
        bench.volume().append(A, &batches, START_MS).unwrap();
    }
}

#[test]
fn truncation_goes_to_a_batch_boundary_and_takes_epochs_along() {
    for mut bench in Bench::both(segments_of(300)) {
        let batches: Vec<_> =
            (0..6).map(|number| stamped(sequenced(1, 0, number * 3, 3), (number * 3).into(), number)).collect();
        bench.volume().append(A, &batches, START_MS).unwrap();
        bench.commit(A);
        let (kept, cut) =
            [0, 3].map(|from| bench.log(A).reader().slice(from, 18, 1, FirstBatch::Always, Wait::Block)).into();
        bench.volume().truncate(A, 5, START_MS).unwrap();
        let log = bench.log(A);
        assert_eq!((log.end_offset(), log.synced_offset(), log.high_watermark(), log.last_epoch()), (3, 3, 3, Some(0)));
        assert_eq!(bench.files(A, "log"), [0]);

        // Other bytes now lie where the slice pointed.
        bench.put(A, sized(120));
        assert!(cut.unwrap().unwrap().read().is_err());
        assert_eq!(kept.unwrap().unwrap().read().unwrap(), batches[0].to_bytes());
    }
}

#[test]
fn a_reader_follows_a_reset_and_ends_with_a_deletion() {
    for mut bench in Bench::both(LogConfig::default()) {
        bench.put(A, sized(10));
        let reader = bench.log(A).reader();
        bench.volume().reset(A, 50, 0).unwrap();
        let batch = bench.put(A, sized(20));
        let slice = reader.slice(50, 51, 0, FirstBatch::Always, Wait::Never).unwrap().unwrap();

        let config = bench.config.clone();
        bench.volume().delete(A).unwrap();
        bench.volume().ensure(A, config);
        bench.put(A, sized(30));
        assert!(bench.volume().is_deletion_pending(A));
        bench.sync(&[]);
        assert!(!bench.volume().is_deletion_pending(A));
        bench.wait(1000);
        assert_eq!(bench.disk.list(&bench.dir).unwrap(), [A.to_string().as_str(), "catalog", "journal"]);
        assert!(matches!(reader.slice(0, 1, 0, FirstBatch::Always, Wait::Block), Err(ReadError::Deleted)));
        assert_eq!(slice.read().unwrap(), batch.to_bytes());
    }
}

#[test]
fn ten_thousand_unwritten_logs_cost_no_io() {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    let (before, config) = (disk.stats(), bench.config.clone());
    for id in (0..10_000).map(id) {
        bench.volume().ensure(id, config.clone());
        bench.volume().set_high_watermark(id, 0);
        bench.volume().request_sync(id);
    }
    assert!(bench.volume().begin_sync().is_none());
    bench.wait(100_000);
    assert_eq!(disk.stats(), before);
    assert_eq!(disk.list(&bench.dir).unwrap(), ["catalog", "journal"]);
}

#[test]
fn quiet_logs_give_up_their_descriptors_and_write_nothing() {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    bench.options.max_open_segments = 10;
    bench.open();
    let (ids, config): (Vec<_>, _) = ((0..300).map(id).collect(), bench.config.clone());
    for &id in &ids {
        bench.volume().ensure(id, config.clone());
        bench.put(id, sized(10));
        bench.commit(id);
    }
    bench.sync(&ids);
    ids.iter().for_each(|&id| assert_eq!(read_all(bench.log(id)).len(), 1));
    assert_eq!(disk.stats().open_files, 10 + 2);
    (0..3).for_each(|_| drop(bench.wait(31_000)));
    let settled = disk.stats();
    assert_eq!(settled.open_files, 2);
    (0..100).for_each(|_| drop(bench.wait(60_000)));
    assert_eq!(disk.stats(), settled);
}
