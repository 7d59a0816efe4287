//! A client's connection. Requests start as they arrive, and are answered in their order.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::memory::Held;
use super::{Chunk, FrameReader, Lane, Stream, send};
use crate::api::{self, Client, MAX_LOGIN_REQUEST_BYTES, Next, Pending};
use crate::metrics::Arrival;

/// Requests of one connection that have started and are not answered yet. Beyond these, we stop reading.
const MAX_PIPELINED: usize = 256;
/// The same in bytes, as each API counts them. A request that holds all of it runs alone.
const MAX_PIPELINED_BYTES: usize = 1 << 20;
/// Answers that are ready together leave together, up to this many pieces.
const MAX_CHUNKS_PER_SEND: usize = 64;
/// How long the requests of a client that has stopped sending may still take. It may be waiting for the answers, or
/// have left a last commit behind; but a parked fetch must not keep a dead connection.
const CLOSING_GRACE: Duration = Duration::from_secs(2);

type Queued<'a> = (Pending, OwnedSemaphorePermit, Option<Held<'a>>, Option<Arrival>);

/// Fails with the reason, if that is worth telling.
pub(super) async fn serve(client: &Arc<Client>, stream: Stream) -> io::Result<()> {
    let (queue, answers) = mpsc::channel(MAX_PIPELINED);
    let last_active = parking_lot::Mutex::new(Instant::now());
    let mut refusal = None;
    let reading = async {
        refusal = read_requests(&stream, client, queue).await;
        sleep(CLOSING_GRACE).await;
    };
    let late_login = async {
        if client.session.lock().is_stranger() {
            sleep(client.broker.settings.login_timeout).await;
        }
        if !client.session.lock().is_stranger() {
            std::future::pending().await
        }
    };
    let result = tokio::select! {
        biased;
        () = reading => Ok(()),
        result = write_answers(&stream, client, answers, &last_active) => result,
        () = idle(&last_active, client.broker.settings.max_idle) => Ok(()),
        () = late_login => Err(io::Error::other("it did not log in in time")),
        () = client.account.hoards(|| stream.moved_bytes()) => {
            Err(io::Error::other("it stood still with memory that others were waiting for"))
        }
    };
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::Other) => return Err(error),
        Err(_) => {}
        Ok(()) => _ = timeout(CLOSING_GRACE, stream.close()).await,
    }
    refusal.map_or(Ok(()), Err)
}

/// Returns when the client has stopped sending or is to reconnect, or with the reason when it was turned away. After
/// a bad request, the writer ends the connection in its turn.
async fn read_requests<'a>(
    stream: &'a Stream,
    client: &'a Arc<Client>,
    queue: mpsc::Sender<Queued<'a>>,
) -> Option<io::Error> {
    let mut frames = FrameReader::new(stream, 0).on(&client.account);
    let room = Arc::new(Semaphore::new(MAX_PIPELINED_BYTES));
    let mut reconnect = pin!(client.broker.reconnect.notified());
    loop {
        let slot = queue.reserve().await.ok()?;
        let reserve = |bytes: usize| room.clone().acquire_many_owned(bytes.min(MAX_PIPELINED_BYTES - 1) as u32);
        // One byte before it starts, so that it waits behind a request that holds all the room.
        let mut permit = reserve(1).await.ok()?;
        let is_stranger = client.session.lock().is_stranger();
        frames.set_max_frame_bytes(if is_stranger {
            MAX_LOGIN_REQUEST_BYTES
        } else {
            client.broker.settings.max_request_bytes
        });
        // Only between requests: each is either answered or never run, so that sending it again doubles nothing.
        let next = tokio::select! {
            biased;
            () = &mut reconnect => return None,
            next = frames.next() => next,
        };
        let frame = match next {
            Ok(Some(frame)) => Ok(frame),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(error),
            Ok(None) | Err(_) => return None,
        };
        // Running one that has a buffer frees more than it takes.
        if !frames.has_reservation() {
            client.account.await_room().await;
        }
        let mut arrival = None;
        let started = async { api::start(client, frame?, &mut arrival).await }.await;
        frames.finish_frame();
        match started {
            Ok(started) => {
                let memory = client.account.overdraw(Lane::Ordinary, started.held_bytes);
                let share = if matches!(started.next, Next::WaitsForTheAnswer) {
                    MAX_PIPELINED_BYTES
                } else {
                    started.held_bytes + started.weight_bytes
                };
                permit.merge(reserve(share).await.ok()?);
                slot.send((started.answer, permit, Some(memory), arrival));
                match started.next {
                    Next::Close(reason) => return Some(reason),
                    Next::WaitsFor(throttle) => {
                        frames.shrink();
                        sleep(throttle).await;
                    }
                    Next::Overlaps | Next::WaitsForTheAnswer => {}
                }
            }
            Err(error) => {
                slot.send((std::future::ready(Err(error)).boxed(), permit, None, None));
                return std::future::pending().await;
            }
        }
    }
}

async fn write_answers(
    stream: &Stream,
    client: &Client,
    mut answers: mpsc::Receiver<Queued<'_>>,
    last_active: &parking_lot::Mutex<Instant>,
) -> io::Result<()> {
    let mut ready = Vec::new();
    while let Some((mut pending, _permit, _memory, arrival)) = answers.recv().await {
        let answer = match futures::poll!(&mut pending) {
            std::task::Poll::Ready(answer) => answer,
            std::task::Poll::Pending => {
                send_answers(stream, client, &mut ready).await?;
                pending.await
            }
        };
        arrival.into_iter().for_each(|arrival| client.broker.metrics.events.count_answer(arrival));
        let closing = answer.map(|chunks| ready.extend(chunks));
        if answers.is_empty() || closing.is_err() || ready.len() >= MAX_CHUNKS_PER_SEND || holds_much(&ready) {
            send_answers(stream, client, &mut ready).await?;
        }
        closing?;
        *last_active.lock() = Instant::now();
    }
    Ok(())
}

async fn send_answers(stream: &Stream, client: &Client, ready: &mut Vec<Chunk>) -> io::Result<()> {
    let _memory = client.account.overdraw(Lane::Ordinary, send::held_bytes(ready));
    send(stream, ready.drain(..)).await
}

fn holds_much(chunks: &[Chunk]) -> bool {
    chunks.last().is_some_and(|chunk| !matches!(chunk, Chunk::Bytes(bytes) if bytes.len() < 16 << 10))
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
