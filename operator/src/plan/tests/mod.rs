mod certificates;
mod exposure;
mod placement;
mod rolling;
mod scaling;
mod volumes;

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use taffrail_metadata::{BrokerId, Image, PartitionId, Record, TopicId};

use super::*;
use crate::applied::{Phase, THROTTLES};
use crate::build::Budget;
use crate::observe::{Found, Head, Origin, Trouble};
use crate::testing::*;

fn with(mut observed: Observed, change: impl FnOnce(&mut Observed)) -> Observed {
    change(&mut observed);
    observed
}

fn edited(observed: Observed, spec: Value) -> Observed {
    Observed { spec, ..observed }
}

fn healthy() -> Observed {
    running(json!({}))
}

fn object<'a>(observed: &'a mut Observed, kind: Kind, name: &str) -> &'a mut Found {
    observed.objects.entry((kind, name.to_owned())).or_insert(found(Origin::Ours))
}

fn image(observed: &mut Observed) -> &mut Image {
    let Head::Present(image) = &mut observed.head else { panic!("there is no head") };
    Arc::make_mut(image)
}

const PARTITION: PartitionId = PartitionId { topic: TopicId::from_u128(7), index: 0 };

/// Adds the topic "t", with one partition.
fn topic(observed: &mut Observed, replicas: &[BrokerId]) {
    let (name, configs, assignment) = ("t".to_owned(), Default::default(), vec![replicas.into()]);
    image(observed).apply(&Record::CreateTopic { id: PARTITION.topic, name, configs, assignment });
}

fn set_isr(observed: &mut Observed, isr: &[BrokerId]) {
    let based_on_epoch = image(observed).partition(PARTITION).unwrap().epoch;
    image(observed).apply(&Record::ChangeIsr { partition: PARTITION, based_on_epoch, isr: isr.into() });
}

fn pod(observed: &mut Observed, id: u32) -> &mut crate::observe::BrokerPod {
    observed.pods.get_mut(&id).unwrap()
}

/// The broker is fenced, and its pod not ready.
fn crash(observed: &mut Observed, id: u32) {
    image(observed).apply(&Record::Fence { broker: id as BrokerId });
    pod(observed, id).ready = false;
}

/// What is observed once a pass has written its record, its budget and its proposals.
fn after_pass(mut observed: Observed) -> Observed {
    let plan = plan(&observed, IMAGE);
    observed.budget.as_mut().unwrap().budget = budget(&plan);
    for step in &plan.steps {
        if let Step::Propose(proposal) = step {
            let image = image(&mut observed);
            proposal.run(image).unwrap().iter().for_each(|record| image.apply(record));
        }
    }
    (observed.stateful_set_record, observed.config_map_record) = (plan.applied.clone().map(Ok), plan.applied.map(Ok));
    observed
}

fn body(plan: &Plan, kind: Kind) -> &Value {
    let body = plan.steps.iter().find_map(|step| match step {
        Step::Apply(manifest) if manifest.kind == kind => Some(&manifest.body),
        _ => None,
    });
    body.unwrap()
}

fn budget(plan: &Plan) -> Budget {
    let closed = [None].into_iter().chain((0..9).map(Some)).map(|except| Budget::Closed { except });
    let written = body(plan, Kind::PodDisruptionBudget);
    closed.chain([Budget::Open]).find(|budget| budget.manifest(&demo()).body == *written).unwrap()
}

fn message(observed: &Observed) -> String {
    plan(observed, IMAGE).report.not_ready.unwrap().message
}

fn remove_stateful_set(observed: &mut Observed) {
    observed.objects.retain(|(kind, _), _| !matches!(kind, Kind::StatefulSet | Kind::Pod));
    observed.stateful_set_record = None;
    observed.pods.clear();
}

