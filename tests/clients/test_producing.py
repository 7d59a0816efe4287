"""Acknowledgements, record contents and timestamps."""

import time

import pytest
from cluster import result
from confluent_kafka import TIMESTAMP_CREATE_TIME, TIMESTAMP_LOG_APPEND_TIME, Producer, TopicPartition
from confluent_kafka.admin import OffsetSpec
from kafka import KafkaProducer
from kafka.errors import MessageSizeTooLargeError
from records import Record, consume, numbered, produce, produce_singly, reader, values, watermarks
from storage import StoredPartition
from waiting import DEADLINE_S, eventually


def now_ms():
    return time.time_ns() // 1_000_000


@pytest.mark.parametrize("durability", ["Disk", "Replicated"])
@pytest.mark.parametrize("acks", [0, 1, "all"])
def test_every_acks_level_reaches_every_replica(cluster, acks, durability):
    topic, sent = cluster.create_topic(config={"durability": durability}), numbered(500)
    # It stays connected to the end: at acks=0, a client that closes cannot know what has left its socket.
    producer = Producer(cluster.config({"acks": acks, "batch.num.messages": 20}))
    producer.list_topics(topic, timeout=DEADLINE_S)
    offsets = []
    for value in sent:
        producer.produce(topic, value, on_delivery=lambda error, message: offsets.append(error or message.offset()))
    assert producer.flush(DEADLINE_S) == 0

    if acks != 0:
        assert offsets == list(range(500))
    if acks == "all":
        assert watermarks(cluster.bootstrap, topic) == (0, 500)
    eventually("the records to be committed", lambda: watermarks(cluster.bootstrap, topic) == (0, 500))
    assert values(cluster.bootstrap, topic) == sent
    assert StoredPartition(cluster, topic).await_identical()[-1].last_offset == 499


def test_keys_values_and_headers_come_back_unchanged(cluster):
    topic = cluster.create_topic()
    sent = [
        (None, None, None),
        (b"", b"", [("", b"")]),
        (bytes(range(256)), bytes(range(256)), [("twice", b"1"), ("twice", None), ("größe", b"\0")]),
        (b"large", b"\xff" * 900_000, None),
    ]
    producer = Producer(cluster.config())
    for key, value, headers in sent:
        producer.produce(topic, value, key, headers=headers)
    assert producer.flush(DEADLINE_S) == 0
    assert [(m.key(), m.value(), m.headers()) for m in consume(cluster.bootstrap, topic)] == sent


def test_each_partition_of_a_request_gets_its_own_result(cluster):
    strict = cluster.create_topic(replicas=[[0, 1, 2], [0, 1, 2]], config={"max.message.bytes": 1000})
    # kafka-python puts all that waits for one leader into one request.
    options = {"linger_ms": 10_000, "enable_idempotence": False, "retries": 0}
    with KafkaProducer(bootstrap_servers=cluster.bootstrap, **options) as producer:
        refused, accepted = producer.send(strict, b"x" * 2000, partition=0), producer.send(strict, b"fits", partition=1)
        producer.flush(DEADLINE_S)
    assert isinstance(refused.exception, MessageSizeTooLargeError)
    assert accepted.get().offset == 0
    assert [values(cluster.bootstrap, strict, partition) for partition in (0, 1)] == [[], [b"fits"]]


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_offsets_are_found_by_time(cluster, codec):
    topic = cluster.create_topic(config={"retention.ms": -1})
    times = [2000, 4000, 9000, 6000, 8000]
    produce(cluster.bootstrap, topic, [Record(b"." * 200, timestamp_ms=t) for t in times], {"compression.type": codec})
    read = consume(cluster.bootstrap, topic)
    assert [message.timestamp() for message in read] == [(TIMESTAMP_CREATE_TIME, t) for t in times]

    def look_up(spec):
        found = result(cluster.admin.list_offsets({TopicPartition(topic, 0): spec}))
        return found.offset, found.timestamp

    assert look_up(OffsetSpec.for_timestamp(1)) == (0, 2000)
    assert look_up(OffsetSpec.for_timestamp(3000)) == (1, 4000)
    assert look_up(OffsetSpec.for_timestamp(4000)) == (1, 4000)
    assert look_up(OffsetSpec.for_timestamp(7000)) == (2, 9000)
    assert look_up(OffsetSpec.for_timestamp(9001)) == (-1, -1)
    assert look_up(OffsetSpec.max_timestamp()) == (2, 9000)
    assert look_up(OffsetSpec.earliest())[0] == 0
    assert look_up(OffsetSpec.latest())[0] == 5


def test_log_append_time_replaces_the_producers(cluster):
    topic = cluster.create_topic(config={"message.timestamp.type": "LogAppendTime"})
    before_ms = now_ms()
    (sent,) = produce(cluster.bootstrap, topic, [Record(b"old", timestamp_ms=1000)])
    (read,) = consume(cluster.bootstrap, topic)
    kind, timestamp_ms = read.timestamp()
    assert kind == TIMESTAMP_LOG_APPEND_TIME
    assert before_ms <= timestamp_ms <= now_ms()
    assert sent.timestamp() == read.timestamp()


def test_segments_roll_and_every_offset_and_time_is_found(cluster):
    topic = cluster.create_topic(config={"segment.bytes": 4096, "index.interval.bytes": 512})
    sent, start_ms = numbered(100, size_bytes=200), now_ms() - 60_000
    produce_singly(cluster.bootstrap, topic, [Record(v, timestamp_ms=start_ms + 10 * i) for i, v in enumerate(sent)])

    stored = StoredPartition(cluster, topic)
    stored.await_identical()
    for broker in cluster.brokers:
        segments = stored.segments(broker.id)
        assert len(segments) >= 7
        assert max(segment.stat().st_size for segment in segments) <= 4096
        assert segments[0].name == "00000000000000000000.log"

    with reader(cluster.bootstrap, {"fetch.wait.max.ms": 1}) as consumer:
        for offset in range(0, 100, 7):
            (found,) = consumer.offsets_for_times([TopicPartition(topic, 0, start_ms + 10 * offset - 5)], DEADLINE_S)
            assert found.offset == offset
            consumer.assign([found])
            assert consumer.poll(DEADLINE_S).value() == sent[offset]
