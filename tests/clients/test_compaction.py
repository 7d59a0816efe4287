"""Compacted topics, as consumers see them."""

import pytest
from admin import set_configs
from confluent_kafka import KafkaError
from records import Record, attempt, consume, error_codes, produce, produce_singly, watermarks
from storage import CODECS, StoredPartition
from waiting import eventually

EAGER = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "max.compaction.lag.ms": 100}
HOUR_MS = 3_600_000


def versions(keys, count, first=0):
    """Each key's values in turn, so that batches mix the living and the dead."""
    return [
        Record(f"version {version}".encode().ljust(100, b"."), f"key-{key}".encode())
        for version in range(first, first + count)
        for key in range(keys)
    ]


def content(cluster, topic):
    return [(m.offset(), m.key(), m.value()) for m in consume(cluster.bootstrap, topic)]


def survivors(sent):
    """The last record of each key, at its original offset."""
    return sorted({r.key: (offset, r.key, r.value) for offset, r in enumerate(sent)}.values())


def await_content(cluster, topic, expected):
    def probe():
        assert content(cluster, topic) == expected
        return True

    eventually(f"{topic} to be compacted", probe)


@pytest.mark.parametrize("codec", CODECS)
def test_only_the_last_value_of_each_key_stays(cluster, codec):
    topic, sent = cluster.create_topic(config=EAGER), versions(10, 20) + versions(4, 1, first=20)
    produce(cluster.bootstrap, topic, sent, {"compression.type": codec, "batch.num.messages": 17})
    await_content(cluster, topic, survivors(sent))
    assert watermarks(cluster.bootstrap, topic) == (0, len(sent))

    stored = StoredPartition(cluster, topic)
    eventually("every replica to compact", lambda: all(len(stored.batches(b)) <= 2 for b in range(3)))
    assert stored.batches(0)[-1].codec == codec
    assert consume(cluster.bootstrap, topic, offset=5)[0].offset() == survivors(sent)[0][0]


def test_a_tombstone_removes_its_key_and_then_itself(cluster):
    topic = cluster.create_topic(config={**EAGER, "delete.retention.ms": 3000})
    sent = [*versions(3, 2), Record(None, b"key-1")]
    produce_singly(cluster.bootstrap, topic, sent)
    await_content(cluster, topic, survivors(sent)[:-1])
    assert watermarks(cluster.bootstrap, topic) == (0, len(sent))


def test_a_tombstone_stays_for_its_retention(cluster):
    topic = cluster.create_topic(config={**EAGER, "delete.retention.ms": HOUR_MS})
    sent = [*versions(3, 2), Record(None, b"key-1")]
    produce(cluster.bootstrap, topic, sent)
    await_content(cluster, topic, survivors(sent))
    # A later pass is the one that could remove it.
    produce(cluster.bootstrap, topic, later := versions(1, 2, first=2))
    await_content(cluster, topic, survivors(sent + later))


def test_records_younger_than_the_minimum_lag_are_left_alone(cluster):
    config = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.bytes": 1024}
    topic = cluster.create_topic(config={**config, "min.compaction.lag.ms": HOUR_MS})
    old = [Record(record.value, b"old", timestamp_ms=1000) for record in versions(1, 30)]
    young = versions(1, 30)
    produce_singly(cluster.bootstrap, topic, old + young)

    def keys():
        return [key for _, key, _ in content(cluster, topic)]

    eventually("the old records to be compacted", lambda: keys().count(b"old") < 10)
    assert keys().count(b"key-0") == 30
    set_configs(cluster, topic, {"min.compaction.lag.ms": 0})
    eventually("the young records to be compacted", lambda: keys().count(b"key-0") < 10)


def test_compact_and_delete_does_both(cluster):
    topic, sent = cluster.create_topic(config={**EAGER, "cleanup.policy": "compact,delete"}), versions(5, 5)
    produce(cluster.bootstrap, topic, sent)
    await_content(cluster, topic, survivors(sent))
    set_configs(cluster, topic, {"retention.ms": 1})
    eventually("the survivors to expire", lambda: watermarks(cluster.bootstrap, topic) == (25, 25))


def test_a_record_without_a_key_is_refused(cluster):
    topic = cluster.create_topic(config=EAGER)
    assert error_codes(attempt(cluster.bootstrap, topic, [b"keyless"])) == [KafkaError.INVALID_RECORD]
    assert watermarks(cluster.bootstrap, topic) == (0, 0)


def test_crashes_lose_no_last_value_and_revive_no_key(start_cluster):
    cluster = start_cluster()
    topic, sent = cluster.create_topic(config={**EAGER, "segment.bytes": 20_000, "delete.retention.ms": HOUR_MS}), []
    for step in range(4):
        more = [*versions(200 - step, 10, first=10 * step), Record(None, f"key-{199 - step}".encode())]
        produce(cluster.bootstrap, topic, more, {"batch.num.messages": 50})
        sent += more
        cluster.kill()
        cluster.start()
        cluster.await_in_sync(topic)
        assert {key: value for _, key, value in content(cluster, topic)} == {r.key: r.value for r in sent}
    await_content(cluster, topic, survivors(sent))


def test_a_replica_that_missed_a_tombstone_revives_no_key(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic(replicas=[[2, 0, 1]], config={**EAGER, "delete.retention.ms": 0})
    sent = []

    def write(records):
        produce_singly(cluster.bootstrap, topic, records)
        sent.extend(records)

    write(versions(5, 1))
    cluster.stop(2)
    cluster.await_in_sync(topic)
    # The tombstone is long due by the second pass, but broker 2 still holds the value that it deletes.
    for more in ([*versions(4, 10, first=1), Record(None, b"key-4")], versions(1, 2, first=11)):
        write(more)
        await_content(cluster, topic, survivors(sent))

    cluster.start(2)
    cluster.await_preferred_leaders(topic)
    await_content(cluster, topic, [survivor for survivor in survivors(sent) if survivor[1] != b"key-4"])
