use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use futures::future::try_join_all;
use taffrail_metadata::{BrokerId, Endpoint};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{local, ports, say};
use crate::data_dir::DataDir;
use crate::node::{Declaration, Node, Plan};
use crate::settings::{Settings, parse_endpoint};

const HOST: &str = "127.0.0.1";
const DEFAULT_BROKERS: u16 = 3;
/// How long the greeting waits for every partition to take writes. One that needs a person never will.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(super) struct Dev {
    /// [default: 3, or as many as the directory holds]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=32))]
    brokers: Option<u16>,
    /// Where the cluster keeps its data
    #[arg(long, default_value = "taffrail-data")]
    dir: PathBuf,
    /// The first broker's port; the others follow. 0 picks free ones
    #[arg(long, default_value_t = 9092)]
    port: u16,
    /// Where the first broker serves /metrics, /healthz and /readyz; the others follow
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_endpoint)]
    metrics: Option<Endpoint>,
}

fn nth(host: &str, first_port: u16, n: u16) -> Result<Endpoint> {
    let port = if first_port == 0 { Some(0) } else { first_port.checked_add(n) };
    Ok(Endpoint { host: host.to_owned(), port: port.with_context(|| format!("there is no port {first_port} + {n}"))? })
}

fn data_path(dir: &Path, n: u16) -> PathBuf {
    dir.join(format!("broker-{n}"))
}

/// Every data directory that a dev cluster in `dir` may have.
pub(super) fn data_paths(dir: &Path) -> impl Iterator<Item = PathBuf> {
    (0..32).map(|n| data_path(dir, n))
}

impl Dev {
    fn data_path(&self, n: u16) -> PathBuf {
        data_path(&self.dir, n)
    }

    fn broker_count(&self) -> Result<u16> {
        let present = (0..32).rfind(|n| self.data_path(*n).exists()).map(|last| last + 1);
        let count = self.brokers.or(present).unwrap_or(DEFAULT_BROKERS);
        if let Some(present) = present.filter(|present| *present > count) {
            bail!("{:?} holds a cluster of {present} brokers, so it cannot run with {count}", self.dir);
        }
        Ok(count)
    }

    pub async fn run(self, settings: Settings, stop: CancellationToken) -> Result<()> {
        for name in ["listeners", "peer.listener"] {
            ensure!(!settings.given.contains_key(name), "dev chooses {name} itself; use --port, or serve");
        }
        let count = self.broker_count()?;
        // Every port first, so that a busy one leaves no half-made cluster behind.
        let mut bound = Vec::new();
        for n in 0..count {
            let listeners = vec![(ports::DEFAULT_LISTENER.to_owned(), nth(HOST, self.port, n)?)];
            let client_ports = ports::bind_clients(n.into(), &settings, listeners, HOST).await?;
            let metrics = self.metrics.as_ref().map(|first| nth(&first.host, first.port, n)).transpose()?;
            bound.push((client_ports, ports::serve_http(metrics.as_ref()).await?));
        }
        let addresses = bound.iter().flat_map(|(ports, _)| ports.values().map(|port| port.advertised.to_string()));
        let addresses: Vec<String> = addresses.collect();

        let mut starts = Vec::new();
        for (n, (client_ports, started)) in (0..).zip(bound) {
            let id = BrokerId::from(n);
            let data = DataDir::open(&self.data_path(n), id)?;
            let (store, secret) = local::open_store(&self.dir.join("store"))?;
            let (settings, declaration) = (settings.clone(), Declaration::Whole { brokers: count.into() });
            let peer_port = ports::bind(&nth(HOST, 0, n)?, HOST).await?;
            let plan = Plan { id, settings, data, store, declaration, secret, claim: None, peer_port, client_ports };
            let start = async move {
                let node = Node::start(plan).await?;
                started.get_or_init(|| node.broker.clone());
                anyhow::Ok(node)
            };
            starts.push(start.instrument(tracing::error_span!("broker", id)));
        }
        let Some(nodes) = stop.run_until_cancelled(try_join_all(starts)).await.transpose()? else { return Ok(()) };
        let _ = stop.run_until_cancelled(tokio::time::timeout(SETTLE_TIMEOUT, settled(&nodes))).await;
        say(&greeting(&self.dir, &addresses));
        try_join_all(nodes.into_iter().map(|node| node.run(stop.cancelled()))).await?;
        say("Stopped. The data is kept.");
        Ok(())
    }
}

async fn settled(nodes: &[Node]) {
    for node in nodes {
        let mut hosted = node.broker.engine.subscribe();
        let ready = hosted.wait_for(|hosted| {
            let health = hosted.image.health();
            nodes.iter().all(|node| node.broker.me.is_active(&hosted.image))
                && health.offline + health.under_min_isr == 0
        });
        let _ = ready.await;
    }
}

fn greeting(dir: &Path, addresses: &[String]) -> String {
    let (count, all, first) = (addresses.len(), addresses.join(","), &addresses[0]);
    let brokers = if count == 1 { "broker" } else { "brokers" };
    format!(
        "Taffrail is running with {count} {brokers}, and keeps its data in {dir:?}.
Bootstrap servers: {all}

  echo hello | kcat -b {first} -P -t greetings
  kcat -b {first} -C -t greetings -e

Press Ctrl-C to stop."
    )
}
