//! Rolls, and the budget that follows the gate.

use super::*;

const CLOSED: Budget = Budget::Closed { except: None };

fn with_topic() -> Observed {
    with(healthy(), |o| topic(o, &[0, 1, 2]))
}

fn upgrading() -> Observed {
    edited(with_topic(), json!({"image": "broker:2"}))
}

/// Broker 2 holds the gate, and the budget is closed.
fn admitted() -> Observed {
    after_pass(upgrading())
}

/// Its new pod has not started yet.
fn replaced() -> Observed {
    with(after_pass(admitted()), |o| {
        crash(o, 2);
        pod(o, 2).revision = applied(&o.spec).revision;
    })
}

fn returned() -> Observed {
    with(replaced(), |o| {
        image(o).apply(&register(2));
        set_isr(o, &[0, 1, 2]);
        pod(o, 2).ready = true;
    })
}

#[test]
fn what_starts_a_roll() {
    let internal = |more: Value| json!({"listeners": [{"name": "plain", "port": 9092, "allowFrom": more}]});
    for (spec, rolls) in [
        (json!({"image": "broker:2"}), true),
        (json!({"resources": {}}), true),
        (json!({"pod": {"labels": {"a": "b"}}}), true),
        (json!({"listeners": [{"name": "plain", "port": 9093}]}), true),
        (json!({"config": {"num.network.threads": 2}}), true),
        (json!({"rack": {"topologyKey": "zone"}}), true),
        (json!({"resources": {"requests": {"cpu": 0.1, "memory": "134217728"}}}), false),
        (json!({"minInsyncReplicas": 1, "durability": "Replicated", "moveBytesPerSecond": "1Mi"}), false),
        (json!({"replicas": 5, "formatLevel": 1}), false),
        (internal(json!([{"podSelector": {}}])), false),
    ] {
        let steps = steps(&plan(&edited(healthy(), spec.clone()), IMAGE));
        assert_eq!(steps.contains("Admit(2, Restart)"), rolls, "{spec}: {steps}");
    }
    assert_eq!(steps(&plan(&healthy(), "broker:2")), "apply, Admit(2, Restart)", "a new default image");
    assert_eq!(steps(&plan(&edited(healthy(), json!({"image": IMAGE})), "broker:2")), "apply", "a pinned image");
}

/// No row depends on an earlier pass having been made by the same process, so a roll resumes anywhere.
#[test]
fn each_stage_of_a_roll() {
    let evict = "apply, Admit(2, Restart), Evict demo-2";
    let catching_up = with(replaced(), |o| image(o).apply(&register(2)));
    check([
        ("admits the last broker", upgrading(), "apply, Admit(2, Restart)", "Rolling"),
        ("evicts it behind a closed budget", admitted(), evict, "Rolling"),
        ("evicts it again if that was lost", after_pass(admitted()), evict, "Rolling"),
        (
            "waits while it stops",
            with(admitted(), |o| (pod(o, 2).ready, pod(o, 2).stopping) = (false, true)),
            "apply",
            "Rolling",
        ),
        ("waits while it starts", replaced(), "apply", "Rolling"),
        ("waits until it is in sync", with(catching_up, |o| pod(o, 2).ready = true), "apply", "Rolling"),
        ("opens the gate", returned(), "apply, Release(2)", "Rolling"),
        ("goes on to the next", after_pass(returned()), "apply, Admit(1, Restart)", "Rolling"),
        ("gives up an unused admission", edited(admitted(), json!({})), "apply, Release(2)", "Rolling"),
        ("goes on under a bad spec", edited(admitted(), json!({"replicas": 0})), evict, "InvalidSpec"),
        ("stands still while paused", edited(admitted(), json!({"image": "broker:2", "paused": true})), "", "Paused"),
    ]);
    assert_eq!(plan(&replaced(), IMAGE).report.degraded, None, "a planned absence is no fault");
}

