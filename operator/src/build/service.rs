use serde_json::{Value, json};

use super::{Manifest, port_name};
use crate::applied::Settings;
use crate::kind::Kind;
use crate::names::{CLUSTER_LABEL, Cluster, METRICS_PORT};

pub fn build(cluster: &Cluster, settings: &Settings) -> Vec<Manifest> {
    let service = |name, spec: Value| Manifest::owned(cluster, Kind::Service, name, json!({"spec": spec}));
    let port = |name: String, port: u16| json!({"name": name, "port": port, "targetPort": port, "protocol": "TCP"});
    let client_ports: Vec<_> =
        settings.listeners.iter().map(|listener| port(port_name(listener), listener.port)).collect();

    let mut services = vec![
        service(
            cluster.headless_service(),
            json!({
                "clusterIP": "None",
                "selector": {CLUSTER_LABEL: cluster.name},
                "publishNotReadyAddresses": true,
                "ports": [port("metrics".to_owned(), METRICS_PORT)],
            }),
        ),
        service(cluster.bootstrap_service(), json!({"selector": {CLUSTER_LABEL: cluster.name}, "ports": client_ports})),
    ];
    // Clients are sent to these, whose addresses outlive the pods.
    services.extend((0..settings.replicas).map(|id| {
        service(
            cluster.broker_service(id),
            json!({
                "selector": {CLUSTER_LABEL: cluster.name, "statefulset.kubernetes.io/pod-name": cluster.pod(id)},
                // A broker may lead before its probe passes.
                "publishNotReadyAddresses": true,
                "ports": client_ports,
            }),
        )
    }));
    services
}
