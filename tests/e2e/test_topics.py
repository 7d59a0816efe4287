"""KafkaTopics, as a stock client sees their topics."""

import json
import re
import uuid

import pytest
from confluent_kafka import KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ConfigSource
from confluent_kafka.cimpl import NewPartitions, NewTopic
from kube import DEADLINE_S, ROOT, Cluster, CommandError, Namespace, eventually
from ledger import Ledger
from topics import Topic


class Client:
    def __init__(self, bootstrap):
        self.bootstrap = bootstrap
        self.admin = AdminClient({"bootstrap.servers": bootstrap})

    def do(self, futures):
        [future] = futures.values()
        return future.result(DEADLINE_S)

    def describe(self, name):
        """None while the broker that answers does not know the topic."""
        try:
            found = self.do(self.admin.describe_topics(TopicCollection([name])))
            configs = self.do(self.admin.describe_configs([ConfigResource("topic", name)]))
        except KafkaException:
            return None
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        return {
            "id": str(found.topic_id).replace("+", "-").replace("/", "_"),
            "replicas": [len(partition.replicas) for partition in found.partitions],
            "config": {key: entry.value for key, entry in configs.items() if entry.source == own},
        }

    def await_topic(self, name, **expected):
        def probe():
            found = self.describe(name)
            return found if found and expected.items() <= found.items() else None

        return eventually(f"{name} to have {expected}", probe)

    def await_gone(self, name):
        eventually(f"{name} to go", lambda: name not in self.admin.list_topics(timeout=DEADLINE_S).topics)

    def set_config(self, name, key, value):
        entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        self.do(self.admin.incremental_alter_configs([ConfigResource("topic", name, incremental_configs=[entry])]))


@pytest.fixture
def client(demo, traffic):
    return Client(traffic.bootstrap(demo))


@pytest.fixture
def new_topic(demo):
    return lambda: Topic(demo, f"t-{uuid.uuid4().hex[:8]}")


@pytest.fixture
def topic(new_topic):
    return new_topic()


def test_the_example_gives_its_topics(demo, client):
    demo.namespace.kubectl("apply", "-f", ROOT / "examples/topics.yaml")
    status = Topic(demo, "orders").await_ready()
    config = {"retention.ms": "2592000000", "min.insync.replicas": "2"}
    client.await_topic("orders", id=status["topicID"], replicas=[3] * 6, config=config)
    client.await_topic("Customers_v1", replicas=[3] * 3, config={"cleanup.policy": "compact"})
    client.await_topic("scratch", replicas=[1], config={})
    header, row = (line.split() for line in demo.namespace.kubectl("get", "tafft", "orders").splitlines())
    assert header == ["NAME", "CLUSTER", "READY", "REASON", "PARTITIONS", "REPLICAS", "AGE"]
    assert row[:-1] == ["orders", "demo", "True", "Reconciled", "6", "3"]


def test_a_topic_is_adopted_and_reshaped_under_load(topic, client):
    client.do(client.admin.create_topics([NewTopic(topic.name, 2, 1, config={"retention.ms": "-1"})]))
    topic_id = client.await_topic(topic.name)["id"]
    with Ledger(client.bootstrap, topic.name, 2) as ledger:
        ledger.await_progress(100)
        topic.apply(partitions=4)
        assert "add retention.ms: -1" in topic.await_reason("AdoptionRefused")["message"]
        client.await_topic(topic.name, replicas=[1, 1], config={"retention.ms": "-1"})

        for factor in 3, 2:
            topic.apply(partitions=4, replicationFactor=factor, config={"retention.ms": -1})
            status = topic.await_ready()
            assert (status["topicID"], status["partitions"], status["replicationFactor"]) == (topic_id, 4, factor)
            client.await_topic(topic.name, id=topic_id, replicas=[factor] * 4)
            ledger.await_progress()
    assert ledger.failures == []
    assert ledger.verify() == ledger.acknowledged


