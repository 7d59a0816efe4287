//! Clean shutdowns, torn tails, and what the journal must not bring back.

use std::fs;

use taffrail_log::{Disk, LogConfig, Volume};

use crate::support::*;

#[test]
fn a_clean_open_reads_no_segment_and_returns_the_token_once() {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    (0..100).for_each(|sequence| drop(bench.put(A, sequenced(1, 0, sequence, 1))));
    bench.volume().set_high_watermark(A, 60);
    bench.close();
    disk.cut_power();
    let before = disk.stats();
    assert_eq!(bench.open().shutdown_token, Some(TOKEN));
    assert_eq!(disk.stats().reads - before.reads, 1, "the catalog");
    assert_eq!((bench.log(A).high_watermark(), bench.log(A).producers()[0].last_sequence), (60, 99));
    disk.cut_power();
    assert_eq!((bench.open().shutdown_token, read_all(bench.log(A)).len()), (None, 100));
}

#[test]
fn any_change_after_a_clean_shutdown_voids_the_token() {
    type Change = fn(&Bench);
    fn add(bench: &Bench, bytes: &[u8]) {
        let path = bench.file(A, 0, "log");
        fs::write(&path, [&bench.contents(&path), bytes].concat()).unwrap();
    }
    let changes: [(Change, _); 5] = [
        (|bench| add(bench, b"junk"), 0),
        (|bench| add(bench, &stamped(sized(5), 1, 0).to_bytes()), 0),
        (|bench| fs::remove_dir_all(bench.dir.join(A.to_string())).unwrap(), 1),
        (|bench| fs::write(bench.file(A, 0, "log"), b"").unwrap(), 1),
        (|bench| fs::create_dir(bench.dir.join(B.to_string())).unwrap(), 0),
    ];
    for (change, damaged) in changes {
        let mut bench = Bench::real(LogConfig::default());
        bench.put(A, sized(10));
        bench.close();
        change(&bench);
        let recovery = bench.open();
        assert_eq!((recovery.shutdown_token, recovery.damaged.len()), (None, damaged));
    }
}

#[test]
fn a_job_that_outlives_a_clean_shutdown_changes_nothing() {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    bench.put(A, sized(10));
    bench.volume().request_sync(A);
    let (round, chore) = (bench.volume().begin_sync().unwrap(), bench.volume().next_chore(START_MS).unwrap());
    bench.put(A, sized(10));
    bench.close();
    let before = disk.stats().steps;
    drop((round.run(), chore.run(&mut |_| std::ops::ControlFlow::Continue(()))));
    assert_eq!(disk.stats().steps, before);
    assert_eq!((bench.open().shutdown_token, bench.log(A).end_offset()), (Some(TOKEN), 2));
}

#[test]
fn a_tail_torn_at_any_byte_is_cut_to_whole_batches() {
    let batch_bytes = sized(10).size_bytes() as u64;
    for lost_bytes in 1..=2 * batch_bytes {
        let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
        bench.put(A, sized(10));
        bench.sync(&[A]);
        bench.put(A, sized(10));
        bench.volume().append(A, &[stamped(sized(10), 2, 7)], START_MS).unwrap();
        bench.commit(A);
        let path = bench.file(A, 0, "log");
        disk.open(&path).unwrap().set_size(3 * batch_bytes - lost_bytes).unwrap();
        assert_eq!(bench.open().damaged, []);
        let whole = 3 - lost_bytes.div_ceil(batch_bytes);
        assert_eq!((bench.log(A).end_offset(), bench.log(A).last_epoch()), (whole as i64, Some(0)));
        assert_eq!(disk.size_bytes(&path).unwrap(), whole * batch_bytes);
    }
}

#[test]
fn the_journal_restores_what_a_real_segment_lost() {
    let mut bench = Bench::real(LogConfig::default());
    let mut batches = Vec::new();
    for size_bytes in 0..20 {
        batches.push(bench.put(A, sized(size_bytes * 100)));
        bench.sync(&[A]);
    }
    // Only the first round synced the segment itself.
    fs::write(bench.file(A, 0, "log"), batches[0].to_bytes()).unwrap();
    assert_eq!((bench.open().damaged, read_all(bench.log(A))), (vec![], batches));
}

#[test]
fn the_journal_brings_back_nothing_that_was_truncated_reset_or_deleted() {
    for seed in 0..30 {
        let (mut bench, disk) = Bench::simulated(seed, LogConfig::default());
        for _ in 0..4 {
            bench.put(A, sized(10));
            bench.sync(&[A]);
        }
        bench.put(A, sized(10));
        bench.volume().request_sync(A);
        let late = bench.volume().begin_sync().unwrap();
        match seed % 3 {
            0 => bench.volume().truncate(A, 0, START_MS).unwrap(),
            1 => bench.volume().reset(A, 0, 0).unwrap(),
            _ => bench.volume().delete(A).unwrap(),
        }
        bench.volume().finish_sync(late.run()).unwrap();
        bench.volume().ensure(A, Default::default());
        assert_eq!(bench.log(A).synced_offset(), 0);
        let batch = bench.put(A, sized(10));
        bench.sync(&[A]);
        disk.cut_power();
        assert_eq!((bench.open().damaged, read_all(bench.log(A))), (vec![], vec![batch]));
    }
}

