//! Which broker to disrupt next, and whether it may be (rules 23 and 24).
//!
//! A disruption takes two passes. The first admits the broker and closes the budget. The second has read the pods
//! after that closed budget, so it knows of every drain that got through, and acts.

use taffrail_metadata::proposals::{self, Disruption};
use taffrail_metadata::{BrokerId, BrokerState, Image};

use super::sites::Sites;
use super::{Finding, Obstacle, Removal, Step};
use crate::applied::{Applied, Phase};
use crate::build::Budget;
use crate::head::Proposal;
use crate::kind::Kind;
use crate::names::REPLACE_ANNOTATION;
use crate::observe::{BrokerPod, Head, Observed};

pub(super) struct Decision {
    pub steps: Vec<Step>,
    pub budget: Budget,
    /// The last of the leaving brokers may go.
    pub removes_last: bool,
    pub activity: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Task {
    Restart,
    Replace(Consent),
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Consent {
    IfNothingIsLost,
    EvenIfDataIsLost,
}

pub(super) struct Brokers<'a> {
    pub observed: &'a Observed,
    pub applied: &'a Applied,
    pub sites: &'a Sites,
}

impl Brokers<'_> {
    /// `image` is `None` while there is none to rely on.
    pub fn decide(&self, image: Option<&Image>) -> Decision {
        let idle: Vec<u32> = self.pods().filter(|(id, pod)| self.serves_nothing(*id, pod)).map(|(id, _)| id).collect();
        // A deleted claim lasts only as long as its pod.
        let is_spare = |id: &u32| match image {
            Some(image) => self.data_at_risk(image, *id, Task::Restart).is_none(),
            None => !self.claim_is_doomed(*id),
        };
        let idle: Vec<u32> = idle.into_iter().filter(is_spare).collect();
        let mut decision = Decision {
            steps: self.replace_idle(&idle),
            // A drain need not wait for a broker that is down anyway. Leaving out more could outlast their being down.
            budget: Budget::Closed { except: idle.first().copied().filter(|_| idle.len() == 1) },
            removes_last: false,
            activity: None,
        };
        let Some(image) = image.filter(|_| self.applied.phase == Phase::Started) else { return decision };
        if let Some(obstacle) = self.replace_lost_volume(image, &mut decision.steps) {
            decision.activity = Some(obstacle);
        }
        let next = self.next_task(image);
        let holder = image.admitted.map(BrokerId::unsigned_abs).filter(|id| *id < self.applied.brokers());
        let activity = match (holder, next) {
            (Some(holder), next) if next.is_none_or(|(id, _)| id != holder) && !self.has_left(image, holder) => {
                Some(self.await_return(image, holder, &mut decision))
            }
            (_, Some((id, task))) => Some(self.disrupt(image, id, task, &mut decision)),
            (_, None) => {
                self.open_budget_if_all_may_go(image, &mut decision);
                // They are on their way out, or serve nothing and are replaced above.
                let outdated =
                    self.pods().any(|(id, pod)| id < self.applied.settings.replicas && self.is_outdated(id, pod));
                outdated.then(|| self.waiting(Task::Restart, "Waiting for the outdated pods to stop".to_owned()))
            }
        };
        decision.activity =
            decision.activity.or(activity).or_else(|| self.bad_request()).or_else(|| self.deleted_claim(image));
        decision
    }

    pub fn is_outdated(&self, id: u32, pod: &BrokerPod) -> bool {
        // Brokers that disagree on their number might never found the cluster.
        let founds_another = self.observed.head == Head::Absent
            && self.applied.phase == Phase::New
            && pod.founders != Some(self.applied.settings.replicas);
        pod.revision != self.applied.revision || founds_another || (pod.ready && self.misstates_site(id, pod))
    }

    fn misstates_site(&self, id: u32, pod: &BrokerPod) -> bool {
        let site = self.sites.known.get(&id).filter(|site| site.complete && Some(&site.node) == pod.node.as_ref());
        let broker = self.observed.image().and_then(|image| image.brokers.get(&(id as BrokerId)));
        let (Some(site), Some(broker)) = (site, broker) else { return false };
        let stated = &broker.registration;
        stated.rack != site.rack
            || site.listeners.iter().any(|(name, wanted)| stated.listeners.get(name) != Some(wanted))
    }

