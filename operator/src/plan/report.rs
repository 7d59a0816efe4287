//! How a cluster stands, in the words that its conditions will carry.

use k8s_openapi::jiff::Timestamp;
use taffrail_metadata::{BrokerId, Image};
use taffrail_store::kubernetes::RESTORE_ANNOTATION;

use super::target::Target;
use super::{Finding, Obstacle, storage};
use crate::applied::{Applied, Phase};
use crate::kind::Kind;
use crate::observe::{Head, Observed};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Why the cluster does not run as the spec says. `None` means Ready.
    pub not_ready: Option<Finding>,
    /// What is under way, and needs nobody's help.
    pub progressing: Option<Finding>,
    /// What would be under way, and why it is not.
    pub held_up: Option<Finding>,
    /// What is wrong with the brokers or their partitions.
    pub degraded: Option<Finding>,
    /// A roll has begun or is due, also if it is held up.
    pub is_rolling: bool,
    /// The spec, or a step toward it, is held up by more than a pause.
    pub is_blocked: bool,
    /// The spec asks for it, and no pod is left.
    pub hibernated: bool,
    /// Whether the data would outlive its namespace, if that is known, and why.
    pub retention: Option<(Option<bool>, Finding)>,
    /// How many pods run with what the spec says.
    pub updated_replicas: usize,
    /// The restart request that every broker has met.
    pub restarted: Option<String>,
    pub partitions_to_move: usize,
}

/// What the operator is busy with.
#[derive(Default)]
pub(super) struct Work {
    /// The most pressing thing that is under way, or held up.
    pub activity: Option<Obstacle>,
    pub updated_replicas: usize,
    /// No pod is outdated, and none holds the gate.
    pub is_rolled: bool,
    pub is_rolling: bool,
    pub partitions_to_move: usize,
}

pub(super) fn assess(observed: &Observed, target: &Target, work: Work) -> Report {
    let mut report = match &target.applied {
        Some(applied) if applied.is_hibernated() => assess_hibernation(observed),
        Some(applied) => assess_brokers(observed, applied, work),
        None => Report::default(),
    };
    match target.obstacle.clone() {
        Some(Obstacle::Blocked(finding)) => {
            report.is_blocked |= finding.reason != "Paused";
            report = Report { not_ready: Some(finding), progressing: None, updated_replicas: 0, ..report };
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
    report.retention = target.applied.as_ref().map(|applied| storage::retention(observed, applied.brokers()));
    report
}

fn assess_hibernation(observed: &Observed) -> Report {
    if observed.pods.is_empty() {
        let finding = Finding::new("Hibernated", "No broker runs. To wake the cluster, set spec.mode to Running");
        return Report { not_ready: Some(finding), hibernated: true, ..Report::default() };
    }
    let finding = Some(Finding::new("Hibernating", "Waiting for the brokers to stop"));
    Report { not_ready: finding.clone(), progressing: finding, ..Report::default() }
}

fn assess_brokers(observed: &Observed, applied: &Applied, work: Work) -> Report {
    let names = |ids: &[u32]| {
        let names: Vec<_> = ids.iter().map(|id| observed.cluster.pod(*id)).collect();
        (!names.is_empty()).then(|| names.join(", "))
    };
    let image = observed.image();
    let is_active = |id: &u32| image.is_some_and(|image| image.is_active(*id as BrokerId));
    let is_up = |id: &u32| is_active(id) && observed.pods.get(id).is_some_and(|pod| pod.ready);
    let down: Vec<u32> = (0..applied.settings.replicas).filter(|id| !is_up(id)).collect();

    let stuck = metadata_fault(observed, applied.phase)
        .or_else(|| pod_trouble(observed, applied))
        .or_else(|| names(&older_than_peer_secret(observed)).map(replaced_secret));
    // The first pod's being ready does not make it a fault that the others are not.
    let mut earlier = observed.status.iter().flat_map(|status| &status.conditions);
    let was_off = earlier.any(|earlier| ["Starting", "Hibernating", "Hibernated"].contains(&earlier.reason.as_str()));
    let starting = !down.is_empty() && (applied.phase == Phase::New || was_off);
    let reason = if starting { "Starting" } else { "BrokersDown" };
    let goal = if down.iter().all(is_active) { "be in sync and ready" } else { "serve" };
    let waiting = names(&down).map(|pods| Finding::new(reason, format!("Waiting for {pods} to {goal}")));

    // The admitted broker is meant to be away, and so is one that scaling out has yet to start.
    let is_excused = |id: &u32| {
        let id = *id as BrokerId;
        image.is_some_and(|image| image.admitted == Some(id) || !image.balanced_racks.contains_key(&id))
    };
    let (unwritable, under_replicated) = image.map(partition_faults).unwrap_or_default();
    let unplanned = waiting.clone().filter(|_| !down.iter().all(is_excused));
    let under_replicated = under_replicated.filter(|_| image.is_some_and(|image| image.admitted.is_none()));
    let faults = unwritable.clone().or(unplanned).or(under_replicated);

    let held_up = if let Some(Obstacle::Blocked(finding)) = &work.activity { Some(finding.clone()) } else { None };
    let (activity, progressing) = match work.activity {
        Some(Obstacle::Blocked(finding)) => (Some(finding), None),
        Some(Obstacle::Waiting(finding)) if !starting || finding.reason == "AddressPending" => {
            (Some(finding.clone()), Some(finding))
        }
        _ => (None, waiting.clone()),
    };
    Report {
        is_rolling: work.is_rolling,
        is_blocked: held_up.as_ref().is_some_and(|finding| finding.reason != "Paused")
            || (work.is_rolling && stuck.is_some()),
        restarted: applied.settings.restart.clone().filter(|_| work.is_rolled && down.is_empty()),
        not_ready: stuck.clone().or(activity).or(waiting).or(unwritable),
        progressing: progressing.filter(|_| stuck.is_none()),
        degraded: stuck.or(faults.filter(|_| !starting)),
        held_up,
        updated_replicas: work.updated_replicas,
        partitions_to_move: work.partitions_to_move,
        ..Report::default()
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
fn partition_faults(image: &Image) -> (Option<Finding>, Option<Finding>) {
    let health = image.health();
    let fault =
        |count: usize, reason, state| (count > 0).then(|| Finding::new(reason, format!("Partitions {state}: {count}")));
    (
        fault(health.offline, "PartitionsOffline", "with no leader")
            .or_else(|| fault(health.under_min_isr, "UnderMinISR", "that refuse acks=all")),
        fault(health.under_replicated, "UnderReplicated", "with a replica out of sync"),
    )
}
