"""Consumer groups on both protocols, and their offsets."""

import socket
import struct
import time

import pytest
from cluster import refusal, result, unique
from confluent_kafka import (
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    ConsumerGroupType,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import NewPartitions
from kafka import KafkaAdminClient, KafkaConsumer
from kafka import TopicPartition as PythonPartition
from kafka.errors import GroupSubscribedToTopicError, NoError
from members import PROTOCOLS, Group
from programs import output_of, tool
from records import Record, consume, numbered, produce
from waiting import DEADLINE_S, eventually

OFFSETS_TOPIC = "__consumer_offsets"
OFFSET_COMMIT, OFFSET_FETCH, FIND_COORDINATOR, JOIN_GROUP = 8, 9, 10, 11


@pytest.fixture
def group(cluster):
    with Group(cluster) as group:
        yield group


def produce_evenly(cluster, topic, values, partitions=6):
    produce(cluster.bootstrap, topic, [Record(value, partition=n % partitions) for n, value in enumerate(values)])


def commit(consumer, topic, offset):
    """To partition 0. Returns whether it was acknowledged."""
    try:
        (outcome,) = consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)
    except KafkaException:
        return False
    return outcome.error is None


def text(value):
    return struct.pack(">h", len(value.encode())) + value.encode()


def exchange(broker, api_key, version, body):
    """For versions and fields that no current client sends."""
    request = struct.pack(">hhi", api_key, version, 1) + text("raw") + body
    with socket.create_connection(("127.0.0.1", broker.port.number), DEADLINE_S) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as response:
            (size,) = struct.unpack(">i", response.read(4))
            return response.read(size)[4:]


def raw_commit(broker, group, topic, offset, timestamp_ms=-1):
    """Version 1 carries the commit's time. Returns the error code."""
    partition = struct.pack(">iqq", 0, offset, timestamp_ms) + text("")
    body = text(group.id) + struct.pack(">i", -1) + text("") + struct.pack(">i", 1) + text(topic)
    return struct.unpack(">h", exchange(broker, OFFSET_COMMIT, 1, body + struct.pack(">i", 1) + partition)[-2:])[0]


def raw_fetch(broker, group, topic):
    """Version 1 has its error in each partition. Returns the offset and the error code."""
    body = text(group.id) + struct.pack(">i", 1) + text(topic) + struct.pack(">ii", 1, 0)
    return struct.unpack(">q2xh", exchange(broker, OFFSET_FETCH, 1, body)[-12:])


def coordinator_of(group):
    return group.cluster.brokers[eventually("a coordinator", group.describe).coordinator.id]


def test_kcat_resumes_where_its_group_stopped(cluster):
    topic, group_id = cluster.create_topic(3), unique("group")
    for values in (numbered(9), numbered(9, first=9)):
        produce_evenly(cluster, topic, values, partitions=3)
        options = ["-b", cluster.bootstrap, "-X", "auto.offset.reset=earliest", "-q", "-e"]
        assert sorted(output_of(tool("kcat"), *options, "-G", group_id, topic).encode().splitlines()) == sorted(values)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_members_share_partitions_and_commit_automatically(cluster, group, protocol):
    topic = cluster.create_topic(6)
    first = group.join(protocol, topic)
    produce_evenly(cluster, topic, numbered(12))
    group.wait("the first records", lambda: len(group.read) == 12)
    group.join(protocol, topic)
    group.await_shares(3, 3)
    assert len(first.revoked) == (6 if protocol == "eager" else 3)

    described = group.wait("a stable group", lambda: (d := group.describe()).state == ConsumerGroupState.STABLE and d)
    kind = ConsumerGroupType.CONSUMER if protocol == "consumer" else ConsumerGroupType.CLASSIC
    assert described.type == kind
    assert [len(member.assignment.topic_partitions) for member in described.members] == [3, 3]
    for types in ({ConsumerGroupType.CLASSIC}, {ConsumerGroupType.CONSUMER}):
        listed = cluster.admin.list_consumer_groups(states={ConsumerGroupState.STABLE}, types=types).result(DEADLINE_S)
        assert (group.id in [one.group_id for one in listed.valid]) == (kind in types)

    group.leave(first)
    produce_evenly(cluster, topic, numbered(12, first=12))
    group.wait("all commits", lambda: group.offsets() == dict.fromkeys(range(6), 4))
    assert sorted(group.read) == sorted(numbered(24))


