use k8s_openapi::api::{apps, coordination, core, networking, policy, rbac};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::*;
use crate::testing::{applied, demo};

fn every_field() -> Value {
    json!({
        "replicas": 2,
        "minInsyncReplicas": 1,
        "config": {"num.network.threads": 2},
        "resources": {"requests": {"cpu": 1}, "limits": {"memory": "1Gi"}},
        "storage": {"size": "5Gi", "className": "fast"},
        "listeners": [{"name": "plain", "port": 9092}, {
            "name": "metrics",
            "port": 9094,
            "type": "LoadBalancer",
            "allowFrom": [{"ipBlock": {"cidr": "192.0.2.0/24"}}],
            "service": {
                "annotations": {"a": "all", "b": "all"},
                "loadBalancerClass": "nlb",
                "externalTrafficPolicy": "Local",
            },
            "bootstrap": {"nodePort": 32000},
            "brokers": [{"id": 1, "nodePort": 32001, "annotations": {"b": "own"}}],
        }],
        "rack": {"topologyKey": "rack"},
        "pod": {
            "labels": {"team": "data"},
            "annotations": {"note": "a: b\nc"},
            "nodeSelector": {"disk": "ssd"},
            "affinity": {"nodeAffinity": {}},
            "tolerations": [{"operator": "Exists"}],
            "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}],
            "priorityClassName": "high",
            "securityContext": {"fsGroup": 1000},
            "imagePullSecrets": [{"name": "pull"}],
        },
    })
}

fn built(spec: &Value) -> Vec<Manifest> {
    let budget = Some(Budget::Closed { except: Some(1) });
    manifests(&demo(), &applied(spec), Circumstances { brokers: 2, budget, files: BTreeMap::new() })
}

fn all() -> Vec<Manifest> {
    let mut all = built(&every_field());
    all.push(secret::build(&demo(), [7; 32]));
    all
}

fn body(kind: Kind) -> Value {
    all().into_iter().find(|manifest| manifest.kind == kind).unwrap().body
}

#[test]
fn every_field_is_one_that_kubernetes_knows() {
    fn through<K: DeserializeOwned + Serialize>(body: &Value) -> Value {
        json!(K::deserialize(body).unwrap())
    }
    for Manifest { kind, body, .. } in all() {
        let typed = match kind {
            Kind::ConfigMap => through::<core::v1::ConfigMap>,
            Kind::Lease => through::<coordination::v1::Lease>,
            Kind::NetworkPolicy => through::<networking::v1::NetworkPolicy>,
            Kind::PodDisruptionBudget => through::<policy::v1::PodDisruptionBudget>,
            Kind::Role => through::<rbac::v1::Role>,
            Kind::RoleBinding => through::<rbac::v1::RoleBinding>,
            Kind::Secret => through::<core::v1::Secret>,
            Kind::Service => through::<core::v1::Service>,
            Kind::ServiceAccount => through::<core::v1::ServiceAccount>,
            Kind::StatefulSet => through::<apps::v1::StatefulSet>,
            Kind::Pod | Kind::PersistentVolumeClaim => panic!("the StatefulSet makes these"),
        };
        let mut typed = typed(&body);
        // Only a claim that stands alone needs these.
        if let Some(Value::Object(claim)) = typed.pointer_mut("/spec/volumeClaimTemplates/0") {
            claim.retain(|field, _| field != "apiVersion" && field != "kind");
        }
        assert_eq!(typed, body);
    }
}

#[test]
fn all_that_is_built_is_checked_for_a_foreign_owner_first() {
    let checked = demo().objects(2, &applied(&every_field()).settings.listeners);
    for Manifest { kind, name, body } in all() {
        assert_eq!(body["metadata"]["ownerReferences"].is_null(), kind == Kind::Secret, "{kind} {name}");
        assert!(checked.contains(&(kind, name)));
    }
}

/// Changing any of this would have the API server refuse the StatefulSet of every running cluster.
#[test]
fn the_immutable_fields_are_frozen() {
    let mut spec = body(Kind::StatefulSet)["spec"].clone();
    let mutable = ["replicas", "template", "updateStrategy", "persistentVolumeClaimRetentionPolicy"];
    spec.as_object_mut().unwrap().retain(|field, _| !mutable.contains(&field.as_str()));
    let frozen = json!({
        "selector": {"matchLabels": {"taffrail.io/cluster": "demo"}},
        "serviceName": "demo-pods",
        "podManagementPolicy": "Parallel",
        "volumeClaimTemplates": [{
            "metadata": {
                "name": "data",
                "labels": {
                    "app.kubernetes.io/name": "taffrail",
                    "app.kubernetes.io/instance": "demo",
                    "app.kubernetes.io/managed-by": "taffrail-operator",
                    "taffrail.io/cluster": "demo",
                },
            },
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "5Gi"}},
                "storageClassName": "fast",
            },
        }],
    });
    assert_eq!(spec, frozen);
}

#[test]
fn pod_settings_reach_the_pod() {
    let (template, wanted) = (&body(Kind::StatefulSet)["spec"]["template"], &every_field()["pod"]);
    for field in ["nodeSelector", "tolerations", "topologySpreadConstraints", "priorityClassName", "imagePullSecrets"] {
        assert_eq!(template["spec"][field], wanted[field], "{field}");
    }
    assert_eq!(template["spec"]["affinity"]["nodeAffinity"], json!({}));
    assert_eq!(template["metadata"]["labels"]["team"], "data");
    assert_eq!(template["metadata"]["annotations"]["note"], wanted["annotations"]["note"]);
    assert_eq!(template["spec"]["securityContext"]["fsGroup"], 1000);
    assert_eq!(template["spec"]["securityContext"]["runAsNonRoot"], true);
    assert_eq!(template["spec"]["enableServiceLinks"], false);
}

