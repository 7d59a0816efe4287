"""Probes and /metrics."""

import os
import time

import pytest
from cluster import client_config, result, unique
from confluent_kafka import Consumer, ElectionType, KafkaException, Producer, TopicPartition
from members import Group
from monitoring import await_total, commit, emitted, get, metrics, total
from records import Record, attempt, consume, numbered, produce, produce_singly
from storage import StoredPartition
from test_full_disk import start_cramped, take_all_space, volume  # noqa: F401
from test_scrub import OFTEN, filled, flip_a_byte
from waiting import DEADLINE_S, eventually

REPLICAS = "kafka_server_replicamanager_"
TRAFFIC = "kafka_server_brokertopicmetrics_"
OFFLINE = "kafka_controller_kafkacontroller_offlinepartitionscount"
LAG, LAG_SECONDS = "kafka_consumergroup_lag", "taffrail_consumergroup_lag_seconds"
# What exactly one broker emits.
SHARED = f"kafka_(broker|topic|consumergroup)|taffrail_(broker_up|consumergroup_)|{OFFLINE}"
HOUR_S = 3600


def fill(cluster, topic, counts):
    produce(
        cluster.bootstrap, topic, [Record(b"x", partition=index) for index, n in enumerate(counts) for _ in range(n)]
    )


def await_series(cluster, expected):
    """A series whose value is None must be absent."""

    def probe():
        found = emitted(cluster, SHARED)
        assert {series: found.get(series) for series in expected} == expected
        return True

    eventually("the series", probe)


def by_partition(name, labels, values):
    return {f'{name}{{{labels},partition="{index}"}}': value for index, value in enumerate(values)}


def test_probes(cluster):
    for broker in cluster.brokers:
        address = broker.metrics_port.address
        assert get(address, "/healthz")[0] == 200
        eventually(f"broker {broker.id} to be ready", lambda address=address: get(address, "/readyz")[0] == 200)
        assert get(address, "/elsewhere")[0] == 404


def test_requests_are_counted_and_timed(cluster):
    topic = cluster.create_topic()
    least = {
        ("taffrail_requests_total", 'api="Produce"'): 10,
        ("taffrail_request_duration_seconds_count", 'api="Produce"'): 10,
        ("taffrail_sync_duration_seconds_count",): 3,
        ("taffrail_replication_duration_seconds_count",): 2,
    }
    before = {series: total(cluster, *series) for series in least}
    produce_singly(cluster.bootstrap, topic, numbered(10))
    for series, count in least.items():
        assert total(cluster, *series) >= before[series] + count, series


def test_errors_are_counted_by_code(cluster):
    topic = cluster.create_topic(config={"max.message.bytes": 1000})
    too_large = "taffrail_request_errors_total", '{api="Produce",error="MESSAGE_TOO_LARGE"}'
    exists = "taffrail_request_errors_total", '{api="CreateTopics",error="TOPIC_ALREADY_EXISTS"}'
    before = [total(cluster, *too_large), total(cluster, *exists)]
    attempt(cluster.bootstrap, topic, [bytes(2000)], {"enable.idempotence": False})
    with pytest.raises(KafkaException, match="TOPIC_ALREADY_EXISTS"):
        cluster.create_topic(name=topic)
    assert [total(cluster, *too_large), total(cluster, *exists)] == [count + 1 for count in before]


def test_traffic_is_what_the_log_holds(cluster):
    topic = cluster.create_topic()
    label = f'topic="{topic}"'
    produce(cluster.bootstrap, topic, numbered(25))
    size_bytes = len(StoredPartition(cluster, topic).content(0))
    assert len(consume(cluster.bootstrap, topic)) == 25
    names = [f"{TRAFFIC}{name}_total" for name in ("messagesin", "bytesin", "bytesout")] + ["taffrail_log_size_bytes"]
    assert [total(cluster, name, label) for name in names] == [25, size_bytes, size_bytes, 3 * size_bytes]


