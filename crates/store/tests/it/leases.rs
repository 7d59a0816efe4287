//! Keepers, electors and expiry together, on the simulated clock.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use taffrail_store::{
    DEFAULT_LEASE_DURATION as DURATION, Elector, ExpiryWatch, LeaseKeeper, LeaseName, Link, MemoryStore, Store,
    VolumeNote, watch_expiry,
};
use tokio::time::{Instant, sleep};

use crate::support::*;

struct Broker {
    store: Arc<MemoryStore>,
    keeper: LeaseKeeper,
    elector: Elector,
    expiry: ExpiryWatch,
}

impl Broker {
    fn leads(&self) -> bool {
        *self.elector.is_leader().borrow()
    }
}

fn keep(store: &Arc<MemoryStore>, broker: i32, identity: &str) -> LeaseKeeper {
    LeaseKeeper::start(store.clone(), broker, identity, VolumeNote::Cluster(CLUSTER), DURATION)
}

/// Three brokers whose timers are out of step. Broker 0 is the controller.
async fn cluster(rng: &mut Rng) -> Vec<Broker> {
    let (server, mut brokers) = (MemoryStore::new(), Vec::new());
    for id in 0..3 {
        let (store, identity) = (Arc::new(server.connect()), format!("process-{id}"));
        store.set_latency(millis(rng.u64(2..30)));
        let keeper = keep(&store, id, &identity);
        keeper.held().await;
        let elector = Elector::start(store.clone(), LeaseName::Controller, identity, DURATION);
        sleep(millis(rng.u64(100..2_000))).await;
        brokers.push(Broker { expiry: watch_expiry(store.clone(), DURATION), store, keeper, elector });
    }
    sleep(millis(rng.u64(2_000..8_000))).await;
    assert_eq!(leaders(&brokers), [0]);
    brokers
}

fn leaders(brokers: &[Broker]) -> Vec<usize> {
    (0..brokers.len()).filter(|id| brokers[*id].leads()).collect()
}

async fn throughout(time: Duration, check: impl Fn()) {
    let end = Instant::now() + time;
    while Instant::now() < end {
        sleep(millis(50)).await;
        check();
    }
}

fn nobody_expires(brokers: &[Broker], case: impl std::fmt::Debug) {
    assert!(brokers.iter().all(|broker| broker.expiry.expired().is_empty()), "{case:?}");
    assert!(leaders(brokers).len() <= 1, "{case:?}");
}

