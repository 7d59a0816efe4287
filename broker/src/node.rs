//! One broker's life: the order in which it starts, and the order in which it stops.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use taffrail_log::{OsDisk, Recovery, Volume};
use taffrail_metadata::config::Configs;
use taffrail_metadata::proposals::{self, Actor, VolumeEvidence};
use taffrail_metadata::{BrokerId, Endpoint, FORMAT_LEVEL, Image, Registration};
use taffrail_store::{Elector, LeaseKeeper, LeaseName, Metadata, Store, VolumeNote, watch_expiry};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::timeout;
use tracing::Instrument;
use uuid::Uuid;

use crate::auth::{Listener, add_users};
use crate::broker::Broker;
use crate::data_dir::DataDir;
use crate::joining::join_cluster;
use crate::metrics::{self, Events, Metrics};
use crate::peer::{self, Peers, Secret};
use crate::replica::{EngineHandle, Input, partition_id};
use crate::settings::Settings;
use crate::{clock, controller, group, net, vigil};

/// How long each step of a shutdown waits for the store. Without the store, the others fence us when it returns.
const STORE_PATIENCE: Duration = Duration::from_secs(5);
/// After the handover, clients get this long to hear where their partitions went before their connections close.
const LINGER: Duration = Duration::from_millis(250);

/// A socket that is bound, and the address under which others reach it.
pub struct Port {
    pub socket: TcpListener,
    pub advertised: Endpoint,
}

/// Who decides the cluster-wide settings and the number of brokers.
#[derive(Clone, Copy)]
pub enum Declaration {
    /// The operator does. A broker's own matter only to found the cluster, which takes this many blank volumes.
    Operator { brokers: u32 },
    /// This process is the whole cluster.
    Whole { brokers: u32 },
    /// Each broker adds its own settings.
    Shared,
}

/// Everything that differs between `dev`, `serve` and `kubernetes`.
pub struct Plan {
    pub id: BrokerId,
    pub settings: Settings,
    pub data: DataDir,
    pub store: Arc<dyn Store>,
    pub declaration: Declaration,
    pub secret: Secret,
    pub claim: Option<String>,
    /// Bound before the broker registers, so that a refused connection means that it is gone (rule 10).
    pub peer_port: Port,
    pub client_ports: BTreeMap<String, Port>,
}

pub struct Node {
    pub broker: Arc<Broker>,
    incarnation: Uuid,
    keeper: LeaseKeeper,
    elector: Elector,
    /// Each group ends at its own step of the shutdown.
    unfencing: JoinSet<()>,
    clients: JoinSet<()>,
    background: JoinSet<()>,
    _data: DataDir,
}

impl Declaration {
    pub fn propose(self, image: &Image, settings: &Configs) -> proposals::Proposed {
        match self {
            Self::Operator { .. } if image.sequence > 0 => Ok(Vec::new()),
            Self::Operator { brokers } | Self::Whole { brokers } => {
                proposals::declare(image, Some(brokers), settings.clone())
            }
            Self::Shared => proposals::declare_more(image, None, settings),
        }
    }
}

async fn open_logs(path: PathBuf) -> Result<(Volume, Recovery)> {
    let open = move || Volume::open(Arc::new(OsDisk), path, clock::wall_ms());
    let (volume, recovery) = tokio::task::spawn_blocking(open).await??;
    for damage in &recovery.damaged {
        tracing::error!(%damage, "this replica is out of service until another can refill it");
    }
    Ok((volume, recovery))
}

async fn register(plan: &mut Plan, metadata: &Metadata, incarnation: Uuid, recovery: &Recovery) -> Result<Actor> {
    block_in_place(|| plan.data.update(|identity| identity.note_incarnation(incarnation)))?;
    let evidence = VolumeEvidence {
        incarnations: plan.data.identity().incarnations.clone(),
        shutdown_token: recovery.shutdown_token,
        unusable: recovery.damaged.iter().map(|damage| partition_id(damage.id)).collect(),
    };
    let registration = Registration {
        incarnation,
        volume: plan.data.identity().volume,
        claim: plan.claim.clone(),
        peer: plan.peer_port.advertised.clone(),
        listeners: plan.client_ports.iter().map(|(name, port)| (name.clone(), port.advertised.clone())).collect(),
        rack: plan.settings.rack(),
        max_format_level: FORMAT_LEVEL,
    };
    let (id, declaration, settings) = (plan.id, plan.declaration, plan.settings.given.clone());
    let proposal = metadata.propose(move |image| {
        Ok([proposals::register(image, id, &registration, &evidence)?, declaration.propose(image, &settings)?].concat())
    });
    let image = proposal.await.context("cannot register")?;
    let own = image.brokers.get(&id).filter(|broker| broker.registration.incarnation == incarnation);
    let epoch = own.with_context(|| format!("another process has registered as broker {id}"))?.epoch;
    Ok(Actor { id, epoch })
}

fn spawn(tasks: &mut JoinSet<()>, task: impl Future<Output = ()> + Send + 'static) {
    tasks.spawn(task.in_current_span());
}

