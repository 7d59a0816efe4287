//! `taffrail produce --spool`. A thread moves the input into the spool, whatever the cluster does. This task drains it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use serde_json::json;
use taffrail_protocol::batch::Compression;
use tokio::sync::watch;

use super::produce::{Receipts, summarize};
use crate::client::{Client, RETRY_PAUSE};
use crate::connect::Settings;
use crate::failure::{fail, is_passing};
use crate::producer::{CHUNK_BYTES, Producer, Rejection, Session};
use crate::records::Input;
use crate::spool::{Chunk, Sending, Spool};
use crate::ui::{self, Outage, Ui};
use crate::units::count;

const MAX_PAUSE: Duration = Duration::from_secs(2);
/// A failover is over sooner, and is not worth a line.
const QUIET_OUTAGE: Duration = Duration::from_secs(1);

pub struct Sender {
    settings: Settings,
    topic: String,
    compression: Compression,
    spool: Arc<Spool>,
    producer: Option<Producer>,
    /// This process's own. One found in the spool serves only the chunk that was in flight: were the spool a copy, new
    /// records under its sequence numbers would pass for repeats, and be dropped.
    session: Option<Session>,
    sent: usize,
    rejected: usize,
}

/// The chunk at the front of the spool.
struct Flight {
    chunk: Chunk,
    sending: Option<Sending>,
    is_inherited: bool,
    rejected: usize,
}

/// What one round came to, unless the spool itself failed.
enum Round {
    Went,
    Finished,
    Stalled(Error),
}

impl Sender {
    pub fn new(settings: Settings, topic: &str, compression: Compression, spool: Spool) -> Self {
        let (topic, spool) = (topic.to_owned(), Arc::new(spool));
        Self { settings, topic, compression, spool, producer: None, session: None, sent: 0, rejected: 0 }
    }

    pub async fn run(mut self, mut input: Input, receipts: Receipts, ui: &Ui) -> Result<()> {
        let ((appended, arrivals), spool) = (watch::channel(()), self.spool.clone());
        let intake = std::thread::spawn(move || {
            loop {
                let piece = input.next_chunk(CHUNK_BYTES.min(spool.piece_bytes()))?;
                if piece.is_empty() {
                    return anyhow::Ok(());
                }
                spool.append(&piece)?;
                appended.send_replace(());
                receipts.give(&piece)?;
            }
        });
        let stalled = self.drain(arrivals).await?;
        let taken = intake.join().unwrap_or_else(|_| fail!(Failed, "the input could not be read"));
        self.spool.tidy()?;
        let waiting = self.spool.waiting_records();
        // A reader that has left is no failure, and must hide none.
        let told = summarize(
            ui,
            json!({"topic": self.topic, "sent": self.sent, "waiting": waiting, "rejected": self.rejected}),
        );
        taken?;
        match stalled {
            Some(error) => fail!(Spooled, "{} left in the spool: {error:#}", count(waiting, "record")),
            None if self.rejected == 0 => told,
            None => fail!(BadInput, "{} set aside in {:?}", count(self.rejected, "record"), self.spool.rejected_path()),
        }
    }

    /// Returns after the input has ended: once the spool is empty, or with the reason why it stays as it is.
    async fn drain(&mut self, mut arrivals: watch::Receiver<()>) -> Result<Option<Error>> {
        let (mut flight, mut outage) = (None, Outage::default());
        let (mut went_well, mut pause) = (Instant::now(), RETRY_PAUSE);
        loop {
            let has_ended = arrivals.has_changed().is_err();
            if flight.is_none() {
                let sending = self.spool.sending();
                flight = self.spool.front(CHUNK_BYTES)?.map(|chunk| Flight {
                    chunk,
                    is_inherited: sending.is_some(),
                    sending,
                    rejected: 0,
                });
            }
            let round = match &mut flight {
                Some(flight) => self.round(flight).await?,
                None if has_ended => return Ok(None),
                None => {
                    drop(arrivals.changed().await);
                    went_well = Instant::now();
                    continue;
                }
            };
            match round {
                Round::Stalled(error) => {
                    let is_lasting = |patience| !is_passing(&error) || went_well.elapsed() >= patience;
                    match arrivals.has_changed().is_err() {
                        true if is_lasting(self.settings.timeout) => return Ok(Some(error)),
                        false if is_lasting(QUIET_OUTAGE) => outage.note(&error, "records wait in the spool"),
                        _ => {}
                    }
                    tokio::time::sleep(pause).await;
                    pause = MAX_PAUSE.min(pause * 2);
                    continue;
                }
                Round::Finished => {
                    flight = None;
                    outage.end();
                }
                Round::Went => {}
            }
            (went_well, pause) = (Instant::now(), RETRY_PAUSE);
        }
    }

    async fn round(&mut self, flight: &mut Flight) -> Result<Round> {
        let producer = match &mut self.producer {
            Some(producer) => producer,
            absent => {
                let connect = async {
                    Producer::new(Client::connect(&self.settings).await?.impatient(), &self.topic, self.compression)
                        .await
                };
                match connect.await {
                    Ok(producer) => absent.insert(producer),
                    Err(error) => return Ok(Round::Stalled(error)),
                }
            }
        };
        let sending = match &mut flight.sending {
            Some(sending) => sending,
            unplanned => match producer.plan(self.session.as_ref()).await {
                Ok(delivery) => unplanned.insert(Sending { end: flight.chunk.end, delivery }),
                Err(error) => return Ok(Round::Stalled(error)),
            },
        };
        self.spool.record(sending)?;
        let batches = sending.delivery.next_batches(&flight.chunk.records);
        let outcome = producer.step(&mut sending.delivery, batches).await;
        for Rejection { record, reason } in outcome.found {
            self.spool.set_aside(&self.topic, record)?;
            ui::warn(format_args!("line {}: {reason:#}; it is set aside", record.line));
            (self.rejected, flight.rejected) = (self.rejected + 1, flight.rejected + 1);
        }
        if !sending.delivery.next_batches(&flight.chunk.records).is_empty() {
            self.spool.record(sending)?;
            return Ok(outcome.error.map_or(Round::Went, Round::Stalled));
        }
        self.spool.release(&flight.chunk)?;
        self.sent += flight.chunk.records.len().saturating_sub(flight.rejected);
        self.session = Some(sending.delivery.session.clone()).filter(|_| !flight.is_inherited);
        Ok(Round::Finished)
    }
}
