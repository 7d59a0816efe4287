//! What KafkaTopics and KafkaUsers share: each claims something in a cluster's image. Those of one kind and cluster are
//! reconciled together, so that a thousand of them cost one read of the image and a few swaps. This file says when.

mod claim;
mod inventory;
mod pass;
mod standing;

use std::collections::{BTreeSet, HashMap};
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

pub use self::claim::{Claim, Claimant, parse_spec};
pub use self::inventory::{ClusterKey, Inventory, ORDER_LIFETIME, Order, Work};
pub use self::pass::{CONCURRENT_CALLS, MAX_SWAPS_PER_PASS, Pass, Reached};
pub use self::standing::{Obstacle, Progress, Rank, conditions, ranks, was_ready};
use crate::api::{ApiError, cluster_resource};
use crate::events::Events;
use crate::kind::Kind;
use crate::lean::{LeanMetadata, LeanObject};
use crate::names::CLUSTER_LABEL;
use crate::scope::Scope;
use crate::telemetry::Metrics;

pub const RETRY: Duration = Duration::from_secs(5);
/// Gathers a burst of edits into one swap, and bounds the work that a busy head causes.
const DEBOUNCE: Duration = Duration::from_millis(200);
const CONCURRENT_CLUSTERS: usize = 4;
/// A page is held in memory whole, with the annotations and managedFields that are then dropped.
const PAGE_SIZE: u32 = 100;

pub trait Reconcile: Claimant {
    /// The label of the ConfigMaps that stand for work in a cluster, also in one that has no claims.
    const DUTY_LABEL: Option<&str>;
    /// What one cluster's passes hand on.
    type Memory: Default;

    async fn run(pass: &mut Pass<'_, Self>, memory: &mut Self::Memory) -> Result<Next, ApiError>;
}

pub struct Next {
    /// It finds what no watch reports, and what one that has silently stopped would hide.
    pub recheck: Duration,
    /// Whether the cluster needs passes even once it has no claims.
    pub has_duty: bool,
}

/// The resources of one kind in one scope.
pub struct Claims<'a, K: Claimant> {
    client: &'a Client,
    scope: &'a Scope,
    metrics: &'a Metrics,
    events: Events,
    inventory: Mutex<Inventory<K>>,
    inventory_changed: Notify,
    passes: Semaphore,
}

impl<'a, K: Reconcile> Claims<'a, K> {
    pub fn new(client: &'a Client, scope: &'a Scope, metrics: &'a Metrics, instance: &str) -> Self {
        let (inventory, inventory_changed, passes) =
            (Mutex::default(), Notify::new(), Semaphore::new(CONCURRENT_CLUSTERS));
        let events = Events::new(client.clone(), instance.to_owned());
        Self { client, scope, metrics, events, inventory, inventory_changed, passes }
    }

    /// Keeps the inventory current, in every replica. It never ends.
    pub async fn watch(&self) {
        let api = self.scope.api::<LeanObject>(self.client, &K::resource());
        let mut events = watcher(api, watcher::Config::default().page_size(PAGE_SIZE)).default_backoff().boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => self.inventory.lock().record(event, Instant::now()),
                Err(error) => tracing::warn!(%error, kind = K::resource().kind, "a watch failed, and is retried"),
            }
            self.inventory_changed.notify_one();
        }
    }

    /// For the leader, until the future is dropped.
    pub async fn reconcile(&self) {
        // A cluster and its head have one name. A change through the Kafka API moves the head.
        let wake = |namespace: String, object: &LeanMetadata| {
            self.inventory.lock().wake(&ClusterKey { namespace, name: object.name_any() });
        };
        let duties = async {
            let Some(label) = K::DUTY_LABEL else { return };
            let add = |namespace: String, object: &LeanMetadata| {
                let name = object.labels().get(CLUSTER_LABEL).cloned().unwrap_or_default();
                self.inventory.lock().set_duty(&ClusterKey { namespace, name }, true);
                self.inventory_changed.notify_one();
            };
            self.follow(Kind::ConfigMap.resource(), watcher::Config::default().labels(label), add).await;
        };
        tokio::join!(
            self.follow(cluster_resource(), watcher::Config::default(), wake),
            self.follow(ApiResource::erase::<KafkaMetadata>(&()), watcher::Config::default(), wake),
            duties,
            self.serve_clusters(),
        );
    }

    async fn follow(&self, resource: ApiResource, config: watcher::Config, on_change: impl Fn(String, &LeanMetadata)) {
        let api = self.scope.api::<LeanMetadata>(self.client, &resource);
        let mut objects = watcher(api, config).default_backoff().touched_objects().boxed();
        while let Some(object) = objects.next().await {
            match object {
                Ok(object) => on_change(object.namespace().unwrap_or_default(), &object),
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
        let (metrics, ClusterKey { namespace, name }) = (self.metrics.of::<K>(), &cluster);
        let (mut superseded, mut memory) = (HashMap::new(), K::Memory::default());
        loop {
            sleep(DEBOUNCE).await;
            let turn = self.passes.acquire().await;
            self.inventory.lock().settle(&cluster, |order| order.seen.elapsed() > ORDER_LIFETIME);
            let Some(Work { claims, orders, changed }) = self.inventory.lock().work(&cluster) else {
                metrics.forget(namespace, name);
                return cluster;
            };
            let mut pass = Pass {
                client: self.client,
                metrics: self.metrics,
                events: &self.events,
                cluster: &cluster,
                claims: claims.into(),
                orders: orders.into(),
                settled: BTreeSet::new(),
                notes: Vec::new(),
                superseded,
            };
            let outcome = K::run(&mut pass, &mut memory).await;
            pass.publish_notes().await;
            drop(turn);
            self.inventory.lock().settle(&cluster, |order| pass.settled.contains(&order.claim.uid));
            superseded = std::mem::take(&mut pass.superseded);
            drop(pass);
            metrics.passes.with_label_values(&[if outcome.is_ok() { "ok" } else { "error" }]).inc();
            let wait = match outcome {
                Ok(Next { recheck, has_duty }) => {
                    if !has_duty {
                        self.inventory.lock().set_duty(&cluster, false);
                    }
                    recheck
                }
                Err(error) => {
                    let kind = K::resource().kind;
                    tracing::warn!(namespace, cluster = name, %error, "a pass over {kind}s failed, and is retried");
                    RETRY
                }
            };
            let _ = timeout(wait, changed.notified()).await;
        }
    }
}
