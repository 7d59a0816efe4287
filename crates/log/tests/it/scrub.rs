//! The scrub finds what opening does not read, and takes nothing else for damage.

use std::ops::ControlFlow;

use taffrail_log::{Chore, ChoreKind, Disk, LogConfig, LogId, SimDisk};
use taffrail_protocol::batch::BatchBuilder;

use crate::support::*;

const WEEK_MS: i64 = 7 * 24 * 3_600_000;

fn batch_bytes() -> u64 {
    sized(100).size_bytes() as u64
}

fn config() -> LogConfig {
    LogConfig { segment_bytes: 4 * batch_bytes(), segment_ms: i64::MAX, retention_ms: None, ..LogConfig::default() }
}

/// Segments at 0, 4 and 8, a batch a second, after a clean restart.
fn written(config: LogConfig) -> (Bench, SimDisk) {
    let (mut bench, disk) = Bench::simulated(1, config);
    for _ in 0..11 {
        bench.put(A, sized(100));
        bench.now_ms += 1000;
    }
    bench.commit(A);
    bench.close();
    bench.open();
    (bench, disk)
}

fn corrupt(bench: &Bench, disk: &SimDisk, offset: i64, byte: u64) {
    disk.corrupt(&bench.file(A, offset / 4 * 4, "log"), offset as u64 % 4 * batch_bytes() + byte).unwrap();
}

fn damaged_offset(bench: &Bench) -> Option<i64> {
    bench.log(A).damage().map(|damage| damage.offset)
}

fn finish(bench: &mut Bench, chore: Chore) -> Vec<LogId> {
    bench.volume().finish_chore(chore.run(&mut |_| ControlFlow::Continue(()))).unwrap()
}

/// Runs the other chores that come before it.
fn next_scrub(bench: &mut Bench) -> Option<Chore> {
    let now_ms = bench.now_ms;
    loop {
        match bench.volume().next_chore(now_ms)? {
            chore if chore.kind() == ChoreKind::Scrub => return Some(chore),
            chore => drop(finish(bench, chore)),
        }
    }
}

#[test]
fn any_bad_byte_is_found_and_placed_and_the_log_goes_on() {
    for (offset, byte) in [0, 5, 7, 10].into_iter().flat_map(|offset| (0..62).map(move |byte| (offset, byte))) {
        let (mut bench, disk) = written(config());
        corrupt(&bench, &disk, offset, byte);
        assert_eq!((bench.wait(WEEK_MS - 12_000), damaged_offset(&bench)), (vec![], None));
        assert_eq!(bench.wait(1000), [A], "byte {byte} of batch {offset}");
        let damage = bench.log(A).damage().unwrap();
        let place = (bench.file(A, offset / 4 * 4, "log"), offset as u64 % 4 * batch_bytes(), offset);
        assert_eq!((damage.file.clone(), damage.position, damage.offset), place, "byte {byte}");
        assert!(bench.log(A).is_usable());
        bench.put(A, sized(1));
        assert_eq!((bench.sync(&[A]), bench.wait(WEEK_MS)), (vec![A], vec![]));
    }
}

#[test]
fn an_offset_that_leaps_within_its_segment_is_blamed_on_its_own_batch() {
    let (mut bench, disk) = written(config());
    disk.open(&bench.file(A, 4, "log")).unwrap().write_at(batch_bytes() + 7, &[6]).unwrap();
    bench.wait(WEEK_MS);
    assert_eq!(damaged_offset(&bench), Some(5));
}

#[test]
fn a_file_that_is_cut_or_removed_under_a_running_log_is_damage() {
    let (mut bench, disk) = written(config());
    disk.open(&bench.file(A, 4, "log")).unwrap().set_size(2 * batch_bytes() + 70).unwrap();
    assert_eq!((bench.wait(WEEK_MS), damaged_offset(&bench)), (vec![A], Some(6)));
    disk.remove(&bench.file(A, 0, "log")).unwrap();
    assert_eq!((bench.wait(WEEK_MS), damaged_offset(&bench)), (vec![A], Some(0)));
}

#[test]
fn after_a_crash_it_begins_at_once_with_the_newest_segment() {
    let (mut bench, disk) = written(config());
    [1, 5, 9].into_iter().for_each(|offset| corrupt(&bench, &disk, offset, 100));
    assert_eq!(bench.open().damaged, []);
    for offset in [9, 5, 1] {
        let chore = next_scrub(&mut bench).unwrap();
        assert_eq!((finish(&mut bench, chore), damaged_offset(&bench)), (vec![A], Some(offset)));
    }
    assert!(next_scrub(&mut bench).is_none());
}

#[test]
fn it_comes_round_on_a_broker_that_restarts_after_every_step() {
    for is_clean in [true, false] {
        let (mut bench, disk) = written(config());
        corrupt(&bench, &disk, 1, 100);
        for _ in 0..9 {
            bench.now_ms += WEEK_MS / 7;
            if let Some(chore) = next_scrub(&mut bench) {
                finish(&mut bench, chore);
            }
            if is_clean {
                bench.close();
            } else {
                bench.now_ms += 5000;
                drop(next_scrub(&mut bench));
            }
            bench.open();
        }
        assert_eq!(damaged_offset(&bench), Some(1), "clean: {is_clean}");
    }
}