def test_lag_in_records_and_in_seconds(cluster):
    """The coordinator has one partition itself, and no replica of the others."""
    topic, group, began_s = cluster.create_topic(replicas=[[0], [1], [2]]), unique("group"), time.time()
    hours_old = [3, 2, 1]
    for index in range(3):
        aged = [Record(b"x", timestamp_ms=int(1000 * (began_s - HOUR_S * h)), partition=index) for h in hours_old]
        produce_singly(cluster.bootstrap, topic, aged)
    labels = f'consumergroup="{group}",topic="{topic}"'

    def hours_behind():
        found = emitted(cluster, f"{LAG_SECONDS}{{{labels}")
        assert all(seconds % HOUR_S <= time.time() - began_s + 0.01 for seconds in found.values()), found
        return [seconds // HOUR_S for _, seconds in sorted(found.items())]

    for offsets, hours in ([0, 1, 2], [3, 2, 1]), ([2, 3, 0], [1, 0, 3]):
        commit(cluster, group, topic, offsets)
        expected = by_partition(LAG, labels, [3 - offset for offset in offsets])
        await_series(cluster, expected | by_partition("kafka_consumergroup_current_offset", labels, offsets))
        eventually(f"a lag of {hours} hours", lambda hours=hours: hours_behind() == hours)

    fill(cluster, topic, [5, 5, 5])
    await_series(cluster, by_partition(LAG, labels, [6, 5, 8]))
    result(cluster.admin.delete_consumer_groups([group]))
    assert emitted(cluster, f".*{group}") == {}


def test_a_transaction_marker_is_no_lag_in_seconds(cluster):
    topic, group = cluster.create_topic(), unique("group")
    producer = Producer(cluster.config({"transactional.id": unique("id")}))
    producer.init_transactions(DEADLINE_S)
    producer.begin_transaction()
    producer.produce(topic, b"x")
    producer.commit_transaction(DEADLINE_S)
    await_total(cluster, 2, "kafka_topic_partition_current_offset", topic)
    commit(cluster, group, topic, [0])
    eventually("the record to age", lambda: total(cluster, LAG_SECONDS, group) > 0)
    commit(cluster, group, topic, [1])
    labels = f'consumergroup="{group}",topic="{topic}"'
    await_series(cluster, by_partition(LAG, labels, [1]) | by_partition(LAG_SECONDS, labels, [0]))
    assert total(cluster, f"{TRAFFIC}messagesin_total", topic) == 1


def test_members_are_counted(cluster):
    topic = cluster.create_topic(2)
    with Group(cluster) as group:
        group.join("consumer", topic)
        group.join("consumer", topic)
        group.await_shares(1, 1)
        assert total(cluster, "kafka_consumergroup_members", group.id) == 2


def test_one_broker_emits_each_series_through_failures(start_cluster):
    cluster = start_cluster()
    # Broker 0 speaks for the cluster, and has the only copy of `alone`.
    topic = cluster.create_topic(replicas=[[0, 1, 2], [1, 2, 0], [2, 0, 1]])
    alone = cluster.create_topic(replicas=[[0]])
    fill(cluster, topic, [3, 4, 5])
    fill(cluster, alone, [7])
    groups = [f"group-{number}" for number in range(6)]
    steady = by_partition("kafka_topic_partition_current_offset", f'topic="{topic}"', [3, 4, 5])
    steady |= by_partition("kafka_topic_partition_current_offset", f'topic="{alone}"', [7])
    steady |= by_partition("kafka_topic_partition_replicas", f'topic="{topic}"', [3, 3, 3])
    steady[f'kafka_topic_partitions{{topic="{topic}"}}'] = 3
    for group in groups:
        commit(cluster, group, alone, [2])
        steady |= by_partition(LAG, f'consumergroup="{group}",topic="{alone}"', [5])

    def await_state(up, leaders):
        expected = {"kafka_brokers": len(up), OFFLINE: int(0 not in up)}
        for broker in cluster.brokers:
            expected[f'taffrail_broker_up{{id="{broker.id}"}}'] = int(broker.id in up)
            expected[f'kafka_broker_info{{id="{broker.id}",address="{broker.address}"}}'] = broker.id in up or None
        for name, of_topic, of_alone in [
            ("leader", leaders, 0 if 0 in up else -1),
            ("leader_is_preferred", [index == leader for index, leader in enumerate(leaders)], 0 in up),
            ("in_sync_replica", [len(up)] * 3, 0 in up),
            ("under_replicated_partition", [len(up) < 3] * 3, 0 not in up),
        ]:
            expected |= by_partition(f"kafka_topic_partition_{name}", f'topic="{topic}"', of_topic)
            expected |= by_partition(f"kafka_topic_partition_{name}", f'topic="{alone}"', [of_alone])
        await_series(cluster, steady | expected)

    await_state(up={0, 1, 2}, leaders=[0, 1, 2])
    cluster.kill(0)
    await_state(up={1, 2}, leaders=[1, 1, 2])
    # With the 6 partitions of __consumer_offsets, of which broker 0 led 2.
    await_total(cluster, 9, f"{REPLICAS}leadercount")
    await_total(cluster, 9, f"{REPLICAS}underreplicatedpartitions")
    await_total(cluster, 9, f"{REPLICAS}isrshrinks_total")
    await_total(cluster, 3, "taffrail_leader_elections_total")
    await_total(cluster, 1, "taffrail_fences_total")

    # It has never heard from the last leader of `alone`, and learns its offsets from broker 2.
    cluster.stop(1)
    await_total(cluster, 9, f"{REPLICAS}underminisrpartitioncount")
    await_total(cluster, 1, "kafka_controller_kafkacontroller_activecontrollercount")
    cluster.start(1)
    await_series(cluster, steady | {"kafka_brokers": 2, OFFLINE: 1})
    cluster.start(0)
    await_state(up={0, 1, 2}, leaders=[0, 1, 2])


def test_a_scrape_answers_while_the_leader_is_frozen(start_cluster):
    """With this Lease, nobody gives up on the leader before the scrape would time out."""
    one_coordinator = {"offsets.topic.num.partitions": 1, "offsets.topic.replication.factor": 1}
    cluster = start_cluster(2, {"broker.session.timeout.ms": 600_000, **one_coordinator})
    commit(cluster, "group", cluster.create_topic(), [0])
    leader = 1 - cluster.leader("__consumer_offsets")
    topic = cluster.create_topic(replicas=[[leader]])
    fill(cluster, topic, [9])
    commit(cluster, "group", topic, [1])
    await_total(cluster, 8, LAG)
    with Consumer(client_config(cluster.brokers[1 - leader].address, {"group.id": "group"})) as consumer:
        consumer.committed([TopicPartition(topic, 0)], DEADLINE_S)
        with cluster.frozen(leader):
            consumer.commit(offsets=[TopicPartition(topic, 0, 4)], asynchronous=False)
            assert total(cluster, LAG) == 5


def test_a_false_fence_is_counted(start_cluster):
    cluster = start_cluster(2, {"broker.session.timeout.ms": 2000})
    with cluster.frozen(0):
        await_series(cluster, {'taffrail_broker_up{id="0"}': 0, "kafka_brokers": 1})
    eventually("its return", lambda: metrics(cluster.brokers[0].metrics_port.address)["taffrail_false_fences_total"])
    await_series(cluster, {'taffrail_broker_up{id="0"}': 1, "kafka_brokers": 2})


def test_less_detail_keeps_the_sums(start_cluster):
    cluster = start_cluster(2)
    topic, doomed = cluster.create_topic(replicas=[[0], [0], [1]]), cluster.create_topic(replicas=[[0]])
    fill(cluster, topic, [3, 4, 5])
    fill(cluster, doomed, [20])
    commit(cluster, "group", topic, [1, 1, 1])
    await_total(cluster, 9, LAG)
    for detail, kept in ("topic", {"topic", "consumergroup"}), ("broker", set()):
        # Broker 0 follows without a restart.
        cluster.brokers[1].settings["metrics.detail"] = detail
        cluster.restart(1)
        await_total(cluster, 9, LAG)
        await_total(cluster, 3 + 1 + 6, "kafka_topic_partitions")
        await_total(cluster, 3 + 1 + 6 * 2, "kafka_topic_partition_in_sync_replica")
        printed = "".join(get(broker.metrics_port.address, "/metrics")[1] for broker in cluster.up)
        assert {label for label in ("partition", "topic", "consumergroup") if f"{label}=" in printed} == kept

    def records_in():
        return metrics(cluster.brokers[0].metrics_port.address)[f"{TRAFFIC}messagesin_total"]

    before = records_in()
    result(cluster.admin.delete_topics([doomed]))
    await_total(cluster, 3 + 6, "kafka_topic_partitions")
    assert records_in() == before >= 27


def test_damage_and_an_unclean_election_show(start_cluster):
    cluster = start_cluster(1, OFTEN)
    topic, stored = filled(cluster, [0])
    assert total(cluster, "taffrail_damaged_replicas") == 0
    segment, _, _ = flip_a_byte(stored, 0)
    await_total(cluster, 1, "taffrail_damaged_replicas", topic)
    assert total(cluster, "taffrail_damage_found_total") == 1

    cluster.stop()
    os.truncate(segment, segment.stat().st_size - 1)
    cluster.start()
    await_total(cluster, 1, OFFLINE)
    assert total(cluster, "taffrail_damaged_replicas", topic) == 1
    cluster.admin.elect_leaders(ElectionType.UNCLEAN, [TopicPartition(topic, 0)]).result()
    await_total(cluster, 0, "taffrail_damaged_replicas")
    assert total(cluster, "kafka_controller_controllerstats_uncleanleaderelections_total") == 1


def test_a_full_disk_shows(start_cramped, volume):  # noqa: F811
    cluster = start_cramped(1)
    fill(cluster, cluster.create_topic(), [1])
    disk = os.statvfs(volume)
    assert total(cluster, "taffrail_disk_size_bytes") == disk.f_blocks * disk.f_frsize
    assert total(cluster, "taffrail_disk_full") == 0
    take_all_space(volume)
    await_total(cluster, 1, "taffrail_disk_full")
    assert total(cluster, "taffrail_disk_available_bytes") < 1 << 20
    (volume / "filler").unlink()
    await_total(cluster, 0, "taffrail_disk_full")
