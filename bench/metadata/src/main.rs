//! Drives the real metadata code with many brokers against the API server that KUBECONFIG names.

mod broker;
mod cluster;

use anyhow::Result;
use clap::Parser;

use self::cluster::Cluster;

const CLUSTER: &str = "scale";

/// Measures the metadata of a large cluster. Its brokers have no logs, and all run in this process.
#[derive(Parser)]
struct Flags {
    /// An empty namespace, on a Kubernetes that serves KafkaMetadata
    #[arg(long)]
    namespace: String,
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(i32).range(4..=1000))]
    brokers: i32,
    #[arg(long, default_value_t = 1000)]
    topics: usize,
    /// Of each topic
    #[arg(long, default_value_t = 100)]
    partitions: i32,
    /// For each rate that is measured
    #[arg(long, default_value_t = 10)]
    seconds: u64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    let period = std::time::Duration::from_secs(flags.seconds);
    let mut cluster = Cluster::found(flags.namespace, flags.brokers).await?;
    cluster.create_topics(flags.topics, flags.partitions).await?;
    cluster.idle(period).await;
    cluster.swap_for(period, 1).await?;
    cluster.swap_for(period, flags.brokers as usize).await?;
    for _ in 0..3 {
        cluster.lose_and_regain_a_broker().await?;
    }
    cluster.check()
}
