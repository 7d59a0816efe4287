//! A broker's watch over itself and its peers: for a false fence, isolation, a lost peer, and a stalled disk.

use std::sync::Arc;
use std::time::Duration;

use taffrail_metadata::proposals;
use taffrail_metadata::{BrokerState, Image};
use tokio::time::sleep;

use crate::broker::Broker;
use crate::replica::Input;

const INTERVAL: Duration = Duration::from_millis(500);
const RECONNECT_STAGGER: Duration = Duration::from_millis(400);
const RESCUE_BACKOFF: Duration = Duration::from_secs(30);

pub async fn feed_images(broker: Arc<Broker>) {
    let mut images = broker.metadata.subscribe();
    loop {
        broker.engine.send(Input::Image(images.borrow_and_update().clone()));
        if images.changed().await.is_err() {
            return;
        }
    }
}

/// A broker that reads of its own fence is evidently alive (rule 10).
pub async fn undo_false_fences(broker: Arc<Broker>) {
    let (me, mut images) = (broker.me, broker.metadata.subscribe());
    let fenced = |image: &Arc<Image>| me.find(image).is_some_and(|found| found.state == BrokerState::Fenced);
    while images.wait_for(fenced).await.is_ok() {
        tracing::warn!("this broker was fenced while running; coming back");
        let _ = broker.metadata.propose(move |image| proposals::unfence(image, me)).await;
        sleep(INTERVAL).await;
    }
}

/// Rule 12. A broker without peers has nobody who could have replaced it, and keeps serving.
pub fn is_isolated(broker: &Broker) -> bool {
    let has_peers = broker.metadata.image().unfenced_brokers().any(|(id, _)| id != broker.me.id);
    let silence = broker.peers.silence().min(broker.metadata.last_contact().elapsed());
    has_peers && silence > broker.settings.lease
}

pub async fn watch_isolation(broker: Arc<Broker>) {
    loop {
        sleep(INTERVAL).await;
        let isolated = is_isolated(&broker);
        if broker.isolated.send_if_modified(|known| std::mem::replace(known, isolated) != isolated) {
            match isolated {
                true => tracing::warn!("neither the store nor any peer answers; closing client connections"),
                false => tracing::info!("back in contact; serving clients again"),
            }
        }
    }
}

/// Makes clients reconnect when a broker has gone without a trace.
///
/// The protocol has no way to tell a client that a leader has moved. One that waits on the lost broker would do so
/// for its whole request timeout, a minute in librdkafka. A closed connection makes it ask for metadata.
pub async fn announce_lost_peers(broker: Arc<Broker>) {
    let mut hosted = broker.engine.subscribe();
    let mut before = hosted.borrow_and_update().image.clone();
    while hosted.changed().await.is_ok() {
        let image = hosted.borrow_and_update().image.clone();
        let fenced = |id| image.brokers.get(&id).is_some_and(|found| found.state == BrokerState::Fenced);
        let silent = |id| broker.peers.silence_of(id).is_some_and(|silence| silence > broker.settings.lease / 2);
        if !fenced(broker.me.id) && before.unfenced_brokers().any(|(id, _)| fenced(id) && silent(id)) {
            // Whichever broker the client asks next must know.
            broker.await_image(image.sequence).await;
            // If all closed at once, the lost broker would be the client's only connection, and the one that it asks.
            let turn = image.unfenced_brokers().position(|(id, _)| id == broker.me.id).unwrap_or(0) % 3;
            sleep(RECONNECT_STAGGER * turn as u32).await;
            tracing::info!("a broker is lost; asking clients to reconnect, so that they look for the new leaders");
            broker.reconnect.notify_waiters();
        }
        before = image;
    }
}

/// Rule 20. It runs outside the engine, whose thread may be the one that hangs.
pub async fn watch_disk(broker: Arc<Broker>) {
    loop {
        sleep(INTERVAL).await;
        let (me, stalled_ms) = (broker.me, broker.engine.stalled_ms());
        if stalled_ms == 0 || stalled_ms < broker.metadata.image().number("replica.lag.time.max.ms") as u64 {
            continue;
        }
        tracing::error!(stalled_ms, "the disk has stalled; handing partitions over");
        let rescue = broker.metadata.propose(move |image| proposals::hand_over_all(image, me));
        let _ = tokio::join!(tokio::time::timeout(RESCUE_BACKOFF, rescue), sleep(RESCUE_BACKOFF));
    }
}
