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
    let bound: Vec<_> =
        settings.listeners.iter().map(|listener| format!("{}://:{}", listener.name, listener.port)).collect();
    // The broker puts its id in place of `{id}`. The addresses of the other listeners are in its site.
    let service = cluster.broker_service("{id}");
    let internal = settings.listeners.iter().filter(|listener| !listener.is_external());
    let advertised: Vec<_> =
        internal.map(|listener| format!("{}://{}", listener.name, cluster.address(&service, listener.port))).collect();
    let mut text = format!("listeners={}\nadvertised.listeners={}\n", bound.join(","), advertised.join(","));
    text.extend(
        settings.broker_config.iter().chain(&settings.cluster_config).map(|(name, value)| format!("{name}={value}\n")),
    );
    text
}
