//! The last stable offset, the index of aborted transactions, and what compaction makes of both.

use taffrail_log::{FirstBatch, LogConfig, Wait};
use taffrail_protocol::batch::Verdict::{Abort, Commit};
use taffrail_protocol::batch::{Batch, BatchBuilder, Marker, Verdict};

use crate::support::*;

fn write(bench: &mut Bench, producer_id: i64, key: &str) {
    let sequence = bench.log(A).producer(producer_id).map_or(0, |known| known.last_sequence + 1);
    let mut builder = BatchBuilder::default().producer(producer_id, 0, sequence).transactional();
    builder.push(START_MS, Some(key.as_bytes()), Some(b"value"), &[]);
    bench.put(A, builder.build());
}

fn end(bench: &mut Bench, producer_id: i64, verdict: Verdict) {
    let extent = bench.log(A).extent_of(producer_id).filter(|_| verdict == Abort);
    bench.put(A, Marker { producer_id, producer_epoch: 0, coordinator_epoch: 3, verdict, extent }.to_batch(START_MS));
}

/// The first and last offsets of the aborts that come with one slice.
fn aborted(bench: &Bench, from_offset: i64, below_offset: i64) -> Vec<(i64, i64)> {
    let found =
        bench.log(A).reader().committed_slice(from_offset, below_offset, usize::MAX, FirstBatch::Always, Wait::Block);
    found.unwrap().unwrap().1.iter().map(|one| (one.first_offset, one.last_offset)).collect()
}

fn compacted() -> LogConfig {
    let base = LogConfig { segment_bytes: 2000, delete_retention_ms: 10_000, ..LogConfig::default() };
    LogConfig { compact: true, delete: false, min_cleanable_dirty_ratio: 0.01, ..base }
}

