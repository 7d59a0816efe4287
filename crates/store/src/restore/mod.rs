//! Making the head again from the newest copy on the brokers' volumes (rule 4).

mod report;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use taffrail_metadata::{BrokerId, Record, Stamp, Swap, uuid_text};
use uuid::Uuid;

pub(crate) use self::report::is_halted;
pub use self::report::{Request, Volume, VolumeReport};
pub use self::waiting::{Loss, await_restore, find_loss};
use crate::contact::Patience;
use crate::format::{Head, Position, Restoration, Standing};
use crate::revision::Revision;
use crate::{Bundle, FormatError, Halt, LocalCopy, ReadError, Store, StoreError, Version, broker_writer};

const WRITER: &str = "restore";
/// More swaps than a waived volume can have seen beyond the others.
const SEQUENCE_MARGIN: u64 = 1_000_000_000;
/// Writers that have not noticed the loss may still be moving a head that was rolled back.
const MAX_CONFLICTS: usize = 8;

pub type Reports = BTreeMap<BrokerId, VolumeReport>;

/// What a restore did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restored {
    pub cluster_id: Uuid,
    /// The sequence of the copy, and that of the new head.
    pub from_sequence: u64,
    pub sequence: u64,
    pub topics: usize,
    /// Partitions whose committed records only waived volumes are sure to hold. They get no leader by themselves.
    pub stranded: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RestoreError {
    #[error("there is nothing to restore: the head (sequence {0}) holds all that these volumes have seen")]
    NothingLost(u64),
    #[error("no volume that is not waived has a copy of the metadata")]
    NoCopy,
    #[error(
        "the volumes are of different clusters: broker {} has {}, and broker {} has {}",
        .0.0, uuid_text(.0.1), .1.0, uuid_text(.1.1)
    )]
    MixedClusters((BrokerId, Uuid), (BrokerId, Uuid)),
    #[error("every registered volume is needed, or a waiver for its broker: {}", .0.join("; "))]
    VolumesMissing(Vec<String>),
    #[error("broker {0} is waived, but the cluster has no such broker")]
    UnknownWaiver(BrokerId),
    #[error(
        "no copy is the newest: those of brokers {one:?} and those of brokers {other:?} each hold changes that the \
         others lack; waive the brokers of the side to give up"
    )]
    Forked { one: Vec<BrokerId>, other: Vec<BrokerId> },
    #[error(transparent)]
    Halted(#[from] Halt),
    /// The head may or may not have been restored. Repeating the step is safe, and tells.
    #[error("the store did not confirm the restore, which is safe to repeat: {0}")]
    Store(#[from] StoreError),
}

impl From<FormatError> for RestoreError {
    fn from(error: FormatError) -> Self {
        Self::Halted(error.into())
    }
}

impl From<ReadError> for RestoreError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Store(error) => error.into(),
            ReadError::Halted(halt) => halt.into(),
        }
    }
}

fn copies(reports: &Reports) -> impl Iterator<Item = (BrokerId, &Position)> {
    reports.iter().filter_map(|(id, report)| Some((*id, report.copy.as_ref()?)))
}

/// The broker whose copy to give to [`restore_head`], which checks that it holds all the others.
pub fn newest_copy(reports: &Reports, waived: &BTreeSet<BrokerId>) -> Result<BrokerId, RestoreError> {
    let counted = || copies(reports).filter(|(id, _)| !waived.contains(id));
    let (newest, best) =
        counted().max_by_key(|(id, copy)| (copy.sequence, -i64::from(*id))).ok_or(RestoreError::NoCopy)?;
    match counted().find(|(_, copy)| copy.cluster_id != best.cluster_id) {
        Some((other, copy)) => Err(RestoreError::MixedClusters((newest, best.cluster_id), (other, copy.cluster_id))),
        None => Ok(newest),
    }
}

/// Replaces a lost head by one made from `newest`. The brokers that gave `reports` must stay stopped meanwhile.
///
/// Only one write of the head takes effect, so this is safe to interrupt and to repeat. It changes no volume.
pub async fn restore_head(
    store: &dyn Store,
    newest: &dyn LocalCopy,
    reports: &Reports,
    waived: &BTreeSet<BrokerId>,
    seed: u64,
) -> Result<Restored, RestoreError> {
    newest_copy(reports, waived)?;
    let source = Revision::load(newest).await?.ok_or(RestoreError::NoCopy)?;
    let cluster_id = source.head.cluster_id;
    let ours = || copies(reports).filter(|(_, copy)| copy.cluster_id == cluster_id);
    let mut nonces = fastrand::Rng::with_seed(seed);
    for _ in 0..MAX_CONFLICTS {
        let found = Found::read(store, None).await?;
        found.check_cluster(cluster_id)?;
        if ours().all(|(id, copy)| found.accepts(id, copy)) {
            return Err(RestoreError::NothingLost(found.sequence()));
        }
        check_volumes(&source, reports, waived)?;
        let counted = check_newest(&source, reports, waived)?;
        let highest = ours().map(|(_, copy)| copy.sequence).fold(found.sequence().max(source.sequence()), u64::max);
        let sequence = highest.saturating_add(SEQUENCE_MARGIN);
        let restoration = Restoration { sequence, origin: source.position(), counted };
        let next = restored_revision(&source, restoration, waived, &mut nonces)?;
        next.put_new_chunks(store, &source).await?;
        match next.write_head(store, found.version.as_ref()).await {
            Err(StoreError::Conflict) => continue,
            written => written?,
        };
        // What is left after a failure goes with the next snapshot.
        drop(next.delete_older_chunks(store).await);
        let stranded = next.image.partitions().filter(|(_, partition)| partition.quorum.is_empty());
        let stranded = stranded.map(|(id, _)| next.image.partition_name(id)).collect();
        let (from_sequence, topics) = (source.sequence(), next.image.topics.len());
        return Ok(Restored { cluster_id, from_sequence, sequence, topics, stranded });
    }
    Err(StoreError::Conflict.into())
}

