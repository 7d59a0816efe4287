use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Event;
use serde_json::{Value, json};
use taffrail_metadata::proposals::{self, Layout};
use taffrail_metadata::{Endpoint, Image, Record, Registration, TopicId, Trust, uuid_text};
use tokio::time::Instant;

use super::plan::{Fate, Plan, plan, plan_without_image};
use super::{Topics, status};
use crate::claims::{ClusterKey, Inventory, ORDER_LIFETIME, Obstacle, Work};
use crate::lean::LeanObject;

/// An image, an API server's worth of KafkaTopics, and an operator that watches them.
struct World {
    image: Image,
    resources: BTreeMap<String, Value>,
    inventory: Inventory<Topics>,
    now: Instant,
    counter: u64,
    swaps: usize,
}

fn key() -> ClusterKey {
    ClusterKey { namespace: "shop".into(), name: "demo".into() }
}

fn object(resource: &Value) -> LeanObject {
    serde_json::from_value(resource.clone()).unwrap()
}

impl World {
    /// Three brokers are declared.
    fn with_started(brokers: i32) -> Self {
        let mut image = Image::new(TopicId::from_u128(1));
        image.declared_brokers = Some(3);
        for broker in 0..brokers {
            let registration = Box::new(Registration {
                incarnation: TopicId::nil(),
                volume: TopicId::nil(),
                claim: None,
                peer: Endpoint { host: "host".into(), port: 1 },
                listeners: BTreeMap::new(),
                rack: None,
                max_format_level: 1,
            });
            image.apply(&Record::Register { broker, registration, trust: Trust::Blank });
        }
        let (resources, inventory) = Default::default();
        Self { image, resources, inventory, now: Instant::now(), counter: 100, swaps: 0 }
    }

    fn new() -> Self {
        Self::with_started(3)
    }

    /// As a Kafka client would.
    fn create_topic(&mut self, name: &str, partitions: i32, factor: i16, configs: Value) {
        self.counter += 1;
        let layout = Layout::Counts { partitions: Some(partitions), replication_factor: Some(factor) };
        let (id, configs) = (TopicId::from_u128(self.counter.into()), serde_json::from_value(configs).unwrap());
        let records = proposals::create_topic(&self.image, id, name, &layout, &configs).unwrap();
        self.commit(&records);
    }

    fn commit(&mut self, records: &[Record]) {
        records.iter().for_each(|record| self.image.apply(record));
    }

    fn apply(&mut self, name: &str, mut spec: Value) {
        self.counter += 1;
        spec["clusterRef"] = json!({"name": "demo"});
        let created = Timestamp::from_second(self.counter as i64).unwrap().to_string();
        let metadata = json!({"name": name, "namespace": "shop", "uid": created, "creationTimestamp": created});
        let resource = self.resources.entry(name.to_owned()).or_insert(json!({"metadata": metadata}));
        resource["spec"] = spec;
        self.inventory.record(Event::Apply(object(resource)), self.now);
    }

    fn delete(&mut self, name: &str) {
        let gone = self.resources.remove(name).unwrap();
        self.inventory.record(Event::Delete(object(&gone)), self.now);
    }

    fn work(&self) -> Work<Topics> {
        self.inventory.work(&key()).unwrap_or(Work { claims: Vec::new(), orders: Vec::new(), changed: Arc::default() })
    }

    fn plan(&mut self) -> Plan {
        let Work { claims, orders, .. } = self.work();
        plan(&self.image, &claims, &orders, || {
            self.counter += 1;
            TopicId::from_u128(self.counter.into())
        })
    }

    /// Returns how many statuses changed.
    fn report(&mut self, plan: &Plan) -> usize {
        self.counter += 1;
        let mut written = 0;
        for (claim, standing) in self.work().claims.iter().zip(&plan.standings) {
            let status = status::build(claim, standing, Timestamp::from_second(self.counter as i64).unwrap());
            written += usize::from(status != claim.status);
            let resource = self.resources.get_mut(&claim.name).unwrap();
            resource["status"] = json!(status);
            self.inventory.record(Event::Apply(object(resource)), self.now);
        }
        written
    }

