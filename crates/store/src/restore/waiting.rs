//! A restore where each volume is within reach of its own broker only. Halted brokers report their copies in their
//! Leases, and on a person's request the one with the newest writes the head.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use taffrail_metadata::BrokerId;
use tokio::time::{Instant, sleep};

use super::report::Note;
use super::{Found, Reports, Request, RestoreError, Volume, VolumeReport, copies, newest_copy, restore_head};
use crate::contact::Patience;
use crate::format::Position;
use crate::lease::{Holder, Timing};
use crate::{DEFAULT_LEASE_DURATION, Halt, Lease, LeaseName, LocalCopy, ReadError, Store, StoreError, broker_writer};

const ROUND: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);

/// What the halted brokers say, for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The brokers that have reported.
    pub halted: Vec<BrokerId>,
    /// What a [`Request`] must name.
    pub token: String,
    /// Why the present request is not carried out.
    pub refusal: Option<String>,
}

/// `None` unless a broker has reported a copy with changes that the store lacks.
pub async fn find_loss(store: &dyn Store) -> Result<Option<Loss>, ReadError> {
    let leases = Patience::HEAD.call(store, store.list_broker_leases()).await?;
    let notes: BTreeMap<_, _> = leases.iter().filter_map(|(id, lease)| Some((*id, Note::of(lease)?))).collect();
    if notes.is_empty() {
        return Ok(None);
    }
    let found = Found::read(store, None).await?;
    let reports = notes.iter().map(|(id, note)| (*id, note.report.clone())).collect();
    Ok(token_of_loss(&found, copies(&reports)).map(|token| Loss {
        halted: notes.keys().copied().collect(),
        token,
        refusal: notes.values().find_map(|note| note.refusal.clone()),
    }))
}

/// That of the newest copy which the store lacks.
fn token_of_loss<'a>(found: &Found, copies: impl Iterator<Item = (BrokerId, &'a Position)>) -> Option<String> {
    let lost = copies.filter(|(id, copy)| !found.accepts(*id, copy));
    lost.max_by_key(|(id, copy)| (copy.sequence, *id)).map(|(_, copy)| copy.token())
}

