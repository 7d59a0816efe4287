//! Slices, lookups by time, and the indexes behind them.

use std::fs::File;
use std::os::unix::fs::FileExt;

use taffrail_log::{FirstBatch, LogConfig, ReadError, TimedOffset, Wait};
use taffrail_protocol::batch::Compression;

use crate::support::*;

#[test]
fn a_slice_is_whole_batches_even_from_the_middle_or_under_a_small_limit() {
    for mut bench in Bench::both(LogConfig::default()) {
        let batches: Vec<_> = (0..3).map(|number| bench.put(A, sequenced(1, 0, number * 4, 4))).collect();
        let size = batches[0].size_bytes();
        // From memory, and then through the files.
        for _ in 0..2 {
            let reader = bench.log(A).reader();
            assert_eq!(read(&reader, 6, 12, 1, FirstBatch::Always), batches[1..2]);
            assert_eq!(read(&reader, 6, 12, size - 1, FirstBatch::IfItFits), []);
            assert_eq!(read(&reader, 1, 12, 3 * size - 1, FirstBatch::IfItFits), batches[..2]);
            assert_eq!(read(&reader, 1, 11, usize::MAX, FirstBatch::Always), batches[..2]);
            assert_eq!(read(&reader, 9, 11, usize::MAX, FirstBatch::Always), []);
            assert_eq!(read(&reader, 12, 99, usize::MAX, FirstBatch::Always), []);
            bench.open();
        }
        bench.volume().advance_start(A, 5);
        let below_start = bench.log(A).reader().slice(4, 12, 1, FirstBatch::Always, Wait::Block);
        assert!(matches!(below_start, Err(ReadError::OutOfRange { start_offset: 5 })));
    }
}

#[test]
fn a_time_finds_the_exact_record_in_every_codec() {
    for compression in Compression::ALL {
        let (mut bench, _) = Bench::simulated(1, LogConfig::default());
        bench.volume().append(A, &[stamped(timed(compression, &[2, 4, 6, 8]), 0, 5)], START_MS).unwrap();
        let (reader, at) =
            (bench.log(A).reader(), |offset, timestamp_ms| TimedOffset { offset, timestamp_ms, leader_epoch: 5 });
        assert_eq!(reader.offset_for_time(3, 4).unwrap(), Some(at(1, 4)));
        assert_eq!(reader.offset_for_time(9, 4).unwrap(), None);
        assert_eq!(reader.offset_for_time(8, 3).unwrap(), None);
        bench.put(A, timed(compression, &[7, 20, 20, 1]));
        assert_eq!(reader.max_timestamp(4).unwrap(), Some(at(3, 8)));
        assert_eq!(reader.max_timestamp(8).unwrap(), Some(at(5, 20)));
    }
}

#[test]
fn the_tail_is_found_without_reading() {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    bench.wait(0);
    (0..1000).for_each(|_| drop(bench.put(A, sized(100))));
    let before = disk.stats();
    let slice = bench.log(A).reader().slice(900, 990, 1 << 20, FirstBatch::Always, Wait::Never).unwrap().unwrap();
    assert_eq!((slice.next_offset, slice.len, disk.stats()), (990, 90 * sized(100).size_bytes(), before));
    assert!(slice.is_cached());
    bench.wait(1000);
    bench.wait(1000);
    disk.evict_cache();
    assert!(!bench.log(A).reader().slice(990, 999, 1, FirstBatch::Always, Wait::Never).unwrap().unwrap().is_cached());
}

#[test]
fn a_lookup_reads_little_of_a_large_segment() {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    // A long run of equal timestamps, which the time index has no entries for.
    (0..20_000)
        .for_each(|number| drop(bench.put(A, timed(Compression::None, &[if number < 15_000 { 5 } else { number }]))));
    bench.close();
    bench.open();
    let (reader, before) = (bench.log(A).reader(), disk.stats());
    assert_eq!(
        reader.slice(5000, 19_000, 1 << 20, FirstBatch::Always, Wait::Block).unwrap().unwrap().next_offset,
        19_000
    );
    assert_eq!(reader.offset_for_time(6, 20_000).unwrap().unwrap().offset, 15_000);
    assert_eq!(reader.max_timestamp(17_000).unwrap().unwrap().offset, 16_999);
    assert!(disk.stats().read_bytes - before.read_bytes < 100_000);
}

#[test]
fn a_read_that_may_not_wait_never_touches_the_disk() {
    let (mut bench, disk) = Bench::simulated(1, LogConfig::default());
    (0..100).for_each(|_| drop(bench.put(A, sized(1000))));
    bench.close();
    bench.open();
    let reader = bench.log(A).reader();
    let slice = |wait| reader.slice(50, 60, 1 << 20, FirstBatch::Always, wait);
    for _ in 0..2 {
        disk.evict_cache();
        let before = disk.stats();
        assert!(matches!(slice(Wait::Never), Err(ReadError::WouldBlock)));
        assert_eq!(disk.stats(), before);
        assert_eq!(slice(Wait::Block).unwrap().unwrap().next_offset, 60);
        assert_eq!(slice(Wait::Never).unwrap().unwrap().next_offset, 60);
    }
}

#[test]
fn a_real_slice_has_a_descriptor_and_knows_the_page_cache() {
    let mut bench = Bench::real(LogConfig::default());
    let batches: Vec<_> = (0..8).map(|_| bench.put(A, sized(100_000))).collect();
    bench.close();
    bench.open();
    let slice = bench.log(A).reader().slice(3, 8, 1, FirstBatch::Always, Wait::Block).unwrap().unwrap();
    let (descriptor, position) = slice.raw().unwrap();
    let (file, mut bytes) = (File::from(descriptor.try_clone_to_owned().unwrap()), vec![0; slice.len]);
    file.read_exact_at(&mut bytes, position).unwrap();
    assert!(bytes == batches[3].to_bytes() && slice.is_cached());
    // Cutting the file drops its pages on every filesystem, which advice does not.
    file.set_len(0).unwrap();
    file.set_len(1 << 20).unwrap();
    assert!(!slice.is_cached());
}

#[test]
fn a_lost_or_wrong_index_is_made_again() {
    for mut bench in Bench::both(LogConfig::default()) {
        let batches: Vec<_> = (0..500).map(|number| bench.put(A, timed(Compression::None, &[number]))).collect();
        bench.close();
        let (index, time_index) = (bench.file(A, 0, "index"), bench.file(A, 0, "timeindex"));
        let expected = (bench.contents(&index), bench.contents(&time_index));
        bench.disk.open(&index).unwrap().write_at(15, &[1]).unwrap();
        bench.disk.remove(&time_index).unwrap();
        assert_eq!(bench.open().shutdown_token, Some(TOKEN));
        let reader = bench.log(A).reader();
        assert_eq!(read(&reader, 130, 500, 1, FirstBatch::Always), batches[130..131]);
        assert_eq!(reader.offset_for_time(333, 500).unwrap().unwrap().offset, 333);
        assert_eq!((bench.contents(&index), bench.contents(&time_index)), expected);
    }
}
