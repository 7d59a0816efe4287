//! Sessions between brokers. Each broker dials every other, and pushes the partitions that it leads over that
//! connection. Sessions also tell who is alive (rule 10), and spread the image while the store is down (rule 12).

mod channel;
mod dial;
mod handshake;
mod session;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use taffrail_metadata::BrokerId;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

pub use dial::dial_peers;
pub use handshake::Secret;
pub use wire::Outlet;

use crate::broker::Broker;
use crate::clock;
use crate::replica::{Direction, SessionId};

/// Connections on the peer port, proved or not. A cluster needs one for each other broker.
const MAX_INBOUND: usize = 4096;

pub struct Peers {
    secret: Secret,
    encryption: channel::Encryption,
    next_session: AtomicU64,
    last_heard_ms: AtomicU64,
    /// For each peer, up to a heartbeat out of date.
    heard_ms: Mutex<BTreeMap<BrokerId, u64>>,
    /// Active peers whose session closed under us and has not come back, with when.
    dropped_ms: Mutex<BTreeMap<BrokerId, u64>>,
    /// The image sequence that the peer of each session acts on.
    sequences: watch::Sender<BTreeMap<SessionId, u64>>,
    /// For each session that we dialled: its peer, and the way to give its heartbeats a payload.
    notes: Mutex<BTreeMap<SessionId, (BrokerId, mpsc::Sender<Bytes>)>>,
}

impl Peers {
    pub fn new(secret: Secret) -> anyhow::Result<Self> {
        let last_heard_ms = clock::now().monotonic_ms.into();
        Ok(Self {
            secret,
            encryption: channel::Encryption::new()?,
            next_session: AtomicU64::new(0),
            last_heard_ms,
            heard_ms: Mutex::default(),
            dropped_ms: Mutex::default(),
            sequences: watch::Sender::default(),
            notes: Mutex::default(),
        })
    }

    /// How long ago any peer was last heard.
    pub fn silence(&self) -> Duration {
        Duration::from_millis(clock::now().monotonic_ms.saturating_sub(self.last_heard_ms.load(Ordering::Relaxed)))
    }

    pub fn silence_of(&self, peer: BrokerId) -> Option<Duration> {
        Some(Duration::from_millis(clock::now().monotonic_ms.saturating_sub(*self.heard_ms.lock().get(&peer)?)))
    }

    /// The peers whose process may have ended within the last `window`.
    pub fn dropped_within(&self, window: Duration) -> Vec<BrokerId> {
        let since_ms = clock::now().monotonic_ms.saturating_sub(window.as_millis() as u64);
        self.dropped_ms.lock().iter().filter(|(_, at_ms)| **at_ms > since_ms).map(|(id, _)| *id).collect()
    }

    /// The note is lost if the peer is out of reach.
    pub fn send_note(&self, to: BrokerId, note: Bytes) {
        if let Some((_, outlet)) = self.notes.lock().values().rfind(|(peer, _)| *peer == to) {
            let _ = outlet.try_send(note);
        }
    }

    pub fn note_outlets(&self) -> Vec<(SessionId, mpsc::Sender<Bytes>)> {
        self.notes.lock().iter().map(|(session, (_, outlet))| (*session, outlet.clone())).collect()
    }

    /// Waits until every connected peer acts on this image or a later one.
    pub async fn reached(&self, sequence: u64) {
        let _ = self.sequences.subscribe().wait_for(|all| all.values().all(|theirs| *theirs >= sequence)).await;
    }
}

pub async fn accept_peers(broker: Arc<Broker>, listener: TcpListener) {
    let mut sessions = JoinSet::new();
    loop {
        tokio::select! {
            stream = crate::net::accept(&listener), if sessions.len() < MAX_INBOUND => {
                let broker = broker.clone();
                sessions.spawn(async move {
                    if let Err(error) = accept_session(&broker, stream).await {
                        tracing::debug!(%error, "refused a connection on the peer port");
                    }
                });
            }
            Some(_) = sessions.join_next() => {}
        }
    }
}

async fn accept_session(broker: &Broker, socket: TcpStream) -> std::io::Result<()> {
    let channel = broker.peers.encryption.accept(socket).await?;
    let mut frames = handshake::reader(&channel.stream);
    let peer = handshake::answer(broker, &channel, &mut frames).await?;
    session::run(broker, &channel.stream, frames, peer, Direction::Inbound).await;
    Ok(())
}
