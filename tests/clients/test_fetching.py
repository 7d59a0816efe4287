"""Fetch sessions, fairness, and reading from the nearest replica."""

import json
import logging
import re
from collections import Counter

import pytest
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from kafka import KafkaConsumer
from kafka import TopicPartition as Partition
from records import Record, numbered, produce, produce_singly, reader
from waiting import DEADLINE_S, eventually

RACK_AWARE = {"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}


def poll_for(consumer, count):
    """With kafka-python, which uses fetch sessions. librdkafka does not."""
    read = []

    def enough():
        read.extend(record for records in consumer.poll(100).values() for record in records)
        return len(read) >= count

    eventually(f"{count} records", enough)
    return read


def session_consumer(cluster, **options):
    return KafkaConsumer(
        bootstrap_servers=cluster.bootstrap, auto_offset_reset="earliest", fetch_max_wait_ms=20, **options
    )


@pytest.mark.parametrize("slots", [1000, 0], ids=["with_a_session", "with_none_to_spare"])
def test_a_consumer_follows_its_changing_partitions(start_cluster, caplog, slots):
    cluster = start_cluster(size=1, settings={"max.incremental.fetch.session.cache.slots": slots})
    topic = cluster.create_topic(20)
    partitions = [Partition(topic, index) for index in range(20)]

    def write_and_read(written, expected):
        produce(cluster.bootstrap, topic, [Record(b"x", partition=index) for index in written])
        assert sorted(record.partition for record in poll_for(consumer, len(expected))) == expected

    with caplog.at_level(logging.DEBUG, "kafka.consumer.fetcher"), session_consumer(cluster) as consumer:
        consumer.assign(partitions)
        write_and_read(range(20), list(range(20)))
        write_and_read([3, 17], [3, 17])
        consumer.pause(partitions[3])
        write_and_read([3, 4], [4])
        consumer.resume(partitions[3])
        write_and_read([], [3])
        # The session is lost, and the client starts another.
        cluster.restart()
        write_and_read([5], [5])
    assert bool(re.search("incremental fetch response for session", caplog.text)) == bool(slots)


def test_a_backlog_starves_no_other_partition(cluster):
    topic = cluster.create_topic(replicas=[[0]] * 3)
    backlog = [Record(value, partition=index) for index in range(3) for value in numbered(50, size_bytes=1000)]
    produce_singly(cluster.bootstrap, topic, backlog)
    # Any one partition could fill each response.
    with session_consumer(cluster, fetch_max_bytes=2500) as consumer:
        consumer.assign([Partition(topic, index) for index in range(3)])
        first = Counter(record.partition for record in poll_for(consumer, 30)[:30])
    assert len(first) == 3, first


@pytest.mark.parametrize(("settings", "source"), [(RACK_AWARE, 2), ({}, 0)], ids=["rack_aware", "by_default"])
def test_which_replica_a_consumer_in_a_rack_reads_from(start_cluster, settings, source):
    cluster = start_cluster(settings=settings, racks=["a", "b", "c"])
    topic = cluster.create_topic(replicas=[[0, 1, 2]])
    assert sorted(node.rack for node in cluster.admin.describe_cluster().result().nodes) == ["a", "b", "c"]

    def write_and_read(value):
        produce(cluster.bootstrap, topic, [value])
        assert consumer.poll(DEADLINE_S).value() == value

    reports = []

    def sources():
        """The brokers that have sent the large records, by the client's own count."""
        consumer.poll(0)
        brokers = json.loads(reports[-1])["brokers"].values() if reports else []
        return [broker["nodeid"] for broker in brokers if broker["rxbytes"] > 10_000]

    config = {
        "client.rack": "c",
        "enable.partition.eof": False,
        "statistics.interval.ms": 100,
        "stats_cb": reports.append,
    }
    # A follower must wake a parked fetch when the high watermark moves: this wait outlasts the test.
    patient = {"fetch.wait.max.ms": 100_000, "socket.timeout.ms": 200_000} if source else {}
    with reader(cluster.bootstrap, {**config, **patient}) as consumer:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        write_and_read(b"small")
        for value in numbered(3, size_bytes=10_000):
            write_and_read(value)
        assert eventually("the client's statistics", sources) == [source]

        cluster.kill(2)
        write_and_read(b"from another replica")
