//! How a cluster stands, in the words that its conditions will carry.

use k8s_openapi::jiff::Timestamp;
use taffrail_store::kubernetes::RESTORE_ANNOTATION;

use super::target::Target;
use super::{Finding, Obstacle};
use crate::applied::{Applied, Phase};
use crate::kind::Kind;
use crate::observe::{Head, Observed};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Why the cluster does not run as the spec says. `None` means Ready.
    pub not_ready: Option<Finding>,
    /// What is under way, and needs nobody's help.
    pub progressing: Option<Finding>,
    /// What is wrong with the brokers or their partitions.
    pub degraded: Option<Finding>,
    /// Worth knowing, and no fault.
    pub notice: Option<Finding>,
    /// How many pods run with what the spec says.
    pub updated_replicas: usize,
}

pub(super) fn assess(observed: &Observed, target: &Target) -> Report {
    let mut report = target.applied.as_ref().map(|applied| assess_brokers(observed, applied)).unwrap_or_default();
    match target.obstacle.clone() {
        Some(Obstacle::Blocked(finding)) => {
            report = Report { not_ready: Some(finding), degraded: report.degraded, ..Report::default() };
        }
        Some(Obstacle::Waiting(finding)) => {
            report.not_ready = Some(finding.clone());
            report.progressing = Some(finding);
        }
        None => {}
    }
    // Nothing else matters until it is mended.
    if let Some(lost) = lost_head(observed) {
        (report.not_ready, report.progressing, report.degraded) = (Some(lost.clone()), None, Some(lost));
    }
    report.notice = target.unused_default_image.as_ref().map(|default| {
        let message =
            format!("spec.image is unset, and the brokers keep their image although the default is now {default}");
        Finding::new("DefaultImageChanged", message)
    });
    report
}

fn assess_brokers(observed: &Observed, applied: &Applied) -> Report {
    let wanted = applied.settings.replicas;
    let pods = || observed.pods.range(..wanted);
    let names = |ids: Vec<u32>| {
        let names: Vec<_> = ids.into_iter().map(|id| observed.cluster.pod(id)).collect();
        (!names.is_empty()).then(|| names.join(", "))
    };
    let is_up = |id: &u32| {
        let registered = matches!(&observed.head, Head::Present(image) if image.unfenced.contains(id));
        registered && observed.pods.get(id).is_some_and(|pod| pod.ready)
    };
    let down = names((0..wanted).filter(|id| !is_up(id)).collect());
    let outdated = names(pods().filter(|(_, pod)| pod.revision != applied.revision).map(|(id, _)| *id).collect());
    let outdated = outdated.map(|pods| {
        Finding::new("PodsOutdated", format!("{pods} started with earlier settings: delete these pods, one at a time"))
    });

    let stuck = metadata_fault(observed, applied.phase)
        .or_else(|| pod_trouble(observed, applied))
        .or_else(|| names(older_than_peer_secret(observed)).map(replaced_secret));
    // The first pod's being ready does not make it a fault that the others are not.
    let mut earlier = observed.status.iter().flat_map(|status| &status.conditions);
    let starting =
        down.is_some() && (applied.phase == Phase::New || earlier.any(|earlier| earlier.reason == "Starting"));
    let reason = if starting { "Starting" } else { "BrokersDown" };
    let waiting = down.map(|pods| Finding::new(reason, format!("Waiting for {pods} to serve")));
    let (unwritable, under_replicated) = partition_faults(&observed.head);
    let progressing = waiting.clone().filter(|_| stuck.is_none());
    let faults = [unwritable.clone(), waiting.clone(), under_replicated].into_iter().flatten().next();
    Report {
        not_ready: stuck.clone().or(waiting).or(unwritable).or(outdated),
        progressing,
        degraded: stuck.or(faults.filter(|_| !starting)),
        notice: None,
        updated_replicas: pods().filter(|(_, pod)| pod.revision == applied.revision).count(),
    }
}

fn lost_head(observed: &Observed) -> Option<Finding> {
    let (loss, cluster) = (observed.loss.as_ref()?, &observed.cluster);
    let (reason, state) = match observed.head {
        Head::Absent => ("MetadataMissing", "is gone"),
        Head::Unreadable(_) => ("MetadataUnreadable", "is damaged"),
        Head::Present(_) => ("MetadataRolledBack", "lacks changes that the brokers have seen"),
    };
    let refusal = loss.refusal.as_ref().map_or_else(String::new, |why| format!("The restore is refused: {why}. "));
    let message = format!(
        "The metadata head is lost: the KafkaMetadata {state}. Brokers {:?} serve nothing, keep their data, and offer \
         their copies. {refusal}To restore it, adding ,waive=ID for each volume to do without: \
         kubectl -n {} annotate --overwrite taffc {} {RESTORE_ANNOTATION}={}",
        loss.halted, cluster.namespace, cluster.name, loss.token
    );
    Some(Finding::new(reason, message))
}

fn metadata_fault(observed: &Observed, phase: Phase) -> Option<Finding> {
    match &observed.head {
        Head::Unreadable(fault) => Some(Finding::new("MetadataUnreadable", fault)),
        Head::Absent if phase == Phase::Started => Some(Finding::new(
            "MetadataMissing",
            "The cluster's KafkaMetadata is gone. The brokers stop serving, and keep their data. \
             The step that restores it appears here once they have reported their copies",
        )),
        _ => None,
    }
}

fn pod_trouble(observed: &Observed, applied: &Applied) -> Option<Finding> {
    // An outdated pod's trouble is about to be replaced with it.
    let mut current = observed.pods.iter().filter(|(_, pod)| pod.revision == applied.revision);
    let troubled = current.find_map(|(id, pod)| {
        let trouble = pod.trouble.as_ref()?;
        Some(Finding::new(trouble.reason, format!("Pod {} {}", observed.cluster.pod(*id), trouble.message)))
    });
    troubled.or_else(|| Some(Finding::new("PodRefused", observed.pod_refusal.as_ref()?)))
}

fn older_than_peer_secret(observed: &Observed) -> Vec<u32> {
    let cluster = &observed.cluster;
    // One that is missing is about to be made.
    let made = observed.find(Kind::Secret, &cluster.peer_secret()).map_or(Timestamp::MAX, |secret| secret.created);
    let older = |id: &u32| observed.find(Kind::Pod, &cluster.pod(*id)).is_some_and(|pod| pod.created < made);
    observed.pods.keys().copied().filter(older).collect()
}

fn replaced_secret(pods: String) -> Finding {
    let message =
        format!("The peer Secret was made anew, and newer pods cannot replicate with {pods}: delete these pods");
    Finding::new("PeerSecretReplaced", message)
}

/// The worst fault that refuses writes, and the one that does not.
fn partition_faults(head: &Head) -> (Option<Finding>, Option<Finding>) {
    let Head::Present(image) = head else { return (None, None) };
    let fault =
        |count: usize, reason, state| (count > 0).then(|| Finding::new(reason, format!("Partitions {state}: {count}")));
    (
        fault(image.health.offline, "PartitionsOffline", "with no leader")
            .or_else(|| fault(image.health.under_min_isr, "UnderMinISR", "that refuse acks=all")),
        fault(image.health.under_replicated, "UnderReplicated", "with a replica out of sync"),
    )
}
