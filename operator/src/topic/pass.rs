//! One pass over all the KafkaTopics of one cluster. It decides nothing.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Event as StoredEvent, ObjectReference};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, ListParams, Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use taffrail_metadata::{Image, TopicId, uuid_text};
use taffrail_store::{KubeStore, Metadata, Options, ProposeError, ReadError, find_loss, read_image};

use super::change::Obstacle;
use super::claim::Claim;
use super::crd::KafkaTopicStatus;
use super::inventory::{ClusterKey, Order};
use super::plan::{Fate, Plan, Progress, plan, plan_without_image};
use super::{status, topic_resource};
use crate::api::{ApiError, call, cluster_resource};
use crate::clip;
use crate::lean::LeanObject;
use crate::names::OPERATOR;
use crate::telemetry::Metrics;

/// Not the name under which clusters are reconciled: the two write at the same time (rule 2).
const WRITER: &str = "operator-topics";
const KEPT: &str = "TopicKept";
const SWAP_DEADLINE: Duration = Duration::from_secs(20);
const SWEEP_TIME: Duration = Duration::from_secs(5);
/// Then status is written, and the changed head starts the next pass.
const MAX_SWAPS_PER_PASS: usize = 8;
const CONCURRENT_WRITES: usize = 8;
/// The API server's limit is 1024 bytes.
const MAX_NOTE_CHARS: usize = 250;

pub struct Pass<'a> {
    pub client: &'a Client,
    pub metrics: &'a Metrics,
    pub instance: &'a str,
    pub cluster: &'a ClusterKey,
    pub claims: Arc<[Arc<Claim>]>,
    pub orders: Arc<[Order]>,
}

/// By uid, the resourceVersion that a status write of ours has replaced. The watch has yet to bring its successor.
#[derive(Default)]
pub struct Superseded(HashMap<String, String>);

struct Note {
    claim: Arc<Claim>,
    type_: EventType,
    reason: &'static str,
    text: String,
}

