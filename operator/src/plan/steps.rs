//! The writes that lead from what exists to the chosen settings.

use std::collections::BTreeMap;

use taffrail_metadata::{BrokerId, Site};

use super::sites::Sites;
use super::{Finding, Obstacle, Removal, Step, certificates};
use crate::applied::{Applied, Phase};
use crate::build::{self, Budget, Circumstances};
use crate::crd::MAX_REPLICAS;
use crate::kind::Kind;
use crate::names::properties_key;
use crate::observe::{Head, Observed, Origin};

pub(super) fn toward(
    observed: &Observed,
    applied: &Applied,
    budget: Budget,
    sites: &Sites,
) -> (Vec<Step>, Option<Obstacle>) {
    let cluster = &observed.cluster;
    let budget = (applied.phase == Phase::Started).then_some(budget);
    if let Some(obstacle) = in_the_way(observed, applied) {
        // Running brokers still need their budget to follow the gate, and their certificates.
        let upkeep = budget.filter(|_| observed.budget.is_some()).map(|budget| Step::Apply(budget.manifest(cluster)));
        let is_usable = |name: &String| {
            observed.find(Kind::Secret, name).is_none_or(|found| found.origin == Origin::Ours && !found.terminating)
        };
        let may_renew =
            [cluster.ca_key_secret(), cluster.ca_secret(), cluster.certificates_secret()].iter().all(is_usable);
        let running = observed.stateful_set_record.iter().flatten().find(|_| may_renew);
        let renewal = running.and_then(|running| certificates::renewal(observed, running, sites));
        return (upkeep.into_iter().chain(renewal.map(Step::Certify)).collect(), Some(obstacle));
    }
    let clearing = clear_for_other_storage(observed, applied);
    if !clearing.is_empty() {
        let finding = Finding::new("Recreating", "Removing what was made for the earlier spec.storage");
        return (clearing, Some(Obstacle::Waiting(finding)));
    }

    let mut steps = Vec::new();
    if observed.find(Kind::Secret, &cluster.peer_secret()).is_none() {
        steps.push(Step::CreatePeerSecret);
    }
    let mut files = files_in_use(observed);
    files
        .extend(sites.known.iter().map(|(id, site)| (Site::key(*id as BrokerId), serde_json::json!(site).to_string())));
    let circumstances = Circumstances { brokers: brokers_with_objects(observed, applied), budget, files };
    steps.extend(build::manifests(cluster, applied, circumstances).into_iter().filter_map(|manifest| {
        // A Lease is the brokers' from the moment that it exists, and it changes with every renewal.
        let settled = manifest.kind == Kind::Lease
            && observed.find(Kind::Lease, &manifest.name).is_some_and(|lease| lease.has_owner);
        (!settled).then_some(Step::Apply(manifest))
    }));
    if let Some(renewal) = certificates::renewal(observed, applied, sites) {
        // Only the budget is more pressing. No pod may need a certificate, or be given an address, before it is there.
        let is_budget =
            |step: &Step| matches!(step, Step::Apply(manifest) if manifest.kind == Kind::PodDisruptionBudget);
        steps.insert(steps.iter().position(is_budget).map_or(0, |budget| budget + 1), Step::Certify(renewal));
    }

    // A claim template cannot change. The next StatefulSet is built from the ConfigMap's record, and adopts the pods.
    if matches!(&observed.stateful_set_record, Some(Ok(record)) if record.settings.storage != applied.settings.storage)
    {
        steps.retain(|step| !matches!(step, Step::Apply(manifest) if manifest.kind == Kind::StatefulSet));
        let why = "it is made again for the new spec.storage, and its pods run on".to_owned();
        steps.push(Step::Delete { kind: Kind::StatefulSet, name: cluster.name.clone(), how: Removal::Orphaning, why });
        return (steps, Some(Obstacle::Waiting(Finding::new("GrowingVolumes", "Making the StatefulSet again"))));
    }
    (steps, None)
}

/// A removed broker needs its Lease and its rights to stop cleanly.
fn brokers_with_objects(observed: &Observed, applied: &Applied) -> u32 {
    let last_pod = observed.pods.range(..MAX_REPLICAS).next_back().filter(|_| applied.phase == Phase::Started);
    last_pod.map_or(0, |(id, _)| id + 1).max(applied.brokers())
}

fn in_the_way(observed: &Observed, applied: &Applied) -> Option<Obstacle> {
    let wanted = observed.cluster.objects(applied.brokers(), &applied.settings.listeners);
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
    let delete = |kind, name| Step::delete(kind, name, "spec.storage changed before it was used");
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

/// What was made for brokers and listeners that are gone. Claims stay.
pub(super) fn prune(observed: &Observed, applied: &Applied) -> Vec<Step> {
    let cluster = &observed.cluster;
    let wanted = cluster.objects(brokers_with_objects(observed, applied), &applied.settings.listeners);
    // Going by name spares a user's own object to which our labels were copied.
    let external = observed.services.iter().filter(|(name, service)| {
        let mut brokers = [None].into_iter().chain((0..MAX_REPLICAS).map(Some));
        brokers.any(|broker| cluster.external_service(&service.listener, broker) == **name)
    });
    let ours =
        cluster.objects(MAX_REPLICAS, &[]).into_iter().filter(|(kind, _)| matches!(kind, Kind::Service | Kind::Lease));
    let ours = ours.chain(external.map(|(name, _)| (Kind::Service, name.clone())));
    // It still guards a removed listener, in the pods that have not restarted.
    let policy = observed.is_at(&applied.revision).then(|| (Kind::NetworkPolicy, cluster.network_policy()));
    let surplus = ours.chain(policy).filter(|(kind, name)| {
        observed.find(*kind, name).is_some_and(|found| found.origin == Origin::Ours && !found.terminating)
            && !wanted.contains(&(*kind, name.clone()))
    });
    surplus.map(|(kind, name)| Step::delete(kind, name, "the spec no longer needs it")).collect()
}
