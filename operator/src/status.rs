//! From a plan's report to the resource's status. Pure, and the same facts give the same status, so that an idle
//! operator has nothing to write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use taffrail_metadata::Image;

use crate::applied::Applied;
use crate::clip;
use crate::crd::{KafkaClusterStatus, ListenerStatus, Storage};
use crate::observe::Observed;
use crate::plan::{Finding, Report, bootstrap_servers, ca_secret};

const MAX_MESSAGE_CHARS: usize = 2000;

pub fn build(observed: &Observed, applied: Option<&Applied>, report: &Report, now: Timestamp) -> KafkaClusterStatus {
    let (cluster, previous) = (&observed.cluster, observed.status.as_ref());
    let condition = |type_: &str, holds: Option<bool>, finding: Finding| {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let mut earlier = previous.iter().flat_map(|previous| &previous.conditions);
        let unchanged = earlier.find(|earlier| earlier.type_ == type_ && earlier.status == status);
        Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: finding.reason.to_owned(),
            message: clip(&finding.message, MAX_MESSAGE_CHARS),
            observed_generation: observed.generation,
            last_transition_time: unchanged.map_or(Time(now), |earlier| earlier.last_transition_time.clone()),
        }
    };
    let or = |finding: &Option<Finding>, reason| finding.clone().unwrap_or(Finding::new(reason, ""));
    let pause = observed.is_paused().then(|| Finding::new("Paused", "spec.paused is true"));
    let hibernation = report.hibernated.then(|| Finding::new("Hibernated", "spec.mode is Hibernated"));
    let (is_retained, retention) = report.retention.clone().unwrap_or((None, Finding::new("NoVolumes", "")));
    let conditions = vec![
        condition("Ready", Some(report.not_ready.is_none()), or(&report.not_ready, "Running")),
        condition(
            "Progressing",
            Some(report.progressing.is_some()),
            or(&report.progressing.clone().or(report.held_up.clone()), "Idle"),
        ),
        condition("Degraded", Some(report.degraded.is_some()), or(&report.degraded, "NoFault")),
        condition("Paused", Some(pause.is_some()), or(&pause, "Reconciling")),
        condition("Hibernated", Some(report.hibernated), or(&hibernation, "Awake")),
        condition("VolumesRetained", is_retained, retention),
    ];

    let wanted = applied.map_or(&[][..], |applied| &applied.settings.listeners);
    let address = |listener| bootstrap_servers(observed, listener);
    let listeners = wanted
        .iter()
        .filter_map(|listener| {
            let (name, ca_secret_ref) = (listener.name.clone(), ca_secret(observed, listener));
            Some(ListenerStatus { name, bootstrap_servers: address(listener)?, ca_secret_ref })
        })
        .collect();
    KafkaClusterStatus {
        observed_generation: observed.generation,
        conditions,
        replicas: observed.pods.len() as i32,
        ready_replicas: observed.pods.values().filter(|pod| pod.ready).count() as i32,
        updated_replicas: report.updated_replicas as i32,
        selector: cluster.selector(),
        cluster_id: observed.image().map(Image::cluster_id_text).or_else(|| previous?.cluster_id.clone()),
        format_level: observed.image().map(|image| image.format_level.into()).or_else(|| previous?.format_level),
        restarted: report.restarted.clone().or_else(|| previous?.restarted.clone()),
        partitions_to_move: i32::try_from(report.partitions_to_move).ok().filter(|count| *count > 0),
        bootstrap_servers: wanted.first().and_then(address),
        listeners,
        image: applied.map(|applied| applied.settings.image.clone()),
        storage: storage(observed, applied),
    }
}

/// The API server always lets `spec.storage` go back to this, so it must be a value that the planner accepts.
fn storage(observed: &Observed, applied: Option<&Applied>) -> Option<Storage> {
    let bound = observed.claims.values().filter(|claim| claim.bound);
    let smallest = bound.map(|claim| &claim.storage).min_by_key(|storage| &storage.size)?;
    Some(applied.map_or(smallest, |applied| &applied.settings.storage).clone())
}