impl Pass<'_> {
    /// Adds to `settled` the uid of each order that needs no more attention, also if it fails later.
    pub async fn run(mut self, superseded: &mut Superseded, settled: &mut BTreeSet<String>) -> Result<(), ApiError> {
        self.drop_orders_given_up(settled).await?;
        let mut notes = Vec::new();
        let outcome = match self.change_topics(&mut notes).await {
            Ok(plan) => {
                for (order, fate) in self.orders.iter().zip(&plan.fates) {
                    if let Fate::Kept(why) = fate {
                        let text = format!("The topic {} is kept: {why}", order.claim.topic);
                        notes.push(Note::new(&order.claim, EventType::Warning, KEPT, text));
                    }
                    if matches!(fate, Fate::Kept(_) | Fate::AlreadyGone) {
                        settled.insert(order.claim.uid.clone());
                    }
                }
                self.write_statuses(&plan, superseded).await
            }
            Err(error) => Err(error),
        };
        futures::stream::iter(notes).for_each_concurrent(CONCURRENT_WRITES, |note| self.publish(note)).await;
        outcome
    }

    /// Each replica has its own orders. An earlier leader may have said that a topic is kept, and that must stay true.
    /// Its Event is the record, and outlives the order.
    async fn drop_orders_given_up(&mut self, settled: &mut BTreeSet<String>) -> Result<(), ApiError> {
        if self.orders.is_empty() {
            return Ok(());
        }
        let events = Api::<StoredEvent>::namespaced(self.client.clone(), &self.cluster.namespace);
        let kept = ListParams::default().fields(&format!("involvedObject.kind=KafkaTopic,reason={KEPT}"));
        let events = call("list Events", events.list(&kept)).await?;
        settled.extend(events.into_iter().filter_map(|event| event.involved_object.uid));
        self.orders = self.orders.iter().filter(|order| !settled.contains(&order.claim.uid)).cloned().collect();
        Ok(())
    }

    /// Returns the plan for the image as it is afterwards, so that status only ever tells of what has landed.
    async fn change_topics(&self, notes: &mut Vec<Note>) -> Result<Plan, ApiError> {
        let ClusterKey { namespace, name } = self.cluster;
        let without_image =
            |reason, message| Ok(plan_without_image(&Obstacle::new(reason, message), &self.claims, &self.orders));
        let clusters = Api::<LeanObject>::namespaced_with(self.client.clone(), namespace, &cluster_resource());
        let cluster = match name.as_str() {
            "" => None,
            name => call("read the KafkaCluster", clusters.get_opt(name)).await?,
        };
        let Some(cluster) = cluster.filter(|cluster| cluster.metadata.deletion_timestamp.is_none()) else {
            let message = format!("spec.clusterRef: there is no KafkaCluster {name} in this namespace");
            return without_image("ClusterNotFound", message);
        };
        let store = Arc::new(KubeStore::new(self.client.clone(), namespace, name));
        let image = match read_sound_image(&store).await? {
            Ok(image) => image,
            Err(why) => return without_image("ClusterUnavailable", format!("the KafkaCluster {name} {why}")),
        };
        let mut next = self.plan(&image);
        if cluster.spec["paused"] == true {
            return Ok(next.held_back(&Obstacle::new("ClusterPaused", format!("the KafkaCluster {name} is paused"))));
        }
        if next.records.is_empty() {
            return Ok(next);
        }

        drop(image);
        let seed = getrandom::u64().map_err(|error| ApiError::new("change topics", error))?;
        let options = Options { writer: WRITER.to_owned(), local_copy: None, seed };
        let metadata =
            in_time(Metadata::start(store, options)).await?.map_err(|halt| ApiError::new("change topics", halt))?;
        for _ in 0..MAX_SWAPS_PER_PASS {
            match self.swap(&metadata, notes).await? {
                Ok(image) => next = self.plan(&image),
                Err(ProposeError::Refused(refusal)) => {
                    return Ok(next.held_back(&Obstacle::new("MetadataFull", refusal.message)));
                }
                Err(error) => return Err(ApiError::new("change topics", error)),
            }
            if next.records.is_empty() {
                break;
            }
        }
        Ok(next)
    }

    fn plan(&self, image: &Image) -> Plan {
        plan(image, &self.claims, &self.orders, new_topic_id)
    }

    async fn swap(
        &self,
        metadata: &Metadata,
        notes: &mut Vec<Note>,
    ) -> Result<Result<Arc<Image>, ProposeError>, ApiError> {
        let last_run = Arc::new(Mutex::new(Plan::default()));
        let (claims, orders, shared) = (self.claims.clone(), self.orders.clone(), last_run.clone());
        self.metrics.count_write("KafkaMetadata");
        let outcome = in_time(metadata.propose(move |image| {
            let mut run = plan(image, &claims, &orders, new_topic_id);
            let records = std::mem::take(&mut run.records);
            *shared.lock() = run;
            Ok(records)
        }))
        .await?;
        if metadata.counters().snapshots.load(Relaxed) > 0 {
            // The handle deletes the chunks that a snapshot replaces, for as long as it lives (rule 7).
            let sweeping = metadata.clone();
            tokio::spawn(async move {
                tokio::time::sleep(SWEEP_TIME).await;
                drop(sweeping);
            });
        }
        if outcome.is_ok() {
            self.note_changes(&last_run.lock(), notes);
        }
        Ok(outcome)
    }

    fn note_changes(&self, landed: &Plan, notes: &mut Vec<Note>) {
        for (order, _) in self.orders.iter().zip(&landed.fates).filter(|(_, fate)| **fate == Fate::Deleted) {
            let text = format!("Deleted the topic {}", order.claim.topic);
            notes.push(Note::new(&order.claim, EventType::Normal, "TopicDeleted", text));
        }
        for (claim, standing) in self.claims.iter().zip(&landed.standings) {
            let Progress::Changing(deeds) = &standing.progress else { continue };
            let (text, old) = (format!("Had to {}", deeds.join(", ")), &claim.status);
            let was_done = old.observed_generation == claim.generation
                && old.conditions.iter().any(|each| each.type_ == "Ready" && each.status == "True");
            match (&standing.facts, &old.topic_id) {
                _ if deeds.is_empty() => {}
                // Status says as much, and an Event would double the writes for a thousand new resources.
                (None, None) => tracing::info!(namespace = self.cluster.namespace, topic = claim.topic, "created"),
                (None, Some(_)) => {
                    let text = "The topic had been deleted, and was created again, empty".to_owned();
                    notes.push(Note::new(claim, EventType::Warning, "TopicRecreated", text));
                }
                (Some(_), _) if was_done => notes.push(Note::new(claim, EventType::Warning, "DriftCorrected", text)),
                (Some(_), _) => notes.push(Note::new(claim, EventType::Normal, "TopicUpdated", text)),
            }
        }
    }

    /// One resource that cannot be written holds up no other.
    async fn write_statuses(&self, plan: &Plan, superseded: &mut Superseded) -> Result<(), ApiError> {
        let ready = plan.standings.iter().filter(|standing| standing.progress == Progress::AsWanted).count();
        self.metrics.count_topics(&self.cluster.namespace, &self.cluster.name, ready, plan.standings.len() - ready);

        let (now, earlier) = (Timestamp::now(), std::mem::take(&mut superseded.0));
        let mut outdated = Vec::new();
        for (claim, standing) in self.claims.iter().zip(&plan.standings) {
            if earlier.get(&claim.uid) == Some(&claim.resource_version) {
                superseded.0.insert(claim.uid.clone(), claim.resource_version.clone());
                continue;
            }
            let status = status::build(claim, standing, now);
            if status != claim.status {
                outdated.push(self.write_status(claim, status));
            }
        }
        let mut writes = futures::stream::iter(outdated).buffer_unordered(CONCURRENT_WRITES);
        let mut outcome = Ok(());
        while let Some((claim, written)) = writes.next().await {
            match written {
                Ok(version) if version == claim.resource_version => {}
                Err(error) if !error.is_race() => outcome = Err(error),
                Ok(_) => drop(superseded.0.insert(claim.uid.clone(), claim.resource_version.clone())),
                // The watch is about to bring the resource as it is now.
                Err(_) => {}
            }
        }
        outcome
    }

    /// Returns the new resourceVersion. The write is for the version that was judged, and no later one.
    async fn write_status<'c>(
        &self,
        claim: &'c Claim,
        status: KafkaTopicStatus,
    ) -> (&'c Claim, Result<String, ApiError>) {
        let resource = topic_resource();
        let patch = Patch::Apply(json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"resourceVersion": claim.resource_version},
            "status": status,
        }));
        self.metrics.count_write("KafkaTopic");
        let api = Api::<LeanObject>::namespaced_with(self.client.clone(), &self.cluster.namespace, &resource);
        let params = PatchParams::apply(OPERATOR).force();
        let action = format!("write the status of KafkaTopic {}", claim.name);
        let written = call(action, api.patch_status(&claim.name, &params, &patch)).await;
        (claim, written.map(|stored| stored.resource_version().unwrap_or_default()))
    }

    /// A lost Event is only logged.
    async fn publish(&self, Note { claim, type_, reason, text }: Note) {
        let namespace = &self.cluster.namespace;
        match type_ {
            EventType::Normal => tracing::info!(namespace, topic = claim.topic, reason, "{text}"),
            EventType::Warning => tracing::warn!(namespace, topic = claim.topic, reason, "{text}"),
        }
        let ApiResource { api_version, kind, .. } = topic_resource();
        let regarding = ObjectReference {
            api_version: Some(api_version),
            kind: Some(kind),
            namespace: Some(namespace.clone()),
            name: Some(claim.name.clone()),
            uid: Some(claim.uid.clone()),
            ..ObjectReference::default()
        };
        let note = Some(clip(&text, MAX_NOTE_CHARS));
        let event = Event { type_, reason: reason.to_owned(), note, action: "Reconcile".to_owned(), secondary: None };
        let reporter = Reporter { controller: OPERATOR.to_owned(), instance: Some(self.instance.to_owned()) };
        let recorder = Recorder::new(self.client.clone(), reporter);
        if let Err(error) = call("publish an Event", recorder.publish(&event, &regarding)).await {
            tracing::warn!(%error, "an Event is lost");
        }
    }
}

