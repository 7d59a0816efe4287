use std::sync::Arc;
use std::time::Duration;

use taffrail_metadata::{Image, Record, Refusal};
use taffrail_store::{LocalCopy, MemoryStore, Metadata, Options, Store, create_head};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

pub const CLUSTER: Uuid = Uuid::from_u128(0xc1);
pub const OTHER_CLUSTER: Uuid = Uuid::from_u128(0xc2);
/// For what should happen at once, on a machine that may be overloaded.
pub const DEADLINE: Duration = Duration::from_secs(120);

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(DEADLINE, work).await.expect("it never finished")
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            sleep(millis(10)).await;
        }
    })
    .await;
}

pub async fn founded() -> Arc<MemoryStore> {
    let store = MemoryStore::new();
    create_head(&store, "founder", CLUSTER, Vec::new()).await.unwrap();
    Arc::new(store)
}

pub fn options(writer: &str, local_copy: Option<Arc<dyn LocalCopy>>) -> Options {
    Options { writer: writer.to_owned(), local_copy, seed: crc_fast::crc64_nvme(writer.as_bytes()) }
}

pub async fn start(store: Arc<dyn Store>, writer: &str) -> Metadata {
    soon(Metadata::start(store, options(writer, None))).await.unwrap()
}

/// A process with a connection of its own.
pub async fn join(store: &MemoryStore, writer: &str) -> (Arc<MemoryStore>, Metadata) {
    let connection = Arc::new(store.connect());
    (connection.clone(), start(connection, writer).await)
}

/// Not idempotent, so `next_producer_id` shows a change that is lost or doubled.
pub fn add(count: i64) -> impl FnMut(&Image) -> Result<Vec<Record>, Refusal> + Send + 'static {
    move |_| Ok(vec![Record::ReserveProducerIds { count }])
}

/// Replaces one setting by a value that compresses to about `bytes`.
pub fn noise(seed: u64, bytes: usize) -> Record {
    let mut rng = fastrand::Rng::with_seed(seed);
    let value = std::iter::repeat_with(|| rng.alphanumeric()).take(bytes * 4 / 3).collect();
    Record::SetBrokerConfigs { broker: Some(0), configs: [("noise".to_owned(), value)].into() }
}

pub async fn commit(metadata: &Metadata, record: Record) -> Arc<Image> {
    soon(metadata.propose(move |_| Ok(vec![record.clone()]))).await.unwrap()
}

pub async fn reaches(metadata: &Metadata, sequence: u64) -> Arc<Image> {
    soon(metadata.subscribe().wait_for(|image| image.sequence >= sequence)).await.unwrap().clone()
}