    fn pods(&self) -> impl DoubleEndedIterator<Item = (u32, &BrokerPod)> {
        self.observed.pods.range(..self.applied.brokers()).map(|(id, pod)| (*id, pod))
    }

    fn is_ready(&self, id: u32) -> bool {
        self.observed.pods.get(&id).is_some_and(|pod| pod.ready)
    }

    fn has_left(&self, image: &Image, id: u32) -> bool {
        !image.is_active(id as BrokerId) && proposals::admit(image, id as BrokerId, Disruption::Removal).is_ok()
    }

    /// Whether a pod may be replaced without passing the gate.
    fn serves_nothing(&self, id: u32, pod: &BrokerPod) -> bool {
        let is_new = self.applied.phase == Phase::New;
        !pod.ready
            && match &self.observed.head {
                Head::Unreadable(_) => false,
                Head::Absent => is_new,
                // The last broker of a deleted KafkaCluster has nobody left to fence it.
                Head::Present(image) => is_new || is_fenced(image, id),
            }
    }

    fn replace_idle(&self, idle: &[u32]) -> Vec<Step> {
        let due = self.pods().filter(|(id, pod)| idle.contains(id) && !pod.stopping && self.is_outdated(*id, pod));
        let why = "its settings are outdated, and it serves nothing";
        let due = due.filter(|(id, _)| self.consent(*id).is_none());
        due.map(|(id, _)| Step::delete(Kind::Pod, self.observed.cluster.pod(id), why)).collect()
    }

    fn consent(&self, id: u32) -> Option<Consent> {
        match self.observed.claims.get(&id)?.replace.as_deref()? {
            "true" => Some(Consent::IfNothingIsLost),
            "accept-data-loss" => Some(Consent::EvenIfDataIsLost),
            _ => None,
        }
    }

    fn bad_request(&self) -> Option<Obstacle> {
        let mut claims = self.observed.claims.iter().filter(|(id, _)| self.consent(**id).is_none());
        let (id, value) = claims.find_map(|(id, claim)| Some((*id, claim.replace.as_ref()?)))?;
        let message = format!(
            "The annotation {REPLACE_ANNOTATION} of claim {} is {:?}: set it to true or accept-data-loss, or remove it",
            self.observed.cluster.claim(id),
            crate::clip(value, 40)
        );
        Some(Obstacle::Blocked(Finding::new("ReplaceBlocked", message)))
    }

    /// A fenced broker cannot be disrupted any further, so only its data is in question.
    fn replace_lost_volume(&self, image: &Image, steps: &mut Vec<Step>) -> Option<Obstacle> {
        let lost = (0..self.applied.brokers()).filter(|id| is_fenced(image, *id));
        let mut activity = None;
        for (id, consent) in lost.filter_map(|id| Some((id, self.consent(id)?))) {
            let task = Task::Replace(consent);
            if let Some(refusal) = self.data_at_risk(image, id, task) {
                activity = Some(refusal);
                continue;
            }
            let (name, discard) = (self.observed.cluster.pod(id), self.discard_claim(id));
            // A pod without a node does not hold the claim, and may be the successor already.
            let in_the_way = self.observed.pods.get(&id).is_some_and(|pod| pod.node.is_some() || discard.is_some());
            steps.extend(discard);
            // Its node may never confirm that it has stopped. If it does run on, its epoch is stale (rule 14).
            let why = "its broker is fenced, and its volume is being replaced".to_owned();
            steps.extend(in_the_way.then_some(Step::Delete { kind: Kind::Pod, name, how: Removal::AtOnce, why }));
            activity.get_or_insert(self.waiting(task, format!("Giving broker {id} a blank volume")));
        }
        activity
    }

    /// Somebody has deleted the claim, which cannot be undone, and has not agreed to lose data.
    fn claim_is_doomed(&self, id: u32) -> bool {
        let claim = self.observed.find(Kind::PersistentVolumeClaim, &self.observed.cluster.claim(id));
        claim.is_some_and(|claim| claim.terminating) && self.consent(id) != Some(Consent::EvenIfDataIsLost)
    }