/// A volume that is absent, replaced or itself rolled back may have seen changes that no other has.
fn check_volumes(source: &Revision, reports: &Reports, waived: &BTreeSet<BrokerId>) -> Result<(), RestoreError> {
    let image = &source.image;
    let known = |id: &BrokerId| {
        image.brokers.contains_key(id) || reports.contains_key(id) || image.assignable_brokers().contains(id)
    };
    if let Some(id) = waived.iter().find(|id| !known(id)) {
        return Err(RestoreError::UnknownWaiver(*id));
    }
    let needed = image.brokers.iter().filter(|(id, _)| !waived.contains(id));
    let missing = needed.filter_map(|(id, broker)| {
        let fault = match reports.get(id) {
            None => "is absent",
            Some(report) if report.volume.id != broker.registration.volume => "is not the one that it registered",
            Some(report) if report.copy.is_none() => "has no copy of the metadata",
            Some(report) if !report.volume.incarnations.contains(&broker.registration.incarnation) => {
                "is older than its last registration"
            }
            Some(_) => return None,
        };
        Some(format!("the volume of broker {id} {fault}"))
    });
    let missing: Vec<String> = missing.collect();
    if missing.is_empty() { Ok(()) } else { Err(RestoreError::VolumesMissing(missing)) }
}

/// Returns the writers whose copies `source` holds.
fn check_newest(
    source: &Revision,
    reports: &Reports,
    waived: &BTreeSet<BrokerId>,
) -> Result<BTreeSet<String>, RestoreError> {
    let (mut one, mut other) = (Vec::new(), Vec::new());
    for (id, copy) in copies(reports).filter(|(id, _)| !waived.contains(id)) {
        match source.standing(&broker_writer(id), copy) {
            Standing::Succeeds => one.push(id),
            Standing::Lacks => other.push(id),
            // An earlier restore gave it up, and it has not run since.
            Standing::Forked => {}
        }
    }
    if other.is_empty() {
        Ok(one.into_iter().map(broker_writer).collect())
    } else {
        Err(RestoreError::Forked { one, other })
    }
}

fn restored_revision(
    source: &Revision,
    restoration: Restoration,
    waived: &BTreeSet<BrokerId>,
    nonces: &mut fastrand::Rng,
) -> Result<Revision, FormatError> {
    let counter = source.image.writers.get(WRITER).map_or(0, |stamp| stamp.counter).saturating_add(1);
    let records = vec![Record::Restore { waived: waived.iter().copied().collect() }];
    let (mut head, mut image) = (source.head.clone(), (*source.image).clone());
    head.push(&Swap { writer: WRITER.to_owned(), stamp: Stamp { counter, nonce: nonces.u64(..) }, records })?;
    head.replay(&mut image)?;
    // Only a snapshot can skip sequences. It also puts the new chunks above all that other writers may delete (rule 7).
    image.sequence = restoration.sequence;
    head.restored = Some(Arc::new(restoration));
    let chunks = head.take_snapshot(&image, nonces)?;
    let bytes = head.encode()?;
    Revision::assemble(Head::decode(bytes.clone())?, Bundle { head: bytes, chunks }, None)
}

/// What the store holds in place of a head.
struct Found {
    version: Option<Version>,
    /// The head alone, which may be readable although its snapshot is not.
    head: Option<Head>,
    whole: Result<Arc<Revision>, Halt>,
}

impl Found {
    /// Fails on a head that only a later build can judge. `earlier` spares reading the same chunks again.
    async fn read(store: &dyn Store, earlier: Option<&Self>) -> Result<Self, ReadError> {
        let Some(stored) = Patience::HEAD.call(store, store.read_head()).await? else {
            return Ok(Self { version: None, head: None, whole: Err(Halt::NoCluster) });
        };
        let known = earlier.and_then(|earlier| earlier.whole.as_ref().ok());
        let whole = match known.filter(|known| known.bundle.head == stored.value) {
            Some(known) => Ok(known.clone()),
            // Should the head move in between, the version above is stale, and no write based on it lands.
            None => match Revision::read(store, None).await {
                Ok(read) => Ok(read.value),
                Err(ReadError::Halted(halt)) if halt.is_loss() => Err(halt),
                Err(error) => return Err(error),
            },
        };
        Ok(Self { version: Some(stored.version), head: Head::decode(stored.value).ok(), whole })
    }

    fn sequence(&self) -> u64 {
        self.head.as_ref().map_or(0, Head::sequence)
    }

    fn check_cluster(&self, own: Uuid) -> Result<(), Halt> {
        match &self.head {
            Some(head) if head.cluster_id != own => Err(Halt::OtherCluster { found: head.cluster_id, own }),
            _ => Ok(()),
        }
    }

    fn accepts(&self, broker: BrokerId, copy: &Position) -> bool {
        self.whole.as_ref().is_ok_and(|head| head.standing(&broker_writer(broker), copy) != Standing::Lacks)
    }
}
