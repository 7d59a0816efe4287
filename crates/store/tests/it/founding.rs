//! Rule 5.

use std::sync::Arc;

use futures::future::join_all;
use taffrail_metadata::Record;
use taffrail_store::{
    Founding, Halt, Lease, LeaseKeeper, LeaseName, Link, MemoryStore, Store, SwapFault, VolumeNote, await_head,
    read_image,
};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::support::*;

pub fn blank(broker: i32, declared_brokers: Option<u32>) -> Founding {
    let records = vec![Record::ReserveProducerIds { count: 1 }];
    let new_cluster_id = Uuid::from_u128(100 + broker as u128);
    Founding { broker, declared_brokers, volume_cluster_id: None, new_cluster_id, records }
}

fn one_of_three(store: &MemoryStore, broker: i32) -> impl Future<Output = Result<Uuid, Halt>> + use<> {
    await_head(Arc::new(store.connect()), blank(broker, Some(3)))
}

#[tokio::test(start_paused = true)]
async fn with_no_declared_count_a_blank_broker_founds_at_once() {
    let store = Arc::new(MemoryStore::new());
    let id = timeout(millis(1), await_head(store.clone(), blank(0, None))).await.unwrap().unwrap();
    assert_eq!(await_head(store.clone(), blank(1, None)).await, Ok(id));
    let image = read_image(&*store).await.unwrap().unwrap();
    assert_eq!((image.cluster_id, image.next_producer_id), (id, 1));
}

#[tokio::test(start_paused = true)]
async fn founding_waits_for_the_last_declared_broker_and_then_is_quick() {
    let store = MemoryStore::new();
    let mut early = Box::pin(join_all([0, 1].map(|broker| one_of_three(&store, broker))));
    assert!(timeout(seconds(600), &mut early).await.is_err());
    assert_eq!(store.metadata_writes(), 0);

    let (early, last) = timeout(seconds(1), async { tokio::join!(early, one_of_three(&store, 2)) }).await.unwrap();
    assert_eq!(early, [last.clone(), last.clone()]);
    assert_eq!(last, Ok(read_image(&store).await.unwrap().unwrap().cluster_id));
    assert_eq!(store.metadata_writes(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_blank_report_counts_only_while_it_is_being_renewed() {
    let store = MemoryStore::new();
    // Broker 2 reported a blank volume once. It may have been filled since.
    assert!(timeout(seconds(1), one_of_three(&store, 2)).await.is_err());
    let relabel = async {
        loop {
            let lease = store.get_lease(&LeaseName::Broker(2)).await.unwrap().unwrap();
            store.write_lease(&LeaseName::Broker(2), Some(&lease.version), &lease.value).await.unwrap();
            sleep(seconds(1)).await;
        }
    };
    let others = join_all([0, 1].map(|broker| one_of_three(&store, broker)));
    assert!(timeout(seconds(60), async { tokio::join!(others, relabel) }).await.is_err());
    assert_eq!(store.metadata_writes(), 0);

    // Nor does one that was fresh when first seen, and has since gone quiet.
    let store = MemoryStore::new();
    let first = tokio::spawn(one_of_three(&store, 0));
    assert!(timeout(seconds(2), one_of_three(&store, 2)).await.is_err());
    sleep(seconds(10)).await;
    assert!(timeout(seconds(60), one_of_three(&store, 1)).await.is_err());
    assert!(!first.is_finished());
}

#[tokio::test(start_paused = true)]
async fn one_volume_with_data_prevents_a_new_cluster() {
    let store = Arc::new(MemoryStore::new());
    let with_data = Founding { volume_cluster_id: Some(CLUSTER), ..blank(2, Some(3)) };
    assert_eq!(await_head(store.clone(), with_data).await, Err(Halt::HeadMissing { cluster: CLUSTER }));
    let Lease { note, .. } = store.get_lease(&LeaseName::Broker(2)).await.unwrap().unwrap().value;
    assert_eq!(note.as_deref(), Some("cluster AAAAAAAAAAAAAAAAAAAAwQ"));

    let _running = LeaseKeeper::start(store.clone(), 2, "two", VolumeNote::Cluster(CLUSTER), seconds(6));
    assert!(timeout(seconds(60), join_all([0, 1].map(|broker| one_of_three(&store, broker)))).await.is_err());
    assert_eq!(store.metadata_writes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_broker_says_whom_it_waits_for() {
    let log = tempfile::NamedTempFile::new().unwrap();
    // Global, since tracing caches for all threads whether anybody listens. Other tests log here too.
    tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).init();
    let store = Arc::new(MemoryStore::new());
    let _running = LeaseKeeper::start(store.clone(), 3, "three", VolumeNote::Cluster(CLUSTER), seconds(6));
    let waiting = join_all([0, 2].map(|broker| await_head(store.clone(), blank(broker, Some(4)))));
    assert!(timeout(seconds(1), waiting).await.is_err());
    let expected = r#"from broker 1, broker 3 (its volume holds "cluster AAAAAAAAAAAAAAAAAAAAwQ")"#;
    assert!(String::from_utf8_lossy(&std::fs::read(log.path()).unwrap()).contains(expected));
}

#[tokio::test(start_paused = true)]
async fn a_volume_joins_only_its_own_cluster() {
    let store = founded().await;
    let holding = |cluster| Founding { volume_cluster_id: Some(cluster), ..blank(0, Some(3)) };
    assert_eq!(await_head(store.clone(), holding(CLUSTER)).await, Ok(CLUSTER));
    let refused = await_head(store.clone(), holding(OTHER_CLUSTER)).await;
    assert_eq!(refused, Err(Halt::OtherCluster { found: CLUSTER, own: OTHER_CLUSTER }));
    assert_eq!(one_of_three(&store, 1).await, Ok(CLUSTER), "a replaced volume waits for nobody");
}

#[tokio::test(start_paused = true)]
async fn founding_survives_an_outage_and_a_create_with_no_answer() {
    for fault in [SwapFault::RequestLost, SwapFault::AnswerLost, SwapFault::Late(seconds(5))] {
        let store = Arc::new(MemoryStore::new());
        store.set_link(Link::Silent);
        store.spoil_next_swap(fault);
        let founding = tokio::spawn(await_head(store.clone(), blank(0, Some(1))));
        sleep(seconds(60)).await;
        store.set_link(Link::Up);
        assert_eq!(soon(founding).await.unwrap(), Ok(Uuid::from_u128(100)));
        sleep(seconds(60)).await;
        assert_eq!(store.metadata_writes(), 1);
    }
}