/// The steps in short. `apply` stands for the objects that every pass applies.
fn steps(plan: &Plan) -> String {
    let words = plan.steps.iter().filter_map(|step| match step {
        Step::Apply(manifest) => (manifest.kind == Kind::StatefulSet).then(|| "apply".to_owned()),
        Step::CreatePeerSecret => Some("secret".to_owned()),
        Step::Certify(_) => Some("certify".to_owned()),
        Step::Remind { pod, .. } => Some(format!("remind {pod}")),
        Step::Delete { kind, name, how: Removal::Plain, .. } => Some(format!("delete {kind} {name}")),
        Step::Delete { name, how, .. } => Some(format!("{how:?} {name}")),
        Step::GrowClaim { name, size } => Some(format!("grow {name} {size}")),
        Step::Propose(Proposal::Declare { brokers, settings }) => {
            let mut settings = settings.clone();
            assert!(THROTTLES.iter().all(|name| settings.remove(*name).is_some()), "moves are always throttled");
            Some(format!("declare {brokers} {}", json!(settings)))
        }
        Step::Propose(proposal) => Some(format!("{proposal:?}")),
    });
    words.collect::<Vec<_>>().join(", ")
}

fn reason(finding: &Option<Finding>) -> &'static str {
    finding.as_ref().map_or("", |finding| finding.reason)
}

/// Rows of a name, an observation, the expected steps, and the expected reason for not being ready.
fn check<const N: usize>(rows: [(&str, Observed, &str, &str); N]) {
    for (name, observed, expected_steps, expected_reason) in rows {
        let plan = plan(&observed, IMAGE);
        assert_eq!(
            (steps(&plan).as_str(), reason(&plan.report.not_ready)),
            (expected_steps, expected_reason),
            "{name}"
        );
    }
}

#[test]
fn a_running_cluster() {
    let live = json!({"minInsyncReplicas": 1});
    let declared = r#"apply, declare 3 {"min.insync.replicas":"1"}"#;
    check([
        ("is left as it is", healthy(), "apply", ""),
        ("takes a live setting", edited(healthy(), live.clone()), declared, ""),
        ("drops a live setting", edited(running(live.clone()), json!({})), "apply, declare 3 {}", ""),
        ("has a drifted image mended", with(running(live), |o| image(o).declared_settings.clear()), declared, ""),
        ("sees no change in a spelling", edited(healthy(), json!({"storage": {"size": "10240Mi"}})), "apply", ""),
        ("may name the image it runs", edited(healthy(), json!({"image": IMAGE})), "apply", ""),
        ("is kept up under a bad spec", edited(healthy(), json!({"replicas": []})), "apply", "InvalidSpec"),
        ("is not written to while paused", edited(healthy(), json!({"paused": true})), "", ""),
        ("holds edits while paused", edited(healthy(), json!({"paused": true, "durability": "Disk"})), "", "Paused"),
        (
            "is left alone by an operator that cannot read its record",
            with(healthy(), |o| (o.stateful_set_record, o.config_map_record) = (Some(Err("new".into())), None)),
            "",
            "RecordUnreadable",
        ),
        (
            "is told of a new Secret",
            with(healthy(), |o| o.objects.retain(|(kind, _), _| *kind != Kind::Secret)),
            "secret, apply",
            "PeerSecretReplaced",
        ),
        ("has a spare record", with(healthy(), |o| o.stateful_set_record = Some(Err("edited".into()))), "apply", ""),
    ]);
}

#[test]
fn a_live_setting_leaves_the_pod_template_alone() {
    let template =
        |observed| match plan(&observed, IMAGE).steps.into_iter().rfind(|step| matches!(step, Step::Apply(_))) {
            Some(Step::Apply(stateful_set)) if stateful_set.kind == Kind::StatefulSet => {
                stateful_set.body["spec"].clone()
            }
            other => panic!("{other:?}"),
        };
    assert_eq!(template(edited(healthy(), json!({"durability": "Replicated"}))), template(healthy()));
}