@pytest.mark.parametrize("protocol", ["eager", "consumer"])
def test_a_static_member_restarts_without_disturbing_the_others(cluster, group, protocol):
    topic = cluster.create_topic(6)
    steady, restarting = (group.join(protocol, topic, config={"group.instance.id": name}) for name in "ab")
    group.await_shares(3, 3)
    share, revoked = set(restarting.owned), len(steady.revoked)
    group.leave(restarting)
    restarted = group.join(protocol, topic, config={"group.instance.id": "b"})
    group.await_shares(3, 3)
    assert (restarted.owned, len(steady.revoked)) == (share, revoked)


def test_a_regex_takes_in_new_topics_and_partitions(cluster, group):
    prefix = unique("logs")
    cluster.create_topic(2, name=f"{prefix}.a")
    cluster.create_topic(2, name=f"other-{prefix}.a")
    for _ in range(2):
        group.join("consumer", rf"^{prefix}\..*", config={"group.remote.assignor": "range"})
    group.await_shares(1, 1)
    cluster.create_topic(2, name=f"{prefix}.b")
    group.await_shares(2, 2)
    assert [len({index for _, index in member.owned}) for member in group.members] == [1, 1], "range cuts topics alike"
    result(cluster.admin.create_partitions([NewPartitions(f"{prefix}.b", 4)]))
    group.await_shares(3, 3)