/// Returns once the head holds this broker's copy and those of all halted brokers, which is normally at once.
///
/// Until then it reports the volume, and restores the head if `request` yields a [`Request`] for this loss and the
/// copy is the newest. A broker with an old copy waits too: by joining a head that was rolled back, it would fork.
pub async fn await_restore<F: Future<Output = Result<Option<String>, StoreError>>>(
    store: Arc<dyn Store>,
    broker: BrokerId,
    volume: Volume,
    copy: &dyn LocalCopy,
    request: impl Fn() -> F,
    seed: u64,
) -> Result<(), Halt> {
    let note = Note { report: VolumeReport::new(volume, copy).await?, refusal: None };
    let Some(own) = note.report.copy.clone() else { return Ok(()) };
    let (name, timing) = (LeaseName::Broker(broker), Timing::new(DEFAULT_LEASE_DURATION));
    let holder = Holder { store, name, identity: broker_writer(broker), timing };
    let store = &*holder.store;
    let (mut note, mut others, mut seeds) = (note, Others::default(), fastrand::Rng::with_seed(seed));
    let (mut held, mut earlier, mut announced) = (None, None, None::<(_, Instant)>);
    loop {
        let round = async {
            // In this order: a report is of a head that had landed, so a head read after it must hold it.
            others.observe(broker, Patience::HEAD.call(store, store.list_broker_leases()).await?);
            let found = Found::read(store, earlier.as_ref()).await?;
            let found = &*earlier.insert(found);
            found.check_cluster(own.cluster_id)?;
            let mut reports = others.current();
            reports.insert(broker, note.report.clone());
            let ours = copies(&reports).filter(|(_, copy)| copy.cluster_id == own.cluster_id);
            let lost: Vec<_> = ours.filter(|(id, copy)| !found.accepts(*id, copy)).collect();
            let Some((witness, newest)) = lost.iter().max_by_key(|(_, copy)| copy.sequence) else { return Ok(true) };

            let why = match &found.whole {
                Err(Halt::NoCluster) => Halt::HeadMissing { cluster: own.cluster_id },
                Err(halt) => halt.clone(),
                Ok(head) => Halt::Behind { head: head.sequence(), seen: newest.sequence },
            };
            // Only the newest counts: a volume that has been away may still show the token of an earlier loss.
            let token = token_of_loss(found, others.all_copies().chain([(broker, &own)]));
            let why = format!("{why}; this broker serves nothing until the head is restored");
            let news = (why.clone(), token.clone());
            if announced.as_ref().is_none_or(|(said, when)| *said != news || when.elapsed() >= REMINDER_INTERVAL) {
                tracing::error!(witness, token, "{why}");
                announced = Some((news, Instant::now()));
            }
            holder.seize(&mut held, note.encode()).await?;
            let refusal = match request().await?.map(|text| text.parse::<Request>()) {
                Some(Err(fault)) => Some(fault),
                Some(Ok(Request { token: asked, waived }))
                    if Some(&asked) == token.as_ref() && others.are_settled() =>
                {
                    let outcome = match newest_copy(&reports, &waived) {
                        Ok(newest) if newest != broker => Ok(None),
                        Ok(_) => restore_head(store, copy, &reports, &waived, seeds.u64(..)).await.map(Some),
                        Err(refusal) => Err(refusal),
                    };
                    if let Ok(Some(restored)) = &outcome {
                        tracing::warn!(?restored, ?waived, "restored the metadata head from this broker's copy");
                    }
                    outcome.err().filter(|error| !matches!(error, RestoreError::NothingLost(_))).map(|e| e.to_string())
                }
                _ => None,
            };
            if let Some(refusal) = refusal.as_ref().filter(|_| refusal != note.refusal) {
                tracing::error!("the head is not restored: {refusal}");
            }
            note.refusal = refusal;
            Ok(false)
        };
        match round.await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(ReadError::Halted(halt)) => return Err(halt),
            // The others could not renew either.
            Err(ReadError::Store(_)) => others = Others::default(),
        }
        sleep(ROUND).await;
    }
}

/// The other brokers' reports. One counts only while it is renewed: a broker that has gone may have run on since.
#[derive(Default)]
struct Others(BTreeMap<BrokerId, Sighting>);

struct Sighting {
    report: VolumeReport,
    renewals: u64,
    since: Instant,
    was_renewed: bool,
}

impl Others {
    fn observe(&mut self, me: BrokerId, leases: BTreeMap<BrokerId, Lease>) {
        let earlier = std::mem::take(&mut self.0);
        for (id, lease) in leases.into_iter().filter(|(id, _)| *id != me) {
            let Some(Note { report, .. }) = Note::of(&lease) else { continue };
            let (since, was_renewed) = match earlier.get(&id) {
                Some(before) if before.renewals == lease.renewals => (before.since, before.was_renewed),
                before => (Instant::now(), before.is_some()),
            };
            self.0.insert(id, Sighting { report, renewals: lease.renewals, since, was_renewed });
        }
    }

    /// Renewed or not, as [`find_loss`] sees them.
    fn all_copies(&self) -> impl Iterator<Item = (BrokerId, &Position)> {
        self.0.iter().filter_map(|(id, sighting)| Some((*id, sighting.report.copy.as_ref()?)))
    }

    fn recent(&self) -> impl Iterator<Item = (&BrokerId, &Sighting)> {
        self.0.iter().filter(|(_, sighting)| sighting.since.elapsed() < DEFAULT_LEASE_DURATION)
    }

    /// The reports that are renewed, or may yet turn out to be.
    fn current(&self) -> Reports {
        self.recent().map(|(id, sighting)| (*id, sighting.report.clone())).collect()
    }

    /// Whether all of [`Self::current`] are known to be renewed.
    fn are_settled(&self) -> bool {
        self.recent().all(|(_, sighting)| sighting.was_renewed)
    }
}
