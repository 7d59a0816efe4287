//! Every decision, as a pure function of what was observed.
//!
//! [`target`] chooses the settings to run with, [`steps`] lists the writes of objects that lead there, [`disruption`]
//! and [`layout`] what becomes of brokers and replicas, and [`report`] says how things stand. A plan is safe to abandon
//! after any step: the next one starts from what it finds.

mod certificates;
mod disruption;
mod exposure;
mod layout;
mod report;
mod sites;
mod steps;
mod storage;
mod target;
#[cfg(test)]
mod tests;

pub use certificates::{Renewal, ca_secret};
pub use report::Report;
pub use sites::bootstrap_servers;

use self::disruption::Brokers;
use self::report::Work;
use crate::applied::Applied;
use crate::build::Manifest;
use crate::crd::Quantity;
use crate::head::Proposal;
use crate::kind::Kind;
use crate::observe::Observed;

#[derive(Debug)]
pub struct Plan {
    /// To be sent as dry runs first. If one is refused, plan again with [`Observed::spec_refusal`].
    pub trial: Vec<Manifest>,
    /// In order. A step runs only if all before it succeeded.
    pub steps: Vec<Step>,
    /// The settings in force once the steps are done. `None` until a spec has been accepted.
    pub applied: Option<Applied>,
    pub report: Report,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Makes our fields of an object what the manifest says.
    Apply(Manifest),
    CreatePeerSecret,
    /// Writes those of the listeners' Secrets that differ.
    Certify(Renewal),
    /// Annotates a pod with the resourceVersion of its certificates.
    Remind {
        pod: String,
        version: String,
    },
    /// Deletes the object, unless it has changed since it was observed.
    Delete {
        kind: Kind,
        name: String,
        how: Removal,
        why: String,
    },
    GrowClaim {
        name: String,
        size: Quantity,
    },
    Propose(Proposal),
}

impl Step {
    fn delete(kind: Kind, name: String, why: &str) -> Self {
        Self::Delete { kind, name, how: Removal::Plain, why: why.to_owned() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    Plain,
    /// Of a pod, through the budgets that cover it.
    Evict,
    /// Of a pod, without waiting for its node.
    AtOnce,
    /// Of a StatefulSet, whose pods run on.
    Orphaning,
}

/// A condition's reason, and its message.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub reason: &'static str,
    pub message: String,
}

impl Finding {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// Why the spec is not in force.
#[derive(Clone, Debug, PartialEq)]
enum Obstacle {
    /// It stays until a person acts.
    Blocked(Finding),
    /// It goes by itself.
    Waiting(Finding),
}

pub fn plan(observed: &Observed, default_image: &str) -> Plan {
    let mut target = target::choose(observed, default_image);
    let (mut steps, mut work) = (Vec::new(), Work::default());
    if let Some(applied) = &mut target.applied {
        let obstacle;
        (steps, work, obstacle) = operate(observed, applied);
        if !observed.is_paused() {
            target.obstacle = obstacle.or(target.obstacle);
        }
    }
    // Last, so that a refusal holds up nothing else.
    steps.append(&mut target.growth);
    if observed.is_paused() {
        steps.clear();
        if let Some(Obstacle::Waiting(Finding { message, .. })) = &work.activity {
            let finding = Finding::new("Paused", format!("Nothing goes on while spec.paused is true. {message}"));
            work.activity = Some(Obstacle::Blocked(finding));
        }
    }
    Plan { report: report::assess(observed, &target, work), steps, applied: target.applied, trial: target.trial }
}

/// The obstacle is one that keeps the objects from being written, and so stops all else.
fn operate(observed: &Observed, applied: &mut Applied) -> (Vec<Step>, Work, Option<Obstacle>) {
    let sites = sites::work_out(observed, applied);
    let sound_image = observed.image().filter(|_| observed.loss.is_none());
    let (declaration, image) = sound_image.map(|image| layout::declare(image, applied)).unzip();
    let image = image.filter(|_| !applied.is_hibernated());

    let brokers = Brokers { observed, applied, sites: &sites };
    let decision = brokers.decide(image.as_ref());
    let moves = image.as_ref().map(|image| layout::moves(image, applied, &sites)).unwrap_or_default();
    let is_rolled = brokers.count_updated() == applied.settings.replicas as usize && decision.activity.is_none();
    let raise = image.as_ref().filter(|_| is_rolled).map_or(Ok(None), |image| layout::format_level(image, applied));
    let is_rolling =
        decision.activity.as_ref().is_some_and(|(Obstacle::Blocked(finding) | Obstacle::Waiting(finding))| {
            matches!(finding.reason, "Rolling" | "RollBlocked")
        });
    let activities = [
        decision.activity,
        moves.activity,
        sites.faults.values().next().cloned(),
        raise.as_ref().err().cloned(),
        storage::growth_under_way(observed, applied),
    ];
    let work = Work {
        activity: activities.into_iter().flatten().next(),
        updated_replicas: brokers.count_updated(),
        is_rolled,
        is_rolling,
        partitions_to_move: moves.partitions,
    };

    // The gate is asked once more before the StatefulSet shrinks. It refuses until the new size is declared.
    let (mut steps, mut after) = (Vec::new(), decision.steps);
    let declaration = declaration.flatten();
    if decision.removes_last && declaration.is_none() && !observed.is_paused() {
        applied.leaving -= 1;
        steps.extend(after.extract_if(.., |step| matches!(step, Step::Propose(Proposal::Admit(..)))));
    }
    let (objects, obstacle) = steps::toward(observed, applied, decision.budget, &sites);
    if obstacle.is_some() {
        return (objects, work, obstacle);
    }
    // A removed listener's Services may hold the node ports of a new one.
    let is_external = |step: &Step| matches!(step, Step::Delete { name, .. } if observed.services.contains_key(name));
    let (first, last): (Vec<_>, Vec<_>) = steps::prune(observed, applied).into_iter().partition(is_external);
    steps.extend(first.into_iter().chain(objects).chain(declaration).chain(after).chain(moves.steps));
    steps.extend(raise.ok().flatten().into_iter().chain(last));
    // A pod that is about to go needs none, and certificates that are about to change get theirs in the next pass.
    if !steps.iter().any(|step| matches!(step, Step::Certify(_) | Step::Delete { kind: Kind::Pod, .. })) {
        steps.extend(certificates::reminders(observed, applied));
    }
    (steps, work, None)
}
