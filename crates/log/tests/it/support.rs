//! Batches, volumes and shortcuts that the tests share.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use taffrail_log::{
    Disk, FirstBatch, Log, LogConfig, LogId, LogReader, OsDisk, Recovery, SimDisk, Volume, VolumeOptions, Wait,
};
use taffrail_protocol::batch::{Batch, BatchBuilder, Compression};
use uuid::Uuid;

pub const A: LogId = id(0);
pub const B: LogId = id(1);
pub const TOKEN: Uuid = Uuid::from_u128(77);
pub const START_MS: i64 = 1_700_000_000_000;

pub const fn id(partition: i32) -> LogId {
    LogId { topic: Uuid::from_u128(0xabc), partition }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// Without markers.
pub fn rows(batches: &[Batch]) -> Vec<Row> {
    all_rows(batches.iter().filter(|batch| !batch.header.is_control()))
}

pub fn all_rows<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Vec<Row> {
    let mut rows = Vec::new();
    for batch in batches {
        for record in &batch.records(1 << 30).unwrap() {
            let record = record.unwrap();
            let (key, value) = (record.key.map(<[u8]>::to_vec), record.value.map(<[u8]>::to_vec));
            rows.push(Row { offset: record.offset, timestamp_ms: record.timestamp, key, value });
        }
    }
    rows
}

/// One record of `value_bytes`.
pub fn sized(value_bytes: usize) -> Batch {
    let mut builder = BatchBuilder::default();
    builder.push(START_MS, None, Some(&vec![b'v'; value_bytes]), &[]);
    builder.build()
}

pub fn timed(compression: Compression, timestamps_ms: &[i64]) -> Batch {
    let mut builder = BatchBuilder::new(compression);
    timestamps_ms.iter().for_each(|&timestamp_ms| builder.push(timestamp_ms, None, Some(b"value"), &[]));
    builder.build()
}

pub fn sequenced(producer_id: i64, epoch: i16, sequence: i32, count: usize) -> Batch {
    let mut builder = BatchBuilder::default().producer(producer_id, epoch, sequence);
    (0..count).for_each(|_| builder.push(-1, Some(b"key"), Some(b"value"), &[]));
    builder.build()
}

pub fn stamped(mut batch: Batch, base_offset: i64, epoch: i32) -> Batch {
    batch.stamp(base_offset, epoch);
    batch
}

pub fn read(
    reader: &LogReader,
    from_offset: i64,
    below_offset: i64,
    max_bytes: usize,
    first: FirstBatch,
) -> Vec<Batch> {
    let Some(slice) = reader.slice(from_offset, below_offset, max_bytes, first, Wait::Block).unwrap() else {
        return Vec::new();
    };
    let batches: Vec<_> = Batch::split(slice.read().unwrap()).map(Result::unwrap).collect();
    batches.iter().for_each(|batch| batch.verify_crc().unwrap());
    assert_eq!(slice.next_offset, batches.last().unwrap().header.next_offset());
    batches
}

pub fn read_all(log: &Log) -> Vec<Batch> {
    let (mut batches, mut offset) = (Vec::new(), log.start_offset());
    while offset < log.end_offset() {
        batches.extend(read(&log.reader(), offset, log.end_offset(), 1 << 20, FirstBatch::Always));
        let next_offset = batches.last().expect("a batch below the end").header.next_offset();
        assert!(next_offset > offset, "a consumer would be stuck at {offset}");
        offset = next_offset;
    }
    batches
}

pub fn small_options() -> VolumeOptions {
    VolumeOptions {
        journal_bytes: 256 << 10,
        journal_growth: 1,
        direct_sync_bytes: 64 << 10,
        headroom_bytes: 0,
        ..VolumeOptions::default()
    }
}

/// A volume with a clock, whose jobs run on the spot.
pub struct Bench {
    pub disk: Arc<dyn Disk>,
    pub dir: PathBuf,
    pub options: VolumeOptions,
    pub config: Arc<LogConfig>,
    pub now_ms: i64,
    volume: Option<Volume>,
    _temp: Option<tempfile::TempDir>,
}

impl Bench {
    pub fn simulated(seed: u64, config: LogConfig) -> (Self, SimDisk) {
        let disk = SimDisk::new(seed);
        (Self::on(Arc::new(disk.clone()), Path::new("/data/logs"), config, None), disk)
    }

    pub fn real(config: LogConfig) -> Self {
        let temp = tempfile::tempdir().unwrap();
        Self::on(Arc::new(OsDisk), &temp.path().join("logs"), config, Some(temp))
    }

    /// The same test on both disks.
    pub fn both(config: LogConfig) -> [Self; 2] {
        [Self::simulated(1, config.clone()).0, Self::real(config)]
    }

    fn on(disk: Arc<dyn Disk>, dir: &Path, config: LogConfig, _temp: Option<tempfile::TempDir>) -> Self {
        let (dir, options, config) = (dir.into(), small_options(), Arc::new(config));
        let mut bench = Self { disk, dir, options, config, now_ms: START_MS, volume: None, _temp };
        bench.open();
        bench
    }

    /// Drops the volume that is open, as a crash would, and opens it again.
    pub fn open(&mut self) -> Recovery {
        self.volume = None;
        let (mut volume, recovery) =
            Volume::open_with(self.disk.clone(), &self.dir, self.options.clone(), self.now_ms).unwrap();
        [A, B].into_iter().for_each(|id| {
            volume.ensure(id, self.config.clone());
            volume.set_tombstone_bound(id, i64::MAX);
        });
        self.volume = Some(volume);
        recovery
    }

    pub fn close(&mut self) {
        self.volume.take().unwrap().close(TOKEN).unwrap();
    }

    pub fn volume(&mut self) -> &mut Volume {
        self.volume.as_mut().unwrap()
    }

    pub fn log(&self, id: LogId) -> &Log {
        self.volume.as_ref().unwrap().log(id).unwrap()
    }

    /// Appends as a leader would.
    pub fn put(&mut self, id: LogId, batch: Batch) -> Batch {
        let (log, now_ms) = (self.log(id), self.now_ms);
        let batch = stamped(batch, log.end_offset(), log.last_epoch().unwrap_or(0));
        self.volume().append(id, std::slice::from_ref(&batch), now_ms).unwrap();
        batch
    }

    pub fn commit(&mut self, id: LogId) {
        self.volume().set_high_watermark(id, i64::MAX);
    }

    pub fn sync(&mut self, ids: &[LogId]) -> Vec<LogId> {
        ids.iter().for_each(|&id| self.volume().request_sync(id));
        let job = self.volume().begin_sync();
        job.map_or(Vec::new(), |job| self.volume().finish_sync(job.run()).unwrap())
    }

    /// Lets time pass, and then runs chores until none is due. Returns the logs whose start or damage changed.
    pub fn wait(&mut self, duration_ms: i64) -> Vec<LogId> {
        self.now_ms += duration_ms;
        let (mut moved, now_ms) = (Vec::new(), self.now_ms);
        while let Some(chore) = self.volume().next_chore(now_ms) {
            moved.extend(self.volume().finish_chore(chore.run(&mut |_| ControlFlow::Continue(()))).unwrap());
        }
        moved.dedup();
        moved
    }

    pub fn file(&self, id: LogId, base_offset: i64, extension: &str) -> PathBuf {
        self.dir.join(id.to_string()).join(format!("{base_offset:020}.{extension}"))
    }

    /// The base offsets of a log's files with this extension.
    pub fn files(&self, id: LogId, extension: &str) -> Vec<i64> {
        let names = self.disk.list(&self.dir.join(id.to_string())).unwrap();
        let names = names.iter().filter(|name| name.rsplit('.').next() == Some(extension));
        names.map(|name| name[..20].parse().unwrap()).collect()
    }

    pub fn contents(&self, path: &Path) -> Vec<u8> {
        let mut bytes = vec![0; self.disk.size_bytes(path).unwrap() as usize];
        self.disk.open(path).unwrap().read_at(0, &mut bytes).unwrap();
        bytes
    }
}
