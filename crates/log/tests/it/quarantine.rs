//! Damage lasts until the log is set aside or salvaged, and neither loses a byte.

use std::path::Path;
use std::sync::Arc;

use taffrail_log::{Disk, LogConfig, SimDisk, Volume};
use taffrail_protocol::batch::Batch;

use crate::support::*;

/// Segments at 0, 3 and 6, from one producer.
fn written(seed: u64) -> (Bench, SimDisk, Vec<Batch>) {
    let config = LogConfig { segment_bytes: 3 * batch_bytes(), retention_ms: None, ..LogConfig::default() };
    let (mut bench, disk) = Bench::simulated(seed, config);
    let batches = (0..8).map(|sequence| bench.put(A, sequenced(1, 0, sequence, 1))).collect();
    bench.sync(&[A]);
    (bench, disk, batches)
}

fn batch_bytes() -> u64 {
    sequenced(1, 0, 0, 1).size_bytes() as u64
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Finder {
    Open,
    Scrub,
}

/// The batch at offset 4 has gone bad.
fn damaged(seed: u64, finder: Finder) -> (Bench, SimDisk, Vec<Batch>) {
    let (mut bench, disk, batches) = written(seed);
    disk.corrupt(&bench.file(A, 3, "log"), batch_bytes() + 16).unwrap();
    if finder == Finder::Open {
        bench.open();
    }
    bench.volume().suspect(A, 4);
    bench.wait(1000);
    bench.wait(1000);
    assert_eq!((bench.log(A).damage().unwrap().offset, bench.log(A).is_usable()), (4, finder == Finder::Scrub));
    (bench, disk, batches)
}

/// The records in each directory whose name ends so.
fn kept(bench: &Bench, suffix: &str) -> Vec<Vec<u8>> {
    let names = bench.disk.list(&bench.dir).unwrap().into_iter();
    let dirs = names.filter(|name| name.starts_with(&A.to_string()) && name.ends_with(suffix));
    let records = |dir: &Path| {
        let names = bench.disk.list(dir).unwrap().into_iter().filter(|name| name.contains(".log"));
        names.flat_map(|name| bench.contents(&dir.join(name))).collect()
    };
    dirs.map(|name| records(&bench.dir.join(name))).collect()
}

fn remove_directory(bench: &Bench) {
    let dir = bench.dir.join(A.to_string());
    bench.disk.list(&dir).unwrap().iter().for_each(|name| bench.disk.remove(&dir.join(name)).unwrap());
    bench.disk.remove_dir(&dir).unwrap();
    bench.disk.sync_dir(&bench.dir).unwrap();
}

#[test]
fn no_crash_while_opening_makes_damage_go_away() {
    type Harm = fn(&Bench, &SimDisk);
    let harms: [Harm; 5] = [
        |bench, _| remove_directory(bench),
        |bench, disk| disk.remove(&bench.dir.join("journal")).unwrap(),
        |bench, disk| disk.corrupt(&bench.dir.join("catalog"), 10).unwrap(),
        |bench, disk| disk.corrupt(&bench.file(A, 3, "log"), 70).unwrap(),
        |bench, disk| disk.remove(&bench.file(A, 6, "log")).unwrap(),
    ];
    for (number, steps) in (0..harms.len()).flat_map(|number| (0..30).map(move |steps| (number, steps))) {
        let (mut bench, disk, _) = written(steps);
        harms[number](&bench, &disk);
        disk.crash_process();
        disk.halt_after(steps);
        let opened = Volume::open_with(Arc::new(disk.clone()), &bench.dir, small_options(), START_MS);
        assert!(opened.is_ok() || steps < 29);
        disk.crash_process();
        for _ in 0..2 {
            let recovery = bench.open();
            assert_eq!((recovery.damaged.len(), recovery.shutdown_token), (1, None), "harm {number}, {steps} steps");
            assert!(!bench.log(A).is_usable());
            bench.wait(10_000);
            bench.close();
        }
    }
}

#[test]
fn a_missing_directory_is_ended_like_any_damage() {
    type End = fn(&mut Volume) -> taffrail_log::Result<()>;
    let ends: [End; 4] = [
        |volume| volume.set_aside(A, START_MS),
        |volume| volume.salvage(A, START_MS),
        |volume| volume.reset(A, 0, 0),
        |volume| volume.delete(A).map(|()| volume.ensure(A, Default::default())),
    ];
    for end in ends {
        let (mut bench, disk, _) = written(1);
        remove_directory(&bench);
        assert_eq!(bench.open().damaged[0].file, bench.dir.join(A.to_string()));
        end(bench.volume()).unwrap();
        let batch = bench.put(A, sized(5));
        bench.sync(&[A]);
        disk.cut_power();
        assert_eq!((bench.open().damaged, read_all(bench.log(A))), (vec![], vec![batch]));
    }
}

#[test]
fn what_is_set_aside_stays_until_it_is_dropped() {
    for finder in [Finder::Open, Finder::Scrub] {
        let (mut bench, disk, batches) = damaged(1, finder);
        let (bytes, reader) = (kept(&bench, "-0"), bench.log(A).reader());
        bench.volume().set_aside(A, START_MS).unwrap();
        assert_eq!((bench.log(A).damage(), bench.log(A).end_offset()), (None, 0));
        bench.volume().append(A, &batches, START_MS).unwrap();
        assert_eq!(reader.size_bytes(), 8 * batch_bytes());
        bench.sync(&[A]);
        bench.wait(10_000);
        disk.cut_power();
        assert_eq!((bench.open().damaged, kept(&bench, ".damaged")), (vec![], bytes));
        assert!(bench.volume().has_set_aside(A));
        bench.volume().drop_set_aside(A);
        bench.wait(1000);
        assert_eq!((kept(&bench, "").len(), bench.volume().has_set_aside(A)), (1, false));
        disk.cut_power();
        assert_eq!((bench.open().damaged, read_all(bench.log(A))), (vec![], batches));
    }
}

#[test]
fn only_the_fullest_copy_stays_aside() {
    let (mut bench, _, _) = damaged(1, Finder::Open);
    for (count, fullest) in [(0, 8), (2, 8), (0, 8), (9, 9), (3, 9)] {
        (0..count).for_each(|sequence| drop(bench.put(A, sequenced(1, 0, sequence, 1))));
        bench.volume().set_aside(A, START_MS).unwrap();
        bench.wait(1000);
        let sizes: Vec<_> = kept(&bench, "").iter().map(|bytes| bytes.len() as u64).collect();
        assert_eq!(sizes, [fullest * batch_bytes()]);
    }
}

#[test]
fn a_crash_while_setting_aside_leaves_the_damage_or_the_quarantine() {
    for (finder, steps) in [Finder::Open, Finder::Scrub].into_iter().flat_map(|finder| (0..5).map(move |n| (finder, n)))
    {
        let (mut bench, disk, _) = damaged(steps, finder);
        let bytes = kept(&bench, "-0");
        disk.halt_after(steps);
        let is_done = bench.volume().set_aside(A, START_MS).is_ok();
        disk.cut_power();
        bench.open();
        let is_damaged = bench.log(A).damage().is_some();
        assert!(!(is_done && is_damaged) && (is_done || steps < 4));
        assert_eq!(kept(&bench, if is_damaged { "-0" } else { ".damaged" }), bytes);
    }
}

#[test]
fn a_salvage_keeps_the_prefix_and_every_other_byte_whenever_it_is_interrupted() {
    for (finder, steps) in
        [Finder::Open, Finder::Scrub].into_iter().flat_map(|finder| (0..45).map(move |n| (finder, n)))
    {
        let (mut bench, disk, batches) = damaged(steps, finder);
        let rest = kept(&bench, "-0")[0].split_off(4 * batch_bytes() as usize);
        disk.halt_after(steps);
        let is_done = bench.volume().salvage(A, START_MS).is_ok();
        assert!(is_done || steps < 44);
        disk.cut_power();
        bench.open();
        assert!(!is_done || bench.log(A).damage().is_none());
        bench.volume().salvage(A, START_MS).unwrap();
        assert_eq!((bench.log(A).damage(), read_all(bench.log(A))), (None, batches[..4].to_vec()));
        assert_eq!(bench.log(A).producers()[0].last_sequence, 3);
        bench.volume().append(A, &batches[4..], START_MS).unwrap();
        bench.close();
        assert_eq!((bench.open().shutdown_token, read_all(bench.log(A))), (Some(TOKEN), batches));
        assert!(kept(&bench, ".cut").contains(&rest), "{finder:?}, {steps} steps");
    }
}

#[test]
fn a_salvage_stops_at_the_first_damage_even_if_nobody_knew_of_it() {
    let (mut bench, disk, batches) = damaged(1, Finder::Scrub);
    bench.volume().advance_start(A, 1);
    disk.corrupt(&bench.file(A, 0, "log"), 2 * batch_bytes() + 70).unwrap();
    bench.volume().salvage(A, START_MS).unwrap();
    assert_eq!((bench.log(A).start_offset(), read_all(bench.log(A))), (1, batches[1..2].to_vec()));
}

#[test]
fn a_salvage_without_room_changes_nothing() {
    let (mut bench, disk, _) = damaged(1, Finder::Open);
    let bytes = kept(&bench, "");
    disk.set_capacity(Some(disk.used_bytes()));
    assert!(bench.volume().salvage(A, START_MS).unwrap_err().is_disk_full());
    assert_eq!((bench.log(A).is_usable(), kept(&bench, "")), (false, bytes));
}

#[test]
fn only_deleting_the_log_removes_what_a_salvage_kept() {
    let (mut bench, disk, _) = damaged(1, Finder::Open);
    bench.volume().salvage(A, START_MS).unwrap();
    bench.volume().set_aside(A, START_MS).unwrap();
    bench.volume().drop_set_aside(A);
    bench.volume().reset(A, 7, 0).unwrap();
    bench.volume().set_aside(A, START_MS).unwrap();
    bench.wait(10_000);
    assert_eq!((kept(&bench, ".cut").len(), kept(&bench, "").len()), (1, 2));
    bench.close();
    let (mut volume, _) = Volume::open(Arc::new(disk.clone()), &bench.dir, START_MS).unwrap();
    assert_eq!(volume.ids(), [A]);
    volume.delete(A).unwrap();
    assert!(volume.is_deletion_pending(A));
    drop(volume);
    bench.open();
    bench.wait(1000);
    assert_eq!(kept(&bench, "").len(), 0);
}
