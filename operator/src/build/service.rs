use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Manifest, port_name};
use crate::crd::Listener;
use crate::kind::Kind;
use crate::names::{CLUSTER_LABEL, Cluster, LISTENER_LABEL, METRICS_PORT, POD_NAME_LABEL};

pub fn build(cluster: &Cluster, listeners: &[Listener], brokers: u32) -> Vec<Manifest> {
    let service = |name, spec: Value| Manifest::owned(cluster, Kind::Service, name, json!({"spec": spec}));
    let ports: Vec<_> = listeners.iter().map(|listener| port(port_name(listener), listener.port)).collect();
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
        service(cluster.bootstrap_service(), spec(cluster, None, &ports)),
    ];
    // Clients are sent to these, whose addresses outlive the pods.
    services.extend((0..brokers).map(|id| service(cluster.broker_service(id), spec(cluster, Some(id), &ports))));
    for listener in listeners.iter().filter(|listener| listener.is_external()) {
        services.extend([None].into_iter().chain((0..brokers).map(Some)).map(|id| external(cluster, listener, id)));
    }
    services
}

/// The target is a name, so that during a roll no client is sent to a pod that lacks a new listener.
fn port(name: String, port: u16) -> Value {
    json!({"name": name, "port": port, "targetPort": name, "protocol": "TCP"})
}

/// For one broker, or else for bootstrapping.
fn spec(cluster: &Cluster, broker: Option<u32>, ports: &[Value]) -> Value {
    let mut spec = json!({"selector": {CLUSTER_LABEL: cluster.name}, "ports": ports});
    if let Some(id) = broker {
        spec["selector"][POD_NAME_LABEL] = json!(cluster.pod(id));
        // A broker may lead before its probe passes.
        spec["publishNotReadyAddresses"] = json!(true);
    }
    spec
}

fn external(cluster: &Cluster, listener: &Listener, broker: Option<u32>) -> Manifest {
    let shared = listener.service.clone().unwrap_or_default();
    let (node_port, own_annotations) = match broker.map(|id| listener.broker(id)) {
        Some(broker) => (broker.node_port, broker.annotations),
        None => listener.bootstrap.clone().map(|own| (own.node_port, own.annotations)).unwrap_or_default(),
    };
    let mut port = port(port_name(listener), listener.port);
    if let Some(node_port) = node_port {
        port["nodePort"] = json!(node_port);
    }
    let mut body = json!({"spec": spec(cluster, broker, &[port])});
    body["spec"]["type"] = json!(listener.type_);
    if let Some(class) = shared.load_balancer_class {
        body["spec"]["loadBalancerClass"] = json!(class);
    }
    if let Some(policy) = shared.external_traffic_policy {
        body["spec"]["externalTrafficPolicy"] = json!(policy);
    }
    let annotations: BTreeMap<_, _> = shared.annotations.into_iter().chain(own_annotations).collect();
    if !annotations.is_empty() {
        body["metadata"]["annotations"] = json!(annotations);
    }
    let mut manifest = Manifest::owned(cluster, Kind::Service, cluster.external_service(&listener.name, broker), body);
    manifest.body["metadata"]["labels"][LISTENER_LABEL] = json!(listener.name);
    manifest
}
