//! Growing and replacing volumes.

use super::*;

fn one_broker() -> Observed {
    edited(running(json!({"replicas": 1})), json!({"replicas": 1, "storage": {"size": "20Gi"}}))
}

#[test]
fn growth() {
    let size = Quantity::parse("20Gi").unwrap();
    let agreed = with(one_broker(), |o| o.claims.get_mut(&0).unwrap().storage.size = size.clone());
    let orphaned = with(after_pass(agreed.clone()), |o| {
        o.objects.retain(|(kind, _), _| *kind != Kind::StatefulSet);
        o.stateful_set_record = None;
    });
    let template = plan(&orphaned, IMAGE);
    let claim = &body(&template, Kind::StatefulSet)["spec"]["volumeClaimTemplates"][0];
    assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "20Gi");
    assert_eq!(message(&orphaned), "Waiting for claim data-demo-0 to grow from 10Gi to 20Gi");
    let grown = with(after_pass(orphaned.clone()), |o| o.claims.get_mut(&0).unwrap().capacity = Some(size));
    let with_upgrade = edited(one_broker(), json!({"replicas": 1, "storage": {"size": "20Gi"}, "image": "b"}));
    check([
        ("asks first", one_broker(), "apply, grow data-demo-0 20Gi", "GrowingVolumes"),
        ("and holds the rest of the spec until then", with_upgrade, "apply, grow data-demo-0 20Gi", "GrowingVolumes"),
        ("orphans the pods", agreed, "Orphaning demo", "GrowingVolumes"),
        ("makes the StatefulSet again", orphaned, "apply", "GrowingVolumes"),
        ("restarts nothing", grown, "apply", ""),
    ]);
}

#[test]
fn replacement() {
    let asked = |replicas: &[BrokerId], value: &str| {
        with(healthy(), |o| {
            topic(o, replicas);
            o.claims.get_mut(&1).unwrap().replace = Some(value.to_owned());
        })
    };
    let lost = |observed| with(observed, |o| crash(o, 1));
    let discard = "apply, delete PersistentVolumeClaim data-demo-1, AtOnce demo-1";
    let half_done = with(lost(asked(&[0, 1, 2], "true")), |o| {
        object(o, Kind::PersistentVolumeClaim, "data-demo-1").terminating = true
    });
    assert!(message(&lost(asked(&[1], "true"))).contains("no broker but 1 is in sync for t-0"));
    check([
        ("of a running broker passes the gate", asked(&[0, 1, 2], "true"), "apply, Admit(1, Replacement)", "Replacing"),
        (
            "and is an eviction",
            after_pass(asked(&[0, 1, 2], "true")),
            "apply, Admit(1, Replacement), delete PersistentVolumeClaim data-demo-1, Evict demo-1",
            "Replacing",
        ),
        ("of a fenced one waits for no node", lost(asked(&[0, 1, 2], "true")), discard, "Replacing"),
        ("resumes", half_done.clone(), "apply, AtOnce demo-1", "Replacing"),
        ("spares the successor", with(half_done, |o| pod(o, 1).node = None), "apply", "Replacing"),
        ("keeps an only copy", asked(&[1], "true"), "apply", "ReplaceBlocked"),
        ("also of a fenced broker", lost(asked(&[1], "true")), "apply", "ReplaceBlocked"),
        ("unless told", lost(asked(&[1], "accept-data-loss")), discard, "Replacing"),
        ("takes no other word", asked(&[0, 1, 2], "false"), "apply", "ReplaceBlocked"),
        (
            "needs the head",
            with(lost(asked(&[0, 1, 2], "true")), |o| o.head = Head::Absent),
            "apply",
            "MetadataMissing",
        ),
        (
            "does not follow from a deleted claim",
            with(healthy(), |o| object(o, Kind::PersistentVolumeClaim, "data-demo-1").terminating = true),
            "apply",
            "ClaimDeleted",
        ),
    ]);
}

#[test]
fn a_reclaim_policy_that_deletes_is_told_of() {
    for (policy, retained, expected) in [
        (Ok("Retain"), Some(true), "ReclaimPolicyRetain"),
        (Ok("Delete"), Some(false), "ReclaimPolicyDelete"),
        (Err("cannot read it"), None, "VolumesUnreadable"),
    ] {
        let observed = with(healthy(), |o| {
            o.claims.get_mut(&1).unwrap().volume = Some("pv-1".to_owned());
            o.reclaim_policies.insert("pv-1".to_owned(), policy.map(str::to_owned).map_err(str::to_owned));
        });
        let report = plan(&observed, IMAGE).report;
        let (holds, finding) = report.retention.unwrap();
        assert_eq!((holds, finding.reason, report.not_ready), (retained, expected, None));
    }
}

#[test]
fn a_pod_that_keeps_a_deleted_claim_alive_is_not_stopped_while_it_has_an_only_copy() {
    let deleted = |replicas: &[BrokerId], spec: Value| {
        with(edited(healthy(), spec), |o| {
            topic(o, replicas);
            object(o, Kind::PersistentVolumeClaim, "data-demo-2").terminating = true;
        })
    };
    let upgrade = || json!({"image": "b"});
    let crashed = with(deleted(&[2], upgrade()), |o| crash(o, 2));
    for observed in [deleted(&[2], json!({})), deleted(&[2], upgrade()), crashed.clone()] {
        assert_eq!(budget(&plan(&observed, IMAGE)), Budget::Closed { except: None });
    }
    assert_eq!(steps(&plan(&crashed, IMAGE)), "apply");
    check([
        ("by a roll", deleted(&[2], upgrade()), "apply", "ClaimDeleted"),
        ("by hibernation", deleted(&[2], json!({"mode": "Hibernated"})), "apply", "ClaimDeleted"),
        ("but may be without one", deleted(&[0, 1, 2], upgrade()), "apply, Admit(2, Replacement)", "Rolling"),
    ]);
}
