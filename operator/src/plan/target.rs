//! Chooses the settings to run with: the whole spec, or else the last spec that was applied whole.

use taffrail_metadata::{Image, proposals};

use super::{Finding, Obstacle, Step, storage};
use crate::applied::{Applied, Phase, Settings};
use crate::names::APPLIED_ANNOTATION;
use crate::observe::{Head, Observed};
use crate::validate;

pub(super) struct Target {
    pub applied: Option<Applied>,
    pub obstacle: Option<Obstacle>,
    /// Asks for larger volumes. Until Kubernetes has agreed, the rest of the spec waits.
    pub growth: Vec<Step>,
}

pub(super) fn choose(observed: &Observed, default_image: &str) -> Target {
    let refuse = |applied, finding| Target { applied, obstacle: Some(Obstacle::Blocked(finding)), growth: Vec::new() };
    let current = match current(observed) {
        Ok(current) => current,
        Err(fault) => return refuse(None, fault),
    };
    // Removing the annotation asks for nothing.
    let restart = observed.restart.clone().or_else(|| current.as_ref()?.settings.restart.clone());
    let wanted = match validate::settings(&observed.spec, restart, default_image) {
        Ok(wanted) => wanted,
        Err(fault) => return refuse(current, Finding::new("InvalidSpec", fault)),
    };
    let growth = storage::grow(observed, &wanted);
    match accept(observed, current.as_ref(), wanted) {
        Err(Obstacle::Blocked(finding)) => refuse(current, finding),
        next if observed.is_paused() && next.as_ref().ok() != current.as_ref() => {
            refuse(current, Finding::new("Paused", "The spec is not applied while spec.paused is true"))
        }
        Ok(next) => Target { applied: Some(next), obstacle: None, growth },
        Err(waiting) => Target { applied: current, obstacle: Some(waiting), growth },
    }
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
    let started = current.filter(|current| current.phase == Phase::Started);
    match (&observed.head, started) {
        (Head::Present(image), Some(_)) => check_topics_fit(image, &wanted)?,
        (Head::Present(image), None) => check_brokers_kept(image, &wanted)?,
        (Head::Unreadable(fault), None) => return Err(Obstacle::Blocked(Finding::new("MetadataUnreadable", fault))),
        _ => {}
    }
    if current.is_none_or(|current| current.settings.storage != wanted.storage) {
        storage::check_fit(observed, &wanted)?;
    }
    Ok(match current {
        Some(current) => current.changed_to(wanted),
        None => Applied::new(wanted),
    })
}

fn check_topics_fit(image: &Image, wanted: &Settings) -> Result<(), Obstacle> {
    proposals::check_topics_fit(image, wanted.replicas).map_err(|refusal| {
        let message = format!(
            "spec.replicas is {}, but {refusal}. Lower their replication factor or delete them, or raise spec.replicas",
            wanted.replicas
        );
        Obstacle::Blocked(Finding::new("TooFewReplicas", message))
    })
}

/// The metadata outlives a KafkaCluster, and the brokers that it knows may hold the only copy of something.
fn check_brokers_kept(image: &Image, wanted: &Settings) -> Result<(), Obstacle> {
    let assigned = image.partitions().flat_map(|(_, partition)| partition.replicas.iter());
    let needed = image.brokers.keys().chain(assigned).max().map_or(0, |id| id.unsigned_abs() + 1);
    if wanted.replicas >= needed {
        return Ok(());
    }
    let message = format!(
        "spec.replicas is {}, but the kept data of cluster {} is on {needed} brokers: set it to at least {needed}, \
         and scale in once the cluster runs",
        wanted.replicas,
        image.cluster_id_text(),
    );
    Err(Obstacle::Blocked(Finding::new("TooFewReplicas", message)))
}