def test_changes_through_the_kafka_api_are_taken_back(topic, new_topic, client):
    topic.apply(partitions=2, config={"segment.ms": 60000})
    first_id, wanted = topic.await_ready()["topicID"], {"segment.ms": "60000"}
    # An Event's reason depends on the status that the operator's watch has brought, which comes before this resource.
    later = new_topic()
    later.apply()
    later.await_ready()
    client.await_topic(topic.name)
    client.set_config(topic.name, "retention.bytes", "1")
    assert "unset retention.bytes" in topic.await_event("DriftCorrected")
    client.await_topic(topic.name, config=wanted)

    client.do(client.admin.delete_topics([topic.name]))
    topic.await_event("TopicRecreated")
    [second_id] = eventually("a new id", lambda: {topic.await_ready()["topicID"]} - {first_id})
    client.await_topic(topic.name, id=second_id, replicas=[3, 3], config=wanted)

    client.do(client.admin.create_partitions([NewPartitions(topic.name, 3)]))
    assert "spec.partitions is 2, but the topic has 3" in topic.await_reason("InvalidSpec")["message"]
    topic.apply(partitions=3)
    topic.await_ready()
    client.await_topic(topic.name, replicas=[3, 3, 3], config={})


def test_records_are_kept_unless_the_policy_says_delete(topic, client):
    topic.apply()
    topic_id = topic.await_ready()["topicID"]
    client.await_topic(topic.name)
    with Ledger(client.bootstrap, topic.name, 1) as ledger:
        ledger.await_progress()
    topic.delete()
    topic.apply(deletionPolicy="Delete")
    assert topic.await_ready()["topicID"] == topic_id
    assert ledger.verify() == ledger.acknowledged

    topic.delete()
    topic.apply(deletionPolicy="Delete")
    assert topic.await_ready()["topicID"] != topic_id
    topic.delete()
    topic.await_event("TopicDeleted")
    client.await_gone(topic.name)


def test_two_resources_claim_one_topic(new_topic, client):
    first, second = new_topic(), new_topic()
    first.apply(deletionPolicy="Delete")
    topic_id = first.await_ready()["topicID"]
    second.apply(topicName=first.name, partitions=2)
    assert f"belongs to the KafkaTopic {first.name}" in second.await_reason("Conflict")["message"]
    assert second.name in first.await_reason("SameTopic", "Conflict")["message"]
    assert first.await_ready()["partitions"] == 1

    first.delete()
    assert second.name in first.await_event("TopicKept")
    assert second.await_ready()["topicID"] == topic_id
    client.await_topic(first.name, id=topic_id, replicas=[3, 3])


def test_a_malformed_resource_does_not_stop_the_others(new_topic):
    # Deeper than a JSON parser usually goes.
    deep = json.loads('{"a":' * 200 + "1" + "}" * 200)
    for spec, words in [
        ({"config": {"retention.ms": deep}}, "spec.config: retention.ms must be a string, a number or a boolean"),
        ({"config": {"retention.sm": 1}}, 'spec.config: unknown topic config "retention.sm"'),
        ({"replicationFactor": 4}, "spec.replicationFactor is 4, but the cluster has only 3 brokers"),
    ]:
        bad, good = new_topic(), new_topic()
        bad.apply(**spec)
        good.apply()
        assert words in bad.await_reason("InvalidSpec")["message"]
        good.await_ready()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"clusterRef": None}, "spec.clusterRef: Required"),
        ({"topicName": "a b"}, "use only ASCII letters"),
        ({"topicName": ".."}, "use only ASCII letters"),
        ({"topicName": "__consumer_offsets"}, "the brokers' own"),
        ({"partitions": 0}, "spec.partitions"),
        ({"replicationFactor": 2, "config": {"min.insync.replicas": 3}}, "cannot be above replicationFactor"),
        ({"replicationFactor": 2, "config": {"min.insync.replicas": "3"}}, "cannot be above replicationFactor"),
        ({"deletionPolicy": "Purge"}, 'supported values: "Retain", "Delete"'),
    ],
)
def test_the_api_server_refuses(bare_namespace, spec, words):
    with pytest.raises(CommandError, match=re.escape(words)):
        bare_namespace.apply(Topic(Cluster(bare_namespace, "demo"), "a").manifest(**spec), "--dry-run=server")


