//! `taffrail consume`

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{Batch, BatchError};
use taffrail_protocol::messages::fetch::PartitionData;

use super::group::check_stopped;
use crate::client::{Client, Fetch, Isolation, Offsets, Place, RETRY_PAUSE, Topic, grouped};
use crate::failure::{Exit, check_leader, fail, is_passing};
use crate::records::{Aborts, MAX_DECOMPRESSED_BYTES, PrintFlags, Printer, Seen};
use crate::ui::{self, Outage, Ui};
use crate::units::{Position, parse_position};

const PARTITION_BYTES: i32 = 1 << 20;
const FETCH_WAIT: Duration = Duration::from_millis(500);
/// So that `--follow` finds new partitions.
const METADATA_AGE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Consume {
    topic: String,
    /// start, end, an offset, a time such as 2026-03-01T12:00:00Z, or an age such as 15m
    #[arg(long, value_name = "POSITION", default_value = "start", value_parser = parse_position)]
    from: Position,
    /// Start this many records before the end of each partition
    #[arg(long, value_name = "N", conflicts_with = "from", value_parser = clap::value_parser!(i64).range(0..))]
    tail: Option<i64>,
    /// Stop before this position
    #[arg(long, value_name = "POSITION", default_value = "end", value_parser = parse_position)]
    until: Position,
    /// Do not stop at the end, but wait for more
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    /// Only these, between commas
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Go on from this group's offsets, and commit what was written. The group must have no members
    #[arg(short, long)]
    group: Option<String>,
    /// Also the records of transactions that are open or were aborted
    #[arg(long)]
    uncommitted: bool,
    #[command(flatten)]
    print: PrintFlags,
}

struct Reader<'a> {
    client: &'a Client,
    printer: Printer,
    isolation: Isolation,
    topic: Topic,
    next: Offsets,
    /// Empty under `--follow`.
    ends: Offsets,
    /// Since when each of these has had nothing but errors.
    failing: BTreeMap<Place, Instant>,
    outage: Outage,
}

impl Consume {
    pub async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        let (printer, topic) = (Printer::new(self.print, ui)?, client.topic(&self.topic).await?);
        let isolation = if self.uncommitted { Isolation::Uncommitted } else { Isolation::Committed };
        let places = topic.select(&self.partitions)?;
        let mut next = client.locate(&places, self.from, isolation).await?;
        if let Some(tail) = self.tail {
            for (place, end) in client.locate(&places, Position::End, isolation).await? {
                next.entry(place).and_modify(|start| *start = (end - tail).max(*start));
            }
        }
        if let Some(name) = &self.group {
            if let Some(group) = client.group(name).await? {
                check_stopped(&group)?;
                next.iter_mut().for_each(|(place, next)| *next = group.offsets.get(place).copied().unwrap_or(*next));
            }
            // Or else `--from end` would skip what arrives between two runs that each find nothing.
            client.commit(name, &next).await?;
        }
        let ends = if self.follow { Offsets::new() } else { client.locate(&places, self.until, isolation).await? };
        let (failing, outage) = Default::default();
        let reader = Reader { client, printer, isolation, topic, next, ends, failing, outage };
        reader.run(self.group.as_deref(), self.follow && self.partitions.is_empty()).await
    }
}

