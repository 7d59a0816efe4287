"""Adding, describing, electing and moving partitions."""

import pytest
from admin import edits, set_configs
from cluster import refusal, result, unique
from confluent_kafka import KafkaError
from confluent_kafka.admin import AlterConfigOpType, NewPartitions, NewTopic
from kafka import KafkaAdminClient, TopicPartition
from kafka.errors import (
    ElectionNotNeededError,
    InvalidReplicationAssignmentError,
    NoError,
    NoReassignmentInProgressError,
    PreferredLeaderNotAvailableError,
    UnknownTopicOrPartitionError,
)
from ledger import Ledger
from records import Record, numbered, produce, values
from storage import StoredPartition
from waiting import eventually

PREFERRED, UNCLEAN = 0, 1


def admin_of(cluster):
    """kafka-python's, since confluent-kafka lacks most of these calls."""
    return KafkaAdminClient(bootstrap_servers=[broker.address for broker in cluster.up])


def elect(cluster, kind, topic):
    with admin_of(cluster) as admin:
        response = admin.elect_leaders(kind, {topic: [0]}, raise_errors=False)
    return response.replica_election_results[0].partition_result[0].error_code


def await_replicas(cluster, topic, replicas):
    eventually(f"the replicas {replicas}", lambda: cluster.partitions(topic)[0].replicas == replicas)


def test_a_topic_grows(cluster):
    topic = cluster.create_topic(1, 2)
    produce(cluster.bootstrap, topic, [b"old"])
    result(cluster.admin.create_partitions([NewPartitions(topic, 3)]))
    result(cluster.admin.create_partitions([NewPartitions(topic, 4, [[2, 0]])]))
    eventually("four partitions", lambda: len(cluster.partitions(topic)) == 4)
    partitions = cluster.partitions(topic)
    assert sorted(partition.leader for partition in partitions[:3]) == [0, 1, 2]
    assert partitions[3].replicas == [2, 0]
    produce(cluster.bootstrap, topic, [Record(b"new", partition=3)])
    assert [values(cluster.bootstrap, topic, index) for index in range(4)] == [[b"old"], [], [], [b"new"]]

    for request, code in [
        (NewPartitions(topic, 4), KafkaError.INVALID_PARTITIONS),
        (NewPartitions(topic, 2), KafkaError.INVALID_PARTITIONS),
        (NewPartitions(topic, 5, [[0]]), KafkaError.INVALID_REPLICA_ASSIGNMENT),
        (NewPartitions("missing", 2), KafkaError.UNKNOWN_TOPIC_OR_PART),
    ]:
        assert refusal(cluster.admin.create_partitions([request])).code() == code


def test_validate_only_checks_and_creates_nothing(cluster):
    admin, topic, imagined = cluster.admin, cluster.create_topic(2), unique("imagined")
    result(admin.create_topics([NewTopic(imagined, 1)], validate_only=True))
    result(admin.create_partitions([NewPartitions(topic, 3)], validate_only=True))
    assert (
        refusal(admin.create_topics([NewTopic(topic, 1)], validate_only=True)).code() == KafkaError.TOPIC_ALREADY_EXISTS
    )
    shrinking = admin.create_partitions([NewPartitions(topic, 1)], validate_only=True)
    assert refusal(shrinking).code() == KafkaError.INVALID_PARTITIONS

    # Changes are seen in order, so once all brokers know this topic, they would know the others too.
    cluster.create_topic()
    assert all(imagined not in view.topics for view in cluster.views())
    assert len(cluster.partitions(topic)) == 2


def test_partitions_are_described_page_by_page(cluster):
    topics = sorted([cluster.create_topic(3), cluster.create_topic(2)])
    pages, cursor = [], None
    with admin_of(cluster) as admin:
        while not pages or cursor:
            page = admin.describe_topic_partitions(topics, response_partition_limit=2, cursor=cursor)
            pages.append(
                [(t["name"], p["partition_index"], p["replica_nodes"]) for t in page["topics"] for p in t["partitions"]]
            )
            cursor = page["next_cursor"]
            assert len(pages) <= 3
        (missing,) = admin.describe_topic_partitions(["missing"])["topics"]
    assert [len(page) for page in pages] == [2, 2, 1]
    assert [row for page in pages for row in page] == [
        (t, p.id, p.replicas) for t in topics for p in cluster.partitions(t)
    ]
    assert missing["error_code"] == UnknownTopicOrPartitionError.errno


def test_log_dirs_have_real_sizes(cluster):
    topic = cluster.create_topic(replicas=[[1, 2]])
    produce(cluster.bootstrap, topic, numbered(100, size_bytes=1000))
    stored = StoredPartition(cluster, topic)
    stored.await_identical(1, 2)
    with admin_of(cluster) as admin:
        described = {each["broker"]: each["log_dirs"] for each in admin.describe_log_dirs({topic: [0]}, [0, 1, 2])}
    for broker in cluster.brokers:
        (directory,) = described[broker.id]
        assert directory["log_dir"].startswith(str(broker.data))
        assert 0 < directory["usable_bytes"] <= directory["total_bytes"]
        sizes = [partition["partition_size"] for each in directory["topics"] for partition in each["partitions"]]
        assert sizes == ([len(stored.content(broker.id))] if broker.id else [])


