//! Group commit: what a round costs, and what it promises.

use std::ops::ControlFlow;

use taffrail_log::{ChoreKind, Error, LogConfig, LogId, SimDisk};

use crate::support::*;

/// Logs whose directories and first segments are durable already.
fn established(count: i32) -> (Bench, SimDisk, Vec<LogId>) {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    let (ids, config): (Vec<_>, _) = ((0..count).map(id).collect(), bench.config.clone());
    for &id in &ids {
        bench.volume().ensure(id, config.clone());
        bench.put(id, sized(10));
    }
    assert_eq!(bench.sync(&ids), ids);
    (bench, disk, ids)
}

#[test]
fn small_writes_to_many_logs_take_one_write_and_one_sync() {
    let (mut bench, disk, ids) = established(100);
    ids.iter().for_each(|&id| drop(bench.put(id, sized(200))));
    let before = disk.stats();
    assert_eq!(bench.sync(&ids), ids);
    assert_eq!((disk.stats().writes - before.writes, disk.stats().syncs - before.syncs), (1, 1));
    disk.cut_power();
    bench.open();
    ids.iter().for_each(|&id| assert_eq!(read_all(bench.log(id)).len(), 2));
}

#[test]
fn a_large_write_syncs_its_own_segment_and_is_not_copied() {
    let (mut bench, disk, _) = established(1);
    bench.put(A, sized(100_000));
    let before = disk.stats();
    assert_eq!(bench.sync(&[A]), [A]);
    let after = disk.stats();
    assert_eq!(
        (after.syncs - before.syncs, after.written_bytes - before.written_bytes, after.reads),
        (2, 4096, before.reads)
    );
}

#[test]
fn a_round_covers_what_was_there_when_it_began() {
    let (mut bench, _, _) = established(2);
    bench.put(A, sized(10));
    bench.put(B, sized(10));
    bench.volume().request_sync(A);
    let job = bench.volume().begin_sync().unwrap();
    bench.put(A, sized(10));
    bench.volume().request_sync(A);
    assert!(bench.volume().begin_sync().is_none());
    let outcome = job.run();
    assert_eq!(bench.log(A).synced_offset(), 1);
    assert_eq!(bench.volume().finish_sync(outcome).unwrap(), [A]);
    assert_eq!((bench.log(A).synced_offset(), bench.log(B).synced_offset()), (2, 1));
    assert_eq!((bench.sync(&[]), bench.log(A).synced_offset()), (vec![A], 3));
}

#[test]
fn a_sync_is_announced_even_if_a_checkpoint_did_the_work_or_the_offset_comes_twice() {
    let (mut bench, _, _) = established(1);
    bench.put(A, sized(10));
    bench.wait(60_000);
    assert_eq!((bench.log(A).synced_offset(), bench.sync(&[A])), (2, vec![A]));
    bench.volume().truncate(A, 1, START_MS).unwrap();
    bench.put(A, sized(20));
    assert_eq!((bench.sync(&[A]), bench.log(A).synced_offset()), (vec![A], 2));
}

#[test]
fn rounds_go_on_while_a_checkpoint_is_late() {
    let (mut bench, disk, _) = established(1);
    let mut held = None;
    for _ in 0..200 {
        bench.put(A, sized(3000));
        assert_eq!(bench.sync(&[A]), [A]);
        held = held.or_else(|| bench.volume().next_chore(START_MS));
    }
    let held = held.unwrap();
    assert_eq!(held.kind(), ChoreKind::Checkpoint);
    bench.volume().finish_chore(held.run(&mut |_| ControlFlow::Continue(()))).unwrap();
    for _ in 0..200 {
        bench.wait(0);
        bench.put(A, sized(3000));
        let before = disk.stats();
        bench.sync(&[A]);
        assert_eq!(disk.stats().read_bytes - before.read_bytes, sized(3000).size_bytes() as u64, "by the journal");
    }
    disk.cut_power();
    bench.open();
    assert_eq!(read_all(bench.log(A)).len(), 401);
}

#[test]
fn a_failed_sync_poisons_the_volume_and_is_not_believed_after_a_restart() {
    let (mut bench, disk, _) = established(1);
    bench.put(A, sized(100_000));
    disk.fail_sync_after(0);
    bench.volume().request_sync(A);
    let outcome = bench.volume().begin_sync().unwrap().run();
    assert!(!bench.volume().finish_sync(outcome).unwrap_err().is_recoverable());
    assert_eq!(bench.log(A).synced_offset(), 1);
    bench.volume().request_sync(A);
    assert!(bench.volume().begin_sync().is_none());
    assert!(matches!(bench.volume().append(B, &[sized(1)], START_MS), Err(Error::Poisoned(_))));

    disk.crash_process();
    bench.open();
    assert_eq!(bench.log(A).synced_offset(), 2);
    disk.cut_power();
    assert_eq!((bench.open().damaged, read_all(bench.log(A)).len()), (vec![], 2));
}

#[test]
fn a_log_that_never_asks_is_synced_after_a_roll() {
    let (mut bench, _) = Bench::simulated(1, LogConfig { segment_bytes: 1500, ..LogConfig::default() });
    bench.put(A, sized(1000));
    bench.wait(0);
    bench.put(A, sized(10));
    bench.wait(1000);
    assert_eq!(bench.log(A).synced_offset(), 1);
    bench.put(A, sized(1000));
    bench.wait(1000);
    assert_eq!(bench.log(A).synced_offset(), 3);
}

#[test]
fn a_new_start_is_durable_after_one_round() {
    let (mut bench, disk, _) = established(1);
    (0..3).for_each(|_| drop(bench.put(A, sized(10))));
    bench.volume().advance_start(A, 3);
    assert_eq!((bench.log(A).start_offset(), bench.log(A).durable_start_offset()), (3, 0));
    assert_eq!((bench.sync(&[]), bench.log(A).durable_start_offset()), (vec![A], 3));
    disk.cut_power();
    bench.open();
    assert_eq!((bench.log(A).start_offset(), bench.log(A).high_watermark(), bench.log(A).end_offset()), (3, 3, 4));
}
