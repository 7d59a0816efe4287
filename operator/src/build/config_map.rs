use std::collections::BTreeMap;

use serde_json::json;

use super::Manifest;
use crate::applied::{Applied, Settings};
use crate::crd::{Listener, Mechanism};
use crate::kind::Kind;
use crate::names::{
    APPLIED_ANNOTATION, CERTIFICATES_DIRECTORY, Cluster, client_authorities_key, identity_key, properties_key,
};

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
    text + &security(settings)
}

fn security(settings: &Settings) -> String {
    let mut lines = Vec::new();
    // With no map, a listener that is called `ssl` would speak it.
    if settings.listeners.iter().any(|listener| protocol(listener) != "PLAINTEXT" || listener.name == "ssl") {
        let each = settings.listeners.iter().map(|listener| format!("{}:{}", listener.name, protocol(listener)));
        lines.push(format!("listener.security.protocol.map={}", Vec::from_iter(each).join(",")));
    }
    for listener @ Listener { name, .. } in &settings.listeners {
        let mut set = |setting: &str, value: &str| lines.push(format!("listener.name.{name}.{setting}={value}"));
        if listener.tls.is_some() {
            set("ssl.keystore.location", &format!("{CERTIFICATES_DIRECTORY}/{}", identity_key(name)));
        }
        match listener.authentication.as_ref().map(|own| own.type_) {
            Some(Mechanism::Tls) => {
                set("ssl.client.auth", "required");
                set("ssl.truststore.location", &format!("{CERTIFICATES_DIRECTORY}/{}", client_authorities_key(name)));
            }
            Some(sasl) => set("sasl.enabled.mechanisms", &sasl.name()),
            None => {}
        }
    }
    if let Some(authorization) = &settings.authorization {
        lines.push("authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer".to_owned());
        lines.push(format!("super.users={}", authorization.super_users.join(";")));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

fn protocol(listener: &Listener) -> &'static str {
    let has_sasl = listener.authentication.as_ref().is_some_and(|own| own.type_ != Mechanism::Tls);
    match (has_sasl, listener.tls.is_some()) {
        (false, false) => "PLAINTEXT",
        (false, true) => "SSL",
        (true, false) => "SASL_PLAINTEXT",
        (true, true) => "SASL_SSL",
    }
}