    /// One pass, after which another must find nothing to write.
    fn reconcile(&mut self) -> Vec<Fate> {
        let mut next = self.plan();
        while !next.records.is_empty() {
            self.swaps += 1;
            assert!(self.swaps < 100, "the plans do not settle");
            self.commit(&next.records);
            next = self.plan();
        }
        self.report(&next);
        self.inventory.settle(&key(), |_| true);
        let again = self.plan();
        assert_eq!((self.report(&again), again.records), (0, Vec::new()));
        next.fates
    }

    fn status(&self, name: &str) -> &Value {
        &self.resources[name]["status"]
    }

    fn ready(&self, name: &str) -> String {
        let ready = &self.status(name)["conditions"][0];
        format!("{}: {}", ready["reason"].as_str().unwrap(), ready["message"].as_str().unwrap())
    }

    /// Partitions, the replicas that each has or is heading for, and configs.
    fn topic(&self, name: &str) -> Value {
        let Some(topic) = self.image.topic_named(name) else { return Value::Null };
        let mut factors: Vec<_> = (topic.partitions.iter())
            .map(|each| each.reassignment.as_ref().map_or(&each.replicas, |moving| &moving.target).len())
            .collect();
        factors.dedup();
        json!([topic.partitions.len(), factors, topic.configs])
    }

    fn id(&self, name: &str) -> Option<String> {
        self.image.topic_named(name).map(|topic| uuid_text(topic.id))
    }
}

const READY: &str = "Reconciled: ";

#[test]
fn a_new_topic() {
    for (spec, topic) in [
        (json!({}), json!([1, [3], {}])),
        (json!({"partitions": 6, "replicationFactor": 2}), json!([6, [2], {}])),
        (json!({"config": {"retention.ms": 8.64e7}}), json!([1, [3], {"retention.ms": "86400000"}])),
        (json!({"config": {"retention.ms": "\u{feff}5\r\n"}}), json!([1, [3], {"retention.ms": "5"}])),
        (json!({"config": {"preallocate": true}}), json!([1, [3], {"preallocate": "true"}])),
        (json!({"config": {"min.cleanable.dirty.ratio": 0.1}}), json!([1, [3], {"min.cleanable.dirty.ratio": "0.1"}])),
        (
            json!({"config": {"cleanup.policy": "Compact, delete"}}),
            json!([1, [3], {"cleanup.policy": "compact,delete"}]),
        ),
    ] {
        let mut world = World::new();
        world.apply("t", spec.clone());
        world.reconcile();
        assert_eq!((world.topic("t"), world.ready("t")), (topic, READY.to_owned()), "{spec}");
        assert_eq!(world.status("t")["topicID"], json!(world.id("t")));
    }
}

#[test]
fn a_bad_spec_names_its_field_and_stops_no_other() {
    for (spec, words) in [
        (json!({"partitions": "six"}), "spec.partitions: invalid type"),
        (json!({"partitions": 0}), "spec.partitions must be at least 1"),
        (json!({"partitions": 100_000}), "spec.partitions: a cluster holds"),
        (json!({"replicationFactor": -1}), "spec.replicationFactor must be at least 1"),
        (json!({"replicationFactor": 4}), "spec.replicationFactor is 4, but the cluster has only 3 brokers"),
        (json!({"topicName": "a b"}), "spec.topicName: the topic name \"a b\" contains ' '"),
        (json!({"topicName": "__consumer_offsets"}), "spec.topicName: __consumer_offsets is the brokers' own"),
        (json!({"topicName": "a_b"}), "spec.topicName: the name \"a_b\" collides"),
        (json!({"deletionPolicy": "Purge"}), "spec.deletionPolicy: unknown variant"),
        (json!({"config": {"retention.sm": 1}}), "spec.config: unknown topic config \"retention.sm\""),
        (json!({"config": {"retention.ms": "1d"}}), "spec.config: retention.ms must be a whole number"),
        (json!({"config": {"retention.ms": 1.5}}), "spec.config: retention.ms must be a whole number"),
        (json!({"config": {"retention.ms": [1]}}), "spec.config: retention.ms must be a string, a number"),
        (json!({"config": {"min.insync.replicas": 4}}), "spec.config: min.insync.replicas is 4, but"),
    ] {
        let mut world = World::new();
        world.apply("a.b", json!({}));
        world.apply("bad", spec);
        world.apply("z", json!({}));
        world.reconcile();
        assert!(world.ready("bad").starts_with(&format!("InvalidSpec: {words}")), "{}", world.ready("bad"));
        assert_eq!(world.image.topic_ids.keys().collect::<Vec<_>>(), ["a.b", "z"]);
        assert_eq!([world.ready("a.b"), world.ready("z")], [READY; 2]);
    }
}

