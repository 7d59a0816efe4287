//! A client's connection. Requests start as they arrive, and are answered in their order.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::frames::Budget;
use super::{FrameReader, send};
use crate::api::{self, Client, Pending};
use crate::broker::Broker;

/// Requests of one connection that have started and are not answered yet. Beyond these, we stop reading.
const MAX_PIPELINED: usize = 256;
/// The same in bytes, as each API counts them. A request that holds all of it runs alone.
const MAX_PIPELINED_BYTES: usize = 1 << 20;
/// Answers that are ready together leave together, up to this many pieces.
const MAX_CHUNKS_PER_SEND: usize = 64;
/// How long the requests of a client that has stopped sending may still take. It may be waiting for the answers, or
/// have left a last commit behind; but a parked fetch must not keep a dead connection.
const CLOSING_GRACE: Duration = Duration::from_secs(2);

/// For the requests that outgrow a receive buffer, on all connections together. Clients give up on a request after
/// 30 s by default.
static LARGE_REQUESTS: Budget = Budget::new(256 << 20, Duration::from_secs(30));

type Queued = (Pending, OwnedSemaphorePermit);

/// Serves one listener until it is dropped, which closes its connections too.
pub async fn serve_clients(broker: Arc<Broker>, name: Arc<str>, listener: TcpListener) {
    let mut connections = JoinSet::new();
    let mut isolated = broker.isolated.subscribe();
    loop {
        tokio::select! {
            stream = super::accept(&listener) => {
                if !*isolated.borrow() {
                    connections.spawn(serve(broker.clone(), name.clone(), stream));
                }
            }
            Some(_) = connections.join_next() => {}
            // Clients that stayed would wait here for ever, rather than find the brokers that can serve them.
            Ok(()) = isolated.changed() => if *isolated.borrow() {
                connections.abort_all();
            },
        }
    }
}

async fn serve(broker: Arc<Broker>, listener: Arc<str>, mut stream: TcpStream) {
    let Ok(address) = stream.peer_addr() else { return };
    let _counted = broker.metrics.count_connection();
    let client = Arc::new(Client::new(broker, listener, address));
    let (queue, answers) = mpsc::channel(MAX_PIPELINED);
    let last_active = parking_lot::Mutex::new(Instant::now());
    let reading = async {
        read_requests(&stream, &client, queue).await;
        tokio::time::sleep(CLOSING_GRACE).await;
    };
    let result = tokio::select! {
        biased;
        () = reading => Ok(()),
        result = write_answers(&stream, answers, &last_active) => result,
        () = idle(&last_active, client.broker.settings.max_idle) => Ok(()),
    };
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::Other) => {
            tracing::info!(client = %address, %error, "closed a connection");
        }
        Err(_) => {}
        // Closing over unread requests would reset the connection, which can take answers from the client.
        Ok(()) => {
            let _ = stream.shutdown().await;
            let _ = timeout(CLOSING_GRACE, copy(&mut stream, &mut sink())).await;
        }
    }
}

/// Returns when the client has stopped sending, or is to reconnect. After a bad request, the writer ends the
/// connection in its turn.
async fn read_requests(stream: &TcpStream, client: &Arc<Client>, queue: mpsc::Sender<Queued>) {
    let mut frames = FrameReader::new(stream, client.broker.settings.max_request_bytes).within(&LARGE_REQUESTS);
    let room = Arc::new(Semaphore::new(MAX_PIPELINED_BYTES));
    let mut reconnect = pin!(client.broker.reconnect.notified());
    loop {
        let Ok(slot) = queue.reserve().await else { return };
        let reserve = |bytes: usize| room.clone().acquire_many_owned(bytes.min(MAX_PIPELINED_BYTES - 1) as u32);
        // One byte before it starts, so that it waits behind a request that holds all the room.
        let Ok(mut permit) = reserve(1).await else { return };
        // Only between requests: each is either answered or never run, so that sending it again doubles nothing.
        let next = tokio::select! {
            biased;
            () = &mut reconnect => return,
            next = frames.next() => next,
        };
        let frame = match next {
            Ok(Some(frame)) => Ok(frame),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(error),
            Ok(None) | Err(_) => return,
        };
        let started = async { api::start(client, frame?).await }.await;
        frames.release_budget();
        match started {
            Ok(started) => {
                let Ok(held) = reserve(started.held_bytes).await else { return };
                permit.merge(held);
                slot.send((started.answer, permit));
            }
            Err(error) => {
                slot.send((std::future::ready(Err(error)).boxed(), permit));
                return std::future::pending().await;
            }
        }
    }
}

async fn write_answers(
    stream: &TcpStream,
    mut answers: mpsc::Receiver<Queued>,
    last_active: &parking_lot::Mutex<Instant>,
) -> io::Result<()> {
    let mut ready = Vec::new();
    while let Some((mut pending, _permit)) = answers.recv().await {
        let answer = match futures::poll!(&mut pending) {
            std::task::Poll::Ready(answer) => answer,
            std::task::Poll::Pending => {
                send(stream, ready.drain(..)).await?;
                pending.await
            }
        };
        let closing = answer.map(|chunks| ready.extend(chunks));
        if answers.is_empty() || closing.is_err() || ready.len() >= MAX_CHUNKS_PER_SEND || holds_much(&ready) {
            send(stream, ready.drain(..)).await?;
        }
        closing?;
        *last_active.lock() = Instant::now();
    }
    Ok(())
}

fn holds_much(chunks: &[super::Chunk]) -> bool {
    chunks.last().is_some_and(|chunk| !matches!(chunk, super::Chunk::Bytes(bytes) if bytes.len() < 16 << 10))
}

async fn idle(last_active: &parking_lot::Mutex<Instant>, limit: Duration) {
    loop {
        let Some(deadline) = last_active.lock().checked_add(limit) else { return std::future::pending().await };
        if deadline <= Instant::now() {
            return;
        }
        sleep_until(deadline).await;
    }
}
