//! Tying a volume to its cluster's head, before anything else is done with it (rules 4 and 5).

use std::sync::Arc;

use anyhow::{Context as _, Result};
use taffrail_metadata::Image;
use taffrail_store::{DirCopy, Founding, Halt, KubeStore, Metadata, Options, await_head, await_restore, broker_writer};
use tokio::task::block_in_place;
use uuid::Uuid;

use crate::node::{Declaration, Plan};

fn cannot_use(plan: &Plan) -> String {
    format!("cannot use the data directory {:?}", plan.data.path())
}

pub fn random_seed() -> u64 {
    Uuid::new_v4().as_u64_pair().1
}

/// Finds the cluster or founds it.
pub async fn join_cluster(plan: &mut Plan) -> Result<Metadata> {
    let new_cluster_id = Uuid::new_v4();
    let founding = Founding {
        broker: plan.id,
        declared_brokers: if let Declaration::Operator { brokers } = plan.declaration { Some(brokers) } else { None },
        volume_cluster_id: plan.data.identity().cluster,
        new_cluster_id,
        records: plan.declaration.propose(&Image::new(new_cluster_id), &plan.settings.given)?,
    };
    let cluster_id = await_head(plan.store.clone(), founding).await.with_context(|| cannot_use(plan))?;
    if plan.data.identity().cluster.is_none() {
        block_in_place(|| plan.data.update(|identity| identity.cluster = Some(cluster_id)))?;
    }
    loop {
        let copy = Arc::new(block_in_place(|| DirCopy::open(plan.data.copy_path()))?);
        let options = Options { writer: broker_writer(plan.id), local_copy: Some(copy), seed: random_seed() };
        match Metadata::start(plan.store.clone(), options).await {
            // Replicas are compared by epoch, and its logs may hold other records under the same ones.
            Err(halt @ Halt::Forked { seen }) => {
                let kept = block_in_place(|| plan.data.set_aside(&format!("forked-{seen}")))?;
                tracing::warn!(?kept, "{halt}; the logs are set aside, and this broker starts empty");
            }
            started => return started.with_context(|| cannot_use(plan)),
        }
    }
}

/// On Kubernetes only this pod can reach the volume, so a broker whose head is lost stays, and offers its copy.
pub async fn await_sound_head(plan: &Plan, store: &KubeStore) -> Result<()> {
    if plan.data.identity().cluster.is_none() {
        return Ok(());
    }
    let copy = block_in_place(|| DirCopy::open(plan.data.copy_path()))?;
    let (volume, request) = (plan.data.identity().as_volume(), || store.restore_request());
    let restored = await_restore(plan.store.clone(), plan.id, volume, &copy, request, random_seed()).await;
    restored.with_context(|| cannot_use(plan))
}