#[test]
fn a_cluster_that_never_started() {
    let one = json!({"replicas": 1});
    let trouble = Some(Trouble { reason: "ImagePullFailed", message: String::new() });
    let mistyped = with(starting(json!({"replicas": 2, "image": "typo"})), |o| {
        o.pods.values_mut().for_each(|pod| pod.trouble = trouble.clone());
    });
    let unbound = with(starting(json!({"replicas": 1, "storage": {"className": "typo"}})), |o| {
        o.claims.values_mut().for_each(|claim| claim.bound = false);
    });
    let refused = with(starting(json!({"replicas": 1, "pod": {"priorityClassName": "_"}})), remove_stateful_set);
    check([
        ("is created", fresh(json!({})), "secret, apply", "Starting"),
        ("is not created from a bad spec", fresh(json!({"config": {"x": 1}})), "", "InvalidSpec"),
        ("is not created while paused", fresh(json!({"paused": true})), "", "Paused"),
        ("says what stops it", mistyped.clone(), "apply", "ImagePullFailed"),
        (
            "has all pods replaced",
            edited(mistyped.clone(), json!({"replicas": 2})),
            "apply, delete Pod demo-0, delete Pod demo-1",
            "Starting",
        ),
        (
            "may shrink",
            edited(mistyped, one.clone()),
            "apply, delete Pod demo-0, delete Lease demo-broker-1, delete Service demo-broker-1",
            "Starting",
        ),
        ("is not bound to a refused StatefulSet", edited(refused, one.clone()), "apply", "Starting"),
        ("gets a new claim template", edited(unbound.clone(), one.clone()), "delete StatefulSet demo", "Recreating"),
        (
            "and then new claims",
            edited(with(unbound, remove_stateful_set), one.clone()),
            "delete PersistentVolumeClaim data-demo-0",
            "Recreating",
        ),
        (
            "but keeps a bound one",
            edited(starting(one), json!({"replicas": 1, "storage": {"className": "fast"}})),
            "apply",
            "StorageMismatch",
        ),
    ]);
}

#[test]
fn a_cluster_that_is_applied_again() {
    let again = || applied_again(json!({}));
    let mistyped = with(starting(json!({"replicas": 1, "image": "typo"})), |o| {
        o.head = running(json!({"replicas": 1})).head;
    });
    check([
        ("keeps its Secret", again(), "apply", "Starting"),
        ("may grow", applied_again(json!({"replicas": 4})), "apply, declare 4 {}", "Starting"),
        ("may not shrink", applied_again(json!({"replicas": 2})), "", "TooFewReplicas"),
        ("needs its metadata", with(again(), |o| o.head = Head::Unreadable("".into())), "", "MetadataUnreadable"),
        (
            "has its claims grown first",
            applied_again(json!({"storage": {"size": "20Gi"}})),
            "grow data-demo-0 20Gi, grow data-demo-1 20Gi, grow data-demo-2 20Gi",
            "GrowingVolumes",
        ),
        ("may have more space than it asks", applied_again(json!({"storage": {"size": "5Gi"}})), "apply", "Starting"),
        (
            "waits for the old pods",
            with(again(), |o| object(o, Kind::Pod, "demo-2").origin = Origin::Leftover),
            "",
            "Recreating",
        ),
        (
            "keeps claims that are not bound yet",
            with(applied_again(json!({"storage": {"size": "5Gi"}})), |o| {
                o.claims.values_mut().for_each(|claim| claim.bound = false)
            }),
            "apply",
            "Starting",
        ),
        ("can be mended too", edited(mistyped, json!({"replicas": 1})), "apply, delete Pod demo-0", "Starting"),
    ]);
}

#[test]
fn an_earlier_settings_file_stays_while_a_pod_may_mount_it() {
    let files = |observed: &Observed| {
        let config_map = plan(observed, IMAGE).steps.into_iter().find_map(|step| match step {
            Step::Apply(manifest) if manifest.kind == Kind::ConfigMap => Some(manifest.body),
            _ => None,
        });
        config_map.unwrap()["data"].as_object().unwrap().len()
    };
    let fixed = json!({"config": {"num.network.threads": 2}});
    assert_eq!(files(&edited(starting(json!({})), fixed.clone())), 2);
    assert_eq!(files(&with(starting(fixed), |o| o.config_files.extend(starting(json!({})).config_files))), 1);
}

#[test]
fn no_foreign_object_is_adopted() {
    for (kind, name) in demo().objects(3, &[]) {
        let plan = plan(&with(fresh(json!({})), |o| object(o, kind, &name).origin = Origin::Foreign), IMAGE);
        assert_eq!(plan.steps, []);
        let finding = plan.report.not_ready.unwrap();
        assert!(finding.reason == "NameTaken" && finding.message.contains(&format!("{kind} {name},")), "{finding:?}");
    }
    check([
        (
            "nor pruned",
            with(healthy(), |o| object(o, Kind::Service, "demo-broker-3").origin = Origin::Foreign),
            "apply",
            "",
        ),
        ("nor a copy of ours", with(healthy(), |o| _ = object(o, Kind::Service, "demo-outside")), "apply", ""),
    ]);
}

