//! The writes that lead from what exists to the chosen settings.

use std::collections::BTreeMap;

use super::{Finding, Obstacle, Step};
use crate::applied::{Applied, Phase};
use crate::build;
use crate::kind::Kind;
use crate::names::properties_key;
use crate::observe::{BrokerPod, Head, Observed, Origin};

pub(super) fn toward(observed: &Observed, applied: &Applied) -> (Vec<Step>, Option<Obstacle>) {
    if let Some(obstacle) = in_the_way(observed, applied) {
        return (Vec::new(), Some(obstacle));
    }
    let clearing = clear_for_other_storage(observed, applied);
    if !clearing.is_empty() {
        let finding = Finding::new("Recreating", "Removing what was made for the earlier spec.storage");
        return (clearing, Some(Obstacle::Waiting(finding)));
    }

    let mut steps = Vec::new();
    if observed.find(Kind::Secret, &observed.cluster.peer_secret()).is_none() {
        steps.push(Step::CreatePeerSecret);
    }
    let manifests = build::manifests(&observed.cluster, applied, files_in_use(observed));
    steps.extend(manifests.into_iter().filter_map(|manifest| {
        // A Lease is the brokers' from the moment that it exists, and it changes with every renewal.
        let settled = manifest.kind == Kind::Lease
            && observed.find(Kind::Lease, &manifest.name).is_some_and(|lease| lease.has_owner);
        (!settled).then_some(Step::Apply(manifest))
    }));
    steps.extend(declare(observed, applied));
    steps.extend(replace_idle_pods(observed, applied));
    steps.extend(prune(observed, applied));
    (steps, None)
}

fn in_the_way(observed: &Observed, applied: &Applied) -> Option<Obstacle> {
    let wanted = observed.cluster.objects(applied.settings.replicas);
    let existing = || wanted.iter().filter_map(|(kind, name)| Some((*kind, name, observed.find(*kind, name)?)));

    let foreign: Vec<_> = existing()
        .filter(|(.., found)| found.origin == Origin::Foreign)
        .map(|(kind, name, _)| format!("{kind} {name}"))
        .collect();
    if !foreign.is_empty() {
        let message = format!(
            "The operator did not create {}, and will not take it over: delete it, or rename the KafkaCluster",
            foreign.join(", ")
        );
        return Some(Obstacle::Blocked(Finding::new("NameTaken", message)));
    }

    // While the StatefulSet exists, it sees to its own pods and claims.
    let has_stateful_set = observed.find(Kind::StatefulSet, &observed.cluster.name).is_some();
    let (kind, name, _) = existing()
        .filter(|(kind, ..)| !(has_stateful_set && matches!(kind, Kind::Pod | Kind::PersistentVolumeClaim)))
        .find(|(.., found)| found.origin == Origin::Leftover || found.terminating)?;
    Some(Obstacle::Waiting(Finding::new("Recreating", format!("Waiting for the earlier {kind} {name} to go"))))
}

/// A StatefulSet's claim template cannot change, nor can a claim. For a cluster that never started, the first is
/// made again, and so is a claim that never got a volume. A claim that has one is never deleted.
fn clear_for_other_storage(observed: &Observed, applied: &Applied) -> Vec<Step> {
    let (cluster, wanted) = (&observed.cluster, &applied.settings.storage);
    let delete = |kind, name| Step::Delete { kind, name, why: "spec.storage changed before it was used".to_owned() };
    match &observed.stateful_set_record {
        _ if applied.phase == Phase::Started => Vec::new(),
        Some(Ok(record)) if record.settings.storage != *wanted => vec![delete(Kind::StatefulSet, cluster.name.clone())],
        None if observed.head == Head::Absent => {
            // With no class wanted, the one on the claim is either the default or the mistake: a new claim tells.
            let stale = observed.claims.range(..applied.settings.replicas);
            let stale = stale.filter(|(_, claim)| !claim.bound && claim.storage != *wanted);
            stale.map(|(id, _)| delete(Kind::PersistentVolumeClaim, cluster.claim(*id))).collect()
        }
        // Beside existing metadata, an unbound claim may be a restore under way.
        _ => Vec::new(),
    }
}

fn files_in_use(observed: &Observed) -> BTreeMap<String, String> {
    let template = observed.stateful_set_record.iter().flatten().map(|record| &record.revision);
    let revisions = observed.pods.values().map(|pod| &pod.revision).chain(template);
    let file = |key: String| Some((key.clone(), observed.config_files.get(&key)?.clone()));
    revisions.filter_map(|revision| file(properties_key(revision))).collect()
}

fn declare(observed: &Observed, applied: &Applied) -> Option<Step> {
    let (Head::Present(image), None) = (&observed.head, &observed.loss) else { return None };
    let (brokers, settings) = (applied.settings.replicas, &applied.settings.cluster_config);
    (image.declared_brokers != Some(brokers) || image.declared_settings != *settings)
        .then(|| Step::Declare { brokers, settings: settings.clone() })
}

fn replace_idle_pods(observed: &Observed, applied: &Applied) -> Vec<Step> {
    let pods = observed.pods.range(..applied.settings.replicas).filter_map(|(id, pod)| {
        let name = observed.cluster.pod(*id);
        let stopping = observed.find(Kind::Pod, &name)?.terminating;
        let why = "its settings are outdated, and it serves nothing".to_owned();
        (pod.revision != applied.revision && !stopping && serves_nothing(observed, applied.phase, *id, pod))
            .then_some(Step::Delete { kind: Kind::Pod, name, why })
    });
    pods.collect()
}

/// Whether a pod may be replaced without passing the gate (rule 23).
fn serves_nothing(observed: &Observed, phase: Phase, id: u32, pod: &BrokerPod) -> bool {
    !pod.ready
        && match &observed.head {
            Head::Unreadable(_) => false,
            Head::Absent => phase == Phase::New,
            // The last broker of a deleted KafkaCluster has nobody left to fence it.
            Head::Present(image) => phase == Phase::New || !image.unfenced.contains(&id),
        }
}

/// The Services and Leases of brokers that a cluster lost before it ever started.
fn prune(observed: &Observed, applied: &Applied) -> Vec<Step> {
    let cluster = &observed.cluster;
    let wanted = cluster.objects(applied.settings.replicas);
    // Going by name spares a user's own object to which our labels were copied.
    let surplus = cluster.objects(crate::crd::MAX_REPLICAS).into_iter().filter(|(kind, name)| {
        matches!(kind, Kind::Service | Kind::Lease)
            && observed.find(*kind, name).is_some_and(|found| found.origin == Origin::Ours && !found.terminating)
            && !wanted.contains(&(*kind, name.clone()))
    });
    surplus.map(|(kind, name)| Step::Delete { kind, name, why: "its broker is not in the spec".to_owned() }).collect()
}
