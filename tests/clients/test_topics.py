"""Creating, placing and deleting topics."""

from collections import Counter

import pytest
from cluster import refusal, result, unique
from confluent_kafka import KafkaError, TopicCollection
from confluent_kafka.admin import NewTopic
from kafka import KafkaAdminClient
from programs import output_of, tool
from records import error_of_asking_for, numbered, produce, values, watermarks
from storage import StoredPartition
from waiting import DEADLINE_S, eventually


def test_every_broker_describes_the_same_cluster(cluster):
    addresses = {broker.id: broker.address for broker in cluster.brokers}
    views = cluster.views()
    for view in views:
        assert {b.id: f"{b.host}:{b.port}" for b in view.brokers.values()} == addresses
        assert view.controller_id in addresses
    (cluster_id,) = {view.cluster_id for view in views}
    assert len(cluster_id) == 22
    with KafkaAdminClient(bootstrap_servers=cluster.bootstrap) as admin:
        assert admin.describe_cluster()["cluster_id"] == cluster_id
    assert " 3 brokers:" in output_of(tool("kcat"), "-L", "-b", cluster.bootstrap)


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_replicas_and_leaders_are_balanced(cluster, factor):
    partitions = cluster.partitions(cluster.create_topic(12, factor))
    assert Counter(p.leader for p in partitions) == {0: 4, 1: 4, 2: 4}
    assert Counter(replica for p in partitions for replica in p.replicas) == dict.fromkeys(range(3), 4 * factor)
    assert all(len(set(p.replicas)) == factor and set(p.isrs) == set(p.replicas) for p in partitions)


def test_small_topics_are_balanced_across_the_cluster(start_cluster):
    cluster = start_cluster()
    assert Counter(cluster.leader(cluster.create_topic()) for _ in range(6)) == {0: 2, 1: 2, 2: 2}


def test_replicas_are_spread_over_racks(start_cluster):
    cluster = start_cluster(size=4, racks=["east", "east", "west", "west"])
    for partition in cluster.partitions(cluster.create_topic(8, 2)):
        assert sorted(replica // 2 for replica in partition.replicas) == [0, 1]


def test_a_write_creates_its_topic(cluster):
    topic = unique("automatic")
    output_of(tool("kcat"), "-P", "-b", cluster.bootstrap, "-t", topic, stdin="first\n")
    assert values(cluster.bootstrap, topic) == [b"first"]
    assert [sorted(p.replicas) for p in cluster.partitions(topic)] == [[0, 1, 2]]


def test_describing_a_topic_does_not_create_it(cluster):
    topic = unique("missing")
    assert refusal(cluster.admin.describe_topics(TopicCollection([topic]))).code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert all(topic not in view.topics for view in cluster.views())


def test_automatic_creation_can_be_turned_off(start_cluster):
    cluster = start_cluster(size=1, settings={"auto.create.topics.enable": "false", "num.partitions": 4})
    assert error_of_asking_for(cluster.bootstrap, "missing") == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert "missing" not in cluster.views()[0].topics
    assert [p.replicas for p in cluster.partitions(cluster.create_topic(partitions=-1))] == [[0]] * 4


@pytest.mark.parametrize(
    ("arguments", "code", "named"),
    [
        ({"num_partitions": 1, "replication_factor": 4}, KafkaError.INVALID_REPLICATION_FACTOR, "4"),
        ({"num_partitions": 1, "replica_assignment": [[0, 0]]}, KafkaError.INVALID_REPLICA_ASSIGNMENT, "0"),
        ({"num_partitions": 1, "replica_assignment": [[0, 7]]}, KafkaError.INVALID_REPLICA_ASSIGNMENT, "7"),
        ({"config": {"retention.mss": "1"}}, KafkaError.INVALID_CONFIG, "retention.mss"),
        ({"config": {"durability": "Paper"}}, KafkaError.INVALID_CONFIG, "durability"),
    ],
)
def test_an_impossible_topic_is_refused(cluster, arguments, code, named):
    topic = unique("refused")
    error = refusal(cluster.admin.create_topics([NewTopic(topic, **arguments)]))
    assert error.code() == code
    assert named in error.str()
    assert all(topic not in view.topics for view in cluster.views())


def test_a_name_is_taken_once(cluster):
    topic = cluster.create_topic(2)
    assert refusal(cluster.admin.create_topics([NewTopic(topic, 5)])).code() == KafkaError.TOPIC_ALREADY_EXISTS
    assert len(cluster.partitions(topic)) == 2


def test_a_deleted_topic_leaves_the_disks_and_its_name_starts_afresh(cluster):
    topic = cluster.create_topic()
    produce(cluster.bootstrap, topic, numbered(100))
    stored = StoredPartition(cluster, topic)
    stored.await_identical()

    result(cluster.admin.delete_topics([topic], request_timeout=DEADLINE_S))
    eventually("the topic to be gone", lambda: all(topic not in view.topics for view in cluster.views()))
    eventually("its files to be gone", lambda: not any(stored.files(broker.id) for broker in cluster.brokers))
    assert refusal(cluster.admin.delete_topics([topic])).code() == KafkaError.UNKNOWN_TOPIC_OR_PART

    cluster.create_topic(name=topic)
    assert watermarks(cluster.bootstrap, topic) == (0, 0)
    produce(cluster.bootstrap, topic, [b"new"])
    assert values(cluster.bootstrap, topic) == [b"new"]


def test_a_broker_that_missed_a_deletion_carries_it_out_on_return(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic()
    produce(cluster.bootstrap, topic, [b"old"])
    old = StoredPartition(cluster, topic)
    old.await_identical()
    cluster.stop(2)

    result(cluster.admin.delete_topics([topic], request_timeout=DEADLINE_S))
    cluster.create_topic(name=topic, replicas=[[2, 1, 0]])
    produce(cluster.bootstrap, topic, [b"new"])
    assert old.files(2)

    cluster.start(2)
    eventually("the old files to be gone", lambda: not old.files(2))
    cluster.await_preferred_leaders(topic)
    assert values(cluster.bootstrap, topic) == [b"new"]
