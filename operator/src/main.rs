use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::{Args, Parser};
use taffrail_operator::scope::Scope;
use taffrail_operator::telemetry::{self, Metrics};
use taffrail_operator::{crd, leader};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Runs Taffrail on Kubernetes.
#[derive(Parser)]
#[command(name = "taffrail-operator", version)]
enum Command {
    /// Reconcile Taffrail's resources.
    Run(Run),
    /// Write the CustomResourceDefinitions into directories.
    Crds {
        #[arg(required = true)]
        directories: Vec<PathBuf>,
    },
}

#[derive(Args)]
struct Run {
    /// The image of a KafkaCluster that names none.
    #[arg(long)]
    broker_image: String,
    /// The namespace of the Lease by which operator replicas elect their leader.
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// The name of that Lease.
    #[arg(long, default_value = "taffrail-operator")]
    lease: String,
    /// The only namespaces to reconcile. Default: all.
    #[arg(long, value_delimiter = ',', value_name = "NAMESPACE")]
    watch: Vec<String>,
    /// This replica's name, in the Lease and in Events.
    #[arg(long, env = "POD_NAME")]
    instance: String,
    /// Where to serve /healthz, /readyz and /metrics. Default: port 8080 of every address.
    #[arg(long)]
    metrics: Option<SocketAddr>,
    #[arg(long, default_value = "info")]
    log_level: Level,
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(options) => run(options),
        Command::Crds { directories } => write_crds(&directories),
    };
    result.map_or_else(
        |error| {
            eprintln!("taffrail-operator: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn write_crds(directories: &[PathBuf]) -> anyhow::Result<()> {
    for (name, yaml) in crd::manifests()? {
        for path in directories.iter().map(|directory| directory.join(&name)) {
            std::fs::write(&path, &yaml).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn run(options: Run) -> anyhow::Result<()> {
    let scopes = Scope::of(&options.watch).map_err(|fault| anyhow::anyhow!("--watch: {fault}"))?;
    // Below info, the libraries would log whole requests, and one of those carries the peer secret.
    let levels = Targets::new()
        .with_default(options.log_level.min(Level::INFO))
        .with_target("taffrail", options.log_level)
        // It logs each failed request, which its caller then logs with the cause.
        .with_target("kube_client::client::builder", LevelFilter::OFF);
    let json = tracing_subscriber::fmt::layer().json().flatten_event(true).with_span_list(false);
    tracing_subscriber::registry().with(json).with(levels).init();

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };

    // The IPv6 wildcard takes IPv4 too, but not every node has IPv6.
    let every_address = vec![(Ipv6Addr::UNSPECIFIED, 8080).into(), (Ipv4Addr::UNSPECIFIED, 8080).into()];
    let addresses: Vec<SocketAddr> = options.metrics.map_or(every_address, |address| vec![address]);
    let listener =
        TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on {}", addresses[0]))?;
    let mut config = kube::Config::infer().await.context("cannot find the Kubernetes API")?;
    // A failed pass is retried from its first read, and the elector must see each failure (rule 9).
    config.default_retry = false;
    let client = kube::Client::try_from(config).context("cannot set up the Kubernetes client")?;
    let metrics = Arc::new(Metrics::new()?);

    tracing::info!(version = env!("CARGO_PKG_VERSION"), broker_image = options.broker_image, ?scopes, "started");
    let Run { namespace, lease, instance, broker_image: default_image, .. } = options;
    let options = leader::Options { namespace, lease, instance, default_image, scopes };
    tokio::select! {
        failure = telemetry::serve(listener, metrics.clone()) => failure.context("cannot serve the probes"),
        () = leader::run(client, options, metrics, stop) => Ok(()),
    }
}