def test_producers_are_described(cluster):
    topic = cluster.create_topic()
    for count in (3, 7):
        produce(cluster.bootstrap, topic, numbered(count))
    produce(cluster.bootstrap, topic, [b"anonymous"], {"enable.idempotence": False})
    with admin_of(cluster) as admin:
        (state,) = admin.describe_producers([TopicPartition(topic, 0)]).values()
    assert sorted(producer.last_sequence for producer in state.active_producers) == [2, 6]
    assert len({producer.producer_id for producer in state.active_producers}) == 2


def test_config_resources_are_listed(cluster):
    topic = cluster.create_topic()
    with admin_of(cluster) as admin:
        listed = admin.list_config_resources(["topic", "broker"])
    assert topic in listed["topic"]
    assert sorted(listed["broker"]) == ["0", "1", "2"]


def test_a_preferred_election(start_cluster):
    cluster = start_cluster(settings={"auto.leader.rebalance.enable": "false"})
    topic = cluster.create_topic(replicas=[[0, 1, 2]])
    assert elect(cluster, PREFERRED, topic) == ElectionNotNeededError.errno
    cluster.stop(0)
    cluster.await_in_sync(topic)
    assert elect(cluster, PREFERRED, topic) == PreferredLeaderNotAvailableError.errno
    cluster.start(0)
    cluster.await_in_sync(topic)
    assert elect(cluster, PREFERRED, topic) == NoError.errno
    cluster.await_preferred_leaders(topic)


def test_a_stale_replica_leads_only_when_asked(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic(replicas=[[0, 1]])
    produce(cluster.bootstrap, topic, [b"on both"])
    cluster.stop(1)
    cluster.await_in_sync(topic)
    produce(cluster.bootstrap, topic, [b"given up"])
    cluster.stop(0)
    cluster.start(1)
    assert cluster.leader(topic) == -1

    assert elect(cluster, UNCLEAN, topic) == NoError.errno
    produce(cluster.bootstrap, topic, [b"afterwards"])
    cluster.start(0)
    cluster.await_preferred_leaders(topic)
    assert values(cluster.bootstrap, topic) == [b"on both", b"afterwards"]


@pytest.mark.parametrize(
    ("origin", "target"), [([0], [1]), ([0, 1], [2, 1]), ([0], [0, 1, 2]), ([0, 1, 2], [2])], ids=str
)
def test_a_partition_moves_under_load(cluster, origin, target):
    topic = cluster.create_topic(replicas=[origin])
    with Ledger(cluster.bootstrap, topic, 1) as ledger, admin_of(cluster) as admin:
        ledger.await_progress()
        partition = TopicPartition(topic, 0)
        assert admin.alter_partition_reassignments({partition: target}) == {partition: None}
        await_replicas(cluster, topic, target)
        ledger.await_progress()
    assert not ledger.failures
    assert ledger.verify() == ledger.acknowledged
    stored = StoredPartition(cluster, topic)
    stored.await_identical(*target)
    eventually("the old replicas to be deleted", lambda: not any(stored.files(b) for b in set(origin) - set(target)))


def test_an_impossible_move_is_refused(cluster):
    topic = cluster.create_topic(replicas=[[0]])
    with admin_of(cluster) as admin:
        for index, target, error in [
            (0, [1, 1], InvalidReplicationAssignmentError),
            (0, [7], InvalidReplicationAssignmentError),
            (0, None, NoReassignmentInProgressError),
            (1, [1], UnknownTopicOrPartitionError),
        ]:
            partition = TopicPartition(topic, index)
            assert admin.alter_partition_reassignments({partition: target}) == {partition: error}
    assert cluster.partitions(topic)[0].replicas == [0]


@pytest.mark.parametrize(("side", "throttled"), [("leader", 0), ("follower", 2)])
def test_a_throttled_move_is_listed_cancelled_and_released(start_cluster, side, throttled):
    cluster, rate = start_cluster(), f"{side}.replication.throttled.rate"
    topic, sent = cluster.create_topic(replicas=[[0, 1]]), numbered(5000, size_bytes=1000)
    produce(cluster.bootstrap, topic, sent, {"batch.size": 10_000})
    partition, stored = TopicPartition(topic, 0), StoredPartition(cluster, topic)
    # At this rate the move would take over eight minutes.
    set_configs(cluster, throttled, {rate: 10_000})

    def start_moving():
        admin.alter_partition_reassignments({partition: [2, 1]})
        eventually("copying to go on for some seconds", lambda: len(stored.content(2)) > 25_000)
        assert len(stored.content(2)) < 2_500_000
        moving = admin.list_partition_reassignments()[partition]
        assert (sorted(moving["replicas"]), moving["adding_replicas"], moving["removing_replicas"]) == (
            [0, 1, 2],
            [2],
            [0],
        )

    with admin_of(cluster) as admin:
        start_moving()
        # Replicas that are in sync are not throttled.
        produce(cluster.bootstrap, topic, sent)

        assert admin.alter_partition_reassignments({partition: None}) == {partition: None}
        await_replicas(cluster, topic, [0, 1])
        assert admin.list_partition_reassignments() == {}
        eventually("the partial copy to be deleted", lambda: not stored.files(2))

        start_moving()
        result(cluster.admin.incremental_alter_configs(edits(throttled, {rate: None}, AlterConfigOpType.DELETE)))
        await_replicas(cluster, topic, [2, 1])
    assert values(cluster.bootstrap, topic) == sent + sent