def test_the_api_server_refuses_edits_that_cannot_be_made(topic):
    with pytest.raises(CommandError, match="at most 249 characters"):
        Topic(topic.cluster, "a" * 250).apply()
    topic.apply(partitions=3)
    topic.await_ready()
    for spec, words in [
        ({"partitions": 2}, "cannot lose partitions"),
        ({"topicName": "other"}, "cannot be renamed"),
        ({"clusterRef": {"name": "other"}}, "cannot move to another cluster"),
    ]:
        with pytest.raises(CommandError, match=words):
            topic.apply(**spec)

    # This growth does not fit, so taking it back is no shrinking. Nor is spelling out the name a renaming.
    topic.apply(partitions=100_000)
    assert "spec.partitions: a cluster holds" in topic.await_reason("InvalidSpec")["message"]
    topic.apply(partitions=4, topicName=topic.name)
    assert topic.await_ready()["partitions"] == 4


def test_a_cluster_that_is_missing_paused_or_deleted(scratch):
    topic, doomed = Topic(scratch, "early"), Topic(scratch, "doomed")
    topic.apply()
    doomed.apply(deletionPolicy="Delete")
    assert f"there is no KafkaCluster {scratch.name}" in topic.await_reason("ClusterNotFound")["message"]
    scratch.apply(replicas=1)
    ids = [each.await_ready()["topicID"] for each in (topic, doomed)]

    scratch.apply(replicas=1, paused=True)
    topic.apply(partitions=2)
    assert topic.await_reason("ClusterPaused")["partitions"] == 1
    doomed.delete()
    assert "is paused" in doomed.await_event("TopicKept")
    scratch.apply(replicas=1)
    assert topic.await_ready()["partitions"] == 2

    scratch.delete()
    assert topic.await_reason("ClusterNotFound")["topicID"] == ids[0]
    doomed.apply()
    scratch.apply(replicas=1)
    assert [each.await_ready()["topicID"] for each in (topic, doomed)] == ids


def test_a_new_leader_finishes_deletions_but_not_those_given_up(operator, demo, new_topic, client):
    def give_lease(holder):
        patch = json.dumps({"spec": {"holderIdentity": holder}})
        operator.namespace.kubectl("patch", "lease", "taffrail-operator", "--type=merge", "-p", patch)

    kept, doomed = new_topic(), new_topic()
    operator.install("replicas=2")
    try:
        for topic in kept, doomed:
            topic.apply(deletionPolicy="Delete")
        kept_id, _ = (topic.await_ready()["topicID"] for topic in (kept, doomed))
        client.await_topic(doomed.name)
        demo.apply(paused=True)
        kept.delete()
        kept.await_event("TopicKept")
        demo.apply()

        [leader] = eventually("a leader", operator.leaders)
        [standby] = {pod["metadata"]["name"] for pod in operator.pods()} - {leader}
        give_lease("nobody")
        eventually("the leader to stand by", lambda: leader not in operator.leaders())
        doomed.delete()
        give_lease(standby)
        client.await_gone(doomed.name)
        kept.apply()
        assert kept.await_ready()["topicID"] == kept_id
    finally:
        demo.apply()
        operator.install()


def test_a_namespace_can_go_after_its_operators_rights(operator, namespace):
    doomed = Namespace(f"{namespace.name}-doomed")
    doomed.create()
    try:
        operator.install(f"watchNamespaces={{{namespace.name},{doomed.name}}}")
        topic = Topic(Cluster(doomed, "demo"), "orders")
        topic.apply(deletionPolicy="Delete")
        topic.await_reason("ClusterNotFound")
        assert "finalizers" not in doomed.get("tafft", "orders")["metadata"]
    finally:
        doomed.delete()
    eventually("the namespace to go", lambda: not doomed.get("namespace", doomed.name))
    operator.install()
