"""What a power cut, a bad disk or a careless person does to a data directory."""

import os
import shutil

import pytest
from ledger import Ledger
from records import consume, numbered, produce, produce_singly, values
from storage import StoredPartition

SENT = numbered(60, size_bytes=200)
SMALL_SEGMENTS = {"segment.bytes": 4096, "index.interval.bytes": 512}
TAILS = {
    "half_a_batch": lambda segment: segment[:150],
    "half_a_header": lambda segment: segment[:20],
    "zeros": lambda _: bytes(4096),
    "noise": lambda _: bytes(range(256)),
}


@pytest.mark.parametrize("durability", ["Disk", "Replicated"])
def test_a_torn_tail_is_cut_off(start_cluster, durability):
    """On one broker, so that no other replica can hide a fault."""
    cluster = start_cluster(size=1)
    topics = {name: cluster.create_topic(name=name, config={"durability": durability}) for name in TAILS}
    stored = {topic: StoredPartition(cluster, topic) for topic in topics}
    for topic in topics:
        produce_singly(cluster.bootstrap, topic, SENT)
    cluster.kill()
    for topic, tail in TAILS.items():
        (segment,) = stored[topic].segments(0)
        with segment.open("ab") as file:
            file.write(tail(segment.read_bytes()))

    cluster.start()
    for topic in topics:
        (sent,) = produce(cluster.bootstrap, topic, [b"after"])
        assert sent.offset() == len(SENT), topic
        assert values(cluster.bootstrap, topic) == [*SENT, b"after"], topic
        assert len(stored[topic].batches(0)) == len(SENT) + 1, topic


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_replica_that_lost_its_tail_gets_it_back(start_cluster, end):
    cluster = start_cluster()
    topic = cluster.create_topic(replicas=[[0, 1, 2]])
    produce_singly(cluster.bootstrap, topic, SENT)
    stored = StoredPartition(cluster, topic)
    intact = stored.await_identical()
    getattr(cluster, end)()
    (segment,) = stored.segments(0)
    os.truncate(segment, segment.stat().st_size - 1000)

    # It is the preferred leader, and it comes back first.
    cluster.start(0)
    cluster.start(1, 2)
    cluster.await_in_sync(topic)
    cluster.await_preferred_leaders(topic)
    assert values(cluster.bootstrap, topic) == SENT
    assert stored.await_identical() == intact


def test_missing_indexes_are_rebuilt(start_cluster):
    cluster = start_cluster(size=1)
    topic = cluster.create_topic(config=SMALL_SEGMENTS)
    produce_singly(cluster.bootstrap, topic, SENT)
    stored = StoredPartition(cluster, topic)
    cluster.stop()
    indexes = stored.files(0, "*index")
    assert {index.suffix for index in indexes} == {".index", ".timeindex"}
    for index in indexes:
        index.unlink()

    cluster.start()
    for offset in (0, 22, 59):
        assert [message.value() for message in consume(cluster.bootstrap, topic, offset=offset)] == SENT[offset:]


def test_a_wiped_volume_is_refilled(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic(3, config=SMALL_SEGMENTS)
    with Ledger(cluster.bootstrap, topic, 3) as ledger:
        # In the end, no broker has any file that it started with.
        for broker in cluster.brokers:
            ledger.await_progress()
            cluster.kill(broker.id)
            shutil.rmtree(broker.data)
            cluster.start(broker.id)
            ledger.await_progress()
            cluster.await_in_sync(topic)
    assert not ledger.failures
    assert ledger.verify() == ledger.acknowledged
    for partition in range(3):
        StoredPartition(cluster, topic, partition).await_identical()


def test_a_wiped_volume_does_not_lead_though_it_returns_first(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic(replicas=[[0, 1, 2]])
    produce(cluster.bootstrap, topic, SENT)
    cluster.kill()
    shutil.rmtree(cluster.brokers[0].data)

    cluster.start(0)
    assert cluster.leader(topic) != 0
    cluster.start(1, 2)
    cluster.await_in_sync(topic)
    cluster.await_preferred_leaders(topic)
    assert values(cluster.bootstrap, topic) == SENT