#[test]
fn a_restart_remembers_damage_unless_it_has_been_mended() {
    let (mut bench, disk) = written(config());
    corrupt(&bench, &disk, 6, 100);
    bench.volume().suspect(A, 5);
    assert_eq!(bench.wait(1000), [A]);
    bench.wait(1000);
    disk.cut_power();
    bench.open();
    assert_eq!((damaged_offset(&bench), bench.log(A).is_usable()), (Some(6), true));
    bench.close();
    bench.open();
    assert_eq!(damaged_offset(&bench), Some(6));
    bench.close();
    corrupt(&bench, &disk, 6, 100);
    bench.open();
    assert_eq!(damaged_offset(&bench), None);
}

#[test]
fn a_suspect_is_checked_once_however_often_it_is_named() {
    let (mut bench, disk) = written(config());
    bench.wait(1000);
    let before = disk.stats().read_bytes;
    for offset in (4..8).chain(99..101).cycle().take(100) {
        bench.volume().suspect(A, offset);
        bench.wait(10);
    }
    assert_eq!(disk.stats().read_bytes - before, 4 * batch_bytes());
}

#[test]
fn damage_clears_with_its_batch_and_shows_the_next() {
    let (mut bench, disk) = written(config());
    [1, 3, 5].into_iter().for_each(|offset| corrupt(&bench, &disk, offset, 100));
    // The magic byte, so that the header cannot be read.
    corrupt(&bench, &disk, 10, 16);
    bench.wait(WEEK_MS);
    for (start_offset, expected) in [(1, 1), (2, 3), (4, 5)] {
        bench.volume().advance_start(A, start_offset);
        bench.wait(1000);
        assert_eq!(damaged_offset(&bench), Some(expected));
    }
    bench.volume().ensure(A, LogConfig { retention_bytes: Some(3 * batch_bytes()), ..config() }.into());
    assert_eq!((bench.wait(1000), damaged_offset(&bench)), (vec![A], Some(10)));
    bench.volume().truncate(A, 10, START_MS).unwrap();
    assert_eq!((damaged_offset(&bench), bench.wait(WEEK_MS), read_all(bench.log(A)).len()), (None, vec![], 2));
}

#[test]
fn a_truncation_that_leaves_the_bad_batch_leaves_the_damage() {
    let (mut bench, disk) = written(config());
    corrupt(&bench, &disk, 5, 100);
    bench.wait(WEEK_MS);
    bench.volume().truncate(A, 6, START_MS).unwrap();
    assert_eq!(damaged_offset(&bench), Some(5));
}

#[test]
fn what_compaction_meets_is_damage_and_ends_compaction() {
    for byte in [7, 70] {
        let config = LogConfig { compact: true, segment_bytes: 300, ..config() };
        let (mut bench, disk) = Bench::simulated(1, config);
        let mut builder = BatchBuilder::default();
        builder.push(START_MS, Some(b"key"), Some(b"value"), &[]);
        let batch = builder.build();
        (0..9).for_each(|_| drop(bench.put(A, batch.clone())));
        bench.commit(A);
        let path = bench.file(A, 0, "log");
        disk.corrupt(&path, batch.size_bytes() as u64 + byte).unwrap();
        let bytes = bench.contents(&path);
        assert_eq!((bench.wait(1000), damaged_offset(&bench)), (vec![A], Some(1)));
        let reads = disk.stats().reads;
        assert_eq!((bench.wait(100_000), disk.stats().reads), (vec![], reads));
        assert!(bench.contents(&path) == bytes);
    }
}

#[test]
fn steps_are_small_and_paced_and_a_cancelled_one_goes_on_where_it_was() {
    let mut bench = Bench::real(LogConfig::default());
    (0..60).for_each(|_| drop(bench.put(A, sized(100_000))));
    bench.volume().suspect(A, 0);
    let mut steps = Vec::new();
    while let Some(chore) = next_scrub(&mut bench) {
        let (mut step_bytes, is_cancelled) = (0, steps.is_empty());
        let outcome = chore.run(&mut |bytes| {
            assert!(bytes < 200_000);
            step_bytes += bytes as u64;
            if is_cancelled { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        assert_eq!(bench.volume().finish_chore(outcome).unwrap(), []);
        steps.push(step_bytes / sized(100_000).size_bytes() as u64);
    }
    assert_eq!(steps, [1, 42, 17]);
}

#[test]
fn a_log_that_changes_under_a_step_is_not_damaged() {
    type Change = fn(&mut Bench);
    let changes: [Change; 4] = [
        |bench| bench.volume().truncate(A, 2, START_MS).unwrap(),
        |bench| bench.volume().reset(A, 0, 0).unwrap(),
        |bench| bench.volume().set_aside(A, START_MS).unwrap(),
        |bench| bench.volume().advance_start(A, 9),
    ];
    for (change, is_before_it_runs) in changes.into_iter().flat_map(|change| [(change, true), (change, false)]) {
        let (mut bench, _) = Bench::simulated(1, LogConfig::default());
        (0..9).for_each(|_| drop(bench.put(A, sized(100_000))));
        bench.volume().suspect(A, 0);
        let chore = next_scrub(&mut bench).unwrap();
        let mut change = Some(change);
        let mut change_once = || {
            if let Some(change) = change.take() {
                change(&mut bench);
                (0..9).for_each(|_| drop(bench.put(A, sized(77_777))));
                bench.wait(1000);
            }
            ControlFlow::Continue(())
        };
        if is_before_it_runs {
            let _ = change_once();
        }
        let outcome = chore.run(&mut |_| change_once());
        assert_eq!(bench.volume().finish_chore(outcome).unwrap(), []);
        assert_eq!((bench.wait(1000), damaged_offset(&bench)), (vec![], None));
    }
}
