//! A broker without logs or clients: its connection to the API server, its copy of the image, and its Leases.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use kube::Client;
use taffrail_metadata::proposals::{self, Actor, Proposed, VolumeEvidence};
use taffrail_metadata::{BrokerId, Endpoint, FORMAT_LEVEL, Image, Partition, PartitionId, Registration};
use taffrail_store::{
    DEFAULT_LEASE_DURATION, DirCopy, ExpiryWatch, KubeStore, LeaseKeeper, Metadata, Options, VolumeNote, broker_writer,
    watch_expiry,
};
use uuid::Uuid;

use crate::CLUSTER;

pub struct Broker {
    pub me: Actor,
    pub metadata: Metadata,
    pub expiry: ExpiryWatch,
    _lease: LeaseKeeper,
}

impl Broker {
    /// Reads the image and registers, as after a crash.
    pub async fn start(id: BrokerId, namespace: &str, copies: &Path) -> Result<Self> {
        let store = Arc::new(KubeStore::new(Client::try_default().await?, namespace, CLUSTER));
        let local_copy = Arc::new(DirCopy::open(copies.join(id.to_string()))?);
        let options = Options { writer: broker_writer(id), local_copy: Some(local_copy), seed: fastrand::u64(..) };
        let metadata = Metadata::start(store.clone(), options).await?;
        let image = metadata.image();
        let note = VolumeNote::Cluster(image.cluster_id);
        let lease = LeaseKeeper::start(store.clone(), id, "bench", note, DEFAULT_LEASE_DURATION);
        let endpoint = Endpoint { host: format!("{CLUSTER}-{id}.{namespace}.svc"), port: 9092 };
        let registration = Registration {
            incarnation: Uuid::new_v4(),
            volume: Uuid::from_u128(id as u128),
            claim: None,
            peer: endpoint.clone(),
            listeners: BTreeMap::from([("plain".to_owned(), endpoint)]),
            rack: Some(format!("zone-{}", id % 3)),
            max_format_level: FORMAT_LEVEL,
        };
        let incarnations = image.brokers.get(&id).map(|last| last.registration.incarnation).into_iter().collect();
        let evidence = VolumeEvidence { incarnations, ..Default::default() };
        let image = metadata.propose(move |image| proposals::register(image, id, &registration, &evidence)).await?;
        let me = Actor { id, epoch: image.brokers[&id].epoch };
        Ok(Self { me, metadata, expiry: watch_expiry(store, DEFAULT_LEASE_DURATION), _lease: lease })
    }

    pub async fn await_image(&self, is_due: impl Fn(&Image) -> bool) -> Result<()> {
        Ok(self.metadata.subscribe().wait_for(|image| is_due(image)).await.map(drop)?)
    }

    /// Takes a follower that has returned into the ISR of each partition that this broker leads.
    pub async fn readmit(&self, follower: Actor) -> Result<()> {
        let me = self.me;
        self.change_led(move |image, id, state| match state.replicas.contains(&follower.id) {
            true => proposals::change_isr(image, me, id, state.epoch, &[follower], &[]),
            false => Ok(Vec::new()),
        })
        .await
    }

    pub async fn hand_back(&self, to: BrokerId) -> Result<()> {
        let me = self.me;
        self.change_led(move |image, id, state| match state.preferred_leader() == Some(to) {
            true => proposals::hand_over(image, me, id, state.epoch, to),
            false => Ok(Vec::new()),
        })
        .await
    }

    /// One proposal for all partitions, as the engine makes it. Like the engine, it passes over what is refused.
    async fn change_led(
        &self,
        change: impl Fn(&Image, PartitionId, &Partition) -> Proposed + Send + 'static,
    ) -> Result<()> {
        let image = self.metadata.image();
        let is_due = |(id, state): &(PartitionId, &Partition)| {
            state.leader == Some(self.me.id) && change(&image, *id, state).is_ok_and(|records| !records.is_empty())
        };
        let due: Vec<_> = image.partitions().filter(is_due).map(|(id, _)| id).collect();
        if due.is_empty() {
            return Ok(());
        }
        let proposal = move |image: &Image| {
            Ok(due.iter().filter_map(|id| change(image, *id, image.partition(*id)?).ok()).flatten().collect())
        };
        Ok(self.metadata.propose(proposal).await.map(drop)?)
    }
}
