//! Observations for the tests to start from.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use taffrail_metadata::{BrokerId, Endpoint, FORMAT_LEVEL, Image, Record, Registration, TopicId, Trust};

use crate::applied::{Applied, Phase};
use crate::build::Budget;
use crate::kind::Kind;
use crate::names::{Cluster, properties_key};
use crate::observe::{BrokerPod, Claim, Found, FoundBudget, Head, Observed, Origin};
use crate::validate;

pub const IMAGE: &str = "broker:1";

pub fn demo() -> Cluster {
    Cluster { namespace: "shop".to_owned(), name: "demo".to_owned(), uid: "uid".to_owned() }
}

pub fn applied(spec: &Value) -> Applied {
    Applied::new(validate::settings(spec, None, IMAGE).unwrap())
}

pub fn found(origin: Origin) -> Found {
    let text = String::new;
    Found {
        origin,
        has_owner: true,
        uid: text(),
        resource_version: text(),
        created: Timestamp::UNIX_EPOCH,
        terminating: false,
    }
}

/// Nothing exists but the KafkaCluster.
pub fn fresh(spec: Value) -> Observed {
    Observed {
        cluster: demo(),
        now: crate::tls::tests::day(0),
        secrets: BTreeMap::new(),
        generation: Some(1),
        spec,
        restart: None,
        status: None,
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
        head: Head::Absent,
        loss: None,
    }
}

/// Every object exists, and no pod has been ready.
pub fn starting(spec: Value) -> Observed {
    let applied = applied(&spec);
    let ids = 0..applied.settings.replicas;
    let pod = BrokerPod {
        revision: applied.revision.clone(),
        founders: Some(ids.end),
        node: Some("node".to_owned()),
        ..BrokerPod::default()
    };
    let storage = applied.settings.storage.clone();
    let claim = Claim { capacity: Some(storage.size.clone()), storage, bound: true, ..Claim::default() };
    let objects = demo().objects(ids.end, &applied.settings.listeners);
    Observed {
        objects: objects.into_iter().map(|key| (key, found(Origin::Ours))).collect(),
        config_files: [(properties_key(&applied.revision), "earlier".to_owned())].into(),
        pods: ids.clone().map(|id| (id, pod.clone())).collect(),
        claims: ids.map(|id| (id, claim.clone())).collect(),
        stateful_set_record: Some(Ok(applied.clone())),
        config_map_record: Some(Ok(applied)),
        ..fresh(spec)
    }
}

pub fn register(broker: BrokerId) -> Record {
    let registration = Registration {
        incarnation: Default::default(),
        volume: Default::default(),
        claim: None,
        peer: Endpoint { host: "peer".to_owned(), port: 1 },
        listeners: BTreeMap::new(),
        rack: None,
        max_format_level: FORMAT_LEVEL,
    };
    Record::Register { broker, registration: Box::new(registration), trust: Trust::Vouches }
}

pub fn running(spec: Value) -> Observed {
    let mut applied = applied(&spec);
    applied.phase = Phase::Started;
    let replicas = applied.settings.replicas;
    let mut observed = starting(spec);
    observed.pods.values_mut().for_each(|pod| pod.ready = true);
    let mut image = Image::new(TopicId::from_u128(1));
    image.apply(&Record::Declare { brokers: Some(replicas), settings: applied.settings.declared() });
    (0..replicas).for_each(|id| image.apply(&register(id as BrokerId)));
    image.balanced_racks = image.racks();
    observed.head = Head::Present(Arc::new(image));
    observed.budget = Some(FoundBudget { budget: Budget::Open, has_evictions_pending: false });
    observed.stateful_set_record = Some(Ok(applied.clone()));
    observed.config_map_record = Some(Ok(applied));
    observed
}

/// A running cluster of three was deleted, and `spec` applied in its place.
pub fn applied_again(spec: Value) -> Observed {
    let Observed { mut objects, claims, head, .. } = running(serde_json::json!({}));
    objects.retain(|(kind, _), _| matches!(kind, Kind::Secret | Kind::PersistentVolumeClaim));
    Observed { objects, claims, head, ..fresh(spec) }
}
