//! A disk that fills up. tests/clients/test_full_disk.py does the same on a real filesystem.

use std::path::Path;

use taffrail_log::{Disk, Error, LogConfig, LogId, SimDisk};

use crate::support::*;

const HEADROOM_BYTES: u64 = 200_000;

fn append(bench: &mut Bench, id: LogId, value_bytes: usize) -> Result<(), Error> {
    let batch = stamped(sized(value_bytes), bench.log(id).end_offset(), 0);
    bench.volume().append(id, &[batch], START_MS)
}

fn fill(bench: &mut Bench, id: LogId) {
    let error = std::iter::repeat_with(|| append(bench, id, 10_000)).find_map(Result::err).unwrap();
    assert!(error.is_recoverable() && error.is_disk_full() && bench.volume().is_full(), "{error}");
}

/// Someone else's file takes 100 kB.
fn full() -> (Bench, SimDisk) {
    let (mut bench, disk) = Bench::simulated(1, LogConfig { segment_bytes: 50_000, ..LogConfig::default() });
    bench.options.headroom_bytes = HEADROOM_BYTES;
    bench.open();
    disk.set_capacity(Some(disk.used_bytes() + 600_000));
    disk.create(Path::new("/other")).unwrap().allocate(100_000).unwrap();
    fill(&mut bench, A);
    (bench, disk)
}

#[test]
fn appends_stop_while_there_is_room_for_everything_else() {
    let (mut bench, disk) = full();
    assert!((HEADROOM_BYTES..HEADROOM_BYTES + 20_000).contains(&disk.free_bytes(&bench.dir).unwrap()));
    assert!(append(&mut bench, B, 1).is_err());
    let batches = read_all(bench.log(A));
    assert_eq!(bench.sync(&[A]), [A]);
    bench.close();
    assert_eq!((bench.open().shutdown_token, read_all(bench.log(A))), (Some(TOKEN), batches));
    assert_eq!(bench.files(A, "index"), bench.files(A, "log"));

    fill(&mut bench, A);
    bench.wait(60_000);
    let steps = disk.stats().steps;
    for _ in 0..100 {
        assert!(append(&mut bench, A, 1).is_err());
        bench.wait(1000);
    }
    assert_eq!(disk.stats().steps, steps);
}

#[test]
fn appends_resume_whoever_frees_space() {
    type Free = fn(&mut Bench);
    let frees: [Free; 4] = [
        |bench| bench.disk.remove(Path::new("/other")).unwrap(),
        |bench| bench.volume().delete(A).unwrap(),
        |bench| bench.volume().truncate(A, 10, START_MS).unwrap(),
        |bench| bench.volume().ensure(A, LogConfig { retention_bytes: Some(1), ..LogConfig::default() }.into()),
    ];
    for free in frees {
        let (mut bench, _) = full();
        bench.commit(A);
        free(&mut bench);
        bench.wait(1000);
        bench.wait(1000);
        assert!(!bench.volume().is_full());
        append(&mut bench, B, 10_000).unwrap();
    }
}

#[test]
fn an_essential_log_gets_half_of_the_headroom() {
    let (mut bench, disk) = full();
    bench.volume().set_essential(B);
    fill(&mut bench, B);
    assert!((HEADROOM_BYTES / 2..HEADROOM_BYTES / 2 + 20_000).contains(&disk.free_bytes(&bench.dir).unwrap()));
}

#[test]
fn a_sync_that_runs_out_of_space_stops_the_volume() {
    let mut kinds = Vec::new();
    for earlier_syncs in 0..2 {
        let (mut bench, disk) = full();
        (0..earlier_syncs).for_each(|_| disk.sync_dir(&bench.dir).unwrap());
        disk.fail_sync_after(0);
        bench.volume().request_sync(A);
        let outcome = bench.volume().begin_sync().unwrap().run();
        assert!(matches!(bench.volume().finish_sync(outcome), Err(Error::Poisoned(_))));
        disk.fail_sync_after(0);
        kinds.push(disk.sync_dir(&bench.dir).unwrap_err().kind());
    }
    assert!(kinds.contains(&std::io::ErrorKind::StorageFull), "the simulated failures take turns");
}

#[test]
fn a_deletion_frees_space_even_once_the_catalog_has_none() {
    let (mut bench, disk) = full();
    bench.sync(&[A]);
    bench.wait(1000);
    disk.set_capacity(Some(disk.used_bytes()));
    // Each truncation is a commit, and someone takes whatever it frees.
    bench.volume().reset(B, 1000, 0).unwrap();
    let mut truncations = (0..1000).rev().map(|offset| {
        disk.set_capacity(Some(disk.used_bytes()));
        bench.volume().truncate(B, offset, START_MS)
    });
    assert!(truncations.find_map(Result::err).unwrap().is_disk_full());

    bench.volume().delete(A).unwrap();
    bench.sync(&[]);
    bench.wait(1000);
    assert!(disk.free_bytes(&bench.dir).unwrap() > 250_000);
    disk.cut_power();
    disk.set_capacity(None);
    assert_eq!((bench.open().damaged, bench.log(A).end_offset()), (vec![], 0));
}
