use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::join_all;
use taffrail_metadata::{Image, Reason, Record, Refusal};
use taffrail_store::{Link, MAX_QUEUED_PROPOSALS, Metadata, Options, ProposeError, Store, SwapFault, read_image};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

fn add_one_to(expected: i64) -> impl FnMut(&Image) -> Result<Vec<Record>, Refusal> + Send + 'static {
    move |image| match image.next_producer_id {
        found if found == expected => add(1)(image),
        found => Err(Reason::Stale.because(found.to_string())),
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_proposals_share_a_swap_in_call_order() {
    let (_, metadata) = join(&*founded().await, "a").await;
    let mut proposals = Vec::from([0, 1, 7, 2].map(|expected| metadata.propose(add_one_to(expected))));
    // The order of the calls counts, not that of the first polls.
    proposals.reverse();
    let results: Vec<_> = join_all(proposals).await.into_iter().map(|r| r.map(|i| i.next_producer_id)).collect();
    assert_eq!(results, [Ok(3), Err(ProposeError::Refused(Reason::Stale.because("2"))), Ok(3), Ok(3)]);
    assert_eq!((metadata.image().sequence, metadata.counters().swaps.load(Relaxed)), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn answers_never_rest_on_a_stale_image() {
    let store = founded().await;
    let ((connection, stale), (_, other)) = (join(&store, "a").await, join(&store, "b").await);
    connection.set_watch_lag(seconds(3600));

    other.propose(add(1)).await.unwrap();
    assert_eq!(stale.propose(add_one_to(1)).await.unwrap().next_producer_id, 2, "it would have been refused");

    other.propose(add(1)).await.unwrap();
    assert_eq!(stale.propose(add_one_to(2)).await, Err(ProposeError::Refused(Reason::Stale.because("3"))));
    assert_eq!(stale.counters().conflicts.load(Relaxed), 1);

    other.propose(add(1)).await.unwrap();
    let writes = store.metadata_writes();
    assert_eq!(stale.propose(|_| Ok(Vec::new())).await.unwrap().next_producer_id, 4);
    assert_eq!(store.metadata_writes(), writes);

    other.propose(add(1)).await.unwrap();
    assert_eq!(stale.refresh().await.unwrap().next_producer_id, 5);

    connection.set_link(Link::Refusing);
    assert!(timeout(seconds(60), stale.propose(add_one_to(99))).await.is_err());
    assert!(stale.refresh().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_swap_with_no_answer_is_applied_exactly_once() {
    let late = [0, 20, 40, 100, 10_000].map(|delay| SwapFault::Late(millis(delay)));
    let faults = || [SwapFault::RequestLost, SwapFault::AnswerLost].into_iter().chain(late);
    for (first, second) in faults().flat_map(|first| faults().map(move |second| (first, second))) {
        let (store, metadata) = join(&*founded().await, "a").await;
        store.spoil_next_swap(first);
        store.spoil_next_swap(second);
        assert_eq!(soon(metadata.propose(add(1))).await.unwrap().next_producer_id, 1, "{first:?}, {second:?}");
        sleep(seconds(60)).await;
        assert_eq!(read_image(&*store).await.unwrap().unwrap().next_producer_id, 1, "{first:?}, {second:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_given_while_an_earlier_try_can_still_land() {
    let (store, metadata) = join(&*founded().await, "a").await;
    store.spoil_next_swap(SwapFault::Late(seconds(30)));
    let mut runs = 0;
    let changes_its_mind = move |image: &Image| {
        runs += 1;
        add_one_to(runs - 1)(image)
    };
    assert!(matches!(metadata.propose(changes_its_mind).await, Err(ProposeError::Refused(_))));
    sleep(seconds(60)).await;
    let image = read_image(&*store).await.unwrap().unwrap();
    assert_eq!((image.next_producer_id, image.sequence), (0, 2), "one empty swap, and nothing else");
}

#[tokio::test(start_paused = true)]
async fn an_outage_delays_proposals_and_discards_those_given_up() {
    for link in [Link::Refusing, Link::Silent, Link::ReadOnly] {
        let (store, metadata) = join(&*founded().await, "a").await;
        store.set_link(link);
        let mut patient = Box::pin(metadata.propose(add(1)));
        assert!(timeout(seconds(1), &mut patient).await.is_err());
        assert!(timeout(seconds(600), metadata.propose(add(100))).await.is_err());
        assert_eq!(metadata.last_contact().elapsed() > seconds(600), link != Link::ReadOnly);
        assert!(metadata.counters().failures.load(Relaxed) > 0);

        store.set_link(Link::Up);
        soon(patient).await.unwrap();
        assert_eq!(metadata.last_contact(), Instant::now());
        assert_eq!(metadata.propose(add(10)).await.unwrap().next_producer_id, 11, "{link:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_bounded() {
    let (_, metadata) = join(&*founded().await, "a").await;
    let queued: Vec<_> = (0..MAX_QUEUED_PROPOSALS).map(|_| metadata.propose(add(1))).collect();
    assert_eq!(metadata.propose(add(1)).await, Err(ProposeError::Busy));
    assert!(join_all(queued).await.iter().all(Result::is_ok));
    assert_eq!(metadata.image().next_producer_id, MAX_QUEUED_PROPOSALS as i64);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_is_unknown_only_when_a_twin_has_erased_every_trace() {
    let snapshot = noise(1, 40_000);
    let small = Record::ReserveProducerIds { count: 0 };
    for (fault, twin_writes, expected) in [
        (SwapFault::AnswerLost, vec![small.clone()], Ok(1)),
        (SwapFault::RequestLost, vec![small.clone(), small], Ok(1)),
        (SwapFault::RequestLost, vec![snapshot.clone()], Ok(1)),
        (SwapFault::AnswerLost, vec![snapshot], Err(ProposeError::Unknown)),
    ] {
        let store = founded().await;
        let (connection, metadata) = join(&store, "a").await;
        let twin = Metadata::start(Arc::new(store.connect()), Options { seed: 2, ..options("a", None) }).await.unwrap();
        connection.set_watch_lag(seconds(3600));
        connection.spoil_next_swap(fault);
        let outcome = metadata.propose(add(1));
        sleep(millis(1)).await;
        connection.set_link(Link::Refusing);
        for record in twin_writes {
            commit(&twin, record).await;
        }
        connection.set_link(Link::Up);
        assert_eq!(soon(outcome).await.map(|image| image.next_producer_id), expected, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_that_moves_without_a_swap_only_costs_a_conflict() {
    let (store, metadata) = join(&*founded().await, "a").await;
    store.set_watch_lag(seconds(3600));
    let head = store.read_head().await.unwrap().unwrap();
    store.write_head(Some(&head.version), 1, head.value).await.unwrap();
    assert_eq!(metadata.propose(add(1)).await.unwrap().sequence, 2);
}

#[tokio::test(start_paused = true)]
async fn a_dead_watch_hides_a_change_for_seconds_only() {
    let store = founded().await;
    let ((connection, metadata), (_, other)) = (join(&store, "a").await, join(&store, "b").await);
    connection.set_watch_lag(seconds(3600));
    let image = other.propose(add(1)).await.unwrap();
    sleep(seconds(1)).await;
    connection.set_watch_lag(seconds(0));
    sleep(seconds(5)).await;
    assert_eq!(metadata.image(), image);

    let image = other.propose(add(1)).await.unwrap();
    sleep(millis(1)).await;
    assert_eq!(metadata.image(), image, "a new watch has replaced the dead one");
}

#[tokio::test(start_paused = true)]
async fn a_peer_brings_the_image_while_the_store_is_silent() {
    let store = founded().await;
    let ((connection, lagging), (_, peer)) = (join(&store, "a").await, join(&store, "b").await);
    let old = peer.bundle();
    connection.set_link(Link::Silent);
    let waiting = lagging.propose(add(1));
    commit(&peer, noise(1, 40_000)).await;
    let image = peer.propose(add(10)).await.unwrap();

    let asked = Instant::now();
    assert_eq!(lagging.adopt(peer.bundle()).await, Ok(image.clone()));
    assert_eq!(Instant::now(), asked);
    assert_eq!(lagging.adopt(old).await, Ok(image), "images only move forward");

    connection.set_link(Link::Up);
    assert_eq!(soon(waiting).await.unwrap().next_producer_id, 11);
}
