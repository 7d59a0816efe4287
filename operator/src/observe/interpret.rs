//! From Kubernetes objects to facts. Pure.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodStatus;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use super::{BrokerPod, Claim, ExternalService, Found, FoundBudget, Node, Origin, Trouble};
use crate::applied::Applied;
use crate::build::Budget;
use crate::crd::{Quantity, Storage};
use crate::kind::Kind;
use crate::names::{
    APPLIED_ANNOTATION, CERTIFICATES_ANNOTATION, CLUSTER_LABEL, CONTAINER, Cluster, LISTENER_LABEL, MANAGED_BY_LABEL,
    OPERATOR, REPLACE_ANNOTATION, REVISION_ANNOTATION,
};

/// `owner_uid` is what should control the object: the StatefulSet for a pod, else the KafkaCluster.
pub fn found(cluster: &Cluster, kind: Kind, metadata: &ObjectMeta, owner_uid: Option<&str>) -> Found {
    let label = |key| metadata.labels.as_ref().and_then(|labels| labels.get(key)).map(String::as_str);
    let labelled = label(MANAGED_BY_LABEL) == Some(OPERATOR) && label(CLUSTER_LABEL) == Some(&cluster.name);
    let owner_kind = if kind == Kind::Pod { "StatefulSet" } else { "KafkaCluster" };
    let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
    let origin = match controller {
        Some(owner) if Some(owner.uid.as_str()) == owner_uid => Origin::Ours,
        Some(owner) if labelled && owner.kind == owner_kind && owner.name == cluster.name => Origin::Leftover,
        // Retained, orphaned on purpose, or restored from a backup.
        None if labelled => Origin::Ours,
        _ => Origin::Foreign,
    };
    Found {
        origin,
        has_owner: controller.is_some(),
        uid: metadata.uid.clone().unwrap_or_default(),
        resource_version: metadata.resource_version.clone().unwrap_or_default(),
        created: metadata.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0),
        terminating: metadata.deletion_timestamp.is_some(),
    }
}

pub fn record(object: &DynamicObject) -> Result<Applied, String> {
    Applied::decode(object.annotations().get(APPLIED_ANNOTATION).ok_or("it is missing")?)
}

