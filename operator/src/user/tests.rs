use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Event;
use serde_json::{Value, json};
use taffrail_access::Vault;
use taffrail_metadata::{Acl, Entity, Flow, Image, Operation, Record, Scram, SealedCredential, Subject, TopicId};
use tokio::time::Instant;

use super::claim::{Claim, Users};
use super::grants::Grants;
use super::plan::{Credentials, Holders, Plan, plan, plan_without_image};
use super::{login, password, status};
use crate::claims::{ClusterKey, Inventory, Obstacle};
use crate::crd::Mechanism;
use crate::lean::LeanObject;
use crate::secrets::Files;
use crate::testing::demo;

const READY: &str = "Reconciled: ";

/// An image, a ledger, and an API server's worth of KafkaUsers. No operator remembers anything.
struct World {
    image: Image,
    holders: Holders,
    resources: BTreeMap<String, Value>,
    credentials: Credentials,
    counter: i64,
}

fn claim_of(resource: &Value) -> Claim {
    serde_json::from_value::<LeanObject>(resource.clone()).unwrap().into()
}

fn reads(topic: &str) -> Value {
    json!([{"resource": {"type": "Topic", "name": topic}, "operations": ["Read"]}])
}

impl World {
    fn new() -> Self {
        let (holders, resources, credentials) = Default::default();
        Self { image: Image::new(TopicId::from_u128(1)), holders, resources, credentials, counter: 0 }
    }

    /// Each new resource has a password of its own, which stands in for its credential.
    fn apply(&mut self, name: &str, mut spec: Value) {
        self.counter += 1;
        spec["clusterRef"] = json!({"name": "demo"});
        let uid = Timestamp::from_second(self.counter).unwrap().to_string();
        let metadata = json!({"name": name, "namespace": "shop", "uid": uid, "creationTimestamp": uid});
        self.resources.entry(name.to_owned()).or_insert(json!({"metadata": metadata}))["spec"] = spec;
        self.credentials.insert(uid, Ok((Scram::Sha512, SealedCredential(format!("{name}'s")))));
    }

    fn lose_secret(&mut self, name: &str) {
        self.credentials.insert(claim_of(&self.resources[name]).uid, Err(Obstacle::new("SecretUnusable", "gone")));
    }

    fn claims(&self) -> Vec<Arc<Claim>> {
        self.resources.values().map(claim_of).map(Arc::new).collect()
    }

    fn plan(&self) -> Plan {
        plan(&self.image, &self.holders, &self.claims(), &self.credentials)
    }

    fn report(&mut self, plan: &Plan) {
        for (claim, standing) in self.claims().iter().zip(&plan.standings) {
            let status = status::build(claim, standing, true, Timestamp::UNIX_EPOCH);
            self.resources.get_mut(&claim.name).unwrap()["status"] = json!(status);
        }
    }

    fn swap(&mut self) -> Plan {
        let plan = self.plan();
        self.holders = plan.holders.clone();
        plan.records.iter().for_each(|record| self.image.apply(record));
        plan
    }

    /// Returns how many swaps it took.
    fn reconcile(&mut self) -> usize {
        for swaps in 0..20 {
            let plan = self.swap();
            if plan.records.is_empty() {
                self.report(&plan);
                return swaps;
            }
        }
        panic!("the operator never comes to rest");
    }

    fn ready(&self, name: &str) -> String {
        let ready = &claim_of(&self.resources[name]).status.conditions[0];
        format!("{}: {}", ready.reason, ready.message)
    }

    fn grants(&self, user: &str) -> Grants {
        Grants::by_user(&self.image.access).remove(user).unwrap_or_default()
    }

