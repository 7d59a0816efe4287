use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use taffrail_metadata::{BrokerId, Endpoint, Site};
use taffrail_store::KubeStore;
use taffrail_store::kubernetes::claim_name;
use tokio_util::sync::CancellationToken;

use super::ports;
use super::site::await_site;
use crate::data_dir::DataDir;
use crate::joining::await_sound_head;
use crate::node::{Declaration, Node, Plan};
use crate::peer::Secret;
use crate::settings::Settings;

const PEER_PORT: u16 = 9091;
const METRICS_PORT: u16 = 9404;

#[derive(clap::Args)]
pub(super) struct Kubernetes {
    /// The name of the KafkaCluster
    #[arg(long, value_name = "NAME")]
    cluster: String,
    /// How many brokers must report a blank volume before the cluster is founded
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    brokers: u32,
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    #[arg(long, value_name = "FILE")]
    peer_secret_file: PathBuf,
    /// Ends in the broker's id
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    #[arg(long, env = "POD_NAMESPACE")]
    pod_namespace: String,
    #[arg(long, env = "POD_IP")]
    pod_ip: String,
    /// The ConfigMap in which the operator gives the broker its rack and its external addresses
    #[arg(long, env = "SITES_CONFIG_MAP", requires = "node_name", value_name = "NAME")]
    sites_config_map: Option<String>,
    #[arg(long, env = "NODE_NAME")]
    node_name: Option<String>,
}

impl Kubernetes {
    pub async fn run(self, settings: Settings, stop: CancellationToken) -> Result<()> {
        let started = ports::serve_http(Some(&Endpoint { host: String::new(), port: METRICS_PORT })).await?;
        let start = async { Node::start(self.plan(settings).await?).await };
        let Some(node) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
        started.get_or_init(|| node.broker.clone());
        node.run(stop.cancelled()).await
    }

    async fn plan(self, mut settings: Settings) -> Result<Plan> {
        let ordinal = self.pod_name.rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse().ok());
        let id: BrokerId = ordinal.with_context(|| format!("the pod name {:?} ends in no ordinal", self.pod_name))?;
        let listeners = settings.listeners("listeners", id)?;
        ensure!(!listeners.is_empty(), "the setting listeners is missing");
        let site = match (&self.sites_config_map, &self.node_name) {
            (Some(config_map), Some(node)) => await_site(&self.pod_namespace, config_map, id, node).await?,
            _ => Site::default(),
        };
        settings.given.extend(site.rack.map(|rack| ("broker.rack".to_owned(), rack)));
        let mut client_ports = ports::bind_clients(id, &settings, listeners, &self.pod_ip).await?;
        // The site may name a listener that is newer than this pod.
        for (name, port) in &mut client_ports {
            port.advertised = site.listeners.get(name).unwrap_or(&port.advertised).clone();
        }
        let peer_listener = settings.peer_listener()?.unwrap_or(Endpoint { host: String::new(), port: PEER_PORT });
        let peer_port = ports::bind(&peer_listener, &self.pod_ip).await?;
        let secret =
            std::fs::read(&self.peer_secret_file).map_err(anyhow::Error::from).and_then(|text| Secret::new(&text));
        let secret = secret.with_context(|| format!("cannot use {:?}", self.peer_secret_file))?;
        let data = DataDir::open(&self.data, id)?;
        let store = Arc::new(KubeStore::in_cluster(&self.pod_namespace, &self.cluster)?);
        let claim = Some(await_claim_uid(&store, &claim_name(&self.cluster, id)).await);
        let declaration = Declaration::Operator { brokers: self.brokers };
        let plan =
            Plan { id, settings, data, store: store.clone(), declaration, secret, claim, peer_port, client_ports };
        await_sound_head(&plan, &store).await?;
        Ok(plan)
    }
}

async fn await_claim_uid(store: &KubeStore, claim: &str) -> String {
    loop {
        match store.claim_uid(claim).await {
            Ok(uid) => return uid,
            Err(error) => tracing::warn!(claim, %error, "cannot read this broker's claim; trying again"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