/// The conditions that are worth an Event: those whose status or reason is new, with the same news told once.
pub fn news<'a>(previous: Option<&KafkaClusterStatus>, next: &'a KafkaClusterStatus) -> Vec<&'a Condition> {
    let earlier = previous.map_or(&[][..], |previous| &previous.conditions);
    let mut news: Vec<&Condition> = Vec::new();
    for condition in &next.conditions {
        let known =
            earlier.iter().any(|earlier| earlier.type_ == condition.type_ && earlier.reason == condition.reason);
        let has_news = condition.type_ == "Ready" || !condition.message.is_empty();
        if !known && has_news && news.iter().all(|told| told.reason != condition.reason) {
            news.push(condition);
        }
    }
    news
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::plan;
    use crate::testing::{IMAGE, running, starting};

    fn status_at(observed: &Observed, second: i64) -> KafkaClusterStatus {
        let plan = plan(observed, IMAGE);
        build(observed, plan.applied.as_ref(), &plan.report, Timestamp::from_second(second).unwrap())
    }

    #[test]
    fn time_alone_changes_nothing() {
        let mut observed = running(json!({}));
        let first = status_at(&observed, 1);
        observed.status = Some(first.clone());
        assert_eq!(status_at(&observed, 2), first);
        assert!(news(Some(&first), &first).is_empty());
        assert_eq!(first.bootstrap_servers.as_deref(), Some("demo-bootstrap.shop.svc:9092"));
        assert_eq!((first.replicas, first.ready_replicas, first.updated_replicas), (3, 3, 3));
    }

    #[test]
    fn a_transition_is_dated_and_told_once() {
        let mut observed = running(json!({}));
        observed.status = Some(status_at(&observed, 1));
        observed.pods.remove(&1);
        let next = status_at(&observed, 2);
        let dates: Vec<_> =
            next.conditions.iter().map(|condition| condition.last_transition_time.0.as_second()).collect();
        assert_eq!(dates, [2, 2, 2, 1, 1, 1]);
        let told: Vec<_> = news(observed.status.as_ref(), &next).iter().map(|news| news.reason.as_str()).collect();
        assert_eq!(told, ["BrokersDown"]);
    }

    #[test]
    fn a_first_start_raises_no_alarm() {
        let mut observed = running(json!({}));
        observed.status = Some(status_at(&starting(json!({})), 1));
        observed.pods.get_mut(&2).unwrap().ready = false;
        let reasons: Vec<_> =
            status_at(&observed, 2).conditions.into_iter().map(|condition| condition.reason).collect();
        assert_eq!(reasons, ["Starting", "Starting", "NoFault", "Reconciling", "Awake", "NoVolumes"]);
    }

    #[test]
    fn a_restart_stays_acknowledged_until_the_next_is_done() {
        let mut observed = running(json!({}));
        observed.status = Some(KafkaClusterStatus { restarted: Some("first".to_owned()), ..status_at(&observed, 1) });
        observed.restart = Some("second".to_owned());
        assert_eq!(status_at(&observed, 2).restarted.as_deref(), Some("first"));
        let revision = plan(&observed, IMAGE).applied.unwrap().revision;
        observed.pods.values_mut().for_each(|pod| pod.revision = revision.clone());
        assert_eq!(status_at(&observed, 3).restarted.as_deref(), Some("second"));
    }

    #[test]
    fn it_describes_what_runs_and_not_a_spec_that_is_held_back() {
        let mut observed = running(json!({}));
        observed.spec =
            json!({"image": "new:2", "storage": {"size": "20Gi"}, "listeners": [{"name": "a", "port": 2000}]});
        let status = json!(status_at(&observed, 1));
        assert_eq!(status["image"], IMAGE);
        assert_eq!(status["storage"], json!({"size": "10Gi"}));
        assert_eq!(status["bootstrapServers"], "demo-bootstrap.shop.svc:9092");
    }
}
