use taffrail_metadata::Endpoint;

use super::*;
use crate::observe::ExternalService;
use crate::secrets::Files;
use crate::tls::tests::{day, supplied, verify};

const CERTS: &str = "demo-listener-certs";
const CA: &str = "demo-listener-ca";
const CA_KEY: &str = "demo-listener-ca-key";
const BOOTSTRAP: &str = "demo-bootstrap.shop.svc";

fn listening(tls: Value) -> Value {
    json!({"listeners": [{"name": "safe", "port": 9093, "tls": tls}]})
}

fn own() -> Value {
    listening(json!({}))
}

fn from_secret() -> Value {
    listening(json!({"secretRef": {"name": "cert"}}))
}

fn given(observed: Observed, files: Files) -> Observed {
    with(observed, |observed| drop(observed.secrets.insert("cert".to_owned(), files)))
}

/// Passes write Secrets and annotations until they have none left to write.
fn certified(mut observed: Observed) -> Observed {
    for _ in 0..4 {
        let before = (observed.secrets.clone(), observed.pods.clone());
        for step in plan(&observed, IMAGE).steps {
            match step {
                Step::Certify(renewal) => {
                    for (name, files) in renewal.carry_out(&demo(), observed.now).unwrap() {
                        if observed.secrets.insert(name.clone(), files.clone()) != Some(files) {
                            object(&mut observed, Kind::Secret, &name).resource_version.push('1');
                        }
                    }
                }
                Step::Remind { pod: name, version } => {
                    pod(&mut observed, name[5..].parse().unwrap()).certificates = Some(version);
                }
                _ => {}
            }
        }
        if before == (observed.secrets.clone(), observed.pods.clone()) {
            return observed;
        }
    }
    panic!("the operator never comes to rest");
}

fn served(observed: &Observed) -> &[u8] {
    observed.secrets[CERTS].get("safe.pem").unwrap()
}

#[test]
fn what_is_written_and_when() {
    let (own_ca, copied) = (|| certified(running(own())), || certified(given(running(from_secret()), supplied(0))));
    let on = |today, observed| Observed { now: day(today), ..observed };
    let without = |name: &str, observed| with(observed, |observed| drop(observed.secrets.remove(name)));
    let foreign = |observed: &mut Observed| object(observed, Kind::Secret, CA).origin = Origin::Foreign;
    let in_the_way =
        |observed: &mut Observed| object(observed, Kind::Service, "demo-bootstrap").origin = Origin::Foreign;
    let damaged = |observed: &mut Observed| drop(observed.secrets.insert(CA_KEY.to_owned(), Files::default()));
    let new_pod = |observed: &mut Observed| pod(observed, 1).certificates = None;
    check([
        ("a new cluster", fresh(own()), "certify, secret, apply", "Starting"),
        ("at rest", own_ca(), "apply", ""),
        ("59 days on", on(59, own_ca()), "apply", ""),
        ("61 days on", on(61, own_ca()), "certify, apply", ""),
        ("a new pod", with(own_ca(), new_pod), "apply, remind demo-1", ""),
        ("the clients' Secret is deleted", without(CA, own_ca()), "certify, apply", ""),
        ("a name is taken", with(own_ca(), foreign), "", "NameTaken"),
        ("another name is taken", on(61, with(own_ca(), in_the_way)), "certify", "NameTaken"),
        ("the CA is damaged", on(61, with(own_ca(), damaged)), "apply", "SecretUnusable"),
        ("a supplied one at rest", copied(), "apply", ""),
        ("it is renewed", given(copied(), supplied(0)), "certify, apply", ""),
        ("it is deleted", without("cert", copied()), "apply", "SecretUnusable"),
        ("it is emptied", given(copied(), Files::default()), "apply", "SecretUnusable"),
        ("it expires", on(91, copied()), "apply", "SecretUnusable"),
        ("another source restarts nothing", edited(copied(), own()), "certify, apply", ""),
        ("a new cluster lacks its Secret", fresh(from_secret()), "", "SecretUnusable"),
        ("a running one does", edited(healthy(), from_secret()), "apply", "SecretUnusable"),
    ]);
}

