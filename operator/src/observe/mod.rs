//! Reads everything that a decision may rest on. The reads go to the API server, not to a cache: a stale answer
//! could replace a pod that has just begun to serve, and with no cache the operator stays small.

mod facts;
mod interpret;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use facts::*;
use k8s_openapi::api::core::v1::{self, Event, PersistentVolume};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{self, ApiError, call};
use crate::applied::Applied;
use crate::crd::{KafkaClusterStatus, Listener, MAX_REPLICAS};
use crate::head;
use crate::kind::Kind;
use crate::lean::LeanObject;
use crate::names::{Cluster, RESTART_ANNOTATION};
use crate::secrets::{self, Files};

/// The kinds of which a cluster has one for each broker. The others are read by name.
const LISTED: [Kind; 4] = [Kind::Service, Kind::Lease, Kind::Pod, Kind::PersistentVolumeClaim];

/// `None` if the KafkaCluster is gone or going.
pub async fn observe(client: &Client, namespace: &str, name: &str) -> Result<Option<Observed>, ApiError> {
    let resource = call("read the KafkaCluster", read_cluster(client, namespace, name)).await?;
    let Some(resource) = resource.filter(|resource| resource.metadata.deletion_timestamp.is_none()) else {
        return Ok(None);
    };
    let cluster =
        Cluster { namespace: namespace.to_owned(), name: name.to_owned(), uid: resource.uid().unwrap_or_default() };
    let spec = resource.data.get("spec").cloned().unwrap_or_else(|| json!({}));

    let mut reader = Reader { client, cluster: &cluster, objects: BTreeMap::new() };
    // First: if the budget was closed by now, the pods will show every eviction that it allowed.
    reader.get(Kind::PodDisruptionBudget, &cluster.budget()).await?;
    reader.get(Kind::NetworkPolicy, &cluster.network_policy()).await?;
    for kind in LISTED {
        reader.list(kind).await?;
    }
    reader.get(Kind::StatefulSet, name).await?;
    let stateful_set = reader.objects.get(&(Kind::StatefulSet, name.to_owned())).and_then(Option::as_ref);
    let stateful_set_uid = stateful_set.and_then(ResourceExt::uid);
    let replicas = |spec: &Value| spec["replicas"].as_u64().unwrap_or(0).min(MAX_REPLICAS.into()) as u32;
    let running = stateful_set.map_or(0, |object| replicas(&object.data["spec"]));
    let listeners = Vec::<Listener>::deserialize(&spec["listeners"]).unwrap_or_default();
    // A foreign object has none of our labels, so only its name finds it.
    for (kind, name) in cluster.objects(replicas(&spec).max(running), &listeners) {
        reader.get(kind, &name).await?;
    }
    reader.get_secrets(&listeners).await?;

    let mut observed = Observed {
        now: Timestamp::now(),
        secrets: BTreeMap::new(),
        generation: resource.metadata.generation,
        status: KafkaClusterStatus::deserialize(&resource.data["status"]).ok(),
        spec,
        restart: resource.annotations().get(RESTART_ANNOTATION).filter(|value| !value.is_empty()).cloned(),
        budget: None,
        services: BTreeMap::new(),
        nodes: BTreeMap::new(),
        reclaim_policies: BTreeMap::new(),
        objects: BTreeMap::new(),
        stateful_set_record: None,
        config_map_record: None,
        config_files: BTreeMap::new(),
        pods: BTreeMap::new(),
        claims: BTreeMap::new(),
        pod_refusal: None,
        spec_refusal: None,
        head: match head::read(client, &cluster).await? {
            Ok(image) => image.map_or(Head::Absent, |image| Head::Present(Arc::new(image))),
            Err(error) => Head::Unreadable(error.to_string()),
        },
        loss: head::loss(client, &cluster).await?,
        cluster: cluster.clone(),
    };
    for ((kind, name), object) in reader.objects {
        if let Some(object) = object {
            add(&mut observed, kind, name, &object, stateful_set_uid.as_deref());
        }
    }
    if let Some(uid) = stateful_set_uid.filter(|_| observed.pods.len() < running as usize) {
        observed.pod_refusal = pod_refusal(client, namespace, &uid).await?;
    }
    let has_sites =
        |record: &Option<Result<Applied, String>>| matches!(record, Some(Ok(record)) if record.settings.needs_sites());
    let wants_sites = !observed.spec["rack"].is_null() || listeners.iter().any(Listener::is_external);
    if wants_sites || has_sites(&observed.stateful_set_record) || has_sites(&observed.config_map_record) {
        let names = observed.pods.values().filter_map(|pod| pod.node.clone()).collect();
        observed.nodes = cluster_scoped(client, ApiResource::erase::<v1::Node>(&()), names, interpret::node).await?;
    }
    let volumes = observed.claims.values().filter_map(|claim| claim.volume.clone()).collect();
    let policy = |volume: &DynamicObject| {
        volume.data["spec"]["persistentVolumeReclaimPolicy"].as_str().unwrap_or("Retain").to_owned()
    };
    observed.reclaim_policies =
        cluster_scoped(client, ApiResource::erase::<PersistentVolume>(&()), volumes, policy).await?;
    Ok(Some(observed))
}

/// Only a value that is invalid anyway can be nested too deeply to parse. Cut short, it still gets its refusal.
async fn read_cluster(client: &Client, namespace: &str, name: &str) -> kube::Result<Option<DynamicObject>> {
    let resource = api::cluster_resource();
    match api::objects(client, namespace, &resource).get_opt(name).await {
        Err(kube::Error::SerdeError(_)) => {
            let lean = Api::<LeanObject>::namespaced_with(client.clone(), namespace, &resource).get_opt(name).await?;
            let data = |lean: &LeanObject| json!({"spec": lean.spec, "status": lean.status});
            Ok(lean.map(|lean| DynamicObject { types: None, data: data(&lean), metadata: lean.metadata }))
        }
        whole => whole,
    }
}

