//! One proved connection, from either side.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use taffrail_metadata::proposals::Actor;
use tokio::sync::mpsc;

use super::wire::{self, Outgoing, Outlet, Packet};
use crate::broker::Broker;
use crate::clock;
use crate::net::{FrameReader, Stream, send};
use crate::replica::{Direction, Input, Message, Payload, SessionId};

const HEARTBEATS_PER_LEASE: u32 = 6;
/// A peer's image is fetched only if the store's own watch has not brought it by then.
const IMAGE_GRACE: Duration = Duration::from_millis(250);
const MAX_QUEUED_NOTES: usize = 8;

struct Session<'a> {
    broker: &'a Broker,
    id: SessionId,
    peer: Actor,
    outlet: Outlet,
    heard_ms: AtomicU64,
    their_sequence: tokio::sync::watch::Sender<u64>,
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.broker.peers.sequences.send_modify(|all| _ = all.remove(&self.id));
        self.broker.peers.notes.lock().remove(&self.id);
        self.broker.engine.send(Input::SessionDown { session: self.id });
    }
}

/// Returns why the session ended.
pub(super) async fn run(
    broker: &Broker,
    stream: &Stream,
    mut frames: FrameReader<'_>,
    peer: Actor,
    direction: Direction,
) -> io::Error {
    frames.set_max_frame_bytes(i32::MAX as usize);
    let (sender, outgoing) = mpsc::unbounded_channel();
    let session = Session {
        broker,
        id: broker.peers.next_session.fetch_add(1, Ordering::Relaxed),
        peer,
        outlet: Outlet(sender),
        heard_ms: clock::now().monotonic_ms.into(),
        their_sequence: Default::default(),
    };
    broker.engine.session_up(session.id, peer, direction, session.outlet.clone());
    let (note_outlet, notes) = mpsc::channel(MAX_QUEUED_NOTES);
    if direction == Direction::Outbound {
        broker.peers.notes.lock().insert(session.id, (peer.id, note_outlet));
    }
    // Frames are read and written far more often than the rest is due, so only these two share their wake-ups.
    let traffic = async {
        tokio::select! {
            biased;
            ended = write(stream, outgoing) => ended,
            ended = session.read(&mut frames) => ended,
        }
    };
    let ended = tokio::select! {
        biased;
        ended = traffic => ended,
        ended = session.keep_alive(notes) => ended,
        ended = session.keep_up() => ended,
    };
    ended.err().unwrap_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

async fn write(stream: &Stream, mut outgoing: mpsc::UnboundedReceiver<Outgoing>) -> io::Result<()> {
    let (mut waiting, mut chunks) = (Vec::new(), Vec::new());
    while outgoing.recv_many(&mut waiting, 64).await > 0 {
        for next in waiting.drain(..) {
            match next {
                Outgoing::Frames(frames) => chunks.extend(frames),
                Outgoing::HangUp => return Err(io::Error::other("the peer has opened another session")),
            }
        }
        send(stream, chunks.drain(..)).await?;
    }
    Ok(())
}

impl Session<'_> {
    async fn read(&self, frames: &mut FrameReader<'_>) -> io::Result<()> {
        while let Some(first) = frames.next().await? {
            let now_ms = clock::now().monotonic_ms;
            self.heard_ms.store(now_ms, Ordering::Relaxed);
            self.broker.peers.last_heard_ms.store(now_ms, Ordering::Relaxed);
            let (mut next, mut messages) = (Some(first), Vec::new());
            while let Some(frame) = next {
                messages.extend(self.take(&frame)?);
                next = frames.buffered()?;
            }
            if !messages.is_empty() {
                self.broker.engine.send(Input::Received { session: self.id, messages });
            }
        }
        Ok(())
    }

    /// Returns what is for the engine.
    fn take(&self, frame: &Bytes) -> io::Result<Option<Message>> {
        match wire::parse(frame)? {
            (Packet::Replication(Message::Append(mut append)), payload) => {
                append.payload = Payload::checked(payload);
                return Ok(Some(Message::Append(append)));
            }
            (Packet::Replication(message), _) => return Ok(Some(message)),
            (Packet::Heartbeat { image_sequence }, note) => {
                self.broker.metrics.exchange.receive(self.peer.id, image_sequence, &note);
                if self.their_sequence.send_if_modified(|known| std::mem::replace(known, image_sequence) != *known) {
                    self.broker.peers.sequences.send_modify(|all| _ = all.insert(self.id, image_sequence));
                }
            }
            (Packet::ImageWanted, _) => self.outlet.send(&Packet::Image, self.broker.metadata.bundle()),
            (Packet::Image, bundle) => {
                let (metadata, bundle) = (self.broker.metadata.clone(), Bytes::copy_from_slice(&bundle));
                tokio::spawn(async move {
                    if let Err(error) = metadata.adopt(bundle).await {
                        tracing::warn!(%error);
                    }
                });
            }
        }
        Ok(None)
    }

    /// Sends heartbeats, and ends a session whose peer is silent or superseded.
    async fn keep_alive(&self, mut notes: mpsc::Receiver<Bytes>) -> io::Result<()> {
        let (lease, mut hosted) = (self.broker.settings.lease, self.broker.engine.subscribe());
        // Counted in heartbeats, so that a pause of our own process is not taken for the peer's silence.
        let (mut silent_beats, mut last_heard_ms) = (0, 0);
        let mut beats = tokio::time::interval(lease / HEARTBEATS_PER_LEASE);
        beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while silent_beats < HEARTBEATS_PER_LEASE {
            let mut note = Bytes::new();
            tokio::select! {
                _ = beats.tick() => {
                    let heard_ms = self.heard_ms.load(Ordering::Relaxed);
                    self.broker.peers.heard_ms.lock().insert(self.peer.id, heard_ms);
                    silent_beats = if std::mem::replace(&mut last_heard_ms, heard_ms) == heard_ms { silent_beats + 1 } else { 0 };
                }
                Ok(()) = hosted.changed() => {}
                Some(next) = notes.recv() => note = next,
            }
            let image = hosted.borrow_and_update().image.clone();
            if image.brokers.get(&self.peer.id).is_some_and(|known| known.epoch > self.peer.epoch) {
                return Err(io::Error::other("its broker has registered again"));
            }
            self.outlet.send(&Packet::Heartbeat { image_sequence: image.sequence }, note);
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    /// Asks for the peer's image when ours stays behind it (rule 12).
    async fn keep_up(&self) -> io::Result<()> {
        let (mut theirs, metadata) = (self.their_sequence.subscribe(), &self.broker.metadata);
        loop {
            let ahead = theirs.wait_for(|sequence| *sequence > metadata.image().sequence).await;
            let sequence = ahead.map(|sequence| *sequence).map_err(io::Error::other)?;
            tokio::time::sleep(IMAGE_GRACE).await;
            if sequence > metadata.image().sequence {
                self.outlet.send(&Packet::ImageWanted, Bytes::new());
                let mut ours = metadata.subscribe();
                let arrived = ours.wait_for(|image| image.sequence >= sequence);
                let _ = tokio::time::timeout(self.broker.settings.lease / 3, arrived).await;
            }
        }
    }
}