impl Note {
    fn new(claim: &Arc<Claim>, type_: EventType, reason: &'static str, text: String) -> Self {
        Self { claim: claim.clone(), type_, reason, text }
    }
}

/// The inner error follows the cluster's name. A head that was rolled back looks sound: only the brokers can tell.
async fn read_sound_image(store: &KubeStore) -> Result<Result<Image, String>, ApiError> {
    let read = async { Ok((find_loss(store).await?, read_image(store).await?)) };
    match read.await {
        Ok((None, Some(image))) => Ok(Ok(image)),
        Ok((None, None)) => Ok(Err("has no metadata yet".to_owned())),
        Ok((Some(_), _)) | Err(ReadError::Halted(_)) => Ok(Err("has lost its metadata: see its status".to_owned())),
        Err(ReadError::Store(error)) => Err(ApiError::new("read the KafkaMetadata", error)),
    }
}

/// Giving up leaves the outcome unknown (rule 2), which is harmless: the next pass compares the image again.
async fn in_time<T>(work: impl Future<Output = T>) -> Result<T, ApiError> {
    tokio::time::timeout(SWAP_DEADLINE, work).await.map_err(|late| ApiError::new("change topics", late))
}

/// Never one whose text starts with a dash, which a command line would take for a flag.
fn new_topic_id() -> TopicId {
    std::iter::repeat_with(TopicId::new_v4).find(|id| !uuid_text(*id).starts_with('-')).unwrap_or_default()
}
