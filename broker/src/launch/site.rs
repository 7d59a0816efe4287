//! Learns from the operator what a pod cannot see: its node's rack, and its addresses outside Kubernetes.

use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Config};
use taffrail_metadata::{BrokerId, Site};
use tokio::time::{Instant, sleep, timeout};

const ROUND: Duration = Duration::from_millis(250);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// A broker must come back while the operator is down. The operator restarts one that has started with a stale site.
const PATIENCE: Duration = Duration::from_secs(30);

/// Returns a complete site for `node` if one comes in time, and else the last that there was.
pub(super) async fn await_site(namespace: &str, config_map: &str, broker: BrokerId, node: &str) -> Result<Site> {
    let client = Client::try_from(Config::incluster()?).context("cannot set up the Kubernetes client")?;
    let api = Api::<ConfigMap>::namespaced(client, namespace);
    let read = async || {
        let files = timeout(CALL_DEADLINE, api.get(config_map)).await??.data.unwrap_or_default();
        anyhow::Ok(files.get(&Site::key(broker)).map(|text| serde_json::from_str::<Site>(text)).transpose()?)
    };
    let deadline = Instant::now() + PATIENCE;
    loop {
        match read().await {
            Ok(Some(site)) if site.complete && site.node == node => return Ok(site),
            Ok(site) if Instant::now() >= deadline => {
                tracing::warn!(
                    ?site,
                    "the operator has not given this broker its rack or an address; starting without"
                );
                return Ok(site.unwrap_or_default());
            }
            Ok(_) => sleep(ROUND).await,
            // Without the API it could not register either.
            Err(error) => {
                tracing::warn!(config_map, "cannot read this broker's site; trying again: {error:#}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
