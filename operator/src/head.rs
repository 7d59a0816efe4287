//! A cluster's metadata image. The operator reads it, and changes it like any broker: by a proposal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use taffrail_metadata::{Image, proposals};
use taffrail_store::{Halt, KubeStore, Loss, Metadata, Options, ReadError, find_loss, read_image};

use crate::api::ApiError;
use crate::names::Cluster;

const WRITER: &str = "operator";
const PROPOSAL_DEADLINE: Duration = Duration::from_secs(20);

fn store(client: &Client, cluster: &Cluster) -> KubeStore {
    KubeStore::new(client.clone(), &cluster.namespace, &cluster.name)
}

/// The inner error is a fact about the cluster, which trying again will not change.
pub async fn read(client: &Client, cluster: &Cluster) -> Result<Result<Option<Image>, Halt>, ApiError> {
    match read_image(&store(client, cluster)).await {
        Ok(image) => Ok(Ok(image)),
        Err(ReadError::Halted(halt)) => Ok(Err(halt)),
        Err(ReadError::Store(error)) => Err(ApiError::new("read the KafkaMetadata", error)),
    }
}

/// What halted brokers report. A head that was rolled back looks sound to anyone without a copy.
pub async fn loss(client: &Client, cluster: &Cluster) -> Result<Option<Loss>, ApiError> {
    match find_loss(&store(client, cluster)).await {
        Ok(loss) => Ok(loss),
        // `read` tells of it.
        Err(ReadError::Halted(_)) => Ok(None),
        Err(ReadError::Store(error)) => Err(ApiError::new("read the brokers' reports", error)),
    }
}

/// Giving up leaves the outcome unknown (rule 2), which is harmless: the next pass compares the image again.
pub async fn declare(
    client: &Client,
    cluster: &Cluster,
    brokers: u32,
    settings: BTreeMap<String, String>,
) -> Result<(), ApiError> {
    let proposal = async {
        let options = Options { writer: WRITER.to_owned(), local_copy: None, seed: getrandom::u64()? };
        let metadata = Metadata::start(Arc::new(store(client, cluster)), options).await?;
        metadata.propose(move |image| proposals::declare(image, Some(brokers), settings.clone())).await?;
        anyhow::Ok(())
    };
    let outcome = tokio::time::timeout(PROPOSAL_DEADLINE, proposal).await;
    outcome
        .unwrap_or_else(|late| Err(late.into()))
        .map_err(|error| ApiError::new("write the cluster-wide settings", error))
}
