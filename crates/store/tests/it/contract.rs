//! What every store must do. `connect` gives another process's view of one empty store.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::join_all;
use taffrail_store::{
    ChunkName, DirStore, Lease, LeaseName, MemoryStore, Store, StoreError, Versioned, create_head, read_image,
};

use crate::support::*;

pub async fn check_bytes(connect: impl Fn() -> Arc<dyn Store>) {
    head(connect(), connect()).await;
    racing_swaps(&connect).await;
    chunks(connect(), connect()).await;
    leases(connect(), connect()).await;
}

async fn head(one: Arc<dyn Store>, other: Arc<dyn Store>) {
    assert_eq!(one.read_head().await, Ok(None));
    let mut watch = other.watch_head();
    let mut watched = async |expected: Option<Versioned<Bytes>>| while watch.next().await.unwrap() != expected {};

    let binary = Bytes::from_iter(0..=255);
    let first = one.write_head(None, 1, binary.clone()).await.unwrap();
    assert_eq!(other.read_head().await, Ok(Some(Versioned { version: first.clone(), value: binary })));
    soon(watched(other.read_head().await.unwrap())).await;
    assert_eq!(other.write_head(None, 1, "again".into()).await, Err(StoreError::Conflict));

    let mut version = first.clone();
    for sequence in 2..6 {
        version = other.write_head(Some(&version), sequence, format!("head {sequence}").into()).await.unwrap();
        // However late a write comes, and whatever has been cleaned up since.
        assert_eq!(one.write_head(Some(&first), 2, "late".into()).await, Err(StoreError::Conflict));
    }
    let last = Some(Versioned { version, value: "head 5".into() });
    assert_eq!(one.read_head().await.unwrap(), last);
    soon(watched(last.clone())).await;
    assert_eq!(soon(one.watch_head().next()).await, Some(last));
}

async fn racing_swaps(connect: impl Fn() -> Arc<dyn Store>) {
    let racers: Vec<_> = (0..6).map(|_| connect()).collect();
    for round in 0..5 {
        let base = racers[0].read_head().await.unwrap().unwrap().version;
        let bytes = |racer| Bytes::from(format!("round {round}, racer {racer}"));
        let writes = racers.iter().enumerate().map(|(racer, store)| store.write_head(Some(&base), 9, bytes(racer)));
        let results = join_all(writes).await;
        assert_eq!(results.iter().filter(|result| **result == Err(StoreError::Conflict)).count(), 5, "{results:?}");
        let winner = results.iter().position(Result::is_ok).unwrap();
        assert_eq!(racers[0].read_head().await.unwrap().unwrap().value, bytes(winner));
    }
}

async fn chunks(one: Arc<dyn Store>, other: Arc<dyn Store>) {
    let (early, late) = (ChunkName { sequence: 9, nonce: u64::MAX }, ChunkName { sequence: 10, nonce: 1 });
    let largest = Bytes::from_iter((0..=255).cycle().take(256 << 10));
    assert_eq!(one.list_chunks().await, Ok(vec![]));
    assert_eq!(one.get_chunk(early).await, Ok(None));

    one.put_chunk(late, largest.clone()).await.unwrap();
    one.put_chunk(early, "small".into()).await.unwrap();
    assert_eq!(other.put_chunk(late, "other".into()).await, Err(StoreError::Conflict));
    assert_eq!(other.get_chunk(late).await, Ok(Some(largest)));
    assert_eq!(other.list_chunks().await, Ok(vec![early, late]));

    for _ in 0..2 {
        assert_eq!(other.delete_chunk(early).await, Ok(()));
    }
    assert_eq!(one.get_chunk(early).await, Ok(None));
    assert_eq!(one.list_chunks().await, Ok(vec![late]));
}

async fn leases(one: Arc<dyn Store>, other: Arc<dyn Store>) {
    let held =
        Lease { holder: Some("a \"holder\"".into()), duration: seconds(6), renewals: 1, note: Some("é".into()) };
    let released = Lease { holder: None, renewals: 2, note: None, ..held.clone() };
    assert_eq!(one.list_broker_leases().await, Ok([].into()));
    for name in [LeaseName::Broker(10), LeaseName::Controller, LeaseName::Named("another-broker-3".into())] {
        assert_eq!(one.get_lease(&name).await, Ok(None));
        let first = one.write_lease(&name, None, &held).await.unwrap();
        assert_eq!(other.get_lease(&name).await, Ok(Some(Versioned { version: first.clone(), value: held.clone() })));
        assert_eq!(other.write_lease(&name, None, &held).await, Err(StoreError::Conflict));

        let version = other.write_lease(&name, Some(&first), &released).await.unwrap();
        assert_eq!(one.write_lease(&name, Some(&first), &held).await, Err(StoreError::Conflict));
        assert_eq!(one.get_lease(&name).await, Ok(Some(Versioned { version, value: released.clone() })));
    }
    one.write_lease(&LeaseName::Broker(2), None, &held).await.unwrap();
    assert_eq!(other.list_broker_leases().await, Ok([(2, held), (10, released)].into()));
}

/// Three writers race through several snapshots.
pub async fn check_metadata(connect: impl Fn() -> Arc<dyn Store>) {
    let store = connect();
    assert_eq!(read_image(&*store).await, Ok(None));
    create_head(&*store, "founder", CLUSTER, Vec::new()).await.unwrap();
    assert_eq!(create_head(&*store, "founder", OTHER_CLUSTER, Vec::new()).await, Err(StoreError::Conflict));

    let writers = join_all(["a", "b", "c"].map(|name| start(connect(), name))).await;
    join_all(writers.iter().zip(0..).map(async |(metadata, writer)| {
        for round in 0..5 {
            soon(metadata.propose(add(1))).await.unwrap();
            commit(metadata, noise(writer * 10 + round, 9_000)).await;
        }
    }))
    .await;

    let image = read_image(&*store).await.unwrap().unwrap();
    assert_eq!(image.next_producer_id, 15);
    for metadata in &writers {
        assert_eq!(*reaches(metadata, image.sequence).await, image);
    }
    assert!(writers.iter().map(|metadata| metadata.counters().snapshots.load(Relaxed)).sum::<u64>() >= 3);
    // Each snapshot's writer deletes the ones before it.
    until(async || store.list_chunks().await.unwrap().iter().all(|name| name.sequence > image.sequence / 2)).await;
}

#[tokio::test(start_paused = true)]
async fn the_memory_store_keeps_the_contract() {
    let (bytes, metadata) = (MemoryStore::new(), MemoryStore::new());
    check_bytes(|| Arc::new(bytes.connect())).await;
    check_metadata(|| Arc::new(metadata.connect())).await;
}

#[tokio::test]
async fn the_directory_store_keeps_the_contract() {
    let dir = tempfile::tempdir().unwrap();
    check_bytes(|| Arc::new(DirStore::open(dir.path().join("bytes")).unwrap())).await;
    check_metadata(|| Arc::new(DirStore::open(dir.path().join("metadata")).unwrap())).await;
}