/// The chart can be installed without the right to read these, which must not stop a pass.
async fn cluster_scoped<T>(
    client: &Client,
    resource: ApiResource,
    names: BTreeSet<String>,
    interpret: fn(&DynamicObject) -> T,
) -> Result<BTreeMap<String, Result<T, String>>, ApiError> {
    let (api, mut found) = (Api::all_with(client.clone(), &resource), BTreeMap::new());
    for name in names {
        let fact = match call(format!("read {} {name}", resource.kind), api.get(&name)).await {
            Err(error) if error.is_forbidden_or_absent() => Err(error.to_string()),
            answer => Ok(interpret(&answer?)),
        };
        found.insert(name, fact);
    }
    Ok(found)
}

fn add(observed: &mut Observed, kind: Kind, name: String, object: &DynamicObject, stateful_set_uid: Option<&str>) {
    let cluster = &observed.cluster;
    let owner_uid = if kind == Kind::Pod { stateful_set_uid } else { Some(cluster.uid.as_str()) };
    let found = interpret::found(cluster, kind, &object.metadata, owner_uid);
    let id = name.rsplit('-').next().and_then(|ordinal| ordinal.parse().ok());
    match (found.origin, kind, id) {
        (Origin::Ours, Kind::StatefulSet, _) => observed.stateful_set_record = Some(interpret::record(object)),
        (Origin::Ours, Kind::ConfigMap, _) => {
            observed.config_map_record = Some(interpret::record(object));
            observed.config_files = interpret::config_files(object);
        }
        (_, Kind::Secret, _) => drop(observed.secrets.insert(name.clone(), Files::of(object))),
        (Origin::Ours, Kind::PodDisruptionBudget, _) => observed.budget = Some(interpret::budget(cluster, object)),
        (Origin::Ours, Kind::Service, _) => {
            observed.services.extend(interpret::external_service(object).map(|service| (name.clone(), service)));
        }
        (Origin::Ours, Kind::Pod, Some(id)) if name == cluster.pod(id) => {
            observed.pods.insert(id, interpret::pod(object));
        }
        (Origin::Ours, Kind::PersistentVolumeClaim, Some(id)) if name == cluster.claim(id) => {
            observed.claims.extend(interpret::claim(object).map(|claim| (id, claim)));
        }
        _ => {}
    }
    observed.objects.insert((kind, name), found);
}

/// A pod that admission or a quota refuses leaves no trace but an Event.
async fn pod_refusal(client: &Client, namespace: &str, stateful_set_uid: &str) -> Result<Option<String>, ApiError> {
    let events = api::objects(client, namespace, &ApiResource::erase::<Event>(&()));
    let failures = ListParams::default().fields(&format!("involvedObject.uid={stateful_set_uid},reason=FailedCreate"));
    let events = call("list Events", events.list(&failures)).await?;
    let latest = events.items.iter().max_by_key(|event| event.data["lastTimestamp"].as_str());
    Ok(latest.and_then(|event| event.data["message"].as_str()).map(str::to_owned))
}

struct Reader<'a> {
    client: &'a Client,
    cluster: &'a Cluster,
    /// `None`: it was looked for, and does not exist.
    objects: BTreeMap<(Kind, String), Option<DynamicObject>>,
}

impl Reader<'_> {
    async fn list(&mut self, kind: Kind) -> Result<(), ApiError> {
        let api = api::objects(self.client, &self.cluster.namespace, &kind.resource());
        let labelled = ListParams::default().labels(&self.cluster.selector());
        for mut object in call(format!("list {kind}s"), api.list(&labelled)).await? {
            object.metadata.managed_fields = None;
            self.objects.insert((kind, object.name_any()), Some(object));
        }
        Ok(())
    }

    /// Also those of the records, which stay in force while the spec is refused.
    async fn get_secrets(&mut self, wanted: &[Listener]) -> Result<(), ApiError> {
        let cluster = self.cluster;
        let holders = [(Kind::StatefulSet, cluster.name.clone()), (Kind::ConfigMap, cluster.config_map())];
        let records = holders.iter().filter_map(|key| interpret::record(self.objects.get(key)?.as_ref()?).ok());
        let listeners: Vec<_> = records.flat_map(|record| record.settings.listeners).chain(wanted.to_vec()).collect();
        let ours = cluster.objects(0, &listeners).into_iter().filter(|(kind, _)| *kind == Kind::Secret);
        let theirs = listeners.iter().flat_map(Listener::secrets).map(|secret| secret.name.clone());
        // The pods' own is emptied once no listener needs it.
        let names: Vec<_> = ours.map(|(_, name)| name).chain(theirs).chain([cluster.certificates_secret()]).collect();
        for name in names {
            if secrets::check_name(&name).is_ok() {
                self.get(Kind::Secret, &name).await?;
            }
        }
        Ok(())
    }

    async fn get(&mut self, kind: Kind, name: &str) -> Result<(), ApiError> {
        let key = (kind, name.to_owned());
        if !self.objects.contains_key(&key) {
            let api = api::objects(self.client, &self.cluster.namespace, &kind.resource());
            let object = call(format!("read {kind} {name}"), api.get_opt(name)).await?;
            self.objects.insert(key, object);
        }
        Ok(())
    }
}
