//! Binds a broker's ports, and works out the addresses under which others reach them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context as _, Result, ensure};
use taffrail_metadata::{BrokerId, Endpoint};

use crate::http::{self, Started};
use crate::net;
use crate::node::Port;
use crate::settings::Settings;

/// The name of a listener that is given without one, as in Kafka.
pub(super) const DEFAULT_LISTENER: &str = "plaintext";

fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified())
}

/// `own_host` is advertised for a socket that is bound to every address.
pub(super) async fn bind(endpoint: &Endpoint, own_host: &str) -> Result<Port> {
    let socket = net::bind(endpoint).await?;
    let host = if is_wildcard(&endpoint.host) { own_host } else { &endpoint.host };
    Ok(Port { advertised: Endpoint { host: host.to_owned(), port: socket.local_addr()?.port() }, socket })
}

pub(super) async fn bind_clients(
    id: BrokerId,
    settings: &Settings,
    listeners: Vec<(String, Endpoint)>,
    own_host: &str,
) -> Result<BTreeMap<String, Port>> {
    let mut ports = BTreeMap::new();
    for (name, endpoint) in listeners {
        ports.insert(name, bind(&endpoint, own_host).await?);
    }
    for (name, advertised) in settings.listeners("advertised.listeners", id)? {
        let known = ports.keys().cloned().collect::<Vec<_>>().join(", ");
        let port = ports.get_mut(&name);
        let port =
            port.with_context(|| format!("advertised.listeners names {name:?}, but the listeners are: {known}"))?;
        ensure!(!is_wildcard(&advertised.host), "advertised.listeners: clients cannot connect to {advertised}");
        let number = if advertised.port == 0 { port.advertised.port } else { advertised.port };
        port.advertised = Endpoint { port: number, ..advertised };
    }
    Ok(ports)
}

/// Serves probes and metrics from now on, if there is an address for them.
pub(super) async fn serve_http(endpoint: Option<&Endpoint>) -> Result<Started> {
    let started = Started::default();
    if let Some(endpoint) = endpoint {
        tokio::spawn(http::serve(net::bind(endpoint).await?, started.clone()));
    }
    Ok(started)
}