#[test]
fn an_existing_topic() {
    let (forever, throttle) = (json!({"retention.ms": "-1"}), json!({"leader.replication.throttled.replicas": "*"}));
    let (compact, roomy) = (json!({"cleanup.policy": "compact"}), json!({"segment.ms": "9"}));
    let moving = "ChangingReplicationFactor: 0 of 4 partitions have 3 replicas";
    // The topic has 2 partitions of 2 replicas, and the configs in the first column.
    for (configs, spec, after, ready) in [
        (json!({}), json!({}), json!([2, [2], {}]), READY),
        (json!({}), json!({"partitions": 5}), json!([5, [2], {}]), READY),
        (json!({}), json!({"replicationFactor": 1}), json!([2, [1], {}]), READY),
        (json!({}), json!({"partitions": 4, "replicationFactor": 3}), json!([4, [3], {}]), moving),
        (roomy.clone(), json!({"config": {"flush.ms": 1}}), json!([2, [2], {"flush.ms": "1"}]), READY),
        (throttle.clone(), json!({}), json!([2, [2], throttle]), READY),
        (json!({"retention.ms": "5"}), json!({}), json!([2, [2], {}]), READY),
        (forever.clone(), json!({"config": {"retention.ms": 5}}), json!([2, [2], {"retention.ms": "5"}]), READY),
        (forever.clone(), json!({"partitions": 3}), json!([2, [2], forever]), "AdoptionRefused: spec.config lacks"),
        (compact.clone(), json!({}), json!([2, [2], compact]), "AdoptionRefused: spec.config lacks"),
        (roomy.clone(), json!({"partitions": 1}), json!([2, [2], roomy]), "InvalidSpec: spec.partitions is 1, but"),
        (roomy.clone(), json!({"partitions": 3, "replicationFactor": 4}), json!([2, [2], roomy]), "InvalidSpec"),
        (json!({}), json!({"config": {"min.insync.replicas": 3}}), json!([2, [2], {}]), "InvalidSpec: spec.config"),
    ] {
        let mut world = World::new();
        world.create_topic("t", 2, 2, configs);
        let id = world.id("t");
        world.apply("t", spec.clone());
        world.reconcile();
        assert_eq!((world.topic("t"), &world.id("t")), (after, &id), "{spec}");
        assert!(world.ready("t").starts_with(ready), "{spec}: {}", world.ready("t"));
        let adopted = [READY, moving].contains(&ready);
        assert_eq!(world.status("t")["topicID"], json!(id.filter(|_| adopted)), "{spec}");
    }
}

#[test]
fn drift_is_taken_back() {
    let mut world = World::new();
    world.apply("t", json!({"replicationFactor": 2, "config": {"segment.ms": 9}}));
    world.reconcile();
    let (wanted, topic) = (world.topic("t"), world.image.topic_ids["t"]);
    let partition = taffrail_metadata::PartitionId { topic, index: 0 };
    for drift in [
        Record::SetTopicConfigs { topic, configs: [("retention.ms".into(), "-1".into())].into() },
        Record::Reassign { partition, target: [0, 1, 2][..].into() },
        Record::DeleteTopic { topic },
    ] {
        world.commit(std::slice::from_ref(&drift));
        assert_ne!(world.topic("t"), wanted);
        world.reconcile();
        assert_eq!((world.topic("t"), world.ready("t")), (wanted.clone(), READY.to_owned()), "{drift:?}");
        assert_eq!(world.status("t")["topicID"], json!(world.id("t")));
    }
}