pub fn config_files(config_map: &DynamicObject) -> BTreeMap<String, String> {
    BTreeMap::deserialize(&config_map.data["data"]).unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

pub fn pod(object: &DynamicObject) -> BrokerPod {
    let status = PodStatus::deserialize(&object.data["status"]).unwrap_or_default();
    let passes = status.conditions.iter().flatten().any(|found| found.type_ == "Ready" && found.status == "True");
    let stopping = object.metadata.deletion_timestamp.is_some();
    let containers = items(&object.data["spec"]["containers"]);
    let mut arguments =
        containers.filter(|container| container["name"] == CONTAINER).flat_map(|found| items(&found["args"]));
    BrokerPod {
        stopping,
        founders: arguments.find(|word| *word == "--brokers").and_then(|_| arguments.next()?.as_str()?.parse().ok()),
        node: text(&object.data["spec"]["nodeName"]),
        certificates: object.annotations().get(CERTIFICATES_ANNOTATION).cloned(),
        host_ip: status.host_ip.clone(),
        revision: object.annotations().get(REVISION_ANNOTATION).cloned().unwrap_or_default(),
        ready: passes && !stopping,
        trouble: if passes || stopping { None } else { trouble(&status) },
    }
}

/// The wording stays the same while the kubelet cycles between trying and backing off, so status stays still.
fn trouble(status: &PodStatus) -> Option<Trouble> {
    let trouble = |reason, message| Some(Trouble { reason, message });
    if let Some(refused) =
        status.conditions.iter().flatten().find(|found| found.reason.as_deref() == Some("Unschedulable"))
    {
        return trouble("Unschedulable", format!("fits no node: {}", refused.message.as_deref().unwrap_or_default()));
    }
    let container = status.container_statuses.iter().flatten().find(|container| container.name == CONTAINER)?;
    let state = container.state.as_ref()?;
    let waiting = state.waiting.as_ref();
    match waiting.and_then(|waiting| waiting.reason.as_deref()) {
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => trouble(
            "ImagePullFailed",
            format!("cannot pull image {}: check spec.image and spec.pod.imagePullSecrets", container.image),
        ),
        Some("CreateContainerConfigError" | "CreateContainerError" | "RunContainerError") => {
            trouble("BrokerFailed", format!("cannot start: {}", waiting?.message.as_deref().unwrap_or_default()))
        }
        _ if state.running.is_some() => None,
        _ => {
            let exit = state.terminated.as_ref().or(container.last_state.as_ref()?.terminated.as_ref())?;
            // The message is the end of the log, where a broker puts its reason.
            let last_line = exit.message.as_deref().and_then(|log| log.lines().rfind(|line| !line.trim().is_empty()));
            let cause = match exit.reason.as_deref() {
                Some("OOMKilled") => "it ran out of memory: raise spec.resources.limits.memory",
                reason => last_line.or(reason).unwrap_or("it gave no reason"),
            };
            trouble("BrokerFailed", format!("exited with code {}: {cause}", exit.exit_code))
        }
    }
}

pub fn claim(object: &DynamicObject) -> Option<Claim> {
    let (spec, status) = (&object.data["spec"], &object.data["status"]);
    let mut resizing =
        items(&status["conditions"]).filter(|found| text(&found["type"]).is_some_and(|type_| type_.contains("Resiz")));
    Some(Claim {
        volume: text(&spec["volumeName"]),
        capacity: Quantity::deserialize(&status["capacity"]["storage"]).ok(),
        resize_note: resizing.find_map(|condition| text(&condition["message"])),
        replace: object.annotations().get(REPLACE_ANNOTATION).map(|value| value.trim().to_owned()),
        storage: Storage {
            size: Quantity::deserialize(&spec["resources"]["requests"]["storage"]).ok()?,
            class_name: spec["storageClassName"].as_str().map(str::to_owned),
        },
        bound: ["volumeName", "dataSource", "dataSourceRef", "selector"].iter().any(|field| !spec[field].is_null()),
    })
}

/// One that somebody has edited counts as open.
pub fn budget(cluster: &Cluster, object: &DynamicObject) -> FoundBudget {
    let ordinal = |name: &str| name.rsplit('-').next()?.parse().ok();
    let except = object.data["spec"]["selector"]["matchExpressions"][0]["values"][0].as_str().and_then(ordinal);
    let closed = Budget::Closed { except };
    let wanted = &closed.manifest(cluster).body["spec"];
    let is_closed = ["maxUnavailable", "selector"].iter().all(|field| object.data["spec"][field] == wanted[field]);
    FoundBudget {
        budget: if is_closed { closed } else { Budget::Open },
        has_evictions_pending: object.data["status"]["disruptedPods"].as_object().is_some_and(|pods| !pods.is_empty()),
    }
}

pub fn external_service(object: &DynamicObject) -> Option<ExternalService> {
    let mut ingress = items(&object.data["status"]["loadBalancer"]["ingress"]);
    Some(ExternalService {
        listener: object.labels().get(LISTENER_LABEL)?.clone(),
        node_port: u16::deserialize(&object.data["spec"]["ports"][0]["nodePort"]).ok(),
        ingress: ingress.find_map(|ingress| text(&ingress["hostname"]).or_else(|| text(&ingress["ip"]))),
    })
}

pub fn node(object: &DynamicObject) -> Node {
    let of_type = |type_: &str| items(&object.data["status"]["addresses"]).find(|found| found["type"] == type_);
    let address = ["ExternalIP", "ExternalDNS", "InternalIP"].into_iter().find_map(of_type);
    Node { labels: object.labels().clone(), address: address.and_then(|found| text(&found["address"])) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::demo;

    #[test]
    fn only_our_owner_or_our_labels_make_an_object_ours() {
        let ours = json!(demo().labels());
        let theirs = json!({MANAGED_BY_LABEL: OPERATOR, CLUSTER_LABEL: "other"});
        let owner =
            |kind, uid| json!([{"apiVersion": "v1", "kind": kind, "name": "demo", "uid": uid, "controller": true}]);
        for (labels, owners, expected) in [
            (&ours, owner("KafkaCluster", "uid"), Origin::Ours),
            (&json!({}), owner("KafkaCluster", "uid"), Origin::Ours),
            (&ours, json!([]), Origin::Ours),
            (&ours, owner("KafkaCluster", "earlier"), Origin::Leftover),
            (&ours, owner("Deployment", "another"), Origin::Foreign),
            (&json!({}), owner("KafkaCluster", "another"), Origin::Foreign),
            (&json!({}), json!([]), Origin::Foreign),
            (&json!({CLUSTER_LABEL: "demo"}), json!([]), Origin::Foreign),
            (&theirs, json!([]), Origin::Foreign),
        ] {
            let metadata = serde_json::from_value(json!({"labels": labels, "ownerReferences": owners})).unwrap();
            assert_eq!(found(&demo(), Kind::Service, &metadata, Some("uid")).origin, expected, "{labels} {owners}");
        }
    }

    #[test]
    fn trouble_is_put_in_words() {
        let said = |state: Value, last: Value| {
            let container = json!({"name": CONTAINER, "image": "typo:1", "state": state, "lastState": last});
            let status = serde_json::from_value(json!({"containerStatuses": [container]})).unwrap();
            trouble(&status).map_or_else(String::new, |trouble| trouble.message)
        };
        let waiting = |reason| json!({"waiting": {"reason": reason, "message": reason}});
        let exited = |reason| json!({"terminated": {"exitCode": 1, "reason": reason, "message": "{}\nit is locked\n"}});

        assert!(said(waiting("ErrImagePull"), json!({})).starts_with("cannot pull image typo:1"));
        assert_eq!(said(waiting("ErrImagePull"), json!({})), said(waiting("ImagePullBackOff"), json!({})));
        assert_eq!(said(waiting("CrashLoopBackOff"), exited("Error")), "exited with code 1: it is locked");
        assert_eq!(said(exited("Error"), json!({})), "exited with code 1: it is locked");
        assert!(said(waiting("CrashLoopBackOff"), exited("OOMKilled")).contains("spec.resources.limits.memory"));
        assert_eq!(said(waiting("ContainerCreating"), json!({})), "");
        assert_eq!(said(json!({"running": {}}), exited("Error")), "");
    }
}
