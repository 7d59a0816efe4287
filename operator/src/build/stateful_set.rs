use serde_json::{Value, json};

use super::{Manifest, port_name, secret};
use crate::applied::{Applied, Settings};
use crate::crd::PodSettings;
use crate::kind::Kind;
use crate::names::{
    APPLIED_ANNOTATION, CERTIFICATES_DIRECTORY, CLAIM_TEMPLATE, CLUSTER_LABEL, CONTAINER, Cluster, METRICS_PORT,
    PEER_PORT, REVISION_ANNOTATION, properties_key,
};

const NON_ROOT_ID: u32 = 65532;
const HANDOVER_GRACE_S: u32 = 60;

pub fn build(cluster: &Cluster, applied: &Applied) -> Manifest {
    let storage = &applied.settings.storage;
    let mut claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage.size}}});
    if let Some(class_name) = &storage.class_name {
        claim["storageClassName"] = json!(class_name);
    }
    let body = json!({
        "metadata": {"annotations": {APPLIED_ANNOTATION: applied.encode()}},
        "spec": {
            // Kubernetes lets none of these four change.
            "selector": {"matchLabels": {CLUSTER_LABEL: cluster.name}},
            "serviceName": cluster.headless_service(),
            "podManagementPolicy": "Parallel",
            "volumeClaimTemplates": [{"metadata": {"name": CLAIM_TEMPLATE, "labels": cluster.labels()}, "spec": claim}],

            "replicas": if applied.is_hibernated() { 0 } else { applied.brokers() },
            "updateStrategy": {"type": "OnDelete"},
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
            "template": pod_template(cluster, applied),
        },
    });
    Manifest::owned(cluster, Kind::StatefulSet, cluster.name.clone(), body)
}

fn pod_template(cluster: &Cluster, applied: &Applied) -> Value {
    let mut pod = applied.settings.pod.clone();
    let mut labels = cluster.labels();
    labels.append(&mut pod.labels);
    let mut annotations = std::mem::take(&mut pod.annotations);
    annotations.insert(REVISION_ANNOTATION.to_owned(), applied.revision.clone());

    let secret = |name, secret| json!({"name": name, "secret": {"secretName": secret, "defaultMode": 0o440}});
    let settings_file = json!({"key": properties_key(&applied.revision), "path": "broker.properties"});
    let mut volumes = vec![
        json!({"name": "config", "configMap": {"name": cluster.config_map(), "items": [settings_file]}}),
        secret("peer", cluster.peer_secret()),
    ];
    volumes.extend(applied.settings.has_tls().then(|| secret("tls", cluster.certificates_secret())));

    let mut spec = json!({
        "serviceAccountName": cluster.account(),
        // Otherwise a Service called `taffrail` would set TAFFRAIL_* variables in the broker.
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": HANDOVER_GRACE_S,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": NON_ROOT_ID,
            "runAsGroup": NON_ROOT_ID,
            "fsGroup": NON_ROOT_ID,
            // The default walks every segment file at every start.
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container(cluster, &applied.settings)],
        "volumes": volumes,
    });
    overlay(&mut spec, &pod);
    spread(&mut spec, cluster, &applied.settings);
    json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec})
}

/// Without labels and annotations, the fields of `spec.pod` are fields of a pod's spec.
fn overlay(spec: &mut Value, pod: &PodSettings) {
    let entries = |value: Value| value.as_object().cloned().unwrap_or_default();
    for (field, value) in entries(json!(pod)) {
        if field == "securityContext" {
            entries(value).into_iter().for_each(|(inner, value)| spec[&field][inner] = value);
        } else {
            spec[field] = value;
        }
    }
}

/// Only preferences: a rule would strand a pod whose volume is on a node that breaks it.
fn spread(spec: &mut Value, cluster: &Cluster, settings: &Settings) {
    let brokers = json!({"matchLabels": {CLUSTER_LABEL: cluster.name}});
    if settings.pod.affinity.pod_anti_affinity.is_none() {
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": brokers});
        spec["affinity"]["podAntiAffinity"] =
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]});
    }
    if let Some(rack) = settings.rack.as_ref().filter(|_| settings.pod.topology_spread_constraints.is_empty()) {
        spec["topologySpreadConstraints"] = json!([{
            "topologyKey": rack.topology_key,
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": brokers,
        }]);
    }
}

fn container(cluster: &Cluster, settings: &Settings) -> Value {
    let from_field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let port = |name: String, port: u16| json!({"name": name, "containerPort": port, "protocol": "TCP"});
    let mut ports = vec![port("peer".to_owned(), PEER_PORT), port("metrics".to_owned(), METRICS_PORT)];
    ports.extend(settings.listeners.iter().map(|listener| port(port_name(listener), listener.port)));
    let mut env = vec![
        from_field("POD_NAME", "metadata.name"),
        from_field("POD_NAMESPACE", "metadata.namespace"),
        from_field("POD_IP", "status.podIP"),
    ];
    if settings.needs_sites() {
        env.extend([
            from_field("NODE_NAME", "spec.nodeName"),
            json!({"name": "SITES_CONFIG_MAP", "value": cluster.config_map()}),
        ]);
    }
    let read_only = |name, path| json!({"name": name, "mountPath": path, "readOnly": true});
    let mut mounts = vec![
        json!({"name": CLAIM_TEMPLATE, "mountPath": "/var/lib/taffrail"}),
        read_only("config", "/etc/taffrail"),
        read_only("peer", "/etc/taffrail-peer"),
    ];
    mounts.extend(settings.has_tls().then(|| read_only("tls", CERTIFICATES_DIRECTORY)));
    json!({
        "name": CONTAINER,
        "image": settings.image,
        "args": [
            "kubernetes",
            "--cluster", cluster.name,
            "--brokers", settings.replicas.to_string(),
            "--data", "/var/lib/taffrail/data",
            "--config", "/etc/taffrail/broker.properties",
            "--peer-secret-file", format!("/etc/taffrail-peer/{}", secret::KEY),
        ],
        "env": env,
        "ports": ports,
        "resources": settings.resources,
        "volumeMounts": mounts,
        // /healthz answers during a long recovery too, so no startup probe is needed.
        "livenessProbe": {
            "httpGet": {"path": "/healthz", "port": "metrics"},
            "periodSeconds": 10,
            "timeoutSeconds": 5,
            "failureThreshold": 6,
        },
        "readinessProbe": {
            "httpGet": {"path": "/readyz/caught-up", "port": "metrics"},
            "periodSeconds": 1,
            "timeoutSeconds": 5,
            "failureThreshold": 6,
        },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}