@pytest.mark.parametrize("classic", ["eager", "cooperative"])
def test_a_live_group_moves_to_the_new_protocol_and_back(cluster, group, classic):
    topic, rounds = cluster.create_topic(6), []

    def settles_as(kind, *shares):
        group.await_shares(*shares)
        group.wait(f"a stable {kind}", lambda: ((d := group.describe()).type, d.state) == (kind, stable))
        rounds.extend(values := numbered(6, first=len(rounds)))
        produce_evenly(cluster, topic, values)
        group.wait("the commits", lambda: group.offsets() == dict.fromkeys(range(6), len(rounds) // 6))

    stable = ConsumerGroupState.STABLE
    old = [group.join(classic, topic) for _ in range(2)]
    settles_as(ConsumerGroupType.CLASSIC, 3, 3)
    new = group.join("consumer", topic)
    settles_as(ConsumerGroupType.CONSUMER, 2, 2, 2)
    group.leave(*old)
    settles_as(ConsumerGroupType.CONSUMER, 6)
    group.join(classic, topic)
    settles_as(ConsumerGroupType.CONSUMER, 3, 3)
    group.leave(new)
    settles_as(ConsumerGroupType.CLASSIC, 6)
    assert sorted(group.read) == sorted(rounds)


@pytest.mark.parametrize("protocol", ["eager", "consumer"])
def test_a_group_is_rewound_and_deleted_once_it_is_empty(cluster, group, protocol):
    topic = cluster.create_topic()
    produce(cluster.bootstrap, topic, numbered(5))
    member = group.join(protocol, topic, config={"enable.auto.commit": False})
    group.wait("the records", lambda: len(group.read) == 5)
    assert group.offsets() == {}
    member.consumer.commit(asynchronous=False)

    def rewind():
        request = ConsumerGroupTopicPartitions(group.id, [TopicPartition(topic, 0, 3)])
        return result(cluster.admin.alter_consumer_group_offsets([request])).topic_partitions[0].error

    assert rewind().code() == KafkaError.UNKNOWN_MEMBER_ID
    assert refusal(cluster.admin.delete_consumer_groups([group.id])).code() == KafkaError.NON_EMPTY_GROUP
    assert group.offsets() == {0: 5}
    group.leave(member)
    eventually("an empty group", lambda: group.describe().state == ConsumerGroupState.EMPTY)
    assert rewind() is None
    member = group.join(protocol, topic)
    group.wait("the records again", lambda: group.read[5:] == numbered(2, first=3))

    group.leave(member)
    eventually("an empty group", lambda: group.describe().state == ConsumerGroupState.EMPTY)
    result(cluster.admin.delete_consumer_groups([group.id]))
    assert group.offsets() == {}
    assert refusal(cluster.admin.delete_consumer_groups([group.id])).code() == KafkaError.GROUP_ID_NOT_FOUND


def test_kafka_python_commits_and_deletes_offsets(cluster, group):
    read, unread = cluster.create_topic(), cluster.create_topic()
    produce(cluster.bootstrap, read, numbered(3))
    with group.client() as client:
        assert eventually("a commit", lambda: commit(client, unread, 7))
    options = {"group_id": group.id, "auto_offset_reset": "earliest", "enable_auto_commit": False}
    with (
        KafkaConsumer(read, bootstrap_servers=cluster.bootstrap, **options) as consumer,
        KafkaAdminClient(bootstrap_servers=cluster.bootstrap) as admin,
    ):
        # Otherwise it joins twice, and can hang in the second join.
        consumer.partitions_for_topic(read)
        assert [next(consumer).value for _ in range(3)] == numbered(3)
        consumer.commit()
        partitions = [PythonPartition(read, 0), PythonPartition(unread, 0)]
        outcomes = admin.delete_group_offsets(group.id, partitions)
        assert [outcomes[partition] for partition in partitions] == [GroupSubscribedToTopicError, NoError]
    assert group.offsets() == {0: 3}


def test_offsets_go_with_their_topic(cluster, group):
    topic = cluster.create_topic()
    with group.client() as client:
        eventually("a commit", lambda: commit(client, topic, 7))
    result(cluster.admin.delete_topics([topic]))
    cluster.create_topic(name=topic)
    assert group.offsets() == {}


def test_a_lag_monitor_reads_kafkas_layout(cluster, group):
    topic, started_ms = cluster.create_topic(), int(time.time() * 1000)
    with group.client() as client:
        eventually("a commit", lambda: commit(client, topic, 42))
    key = struct.pack(">h", 1) + text(group.id) + text(topic) + struct.pack(">i", 0)
    java_hash = 0
    for character in group.id:
        java_hash = (java_hash * 31 + ord(character) + 2**31) % 2**32 - 2**31
    stored = consume(cluster.bootstrap, OFFSETS_TOPIC, abs(java_hash) % len(cluster.partitions(OFFSETS_TOPIC)))
    value = {message.key(): message.value() for message in stored}[key]
    assert value[:-8] == struct.pack(">hqi", 3, 42, -1) + text("")
    assert started_ms <= struct.unpack(">q", value[-8:])[0] <= time.time() * 1000


@pytest.mark.parametrize("version", [0, 1])
def test_the_oldest_joins_are_served(cluster, group, version):
    timeouts = struct.pack(">i", 6000) * (1 + version)
    protocols = struct.pack(">i", 1) + text("mine") + struct.pack(">i", 2) + b"hi"
    body = text(group.id) + timeouts + text("") + text("custom") + protocols
    response = exchange(coordinator_of(group), JOIN_GROUP, version, body)
    assert response.startswith(struct.pack(">hi", 0, 1) + text("mine"))
    assert response.endswith(struct.pack(">i", 2) + b"hi")


def test_other_brokers_and_other_key_types_are_refused(cluster, group):
    other = cluster.brokers[(coordinator_of(group).id + 1) % 3]
    assert raw_commit(other, group, "any", 1) == KafkaError.NOT_COORDINATOR
    assert raw_fetch(other, group, "any") == (-1, KafkaError.NOT_COORDINATOR)
    response = exchange(other, FIND_COORDINATOR, 1, text("share-group") + b"\x02")
    assert response[4:].startswith(struct.pack(">h", KafkaError.INVALID_REQUEST))


def test_limits_and_expiry(start_cluster):
    settings = {"group.max.size": 1, "group.consumer.max.size": 1, "offsets.retention.check.interval.ms": 100}
    cluster = start_cluster(1, {**settings, "offsets.retention.minutes": 60})
    topic = cluster.create_topic()
    for protocol in ("eager", "consumer"):
        with Group(cluster) as group:
            admitted = group.join(protocol, topic)
            group.await_shares(1)
            refused = group.join(protocol, topic)
            assert "maximum size" in group.wait("a refusal", lambda refused=refused: refused.errors)[0].str()
            with pytest.raises(KafkaException, match="OFFSET_METADATA_TOO_LARGE"):
                admitted.consumer.commit(offsets=[TopicPartition(topic, 0, 1, "x" * 4097)], asynchronous=False)

    recent, stale = Group(cluster), Group(cluster)
    for group, age_minutes in ((recent, 50), (stale, 61)):
        assert raw_commit(coordinator_of(group), group, topic, 5, int(time.time() - 60 * age_minutes) * 1000) == 0
    eventually("the stale group to go", lambda: stale.describe().state == ConsumerGroupState.DEAD)
    assert (recent.offsets(), stale.offsets()) == ({0: 5}, {})


def test_commits_and_members_survive_the_coordinators_death(start_cluster):
    cluster = start_cluster(settings={"offsets.topic.num.partitions": 1})
    topic = cluster.create_topic(2)
    with Group(cluster) as classic, Group(cluster) as consumer:
        groups, offset = {"cooperative": classic, "consumer": consumer}, 0
        for protocol, group in groups.items():
            for _ in range(2):
                group.join(protocol, topic, config={"enable.auto.commit": False})
            group.await_shares(1, 1)
            group.wait("a stable group", lambda group=group: group.describe().state == ConsumerGroupState.STABLE)

        def memberships():
            return [
                ({one.member_id for one in group.describe().members}, [len(one.revoked) for one in group.members])
                for group in groups.values()
            ]

        def commit_from_all():
            members = [(group, member) for group in groups.values() for member in group.members]
            for group, member in members:
                group.wait("a commit", lambda member=member: commit(member.consumer, topic, offset))

        before = memberships()
        for _ in range(2):
            offset += 1
            commit_from_all()
            victim = coordinator_of(classic).id
            cluster.kill(victim)
            # An admin client that is sent to the dead broker would not ask again.
            cluster.await_in_sync(OFFSETS_TOPIC)
            assert [eventually("the offsets", group.offsets) for group in groups.values()] == [{0: offset}] * 2
            cluster.start(victim)
            cluster.await_in_sync(OFFSETS_TOPIC)
            cluster.await_preferred_leaders(OFFSETS_TOPIC)
        commit_from_all()
        assert eventually("the descriptions", memberships) == before


def test_a_commit_is_neither_acknowledged_nor_shown_until_it_is_replicated(start_cluster):
    cluster = start_cluster(settings={"offsets.topic.num.partitions": 1, "offsets.commit.timeout.ms": 500})
    topic, group = cluster.create_topic(), Group(cluster)
    leader = coordinator_of(group)
    followers = [broker.id for broker in cluster.brokers if broker is not leader]
    eventually("a commit", lambda: raw_commit(leader, group, topic, 1) == 0)
    with cluster.frozen(followers[0]), cluster.frozen(followers[1]):
        assert raw_commit(leader, group, topic, 2) == KafkaError.COORDINATOR_NOT_AVAILABLE
        assert raw_fetch(leader, group, topic) == (-1, KafkaError.COORDINATOR_LOAD_IN_PROGRESS)
    # Its outcome was unknown, and turns out to be success.
    assert eventually("the offsets", group.offsets) == {0: 2}

    cluster.await_in_sync(OFFSETS_TOPIC)
    cluster.kill(*followers)
    cluster.await_in_sync(OFFSETS_TOPIC)
    eventually("offsets below min ISR", lambda: raw_fetch(leader, group, topic) == (2, 0))
    assert raw_commit(leader, group, topic, 3) == KafkaError.COORDINATOR_NOT_AVAILABLE
    assert raw_fetch(leader, group, topic) == (2, 0)
    cluster.start(followers[0])
    eventually("a commit", lambda: raw_commit(leader, group, topic, 3) == 0)


def test_groups_are_loaded_from_a_compacted_log(start_cluster):
    cluster = start_cluster(1, {"offsets.topic.num.partitions": 1, "offsets.topic.segment.bytes": 2048})
    topic, (broker,) = cluster.create_topic(2), cluster.brokers
    with Group(cluster) as live:
        member, deleted, busy = live.join("consumer", topic), Group(cluster), Group(cluster)
        live.await_shares(2)
        assert raw_commit(broker, deleted, topic, 1) == 0
        result(cluster.admin.delete_consumer_groups([deleted.id]))
        assert [raw_commit(broker, busy, topic, offset) for offset in range(200)] == [0] * 200
        eventually("compaction", lambda: len(consume(cluster.bootstrap, OFFSETS_TOPIC)) < 100)
        cluster.kill()
        cluster.start()
        assert (eventually("the offsets", busy.offsets), deleted.offsets()) == ({0: 199}, {})
        live.wait("a commit", lambda: commit(member.consumer, topic, 0))
        assert member.revoked == []
