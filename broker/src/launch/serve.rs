use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use taffrail_metadata::{BrokerId, Endpoint};
use tokio_util::sync::CancellationToken;

use super::{local, ports, say};
use crate::data_dir::DataDir;
use crate::node::{Declaration, Node, Plan};
use crate::settings::{Settings, parse_endpoint};

#[derive(clap::Args)]
pub(super) struct Serve {
    /// This broker's id, unique in the cluster
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    id: BrokerId,
    /// This broker's own directory
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The directory that all brokers of the cluster share, on a local filesystem
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    /// Where clients connect; port 0 picks a free one. The `listeners` setting adds more
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_endpoint)]
    listen: Option<Endpoint>,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_endpoint)]
    metrics: Option<Endpoint>,
}

impl Serve {
    pub async fn run(self, settings: Settings, stop: CancellationToken) -> Result<()> {
        let mut listeners = settings.listeners("listeners", self.id)?;
        if let Some(endpoint) = self.listen {
            let name = ports::DEFAULT_LISTENER.to_owned();
            ensure!(listeners.iter().all(|(other, _)| *other != name), "--listen and listeners both define {name}");
            listeners.insert(0, (name, endpoint));
        }
        let first = listeners.first().context("give an address for clients with --listen HOST:PORT")?.0.clone();
        let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let client_ports = ports::bind_clients(self.id, &settings, listeners, &host_name).await?;
        let address = client_ports[&first].advertised.clone();
        // The brokers of a directory store are on one host.
        let peer_listener = settings.peer_listener()?.unwrap_or(Endpoint { host: "127.0.0.1".into(), port: 0 });
        let peer_port = ports::bind(&peer_listener, "127.0.0.1").await?;
        let started = ports::serve_http(self.metrics.as_ref()).await?;
        let data = DataDir::open(&self.data, self.id)?;
        let (store, secret) = local::open_store(&self.store)?;
        let declaration = Declaration::Shared;
        let plan =
            Plan { id: self.id, settings, data, store, declaration, secret, claim: None, peer_port, client_ports };
        let Some(node) = stop.run_until_cancelled(Node::start(plan)).await.transpose()? else { return Ok(()) };
        started.get_or_init(|| node.broker.clone());
        say(&format!("Broker {} is listening on {address}", self.id));
        node.run(stop.cancelled()).await
    }
}