#[test]
fn the_pod_mounts_its_own_settings() {
    let stateful_set = body(Kind::StatefulSet);
    let key = stateful_set["spec"]["template"]["spec"]["volumes"][0]["configMap"]["items"][0]["key"].as_str().unwrap();
    assert_eq!(
        body(Kind::ConfigMap)["data"][key],
        "listeners=plain://:9092,metrics://:9094\n\
         advertised.listeners=plain://demo-broker-{id}.shop.svc:9092\n\
         num.network.threads=2\n\
         min.insync.replicas=1\n"
    );
}

#[test]
fn pods_are_spread_unless_the_spec_says_how() {
    let pod = |spec| built(&spec).pop().unwrap().body["spec"]["template"]["spec"].clone();
    let spread = pod(json!({"rack": {"topologyKey": "rack"}}));
    assert!(spread["affinity"]["podAntiAffinity"].to_string().contains("kubernetes.io/hostname"));
    assert_eq!(spread["topologySpreadConstraints"][0]["topologyKey"], "rack");
    assert_eq!(pod(json!({"pod": {"affinity": {"podAntiAffinity": {}}}}))["affinity"], json!({"podAntiAffinity": {}}));
}

#[test]
fn an_external_service_has_its_own_settings_over_the_shared_ones() {
    let service = |name: &str| all().into_iter().find(|manifest| manifest.name == name).unwrap().body;
    let (bootstrap, broker) = (service("demo-metrics-bootstrap"), service("demo-broker-1-metrics"));
    assert_eq!([&bootstrap, &broker].map(|service| &service["spec"]["ports"][0]["nodePort"]), [32000, 32001]);
    assert_eq!(broker["metadata"]["annotations"], json!({"a": "all", "b": "own"}));
    let shared = ["type", "loadBalancerClass", "externalTrafficPolicy"].map(|field| &broker["spec"][field]);
    assert_eq!(shared, ["LoadBalancer", "nlb", "Local"]);
    let longest = Cluster { name: "a".repeat(40), ..demo() };
    assert!([None, Some(99)].iter().all(|broker| longest.external_service(&"b".repeat(11), *broker).len() <= 63));
}

#[test]
fn a_policy_is_made_only_on_request_and_closes_the_peer_port() {
    assert!(built(&json!({})).iter().all(|manifest| manifest.kind != Kind::NetworkPolicy));
    let rules = body(Kind::NetworkPolicy)["spec"]["ingress"].as_array().unwrap().clone();
    let rules: Vec<_> = rules.iter().map(|rule| json!([rule["ports"][0]["port"], rule["from"]])).collect();
    let expected = json!([
        [9091, [{"podSelector": {"matchLabels": {"taffrail.io/cluster": "demo"}}}]],
        [9404, null],
        [9092, null],
        [9094, [{"ipBlock": {"cidr": "192.0.2.0/24"}}]],
    ]);
    assert_eq!(json!(rules), expected);
}

fn properties(spec: Value) -> String {
    let config_map = built(&spec).into_iter().find(|manifest| manifest.kind == Kind::ConfigMap).unwrap();
    config_map.body["data"][crate::names::properties_key(&applied(&spec).revision)].as_str().unwrap().to_owned()
}

#[test]
fn each_listener_gets_its_protocol_and_its_files() {
    let mutual = json!({"type": "TLS", "clientCASecretRef": {"name": "clients"}});
    let text = properties(json!({
        "authorization": {"type": "ACL", "superUsers": ["User:admin", "User:CN=ops,O=shop"]},
        "listeners": [
            {"name": "a", "port": 2001},
            {"name": "b", "port": 2002, "authentication": {"type": "SCRAM-SHA-256"}},
            {"name": "c", "port": 2003, "tls": {}, "authentication": {"type": "PLAIN"}},
            {"name": "d", "port": 2004, "tls": {}, "authentication": mutual},
        ],
    }));
    let expected = [
        "listener.security.protocol.map=a:PLAINTEXT,b:SASL_PLAINTEXT,c:SASL_SSL,d:SSL",
        "listener.name.b.sasl.enabled.mechanisms=SCRAM-SHA-256",
        "listener.name.c.ssl.keystore.location=/etc/taffrail-tls/c.pem",
        "listener.name.c.sasl.enabled.mechanisms=PLAIN",
        "listener.name.d.ssl.keystore.location=/etc/taffrail-tls/d.pem",
        "listener.name.d.ssl.client.auth=required",
        "listener.name.d.ssl.truststore.location=/etc/taffrail-tls/d.clients.pem",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:admin;User:CN=ops,O=shop",
    ];
    assert_eq!(Vec::from_iter(text.lines().skip(2)), expected);
    assert!(properties(json!({"listeners": [{"name": "ssl", "port": 2001}]})).ends_with("map=ssl:PLAINTEXT\n"));
}

/// The digest is of what the operator wrote before it knew of TLS, logins and ACLs.
#[test]
fn a_cluster_with_no_security_keeps_its_objects_to_the_byte() {
    use sha2::{Digest, Sha256};
    let text: String = all().iter().map(|manifest| manifest.body.to_string()).collect();
    let digest: String = Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(digest, "68513316782e0061");
}
