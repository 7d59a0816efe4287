//! Events, which are logged too.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Client;
use kube::api::ApiResource;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};

use crate::api::{call, cluster_resource};
use crate::names::{Cluster, OPERATOR};

/// The API server's limit is 1024 bytes.
const MAX_NOTE_BYTES: usize = 1000;
const GOOD_NEWS: [&str; 14] = [
    "Running",
    "Starting",
    "Recreating",
    "Paused",
    "Rolling",
    "Replacing",
    "ScalingOut",
    "ScalingIn",
    "Rebalancing",
    "GrowingVolumes",
    "AddressPending",
    "Hibernating",
    "Hibernated",
    "VolumesUnreadable",
];

pub struct Events {
    client: Client,
    reporter: Reporter,
}

impl Events {
    pub fn new(client: Client, instance: String) -> Self {
        Self { client, reporter: Reporter { controller: OPERATOR.to_owned(), instance: Some(instance) } }
    }

    pub async fn normal(&self, cluster: &Cluster, reason: &str, note: &str) {
        self.publish(&of(cluster), EventType::Normal, reason, note).await;
    }

    pub async fn condition(&self, cluster: &Cluster, condition: &Condition) {
        let type_ = if GOOD_NEWS.contains(&condition.reason.as_str()) { EventType::Normal } else { EventType::Warning };
        let plain = format!("{} is {}", condition.type_, condition.status);
        let note = if condition.message.is_empty() { &plain } else { &condition.message };
        self.publish(&of(cluster), type_, &condition.reason, note).await;
    }

    /// A lost Event is only logged: status has the same facts.
    pub async fn publish(&self, regarding: &ObjectReference, type_: EventType, reason: &str, note: &str) {
        let [kind, namespace, name] = [&regarding.kind, &regarding.namespace, &regarding.name].map(Option::as_deref);
        match type_ {
            EventType::Normal => tracing::info!(kind, namespace, name, reason, "{note}"),
            EventType::Warning => tracing::warn!(kind, namespace, name, reason, "{note}"),
        }
        let event = Event {
            type_,
            reason: reason.to_owned(),
            note: Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned()),
            action: "Reconcile".to_owned(),
            secondary: None,
        };
        // A recorder folds events of one reason into the first one's note, which would hide the later notes.
        let recorder = Recorder::new(self.client.clone(), self.reporter.clone());
        if let Err(error) = call("publish an Event", recorder.publish(&event, regarding)).await {
            tracing::warn!(%error, "an Event is lost");
        }
    }
}

pub fn reference(resource: ApiResource, namespace: &str, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(resource.api_version),
        kind: Some(resource.kind),
        namespace: Some(namespace.to_owned()),
        name: Some(name.to_owned()),
        uid: Some(uid.to_owned()),
        ..ObjectReference::default()
    }
}

fn of(cluster: &Cluster) -> ObjectReference {
    reference(cluster_resource(), &cluster.namespace, &cluster.name, &cluster.uid)
}
