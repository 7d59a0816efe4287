//! Synced data that has gone bad is reported, and never taken for a torn tail.

use std::path::Path;

use taffrail_log::{Disk, Error, FirstBatch, LogConfig, ReadError, SimDisk, Wait};

use crate::support::*;

/// Three batches in each of two logs, a round for each.
fn written(value_bytes: usize) -> (Bench, SimDisk) {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    for _ in 0..3 {
        bench.put(A, sized(value_bytes));
        bench.put(B, sized(value_bytes));
        bench.sync(&[A, B]);
    }
    disk.crash_process();
    (bench, disk)
}

#[test]
fn a_bad_batch_below_the_synced_offset_is_damage() {
    let batch_bytes = sized(70_000).size_bytes() as u64;
    // The base offset, the length, the epoch, the magic byte, the checksum and a value; in the middle and in the last.
    for (number, byte) in [(1, 0), (1, 7), (2, 7), (1, 8), (1, 10), (1, 12), (1, 16), (1, 18), (1, 5000), (2, 5000)] {
        let (mut bench, disk) = written(70_000);
        let (path, position) = (bench.file(A, 0, "log"), number * batch_bytes);
        disk.corrupt(&path, position + byte).unwrap();
        let bytes = bench.contents(&path);
        for _ in 0..2 {
            let recovery = bench.open();
            let [damage] = recovery.damaged.as_slice() else { panic!("byte {byte}: {recovery:?}") };
            assert_eq!((damage.id, &damage.file, damage.position, damage.offset), (A, &path, position, number as i64));
            assert!(damage.to_string().contains(&format!("offset {number}, byte {position} of {}", path.display())));
            assert_eq!((bench.log(A).damage(), recovery.shutdown_token), (Some(damage), None));
            assert!(matches!(bench.volume().append(A, &[sized(1)], START_MS), Err(Error::Damaged(_))));
            assert!(matches!(bench.volume().truncate(A, 0, START_MS), Err(Error::Damaged(_))));
            let read = bench.log(A).reader().slice(0, 1, 0, FirstBatch::Always, Wait::Block);
            assert!(matches!(read, Err(ReadError::Damaged(_))));
            assert_eq!(read_all(bench.log(B)).len(), 3);
            bench.wait(1 << 40);
            bench.close();
            assert!(bench.contents(&path) == bytes);
        }
    }
}

#[test]
fn damage_to_the_last_synced_batch_is_no_torn_tail_after_a_power_cut_even_if_the_journal_was_full() {
    // The journal has room for 62 rounds, and no checkpoint runs.
    for (seed, rounds) in (0..8).flat_map(|seed| [(seed, 3), (seed, 70)]) {
        let (mut bench, disk) = Bench::simulated(seed, LogConfig::default());
        for _ in 0..rounds {
            bench.put(A, sized(70_000));
            bench.sync(&[A]);
        }
        disk.cut_power();
        disk.corrupt(&bench.file(A, 0, "log"), bench.log(A).size_bytes() - 100).unwrap();
        let found: Vec<_> = bench.open().damaged.iter().map(|damage| damage.offset).collect();
        assert_eq!(found, [rounds - 1], "seed {seed}");
    }
}

#[test]
fn a_read_never_passes_over_a_batch_whose_offsets_are_damaged() {
    // The sign of the base offset and of the last offset's delta, and a base offset that is too low.
    for (byte, value) in [(0, 0xff), (23, 0xff), (7, 0)] {
        let (mut bench, disk) = written(10);
        bench.open();
        bench.close();
        let position = sized(10).size_bytes() as u64;
        disk.open(&bench.file(A, 0, "log")).unwrap().write_at(position + byte, &[value]).unwrap();
        bench.open();
        let read = bench.log(A).reader().slice(1, 3, 1 << 20, FirstBatch::Always, Wait::Block);
        assert!(matches!(&read, Err(ReadError::Damaged(damage)) if damage.position == position), "{byte}: {read:?}");
        let before = bench.log(A).reader().slice(0, 1, 1 << 20, FirstBatch::Always, Wait::Block);
        assert_eq!(before.unwrap().map(|slice| slice.next_offset), Some(1));
    }
}

#[test]
fn a_wrong_offset_that_happens_to_reach_the_synced_offset_is_damage() {
    let (mut bench, disk) = written(70_000);
    disk.open(&bench.file(A, 0, "log")).unwrap().write_at(sized(70_000).size_bytes() as u64 + 7, &[2]).unwrap();
    assert_eq!(bench.open().damaged[0].offset, 1);
}

#[test]
fn a_reset_repairs_a_damaged_log() {
    let (mut bench, disk) = written(70_000);
    disk.corrupt(&bench.file(A, 0, "log"), 100).unwrap();
    assert_eq!(bench.open().damaged.len(), 1);
    bench.volume().reset(A, 0, 0).unwrap();
    let batch = bench.put(A, sized(5));
    bench.close();
    assert_eq!((bench.open().shutdown_token, read_all(bench.log(A))), (Some(TOKEN), vec![batch]));
}

