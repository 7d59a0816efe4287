//! Observations for the tests to start from.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::applied::{Applied, Phase};
use crate::kind::Kind;
use crate::names::{Cluster, properties_key};
use crate::observe::{BrokerPod, Claim, Found, Head, ImageFacts, Observed, Origin};
use crate::validate;

pub const IMAGE: &str = "broker:1";

pub fn demo() -> Cluster {
    Cluster { namespace: "shop".to_owned(), name: "demo".to_owned(), uid: "uid".to_owned() }
}

pub fn applied(spec: &Value) -> Applied {
    Applied::new(validate::settings(spec, IMAGE).unwrap())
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
        generation: Some(1),
        spec,
        status: None,
        objects: BTreeMap::new(),
        stateful_set_record: None,
        config_map_record: None,
        config_files: BTreeMap::new(),
        pods: BTreeMap::new(),
        claims: BTreeMap::new(),
        pod_refusal: None,
        head: Head::Absent,
        loss: None,
    }
}

/// Every object exists, and no pod has been ready.
pub fn starting(spec: Value) -> Observed {
    let applied = applied(&spec);
    let ids = 0..applied.settings.replicas;
    let pod = BrokerPod { revision: applied.revision.clone(), ready: false, trouble: None };
    let claim = Claim { storage: applied.settings.storage.clone(), bound: true };
    Observed {
        objects: demo().objects(ids.end).into_iter().map(|key| (key, found(Origin::Ours))).collect(),
        config_files: [(properties_key(&applied.revision), "earlier".to_owned())].into(),
        pods: ids.clone().map(|id| (id, pod.clone())).collect(),
        claims: ids.map(|id| (id, claim.clone())).collect(),
        stateful_set_record: Some(Ok(applied.clone())),
        config_map_record: Some(Ok(applied)),
        ..fresh(spec)
    }
}

pub fn running(spec: Value) -> Observed {
    let mut applied = applied(&spec);
    applied.phase = Phase::Started;
    let replicas = applied.settings.replicas;
    let mut observed = starting(spec);
    observed.pods.values_mut().for_each(|pod| pod.ready = true);
    observed.head = Head::Present(ImageFacts {
        cluster_id: "abc".to_owned(),
        declared_brokers: Some(replicas),
        declared_settings: applied.settings.cluster_config.clone(),
        brokers_needed: replicas,
        unfenced: (0..replicas).collect(),
        ..ImageFacts::default()
    });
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
