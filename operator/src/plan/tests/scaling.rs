//! Scaling out and in, and hibernation.

use super::*;

fn pods_wanted(observed: &Observed) -> u64 {
    body(&plan(observed, IMAGE), Kind::StatefulSet)["spec"]["replicas"].as_u64().unwrap()
}

fn four_to_three() -> Observed {
    edited(with(running(json!({"replicas": 4})), |o| topic(o, &[0, 3])), json!({}))
}

#[test]
fn scaling_out() {
    let asked = edited(with(running(json!({"replicas": 1})), |o| topic(o, &[0])), json!({"replicas": 2}));
    assert_eq!((pods_wanted(&asked), plan(&asked, IMAGE).report.degraded), (2, None));
    let started = with(after_pass(asked.clone()), |o| {
        o.pods.insert(1, o.pods[&0].clone());
        image(o).apply(&register(1));
        let assignment = vec![[0][..].into()];
        image(o).apply(&Record::AddPartitions { topic: PARTITION.topic, assignment });
    });
    let moving = after_pass(started.clone());
    assert_eq!(message(&moving), "Partitions left to move: 1");
    check([
        ("declares the brokers, and waits for them", asked, "apply, declare 2 {}", "ScalingOut"),
        ("starts moves", started, "apply, Rebalance", "ScalingOut"),
        ("waits for the moves", moving, "apply", "ScalingOut"),
    ]);
}

#[test]
fn scaling_in() {
    let moving = after_pass(four_to_three());
    let moved = with(moving.clone(), |o| set_isr(o, &[0, 1, 3]));
    let emptied = with(after_pass(moved.clone()), |o| image(o).deletions.clear());
    let admitted = after_pass(emptied.clone());
    let stopping = after_pass(admitted.clone());
    let gone = with(stopping.clone(), |o| {
        crash(o, 3);
        o.pods.remove(&3);
    });
    let pods = [&four_to_three(), &moving, &moved, &emptied, &admitted, &stopping].map(pods_wanted);
    assert_eq!(pods, [4, 4, 4, 4, 3, 3]);
    let dead = with(moving.clone(), |o| crash(o, 1));
    assert_eq!(pods_wanted(&after_pass(dead.clone())), 4, "a move that cannot end removes nothing");
    let only_copy = with(edited(running(json!({"replicas": 4})), json!({})), |o| {
        topic(o, &[3]);
        crash(o, 3);
    });
    assert_eq!(message(&after_pass(only_copy)), "Partitions left to move: 1. t-0 has no leader to copy from");
    check([
        ("empties the broker", four_to_three(), "apply, declare 3 {}, Rebalance", "ScalingIn"),
        ("waits for as long as that takes", moving.clone(), "apply", "ScalingIn"),
        ("also when it fails", dead, "apply", "ScalingIn"),
        ("waits for its deletions", moved, "apply, Rebalance", "ScalingIn"),
        ("asks the gate", emptied, "apply, Admit(3, Removal)", "ScalingIn"),
        ("asks again before the pod goes", admitted.clone(), "Admit(3, Removal), apply", "ScalingIn"),
        ("leaves it its Lease while it stops", stopping, "apply", "ScalingIn"),
        ("forgets it", gone, "apply, Unregister(3), delete Lease demo-broker-3, delete Service demo-broker-3", ""),
        (
            "can be taken back",
            edited(admitted, json!({"replicas": 4})),
            "apply, declare 4 {}, Release(3), Rebalance",
            "Rolling",
        ),
    ]);
}

#[test]
fn scaling_in_is_refused_if_a_topic_would_not_fit() {
    let asked = edited(with(healthy(), |o| topic(o, &[0, 1, 2])), json!({"replicas": 2}));
    assert!(message(&asked).starts_with("spec.replicas is 2, but these topics have more than 2 replicas: t (3)"));
    assert_eq!(pods_wanted(&asked), 3);
    check([("and nothing changes", asked, "apply", "TooFewReplicas")]);
}

#[test]
fn brokers_that_never_started_can_be_taken_back() {
    let mut observed = edited(after_pass(edited(healthy(), json!({"replicas": 5}))), json!({}));
    for _ in 0..6 {
        observed = after_pass(observed);
    }
    assert_eq!((pods_wanted(&observed), image(&mut observed).admitted), (3, None));
    check([("and leave no trace", observed, "apply", "")]);
}

#[test]
fn hibernation() {
    let asked = edited(healthy(), json!({"mode": "Hibernated", "image": "broker:2"}));
    let asleep = with(after_pass(asked.clone()), |o| o.pods.clear());
    let waking = edited(asleep.clone(), json!({}));
    assert_eq!([&asked, &asleep, &waking].map(pods_wanted), [0, 0, 3]);
    assert!(plan(&asleep, IMAGE).report.hibernated && !plan(&asked, IMAGE).report.hibernated);
    check([("rolls nothing", asked, "apply", "Hibernating"), ("keeps everything", asleep, "apply", "Hibernated")]);
}

#[test]
fn an_empty_broker_that_holds_the_gate_is_removed_only_after_the_size_is_declared() {
    let asked = with(edited(running(json!({"replicas": 4})), json!({})), |o| image(o).admitted = Some(3));
    assert_eq!([&asked, &after_pass(asked.clone())].map(pods_wanted), [4, 3]);
}

#[test]
fn a_roll_waits_for_a_leaving_broker_that_is_being_drained() {
    let drained = with(edited(four_to_three(), json!({"image": "b"})), |o| {
        (pod(o, 3).ready, pod(o, 3).stopping) = (false, true);
    });
    assert_eq!(message(&drained), "demo-2 cannot be restarted yet: demo-3 is not ready");
    assert!(steps(&plan(&with(drained, |o| crash(o, 3)), IMAGE)).contains("Admit(2, Restart)"));
}
