//! What the tasks of one running broker share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use taffrail_access::{Meters, Vault};
use taffrail_metadata::proposals::Actor;
use taffrail_store::Metadata;
use tokio::sync::{Notify, Semaphore, watch};

use crate::group::Groups;
use crate::metrics::Metrics;
use crate::net::{Admission, Memory};
use crate::peer::Peers;
use crate::producer_ids::ProducerIds;
use crate::replica::{EngineHandle, Hosted};
use crate::settings::Settings;

/// How long an answer waits for other brokers to learn of a change. They do in milliseconds, unless they are unwell.
const PEER_PATIENCE: Duration = Duration::from_millis(300);

pub struct Broker {
    pub me: Actor,
    pub settings: Settings,
    pub data_path: PathBuf,
    pub metadata: Metadata,
    pub engine: EngineHandle,
    pub groups: Groups,
    pub peers: Peers,
    pub producer_ids: ProducerIds,
    pub fetch_session_slots: Arc<Semaphore>,
    pub admission: Arc<Admission>,
    pub memory: Arc<Memory>,
    pub vault: Vault,
    pub meters: parking_lot::Mutex<Meters>,
    pub(crate) metrics: Metrics,
    /// Set while neither the store nor any peer can be heard (rule 12).
    pub isolated: watch::Sender<bool>,
    /// Wakes the connections that should finish their requests and close.
    pub reconnect: Notify,
}

impl Broker {
    pub fn hosted(&self) -> Arc<Hosted> {
        self.engine.hosted()
    }

    /// Waits until this broker acts on the image of `sequence`, and briefly until the others do.
    pub async fn await_image(&self, sequence: u64) {
        let _ = self.engine.subscribe().wait_for(|hosted| hosted.image.sequence >= sequence).await;
        let _ = tokio::time::timeout(PEER_PATIENCE, self.peers.reached(sequence)).await;
    }

    /// From local state only (rule 13).
    pub fn is_ready(&self) -> bool {
        self.me.is_active(&self.hosted().image) && !*self.isolated.borrow()
    }
}
