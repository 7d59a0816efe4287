use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::applied::Phase;
use crate::observe::{Found, Head, ImageFacts, Origin, Trouble};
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

fn image(observed: &mut Observed) -> &mut ImageFacts {
    let Head::Present(image) = &mut observed.head else { panic!("there is no head") };
    image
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
        Step::Delete { kind, name, .. } => Some(format!("delete {kind} {name}")),
        Step::Declare { brokers, settings } => Some(format!("declare {brokers} {}", json!(settings))),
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
fn a_change_that_needs_new_pods_is_named_and_nothing_of_its_spec_is_applied() {
    let before = plan(&healthy(), IMAGE);
    let all_down = with(healthy(), |o| o.pods.values_mut().for_each(|pod| pod.ready = false));
    let first_seen_ready = with(healthy(), |o| o.stateful_set_record = starting(json!({})).stateful_set_record);
    for (mut spec, field) in [
        (json!({"replicas": 5}), "spec.replicas (running with 3)"),
        (json!({"replicas": 1}), "spec.replicas"),
        (json!({"image": "broker:2"}), "spec.image (running with broker:1)"),
        (json!({"resources": {}}), "spec.resources"),
        (json!({"storage": {"size": "20Gi"}}), "spec.storage.size (running with 10Gi)"),
        (json!({"storage": {"className": "fast"}}), "spec.storage.className"),
        (json!({"pod": {"labels": {"a": "b"}}}), "spec.pod"),
        (json!({"listeners": [{"name": "plain", "port": 9093}]}), "spec.listeners"),
        (json!({"config": {"num.network.threads": 2}}), "spec.config[num.network.threads] (running with unset)"),
    ] {
        spec["durability"] = json!("Replicated");
        for observed in [healthy(), all_down.clone(), first_seen_ready.clone(), with(healthy(), remove_stateful_set)] {
            let plan = plan(&edited(observed, spec.clone()), IMAGE);
            assert_eq!(plan.steps, before.steps, "{field}");
            let finding = plan.report.not_ready.unwrap();
            assert_eq!(finding.reason, "ChangeNotApplied");
            assert!(finding.message.contains(field), "{}", finding.message);
        }
    }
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
fn a_new_default_image_reaches_only_clusters_that_never_started() {
    let kept = plan(&edited(healthy(), json!({"durability": "Disk"})), "broker:2");
    assert_eq!(steps(&kept), r#"apply, declare 3 {"durability":"Disk"}"#);
    assert_eq!((reason(&kept.report.not_ready), reason(&kept.report.notice)), ("", "DefaultImageChanged"));
    assert_eq!(kept.applied.unwrap().settings.image, IMAGE);

    let replaced = plan(&starting(json!({"replicas": 1})), "broker:2");
    assert_eq!(steps(&replaced), "apply, delete Pod demo-0");
    assert_eq!(replaced.applied.unwrap().settings.image, "broker:2");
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
        ("is not promised more space", applied_again(json!({"storage": {"size": "20Gi"}})), "", "StorageMismatch"),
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
fn an_outdated_pod_is_replaced_only_if_it_serves_nothing() {
    let outdated = |ready: bool, change: fn(&mut Observed)| {
        with(healthy(), |o| {
            let pod = o.pods.get_mut(&1).unwrap();
            (pod.revision, pod.ready) = ("earlier".to_owned(), ready);
            change(o);
        })
    };
    let fence = |o: &mut Observed| assert!(image(o).unfenced.remove(&1));
    check([
        ("ready", outdated(true, |_| {}), "apply", "PodsOutdated"),
        ("ready but fenced", outdated(true, fence), "apply", "BrokersDown"),
        ("not ready, but not fenced", outdated(false, |_| {}), "apply", "BrokersDown"),
        (
            "not known to be fenced",
            outdated(false, |o| o.head = Head::Unreadable("".into())),
            "apply",
            "MetadataUnreadable",
        ),
        ("not ready and fenced", outdated(false, fence), "apply, delete Pod demo-1", "BrokersDown"),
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
    for (kind, name) in demo().objects(3) {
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
        (|o| image(o).health.under_replicated = 1, ["", "", "UnderReplicated"]),
        (|o| image(o).health.under_min_isr = 1, ["UnderMinISR", "", "UnderMinISR"]),
        (|o| image(o).health.offline = 1, ["PartitionsOffline", "", "PartitionsOffline"]),
        (|o| o.head = Head::Absent, ["MetadataMissing", "", "MetadataMissing"]),
        (|o| (_, o.pod_refusal) = (o.pods.remove(&0), Some("quota".into())), ["PodRefused", "", "PodRefused"]),
        (
            |o| object(o, Kind::Secret, "demo-peer").created = Timestamp::MAX,
            ["PeerSecretReplaced", "", "PeerSecretReplaced"],
        ),
        (
            |o| (o.spec, image(o).health.offline) = (json!({"replicas": 5}), 1),
            ["ChangeNotApplied", "", "PartitionsOffline"],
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
