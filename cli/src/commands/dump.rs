//! `taffrail dump`

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde_json::json;
use taffrail_log::{FirstBatch, Log, LogId, ReadError, Wait};
use taffrail_metadata::uuid_text;
use taffrail_protocol::batch::{Batch, BatchError, BatchHeader, HEADER_BYTES};

use crate::client::Place;
use crate::failure::{Exit, fail};
use crate::offline::{DataDir, Logs, place_of};
use crate::records::{Aborts, MAX_DECOMPRESSED_BYTES, PrintFlags, Printer, Seen};
use crate::spool::Spool;
use crate::ui::{self, Table, Ui, or_dash};
use crate::units::{size, time};

const SLICE_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Dump {
    /// A data directory, a .log file from one, or a spool. Nothing in it is changed
    path: PathBuf,
    /// Write this topic's records [default: list the logs]
    #[arg(short, long)]
    topic: Option<String>,
    /// Only these, between commas
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',', requires = "topic")]
    partitions: Vec<i32>,
    /// Start at this offset
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    from: Option<i64>,
    /// Describe each batch, markers and aborted ones too, in place of its records
    #[arg(long)]
    batches: bool,
    /// Write the broker's copy of the cluster's metadata, as JSON
    #[arg(long, conflicts_with_all = ["topic", "from", "batches"])]
    metadata: bool,
    #[command(flatten)]
    print: PrintFlags,
}

struct Output {
    printer: Printer,
    from: i64,
    describes_batches: bool,
    is_json: bool,
}

impl Dump {
    pub async fn run(self, ui: &Ui) -> Result<()> {
        let (path, printer) = (&self.path, Printer::new(self.print, ui)?);
        let mut output =
            Output { printer, from: self.from.unwrap_or(0), describes_batches: self.batches, is_json: ui.is_json() };
        let (selects_logs, selects_batches) =
            (self.topic.is_some() || self.metadata, self.from.is_some() || self.batches);
        let dumped = match (path.is_file(), Spool::is_at(path)) {
            (true, _) if selects_logs => fail!(BadInput, "--topic and --metadata need a data directory"),
            (true, _) => output.segment(path),
            (_, true) if selects_logs || selects_batches => fail!(BadInput, "a spool has no logs, offsets or batches"),
            (_, true) => Spool::inspect(path, |topic, record| {
                output.printer.print(&record.seen(topic)).map(|()| !output.printer.has_enough())
            }),
            _ if selects_batches && self.topic.is_none() => fail!(BadInput, "--from and --batches need --topic"),
            _ => {
                let dir = DataDir::open(path)?;
                if self.metadata {
                    let image = dir.image().await?.context("the volume has no copy of the metadata")?;
                    return ui::print(ui::json_line(&image)?);
                }
                let image = dir.image().await.inspect_err(|error| ui::warn(format_args!("topics go by id: {error:#}")));
                let (logs, image) = (dir.logs()?, image.unwrap_or_default());
                let mut places: Vec<_> =
                    logs.volume.ids().into_iter().map(|id| (place_of(id, image.as_ref()), id)).collect();
                places.sort();
                let Some(topic) = &self.topic else { return list(ui, &dir, &logs, &places) };
                places.retain(|(place, _)| place.topic == *topic);
                places.retain(|(place, _)| self.partitions.is_empty() || self.partitions.contains(&place.partition));
                if places.len() < self.partitions.len().max(1) {
                    fail!(NotFound, "{path:?} lacks a log of {topic} that was asked for");
                }
                let mut found = places.iter().filter_map(|(place, id)| Some((place, logs.volume.log(*id)?)));
                found.try_for_each(|(place, log)| output.log(place, log))
            }
        };
        // What came before any damage is still wanted.
        output.printer.flush().and(dumped)
    }
}

fn list(ui: &Ui, dir: &DataDir, logs: &Logs, places: &[(Place, LogId)]) -> Result<()> {
    let mut table = Table::new(&["TOPIC", ">PARTITION", ">START", ">END", ">EPOCH", ">SEGMENTS", ">SIZE", "DIRECTORY"]);
    let mut rows = Vec::new();
    for (place, log) in places.iter().filter_map(|(place, id)| Some((place, logs.volume.log(*id)?))) {
        let (start, end, segments) =
            (log.start_offset(), log.is_usable().then(|| log.end_offset()), log.segment_count());
        let (shown_end, epoch) = (end.map_or("damaged".to_owned(), |end| end.to_string()), or_dash(log.last_epoch()));
        table.row(&[
            &place.topic,
            &place.partition,
            &start,
            &shown_end,
            &epoch,
            &segments,
            &size(log.size_bytes()),
            &log.id(),
        ]);
        rows.push(json!({
            "topic": place.topic, "partition": place.partition, "start_offset": start, "end_offset": end,
            "leader_epoch": log.last_epoch(), "segments": segments, "size_bytes": log.size_bytes(),
            "directory": log.id().to_string(),
        }));
    }
    let (broker, cluster) = (dir.identity.broker, dir.identity.cluster.map(uuid_text));
    let heading = format!("Broker {broker} of cluster {}.", or_dash(cluster.as_ref()));
    ui.show(&json!({"broker": broker, "cluster_id": cluster, "logs": rows}), format_args!("{heading}\n\n{table}"))
}