    fn restart_of(&self, id: u32) -> Disruption {
        if self.claim_is_doomed(id) { Disruption::Replacement } else { Disruption::Restart }
    }

    fn deleted_claim(&self, image: &Image) -> Option<Obstacle> {
        let (id, _) = self.pods().find(|(id, pod)| !pod.stopping && self.claim_is_doomed(*id))?;
        let (claim, pod) = (self.observed.cluster.claim(id), self.observed.cluster.pod(id));
        let message = format!(
            "Claim {claim} was deleted, and goes when {pod} next stops. \
             To replace it now, annotate it with {REPLACE_ANNOTATION}=true"
        );
        self.data_at_risk(image, id, Task::Restart).or(Some(Obstacle::Blocked(Finding::new("ClaimDeleted", message))))
    }

    fn data_at_risk(&self, image: &Image, id: u32, task: Task) -> Option<Obstacle> {
        let is_doomed = task != Task::Remove && self.claim_is_doomed(id);
        if !is_doomed && task != Task::Replace(Consent::IfNothingIsLost) {
            return None;
        }
        let refusal = proposals::check_volume_is_spare(image, id as BrokerId).err()?;
        if is_doomed {
            let message = format!(
                "Claim {} was deleted, and lasts only as long as its pod, but {refusal}. Add replicas to those \
                 partitions, or give up their data with {REPLACE_ANNOTATION}=accept-data-loss",
                self.observed.cluster.claim(id)
            );
            return Some(Obstacle::Blocked(Finding::new("ClaimDeleted", message)));
        }
        let message = format!(
            "Claim {} is kept, because {refusal}. To give up that data, set {REPLACE_ANNOTATION}=accept-data-loss",
            self.observed.cluster.claim(id)
        );
        Some(Obstacle::Blocked(Finding::new("ReplaceBlocked", message)))
    }

    fn discard_claim(&self, id: u32) -> Option<Step> {
        let (kind, name) = (Kind::PersistentVolumeClaim, self.observed.cluster.claim(id));
        let is_going = self.observed.find(kind, &name)?.terminating;
        (!is_going).then(|| Step::delete(kind, name, &format!("it has the annotation {REPLACE_ANNOTATION}")))
    }

    fn next_task(&self, image: &Image) -> Option<(u32, Task)> {
        let serving = self.pods().filter(|(id, pod)| !pod.stopping && !self.serves_nothing(*id, pod));
        let tasks = serving.filter_map(|(id, pod)| match self.consent(id) {
            Some(consent) => (!is_fenced(image, id)).then_some((id, Task::Replace(consent))),
            // One that is leaving is not worth a restart.
            None => (id < self.applied.settings.replicas && self.is_outdated(id, pod)).then_some((id, Task::Restart)),
        });
        let last = self.applied.brokers() - 1;
        let is_empty = image.partitions().all(|(_, partition)| !partition.replicas.contains(&(last as BrokerId)));
        let removal = (self.applied.leaving > 0 && is_empty).then_some((last, Task::Remove));
        // A removal disrupts no partition. Then comes a pod that is unwell, whose cure the restart may be.
        tasks.chain(removal).max_by_key(|&(id, task)| {
            (task == Task::Remove, !self.is_ready(id), image.admitted == Some(id as BrokerId), id)
        })
    }

    fn await_return(&self, image: &Image, id: u32, decision: &mut Decision) -> Obstacle {
        let name = self.observed.cluster.pod(id);
        let state = match proposals::release(image, id as BrokerId) {
            _ if self.observed.pods.get(&id).is_some_and(|pod| pod.stopping) => format!("Waiting for {name} to stop"),
            Err(refusal) => format!("Waiting for {name}: {refusal}"),
            Ok(_) if !self.is_ready(id) => format!("Waiting for {name} to be ready"),
            Ok(_) => {
                decision.steps.push(Step::Propose(Proposal::Release(id)));
                format!("{name} is in sync")
            }
        };
        self.waiting(Task::Restart, state)
    }