    fn summary(&self, user: &str) -> String {
        let Grants { credentials, acls, quotas } = self.grants(user);
        let acls = acls.iter().map(|Acl { kind, pattern, name, entry }| {
            format!("{:?} {:?} {kind:?} {pattern:?} {name} from {}", entry.permission, entry.operation, entry.host)
        });
        let quotas = quotas.iter().map(|(flow, rate)| format!("{flow:?} {rate}"));
        Vec::from_iter(credentials.into_values().map(|sealed| sealed.0).chain(acls).chain(quotas)).join("; ")
    }
}

#[test]
fn a_spec_becomes_grants_and_then_nothing_is_written() {
    let prefixed = json!({"type": "Group", "name": "g", "patternType": "Prefix"});
    let denial = json!([{"type": "Deny", "resource": prefixed, "operations": ["Read", "Delete"], "host": "::1"}]);
    let cluster = json!([{"resource": {"type": "Cluster"}, "operations": ["IdempotentWrite", "IdempotentWrite"]}]);
    let tls = json!({"type": "TLS"});
    for (spec, user, expected) in [
        (json!({}), "app", "app's"),
        (json!({"userName": "App One", "acls": reads("t")}), "App One", "app's; Allow Read Topic Literal t from *"),
        (
            json!({"acls": denial}),
            "app",
            "app's; Deny Read Group Prefixed g from ::1; Deny Delete Group Prefixed g from ::1",
        ),
        (json!({"acls": cluster}), "app", "app's; Allow IdempotentWrite Cluster Literal kafka-cluster from *"),
        (
            json!({"quotas": {"producerByteRate": "1Mi", "consumerByteRate": "7"}}),
            "app",
            "app's; Produce 1048576; Fetch 7",
        ),
        (json!({"authentication": tls, "quotas": {"consumerByteRate": 7}}), "CN=app", "Fetch 7"),
        (json!({"authentication": tls, "userName": r"CN=a\,b,O=shop"}), r"CN=a\,b,O=shop", ""),
    ] {
        let mut world = World::new();
        world.apply("app", spec.clone());
        world.reconcile();
        assert_eq!((world.summary(user).as_str(), world.ready("app").as_str()), (expected, READY), "{spec}");
        let before = (world.resources.clone(), world.holders.clone());
        let secret = if spec["authentication"] == tls { Value::Null } else { json!({"name": "demo-user-app"}) };
        let status = &before.0["app"]["status"];
        assert_eq!((&status["principal"], &status["secretRef"]), (&json!(format!("User:{user}")), &secret));
        assert_eq!(world.reconcile(), 0);
        assert_eq!((world.resources, world.holders), before);
    }
}

#[test]
fn every_operation_is_kafkas_of_that_name() {
    let names =
        "All Read Write Create Delete Alter Describe ClusterAction DescribeConfigs AlterConfigs IdempotentWrite";
    for name in names.split(' ') {
        let mut world = World::new();
        world.apply("app", json!({"acls": [{"resource": {"type": "Cluster"}, "operations": [name]}]}));
        world.reconcile();
        assert!(world.summary("app").contains(&format!("Allow {name} Cluster")), "{name}");
    }
}

