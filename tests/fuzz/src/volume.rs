//! The input damages the files of a small volume, which is then opened, salvaged, read, written and closed.
//!
//! The first byte says how the volume ended, and whether checksums are mended after the damage, which takes the fuzzer
//! past them. Each further 5 bytes are one edit: a file, a position (u16), an action and a value.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use taffrail_log::{Disk, FirstBatch, LogConfig, LogId, SimDisk, Volume, VolumeOptions, Wait};
use taffrail_protocol::batch::{Batch, BatchBuilder, Marker, Verdict};
use uuid::Uuid;

const ROOT: &str = "/logs";
const LOG: LogId = LogId { topic: Uuid::from_u128(1), partition: 0 };
const NOW_MS: i64 = 1_000_000;
const BATCHES: i64 = 12;
const FRAME_HEADER_BYTES: usize = 44;
const MAX_CHORES: usize = 50;

pub fn seeds() -> Vec<Vec<u8>> {
    (0..4).map(|mode| vec![mode, 0, 0, 0, 0, 0]).collect()
}

fn open(disk: &SimDisk) -> taffrail_log::Result<Volume> {
    let options = VolumeOptions {
        journal_bytes: 0,
        journal_growth: 1,
        headroom_bytes: 0,
        compaction_keys: 100,
        ..Default::default()
    };
    let (mut volume, _) = Volume::open_with(Arc::new(disk.clone()), ROOT, options, NOW_MS)?;
    let config = LogConfig { segment_bytes: 400, index_interval_bytes: 100, compact: true, ..Default::default() };
    volume.ensure(LOG, Arc::new(config));
    Ok(volume)
}

/// Pairs of a transactional write and its marker, by turns aborted and committed.
fn batch_at(offset: i64) -> Batch {
    let (producer_id, producer_epoch, verdict) = (7, 0, Verdict::of(offset % 4 == 3));
    let mut builder = BatchBuilder::default().producer(producer_id, producer_epoch, offset as i32 / 2).transactional();
    builder.push(NOW_MS, Some(b"key"), Some(b"value"), &[]);
    let marker = Marker { producer_id, producer_epoch, coordinator_epoch: 0, verdict, extent: None };
    let mut batch = if offset % 2 == 0 { builder.build() } else { marker.to_batch(NOW_MS) };
    batch.stamp(offset, offset as i32 / 5);
    batch
}

fn write(disk: &SimDisk, closes: bool) {
    let mut volume = open(disk).unwrap();
    for offset in 0..BATCHES {
        volume.append(LOG, &[batch_at(offset)], NOW_MS).unwrap();
        if offset % 4 == 3 {
            volume.request_sync(LOG);
            let job = volume.begin_sync().unwrap();
            volume.finish_sync(job.run()).unwrap();
        }
    }
    if closes {
        volume.close(Uuid::nil()).unwrap();
    }
}

fn files(disk: &SimDisk, dir: &Path) -> Vec<PathBuf> {
    let paths = disk.list(dir).unwrap().into_iter().map(|name| dir.join(name));
    paths.flat_map(|path| if disk.list(&path).is_ok() { files(disk, &path) } else { vec![path] }).collect()
}

/// Mends the checksums of the frames that the catalog, the journal and `.producers` files consist of.
fn reseal_frames(bytes: &mut [u8]) {
    for start in 0..bytes.len().saturating_sub(FRAME_HEADER_BYTES) {
        let (header, rest) = bytes[start..].split_at_mut(FRAME_HEADER_BYTES);
        if header.starts_with(b"TFR")
            && let Some(body) = rest.get(..u32::from_be_bytes(header[32..36].try_into().unwrap()) as usize)
        {
            header[36..40].copy_from_slice(&crc_fast::crc32_iscsi(body).to_be_bytes());
            let crc = crc_fast::crc32_iscsi(&header[..40]);
            header[40..].copy_from_slice(&crc.to_be_bytes());
        }
    }
}

fn damage(disk: &SimDisk, edits: &[u8], reseals: bool) {
    let paths = files(disk, Path::new(ROOT));
    for &[file, high, low, action, value] in edits.as_chunks().0.iter().take(16) {
        let path = &paths[usize::from(file) % paths.len()];
        let Ok(file) = disk.open(path) else { continue };
        let mut bytes = vec![0; file.size_bytes().unwrap() as usize];
        file.read_at(0, &mut bytes).unwrap();
        let position = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
        match action {
            0..=199 => bytes.iter_mut().skip(position).take(1).for_each(|byte| *byte ^= value),
            200..=239 => bytes.iter_mut().skip(position).take(usize::from(action - 199)).for_each(|byte| *byte = value),
            240..=249 => bytes.resize(position + usize::from(value), 0),
            250.. => disk.remove(path).unwrap(),
        }
        if reseals {
            crate::batch::reseal(&mut bytes);
            reseal_frames(&mut bytes);
        }
        file.set_size(bytes.len() as u64).and_then(|()| file.write_at(0, &bytes)).unwrap();
    }
}

/// Returns the batches that could be read, with their checksums right.
fn recover(disk: &SimDisk) -> taffrail_log::Result<Vec<Batch>> {
    let mut volume = open(disk)?;
    if volume.log(LOG).is_some_and(|log| !log.is_usable()) {
        volume.salvage(LOG, NOW_MS)?;
    }
    let log = volume.log(LOG).unwrap();
    let (reader, mut offset, end_offset) = (log.reader(), log.start_offset(), log.end_offset());
    let mut batches = Vec::new();
    while let Ok(Some((slice, _))) = reader.committed_slice(offset, end_offset, 200, FirstBatch::Always, Wait::Block) {
        assert!(slice.next_offset > offset, "a consumer would be stuck at {offset}");
        offset = slice.next_offset;
        batches.extend(Batch::split(slice.read().unwrap_or_default()).flatten());
    }
    let _ = (reader.offset_for_time(NOW_MS, end_offset), reader.max_timestamp(end_offset));
    volume.truncate(LOG, BATCHES - 3, NOW_MS)?;
    volume.set_high_watermark(LOG, i64::MAX);
    for _ in 0..MAX_CHORES {
        let Some(chore) = volume.next_chore(NOW_MS + 60_000) else { break };
        volume.finish_chore(chore.run(&mut |_| ControlFlow::Continue(())))?;
    }
    volume.close(Uuid::nil())?;
    batches.retain(|batch| batch.verify_crc().is_ok());
    Ok(batches)
}

pub fn run(input: &[u8]) -> bool {
    let Some((mode, edits)) = input.split_first() else { return false };
    let (disk, closes, reseals) = (SimDisk::new(0), mode & 1 != 0, mode & 2 != 0);
    write(&disk, closes);
    damage(&disk, edits, reseals);
    let Ok(batches) = recover(&disk) else { return false };
    let written: Vec<_> = (0..BATCHES).map(batch_at).collect();
    assert!(reseals || batches.iter().all(|read| written.iter().any(|batch| batch.body == read.body)));
    batches == written
}
