//! What committing costs a producer that writes as fast as it can.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::producer::Producer;
use super::records::{Stage, Traffic, stream};
use super::{Bench, Budget, Transfer};
use crate::client::Transactions;
use crate::report::{Column, Figures, MB_PER_S};

const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
/// The two ways of writing take turns of this many intervals, so that both meet the same disk and machine.
const INTERVALS_PER_TURN: u32 = 2;

pub fn compare(bench: &Bench, traffic: &Traffic) -> Result<Figures> {
    let mut transactions = Transactions::init(&bench.cluster)?;
    let (plain_stage, stage) =
        (Stage::new(bench, traffic)?, Stage::of(bench, traffic, transactions.producer, Some(transactions.id.clone()))?);
    transactions.begin(&stage.topic)?;
    let (mut plain_producers, mut producers) = (plain_stage.producers()?, stage.producers()?);
    let (mut plain, mut transacted, mut commits) = (Transfer::default(), Transfer::default(), 0);
    let (turn, limit_bytes) = (COMMIT_INTERVAL * INTERVALS_PER_TURN, bench.budget.bytes / 2);
    while plain.elapsed + transacted.elapsed < bench.budget.duration
        && plain.bytes + transacted.bytes < bench.budget.bytes
    {
        plain += bench.measure(|| stream(&mut plain_producers, Budget { duration: turn, bytes: limit_bytes }))?;
        let start = Instant::now();
        for interval in 1..=INTERVALS_PER_TURN {
            let duration = (start + COMMIT_INTERVAL * interval).saturating_duration_since(Instant::now());
            transacted += bench.measure(|| {
                let bytes = stream(&mut producers, Budget { duration, bytes: limit_bytes })?;
                transactions.commit()?;
                producers.iter_mut().for_each(Producer::note_commit);
                transactions.begin(&stage.topic).map(|()| bytes)
            })?;
            commits += 1;
        }
    }
    plain_stage.verify(&plain_producers)?;
    stage.verify(&producers)?;
    transactions.commit()?;
    Ok(vec![
        (MB_PER_S, transacted.mb_per_s()),
        (Column("plain_mb_per_s", "plain MB/s"), plain.mb_per_s()),
        (Column("times_plain", "x plain"), transacted.mb_per_s() / plain.mb_per_s()),
        (Column("commits_per_s", "commits/s"), f64::from(commits) / transacted.elapsed.as_secs_f64()),
    ])
}