impl Reader<'_> {
    /// Keeps one fetch open at each leader.
    async fn run(mut self, group: Option<&str>, takes_new_partitions: bool) -> Result<()> {
        let (client, mut fetches) = (self.client, FuturesUnordered::new());
        let (mut busy_leaders, mut busy_places) = (BTreeSet::new(), BTreeSet::new());
        let mut refreshed = Instant::now();
        while !self.printer.has_enough() && self.unfinished().next().is_some() {
            if refreshed.elapsed() >= if self.failing.is_empty() { METADATA_AGE } else { RETRY_PAUSE } {
                self.refresh(takes_new_partitions).await?;
                refreshed = Instant::now();
            }
            let mut wanted = Vec::new();
            for (place, offset) in
                self.unfinished().filter(|(place, _)| !busy_places.contains(place)).collect::<Vec<_>>()
            {
                match self.topic.leader(place.partition) {
                    Ok(leader) => wanted.push((leader, (place, offset))),
                    Err(error) => self.note_failure(&place, &error)?,
                }
            }
            for (leader, mut from) in grouped(wanted).into_iter().filter(|(leader, _)| busy_leaders.insert(*leader)) {
                // A full response has no room for the last partitions, which must not always be the same.
                fastrand::shuffle(&mut from);
                let places: Vec<_> = from.iter().map(|(place, _)| place.clone()).collect();
                busy_places.extend(places.iter().cloned());
                let is_retry = places.iter().any(|place| self.failing.contains_key(place));
                let fetch =
                    Fetch { from, partition_bytes: PARTITION_BYTES, wait: FETCH_WAIT, isolation: self.isolation };
                fetches.push(async move {
                    if is_retry {
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                    (leader, places, client.fetch(leader, fetch).await)
                });
            }
            let Some((leader, places, answer)) = fetches.next().await else {
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            };
            busy_leaders.remove(&leader);
            places.iter().for_each(|place| _ = busy_places.remove(place));
            let moved = match answer {
                Ok(partitions) => self.take(partitions).await?,
                Err(error) => {
                    places.iter().try_for_each(|place| self.note_failure(place, &error)).map(|()| Offsets::new())?
                }
            };
            self.printer.flush()?;
            if let Some(group) = group.filter(|_| !moved.is_empty()) {
                client.commit(group, &moved).await?;
            }
        }
        Ok(())
    }

    fn unfinished(&self) -> impl Iterator<Item = (Place, i64)> {
        let open = self.next.iter().filter(|(place, next)| self.ends.get(place).is_none_or(|end| *next < end));
        open.map(|(place, next)| (place.clone(), *next))
    }

    async fn refresh(&mut self, takes_new_partitions: bool) -> Result<()> {
        match self.client.topic(&self.topic.name).await {
            Ok(topic) if topic.id != self.topic.id => {
                fail!(Failed, "the topic {} was deleted and made again", topic.name)
            }
            Ok(topic) if topic.partitions.len() >= self.topic.partitions.len() => self.topic = topic,
            Err(error) if !is_passing(&error) => return Err(error),
            _ => {}
        }
        for (place, _) in self.topic.places().filter(|_| takes_new_partitions) {
            self.next.entry(place).or_insert(0);
        }
        Ok(())
    }

    /// Gives up after the timeout, unless it follows the topic.
    fn note_failure(&mut self, place: &Place, error: &Error) -> Result<()> {
        let since = *self.failing.entry(place.clone()).or_insert_with(Instant::now);
        let named = || Exit::of(error).because(format_args!("cannot read {place}: {error:#}"));
        match since.elapsed() >= self.client.timeout {
            is_late if !is_passing(error) || (is_late && !self.ends.is_empty()) => return Err(named()),
            true => self.outage.note(&named(), "still trying"),
            false => {}
        }
        Ok(())
    }

    /// Returns the offsets that have moved.
    async fn take(&mut self, partitions: Vec<(Place, PartitionData)>) -> Result<Offsets> {
        let mut moved = Offsets::new();
        for (place, data) in partitions {
            let Some(&from) = self.next.get(&place) else { continue };
            let next = match (data.error_code, check_leader(data.error_code, None)) {
                (ErrorCode::OFFSET_OUT_OF_RANGE, _) => self.skip_to_start(&place, from).await?,
                (_, Ok(())) => self.print(&place, from, data)?,
                (_, Err(error)) => {
                    self.note_failure(&place, &error)?;
                    continue;
                }
            };
            self.failing.remove(&place);
            moved.extend((next > from).then_some((place, next)));
        }
        if self.failing.is_empty() {
            self.outage.end();
        }
        self.next.extend(moved.clone());
        Ok(moved)
    }

    async fn skip_to_start(&self, place: &Place, from: i64) -> Result<i64> {
        let start = self.client.locate(std::slice::from_ref(place), Position::Start, self.isolation).await?[place];
        if start <= from {
            fail!(Failed, "{place} ends before offset {from}");
        }
        ui::warn(format_args!("the offsets {from} to {} of {place} were deleted before they were read", start - 1));
        Ok(start)
    }

    /// Returns the offset to go on from.
    fn print(&mut self, place: &Place, mut next: i64, data: PartitionData) -> Result<i64> {
        let aborted = data.aborted_transactions.into_iter().flatten();
        let mut aborts = Aborts::new(aborted.map(|aborted| (aborted.first_offset, aborted.producer_id)));
        let end = self.ends.get(place).copied().unwrap_or(i64::MAX);
        let bytes = data.records.and_then(|records| records.into_bytes()).unwrap_or_default();
        for batch in Batch::split(bytes).take_while(|batch| *batch != Err(BatchError::Truncated)) {
            let damaged = move |error| Exit::Unwell.because(error).context(format!("{place} at offset {next}"));
            let batch = batch.and_then(|batch| batch.verify_crc().map(|()| batch)).map_err(damaged)?;
            if aborts.lets_through(&batch) {
                for record in &batch.records(MAX_DECOMPRESSED_BYTES).map_err(damaged)? {
                    let record = record.map_err(damaged)?;
                    if record.offset >= end || self.printer.has_enough() {
                        return Ok(next.max(record.offset.min(end)));
                    }
                    if record.offset >= next {
                        self.printer.print(&Seen::stored(&place.topic, Some(place.partition), record))?;
                    }
                }
            }
            next = next.max(batch.header.next_offset().min(end));
        }
        Ok(next)
    }
}