#[test]
fn a_refusal_names_the_field_and_leaves_the_user_as_it_was() {
    let rule = |resource: Value| json!({"acls": [reads("t")[0], {"resource": resource, "operations": ["All"]}]});
    let far = json!([{"resource": {"type": "Cluster"}, "operations": ["All"], "host": "a.example"}]);
    let source = |type_: &str, name: &str| json!({"type": type_, "passwordSecretRef": {"name": name}});
    for (spec, expected) in [
        (rule(json!({"type": "Topic"})), "spec.acls[1].resource.name is missing"),
        (rule(json!({"type": "Cluster", "name": "demo"})), "spec.acls[1].resource: Cluster takes neither"),
        (rule(json!({"type": "Topic", "name": "*", "patternType": "Prefix"})), "spec.acls[1].resource: * needs"),
        (rule(json!({"type": "topic", "name": "t"})), "spec.acls[1].resource.type: unknown variant"),
        (rule(json!({"type": "Topic", "name": "t".repeat(2000)})), "spec: an ACL's resource and principal have"),
        (json!({"acls": far}), "spec.acls[0].host: \"a.example\" is not one IP address"),
        (json!({"quotas": {"producerByteRate": "0"}}), "spec.quotas.producerByteRate must be at least 1"),
        (json!({"authentication": source("PLAIN", "../../other/secrets/a")}), "is not the name of a Secret"),
    ] {
        let mut world = World::new();
        world.apply("app", json!({"acls": reads("old")}));
        world.reconcile();
        world.apply("app", spec);
        assert_eq!(world.reconcile(), 0);
        assert!(
            world.ready("app").starts_with("InvalidSpec") && world.ready("app").contains(expected),
            "{}",
            world.ready("app")
        );
        assert_eq!(world.resources["app"]["status"]["principal"], "User:app");
    }
    let subject = |name: &str| json!({"authentication": {"type": "TLS"}, "userName": name});
    for (spec, expected) in [
        (json!({"userName": "*"}), "spec.userName: * stands for many"),
        (json!({"userName": "ANONYMOUS"}), "spec.userName: ANONYMOUS stands for many"),
        (json!({"userName": "a\nb"}), "no control character"),
        (subject("app"), "is not a subject"),
        (subject("CN=app, O=shop"), "is not a subject"),
        (subject("cn=app"), "brokers spell this subject \"CN=app\""),
        (json!({"authentication": source("TLS", "a")}), "passwordSecretRef: a user of type TLS has no password"),
    ] {
        let mut world = World::new();
        world.apply("app", spec);
        assert_eq!((world.reconcile(), world.holders.len()), (0, 0));
        assert!(world.ready("app").contains(expected), "{}", world.ready("app"));
    }
}

#[test]
fn drift_is_taken_back_and_other_users_are_left_alone() {
    let mut world = World::new();
    world.apply("app", json!({"acls": reads("t"), "quotas": {"producerByteRate": 5}}));
    world.reconcile();
    let (wanted, acl) = (world.grants("app"), world.grants("app").acls.pop_first().unwrap());
    let (mut wider, mut others) = (acl.clone(), acl.clone());
    (wider.entry.operation, others.entry.principal) = (Operation::All, "User:other".to_owned());
    let password = |user: &str, scram, sealed: Option<&str>| {
        let sealed = sealed.map(|text| SealedCredential(text.to_owned()));
        Record::SetCredential { user: user.to_owned(), scram, sealed }
    };
    let quota = |client, flow, rate| Record::SetQuota {
        entity: Entity { user: Subject::Named("app".to_owned()), client },
        flow,
        rate,
    };
    for (record, swaps) in [
        (password("app", Scram::Sha512, Some("changed")), 1),
        (password("app", Scram::Sha512, None), 1),
        (password("app", Scram::Sha256, Some("a second way in")), 1),
        (Record::AddAcl(wider.into()), 1),
        (Record::RemoveAcl(acl.into()), 1),
        (quota(Subject::Absent, Flow::Produce, None), 1),
        (quota(Subject::Absent, Flow::Fetch, Some(1)), 1),
        (quota(Subject::Named("one client".to_owned()), Flow::Fetch, Some(1)), 0),
        (password("other", Scram::Sha512, Some("by hand")), 0),
        (Record::AddAcl(others.into()), 0),
    ] {
        world.image.apply(&record);
        assert_eq!((world.reconcile(), &world.grants("app")), (swaps, &wanted), "{record:?}");
    }
    world.resources.clear();
    world.reconcile();
    assert_eq!(world.summary("other"), "by hand; Allow Read Topic Literal t from *");
}

