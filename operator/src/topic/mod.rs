//! KafkaTopics. Those of one cluster are reconciled together, so that a thousand of them cost one read of the image
//! and a few swaps. `plan` and `change` decide, and are pure; `pass` reads and writes; this file says when.

mod change;
mod claim;
pub mod crd;
mod inventory;
mod pass;
mod plan;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kube::api::ApiResource;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use taffrail_store::kubernetes::KafkaMetadata;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use self::inventory::{ClusterKey, Inventory, ORDER_LIFETIME, Work};
use self::pass::{Pass, Superseded};
use crate::api::cluster_resource;
use crate::lean::{LeanMetadata, LeanObject};
use crate::scope::Scope;
use crate::telemetry::Metrics;

/// It finds what a watch that has silently stopped would hide.
const RECHECK: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);
/// Gathers a burst of edits into one swap, and bounds the work that a busy head causes.
const DEBOUNCE: Duration = Duration::from_millis(200);
const CONCURRENT_CLUSTERS: usize = 4;
/// A page is held in memory whole, with the annotations and managedFields that are then dropped.
const PAGE_SIZE: u32 = 100;

fn topic_resource() -> ApiResource {
    ApiResource::erase::<crd::KafkaTopic>(&())
}

/// The KafkaTopics of one scope.
pub struct Topics<'a> {
    client: &'a Client,
    scope: &'a Scope,
    metrics: &'a Metrics,
    instance: &'a str,
    inventory: Mutex<Inventory>,
    inventory_changed: Notify,
    passes: Semaphore,
}

impl<'a> Topics<'a> {
    pub fn new(client: &'a Client, scope: &'a Scope, metrics: &'a Metrics, instance: &'a str) -> Self {
        let (inventory, inventory_changed, passes) =
            (Mutex::default(), Notify::new(), Semaphore::new(CONCURRENT_CLUSTERS));
        Self { client, scope, metrics, instance, inventory, inventory_changed, passes }
    }

    /// Keeps the inventory current, in every replica. It never ends.
    pub async fn watch(&self) {
        let api = self.scope.api::<LeanObject>(self.client, &topic_resource());
        let mut events = watcher(api, watcher::Config::default().page_size(PAGE_SIZE)).default_backoff().boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => self.inventory.lock().record(event, Instant::now()),
                Err(error) => tracing::warn!(%error, "the watch of KafkaTopics failed, and is retried"),
            }
            self.inventory_changed.notify_one();
        }
    }

    /// For the leader, until the future is dropped.
    pub async fn reconcile(&self) {
        let heads = ApiResource::erase::<KafkaMetadata>(&());
        tokio::join!(self.wake_on(cluster_resource()), self.wake_on(heads), self.serve_clusters());
    }

    /// A cluster and its head have one name. A change through the Kafka API moves the head.
    async fn wake_on(&self, resource: ApiResource) {
        let api = self.scope.api::<LeanMetadata>(self.client, &resource);
        let mut objects = watcher(api, watcher::Config::default()).default_backoff().touched_objects().boxed();
        while let Some(object) = objects.next().await {
            match object {
                Ok(object) => {
                    let key = ClusterKey { namespace: object.namespace().unwrap_or_default(), name: object.name_any() };
                    self.inventory.lock().wake(&key);
                }
                Err(error) => tracing::warn!(%error, kind = resource.kind, "a watch failed, and is retried"),
            }
        }
    }

    async fn serve_clusters(&self) {
        let (mut served, mut workers) = (BTreeSet::new(), FuturesUnordered::new());
        loop {
            let new: Vec<_> = self.inventory.lock().clusters().filter(|key| !served.contains(*key)).cloned().collect();
            served.extend(new.iter().cloned());
            workers.extend(new.into_iter().map(|key| self.serve(key)));
            tokio::select! {
                () = self.inventory_changed.notified() => {}
                Some(key) = workers.next() => drop(served.remove(&key)),
            }
        }
    }

    /// Ends once nothing refers to the cluster.
    async fn serve(&self, cluster: ClusterKey) -> ClusterKey {
        let Self { client, metrics, instance, .. } = *self;
        let mut superseded = Superseded::default();
        loop {
            sleep(DEBOUNCE).await;
            let turn = self.passes.acquire().await;
            self.inventory.lock().settle(&cluster, |order| order.seen.elapsed() > ORDER_LIFETIME);
            let Some(Work { claims, orders, changed }) = self.inventory.lock().work(&cluster) else {
                metrics.forget_topics(&cluster.namespace, &cluster.name);
                return cluster;
            };
            let mut settled = BTreeSet::new();
            let pass =
                Pass { client, metrics, instance, cluster: &cluster, claims: claims.into(), orders: orders.into() };
            let outcome = pass.run(&mut superseded, &mut settled).await;
            drop(turn);
            self.inventory.lock().settle(&cluster, |order| settled.contains(&order.claim.uid));
            metrics.topic_passes.with_label_values(&[if outcome.is_ok() { "ok" } else { "error" }]).inc();
            if let Err(error) = &outcome {
                let ClusterKey { namespace, name } = &cluster;
                tracing::warn!(namespace, cluster = name, %error, "a pass over KafkaTopics failed, and is retried");
            }
            let _ = timeout(if outcome.is_ok() { RECHECK } else { RETRY }, changed.notified()).await;
        }
    }
}
