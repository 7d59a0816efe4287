//! Rule 4.

use std::sync::Arc;

use taffrail_store::{
    Backup, Halt, Link, MemoryCopy, MemoryStore, Metadata, Options, ProposeError, ReadError, Store, create_head,
    read_copy,
};
use tokio::time::{sleep, timeout};

use crate::support::*;

/// Lets `spoil` change the store behind a broker's back, and returns why the broker halts, running and restarted.
async fn halt_after(spoil: impl AsyncFnOnce(&Arc<MemoryStore>, Backup)) -> Halt {
    let (store, copy) = (founded().await, Arc::new(MemoryCopy::default()));
    let connection = Arc::new(store.connect());
    let start = || Metadata::start(connection.clone(), options("a", Some(copy.clone())));
    let metadata = start().await.unwrap();
    metadata.propose(add(1)).await.unwrap();
    let backup = store.backup();
    let image = metadata.propose(add(1)).await.unwrap();

    connection.set_link(Link::Refusing);
    let waiting = metadata.propose(add(1));
    spoil(&store, backup).await;
    sleep(seconds(1)).await;
    let writes = store.metadata_writes();
    connection.set_link(Link::Up);

    let halt = soon(metadata.halted()).await;
    assert!(!halt.to_string().contains('\n'));
    assert_eq!(waiting.await, Err(ProposeError::Halted(halt.clone())));
    assert_eq!(metadata.propose(add(1)).await, Err(ProposeError::Halted(halt.clone())));
    assert_eq!(metadata.refresh().await, Err(ReadError::Halted(halt.clone())));
    assert_eq!(start().await.err(), Some(halt.clone()));
    sleep(seconds(60)).await;
    assert_eq!(store.metadata_writes(), writes);
    assert_eq!(metadata.image(), image);
    assert_eq!(read_copy(&*copy).await.unwrap().as_ref(), Some(&*image));
    halt
}

#[tokio::test(start_paused = true)]
async fn a_missing_head_halts() {
    let halt = halt_after(async |store, _| store.restore(Backup::default())).await;
    assert_eq!(halt, Halt::HeadMissing { cluster: CLUSTER });
}

#[tokio::test(start_paused = true)]
async fn another_clusters_head_halts() {
    let halt = halt_after(async |store, _| {
        store.restore(Backup::default());
        create_head(&**store, "founder", OTHER_CLUSTER, Vec::new()).await.unwrap();
    });
    assert_eq!(halt.await, Halt::OtherCluster { found: OTHER_CLUSTER, own: CLUSTER });
}

#[tokio::test(start_paused = true)]
async fn a_restored_head_halts_however_far_others_have_taken_it() {
    // Under the same name, the writer's counter passes the lost one, and only the history shows the loss.
    for (writer, swaps, bytes) in [("b", 0, 1), ("b", 1, 1), ("b", 5, 1), ("b", 5, 40_000), ("a", 1, 1), ("a", 5, 1)] {
        let halt = halt_after(async |store, backup| {
            store.restore(backup);
            let other = Metadata::start(store.clone(), Options { seed: 2, ..options(writer, None) }).await.unwrap();
            for round in 0..swaps {
                commit(&other, noise(round, bytes)).await;
            }
        });
        assert_eq!(halt.await, Halt::Behind { head: 2 + swaps, seen: 3 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_head_halts() {
    let halt = halt_after(async |store, _| {
        let head = store.read_head().await.unwrap().unwrap();
        store.write_head(Some(&head.version), 3, head.value.slice(..30)).await.unwrap();
    });
    assert_eq!(halt.await.to_string(), "the metadata cannot be read: the head is damaged: it is cut short");
}

#[tokio::test(start_paused = true)]
async fn an_idle_process_notices_a_restore_with_or_without_its_watch() {
    for (watch_lag, within) in [(seconds(0), millis(300)), (seconds(3600), seconds(6))] {
        let (store, metadata) = join(&*founded().await, "a").await;
        store.set_watch_lag(watch_lag);
        let backup = store.backup();
        metadata.propose(add(1)).await.unwrap();
        store.restore(backup);
        assert_eq!(timeout(within, metadata.halted()).await, Ok(Halt::Behind { head: 1, seen: 2 }));
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_stale_watch_nor_an_overtaken_read_halts() {
    let store = founded().await;
    let ((connection, metadata), (_, peer)) = (join(&store, "a").await, join(&store, "b").await);
    connection.set_watch_lag(seconds(3));
    connection.set_latency(seconds(2));
    for _ in 0..10 {
        let (read, ()) = tokio::join!(metadata.refresh(), async {
            sleep(millis(1_500)).await;
            peer.propose(add(1)).await.unwrap();
            metadata.adopt(peer.bundle()).await.unwrap();
        });
        read.unwrap();
    }
    assert!(timeout(seconds(60), metadata.halted()).await.is_err());
    assert_eq!(metadata.image(), peer.image());
}

#[tokio::test(start_paused = true)]
async fn a_bad_bundle_is_refused_and_halts_nobody() {
    let store = founded().await;
    let fork = MemoryStore::new();
    fork.restore(store.backup());
    let foreign = MemoryStore::new();
    create_head(&foreign, "founder", OTHER_CLUSTER, Vec::new()).await.unwrap();
    let ((_, metadata), (_, forked)) = (join(&store, "a").await, join(&fork, "b").await);
    let image = metadata.propose(add(1)).await.unwrap();
    commit(&forked, noise(1, 40_000)).await;
    commit(&forked, noise(2, 40_000)).await;

    for (bundle, expected) in [
        (join(&foreign, "b").await.1.bundle(), "another cluster's"),
        (forked.bundle(), "lacks changes"),
        (forked.bundle().slice(..100), "cut short"),
    ] {
        let message = metadata.adopt(bundle).await.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(metadata.refresh().await, Ok(image));
}

#[tokio::test(start_paused = true)]
async fn starting_waits_out_an_outage_but_not_a_missing_cluster() {
    let store = Arc::new(MemoryStore::new());
    store.set_link(Link::Silent);
    let mut starting = Box::pin(Metadata::start(store.clone(), options("a", None)));
    assert!(timeout(seconds(60), &mut starting).await.is_err());
    store.set_link(Link::Up);
    assert_eq!(soon(starting).await.err(), Some(Halt::NoCluster));
}