#[test]
fn a_bad_image_stops_at_one_pod_which_is_mended_first() {
    let trouble = Trouble { reason: "ImagePullFailed", message: String::new() };
    let stuck = with(replaced(), |o| pod(o, 2).trouble = Some(trouble));
    check([
        ("stuck", stuck.clone(), "apply", "ImagePullFailed"),
        ("rolled back", edited(stuck.clone(), json!({})), "apply, delete Pod demo-2", "Rolling"),
        ("rolled forward", edited(stuck, json!({"image": "broker:3"})), "apply, delete Pod demo-2", "Rolling"),
    ]);
}

#[test]
fn what_holds_a_roll_up() {
    let lagging = with(upgrading(), |o| set_isr(o, &[0, 2]));
    assert_eq!(message(&lagging), "demo-2 cannot be restarted yet: too few other replicas are in sync for t-0");
    let one_replica = with(running(json!({"minInsyncReplicas": 2})), |o| topic(o, &[2]));
    let drained = |o: &mut Observed| (pod(o, 0).ready, pod(o, 0).stopping) = (false, true);
    let waits = "apply, Admit(2, Restart)";
    check([
        ("a lagging replica", lagging, "apply", "RollBlocked"),
        ("one that lags after the admission", with(admitted(), |o| set_isr(o, &[0, 2])), "apply", "RollBlocked"),
        ("a drain that the image does not show yet", with(admitted(), drained), "apply", "RollBlocked"),
        (
            "one that the pods do not show yet",
            with(admitted(), |o| o.budget.as_mut().unwrap().has_evictions_pending = true),
            waits,
            "Rolling",
        ),
        ("a budget that is still open", with(admitted(), |o| o.budget = healthy().budget), waits, "Rolling"),
        ("a lost head", with(admitted(), |o| o.head = Head::Absent), "apply", "MetadataMissing"),
        (
            "not a topic with one replica",
            edited(one_replica, json!({"minInsyncReplicas": 2, "image": "b"})),
            waits,
            "Rolling",
        ),
    ]);
}

#[test]
fn an_outdated_pod_skips_the_gate_only_if_it_serves_nothing() {
    let outdated = |change: fn(&mut Observed)| {
        with(healthy(), |o| {
            pod(o, 1).revision = "earlier".to_owned();
            change(o);
        })
    };
    let gated = "apply, Admit(1, Restart)";
    check([
        ("ready", outdated(|_| {}), gated, "Rolling"),
        ("ready but fenced", outdated(|o| image(o).apply(&Record::Fence { broker: 1 })), gated, "Rolling"),
        ("not ready, but not fenced", outdated(|o| pod(o, 1).ready = false), gated, "Rolling"),
        (
            "with nobody left to fence it",
            outdated(|o| o.pods.values_mut().for_each(|pod| pod.ready = false)),
            gated,
            "Rolling",
        ),
        (
            "not known to be fenced",
            outdated(|o| (pod(o, 1).ready, o.head) = (false, Head::Unreadable("".into()))),
            "apply",
            "MetadataUnreadable",
        ),
        ("not ready and fenced", outdated(|o| crash(o, 1)), "apply, delete Pod demo-1", "Rolling"),
    ]);
}

#[test]
fn the_budget_is_open_only_while_the_gate_is() {
    for (name, observed, expected) in [
        ("healthy", with_topic(), Budget::Open),
        ("a replica lags", with(with_topic(), |o| set_isr(o, &[0, 1])), CLOSED),
        ("a pod is not ready", with(with_topic(), |o| pod(o, 0).ready = false), CLOSED),
        ("one broker is down", with(with_topic(), |o| crash(o, 1)), Budget::Closed { except: Some(1) }),
        ("two are", with(with_topic(), |o| (0..2).for_each(|id| crash(o, id))), CLOSED),
        ("the head is gone", with(with_topic(), |o| o.head = Head::Absent), CLOSED),
        ("admitting", upgrading(), CLOSED),
        ("evicting", admitted(), Budget::Closed { except: Some(2) }),
        ("releasing", returned(), CLOSED),
        (
            "a name is taken",
            with(upgrading(), |o| object(o, Kind::Service, "demo-pods").origin = Origin::Foreign),
            CLOSED,
        ),
    ] {
        assert_eq!(budget(&plan(&observed, IMAGE)), expected, "{name}");
    }
}