#[test]
fn a_missing_segment_is_damage() {
    for is_clean in [true, false] {
        let (mut bench, disk) = Bench::simulated(1, LogConfig { segment_bytes: 100, ..LogConfig::default() });
        (0..3).for_each(|_| drop(bench.put(A, sized(10))));
        bench.sync(&[A]);
        if is_clean {
            bench.close();
        }
        disk.remove(&bench.file(A, 1, "log")).unwrap();
        assert_eq!((bench.open().damaged[0].offset, bench.files(A, "log")), (1, vec![0, 2]));
    }
}

#[test]
fn a_bad_copy_in_the_journal_harms_only_a_log_that_needs_it() {
    for has_segment_lost_it in [false, true] {
        let (mut bench, disk) = written(1000);
        disk.corrupt(&bench.dir.join("journal"), 500).unwrap();
        if has_segment_lost_it {
            disk.open(&bench.file(A, 0, "log")).unwrap().set_size(sized(1000).size_bytes() as u64).unwrap();
        }
        let damaged: Vec<_> = bench.open().damaged.iter().map(|damage| damage.id).collect();
        assert_eq!(damaged, if has_segment_lost_it { vec![A] } else { vec![] });
        assert_eq!(read_all(bench.log(B)).len(), 3);
    }
}

#[test]
fn damage_to_the_volumes_own_files_stops_every_log_until_it_is_salvaged() {
    type Harm = fn(&SimDisk, &Path);
    let harms: [(&str, Harm); 5] = [
        ("journal", |disk, path| disk.corrupt(path, 20).unwrap()),
        ("journal", |disk, path| disk.remove(path).unwrap()),
        ("catalog", |disk, path| disk.corrupt(path, 10).unwrap()),
        ("catalog", |disk, path| disk.corrupt(path, 512 + 45).unwrap()),
        // The last frame, which only its seal tells from a torn one.
        ("catalog", |disk, path| disk.corrupt(path, 3 * 512 + 45).unwrap()),
    ];
    for (name, harm) in harms {
        let (mut bench, disk) = written(1000);
        harm(&disk, &bench.dir.join(name));
        for _ in 0..2 {
            let files: Vec<_> = bench.open().damaged.into_iter().map(|damage| damage.file).collect();
            assert_eq!(files, [bench.dir.join(name), bench.dir.join(name)]);
        }
        [A, B].into_iter().for_each(|id| bench.volume().salvage(id, START_MS).unwrap());
        assert_eq!((bench.open().damaged, read_all(bench.log(A)).len()), (vec![], 3));
    }
}

#[test]
fn without_a_catalog_every_byte_is_checked_and_none_is_cut() {
    let (mut bench, disk) = written(1000);
    let path = bench.file(A, 0, "log");
    disk.corrupt(&path, 1500).unwrap();
    disk.remove(&bench.dir.join("catalog")).unwrap();
    let damage = bench.open().damaged.remove(0);
    assert_eq!((damage.offset, disk.size_bytes(&path).unwrap()), (1, 3 * damage.position));
    bench.volume().salvage(A, START_MS).unwrap();
    assert_eq!((bench.open().damaged, bench.log(A).end_offset()), (vec![], 1));
}

#[test]
fn no_corrupt_byte_makes_anything_panic() {
    let config = LogConfig { segment_bytes: 600, index_interval_bytes: 100, compact: true, ..LogConfig::default() };
    for seed in 0..400 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut bench, disk) = Bench::simulated(seed, config.clone());
        for sequence in 0..20 {
            bench.put(A, sequenced(1, 0, sequence * 2, 2));
            bench.sync(&[A]);
            if sequence == 14 {
                bench.wait(1000);
            }
        }
        let dir = bench.dir.join(A.to_string());
        for _ in 0..3 {
            let path = dir.join(rng.choice(disk.list(&dir).unwrap()).unwrap());
            drop(disk.corrupt(&path, rng.u64(..=disk.size_bytes(&path).unwrap())));
        }
        bench.open();
        let reader = bench.log(A).reader();
        for offset in 0..42 {
            drop(
                reader
                    .slice(offset, 40, rng.usize(..700), FirstBatch::Always, Wait::Block)
                    .map(|slice| slice.map(|slice| slice.read())),
            );
            drop((reader.offset_for_time(offset, 40), reader.max_timestamp(offset)));
        }
        let truncated = bench.volume().truncate(A, rng.i64(0..40), START_MS);
        assert!(matches!(truncated, Ok(()) | Err(Error::Damaged(_))), "seed {seed}: {truncated:?}");
        bench.commit(A);
        bench.wait(1000);
        bench.volume().salvage(A, START_MS).unwrap();
        bench.volume().set_scrub_interval_ms(0);
        bench.wait(1000);
        assert_eq!(bench.log(A).damage(), None, "seed {seed}");
        bench.put(B, sized(1));
        assert_eq!(bench.sync(&[B]), [B]);
    }
}
