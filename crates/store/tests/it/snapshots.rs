use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use taffrail_metadata::Record;
use taffrail_store::{ChunkName, Halt, Link, MemoryStore, ReadError, Store, SwapFault, create_head, read_image};
use tokio::time::sleep;
use uuid::Uuid;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_head_stays_small_and_only_older_chunks_are_deleted() {
    let (store, metadata) = join(&*founded().await, "a").await;
    let of_a_later_writer = ChunkName { sequence: 1_000, nonce: 1 };
    for name in [ChunkName { sequence: 1, nonce: 1 }, of_a_later_writer] {
        store.put_chunk(name, "orphan".into()).await.unwrap();
    }
    for round in 0..30 {
        let image = commit(&metadata, noise(round, if round == 29 { 600_000 } else { 5_000 })).await;
        assert!(store.read_head().await.unwrap().unwrap().value.len() <= 32 << 10);
        assert_eq!(read_image(&*store).await.unwrap().as_ref(), Some(&*image));
    }
    assert_eq!(metadata.counters().snapshots.load(Relaxed), 5);

    sleep(seconds(1)).await;
    let names = store.list_chunks().await.unwrap();
    assert_eq!(names.iter().map(|name| name.sequence).collect::<Vec<_>>(), [31, 31, 31, 1_000]);
    for name in names {
        assert!(store.get_chunk(name).await.unwrap().unwrap().len() <= 256 << 10);
    }
}

#[tokio::test(start_paused = true)]
async fn untouched_topics_stay_shared_between_images() {
    let store = founded().await;
    let ((connection, watcher), (_, writer)) = (join(&store, "a").await, join(&store, "b").await);
    let id = Uuid::from_u128(7);
    let assignment = vec![[0].into_iter().collect()];
    commit(&writer, Record::CreateTopic { id, name: "t".into(), configs: [].into(), assignment }).await;
    let first = reaches(&watcher, 2).await;

    // A watcher that keeps up never rebuilds, snapshots or not: even the index of names is the same.
    for round in 0..10 {
        let image = reaches(&watcher, commit(&writer, noise(round, 9_000)).await.sequence).await;
        assert!(Arc::ptr_eq(&image.topic_ids, &first.topic_ids) && Arc::ptr_eq(&image.topics[&id], &first.topics[&id]));
    }
    connection.set_link(Link::Refusing);
    for round in 10..20 {
        commit(&writer, noise(round, 9_000)).await;
    }
    connection.set_link(Link::Up);
    let rebuilt = reaches(&watcher, writer.image().sequence).await;
    assert_eq!(rebuilt, writer.image());
    assert!(Arc::ptr_eq(&rebuilt.topics[&id], &first.topics[&id]));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_misses_a_chunk_reads_the_head_again() {
    let (store, metadata) = join(&*founded().await, "a").await;
    commit(&metadata, noise(1, 40_000)).await;
    let slow = store.connect();
    slow.set_latency(seconds(2));
    let (read, latest) = tokio::join!(read_image(&slow), async {
        sleep(millis(1_500)).await;
        commit(&metadata, noise(2, 40_000)).await
    });
    assert_eq!(read.unwrap().as_ref(), Some(&*latest));

    let chunk = store.list_chunks().await.unwrap()[0];
    store.delete_chunk(chunk).await.unwrap();
    assert_eq!(read_image(&*store).await, Err(ReadError::Halted(Halt::ChunkMissing(chunk))));
    store.put_chunk(chunk, "other bytes".into()).await.unwrap();
    assert!(read_image(&*store).await.unwrap_err().to_string().contains("does not match its checksum"));
}

#[tokio::test(start_paused = true)]
async fn a_first_swap_may_be_large_and_may_be_tried_twice() {
    let store = MemoryStore::new();
    store.spoil_next_swap(SwapFault::RequestLost);
    assert!(create_head(&store, "a", CLUSTER, vec![noise(1, 40_000)]).await.is_err());
    create_head(&store, "a", CLUSTER, vec![noise(1, 40_000)]).await.unwrap();
    assert_eq!(read_image(&store).await.unwrap().unwrap().broker_configs.len(), 1);
}
