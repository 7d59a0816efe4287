//! The reads and writes that every pass over one cluster's claims has. It decides nothing.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::EventType;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use taffrail_metadata::{Image, Record};
use taffrail_store::{KubeStore, Metadata, Options, ProposeError, ReadError, find_loss, read_image};

use super::{Claim, Claimant, ClusterKey, Obstacle, Order};
use crate::api::{ApiError, call, cluster_resource};
use crate::events::{self, Events};
use crate::lean::LeanObject;
use crate::names::{Cluster, OPERATOR};
use crate::telemetry::Metrics;

const SWAP_DEADLINE: Duration = Duration::from_secs(20);
const SWEEP_TIME: Duration = Duration::from_secs(5);
/// Then status is written, and the changed head starts the next pass.
pub const MAX_SWAPS_PER_PASS: usize = 8;
pub const CONCURRENT_CALLS: usize = 8;

pub struct Pass<'a, K: Claimant> {
    pub client: &'a Client,
    pub metrics: &'a Metrics,
    pub events: &'a Events,
    pub cluster: &'a ClusterKey,
    pub claims: Arc<[Arc<Claim<K>>]>,
    pub orders: Arc<[Order<K>]>,
    /// The uid of each order that needs no more attention, also if the pass fails later.
    pub settled: BTreeSet<String>,
    pub(super) notes: Vec<Note<K>>,
    /// By uid, the resourceVersion that a status write of ours has replaced. The watch has yet to bring its successor.
    pub(super) superseded: HashMap<String, String>,
}

pub(super) struct Note<K: Claimant> {
    claim: Arc<Claim<K>>,
    type_: EventType,
    reason: &'static str,
    text: String,
}

/// A cluster whose metadata is sound.
pub struct Reached {
    pub cluster: Cluster,
    pub spec: Value,
    pub image: Arc<Image>,
    /// Set if nothing may be written.
    pub pause: Option<Obstacle>,
}

