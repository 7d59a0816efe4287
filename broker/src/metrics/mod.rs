//! One broker's Prometheus metrics. A scrape reads local state only (rule 13).

mod ages;
pub mod catalog;
mod changes;
mod cluster;
mod events;
mod exchange;
mod groups;
mod health;
mod offsets;
mod page;
mod replicas;

use std::sync::Arc;

use taffrail_metadata::Image;
use taffrail_store::Renewals;
use tokio::sync::{Mutex, watch};

use self::ages::Ages;
pub use self::events::BUCKETS_S;
pub(crate) use self::events::{Arrival, Events};
use self::exchange::Exchange;
use self::offsets::KnownOffsets;
use self::page::{Detail, Page};
use self::replicas::Totals;
use crate::auth::Listener;
use crate::broker::Broker;
use crate::replica::Hosted;
use crate::{clock, vigil};

pub(crate) struct Metrics {
    pub events: Events,
    pub exchange: Exchange,
    renewals: watch::Receiver<Renewals>,
    listeners: Vec<Arc<Listener>>,
    started_ms: i64,
    /// What one scrape leaves for the next. Scrapes take turns, so however many come, they use one thread.
    memory: Arc<Mutex<(Ages, Totals)>>,
}

impl Metrics {
    pub fn new(events: Events, renewals: watch::Receiver<Renewals>, listeners: Vec<Arc<Listener>>) -> Self {
        let (exchange, memory) = Default::default();
        Self { events, exchange, renewals, listeners, started_ms: clock::wall_ms(), memory }
    }
}

/// The state that one scrape describes.
struct Scrape<'a> {
    broker: &'a Broker,
    hosted: Arc<Hosted>,
    /// The newest, which the engine may not have applied yet.
    image: Arc<Image>,
    /// Otherwise the image may be old, and other brokers emit what it gives to this one.
    is_informed: bool,
    offsets: KnownOffsets,
    detail: Detail,
    wall_ms: i64,
}

pub(crate) async fn render(broker: Arc<Broker>) -> anyhow::Result<String> {
    let mut memory = broker.metrics.memory.clone().lock_owned().await;
    let render = move || {
        let (hosted, image, (ages, totals)) = (broker.hosted(), broker.metadata.image(), &mut *memory);
        let offsets = broker.metrics.exchange.offsets.lock().clone();
        let is_informed = !vigil::is_isolated(&broker) && broker.metadata.stalled_for() < broker.settings.lease;
        let (detail, wall_ms) = (Detail::of(&image), clock::wall_ms());
        let scrape = Scrape { broker: &broker, hosted, image, is_informed, offsets, detail, wall_ms };
        let mut page = Page::default();
        scrape.cluster(&mut page);
        scrape.partitions(&mut page);
        scrape.groups(&mut page, ages);
        scrape.traffic(&mut page, totals);
        scrape.logs(&mut page);
        scrape.store(&mut page);
        scrape.disk(&mut page);
        scrape.clients(&mut page);
        scrape.process(&mut page);
        broker.metrics.events.write(&mut page)?;
        Ok(page.0)
    };
    tokio::task::spawn_blocking(render).await?
}

/// Gathers what scrapes will need.
pub(crate) async fn run(broker: Arc<Broker>) {
    tokio::join!(changes::count(&broker), exchange::spread_offsets(&broker), exchange::answer(&broker));
}
