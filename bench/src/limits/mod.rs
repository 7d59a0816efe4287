//! What this machine can do at best. Figures from different machines compare through these.

mod disk;
mod network;

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use crate::report::{CPU_S_PER_GB, Column, MB_PER_S, P50_MS, P99_MS, Row};
use crate::stats::Timings;
use crate::workload::{Budget, Transfer};

const CHUNK_BYTES: usize = 256 << 10;
const MAX_BYTES: u64 = 512 << 20;
const ROUNDS: usize = 3;
const FILE_COUNTS: [usize; 2] = [16, 64];

pub struct Limits {
    /// Three socket reads, three page-cache writes and two `sendfile`s: the least that three replicas cost.
    pub floor: Transfer,
    /// From the page cache over loopback, with the CPU of both ends.
    pub sendfile: Transfer,
    sendfile_sender: Transfer,
    pub sequential_write: Transfer,
    /// 4 KB appended, and `fdatasync`.
    pub append_sync: Timings,
    overwrite_sync: Timings,
    parallel_syncs: Vec<Timings>,
}

impl Limits {
    pub fn measure(dir: &Path, budget: Budget) -> Result<Self> {
        let chunks = (budget.bytes.min(MAX_BYTES) as usize).div_ceil(CHUNK_BYTES);
        let duration = budget.duration / 10;
        let floor = best_of(|| network::replicate(dir, chunks), Transfer::cpu_s_per_gb)?;
        let (sendfile, sendfile_sender) = best_of(|| network::sendfile(dir, chunks), |(both, _)| both.cpu_s_per_gb())?;
        let parallel_syncs = FILE_COUNTS.iter().map(|files| disk::sync_in_parallel(dir, *files, duration));
        Ok(Self {
            floor,
            sendfile,
            sendfile_sender,
            sequential_write: disk::write_and_sync(dir, chunks)?,
            append_sync: disk::append_and_sync(dir, duration)?,
            overwrite_sync: disk::overwrite_and_sync(dir, duration)?,
            parallel_syncs: parallel_syncs.collect::<Result<_>>()?,
        })
    }

    pub fn rows(&self) -> Vec<Row> {
        let row = |name: &str, figures: &[(Column, f64)]| Row {
            name: format!("limits/{name}"),
            parameters: json!({}),
            figures: figures.to_vec(),
        };
        let rate = |name, of: &Transfer| row(name, &[(MB_PER_S, of.mb_per_s()), (CPU_S_PER_GB, of.cpu_s_per_gb())]);
        let time =
            |name: &str, of: &Timings| row(name, &[(P50_MS, of.percentile_ms(50)), (P99_MS, of.percentile_ms(99))]);
        let mut rows = vec![
            rate("floor", &self.floor),
            rate("sendfile", &self.sendfile),
            rate("sendfile-sender-alone", &self.sendfile_sender),
            rate("sequential-write-and-sync", &self.sequential_write),
            time("append-4KB-and-sync", &self.append_sync),
            time("overwrite-4KB-and-sync", &self.overwrite_sync),
        ];
        let parallel = FILE_COUNTS.iter().zip(&self.parallel_syncs);
        rows.extend(parallel.map(|(files, timings)| time(&format!("sync-{files}-files"), timings)));
        rows
    }
}

fn best_of<T>(measure: impl Fn() -> Result<T>, cost: impl Fn(&T) -> f64) -> Result<T> {
    let rounds = (0..ROUNDS).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    rounds.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).context("nothing was measured")
}

/// Random, in case something below compresses or skips zeros.
fn chunk() -> Vec<u8> {
    let mut chunk = vec![0; CHUNK_BYTES];
    fastrand::fill(&mut chunk);
    chunk
}
