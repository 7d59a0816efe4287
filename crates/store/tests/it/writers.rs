//! Seeded histories of concurrent writers under every fault of the memory store.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use fastrand::Rng;
use futures::future::join_all;
use taffrail_metadata::{Image, Record};
use taffrail_store::{Link, MemoryCopy, MemoryStore, Metadata, Options, SwapFault, read_copy, read_image};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

const WRITERS: usize = 3;
const CALLERS_EACH: usize = 2;
const PROPOSALS_EACH: usize = 8;

struct Process {
    store: Arc<MemoryStore>,
    copy: Arc<MemoryCopy>,
    metadata: Metadata,
}

#[derive(Debug, PartialEq)]
struct History {
    image: Image,
    /// The id that each proposal reserved in its last run, and when it was answered.
    answers: Vec<(i64, u128)>,
    conflicts_failures_snapshots: [u64; 3],
}

async fn disturb(processes: &[Process], mut rng: Rng) {
    loop {
        let Process { store, metadata, .. } = &processes[rng.usize(..WRITERS)];
        match rng.u8(..12) {
            0 => store.spoil_next_swap(SwapFault::RequestLost),
            1 => store.spoil_next_swap(SwapFault::AnswerLost),
            2 | 3 => store.spoil_next_swap(SwapFault::Late(millis(rng.u64(..300)))),
            4 => store.set_link([Link::Refusing, Link::Silent, Link::ReadOnly][rng.usize(..3)]),
            5 => store.set_latency(millis(rng.u64(..60))),
            6 => store.set_watch_lag(millis(rng.u64(..2_000))),
            7 => drop(metadata.adopt(processes[rng.usize(..WRITERS)].metadata.bundle()).await.unwrap()),
            _ => store.set_link(Link::Up),
        }
        sleep(millis(rng.u64(20..200))).await;
    }
}

async fn call(metadata: &Metadata, mut rng: Rng, started: Instant) -> Vec<(i64, u128)> {
    let mut answers = Vec::new();
    for _ in 0..PROPOSALS_EACH {
        sleep(millis(rng.u64(..200))).await;
        let mut records = vec![Record::ReserveProducerIds { count: 1 }];
        records.extend((rng.u8(..12) == 0).then(|| noise(rng.u64(..), rng.usize(10_000..36_000))));
        let reserved = Arc::new(AtomicI64::new(-1));
        let slot = reserved.clone();
        let proposed = metadata.propose(move |image| {
            slot.store(image.next_producer_id, Relaxed);
            Ok(records.clone())
        });
        let (image, id) = (proposed.await.unwrap(), reserved.load(Relaxed));
        assert!(image.next_producer_id > id && metadata.image().sequence >= image.sequence);
        answers.push((id, started.elapsed().as_millis()));
    }
    answers
}

async fn subscribe(metadata: &Metadata) {
    let mut images = metadata.subscribe();
    let mut last = images.borrow_and_update().clone();
    loop {
        images.changed().await.unwrap();
        let image = images.borrow_and_update().clone();
        assert!(image.sequence > last.sequence && !image.is_behind(&last));
        last = image;
    }
}

async fn run(seed: u64) -> History {
    let (store, mut rng, started) = (founded().await, Rng::with_seed(seed), Instant::now());
    let mut processes = Vec::new();
    for writer in 0..WRITERS {
        let (store, copy) = (Arc::new(store.connect()), Arc::new(MemoryCopy::default()));
        store.set_latency(millis(10));
        let options = Options { seed: rng.u64(..), ..options(&format!("broker-{writer}"), Some(copy.clone())) };
        processes.push(Process { metadata: Metadata::start(store.clone(), options).await.unwrap(), store, copy });
    }
    let callers = processes.iter().cycle().take(WRITERS * CALLERS_EACH);
    let calls = join_all(callers.map(|process| call(&process.metadata, rng.fork(), started)));
    let answers = tokio::select! {
        biased;
        answers = timeout(seconds(3600), calls) => answers.expect("the proposals never finished").concat(),
        _ = join_all(processes.iter().map(|process| subscribe(&process.metadata))) => unreachable!(),
        () = disturb(&processes, rng) => unreachable!(),
    };

    processes.iter().for_each(|process| process.store.set_link(Link::Up));
    sleep(seconds(20)).await;
    let image = read_image(&*store).await.unwrap().unwrap();
    let mut ids: Vec<_> = answers.iter().map(|(id, _)| *id).collect();
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(0..image.next_producer_id), "each proposal lands once, as its last run left it");
    for process in &processes {
        assert_eq!(*process.metadata.image(), image);
        assert_eq!(read_copy(&*process.copy).await.unwrap().as_ref(), Some(&image));
    }
    let total = |pick: fn(&Metadata) -> &AtomicU64| processes.iter().map(|p| pick(&p.metadata).load(Relaxed)).sum();
    let counts = [
        total(|metadata| &metadata.counters().conflicts),
        total(|metadata| &metadata.counters().failures),
        total(|metadata| &metadata.counters().snapshots),
    ];
    History { image, answers, conflicts_failures_snapshots: counts }
}

fn history(seed: u64) -> History {
    println!("seed {seed}");
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(run(seed))
}

#[test]
fn every_proposal_is_applied_exactly_once() {
    let seeds = std::env::var("TAFFRAIL_SEEDS").map_or(30, |count| count.parse().unwrap());
    let counts: Vec<_> = (0..seeds).map(|seed| history(seed).conflicts_failures_snapshots).collect();
    for kind in 0..3 {
        assert!(counts.iter().map(|counts| counts[kind]).sum::<u64>() >= seeds, "the histories are too tame");
    }
}

#[test]
fn a_seed_replays_its_history() {
    assert_eq!(history(1), history(1));
    assert_ne!(history(1).answers, history(2).answers);
}
