"""A byte goes bad in the middle of a log. The scrub finds it, and the replica is repaired if there is another."""

import os

import pytest
from confluent_kafka import ElectionType, TopicPartition
from records import consume, numbered, produce, produce_singly, values
from storage import HEADER, StoredPartition, batches_in
from waiting import eventually

SENT = numbered(60, size_bytes=200)
SMALL_SEGMENTS = {"segment.bytes": 4096, "index.interval.bytes": 512}
OFTEN = {"log.scrub.interval.ms": 1000, "log.scrub.io.max.bytes.per.second": 1_000_000}


def filled(cluster, replicas):
    topic = cluster.create_topic(replicas=[replicas], config=SMALL_SEGMENTS)
    produce_singly(cluster.bootstrap, topic, SENT)
    stored = StoredPartition(cluster, topic)
    stored.await_identical(*replicas)
    return topic, stored


def flip_a_byte(stored, broker_id):
    """In the fourth batch of the second segment. Returns the file, and that batch's position and offset."""
    segment = stored.segments(broker_id)[1]
    *before, batch = batches_in(segment.read_bytes())[:4]
    position = sum(HEADER.size + len(earlier.body) for earlier in before)
    with segment.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([batch.body[100] ^ 0xFF]), position + HEADER.size + 100)
    return segment, position, batch.base_offset


def await_report(broker, segment, position, offset):
    words = f"damaged at offset {offset}, byte {position} of {segment}"
    eventually(f"broker {broker.id} to log {words!r}", lambda: words in broker.process.stderr)
    return words


@pytest.mark.parametrize("moment", ["stopped", "running"])
def test_a_damaged_follower_and_a_damaged_leader_repair_themselves(start_cluster, moment):
    cluster = start_cluster(settings=OFTEN)
    broker = cluster.brokers[0]
    logs = dict(filled(cluster, replicas) for replicas in ([0, 1, 2], [1, 0, 2]))
    intact = {topic: stored.content(0) for topic, stored in logs.items()}
    if moment == "stopped":
        cluster.stop(0)
    flipped = [flip_a_byte(stored, 0) for stored in logs.values()]
    if moment == "stopped":
        cluster.start(0)

    for (topic, stored), place in zip(logs.items(), flipped, strict=True):
        await_report(broker, *place)
        # The content takes in the quarantine, which goes only once the replica is back in the ISR.
        eventually("the repair", lambda stored=stored, topic=topic: stored.content(0) == intact[topic])
        cluster.await_in_sync(topic)
        produce(cluster.bootstrap, topic, [b"after"])
        stored.await_identical()
        assert stored.content(0) == stored.content(1) == stored.content(2)
        assert values(cluster.bootstrap, topic) == [*SENT, b"after"]


def test_a_damaged_replica_stays_out_of_the_isr_until_it_is_whole(start_cluster):
    """After a crash, with the default interval. Its only source is away, so the repair has to wait."""
    cluster = start_cluster()
    topic, stored = filled(cluster, [1, 0])
    intact = stored.content(0)
    cluster.restart(0)
    cluster.kill(0)
    cluster.await_in_sync(topic)
    place = flip_a_byte(stored, 0)
    damaged = stored.content(0)
    cluster.stop(1)

    cluster.start(0)
    await_report(cluster.brokers[0], *place)
    (partition,) = cluster.partitions(topic)
    assert (partition.leader, 0 in partition.isrs, stored.content(0)) == (-1, False, damaged)
    cluster.start(1)
    eventually("the repair", lambda: stored.content(0) == intact)
    cluster.await_in_sync(topic)


def test_the_only_copy_serves_on_and_loses_nothing(start_cluster):
    cluster = start_cluster(size=1, settings=OFTEN)
    (broker,) = cluster.brokers
    topic, stored = filled(cluster, [0])
    segment, position, offset = flip_a_byte(stored, 0)
    damaged = stored.content(0)
    words = await_report(broker, segment, position, offset)

    # Another topic's damage shows that the scrub has come round again.
    await_report(broker, *flip_a_byte(filled(cluster, [0])[1], 0))
    assert broker.process.stderr.count(words) == 1
    cluster.restart()
    await_report(broker, segment, position, offset)
    produce(cluster.bootstrap, topic, [b"after"])
    later = consume(cluster.bootstrap, topic, offset=offset + 1)
    assert [message.value() for message in later] == [*SENT[offset + 1 :], b"after"]
    assert stored.content(0).startswith(damaged)


def test_an_unclean_election_brings_back_an_only_copy_that_cannot_be_opened(start_cluster):
    cluster = start_cluster(size=1)
    topic, stored = filled(cluster, [0])
    cluster.stop()
    segment, position, offset = flip_a_byte(stored, 0)
    os.truncate(segment, segment.stat().st_size - 1)
    damaged = stored.content(0)

    cluster.start()
    eventually("the error", lambda: f"of {segment}" in cluster.brokers[0].process.stderr)
    assert (cluster.leader(topic), stored.content(0)) == (-1, damaged)
    elected = cluster.admin.elect_leaders(ElectionType.UNCLEAN, [TopicPartition(topic, 0)]).result()
    assert list(elected.values()) == [None]
    cluster.await_in_sync(topic)
    produce(cluster.bootstrap, topic, [b"after"])
    assert values(cluster.bootstrap, topic) == [*SENT[:offset], b"after"]
    rest = [path for path in stored.files(0) if path.parent.suffix == ".cut"]
    assert rest[0].name == f"{segment.name}.from-{position}"
    assert b"".join(path.read_bytes() for path in rest) == damaged[len(stored.segments(0)[0].read_bytes()) + position :]