#[test]
fn a_deletion_or_a_new_name_revokes_wherever_the_operator_stopped() {
    for swaps_before in [1, 2] {
        let mut world = World::new();
        let spec = json!({"acls": reads("t"), "quotas": {"producerByteRate": 5}});
        ["deleted", "renamed"].into_iter().for_each(|name| world.apply(name, spec.clone()));
        (0..swaps_before).for_each(|_| drop(world.swap()));
        world.resources.remove("deleted");
        world.apply("renamed", json!({"userName": "new"}));
        assert!(world.plan().held_back(&Obstacle::new("ClusterPaused", "")).records.is_empty());
        assert!(world.plan().holders.contains_key("deleted"), "it stays in the ledger until it has nothing");
        assert_eq!(world.swap().revoked, ["deleted", "renamed"]);
        world.reconcile();
        assert_eq!(Vec::from_iter(Grants::by_user(&world.image.access).into_keys()), ["new"]);
        assert_eq!(Vec::from_iter(world.holders.keys()), ["new"]);
    }
}

#[test]
fn of_two_claims_the_holder_keeps_the_user_and_its_heir_gets_none_of_its_grants() {
    for heir_has_secret in [true, false] {
        let mut world = World::new();
        world.apply("older", json!({"userName": "elsewhere"}));
        world.apply("holder", json!({"userName": "app", "acls": reads("t")}));
        world.reconcile();
        world.apply("older", json!({"userName": "app"}));
        world.reconcile();
        assert_eq!(
            world.ready("older"),
            "Conflict: the user app belongs to the KafkaUser holder: delete one of the two"
        );
        assert_eq!(world.resources["older"]["status"]["principal"], Value::Null);
        assert_eq!(world.resources["holder"]["status"]["conditions"][1]["reason"], "SameUser");
        assert_eq!(world.summary("app"), "holder's; Allow Read Topic Literal t from *");

        let made_at = world.image.access.made_at["app"];
        world.image.sequence += 1;
        world.resources.remove("holder");
        if !heir_has_secret {
            world.lose_secret("older");
        }
        assert_eq!(world.reconcile(), 1);
        assert_eq!(world.summary("app"), if heir_has_secret { "older's" } else { "" });
        assert_ne!(world.image.access.made_at.get("app"), Some(&made_at), "the holder's connections must end");
    }
}

#[test]
fn a_rename_that_is_refused_revokes_nothing() {
    let mut world = World::new();
    world.apply("first", json!({}));
    world.apply("second", json!({}));
    world.reconcile();
    world.apply("second", json!({"userName": "first"}));
    assert_eq!((world.reconcile(), world.summary("second").as_str()), (0, "second's"));
}

#[test]
fn a_lost_secret_or_cluster_changes_only_status() {
    let mut world = World::new();
    world.apply("app", json!({}));
    world.reconcile();
    world.lose_secret("app");
    assert_eq!((world.reconcile(), world.ready("app").as_str()), (0, "SecretUnusable: gone"));
    world.report(&plan_without_image(&Obstacle::new("ClusterNotFound", "none"), &world.claims()));
    assert_eq!(world.ready("app"), "ClusterNotFound: none");
    assert_eq!(world.resources["app"]["status"]["secretRef"]["name"], "demo-user-app");
}

#[test]
fn status_says_when_acls_bind_nobody() {
    let mut world = World::new();
    world.apply("app", json!({"acls": reads("t")}));
    world.reconcile();
    let status = status::build(&world.claims()[0], &world.plan().standings[0], false, Timestamp::UNIX_EPOCH);
    assert!(status.conditions[0].status == "True" && status.conditions[0].message.contains("spec.authorization"));
}

#[test]
fn many_users_take_few_swaps() {
    let mut world = World::new();
    (0..600).for_each(|number| world.apply(&format!("u{number}"), json!({"acls": reads("t")})));
    assert_eq!((world.reconcile(), world.image.access.credentials.len()), (3, 600));
    world.resources.clear();
    assert_eq!((world.reconcile(), world.holders.len()), (3, 0));
    assert_eq!(*world.image.access, Default::default());
}

