use super::*;

fn listening(fields: &[&Value]) -> Value {
    let mut listener = json!({"name": "main", "port": 9092});
    listener.as_object_mut().unwrap().extend(fields.iter().flat_map(|more| more.as_object().unwrap().clone()));
    json!({"listeners": [listener]})
}

fn near() -> Value {
    json!({"allowFrom": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]})
}

fn is_in_force(observed: &Observed) -> bool {
    let wanted = crate::validate::settings(&observed.spec, None, IMAGE).unwrap();
    plan(observed, IMAGE).applied.unwrap().settings == wanted
}

#[test]
fn a_listener_is_opened_only_once_every_pod_protects_it() {
    let (login, public) = (json!({"authentication": {"type": "SCRAM-SHA-512"}}), json!({"type": "NodePort"}));
    for (closed, open) in [(json!({}), public), (near(), json!({}))] {
        let (before, protected) = (running(listening(&[&closed])), listening(&[&closed, &login]));
        let at_once = edited(before.clone(), listening(&[&open, &login]));
        assert!(!is_in_force(&at_once) && message(&at_once).contains("first change tls"));

        let rolling = edited(after_pass(edited(before.clone(), protected.clone())), at_once.spec.clone());
        assert!(!is_in_force(&rolling));
        assert!(plan(&rolling, IMAGE).steps.iter().any(|step| matches!(step, Step::Propose(_) | Step::Delete { .. })));

        assert!(is_in_force(&edited(running(protected), at_once.spec)));
        assert!(is_in_force(&edited(before, listening(&[&open]))));
    }
}

#[test]
fn the_policy_of_a_removed_listener_stays_until_no_pod_has_it() {
    let other = json!({"listeners": [{"name": "other", "port": 9093}]});
    let deletes = |observed: &Observed| steps(&plan(observed, IMAGE)).contains("delete NetworkPolicy");
    assert!(!deletes(&edited(running(listening(&[&near()])), other.clone())));
    assert!(deletes(&with(running(other), |observed| _ = object(observed, Kind::NetworkPolicy, "demo-listeners"))));
}