    fn disrupt(&self, image: &Image, id: u32, task: Task, decision: &mut Decision) -> Obstacle {
        let name = self.observed.cluster.pod(id);
        let (disruption, reason, verb) = match task {
            Task::Restart => (self.restart_of(id), "RollBlocked", "restarted"),
            Task::Replace(Consent::IfNothingIsLost) => (Disruption::Replacement, "ReplaceBlocked", "replaced"),
            Task::Replace(Consent::EvenIfDataIsLost) => (Disruption::Restart, "ReplaceBlocked", "replaced"),
            Task::Remove => (Disruption::Removal, "ScalingIn", "removed"),
        };
        let lacks_site = self.sites.faults.get(&id).filter(|_| task == Task::Restart && self.is_ready(id));
        if let Some(obstacle) = self.data_at_risk(image, id, task).or(lacks_site.cloned()) {
            // Nothing is wrong with the brokers, and this may last.
            self.open_budget_if_all_may_go(image, decision);
            return obstacle;
        }
        let refusal = proposals::admit(image, id as BrokerId, disruption).err().map(|refusal| refusal.message);
        if let Some(refusal) = refusal.or_else(|| self.other_pod_down(image, id).filter(|_| task != Task::Remove)) {
            let finding = Finding::new(reason, format!("{name} cannot be {verb} yet: {refusal}"));
            return if task == Task::Remove { Obstacle::Waiting(finding) } else { Obstacle::Blocked(finding) };
        }
        // Also when it is admitted already: that checks the very latest image.
        decision.steps.push(Step::Propose(Proposal::Admit(id, disruption)));
        let is_admitted = image.admitted == Some(id as BrokerId);
        let drains_are_stopped = self.observed.budget.is_some_and(|found| {
            !found.has_evictions_pending
                && matches!(found.budget, Budget::Closed { except } if except.is_none_or(|other| other == id))
        });
        if task == Task::Remove {
            decision.removes_last = is_admitted;
        } else if is_admitted && drains_are_stopped {
            decision.budget = Budget::Closed { except: Some(id) };
            decision.steps.extend(self.discard_claim(id).filter(|_| task != Task::Restart));
            let why = if task == Task::Restart { "it is outdated" } else { "its volume is being replaced" };
            decision.steps.push(Step::Delete {
                kind: Kind::Pod,
                name: name.clone(),
                how: Removal::Evict,
                why: why.to_owned(),
            });
        } else {
            decision.budget = Budget::Closed { except: None };
        }
        self.waiting(task, format!("{name} is being {verb}"))
    }

    fn open_budget_if_all_may_go(&self, image: &Image, decision: &mut Decision) {
        let may_go = |id| self.is_ready(id) && proposals::admit(image, id as BrokerId, self.restart_of(id)).is_ok();
        if (0..self.applied.brokers()).all(may_go) {
            decision.budget = Budget::Open;
        }
    }

    /// The image learns of a drained pod only once its broker has begun to stop.
    fn other_pod_down(&self, image: &Image, id: u32) -> Option<String> {
        // If all are unwell and nobody is left to fence them, one must go first.
        let is_down = |other: &u32| match self.observed.pods.get(other) {
            Some(pod) => pod.stopping || (!pod.ready && self.is_ready(id)),
            None => true,
        };
        // A leaving broker may be dead for good. Once it is fenced, the gate sees what its absence costs.
        let counts = |other: &u32| *other < self.applied.settings.replicas || !is_fenced(image, *other);
        let other = (0..self.applied.brokers()).filter(|other| *other != id).filter(counts).find(is_down)?;
        Some(format!("{} is not ready", self.observed.cluster.pod(other)))
    }

    fn waiting(&self, task: Task, state: String) -> Obstacle {
        Obstacle::Waiting(match task {
            Task::Restart => {
                let (updated, wanted) = (self.count_updated(), self.applied.settings.replicas);
                Finding::new("Rolling", format!("{updated} of {wanted} pods are up to date. {state}"))
            }
            Task::Replace(_) => Finding::new("Replacing", state),
            Task::Remove => Finding::new("ScalingIn", state),
        })
    }

    pub fn count_updated(&self) -> usize {
        self.pods().filter(|(id, pod)| *id < self.applied.settings.replicas && !self.is_outdated(*id, pod)).count()
    }
}

/// Or has never registered.
fn is_fenced(image: &Image, id: u32) -> bool {
    image.brokers.get(&(id as BrokerId)).is_none_or(|broker| broker.state == BrokerState::Fenced)
}