#[test]
fn a_ledger_is_served_with_no_claims_but_not_before_they_are_listed() {
    let (mut inventory, key) = (Inventory::<Users>::default(), ClusterKey { namespace: "a".into(), name: "b".into() });
    inventory.set_duty(&key, true);
    assert_eq!(inventory.clusters().count(), 0, "every user would look deleted");
    inventory.record(Event::InitDone, Instant::now());
    assert_eq!(inventory.clusters().count(), 1);
    inventory.set_duty(&key, false);
    assert!(inventory.work(&key).is_none());
}

#[test]
fn a_password_is_sealed_anew_only_if_it_or_the_peer_secret_has_changed() {
    let (vault, mut image, scram) = (Vault::new(b"one"), World::new().image, Scram::Sha256);
    let (sealed, is_new) = login::seal(&vault, &image.access, "app", scram, "pencil");
    image.apply(&Record::SetCredential { user: "app".to_owned(), scram, sealed: Some(sealed.clone()) });
    assert!(is_new);
    assert_eq!(login::seal(&vault, &image.access, "app", scram, "pencil"), (sealed, false));
    assert!(login::seal(&vault, &image.access, "app", scram, "pen").1);
    assert!(login::seal(&Vault::new(b"another"), &image.access, "app", scram, "pencil").1);
}

#[test]
fn a_password_is_read_as_its_author_meant_it() {
    let read = |bytes: &[u8]| password::read(&Files::from_iter([("k", bytes)]), "k");
    assert_eq!(read("\u{feff} hunter 2 \r\n".as_bytes()).unwrap(), " hunter 2 ");
    for bad in [&b""[..], b"\n", b"hunter\n2", b"hunter\0", b"hunter\xff", &[b'a'; 1025]] {
        let fault = read(bad).unwrap_err();
        assert!(fault.starts_with("the key \"k\"") && !fault.contains("hunter"), "{fault}");
    }
    let generated = password::generate([0xfb; 24]);
    assert!(generated.len() == 32 && generated.bytes().all(|byte| byte.is_ascii_alphanumeric()));
}

#[test]
fn quotes_stay_text_in_the_jaas_line() {
    let files = password::files("a\"b", Mechanism::Plain, r#"c\";"#);
    let expected =
        r#"org.apache.kafka.common.security.plain.PlainLoginModule required username="a\"b" password="c\\\";";"#;
    assert_eq!(files.get("sasl.jaas.config"), Some(expected.as_bytes()));
    assert_eq!(files.get("password"), Some(&br#"c\";"#[..]));
}

#[test]
fn only_a_secret_that_we_made_for_this_resource_is_written() {
    let mut world = World::new();
    world.apply("app", json!({}));
    let claim = claim_of(&world.resources["app"]);
    let ours = password::manifest(&demo(), &claim, &Files::default()).body["metadata"].take();
    let with = |edits: &[(&str, Value)]| {
        let mut metadata = ours.clone();
        edits.iter().for_each(|(path, value)| *metadata.pointer_mut(path).unwrap() = value.clone());
        let checked = password::check_origin(&claim, &serde_json::from_value(metadata).unwrap());
        checked.err().map_or("", |obstacle| obstacle.reason)
    };
    let (orphaned, earlier) = (("/ownerReferences", json!([])), ("/ownerReferences/0/uid", json!("earlier")));
    assert_eq!(with(&[]), "");
    assert_eq!(with(std::slice::from_ref(&orphaned)), "");
    assert_eq!(with(std::slice::from_ref(&earlier)), "Pending");
    assert_eq!(with(&[earlier, ("/ownerReferences/0/kind", json!("SealedSecret"))]), "NameTaken");
    assert_eq!(with(&[orphaned.clone(), ("/labels", json!({}))]), "NameTaken");
    assert_eq!(with(&[orphaned, ("/annotations", json!({}))]), "NameTaken");
}
