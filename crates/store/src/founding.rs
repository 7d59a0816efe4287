//! Creating a cluster's head (rule 5).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use taffrail_metadata::{BrokerId, Record, Stamp, Swap};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::contact::Patience;
use crate::format::Head;
use crate::lease::{Holder, Timing};
use crate::restore::is_halted;
use crate::revision::Revision;
use crate::{DEFAULT_LEASE_DURATION, Halt, Lease, LeaseName, ReadError, Store, StoreError, VolumeNote, broker_writer};

/// How often a waiting broker reports its volume and looks at the others' reports.
const ROUND: Duration = Duration::from_millis(250);
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);

pub struct Founding {
    pub broker: BrokerId,
    /// The brokers `0..n` that must all report a blank volume. With `None`, this broker's own is enough.
    pub declared_brokers: Option<u32>,
    /// `None` for a blank volume.
    pub volume_cluster_id: Option<Uuid>,
    /// The id that the cluster gets if this broker is the one to create it. Random, unless simulated.
    pub new_cluster_id: Uuid,
    /// The first swap's records, likewise.
    pub records: Vec<Record>,
}

/// Creates the head, with no regard for rule 5. A conflict means that there is one.
pub async fn create_head(
    store: &dyn Store,
    writer: &str,
    cluster_id: Uuid,
    records: Vec<Record>,
) -> Result<(), StoreError> {
    let mut nonces = fastrand::Rng::with_seed(cluster_id.as_u64_pair().0);
    let swap = Swap { writer: writer.to_owned(), stamp: Stamp { counter: 1, nonce: nonces.u64(..) }, records };
    let first = Revision::empty(cluster_id).after(&swap, &mut nonces);
    let first = first.map_err(|cause| StoreError::Failed(cause.to_string()))?;
    for (name, chunk) in &first.bundle.chunks {
        // The names follow from the cluster id, so an earlier try may have put it there.
        if Patience::HEAD.call(store, store.get_chunk(*name)).await?.as_ref() != Some(chunk) {
            let put = Patience::HEAD.call(store, store.put_chunk(*name, chunk.clone())).await;
            put.map_err(|cause| StoreError::Failed(format!("cannot store chunk {name}: {cause}")))?;
        }
    }
    first.write_head(store, None).await.map(drop)
}

/// Returns the cluster's id once it has a head, creating one if rule 5 allows. Waits for as long as the store is down.
///
/// While there is no head, this reports the volume in the broker's Lease. Start the
/// [`LeaseKeeper`](crate::LeaseKeeper) afterwards.
pub async fn await_head(store: Arc<dyn Store>, founding: Founding) -> Result<Uuid, Halt> {
    let writer = broker_writer(founding.broker);
    let timing = Timing::new(DEFAULT_LEASE_DURATION);
    let holder = Holder { store, name: LeaseName::Broker(founding.broker), identity: writer.clone(), timing };
    let store = &*holder.store;
    let mut held = None;
    let mut reports = Reports::default();
    loop {
        let round = async {
            if let Some(head) = Patience::HEAD.call(store, store.read_head()).await? {
                let found = Head::decode(head.value)?.cluster_id;
                return match founding.volume_cluster_id {
                    Some(own) if own != found => Err(Halt::OtherCluster { found, own }.into()),
                    _ => Ok(Some(found)),
                };
            }
            if let Some(cluster) = founding.volume_cluster_id {
                // Only so that blank brokers can say why they wait. They wait without it too.
                if founding.declared_brokers.is_some() {
                    drop(holder.seize(&mut held, VolumeNote::Cluster(cluster).to_string()).await);
                }
                return Err(Halt::HeadMissing { cluster }.into());
            }
            if let Some(count) = founding.declared_brokers {
                holder.seize(&mut held, VolumeNote::Blank.to_string()).await?;
                reports.observe(Patience::HEAD.call(store, store.list_broker_leases()).await?);
                if !reports.all_blank(count) {
                    return Ok(None);
                }
            }
            create_head(store, &writer, founding.new_cluster_id, founding.records.clone()).await?;
            Ok(Some(founding.new_cluster_id))
        };
        match round.await {
            Ok(Some(cluster_id)) => return Ok(cluster_id),
            Ok(None) => sleep(ROUND).await,
            Err(ReadError::Halted(halt)) => return Err(halt),
            Err(ReadError::Store(StoreError::Conflict)) => sleep(ROUND / 25).await,
            Err(ReadError::Store(_)) => {
                // A head may have come and gone unseen.
                reports = Reports::default();
                sleep(ROUND).await;
            }
        }
    }
}

/// The brokers' Leases since the head was seen missing.
#[derive(Default)]
struct Reports {
    /// Each Lease, and when it was last seen to be renewed.
    leases: BTreeMap<BrokerId, (Lease, Option<Instant>)>,
    announced: Option<(String, Instant)>,
}

impl Reports {
    fn observe(&mut self, leases: BTreeMap<BrokerId, Lease>) {
        let earlier = std::mem::take(&mut self.leases);
        for (broker, lease) in leases {
            // At first sight a report may be as old as a former cluster.
            let renewed = match earlier.get(&broker) {
                Some((before, _)) if before.renewals != lease.renewals => Some(Instant::now()),
                Some((_, renewed)) => *renewed,
                None => None,
            };
            self.leases.insert(broker, (lease, renewed));
        }
    }

    /// Says whom it waits for, if anyone.
    fn all_blank(&mut self, count: u32) -> bool {
        let blank = VolumeNote::Blank.to_string();
        let obstacle = |broker: BrokerId| match self.leases.get(&broker) {
            Some((lease, _)) if is_halted(lease) => Some(format!("broker {broker} (it waits for a restore)")),
            Some((Lease { note: Some(note), .. }, _)) if *note != blank => {
                Some(format!("broker {broker} (its volume holds {note:?})"))
            }
            Some((Lease { note: Some(_), holder: Some(_), .. }, Some(renewed)))
                if renewed.elapsed() < DEFAULT_LEASE_DURATION =>
            {
                None
            }
            _ => Some(format!("broker {broker}")),
        };
        let awaited = (0..).take(count as usize).filter_map(obstacle).collect::<Vec<_>>().join(", ");
        if awaited.is_empty() {
            return true;
        }
        if self.announced.as_ref().is_none_or(|(said, when)| *said != awaited || when.elapsed() >= REMINDER_INTERVAL) {
            tracing::info!("there is no metadata head yet: waiting for a report of a blank volume from {awaited}");
            self.announced = Some((awaited, Instant::now()));
        }
        false
    }
}