#[test]
fn a_restart_is_done_once_for_each_value() {
    let asked = with(healthy(), |o| o.restart = Some("monday".to_owned()));
    let done = with(after_pass(asked.clone()), |o| {
        let revision = plan(o, IMAGE).applied.unwrap().revision;
        o.pods.values_mut().for_each(|pod| pod.revision = revision.clone());
        image(o).admitted = None;
    });
    let rolls = "apply, Admit(2, Restart)";
    check([
        ("asked", asked, rolls, "Rolling"),
        ("done", done.clone(), "apply", ""),
        ("removed", with(done.clone(), |o| o.restart = None), "apply", ""),
        ("asked again", with(done.clone(), |o| o.restart = Some("tuesday".to_owned())), rolls, "Rolling"),
        ("too long", with(done, |o| o.restart = Some("x".repeat(200))), "apply", "InvalidSpec"),
    ]);
}

#[test]
fn a_format_level_that_is_not_supported_holds_nothing_else_up() {
    let asked = edited(healthy(), json!({"formatLevel": 2}));
    assert!(message(&asked).starts_with("spec.formatLevel is 2, but broker 0 supports levels up to 1"));
    check([
        ("alone", asked, "apply", "FormatLevelUnsupported"),
        (
            "with an upgrade",
            edited(healthy(), json!({"formatLevel": 2, "image": "b"})),
            "apply, Admit(2, Restart)",
            "Rolling",
        ),
    ]);
}

/// An image below level 1 stands in for one that a later build finds.
#[test]
fn the_format_level_rises_only_after_the_roll() {
    let behind = |spec| with(edited(healthy(), spec), |o| image(o).format_level = 0);
    check([
        ("asked", behind(json!({"formatLevel": 1})), "apply, RaiseFormatLevel(1)", ""),
        ("not asked", behind(json!({})), "apply", ""),
        ("rolling", behind(json!({"formatLevel": 1, "image": "b"})), "apply, Admit(2, Restart)", "Rolling"),
    ]);
}

#[test]
fn a_spec_that_fails_its_dry_run_changes_nothing() {
    let asked = edited(healthy(), json!({"pod": {"labels": {"team": "not a label"}}, "storage": {"size": "20Gi"}}));
    let [tried] = &plan(&asked, IMAGE).trial[..] else { panic!("the StatefulSet is not tried") };
    assert_eq!(tried.body["spec"]["template"]["metadata"]["labels"]["team"], "not a label");
    assert_eq!(tried.body["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"], "10Gi");
    let (refused, unchanged) =
        (plan(&with(asked, |o| o.spec_refusal = Some("no".into())), IMAGE), plan(&healthy(), IMAGE));
    assert_eq!((reason(&refused.report.not_ready), refused.steps), ("ApplyFailed", unchanged.steps));
    assert_eq!(unchanged.trial, []);
}

#[test]
fn the_gauges_tell_a_roll_from_a_block_and_from_a_pause() {
    let rolling = || after_pass(edited(healthy(), json!({"image": "broker:2"})));
    let crashing = |observed: &mut Observed| {
        crash(observed, 2);
        pod(observed, 2).revision = applied(&observed.spec).revision;
        pod(observed, 2).trouble = Some(Trouble { reason: "BrokerFailed", message: String::new() });
    };
    for (name, observed, expected) in [
        ("at rest", healthy(), (false, false)),
        ("a broker is down", with(healthy(), |observed| crash(observed, 1)), (false, false)),
        ("a roll", rolling(), (true, false)),
        ("another pod is down", with(rolling(), |observed| drop(observed.pods.remove(&0))), (true, true)),
        ("the new pod crashes", with(rolling(), crashing), (true, true)),
        ("paused", edited(rolling(), json!({"image": "broker:2", "paused": true})), (true, false)),
        ("a refused spec", edited(healthy(), json!({"replicas": 0})), (false, true)),
    ] {
        let report = plan(&observed, IMAGE).report;
        assert_eq!((report.is_rolling, report.is_blocked), expected, "{name}");
    }
}