impl<K: Claimant> Pass<'_, K> {
    pub async fn reach(&self) -> Result<Result<Reached, Obstacle>, ApiError> {
        let ClusterKey { namespace, name } = self.cluster;
        let clusters = Api::<LeanObject>::namespaced_with(self.client.clone(), namespace, &cluster_resource());
        let found = match name.as_str() {
            "" => None,
            name => call("read the KafkaCluster", clusters.get_opt(name)).await?,
        };
        let Some(found) = found.filter(|found| found.metadata.deletion_timestamp.is_none()) else {
            let message = format!("spec.clusterRef: there is no KafkaCluster {name} in this namespace");
            return Ok(Err(Obstacle::new("ClusterNotFound", message)));
        };
        let because = |reason, why| Obstacle::new(reason, format!("the KafkaCluster {name} {why}"));
        let image = match read_sound_image(&self.store()).await? {
            Ok(image) => Arc::new(image),
            Err(why) => return Ok(Err(because("ClusterUnavailable", why))),
        };
        let pause = (found.spec["paused"] == true).then(|| because("ClusterPaused", "is paused"));
        let cluster =
            Cluster { namespace: namespace.clone(), name: name.clone(), uid: found.uid().unwrap_or_default() };
        Ok(Ok(Reached { cluster, spec: found.spec, image, pause }))
    }

    fn store(&self) -> KubeStore {
        KubeStore::new(self.client.clone(), &self.cluster.namespace, &self.cluster.name)
    }

    /// Clusters, topics and users are written at the same time, so each has a name of its own (rule 2).
    pub async fn start_writer(&self) -> Result<Metadata, ApiError> {
        let seed = getrandom::u64().map_err(failure::<K>)?;
        let options = Options { writer: format!("operator-{}s", K::NOUN), local_copy: None, seed };
        in_time::<K, _>(Metadata::start(Arc::new(self.store()), options)).await?.map_err(failure::<K>)
    }

    /// Returns the image afterwards, and what else the run of `plan` that landed gave.
    pub async fn swap<P: Default + Send + 'static>(
        &self,
        metadata: &Metadata,
        plan: impl Fn(&Image) -> (Vec<Record>, P) + Send + Sync + 'static,
    ) -> Result<Result<(Arc<Image>, P), Obstacle>, ApiError> {
        let last_run = Arc::new(Mutex::new(P::default()));
        let shared = last_run.clone();
        self.metrics.count_write("KafkaMetadata");
        let proposal = metadata.propose(move |image| {
            let (records, run) = plan(image);
            *shared.lock() = run;
            Ok(records)
        });
        let outcome = in_time::<K, _>(proposal).await?;
        if metadata.counters().snapshots.load(Relaxed) > 0 {
            // The handle deletes the chunks that a snapshot replaces, for as long as it lives (rule 7).
            let sweeping = metadata.clone();
            tokio::spawn(async move {
                tokio::time::sleep(SWEEP_TIME).await;
                drop(sweeping);
            });
        }
        let landed = std::mem::take(&mut *last_run.lock());
        match outcome {
            Ok(image) => Ok(Ok((image, landed))),
            Err(ProposeError::Refused(refusal)) => Ok(Err(Obstacle::new("MetadataFull", refusal.message))),
            Err(error) => Err(failure::<K>(error)),
        }
    }

    /// One status for each claim, in their order. One resource that cannot be written holds up no other.
    pub async fn write_statuses(&mut self, statuses: Vec<K::Status>, ready: usize) -> Result<(), ApiError> {
        self.metrics.of::<K>().count(&self.cluster.namespace, &self.cluster.name, ready, statuses.len() - ready);
        let (mut superseded, mut outdated) = (HashMap::new(), Vec::new());
        for (claim, status) in self.claims.iter().zip(statuses) {
            if self.superseded.get(&claim.uid) == Some(&claim.resource_version) {
                superseded.insert(claim.uid.clone(), claim.resource_version.clone());
            } else if status != claim.status {
                outdated.push(self.write_status(claim, status));
            }
        }
        let writes: Vec<_> = futures::stream::iter(outdated).buffer_unordered(CONCURRENT_CALLS).collect().await;
        let mut outcome = Ok(());
        for (claim, written) in writes {
            match written {
                Ok(version) if version == claim.resource_version => {}
                Err(error) if !error.is_race() => outcome = Err(error),
                Ok(_) => drop(superseded.insert(claim.uid.clone(), claim.resource_version.clone())),
                // The watch is about to bring the resource as it is now.
                Err(_) => {}
            }
        }
        self.superseded = superseded;
        outcome
    }

    /// Returns the new resourceVersion. The write is for the version that was judged, and no later one.
    async fn write_status<'c>(
        &self,
        claim: &'c Claim<K>,
        status: K::Status,
    ) -> (&'c Claim<K>, Result<String, ApiError>) {
        let resource = K::resource();
        let patch = Patch::Apply(json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"resourceVersion": claim.resource_version},
            "status": status,
        }));
        self.metrics.count_write(&resource.kind);
        let api = Api::<LeanObject>::namespaced_with(self.client.clone(), &self.cluster.namespace, &resource);
        let params = PatchParams::apply(OPERATOR).force();
        let action = format!("write the status of {} {}", resource.kind, claim.name);
        let written = call(action, api.patch_status(&claim.name, &params, &patch)).await;
        (claim, written.map(|stored| stored.resource_version().unwrap_or_default()))
    }

    /// An Event, for when the pass has ended.
    pub fn note(&mut self, claim: &Arc<Claim<K>>, type_: EventType, reason: &'static str, text: String) {
        self.notes.push(Note { claim: claim.clone(), type_, reason, text });
    }

    pub(super) async fn publish_notes(&mut self) {
        let (events, namespace) = (self.events, &self.cluster.namespace);
        let notes = futures::stream::iter(std::mem::take(&mut self.notes));
        let publish = |Note { claim, type_, reason, text }: Note<K>| async move {
            let regarding = events::reference(K::resource(), namespace, &claim.name, &claim.uid);
            events.publish(&regarding, type_, reason, &text).await;
        };
        notes.for_each_concurrent(CONCURRENT_CALLS, publish).await;
    }
}

/// The inner error follows the cluster's name. A head that was rolled back looks sound: only the brokers can tell.
async fn read_sound_image(store: &KubeStore) -> Result<Result<Image, &'static str>, ApiError> {
    let read = async { Ok((find_loss(store).await?, read_image(store).await?)) };
    match read.await {
        Ok((None, Some(image))) => Ok(Ok(image)),
        Ok((None, None)) => Ok(Err("has no metadata yet")),
        Ok((Some(_), _)) | Err(ReadError::Halted(_)) => Ok(Err("has lost its metadata: see its status")),
        Err(ReadError::Store(error)) => Err(ApiError::new("read the KafkaMetadata", error)),
    }
}

/// Giving up leaves the outcome unknown (rule 2), which is harmless: the next pass compares the image again.
async fn in_time<K: Claimant, T>(work: impl Future<Output = T>) -> Result<T, ApiError> {
    tokio::time::timeout(SWAP_DEADLINE, work).await.map_err(failure::<K>)
}

fn failure<K: Claimant>(cause: impl ToString) -> ApiError {
    ApiError::new(format!("change {}s", K::NOUN), cause)
}