#[tokio::test(start_paused = true)]
async fn an_idle_cluster_writes_only_a_renewal_every_two_seconds() {
    let brokers = cluster(&mut Rng::with_seed(0)).await;
    let store = brokers[0].store.clone();
    taffrail_store::create_head(&*store, "founder", CLUSTER, Vec::new()).await.unwrap();
    let _metadata = start(store.clone(), "a").await;
    let renewals = async || store.list_broker_leases().await.unwrap()[&1].renewals;
    let before = renewals().await;
    throughout(seconds(120), || {
        nobody_expires(&brokers, "idle");
        assert_eq!(leaders(&brokers), [0]);
        assert!(brokers[1].keeper.last_contact().elapsed() <= seconds(2));
    })
    .await;
    assert!((60..=61).contains(&(renewals().await - before)));
    assert_eq!(store.metadata_writes(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_lost_controller_is_replaced_and_expired_within_the_duration_and_a_second() {
    for seed in 0..40 {
        let brokers = cluster(&mut Rng::with_seed(seed)).await;
        brokers[0].store.set_link(Link::Silent);
        until(async || {
            assert!(leaders(&brokers).len() <= 1, "seed {seed}: the old controller must step down first");
            brokers[1..].iter().any(|broker| broker.leads() && *broker.expiry.subscribe().borrow() == [0].into())
        })
        .await;
        let last_renewal = brokers[0].keeper.last_contact().elapsed();
        assert!(last_renewal > DURATION - millis(30), "seed {seed}: {last_renewal:?}");
        assert!(brokers[0].store.contact().last_answer().unwrap().elapsed() <= DURATION + seconds(1), "seed {seed}");
        assert!(brokers[0].expiry.expired().is_empty(), "the one that is cut off blames nobody");

        brokers[0].store.set_link(Link::Up);
        sleep(seconds(4)).await;
        nobody_expires(&brokers, seed);
        assert!(!brokers[0].leads());
    }
}

#[tokio::test(start_paused = true)]
async fn no_outage_expires_anybody() {
    for seed in 0..120 {
        let mut rng = Rng::with_seed(seed);
        let brokers = cluster(&mut rng).await;
        // The API server flaps: down, unable to write or slow, and then up for a moment.
        for _ in 0..4 {
            let (link, latency) = match rng.usize(..4) {
                3 => (Link::Up, millis(rng.u64(500..8_000))),
                down => ([Link::Refusing, Link::Silent, Link::ReadOnly][down], millis(10)),
            };
            for (link, latency, longest_ms) in [(link, latency, 15_000), (Link::Up, millis(10), 4_000)] {
                for broker in &brokers {
                    broker.store.set_link(link);
                    broker.store.set_latency(latency);
                }
                throughout(millis(rng.u64(..longest_ms)), || nobody_expires(&brokers, (seed, link, latency))).await;
            }
        }
        throughout(seconds(10), || nobody_expires(&brokers, seed)).await;
        assert_eq!(leaders(&brokers).len(), 1, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_steps_down_and_resumes_when_it_can() {
    let brokers = cluster(&mut Rng::with_seed(0)).await;
    brokers.iter().for_each(|broker| broker.store.set_link(Link::Refusing));
    sleep(seconds(2)).await;
    assert_eq!(leaders(&brokers), [0], "one missed renewal is not enough");
    sleep(seconds(3)).await;
    assert!(leaders(&brokers).is_empty());
    brokers.iter().for_each(|broker| broker.store.set_link(Link::Up));
    sleep(seconds(1)).await;
    assert_eq!(leaders(&brokers), [0]);
}

#[tokio::test(start_paused = true)]
async fn released_leases_pass_on_within_one_poll() {
    let brokers = cluster(&mut Rng::with_seed(0)).await;
    brokers[2].elector.release().await.unwrap();
    sleep(seconds(3)).await;
    assert_eq!(leaders(&brokers), [0], "only its holder can release a Lease");

    brokers[0].elector.release().await.unwrap();
    assert!(!brokers[0].leads());
    brokers[0].keeper.release().await.unwrap();
    sleep(millis(850)).await;
    assert_eq!(leaders(&brokers), [1]);
    throughout(seconds(20), || assert_eq!(brokers[1].expiry.expired(), [0].into())).await;

    // Its successor registers a moment before its first renewal is seen.
    let expired = brokers[1].expiry.subscribe();
    brokers[1].expiry.restart(0);
    assert_eq!(*expired.borrow(), BTreeSet::new());
    sleep(seconds(1)).await;
    let _successor = keep(&brokers[0].store, 0, "successor");
    throughout(seconds(20), || assert!(!brokers[1].expiry.is_expired(0))).await;
}

#[tokio::test(start_paused = true)]
async fn a_keeper_takes_over_from_its_predecessor_and_recreates_a_missing_lease() {
    let store = Arc::new(MemoryStore::new());
    let holder = async || store.get_lease(&LeaseName::Broker(0)).await.unwrap().unwrap().value.holder;
    let old = keep(&store, 0, "old");
    old.held().await;
    let new = keep(&store, 0, "new");
    new.held().await;
    old.release().await.unwrap();
    assert_eq!(holder().await.as_deref(), Some("new"));

    store.restore(Default::default());
    sleep(millis(2_100)).await;
    assert_eq!(holder().await.as_deref(), Some("new"));
}

#[tokio::test(start_paused = true)]
async fn a_broker_with_no_lease_expires_once_it_is_known() {
    let expiry = watch_expiry(Arc::new(MemoryStore::new()), DURATION);
    expiry.restart(4);
    throughout(millis(5_900), || assert!(!expiry.is_expired(4))).await;
    sleep(millis(200)).await;
    assert_eq!(expiry.expired(), [4].into());
}