impl Node {
    /// Returns once the broker serves clients.
    pub async fn start(mut plan: Plan) -> Result<Self> {
        let listeners = Listener::load_all(&plan.client_ports.keys().collect::<Vec<_>>(), &plan.settings)?;
        let listeners: Vec<_> = listeners.into_iter().map(Arc::new).collect();
        let (metadata, vault) = (join_cluster(&mut plan).await?, plan.secret.vault());
        if let Some(path) = plan.settings.given.get("sasl.users.file") {
            add_users(path.as_ref(), &vault, &metadata).await?;
        }
        let (volume, recovery) = open_logs(plan.data.path().join("logs")).await?;
        let (incarnation, lease) = (Uuid::new_v4(), plan.settings.lease);
        let note = VolumeNote::Cluster(metadata.image().cluster_id);
        let holder = format!("broker-{}", plan.id);
        let keeper = LeaseKeeper::start(plan.store.clone(), plan.id, format!("{holder}-{incarnation}"), note, lease);
        keeper.held().await;
        let me = register(&mut plan, &metadata, incarnation, &recovery).await?;
        // A controller whose image stands still can fence nobody.
        let watched = metadata.clone();
        let is_fit = move || watched.stalled_for() < lease;
        // A restarted controller finds its own name in the Lease, and takes it back at once.
        let elector = Elector::start_while(plan.store.clone(), LeaseName::Controller, holder, lease, is_fit);

        let events = Events::new()?;
        let broker = Arc::new(Broker {
            me,
            data_path: plan.data.path().to_owned(),
            engine: block_in_place(|| EngineHandle::start(me, volume, metadata.clone(), &events))?,
            metadata,
            peers: Peers::new(plan.secret)?,
            vault,
            meters: Default::default(),
            admission: Arc::new(net::Admission::new(plan.settings.connections.clone())),
            memory: Arc::new(net::Memory::new(plan.settings.client_memory_bytes)),
            groups: Default::default(),
            producer_ids: Default::default(),
            fetch_session_slots: Arc::new(Semaphore::new(plan.settings.fetch_session_slots)),
            metrics: Metrics::new(events, keeper.renewals(), listeners.clone()),
            isolated: Default::default(),
            reconnect: Default::default(),
            settings: plan.settings,
        });
        let (mut unfencing, mut clients, mut background) = Default::default();
        spawn(&mut unfencing, vigil::undo_false_fences(broker.clone()));
        spawn(&mut background, vigil::feed_images(broker.clone()));
        spawn(&mut background, vigil::watch_isolation(broker.clone()));
        spawn(&mut background, vigil::announce_lost_peers(broker.clone()));
        spawn(&mut background, vigil::watch_disk(broker.clone()));
        spawn(&mut background, net::release_idle_buffers());
        spawn(&mut background, peer::accept_peers(broker.clone(), plan.peer_port.socket));
        spawn(&mut background, peer::dial_peers(broker.clone()));
        spawn(&mut background, controller::run(broker.clone(), elector.clone(), watch_expiry(plan.store, lease)));
        spawn(&mut background, group::run(broker.clone()));
        spawn(&mut background, metrics::run(broker.clone()));
        let stocked = broker.clone();
        spawn(&mut background, async move { stocked.producer_ids.keep_stocked(&stocked.metadata).await });
        for (listener, port) in listeners.into_iter().zip(plan.client_ports.into_values()) {
            spawn(&mut clients, net::serve_clients(broker.clone(), listener, port.socket));
        }
        let cluster = broker.metadata.image().cluster_id_text();
        tracing::info!(cluster, epoch = me.epoch, after_clean_shutdown = recovery.shutdown_token.is_some(), "started");
        Ok(Self { broker, incarnation, keeper, elector, unfencing, clients, background, _data: plan.data })
    }

    /// Serves until `stop` resolves. An error means that the broker had to stop at once, as in a crash.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let broker = self.broker.clone();
        tokio::select! {
            biased;
            halt = broker.metadata.halted() => Err(halt.into()),
            reason = broker.engine.failed() => Err(anyhow!(reason)),
            stopped = async { stop.await; self.stop().await } => stopped,
        }
    }

    /// Rule 11.
    async fn stop(mut self) -> Result<()> {
        let (broker, me) = (&self.broker, self.broker.me);
        tracing::info!("stopping");
        self.unfencing.shutdown().await;
        broker.engine.send(Input::Drain);
        let mut hosted = broker.engine.subscribe();
        let handed_over = async { hosted.wait_for(|hosted| !me.is_active(&hosted.image)).await.is_ok() };
        let (handed_over, _) =
            tokio::join!(timeout(STORE_PATIENCE, handed_over), timeout(STORE_PATIENCE, self.elector.release()));
        if handed_over.is_err() {
            tracing::warn!("the store did not answer, so this broker stops without handing over");
        } else if broker.hosted().image.brokers.keys().any(|id| broker.hosted().image.is_active(*id)) {
            tokio::time::sleep(LINGER).await;
        }
        self.clients.shutdown().await;
        let resigned = broker.metadata.propose(move |image| proposals::resign(image, me));
        let _ = tokio::join!(timeout(STORE_PATIENCE, resigned), timeout(STORE_PATIENCE, self.keeper.release()));
        self.background.shutdown().await;
        broker.engine.close(self.incarnation).await?;
        tracing::info!("stopped");
        Ok(())
    }
}
