//! Chooses the settings to run with: the whole spec, or else the last spec that was applied whole.

use super::{Finding, Obstacle};
use crate::applied::{Applied, Phase, Settings};
use crate::crd::Storage;
use crate::names::APPLIED_ANNOTATION;
use crate::observe::{Head, Observed};
use crate::validate;

/// A value in a message is cut here, so that one long field cannot hide the names of the others.
const MAX_QUOTED_CHARS: usize = 120;

pub(super) struct Target {
    pub applied: Option<Applied>,
    pub obstacle: Option<Obstacle>,
    /// The operator's default image, if the spec leaves the choice to it and the cluster runs another.
    pub unused_default_image: Option<String>,
}

pub(super) fn choose(observed: &Observed, default_image: &str) -> Target {
    let current = match current(observed) {
        Ok(current) => current,
        Err(fault) => {
            return Target { applied: None, obstacle: Some(Obstacle::Blocked(fault)), unused_default_image: None };
        }
    };
    // A new default must not stand in the way of every later edit, so a started cluster keeps its image.
    let started = current.as_ref().filter(|current| current.phase == Phase::Started);
    let image_if_unset = started.map_or(default_image, |started| &started.settings.image);
    let unused_default_image =
        (observed.spec["image"].is_null() && image_if_unset != default_image).then(|| default_image.to_owned());

    let next = validate::settings(&observed.spec, image_if_unset)
        .map_err(|fault| Obstacle::Blocked(Finding::new("InvalidSpec", fault)))
        .and_then(|wanted| accept(observed, current.as_ref(), wanted));
    let (applied, obstacle) = match next {
        Ok(next) if observed.is_paused() && current.as_ref() != Some(&next) => {
            let finding = Finding::new("Paused", "The spec is not applied while spec.paused is true");
            (current, Some(Obstacle::Blocked(finding)))
        }
        Ok(next) => (Some(next), None),
        Err(obstacle) => (current, Some(obstacle)),
    };
    Target { applied, obstacle, unused_default_image }
}

fn current(observed: &Observed) -> Result<Option<Applied>, Finding> {
    // The ConfigMap is written first, so while a cluster is new its copy may be of a StatefulSet that was refused.
    let spare = observed.config_map_record.clone().and_then(Result::ok).filter(|copy| copy.phase == Phase::Started);
    let mut current = match (observed.stateful_set_record.clone(), spare) {
        (Some(Ok(record)), _) => Some(record),
        (Some(Err(fault)), None) => {
            let message = format!(
                "Nothing is changed, because the annotation {APPLIED_ANNOTATION} of StatefulSet {} cannot be read: \
                 {fault}",
                observed.cluster.name
            );
            return Err(Finding::new("RecordUnreadable", message));
        }
        (_, spare) => spare,
    };
    if let Some(current) = current.as_mut().filter(|_| observed.pods.values().any(|pod| pod.ready)) {
        current.phase = Phase::Started;
    }
    Ok(current)
}

fn accept(observed: &Observed, current: Option<&Applied>, wanted: Settings) -> Result<Applied, Obstacle> {
    if let Some(current) = current {
        let changes = current.settings.changes_needing_new_pods(&wanted);
        if changes.is_empty() {
            let mut next = current.clone();
            next.settings.cluster_config = wanted.cluster_config;
            return Ok(next);
        }
        if current.phase == Phase::Started {
            let fields: Vec<_> = changes
                .iter()
                .map(|change| {
                    format!("{} (running with {})", change.field, crate::clip(&change.applied, MAX_QUOTED_CHARS))
                })
                .collect();
            let message = format!(
                "A running cluster cannot change {}. No part of the spec is applied until that is changed back. \
                 To change it with downtime, delete the KafkaCluster and apply it again: its data is kept",
                fields.join(", ")
            );
            return Err(Obstacle::Blocked(Finding::new("ChangeNotApplied", message)));
        }
    }
    check_brokers_kept(observed, &wanted)?;
    check_volumes_fit(observed, &wanted)?;
    Ok(Applied::new(wanted))
}

/// The metadata outlives a KafkaCluster, and the brokers that it knows may hold the only copy of something.
fn check_brokers_kept(observed: &Observed, wanted: &Settings) -> Result<(), Obstacle> {
    match &observed.head {
        Head::Unreadable(fault) => Err(Obstacle::Blocked(Finding::new("MetadataUnreadable", fault))),
        Head::Present(image) if wanted.replicas < image.brokers_needed => {
            let message = format!(
                "spec.replicas is {}, but the kept data of cluster {} is on {needed} brokers: \
                 set it to at least {needed}",
                wanted.replicas,
                image.cluster_id,
                needed = image.brokers_needed,
            );
            Err(Obstacle::Blocked(Finding::new("TooFewReplicas", message)))
        }
        _ => Ok(()),
    }
}

/// A StatefulSet uses a claim that exists whatever its template says.
fn check_volumes_fit(observed: &Observed, wanted: &Settings) -> Result<(), Obstacle> {
    for (id, claim) in observed.claims.range(..wanted.replicas).filter(|(_, claim)| claim.bound) {
        let Storage { size, class_name } = &claim.storage;
        let name = observed.cluster.claim(*id);
        let message = match &wanted.storage.class_name {
            Some(class) if class_name.as_ref() != Some(class) => format!(
                "spec.storage.className is {class}, but the kept claim {name} has class {}: use that class",
                class_name.as_deref().unwrap_or("\"\"")
            ),
            _ if wanted.storage.size > *size => format!(
                "spec.storage.size is {}, but the kept claim {name} has {size}: use that size, or expand the claim",
                wanted.storage.size
            ),
            _ => continue,
        };
        return Err(Obstacle::Blocked(Finding::new("StorageMismatch", message)));
    }
    Ok(())
}