/// Closes the segment, commits, and lets the chores run. Returns what is left before the filling.
fn compact(bench: &mut Bench, duration_ms: i64) -> String {
    for _ in 0..2 {
        let mut filling = BatchBuilder::default();
        filling.push(START_MS, Some(b"~"), Some(&[0; 1900]), &[]);
        bench.put(A, filling.build());
    }
    bench.commit(A);
    bench.wait(duration_ms);
    let show = |batch: &Batch| match batch.marker() {
        Some(marker) => Some(format!("{}:{:?}", batch.header.base_offset(), marker.verdict)),
        None => rows(std::slice::from_ref(batch))
            .pop()
            .map(|row| format!("{}:{}", row.offset, String::from_utf8(row.key.unwrap()).unwrap())),
    };
    read_all(bench.log(A)).iter().filter_map(show).filter(|row| !row.contains('~')).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_stable_offset_waits_for_the_marker_to_be_committed_and_goes_back_with_a_truncation() {
    let (mut bench, _) = Bench::simulated(1, LogConfig { producer_id_expiration_ms: 1000, ..LogConfig::default() });
    bench.put(A, sized(1));
    write(&mut bench, 1, "a");
    bench.commit(A);
    bench.wait(60_000);
    end(&mut bench, 1, Abort);
    bench.wait(60_000);
    bench.close();
    bench.open();
    assert_eq!((bench.log(A).last_stable_offset(), bench.log(A).oldest_transaction()), (1, None));

    bench.volume().truncate(A, 2, START_MS).unwrap();
    assert_eq!((bench.log(A).last_stable_offset(), aborted(&bench, 0, 2)), (1, vec![]));
    end(&mut bench, 1, Commit);
    bench.commit(A);
    assert_eq!((bench.log(A).last_stable_offset(), aborted(&bench, 0, 3)), (3, vec![]));
    bench.wait(60_000);
    assert_eq!((bench.log(A).producers(), bench.files(A, "txnindex")), (vec![], vec![]));
}

#[test]
fn the_index_has_kafkas_layout_and_is_made_again_from_its_own_segment() {
    let mut bench = Bench::real(LogConfig { segment_bytes: 200, ..LogConfig::default() });
    [7, 8].into_iter().for_each(|producer_id| write(&mut bench, producer_id, "a"));
    [7, 8].into_iter().for_each(|producer_id| end(&mut bench, producer_id, Abort));
    bench.close();
    let (path, fields) = (bench.file(A, 2, "txnindex"), [7i64, 0, 2, 1].map(i64::to_be_bytes));
    let expected = [&[0, 0], fields.as_flattened()].concat();
    assert_eq!(bench.contents(&path)[..34], expected);

    bench.disk.remove(&bench.file(A, 2, "producers")).unwrap();
    for spoil in [|path| std::fs::remove_file(path), |path| std::fs::write(path, [1; 68])] {
        spoil(path.clone()).unwrap();
        bench.open();
        assert_eq!((aborted(&bench, 0, 1), aborted(&bench, 1, 2)), (vec![(0, 2)], vec![(0, 2), (1, 3)]));
        assert_eq!(bench.contents(&path)[..34], expected);
        bench.close();
    }
}

#[test]
fn compaction_stops_at_an_open_transaction_and_aborted_records_supersede_nothing() {
    let (mut bench, _) = Bench::simulated(1, compacted());
    write(&mut bench, 1, "a");
    end(&mut bench, 1, Commit);
    assert_eq!(compact(&mut bench, 1000), "0:a 1:Commit");
    write(&mut bench, 2, "a");
    assert_eq!(compact(&mut bench, 1000), "0:a 1:Commit 4:a");
    end(&mut bench, 2, Abort);
    assert_eq!(compact(&mut bench, 1000), "0:a 1:Commit 7:Abort");
}

#[test]
fn a_marker_outlives_its_records_until_its_time_is_up_and_every_replica_has_it() {
    let (mut bench, _) = Bench::simulated(1, compacted());
    bench.put(A, sized(1));
    for (key, verdict) in [("a", Commit), ("b", Commit), ("b", Abort), ("a", Commit)] {
        write(&mut bench, 1, key);
        end(&mut bench, 1, verdict);
    }
    bench.volume().set_tombstone_bound(A, 3);
    assert_eq!(compact(&mut bench, 1000), "2:Commit 3:b 4:Commit 6:Abort 7:a 8:Commit");
    assert_eq!(compact(&mut bench, 1000), "2:Commit 3:b 4:Commit 6:Abort 7:a 8:Commit");
    assert_eq!(compact(&mut bench, 20_000), "3:b 4:Commit 6:Abort 7:a 8:Commit");
    bench.volume().set_tombstone_bound(A, i64::MAX);
    assert_eq!(compact(&mut bench, 1000), "3:b 4:Commit 7:a 8:Commit");
    assert_eq!((bench.log(A).purged_below(), aborted(&bench, 0, 9)), (7, vec![]));
}

#[test]
fn a_copy_of_a_compacted_log_finds_nothing_open() {
    let (mut bench, _) = Bench::simulated(1, compacted());
    // The first batch of an epoch stays, however empty.
    for verdict in [Abort, Commit] {
        write(&mut bench, 1, "a");
        end(&mut bench, 1, verdict);
    }
    write(&mut bench, 2, "b");
    end(&mut bench, 2, Abort);
    compact(&mut bench, 1000);
    assert_eq!(compact(&mut bench, 20_000), "2:a 3:Commit 5:Abort");
    let copy = read_all(bench.log(A));
    assert_eq!((copy[0].header.base_offset(), copy[0].header.record_count()), (0, 0));
    bench.volume().append(B, &copy[..1], START_MS).unwrap();
    assert_eq!(bench.log(B).oldest_transaction(), None);
}

#[test]
fn a_salvaged_log_keeps_its_aborts_and_reopens_what_lost_its_marker() {
    let mut bench = Bench::real(LogConfig { segment_bytes: 300, ..LogConfig::default() });
    write(&mut bench, 1, "a");
    end(&mut bench, 1, Abort);
    write(&mut bench, 1, "b");
    end(&mut bench, 1, Abort);
    bench.commit(A);
    bench.close();
    bench.disk.remove(&bench.file(A, 3, "log")).unwrap();
    assert_eq!(bench.open().damaged.len(), 1);
    bench.volume().salvage(A, START_MS).unwrap();
    assert_eq!((bench.log(A).last_stable_offset(), aborted(&bench, 0, 3)), (2, vec![(0, 1)]));
}
