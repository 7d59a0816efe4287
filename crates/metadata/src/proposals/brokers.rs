//! A broker process's life: registering, being fenced, stopping.

use uuid::Uuid;

use super::Proposed;
use crate::{
    Broker, BrokerEpoch, BrokerId, BrokerState, Deletion, Harm, Image, PartitionId, Reason, Record, Refusal,
    Registration, Trust,
};

/// How many producer ids a broker takes with one swap.
pub const PRODUCER_ID_BLOCK: i64 = 10_000;

/// One broker process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Actor {
    pub id: BrokerId,
    pub epoch: BrokerEpoch,
}

impl Actor {
    /// Its entry, unless another process has registered under its id since.
    pub fn find(self, image: &Image) -> Option<&Broker> {
        image.brokers.get(&self.id).filter(|broker| broker.epoch == self.epoch)
    }

    pub fn is_active(self, image: &Image) -> bool {
        self.find(image).is_some_and(|broker| broker.state == BrokerState::Active)
    }

    pub(super) fn current(self, image: &Image) -> Result<&Broker, Refusal> {
        self.find(image).ok_or_else(|| Reason::Stale.because(format!("broker {} has registered again", self.id)))
    }

    pub(super) fn check_active(self, image: &Image) -> Result<(), Refusal> {
        match self.current(image)?.state {
            BrokerState::Active => Ok(()),
            state => Err(Reason::Stale.because(format!("broker {} is {state:?}", self.id))),
        }
    }
}

/// What a volume says of the processes that used it.
#[derive(Clone, Debug, Default)]
pub struct VolumeEvidence {
    /// The latest processes that set out to register from it.
    pub incarnations: Vec<Uuid>,
    /// Set if a process shut down cleanly and recovery cut nothing.
    pub shutdown_token: Option<Uuid>,
    /// The logs that could not be opened.
    pub unusable: Vec<PartitionId>,
}

pub fn register(image: &Image, broker: BrokerId, registration: &Registration, evidence: &VolumeEvidence) -> Proposed {
    if registration.max_format_level < image.format_level {
        let message = format!("the cluster is at format level {}, which this version predates", image.format_level);
        return Err(Reason::InvalidRequest.because(message));
    }
    let trust = match image.brokers.get(&broker).map(|previous| &previous.registration) {
        Some(previous) if previous.volume == registration.volume => {
            if previous.claim != registration.claim || !evidence.incarnations.contains(&previous.incarnation) {
                Trust::Restored
            } else if evidence.shutdown_token == Some(previous.incarnation) {
                Trust::Vouches
            } else {
                Trust::Crashed
            }
        }
        _ => Trust::Blank,
    };
    // In the same swap, or a replica that still serves could be given up for one of these.
    let is_spared = |id: &&PartitionId| {
        image
            .partition(**id)
            .is_some_and(|p| p.replicas.contains(&broker) && p.can_spare(broker, Harm::Unusable, image))
    };
    let disowned = evidence.unusable.iter().filter(is_spared).map(|&partition| Record::Disown { partition, broker });
    Ok([Record::Register { broker, registration: Box::new(registration.clone()), trust }]
        .into_iter()
        .chain(disowned)
        .collect())
}

/// Fences a process whose Lease ran out. `false_fences` is its count as of the Lease's last renewal: if it has
/// unfenced itself since, the observation is out of date.
pub fn fence_expired(image: &Image, target: Actor, false_fences: u32) -> Proposed {
    let due = |broker: &Broker| broker.state != BrokerState::Fenced && broker.false_fences == false_fences;
    Ok(target.find(image).is_some_and(due).then_some(Record::Fence { broker: target.id }).into_iter().collect())
}

/// Fences a process whose peer port refuses connections (rule 10).
pub fn fence_refused(image: &Image, witness: Actor, target: Actor) -> Proposed {
    if witness.current(image)?.state == BrokerState::Fenced {
        return Err(Reason::Stale.because("a fenced broker cannot fence another"));
    }
    fence_expired(image, target, 0)
}

pub fn unfence(image: &Image, actor: Actor) -> Proposed {
    let fenced = actor.current(image)?.state == BrokerState::Fenced;
    Ok(fenced.then_some(Record::Unfence { broker: actor.id }).into_iter().collect())
}

/// The first step of a shutdown: hands over every partition that somebody else can take.
pub fn stop(image: &Image, actor: Actor) -> Proposed {
    let active = actor.current(image)?.state == BrokerState::Active;
    Ok(active.then_some(Record::Stop { broker: actor.id }).into_iter().collect())
}

/// The last step of a shutdown.
pub fn resign(image: &Image, actor: Actor) -> Proposed {
    fence_expired(image, actor, actor.current(image)?.false_fences)
}

pub fn confirm_deletions(image: &Image, actor: Actor, done: &[Deletion]) -> Proposed {
    actor.current(image)?;
    let pending = |deletion: &&Deletion| image.deletions.get(&actor.id).is_some_and(|all| all.contains(deletion));
    let confirm = |deletion: &Deletion| Record::ConfirmDeletion { broker: actor.id, deletion: *deletion };
    Ok(done.iter().filter(pending).map(confirm).collect())
}

/// The block starts at the `next_producer_id` of the image that this ran on.
pub fn reserve_producer_ids() -> Proposed {
    Ok(vec![Record::ReserveProducerIds { count: PRODUCER_ID_BLOCK }])
}
