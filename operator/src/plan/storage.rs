//! The volumes: whether they fit a spec, growing them, and what would become of them.

use super::{Finding, Obstacle, Step};
use crate::applied::{Applied, Settings};
use crate::observe::{Claim, Observed};

/// A StatefulSet uses a claim that exists whatever its template says, so the claims come first.
pub(super) fn check_fit(observed: &Observed, wanted: &Settings) -> Result<(), Obstacle> {
    let bound = || observed.claims.range(..wanted.replicas).filter(|(_, claim)| claim.bound);
    if let Some(class) = &wanted.storage.class_name
        && let Some((id, claim)) = bound().find(|(_, claim)| claim.storage.class_name.as_ref() != Some(class))
    {
        let message = format!(
            "spec.storage.className is {class}, but the kept claim {} has class {}: use that class",
            observed.cluster.claim(*id),
            claim.storage.class_name.as_deref().unwrap_or("\"\"")
        );
        return Err(Obstacle::Blocked(Finding::new("StorageMismatch", message)));
    }
    match bound().find(|(_, claim)| claim.storage.size < wanted.storage.size) {
        Some((id, _)) => {
            let message = format!("Asking for {} in claim {}", wanted.storage.size, observed.cluster.claim(*id));
            Err(Obstacle::Waiting(Finding::new("GrowingVolumes", message)))
        }
        None => Ok(()),
    }
}

/// Kubernetes lets a claim change only once it has its volume.
pub(super) fn grow(observed: &Observed, wanted: &Settings) -> Vec<Step> {
    let size = &wanted.storage.size;
    let small = observed
        .claims
        .range(..wanted.replicas)
        .filter(|(_, claim)| claim.capacity.is_some() && claim.storage.size < *size);
    small.map(|(id, _)| Step::GrowClaim { name: observed.cluster.claim(*id), size: size.clone() }).collect()
}

pub(super) fn growth_under_way(observed: &Observed, applied: &Applied) -> Option<Obstacle> {
    let size = &applied.settings.storage.size;
    let (id, claim, capacity) = observed
        .claims
        .range(..applied.settings.replicas)
        .find_map(|(id, claim)| Some((*id, claim, claim.capacity.as_ref().filter(|capacity| *capacity < size)?)))?;
    let note = claim.resize_note.as_ref().map_or_else(String::new, |note| format!(": {note}"));
    let message = format!("Waiting for claim {} to grow from {capacity} to {size}{note}", observed.cluster.claim(id));
    Some(Obstacle::Waiting(Finding::new("GrowingVolumes", message)))
}

/// Whether the data would outlive its namespace. `None` if that is not known.
pub(super) fn retention(observed: &Observed, brokers: u32) -> (Option<bool>, Finding) {
    let claims = observed.claims.range(..brokers);
    let volumes: Vec<&String> = claims.filter_map(|(_, Claim { volume, .. })| volume.as_ref()).collect();
    let policy = |volume: &String| observed.reclaim_policies.get(volume);
    let doomed = volumes.iter().filter(|volume| matches!(policy(volume), Some(Ok(policy)) if policy != "Retain"));
    let doomed: Vec<&str> = doomed.map(|volume| volume.as_str()).collect();
    if !doomed.is_empty() {
        let message = format!(
            "Deleting the namespace or the claims would delete the data. To keep it: \
             kubectl patch pv -p '{{\"spec\":{{\"persistentVolumeReclaimPolicy\":\"Retain\"}}}}' {}",
            doomed.join(" ")
        );
        return (Some(false), Finding::new("ReclaimPolicyDelete", message));
    }
    match volumes.iter().find_map(|volume| policy(volume)?.as_ref().err()) {
        Some(refusal) => (None, Finding::new("VolumesUnreadable", format!("The operator {refusal}"))),
        None if volumes.is_empty() => (None, Finding::new("NoVolumes", "")),
        None => (Some(true), Finding::new("ReclaimPolicyRetain", "")),
    }
}