impl Output {
    fn log(&mut self, place: &Place, log: &Log) -> Result<()> {
        let (reader, mut next) = (log.reader(), self.from.max(log.start_offset()));
        while !self.printer.has_enough() {
            let (slice, aborted) =
                match reader.committed_slice(next, log.end_offset(), SLICE_BYTES, FirstBatch::Always, Wait::Block) {
                    Ok(Some(found)) => found,
                    Ok(None) => break,
                    Err(ReadError::Damaged(damage)) => {
                        fail!(Unwell, "{damage}; its .log files can be dumped one by one")
                    }
                    Err(error) => return Err(error.into()),
                };
            let mut aborts = Aborts::new(aborted.iter().map(|aborted| (aborted.first_offset, aborted.producer_id)));
            for batch in Batch::split(slice.read()?) {
                let damaged = move |error| Exit::Unwell.because(error).context(format!("{place} at offset {next}"));
                let batch = batch.and_then(|batch| batch.verify_crc().map(|()| batch)).map_err(damaged)?;
                self.batch(&place.topic, Some(place.partition), &batch, next, &mut aborts)?;
                next = next.max(batch.header.next_offset());
            }
            next = slice.next_offset;
        }
        Ok(())
    }

    /// Needs nothing else of the volume, and so cannot tell which transactions were aborted.
    fn segment(&mut self, path: &Path) -> Result<()> {
        let unreadable = |error| Exit::BadInput.because(format_args!("cannot read {path:?}: {error}"));
        let (mut file, mut position) = (BufReader::new(File::open(path).map_err(unreadable)?), 0);
        while !self.printer.has_enough() {
            let damaged =
                move |error: BatchError| Exit::Unwell.because(format_args!("byte {position} of {path:?}: {error}"));
            let mut bytes = Vec::new();
            if file.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut bytes).map_err(unreadable)? == 0 {
                break;
            }
            let size_bytes = BatchHeader::parse(&bytes).map_err(damaged)?.size_bytes();
            file.by_ref().take((size_bytes - HEADER_BYTES) as u64).read_to_end(&mut bytes).map_err(unreadable)?;
            for batch in Batch::split(bytes.into()) {
                let batch = batch.and_then(|batch| batch.verify_crc().map(|()| batch)).map_err(damaged)?;
                self.batch("", None, &batch, self.from, &mut Aborts::new([]))?;
            }
            position += size_bytes;
        }
        Ok(())
    }

    fn batch(
        &mut self,
        topic: &str,
        partition: Option<i32>,
        batch: &Batch,
        from: i64,
        aborts: &mut Aborts,
    ) -> Result<()> {
        let is_visible = aborts.lets_through(batch);
        if batch.header.last_offset() < from || self.printer.has_enough() {
            return Ok(());
        }
        if self.describes_batches {
            return self.describe(partition, batch, is_visible);
        }
        if is_visible {
            for record in &batch.records(MAX_DECOMPRESSED_BYTES)? {
                let record = record?;
                if record.offset >= from && !self.printer.has_enough() {
                    self.printer.print(&Seen::stored(topic, partition, record))?;
                }
            }
        }
        Ok(())
    }

    fn describe(&mut self, partition: Option<i32>, batch: &Batch, is_visible: bool) -> Result<()> {
        let (header, bytes) = (&batch.header, batch.size_bytes());
        let kind = match batch.marker() {
            Some(marker) => format!("{:?}-marker", marker.verdict).to_lowercase(),
            None if !is_visible => "aborted".to_owned(),
            None => if header.is_transactional() { "transactional" } else { "plain" }.to_owned(),
        };
        let (first, last, records, epoch) =
            (header.base_offset(), header.last_offset(), header.record_count(), header.leader_epoch());
        let (producer, sequence, codec) = (header.producer_id(), header.base_sequence(), header.compression().name());
        let line = match self.is_json {
            true => json!({
                "partition": partition, "first_offset": first, "last_offset": last, "records": records,
                "size_bytes": bytes, "compression": codec, "leader_epoch": epoch, "kind": kind,
                "max_timestamp": header.max_timestamp(), "producer_id": producer, "sequence": sequence,
            })
            .to_string(),
            false => format!(
                "{}@{first}-{last} {} {kind} records={records} bytes={bytes} compression={codec} epoch={epoch} \
                 producer={producer} sequence={sequence}",
                or_dash(partition),
                time(header.max_timestamp()),
            ),
        };
        self.printer.line(&line)
    }
}