#[test]
fn the_holder_wins_a_conflict_and_otherwise_the_older() {
    let mut world = World::new();
    world.apply("z-older", json!({"topicName": "T", "partitions": 2}));
    world.apply("a-newer", json!({"topicName": "T", "partitions": 3}));
    world.reconcile();
    assert_eq!(world.topic("T")[0], 2);
    assert_eq!(world.ready("z-older"), READY);
    assert!(world.ready("a-newer").starts_with("Conflict: the topic T belongs to the KafkaTopic z-older"));
    for (name, other) in [("z-older", "a-newer"), ("a-newer", "z-older")] {
        let conflict = &world.status(name)["conditions"][1];
        assert!(conflict["status"] == "True" && conflict["message"].as_str().unwrap().contains(other));
    }

    world.resources.get_mut("a-newer").unwrap()["metadata"]["creationTimestamp"] = json!("1970-01-01T00:00:00Z");
    world.apply("a-newer", json!({"topicName": "T", "partitions": 3}));
    world.reconcile();
    assert_eq!(world.topic("T")[0], 2);

    world.delete("z-older");
    world.reconcile();
    assert_eq!((&world.topic("T")[0], world.ready("a-newer")), (&json!(3), READY.to_owned()));
    assert_eq!(world.status("a-newer")["conditions"][1]["status"], "False");
}

#[test]
fn what_a_deletion_does() {
    fn delete() -> Value {
        json!({"deletionPolicy": "Delete"})
    }
    fn relist(world: &mut World) {
        world.inventory.record(Event::Init, world.now);
        world.inventory.record(Event::InitDone, world.now);
    }
    // Each starts from the resource "t" with the policy Delete, which holds its topic.
    type Story = fn(&mut World);
    let stories: [(Story, &str); 10] = [
        (|world| world.delete("t"), "gone"),
        (
            |world| {
                world.apply("t", json!({}));
                world.delete("t");
            },
            "kept",
        ),
        (
            |world| {
                world.delete("t");
                world.apply("t", delete());
            },
            "new",
        ),
        (
            |world| {
                world.apply("u", json!({"topicName": "t"}));
                world.delete("t");
            },
            "kept",
        ),
        (
            |world| {
                world.apply("u", json!({"topicName": "t", "deletionPolicy": "Delete"}));
                world.reconcile();
                world.delete("u");
            },
            "kept",
        ),
        (
            |world| {
                world.delete("t");
                world.commit(&[Record::DeleteTopic { topic: world.image.topic_ids["t"] }]);
                world.create_topic("t", 1, 1, json!({}));
            },
            "new",
        ),
        (
            |world| {
                world.image.declared_settings.insert("delete.topic.enable".into(), "false".into());
                world.delete("t");
            },
            "kept",
        ),
        (relist, "kept"),
        // A replica that stood by still has the order, and the leader had missed it.
        (
            |world| {
                let status = world.status("t").clone();
                world.delete("t");
                world.apply("u", json!({"topicName": "t"}));
                world.resources.get_mut("u").unwrap()["status"] = status;
                world.apply("u", json!({"topicName": "t"}));
            },
            "kept",
        ),
        (
            |world| {
                world.delete("t");
                world.now += ORDER_LIFETIME + Duration::from_secs(1);
                world.apply("other", json!({}));
            },
            "kept",
        ),
    ];
    for (number, (story, expected)) in stories.into_iter().enumerate() {
        let mut world = World::new();
        world.apply("t", delete());
        world.reconcile();
        let before = world.id("t");
        story(&mut world);
        world.reconcile();
        let outcome = world.id("t").map_or("gone", |id| if Some(id) == before { "kept" } else { "new" });
        assert_eq!(outcome, expected, "story {number}");
    }
}

