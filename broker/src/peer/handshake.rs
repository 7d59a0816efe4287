//! Both sides prove that they know the cluster's secret, bound to both brokers' ids and epochs (rule 14).

use std::io;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use taffrail_access::Vault;
use taffrail_metadata::proposals::Actor;
use taffrail_metadata::{BrokerEpoch, BrokerId};
use uuid::Uuid;

use super::channel::Channel;
use super::wire;
use crate::broker::Broker;
use crate::net::{FrameReader, Stream, send};

const PROTOCOL_VERSION: u16 = 1;
const MAX_HANDSHAKE_BYTES: usize = 256;
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
const MIN_SECRET_BYTES: usize = 16;

type Proof = [u8; 32];

#[derive(Clone)]
pub struct Secret(Hmac<Sha256>, Vault);

impl Secret {
    /// Whitespace around it does not count, so that a file's final newline cannot split a cluster.
    pub fn new(text: &[u8]) -> anyhow::Result<Self> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
        anyhow::ensure!(text.len() >= MIN_SECRET_BYTES, "the peer secret is shorter than {MIN_SECRET_BYTES} bytes");
        Ok(Self(Hmac::new_from_slice(&Sha256::digest(text))?, Vault::new(text)))
    }

    /// The same secret keeps users' credentials.
    pub fn vault(&self) -> Vault {
        self.1.clone()
    }

    fn sign(&self, side: Side, context: &Context) -> io::Result<Hmac<Sha256>> {
        let transcript = postcard::to_stdvec(&(side, context)).map_err(io::Error::other)?;
        Ok(self.0.clone().chain_update(transcript))
    }

    fn prove(&self, side: Side, context: &Context) -> io::Result<Proof> {
        Ok(self.sign(side, context)?.finalize().into_bytes().into())
    }

    fn verify(&self, side: Side, context: &Context, proof: &Proof) -> io::Result<()> {
        self.sign(side, context)?.verify_slice(proof).map_err(|_| refusal("it has another peer secret"))
    }
}

#[derive(Clone, Copy, Serialize)]
enum Side {
    Dialler,
    Acceptor,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    version: u16,
    cluster_id: Uuid,
    from: (BrokerId, BrokerEpoch),
    to: (BrokerId, BrokerEpoch),
    nonce: Uuid,
}

/// What both proofs cover.
#[derive(Serialize)]
struct Context {
    hello: Hello,
    challenge: Uuid,
    binding: Option<[u8; 32]>,
}

fn refusal(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, reason)
}

pub(super) fn reader(stream: &Stream) -> FrameReader<'_> {
    FrameReader::new(stream, MAX_HANDSHAKE_BYTES)
}

async fn receive<T: DeserializeOwned>(frames: &mut FrameReader<'_>) -> io::Result<T> {
    let frame = tokio::time::timeout(TIMEOUT, frames.next()).await??.ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(wire::parse(&frame)?.0)
}

pub(super) async fn greet(
    broker: &Broker,
    channel: &Channel,
    frames: &mut FrameReader<'_>,
    peer: Actor,
) -> io::Result<()> {
    let hello = Hello {
        version: PROTOCOL_VERSION,
        cluster_id: broker.metadata.image().cluster_id,
        from: (broker.me.id, broker.me.epoch),
        to: (peer.id, peer.epoch),
        nonce: Uuid::new_v4(),
    };
    send(&channel.stream, [wire::frame(&hello, 0)]).await?;
    let (challenge, proof): (Uuid, Proof) = receive(frames).await?;
    let context = Context { hello, challenge, binding: channel.binding };
    broker.peers.secret.verify(Side::Acceptor, &context, &proof)?;
    send(&channel.stream, [wire::frame(&broker.peers.secret.prove(Side::Dialler, &context)?, 0)]).await
}

pub(super) async fn answer(broker: &Broker, channel: &Channel, frames: &mut FrameReader<'_>) -> io::Result<Actor> {
    let hello: Hello = receive(frames).await?;
    let (image, peer) = (broker.metadata.image(), Actor { id: hello.from.0, epoch: hello.from.1 });
    if hello.version != PROTOCOL_VERSION {
        return Err(refusal("it speaks another version of the peer protocol"));
    }
    if hello.cluster_id != image.cluster_id || hello.to != (broker.me.id, broker.me.epoch) {
        return Err(refusal("it is looking for another broker"));
    }
    // An epoch that we have not heard of is welcome: it may be bringing us the image that has it.
    if image.brokers.get(&peer.id).is_some_and(|known| known.epoch > peer.epoch) {
        return Err(refusal("its broker has registered again"));
    }
    let context = Context { hello, challenge: Uuid::new_v4(), binding: channel.binding };
    let proof = broker.peers.secret.prove(Side::Acceptor, &context)?;
    send(&channel.stream, [wire::frame(&(context.challenge, proof), 0)]).await?;
    broker.peers.secret.verify(Side::Dialler, &context, &receive(frames).await?)?;
    Ok(peer)
}