#[test]
fn a_lease_is_applied_only_if_it_is_missing_or_orphaned() {
    let observed = with(healthy(), |o| {
        o.objects.remove(&(Kind::Lease, "demo-broker-0".to_owned()));
        object(o, Kind::Lease, "demo-controller").has_owner = false;
    });
    let leases = plan(&observed, IMAGE).steps.into_iter().filter_map(|step| match step {
        Step::Apply(manifest) if manifest.kind == Kind::Lease => Some(manifest.name),
        _ => None,
    });
    assert_eq!(leases.collect::<Vec<_>>(), ["demo-broker-0", "demo-controller"]);
}

#[test]
fn the_first_ready_pod_is_recorded() {
    let phase = |observed| plan(&observed, IMAGE).applied.unwrap().phase;
    assert_eq!(phase(starting(json!({}))), Phase::New);
    assert_eq!(phase(with(starting(json!({})), |o| o.pods.get_mut(&2).unwrap().ready = true)), Phase::Started);
}

#[test]
fn conditions() {
    type Change = fn(&mut Observed);
    let rows: [(Change, [&str; 3]); 10] = [
        (|_| {}, ["", "", ""]),
        (|o| *o = starting(json!({})), ["Starting", "Starting", ""]),
        (|o| _ = o.pods.remove(&0), ["BrokersDown"; 3]),
        (
            |o| {
                topic(o, &[0, 1, 2]);
                set_isr(o, &[0, 1])
            },
            ["", "", "UnderReplicated"],
        ),
        (
            |o| {
                topic(o, &[0, 1, 2]);
                set_isr(o, &[0])
            },
            ["UnderMinISR", "", "UnderMinISR"],
        ),
        (
            |o| {
                topic(o, &[0]);
                image(o).apply(&Record::Disown { partition: PARTITION, broker: 0 })
            },
            ["PartitionsOffline", "", "PartitionsOffline"],
        ),
        (|o| o.head = Head::Absent, ["MetadataMissing", "", "MetadataMissing"]),
        (|o| (_, o.pod_refusal) = (o.pods.remove(&0), Some("quota".into())), ["PodRefused", "", "PodRefused"]),
        (
            |o| object(o, Kind::Secret, "demo-peer").created = Timestamp::MAX,
            ["PeerSecretReplaced", "", "PeerSecretReplaced"],
        ),
        (
            |o| {
                o.spec = json!({"replicas": 0});
                topic(o, &[0, 1, 2]);
                set_isr(o, &[0])
            },
            ["InvalidSpec", "", "UnderMinISR"],
        ),
    ];
    for (change, expected) in rows {
        let report = plan(&with(healthy(), change), IMAGE).report;
        assert_eq!([&report.not_ready, &report.progressing, &report.degraded].map(reason), expected);
    }
}

#[test]
fn a_lost_head_names_the_step_and_is_not_written_to() {
    let lost = |head: Option<Head>, refusal: Option<&str>| {
        let mut observed = edited(healthy(), json!({"config": {"num.partitions": 2}}));
        observed.head = head.unwrap_or(observed.head);
        let (halted, token, refusal) = (vec![0, 2], "7-0000abcd".to_owned(), refusal.map(str::to_owned));
        observed.loss = Some(taffrail_store::Loss { halted, token, refusal });
        observed
    };
    check([
        ("gone", lost(Some(Head::Absent), None), "apply", "MetadataMissing"),
        ("rolled back", lost(None, None), "apply", "MetadataRolledBack"),
    ]);
    let message = plan(&lost(None, Some("broker 1 is absent")), IMAGE).report.degraded.unwrap().message;
    assert!(message.contains("Brokers [0, 2]") && message.contains("refused: broker 1 is absent."), "{message}");
    assert!(message.ends_with("kubectl -n shop annotate --overwrite taffc demo taffrail.io/restore-head=7-0000abcd"));
}