#[test]
fn a_topic_that_was_never_adopted_is_never_deleted() {
    let mut world = World::new();
    world.create_topic("t", 2, 2, json!({}));
    world.apply("t", json!({"partitions": 1, "deletionPolicy": "Delete"}));
    world.reconcile();
    world.delete("t");
    assert!(matches!(&world.reconcile()[..], [Fate::Kept(why)] if why.contains("neither created nor adopted")));
    assert!(world.id("t").is_some());
}

#[test]
fn a_paused_or_missing_cluster_changes_only_status() {
    let mut world = World::new();
    for name in ["doomed", "edited", "same"] {
        world.apply(name, json!({"deletionPolicy": "Delete"}));
    }
    world.reconcile();
    world.delete("doomed");
    world.apply("edited", json!({"partitions": 2}));
    world.apply("invalid", json!({"partitions": 0}));
    let reasons = |world: &World| {
        ["edited", "invalid", "same"].map(|name| world.ready(name).split(':').next().unwrap().to_owned())
    };

    let paused = world.plan().held_back(&Obstacle::new("ClusterPaused", "paused"));
    assert_eq!((&paused.records[..], &paused.fates[..]), (&[][..], &[Fate::Kept("paused".into())][..]));
    world.report(&paused);
    assert_eq!(reasons(&world), ["ClusterPaused", "InvalidSpec", "Reconciled"]);

    let Work { claims, orders, .. } = world.work();
    let missing = plan_without_image(&Obstacle::new("ClusterNotFound", "none"), &claims, &orders);
    assert_eq!((&missing.records[..], &missing.fates[..]), (&[][..], &[Fate::Kept("none".into())][..]));
    world.report(&missing);
    assert_eq!(reasons(&world), ["ClusterNotFound", "InvalidSpec", "ClusterNotFound"]);
    assert_eq!(world.status("same")["topicID"], json!(world.id("same")));
}

#[test]
fn the_first_topic_waits_for_every_broker_and_later_ones_for_any() {
    let mut world = World::with_started(2);
    world.apply("t", json!({}));
    world.reconcile();
    assert_eq!(world.ready("t"), "ClusterUnavailable: broker 2 has not started yet");

    world.create_topic("first", 1, 1, json!({}));
    world.reconcile();
    assert_eq!(world.ready("t"), READY);

    world.commit(&[Record::Fence { broker: 0 }, Record::Fence { broker: 1 }]);
    world.apply("u", json!({}));
    world.reconcile();
    assert_eq!(world.ready("u"), "ClusterUnavailable: no broker is running");
}

#[test]
fn many_topics_take_few_swaps_and_spread_their_leaders() {
    let mut world = World::new();
    let names: Vec<_> = (0..600).map(|number| format!("t{number}")).collect();
    names.iter().for_each(|name| world.apply(name, json!({"deletionPolicy": "Delete"})));
    world.reconcile();
    assert_eq!(world.swaps, 3);
    let led_by = |broker| world.image.partitions().filter(|(_, state)| state.leader == Some(broker)).count();
    assert_eq!([0, 1, 2].map(led_by), [200; 3]);

    // The last one's order waits for the third swap, and its successor must not adopt the topic meanwhile.
    let last = world.id("t599");
    names.iter().for_each(|name| world.delete(name));
    world.apply("t599", json!({}));
    let first = world.plan();
    world.report(&first);
    world.reconcile();
    assert_eq!((world.swaps, world.image.topics.len()), (6, 1));
    assert_ne!(world.id("t599"), last);
}

#[test]
fn half_a_list_is_not_acted_on() {
    let mut world = World::new();
    world.apply("t", json!({}));
    let mut inventory = Inventory::<Topics>::default();
    inventory.record(Event::Init, world.now);
    inventory.record(Event::InitApply(object(&world.resources["t"])), world.now);
    assert!(inventory.work(&key()).is_none());
    inventory.record(Event::InitDone, world.now);
    assert_eq!(inventory.work(&key()).unwrap().claims.len(), 1);
}
