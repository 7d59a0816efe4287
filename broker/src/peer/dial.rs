//! Keeps a session to every other broker, and notices at once when one's process is gone (rule 10).

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use taffrail_metadata::proposals::{self, Actor};
use taffrail_metadata::{BrokerState, Endpoint};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::{handshake, session};
use crate::broker::Broker;
use crate::replica::Direction;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub async fn dial_peers(broker: Arc<Broker>) {
    let (mut tasks, mut dialling) = (JoinSet::new(), BTreeMap::new());
    let mut images = broker.metadata.subscribe();
    loop {
        let image = images.borrow_and_update().clone();
        for (&id, found) in image.brokers.iter().filter(|(id, _)| **id != broker.me.id) {
            if dialling.get(&id).is_none_or(|(epoch, _)| *epoch != found.epoch) {
                let (peer, endpoint) = (Actor { id, epoch: found.epoch }, found.registration.peer.clone());
                let task = tasks.spawn(keep_session(broker.clone(), peer, endpoint));
                dialling.insert(id, (found.epoch, task)).into_iter().for_each(|(_, earlier)| earlier.abort());
            }
        }
        while tasks.try_join_next().is_some() {}
        if images.changed().await.is_err() {
            return;
        }
    }
}

async fn keep_session(broker: Arc<Broker>, peer: Actor, endpoint: Endpoint) {
    let mut images = broker.metadata.subscribe();
    let (mut was_established, mut complained, mut pause) = (false, false, FIRST_PAUSE);
    loop {
        // Nobody listens at a fenced broker's address, or somebody else does. If it lives, it dials us.
        let unfenced =
            images.wait_for(|image| peer.find(image).is_some_and(|found| found.state != BrokerState::Fenced));
        if unfenced.await.is_err() {
            return;
        }
        match attempt(&broker, peer, &endpoint).await {
            Ok(reason) => {
                tracing::info!(peer = peer.id, %reason, "the session to a peer ended");
                if reason.kind() != io::ErrorKind::TimedOut && peer.is_active(&broker.hosted().image) {
                    broker.peers.dropped_ms.lock().insert(peer.id, crate::clock::now().monotonic_ms);
                }
                (was_established, complained, pause) = (true, false, FIRST_PAUSE);
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused && was_established => {
                was_established = !fence(&broker, peer).await;
            }
            Err(error) if pause == LONGEST_PAUSE && !std::mem::replace(&mut complained, true) => {
                tracing::warn!(peer = peer.id, address = %endpoint, %error, "cannot reach a peer");
            }
            Err(_) => {}
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Fails if no session comes about. Otherwise returns why it ended.
async fn attempt(broker: &Broker, peer: Actor, endpoint: &Endpoint) -> io::Result<io::Error> {
    let stream =
        tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect((endpoint.host.as_str(), endpoint.port))).await??;
    stream.set_nodelay(true)?;
    let channel = broker.peers.encryption.dial(stream, broker.settings.peer_protocol).await?;
    let mut frames = handshake::reader(&channel.stream);
    handshake::greet(broker, &channel, &mut frames, peer).await?;
    broker.peers.dropped_ms.lock().remove(&peer.id);
    Ok(session::run(broker, &channel.stream, frames, peer, Direction::Outbound).await)
}

/// Whether the question is settled. While the store is down it is asked again, each time on a fresh refusal.
async fn fence(broker: &Broker, peer: Actor) -> bool {
    let me = broker.me;
    let proposal = broker.metadata.propose(move |image| proposals::fence_refused(image, me, peer));
    tokio::time::timeout(CONNECT_TIMEOUT, proposal).await.is_ok_and(|outcome| outcome.is_ok())
}
