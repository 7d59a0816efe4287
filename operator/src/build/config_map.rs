use std::collections::BTreeMap;

use serde_json::json;

use super::Manifest;
use crate::applied::{Applied, Settings};
use crate::kind::Kind;
use crate::names::{APPLIED_ANNOTATION, Cluster, properties_key};

/// Each revision has its own key, so no pod ever sees one revision's image with another's settings.
pub fn build(cluster: &Cluster, applied: &Applied, mut files: BTreeMap<String, String>) -> Manifest {
    files.insert(properties_key(&applied.revision), properties(cluster, &applied.settings));
    let body = json!({"metadata": {"annotations": {APPLIED_ANNOTATION: applied.encode()}}, "data": files});
    Manifest::owned(cluster, Kind::ConfigMap, cluster.config_map(), body)
}

fn properties(cluster: &Cluster, settings: &Settings) -> String {
    let listeners = |address: &dyn Fn(u16) -> String| {
        let each = settings.listeners.iter().map(|listener| format!("{}://{}", listener.name, address(listener.port)));
        each.collect::<Vec<_>>().join(",")
    };
    // The broker puts its id in place of `{id}`.
    let service = cluster.broker_service("{id}");
    let mut text = format!(
        "listeners={}\nadvertised.listeners={}\n",
        listeners(&|port| format!(":{port}")),
        listeners(&|port| cluster.address(&service, port)),
    );
    text.extend(
        settings.broker_config.iter().chain(&settings.cluster_config).map(|(name, value)| format!("{name}={value}\n")),
    );
    text
}
