//! Racks, and addresses outside Kubernetes.

use taffrail_metadata::{Endpoint, Site};

use super::*;
use crate::observe::{ExternalService, Node};

/// One broker, whose listener "out" has these further fields.
fn exposed(mut listener: Value) -> Observed {
    (listener["name"], listener["port"]) = (json!("out"), json!(9094));
    with(running(json!({"replicas": 1, "listeners": [listener], "rack": {"topologyKey": "zone"}})), |o| {
        let labels = [("zone".to_owned(), "north".to_owned())].into();
        o.nodes.insert("node".to_owned(), Ok(Node { labels, address: Some("192.0.2.1".to_owned()) }));
        pod(o, 0).host_ip = Some("10.0.0.1".to_owned());
        for (name, node_port) in [("demo-broker-0-out", 30001), ("demo-out-bootstrap", 30000)] {
            let (listener, ingress) = ("out".to_owned(), Some(format!("{name}.example")));
            o.services.insert(name.to_owned(), ExternalService { listener, node_port: Some(node_port), ingress });
        }
    })
}

/// The broker runs with the site that a pass gives it.
fn settled(observed: Observed) -> Observed {
    with(observed, |o| {
        let site = site(o);
        o.config_files.insert(Site::key(0), json!(site).to_string());
        let registration = &mut image(o).brokers.get_mut(&0).unwrap().registration;
        (registration.rack, registration.listeners) = (site.rack, site.listeners);
        image(o).balanced_racks = image(o).racks();
    })
}

fn site(observed: &Observed) -> Site {
    serde_json::from_str(body(&plan(observed, IMAGE), Kind::ConfigMap)["data"][Site::key(0)].as_str().unwrap()).unwrap()
}

fn forbid_nodes(observed: &mut Observed) {
    observed.nodes.insert("node".to_owned(), Err("cannot read Node node: forbidden".to_owned()));
}

#[test]
fn addresses() {
    let (node_port, balancer) = (json!({"type": "NodePort"}), json!({"type": "LoadBalancer"}));
    let broker = json!({"id": 0, "host": "2001:db8::1", "port": 1});
    let given = json!({"type": "NodePort", "bootstrap": {"host": "k"}, "brokers": [broker]});
    for (observed, advertised, bootstrap) in [
        (exposed(node_port.clone()), "192.0.2.1:30001", "192.0.2.1:30000"),
        (with(exposed(node_port), forbid_nodes), "10.0.0.1:30001", "10.0.0.1:30000"),
        (exposed(balancer), "demo-broker-0-out.example:9094", "demo-out-bootstrap.example:9094"),
        (exposed(given), "[2001:db8::1]:1", "k:30000"),
    ] {
        let observed = settled(observed);
        assert_eq!(site(&observed).listeners.values().map(Endpoint::to_string).collect::<Vec<_>>(), [advertised]);
        let listener = &applied(&observed.spec).settings.listeners[0];
        assert_eq!(bootstrap_servers(&observed, listener).as_deref(), Some(bootstrap));
    }
}

#[test]
fn a_broker_is_restarted_for_a_new_site_and_never_for_a_missing_one() {
    let base = || settled(exposed(json!({"type": "LoadBalancer"})));
    let ingress = |host: Option<&str>| {
        with(base(), |o| o.services.get_mut("demo-broker-0-out").unwrap().ingress = host.map(str::to_owned))
    };
    let label = |rack: &str| {
        let labels = [("zone".to_owned(), rack.to_owned())].into();
        with(base(), |o| _ = o.nodes.insert("node".to_owned(), Ok(Node { labels, address: None })))
    };
    let rolls = "apply, Admit(0, Restart)";
    let upgrade = |o: &mut Observed| o.spec["image"] = json!("broker:2");
    check([
        ("settled", base(), "apply", ""),
        ("a new address", ingress(Some("other")), rolls, "Rolling"),
        ("no address", ingress(None), "apply", "AddressPending"),
        ("a roll waits for it", with(ingress(None), upgrade), "apply", "AddressPending"),
        ("a new rack", label("south"), rolls, "Rolling"),
        ("no rack", label(""), "apply", "RackUnknown"),
        ("a node that can no longer be read", with(base(), forbid_nodes), "apply", ""),
        ("or never could", settled(with(exposed(json!({})), forbid_nodes)), "apply", "RackUnknown"),
    ]);
    assert_eq!(budget(&plan(&with(ingress(None), upgrade), IMAGE)), Budget::Open);
    assert_eq!(site(&with(base(), |o| o.pods.clear())), site(&base()), "it is kept while the pod is away");
}

#[test]
fn a_removed_listeners_services_are_deleted() {
    let guarded = settled(exposed(json!({"type": "NodePort", "allowFrom": [{"podSelector": {}}]})));
    let deleted = steps(&plan(&edited(guarded, json!({"replicas": 1})), IMAGE));
    assert!(
        deleted.starts_with("delete Service demo-broker-0-out, delete Service demo-out-bootstrap, apply"),
        "{deleted}"
    );
}

#[test]
fn a_node_port_passes_only_from_a_service_that_goes() {
    let ask = |name: &str| {
        let listener = json!({"name": name, "port": 9094, "type": "NodePort", "bootstrap": {"nodePort": 30001}});
        with(settled(exposed(json!({"type": "NodePort"}))), |o| o.spec["listeners"] = json!([listener]))
    };
    assert!(message(&ask("out")).contains("Service demo-broker-0-out has nodePort 30001"));
    assert!(steps(&plan(&ask("renamed"), IMAGE)).starts_with("delete Service demo-broker-0-out"));
}
