//! Retention by time and by size.

use std::ops::ControlFlow;
use std::sync::Arc;

use taffrail_log::{EpochStart, LogConfig, Volume};
use taffrail_protocol::batch::Compression;

use crate::support::*;

fn config() -> LogConfig {
    LogConfig { segment_bytes: 100, retention_ms: Some(100_000), ..LogConfig::default() }
}

#[test]
fn old_segments_go_but_only_from_below_the_high_watermark() {
    for mut bench in Bench::both(config()) {
        bench.now_ms -= 300_000;
        for age_ms in [300_000, 200_000, 150_000, 50_000, 400_000] {
            bench.now_ms = START_MS - age_ms.min(START_MS - bench.now_ms);
            bench.put(A, timed(Compression::None, &[START_MS - age_ms]));
        }
        bench.now_ms = START_MS;
        assert_eq!(bench.wait(0), []);
        bench.volume().set_high_watermark(A, 2);
        assert_eq!((bench.wait(1000), bench.log(A).durable_start_offset()), (vec![A], 2));
        bench.commit(A);
        bench.wait(1000);
        for extension in ["log", "index", "timeindex"] {
            assert_eq!(bench.files(A, extension), [3, 4]);
        }
    }
}

#[test]
fn a_log_gone_quiet_expires_whole_and_keeps_its_offsets() {
    let (mut bench, disk) = Bench::simulated(1, config());
    // With no timestamp, the time of the append counts.
    bench.volume().append(A, &[stamped(timed(Compression::None, &[-1, -1]), 0, 3)], START_MS).unwrap();
    bench.commit(A);
    (0..100).for_each(|_| assert_eq!(bench.wait(1000), []));
    assert_eq!((bench.wait(1000), bench.files(A, "log")), (vec![A], vec![]));
    disk.cut_power();
    bench.open();
    let log = bench.log(A);
    assert_eq!((log.start_offset(), log.end_offset(), log.size_bytes()), (2, 2, 0));
    assert_eq!(log.epochs(), [EpochStart { epoch: 3, start_offset: 2 }]);
    assert_eq!(bench.put(A, sized(1)).header.base_offset(), 2);
}

#[test]
fn the_size_limit_never_takes_a_log_below_it_and_takes_effect_live() {
    let (mut bench, _) = Bench::simulated(1, config());
    let batch_bytes = sized(10).size_bytes() as u64;
    (0..10).for_each(|_| drop(bench.put(A, sized(10))));
    bench.commit(A);
    (0..2).for_each(|_| assert_eq!(bench.wait(31_000), []));
    let limited = LogConfig { retention_bytes: Some(3 * batch_bytes + 1), ..config() };
    bench.volume().ensure(A, Arc::new(LogConfig { delete: false, ..limited.clone() }));
    assert_eq!(bench.wait(1000), []);
    bench.volume().ensure(A, Arc::new(limited));
    assert_eq!((bench.wait(1000), bench.log(A).reader().size_bytes()), (vec![A], 4 * batch_bytes));
}

#[test]
fn a_log_whose_settings_are_not_known_yet_loses_nothing() {
    let (mut bench, _) = Bench::simulated(1, config());
    bench.put(A, sized(10));
    bench.commit(A);
    bench.close();
    let (mut volume, _) = Volume::open(bench.disk.clone(), &bench.dir, START_MS).unwrap();
    while let Some(chore) = volume.next_chore(2 * START_MS) {
        assert_eq!(volume.finish_chore(chore.run(&mut |_| ControlFlow::Continue(()))).unwrap(), []);
    }
    assert_eq!(read_all(volume.log(A).unwrap()).len(), 1);
}

#[test]
fn records_with_old_timestamps_stay_for_five_minutes() {
    let (mut bench, _) = Bench::simulated(1, LogConfig::default());
    bench.put(A, timed(Compression::None, &[1000]));
    bench.commit(A);
    assert_eq!((bench.wait(300_000), bench.wait(1000)), (vec![], vec![A]));
}

#[test]
fn a_full_disk_can_still_be_opened_and_freed() {
    let (mut bench, disk) = Bench::simulated(1, config());
    for id in [A, B] {
        (0..5)
            .for_each(|sequence| drop([sized(10_000), sequenced(1, 0, sequence, 1)].map(|batch| bench.put(id, batch))));
        bench.commit(id);
    }
    let full_bytes = disk.used_bytes();
    disk.set_capacity(Some(full_bytes));
    assert_eq!(bench.sync(&[A, B]), [A, B]);
    disk.cut_power();
    bench.open();
    bench.volume().advance_start(A, 10);
    bench.volume().delete(B).unwrap();
    bench.wait(1000);
    assert!(disk.used_bytes() < full_bytes - 100_000);
    bench.put(A, sized(10_000));
}
