//! `taffrail produce`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use taffrail_metadata::{check_topic_name, is_internal_topic};
use taffrail_protocol::batch::Compression;
use tokio::sync::mpsc;

use super::{Context, produce_spooled};
use crate::client::RETRY_PAUSE;
use crate::failure::{Exit, fail, is_passing};
use crate::producer::{CHUNK_BYTES, Delivery, Producer, Rejection};
use crate::records::{Input, InputFlags, Record};
use crate::spool::{self, Spool};
use crate::ui::{self, Ui};
use crate::units::parse_size;

const QUEUED_PIECES: usize = 16;

#[derive(clap::Args)]
pub struct Produce {
    topic: String,
    #[command(flatten)]
    input: InputFlags,
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none", value_parser = codecs())]
    compression: Compression,
    /// Write a line's number to standard output once all lines up to it are safe
    #[arg(long)]
    receipts: bool,
    /// Keep records in this directory until the cluster has them
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
    /// The most that the spool holds. Input waits while it is full
    #[arg(long, value_name = "SIZE", requires = "spool", default_value = "1GiB", value_parser = parse_size)]
    spool_size: u64,
}

fn codecs() -> impl TypedValueParser<Value = Compression> {
    let names = PossibleValuesParser::new(Compression::ALL.map(Compression::name));
    names.map(|name| Compression::ALL.into_iter().find(|codec| codec.name() == name).unwrap_or_default())
}

#[derive(Clone, Copy)]
pub enum Receipts {
    None,
    Text,
    Json,
}

impl Receipts {
    /// Failing to write one is an error even on a closed pipe: the rest of the input has not been sent.
    pub fn give(self, records: &[Record]) -> Result<()> {
        let printed = match (self, records.last()) {
            (Self::Text, Some(last)) => ui::print(last.line),
            (Self::Json, Some(last)) => ui::print(json!({"line": last.line})),
            _ => Ok(()),
        };
        printed.map_err(|error| Exit::Failed.because(error))
    }
}

/// Text stays silent, as befits the end of a pipe.
pub fn summarize(ui: &Ui, summary: serde_json::Value) -> Result<()> {
    if ui.is_json() { ui::print(summary) } else { Ok(()) }
}

impl Produce {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (topic, ui) = (&self.topic, &context.ui);
        check_topic_name(topic).map_err(|refusal| Exit::BadInput.because(refusal.message))?;
        if is_internal_topic(topic) {
            fail!(BadInput, "only brokers write to {topic}");
        }
        let receipts = match (self.receipts, ui.is_json()) {
            (false, _) => Receipts::None,
            (true, false) => Receipts::Text,
            (true, true) => Receipts::Json,
        };
        let (settings, partition) = (context.settings()?, self.input.partition);
        let input = Input::open(self.input)?;
        if let Some(dir) = &self.spool {
            if self.spool_size < spool::MIN_SIZE_BYTES {
                fail!(BadInput, "--spool-size must be at least 64KiB");
            }
            let spool = Spool::open(dir, topic, self.spool_size)?;
            let sender = produce_spooled::Sender::new(settings, topic, self.compression, spool);
            return sender.run(input, receipts, ui).await;
        }
        let mut producer = Producer::new(context.client().await?, topic, self.compression).await?;
        producer.topic().select(partition.as_slice())?;
        let sent = send_all(&mut producer, input, receipts, settings.timeout).await?;
        summarize(ui, json!({"topic": topic, "sent": sent}))
    }
}

async fn send_all(producer: &mut Producer, mut input: Input, receipts: Receipts, timeout: Duration) -> Result<usize> {
    let (sender, mut pieces) = mpsc::channel(QUEUED_PIECES);
    let reader = std::thread::spawn(move || {
        loop {
            let piece = input.next_chunk(CHUNK_BYTES)?;
            if piece.is_empty() || sender.blocking_send(piece).is_err() {
                return anyhow::Ok(());
            }
        }
    });
    let (mut session, mut sent) = (None, 0);
    while let Some(mut records) = pieces.recv().await {
        let mut size_bytes: usize = records.iter().map(Record::size_bytes).sum();
        while size_bytes < CHUNK_BYTES
            && let Ok(more) = pieces.try_recv()
        {
            size_bytes += more.iter().map(Record::size_bytes).sum::<usize>();
            records.extend(more);
        }
        let delivered = async {
            let mut delivery = producer.plan(session.as_ref()).await?;
            anyhow::Ok((deliver(producer, &mut delivery, &records, timeout).await?, delivery.session))
        };
        match delivered.await.with_context(|| format!("stopped at line {}", records[0].line))? {
            (None, next) => (session, sent) = (Some(next), sent + records.len()),
            (Some(Rejection { record, reason }), _) => {
                receipts.give(&records[..records.partition_point(|earlier| earlier.line < record.line)])?;
                fail!(BadInput, "line {}: {reason:#}", record.line);
            }
        }
        receipts.give(&records)?;
    }
    reader.join().unwrap_or_else(|_| fail!(Failed, "the input could not be read")).map(|()| sent)
}

/// Returns once all records are stored, or all before the first that is rejected.
async fn deliver<'a>(
    producer: &mut Producer,
    delivery: &mut Delivery,
    records: &'a [Record],
    timeout: Duration,
) -> Result<Option<Rejection<'a>>> {
    let (mut first_rejected, mut went_well) = (None::<Rejection>, Instant::now());
    loop {
        let mut batches = delivery.next_batches(records);
        batches.retain(|_, batch| first_rejected.as_ref().is_none_or(|first| batch[0].line < first.record.line));
        if batches.is_empty() {
            return Ok(first_rejected);
        }
        let outcome = producer.step(delivery, batches).await;
        first_rejected = first_rejected.into_iter().chain(outcome.found).min_by_key(|rejection| rejection.record.line);
        match outcome.error {
            None => went_well = Instant::now(),
            Some(error) if is_passing(&error) && went_well.elapsed() < timeout => tokio::time::sleep(RETRY_PAUSE).await,
            Some(error) => return Err(error),
        }
    }
}
