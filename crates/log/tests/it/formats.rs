//! The stored formats are frozen: these bytes must stay readable, and change only with a new version.

use std::path::Path;
use std::sync::Arc;

use taffrail_log::{Disk, Error, LogConfig, SimDisk, Volume};
use taffrail_protocol::batch::Compression;

use crate::support::*;

#[test]
fn indexes_have_kafkas_layout() {
    let mut bench = Bench::real(LogConfig { index_interval_bytes: 100, ..LogConfig::default() });
    bench.volume().reset(A, 1000, 0).unwrap();
    let batches = [[1, 2], [9, 3], [4, 5], [6, 7], [8, 8]].map(|times| bench.put(A, timed(Compression::None, &times)));
    bench.close();
    assert_eq!(bench.contents(&bench.file(A, 1000, "log")), batches.each_ref().map(|batch| batch.to_bytes()).concat());
    assert_eq!(batches[0].size_bytes(), 85);
    assert_eq!(bench.contents(&bench.file(A, 1000, "index")), [5, 170, 9, 340].map(i32::to_be_bytes).concat());
    assert_eq!(bench.contents(&bench.file(A, 1000, "timeindex")), [0, 9, 3].map(i32::to_be_bytes).concat());
}

/// A volume as a power cut left it: the path of each file, its size, and its runs of bytes that are not zero.
const VERSION_1: &str = include_str!("volume-v1.txt");

fn version_1() -> SimDisk {
    let (disk, mut file) = (SimDisk::new(1), None);
    for (place, content) in VERSION_1.lines().map(|line| line.split_once(' ').unwrap()) {
        if place.starts_with('/') {
            let dirs: Vec<_> = Path::new(place).ancestors().skip(1).collect();
            dirs.into_iter().rev().for_each(|dir| drop(disk.create_dir(dir)));
            file.insert(disk.create(Path::new(place)).unwrap()).set_size(content.parse().unwrap()).unwrap();
        } else {
            let byte = |at: usize| u8::from_str_radix(&content[at..at + 2], 16).unwrap();
            let bytes: Vec<_> = (0..content.len()).step_by(2).map(byte).collect();
            file.as_ref().unwrap().write_at(place.parse().unwrap(), &bytes).unwrap();
        }
    }
    disk
}

#[test]
fn a_volume_of_version_1_is_recovered() {
    let (mut volume, recovery) = Volume::open(Arc::new(version_1()), "/data/logs", START_MS).unwrap();
    assert_eq!((recovery, volume.ids()), (Default::default(), vec![A]));
    let log = volume.log(A).unwrap();
    assert_eq!((log.start_offset(), log.high_watermark(), log.end_offset(), log.last_epoch()), (2, 3, 6, Some(4)));
    // The last two batches are in the journal alone.
    assert_eq!(read_all(log)[2..], [stamped(sequenced(2, 0, 3, 1), 4, 4), stamped(sequenced(2, 0, 4, 1), 5, 4)]);
    // Producer 1 is then known from a `.producers` file alone.
    volume.truncate(A, 2, START_MS).unwrap();
    let sequences: Vec<_> = volume.log(A).unwrap().producers().iter().map(|producer| producer.last_sequence).collect();
    assert_eq!(sequences, [0, 0]);
}

#[test]
fn a_newer_version_is_refused_by_name_and_left_alone() {
    let (disk, path) = (version_1(), Path::new("/data/logs/catalog"));
    let (file, mut header) = (disk.open(path).unwrap(), [0; 40]);
    file.read_at(0, &mut header).unwrap();
    header[5] = 2;
    file.write_at(0, &[header.as_slice(), &crc_fast::crc32_iscsi(&header).to_be_bytes()].concat()).unwrap();
    let writes = disk.stats().writes;
    let error = Volume::open(Arc::new(disk.clone()), "/data/logs", START_MS).err().unwrap();
    assert!(matches!(&error, Error::Version { path: named, version: 2 } if named == path), "{error}");
    assert_eq!(disk.stats().writes, writes);
}
