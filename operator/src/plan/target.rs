//! Chooses the settings to run with: the whole spec, or else the last spec that was applied whole.

use taffrail_metadata::{Image, proposals};

use super::{Finding, Obstacle, Step, certificates, exposure, storage};
use crate::applied::{Applied, Phase, Settings};
use crate::build::{self, Manifest};
use crate::crd::Mode;
use crate::kind::Kind;
use crate::names::APPLIED_ANNOTATION;
use crate::observe::{Head, Observed};
use crate::validate;

pub(super) struct Target {
    pub applied: Option<Applied>,
    pub obstacle: Option<Obstacle>,
    /// Asks for larger volumes. Until Kubernetes has agreed, the rest of the spec waits.
    pub growth: Vec<Step>,
    pub trial: Vec<Manifest>,
}

pub(super) fn choose(observed: &Observed, default_image: &str) -> Target {
    let refuse = |applied, finding| Target {
        applied,
        obstacle: Some(Obstacle::Blocked(finding)),
        growth: Vec::new(),
        trial: Vec::new(),
    };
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
    if let Err(finding) = certificates::check(observed, &wanted) {
        return refuse(current, finding);
    }
    if let Some(refusal) = &observed.spec_refusal {
        return refuse(current, Finding::new("ApplyFailed", format!("The spec is not applied: {refusal}")));
    }
    let trial = trial(observed, current.as_ref(), &wanted);
    let growth = storage::grow(observed, &wanted);
    match accept(observed, current.as_ref(), wanted) {
        Err(Obstacle::Blocked(finding)) => refuse(current, finding),
        next if observed.is_paused() && next.as_ref().ok() != current.as_ref() => {
            refuse(current, Finding::new("Paused", "The spec is not applied while spec.paused is true"))
        }
        Ok(next) => Target { applied: Some(next), obstacle: None, growth, trial },
        Err(waiting) => Target { applied: current, obstacle: Some(waiting), growth, trial },
    }
}

/// Only the API server can judge a pod template or a policy, and a running cluster must not get half of a spec.
fn trial(observed: &Observed, current: Option<&Applied>, wanted: &Settings) -> Vec<Manifest> {
    match (current, &observed.stateful_set_record) {
        (Some(current), Some(Ok(record)))
            if current.phase == Phase::Started && current.settings != *wanted && !observed.is_paused() =>
        {
            // The claim template cannot change in place.
            let in_place = Settings { storage: record.settings.storage.clone(), ..wanted.clone() };
            build::for_trial(&observed.cluster, &current.changed_to(in_place))
        }
        _ => Vec::new(),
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
    check_node_ports(observed, &wanted)?;
    started.map_or(Ok(()), |started| exposure::check(observed, started, &wanted))?;
    if wanted.mode == Mode::Hibernated && started.is_some_and(|started| !started.is_hibernated()) {
        let claims = observed.pods.keys().map(|id| observed.cluster.claim(*id));
        let is_going =
            |name: &String| observed.find(Kind::PersistentVolumeClaim, name).is_some_and(|found| found.terminating);
        if let Some(name) = claims.into_iter().find(is_going) {
            let message = format!("spec.mode is Hibernated, but claim {name} was deleted, and would go with its pod");
            return Err(Obstacle::Blocked(Finding::new("ClaimDeleted", message)));
        }
    }
    if current.is_none_or(|current| current.settings.storage != wanted.storage) {
        storage::check_fit(observed, &wanted)?;
    }
    Ok(match current {
        Some(current) => current.changed_to(wanted),
        None => Applied::new(wanted),
    })
}

/// Kubernetes gives a port to one Service at a time, so two that stay cannot trade.
fn check_node_ports(observed: &Observed, wanted: &Settings) -> Result<(), Obstacle> {
    let staying = observed.cluster.objects(wanted.replicas, &wanted.listeners);
    for listener in &wanted.listeners {
        let brokers = listener.brokers.iter().map(|broker| (Some(broker.id), broker.node_port));
        for (broker, port) in brokers.chain(listener.bootstrap.iter().map(|bootstrap| (None, bootstrap.node_port))) {
            let (Some(port), own) = (port, observed.cluster.external_service(&listener.name, broker)) else { continue };
            let holder =
                observed.services.iter().find(|(name, service)| service.node_port == Some(port) && **name != own);
            if let Some((holder, _)) = holder.filter(|(name, _)| staying.contains(&(Kind::Service, (*name).clone()))) {
                let message = format!(
                    "spec.listeners[{}]: Service {holder} has nodePort {port}: first give that one a free port",
                    listener.name
                );
                return Err(Obstacle::Blocked(Finding::new("InvalidSpec", message)));
            }
        }
    }
    Ok(())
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