#[test]
fn what_a_process_crash_left_in_the_page_cache_is_durable_once_reported() {
    for seed in 0..20 {
        let (mut bench, disk) = Bench::simulated(seed, LogConfig { segment_bytes: 1000, ..LogConfig::default() });
        let batches: Vec<_> = (0..10).map(|_| bench.put(A, sized(300))).collect();
        disk.crash_process();
        bench.open();
        assert_eq!(bench.log(A).synced_offset(), 10);
        disk.cut_power();
        assert_eq!((bench.open().damaged, read_all(bench.log(A))), (vec![], batches));
    }
}

#[test]
fn a_truncation_that_a_process_crash_cut_short_stays_as_it_was_recovered() {
    for (seed, steps) in (0..12).flat_map(|seed| (0..12).map(move |steps| (seed, steps))) {
        let (mut bench, disk) = Bench::simulated(seed, LogConfig::default());
        (0..5).for_each(|_| drop(bench.put(A, sized(300))));
        bench.sync(&[A]);
        disk.halt_after(steps);
        drop(bench.volume().truncate(A, 2, START_MS));
        disk.crash_process();
        bench.open();
        let recovered = read_all(bench.log(A));
        disk.cut_power();
        bench.open();
        assert_eq!(read_all(bench.log(A)), recovered, "seed {seed}, {steps} steps");
    }
}

#[test]
fn the_high_watermark_is_stored_within_seconds_and_never_passes_the_end() {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    bench.put(A, sized(10));
    bench.wait(0);
    bench.put(A, sized(10));
    bench.commit(A);
    bench.wait(5000);
    disk.crash_process();
    disk.open(&bench.file(A, 0, "log")).unwrap().set_size(sized(10).size_bytes() as u64).unwrap();
    bench.open();
    assert_eq!((bench.log(A).high_watermark(), bench.log(A).end_offset()), (1, 1));
}

#[test]
fn the_catalog_does_not_grow_with_its_history() {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    for _ in 0..500 {
        bench.put(A, sized(10));
        bench.commit(A);
        bench.wait(31_000);
    }
    assert!(disk.size_bytes(&bench.dir.join("catalog")).unwrap() < 50_000);
    disk.cut_power();
    assert_eq!((bench.open().damaged, bench.log(A).high_watermark()), (vec![], 500));
}

#[test]
fn a_commit_whose_sync_failed_does_not_turn_into_damage_during_recovery() {
    for (seed, steps) in (0..40).flat_map(|seed| (0..8).map(move |steps| (seed, steps))) {
        let (mut bench, disk) = Bench::simulated(seed, LogConfig::default());
        (0..3).for_each(|_| drop(bench.put(A, sized(10))));
        bench.sync(&[A]);
        disk.fail_sync_after(0);
        assert!(bench.volume().truncate(A, 1, START_MS).unwrap_err().to_string().contains("catalog"));
        disk.crash_process();
        disk.halt_after(steps);
        drop(Volume::open(bench.disk.clone(), &bench.dir, START_MS));
        disk.cut_power();
        assert_eq!(bench.open().damaged, [], "seed {seed}, {steps} steps");
    }
}

#[test]
fn a_roomy_disk_gets_a_larger_journal_of_which_recovery_reads_only_what_may_be_in_use() {
    const LEAST_BYTES: u64 = 256 << 10;
    for (free_laps, laps) in [(16, 1), (64, 2), (1000, 4)] {
        let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
        (bench.dir, bench.options.journal_growth) = ("/data/other".into(), 4);
        disk.set_capacity(Some(disk.used_bytes() + free_laps * LEAST_BYTES));
        bench.open();
        assert_eq!(disk.size_bytes(&bench.dir.join("journal")).unwrap(), laps * LEAST_BYTES);

        for rounds in [2, laps * LEAST_BYTES / 4096 - 4] {
            let end_offset = bench.log(A).end_offset() + rounds as i64;
            for _ in 0..rounds {
                bench.put(A, sized(10));
                bench.sync(&[A]);
            }
            disk.cut_power();
            let before = disk.stats().read_bytes;
            assert_eq!((bench.open().damaged, bench.log(A).end_offset()), (vec![], end_offset));
            assert!(rounds > 2 || disk.stats().read_bytes - before < LEAST_BYTES * 3 / 2);
        }
    }
}
