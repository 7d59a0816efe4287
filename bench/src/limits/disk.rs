//! The cost of making bytes durable.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tempfile::tempfile_in;

use super::{CHUNK_BYTES, chunk};
use crate::stats::Timings;
use crate::usage::thread_cpu_s;
use crate::workload::Transfer;

const PAGE_BYTES: usize = 4096;
const MAX_SYNCS: usize = 2000;

pub fn write_and_sync(dir: &Path, chunks: usize) -> Result<Transfer> {
    let (mut file, payload, start) = (tempfile_in(dir)?, chunk(), Instant::now());
    let cpu_s = thread_cpu_s(|| {
        (0..chunks).try_for_each(|_| file.write_all(&payload))?;
        Ok(file.sync_data()?)
    })?;
    Ok(Transfer { bytes: (chunks * CHUNK_BYTES) as u64, elapsed: start.elapsed(), cpu_s })
}

pub fn append_and_sync(dir: &Path, duration: Duration) -> Result<Timings> {
    let (file, payload) = (tempfile_in(dir)?, chunk());
    Timings::of(duration, MAX_SYNCS, |page| sync_page(&file, page, &payload))
}

/// Over blocks that were written before, so that the file's metadata does not change.
pub fn overwrite_and_sync(dir: &Path, duration: Duration) -> Result<Timings> {
    let (mut file, payload) = (tempfile_in(dir)?, chunk());
    (0..MAX_SYNCS).try_for_each(|_| file.write_all(&payload[..PAGE_BYTES]))?;
    file.sync_all()?;
    Timings::of(duration, MAX_SYNCS, |page| sync_page(&file, page, &payload))
}

/// A round appends a page to each file and syncs it, on a thread for each file.
pub fn sync_in_parallel(dir: &Path, files: usize, duration: Duration) -> Result<Timings> {
    let payload = &chunk();
    thread::scope(|scope| {
        let (done, outcomes) = mpsc::sync_channel(files);
        let mut workers = Vec::new();
        for _ in 0..files {
            let (file, done, (worker, pages)) = (tempfile_in(dir)?, done.clone(), mpsc::sync_channel(1));
            scope.spawn(move || pages.iter().try_for_each(|page| done.send(sync_page(&file, page, payload))));
            workers.push(worker);
        }
        Timings::of(duration, MAX_SYNCS, |page| {
            workers.iter().try_for_each(|worker| worker.send(page))?;
            outcomes.iter().take(files).collect()
        })
    })
}

fn sync_page(file: &File, page: usize, payload: &[u8]) -> Result<()> {
    file.write_all_at(&payload[..PAGE_BYTES], (page * PAGE_BYTES) as u64)?;
    Ok(file.sync_data()?)
}