#[test]
fn an_unusable_secret_names_its_field_and_changes_no_pod() {
    let authentication = json!({"type": "TLS", "clientCASecretRef": {"name": "cert"}});
    let mutual = json!({"listeners": [{"name": "safe", "port": 9093, "tls": {}, "authentication": authentication}]});
    for (observed, expected) in [
        (edited(healthy(), from_secret()), "tls.secretRef: there is no Secret cert in this namespace"),
        (
            given(edited(healthy(), from_secret()), Files::default()),
            "tls.secretRef: in Secret cert, tls.key is missing",
        ),
        (
            given(edited(healthy(), mutual), Files::default()),
            "authentication.clientCASecretRef: in Secret cert, ca.crt is missing",
        ),
    ] {
        assert_eq!(message(&observed), format!("spec.listeners[safe].{expected}"));
        assert_eq!(plan(&observed, IMAGE).steps, plan(&healthy(), IMAGE).steps);
    }
}

#[test]
fn renewal_goes_on_while_a_spec_is_refused() {
    let observed = Observed { now: day(61), ..edited(certified(running(own())), json!({"replicas": 0})) };
    assert_eq!(steps(&plan(&observed, IMAGE)), "certify, apply");
}

#[test]
fn a_client_that_fetches_the_ca_twice_a_year_is_never_refused() {
    let mut observed = certified(running(own()));
    let (mut trusted, mut bundles) = (observed.secrets[CA].clone(), Vec::new());
    for today in (0..3700).step_by(25) {
        observed.now = day(today);
        verify(&trusted, served(&observed), BOOTSTRAP, day(today)).unwrap();
        observed = certified(observed);
        verify(&trusted, served(&observed), BOOTSTRAP, day(today)).unwrap();
        if today % 175 == 0 {
            trusted = observed.secrets[CA].clone();
        }
        bundles.push(observed.secrets[CA_KEY].0.len() - 1);
    }
    bundles.dedup();
    assert_eq!(bundles, [1, 2, 1, 2, 1]);
}

#[test]
fn after_any_absence_of_the_operator_the_certificate_is_valid_again() {
    for today in [100, 1500, 1820, 1826, 9000] {
        let observed = certified(Observed { now: day(today), ..certified(running(own())) });
        assert_eq!(verify(&observed.secrets[CA], served(&observed), BOOTSTRAP, day(today + 4)), Ok(()), "{today}");
    }
}

#[test]
fn the_certificate_covers_every_address() {
    let named = json!([{"id": 0, "host": "B0.example.com"}]);
    for (type_, hosts) in [("NodePort", ["192.0.2.7", "2001:db8::7"]), ("LoadBalancer", ["lb.example", "192.0.2.9"])] {
        let bootstrap = json!({"host": "kafka.example.com"});
        let listener =
            json!({"name": "safe", "port": 9093, "type": type_, "tls": {}, "bootstrap": bootstrap, "brokers": named});
        let mut observed = certified(running(json!({"listeners": [listener]})));
        assert!(hosts.iter().all(|host| verify(&observed.secrets[CA], served(&observed), host, day(0)).is_err()));

        for (id, host) in (1..).zip(hosts) {
            let is_balanced = type_ == "LoadBalancer";
            pod(&mut observed, id).host_ip = (!is_balanced).then(|| host.to_owned());
            let (listener, ingress) = ("safe".to_owned(), is_balanced.then(|| host.to_owned()));
            let service = ExternalService { listener, node_port: Some(30000), ingress };
            observed.services.insert(demo().external_service("safe", Some(id)), service);
        }
        let registered = &mut image(&mut observed).brokers.get_mut(&0).unwrap().registration.listeners;
        registered.insert("safe".to_owned(), Endpoint { host: "earlier.example".to_owned(), port: 1 });
        let observed = certified(observed);
        let always = ["demo-bootstrap", BOOTSTRAP, "demo-broker-2.shop.svc", "kafka.example.com", "b0.example.com"];
        for host in hosts.into_iter().chain(always).chain(["earlier.example"]) {
            assert_eq!(verify(&observed.secrets[CA], served(&observed), host, day(0)), Ok(()), "{host}");
        }
    }
}

#[test]
fn a_new_broker_is_in_the_certificate_before_it_has_a_pod() {
    let mut observed = certified(running(own()));
    observed.spec["replicas"] = json!(4);
    assert!(steps(&plan(&observed, IMAGE)).starts_with("certify, apply"));
    let observed = certified(observed);
    assert_eq!(verify(&observed.secrets[CA], served(&observed), "demo-broker-3.shop.svc", day(0)), Ok(()));
}

#[test]
fn a_removed_listeners_key_stays_until_its_last_pod_has_gone() {
    let mut observed = certified(after_pass(edited(certified(running(own())), json!({}))));
    assert!(observed.secrets[CERTS].get("safe.pem").is_some());
    (0..3).for_each(|id| pod(&mut observed, id).revision = applied(&json!({})).revision);
    assert_eq!(certified(observed).secrets[CERTS], Files::default());
}
