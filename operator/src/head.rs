//! A cluster's metadata image. The operator reads it, and changes it like any broker: by a proposal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use taffrail_metadata::proposals::{self, Disruption, Proposed};
use taffrail_metadata::{BrokerId, FORMAT_LEVEL, Image};
use taffrail_store::{Halt, KubeStore, Loss, Metadata, Options, ProposeError, ReadError, find_loss, read_image};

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

/// A change of the image. The planner runs it on the image that it observed, and the store again on the latest.
#[derive(Clone, Debug, PartialEq)]
pub enum Proposal {
    Declare { brokers: u32, settings: BTreeMap<String, String> },
    Admit(u32, Disruption),
    Release(u32),
    Unregister(u32),
    Rebalance,
    RaiseFormatLevel(u16),
}

impl Proposal {
    pub fn run(&self, image: &Image) -> Proposed {
        match *self {
            Self::Declare { brokers, ref settings } => proposals::resize(image, brokers, settings.clone()),
            Self::Admit(id, disruption) => proposals::admit(image, id as BrokerId, disruption),
            Self::Release(id) => proposals::release(image, id as BrokerId),
            Self::Unregister(id) => proposals::unregister(image, id as BrokerId),
            Self::Rebalance => proposals::rebalance(image),
            Self::RaiseFormatLevel(level) => proposals::raise_format_level(image, level, FORMAT_LEVEL),
        }
    }
}

/// Giving up leaves the outcome unknown (rule 2), which is harmless: no later step runs, and the next pass looks again.
pub async fn propose(client: &Client, cluster: &Cluster, proposal: Proposal) -> Result<(), ApiError> {
    const ACTION: &str = "change the KafkaMetadata";
    let attempt = async {
        let options = Options { writer: WRITER.to_owned(), local_copy: None, seed: getrandom::u64()? };
        let metadata = Metadata::start(Arc::new(store(client, cluster)), options).await?;
        anyhow::Ok(metadata.propose(move |image| proposal.run(image)).await)
    };
    match tokio::time::timeout(PROPOSAL_DEADLINE, attempt).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(Ok(_)) => Ok(()),
        // The planner saw it pass, so the image has changed since.
        Ok(Err(ProposeError::Refused(refusal))) => Err(ApiError::race(ACTION, refusal)),
        Ok(Err(error)) => Err(ApiError::new(ACTION, error)),
        Err(error) => Err(ApiError::new(ACTION, error)),
    }
}
