//! Reads a coordinator's partition, on a thread that may wait for the disk.

use std::ops::Range;

use anyhow::{Context as _, Result};
use taffrail_log::{FirstBatch, LogReader, Wait};
use taffrail_protocol::batch::Batch;
use taffrail_txn::Loader;

const READ_BYTES: usize = 1 << 20;

pub(in crate::replica) struct Load {
    pub index: i32,
    pub number: u64,
    pub reader: LogReader,
    pub offsets: Range<i64>,
}

pub(in crate::replica) struct Loaded {
    pub index: i32,
    pub number: u64,
    pub loader: Result<Loader>,
}

/// The scrub should look there at once: another replica may have a sound copy.
#[derive(Debug, thiserror::Error)]
#[error("the log cannot be read from offset {offset} on")]
pub struct Unreadable {
    pub offset: i64,
}

impl Load {
    pub fn run(self) -> Loaded {
        let mut loader = Loader::default();
        let replayed = replay(&self.reader, self.offsets, |batch| Ok(loader.replay(batch)?));
        Loaded { index: self.index, number: self.number, loader: replayed.map(|()| loader) }
    }
}

/// Shows `take` each batch of `offsets`. A failure to read one is an [`Unreadable`].
pub fn replay(reader: &LogReader, offsets: Range<i64>, mut take: impl FnMut(&Batch) -> Result<()>) -> Result<()> {
    let mut offset = offsets.start;
    while offset < offsets.end {
        let slice = reader.slice(offset, offsets.end, READ_BYTES, FirstBatch::Always, Wait::Block);
        let bytes = slice.context(Unreadable { offset })?.context(Unreadable { offset })?.read();
        for batch in Batch::split(bytes.context(Unreadable { offset })?) {
            let batch = batch.and_then(|batch| batch.verify_crc().map(|()| batch)).context(Unreadable { offset })?;
            take(&batch)?;
            offset = batch.header.next_offset();
        }
    }
    Ok(())
}
