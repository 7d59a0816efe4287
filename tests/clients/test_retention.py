"""Retention by time and by size, DeleteRecords, and reading outside the log."""

import time

import pytest
from admin import set_configs
from cluster import refusal, result
from confluent_kafka import OFFSET_END, KafkaError, KafkaException, TopicPartition
from records import Record, consume, numbered, produce, produce_singly, values, watermarks
from storage import StoredPartition
from waiting import eventually

SENT = numbered(100, size_bytes=200)
SEGMENT_BYTES = 4096
HOUR_MS = 3_600_000


def delete_before(cluster, topic, offset):
    return cluster.admin.delete_records([TopicPartition(topic, 0, offset)])


def test_old_segments_go_and_young_ones_stay(cluster):
    topic = cluster.create_topic(config={"segment.bytes": SEGMENT_BYTES, "retention.ms": -1})
    # Dated ahead, so that they stay young however long the test takes.
    later_ms = time.time_ns() // 1_000_000 + HOUR_MS // 2
    produce_singly(cluster.bootstrap, topic, SENT[:50] + [Record(value, timestamp_ms=later_ms) for value in SENT[50:]])
    stored = StoredPartition(cluster, topic)
    stored.await_identical()
    first_young = max(base for base in (int(segment.stem) for segment in stored.segments(0)) if base <= 50)
    assert watermarks(cluster.bootstrap, topic) == (0, 100)

    set_configs(cluster, topic, {"retention.ms": 1})
    eventually("the old segments to go", lambda: watermarks(cluster.bootstrap, topic) == (first_young, 100))
    assert values(cluster.bootstrap, topic) == SENT[first_young:]
    eventually("all disks to follow", lambda: all(stored.batches(b)[0].base_offset == first_young for b in range(3)))


def test_a_partition_that_has_gone_quiet_empties(cluster):
    topic = cluster.create_topic(config={"retention.ms": 1000})
    produce(cluster.bootstrap, topic, SENT)
    eventually("the records to expire", lambda: watermarks(cluster.bootstrap, topic) == (100, 100))
    stored = StoredPartition(cluster, topic)
    eventually("the disks to be empty", lambda: not any(stored.content(broker.id) for broker in cluster.brokers))
    (sent,) = produce(cluster.bootstrap, topic, [b"next"])
    assert sent.offset() == 100


def test_retention_by_size_keeps_at_least_that_much(cluster):
    limit_bytes = 10_000
    topic = cluster.create_topic(config={"segment.bytes": SEGMENT_BYTES, "retention.bytes": limit_bytes})
    produce_singly(cluster.bootstrap, topic, SENT)
    stored = StoredPartition(cluster, topic)

    def within_a_segment_of_the_limit():
        return all(limit_bytes <= len(stored.content(b)) < limit_bytes + SEGMENT_BYTES for b in range(3))

    eventually("each replica to shrink", within_a_segment_of_the_limit)
    start, end = watermarks(cluster.bootstrap, topic)
    assert (start > 0, end) == (True, 100)
    assert values(cluster.bootstrap, topic) == SENT[start:]


def test_delete_records(cluster):
    topic = cluster.create_topic(config={"segment.bytes": SEGMENT_BYTES})
    produce_singly(cluster.bootstrap, topic, SENT)
    assert result(delete_before(cluster, topic, 52)).low_watermark == 52
    assert values(cluster.bootstrap, topic) == SENT[52:]
    stored = StoredPartition(cluster, topic)
    eventually("whole segments to go", lambda: all(37 < stored.batches(b)[0].base_offset <= 52 for b in range(3)))

    assert result(delete_before(cluster, topic, 10)).low_watermark == 52
    assert refusal(delete_before(cluster, topic, 101)).code() == KafkaError.OFFSET_OUT_OF_RANGE
    assert watermarks(cluster.bootstrap, topic) == (52, 100)
    assert result(delete_before(cluster, topic, OFFSET_END)).low_watermark == 100
    assert values(cluster.bootstrap, topic) == []


def test_delete_records_is_refused_where_only_compaction_may_delete(cluster):
    topic = cluster.create_topic(config={"cleanup.policy": "compact"})
    produce(cluster.bootstrap, topic, [Record(b"value", b"key")])
    assert refusal(delete_before(cluster, topic, 1)).code() == KafkaError.POLICY_VIOLATION
    assert values(cluster.bootstrap, topic) == [b"value"]


def test_deleted_records_stay_deleted_through_crashes(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic()
    produce(cluster.bootstrap, topic, SENT)
    result(delete_before(cluster, topic, 40))
    cluster.kill()
    cluster.start()
    cluster.await_in_sync(topic)
    assert values(cluster.bootstrap, topic) == SENT[40:]
    cluster.kill(cluster.leader(topic))
    cluster.await_in_sync(topic)
    assert values(cluster.bootstrap, topic) == SENT[40:]


@pytest.mark.parametrize("offset", [39, 101], ids=["before_the_start", "after_the_end"])
def test_a_consumer_out_of_range_follows_its_reset_policy(cluster, offset):
    topic = cluster.create_topic()
    produce(cluster.bootstrap, topic, SENT)
    result(delete_before(cluster, topic, 40))

    def read(policy):
        return [m.value() for m in consume(cluster.bootstrap, topic, 0, offset, {"auto.offset.reset": policy})]

    assert read("earliest") == SENT[40:]
    assert read("latest") == []
    with pytest.raises(KafkaException, match="Offset out of range"):
        read("error")


def test_a_follower_that_fell_behind_the_start_begins_there(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic(replicas=[[2, 0, 1]], config={"segment.bytes": SEGMENT_BYTES})
    produce_singly(cluster.bootstrap, topic, SENT[:10])
    cluster.stop(2)
    cluster.await_in_sync(topic)
    produce_singly(cluster.bootstrap, topic, SENT[10:70])
    # The new start lies inside a batch.
    produce(cluster.bootstrap, topic, SENT[70:80], {"linger.ms": 1000})
    produce_singly(cluster.bootstrap, topic, SENT[80:])
    result(delete_before(cluster, topic, 75))

    cluster.start(2)
    cluster.await_preferred_leaders(topic)
    assert watermarks(cluster.bootstrap, topic) == (75, 100)
    assert values(cluster.bootstrap, topic) == SENT[75:]
    stored = StoredPartition(cluster, topic)
    eventually("its old records to go", lambda: SENT[0] not in stored.content(2))
