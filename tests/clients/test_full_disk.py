"""A broker's volume fills up. It is a real filesystem: a tmpfs in a user namespace, which needs no root."""

import errno
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from admin import set_configs
from cluster import Cluster, result, unique
from confluent_kafka import Consumer, KafkaError, Producer
from records import attempt, error_codes, numbered, produce, values, watermarks
from storage import StoredPartition
from waiting import DEADLINE_S, eventually

MIB = 1 << 20
# The journal takes 64 MiB, and 16 MiB stay free.
VOLUME_BYTES = 104 * MIB
RECORD_BYTES = 200_000
NO_RETRIES = {"enable.idempotence": False, "acks": "all", "retries": 0, "max.in.flight": 1}
SMALL_SEGMENTS = {"segment.bytes": MIB}


@pytest.fixture
def volume(spawn, tmp_path):
    """The root of the small filesystem, as it is seen from outside its namespace."""
    mount_point = tmp_path / "small"
    mount_point.mkdir()
    script = f'mount -t tmpfs -o size={VOLUME_BYTES} tmpfs "$0" && echo mounted && exec sleep infinity'
    holder = spawn("tmpfs", "unshare", "--map-root-user", "--mount", "sh", "-c", script, mount_point)
    holder.await_line("mounted")
    return Path(f"/proc/{holder.pid}/root{mount_point}")


@pytest.fixture
def start_cramped(volume, tmp_path):
    """Starts a cluster whose last broker has the small volume."""
    with ExitStack() as cleanup:

        def start(size, settings=None):
            cluster = Cluster(tmp_path / unique("cluster"), size, settings)
            cleanup.callback(cluster.close)
            cluster.brokers[-1].data = volume / "data"
            cluster.start()
            return cluster

        yield start


def write_until_refused(cluster, topic):
    """Returns the values that were acknowledged."""
    sent = numbered(VOLUME_BYTES // 3 // RECORD_BYTES, size_bytes=RECORD_BYTES)
    outcomes = attempt(cluster.bootstrap, topic, sent, NO_RETRIES)
    assert set(error_codes(outcomes)) == {None, KafkaError.KAFKA_STORAGE_ERROR}
    return [outcome.value() for outcome in outcomes if not outcome.error()]


def take_all_space(volume):
    """As someone else on the same filesystem would."""
    with pytest.raises(OSError) as full, (volume / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(MIB))
    assert full.value.errno == errno.ENOSPC


def is_refused(cluster, topic):
    return error_codes(attempt(cluster.bootstrap, topic, [b"probe"], NO_RETRIES)) == [KafkaError.KAFKA_STORAGE_ERROR]


def complaints(broker):
    return [line for line in broker.process.stderr.splitlines() if "ERROR" in line or "WARN" in line]


def test_reads_go_on_and_retention_and_deletion_bring_writes_back(start_cramped, volume):
    cluster = start_cramped(1)
    big, other = cluster.create_topic(config=SMALL_SEGMENTS), cluster.create_topic()
    acknowledged = write_until_refused(cluster, big)
    assert shutil.disk_usage(volume).free >= 15 * MIB
    assert is_refused(cluster, other)
    assert values(cluster.bootstrap, big) == acknowledged

    # A producer with its defaults takes the error for a passing one.
    patient, outcomes = Producer(cluster.config({"enable.idempotence": True})), []
    patient.produce(other, b"waited", on_delivery=lambda error, _: outcomes.append(error))
    assert patient.flush(1) == 1
    set_configs(cluster, big, {"retention.bytes": 2 * MIB})
    assert (patient.flush(DEADLINE_S), outcomes) == (0, [None])
    assert values(cluster.bootstrap, other) == [b"waited"]
    assert watermarks(cluster.bootstrap, big)[0] > 0

    write_until_refused(cluster, other)
    take_all_space(volume)
    result(cluster.admin.delete_topics([other]))
    eventually("the topic's files to go", lambda: shutil.disk_usage(volume).free > 4 * MIB)
    (volume / "filler").unlink()
    produce(cluster.bootstrap, big, [b"again"])

    (broker,) = cluster.brokers
    assert len(broker.runs) == 1
    assert any("the disk is full" in line for line in complaints(broker))
    assert len(complaints(broker)) < 20, "one line for each refused write"


def test_a_broker_restarts_on_a_disk_without_a_free_byte(start_cramped, volume):
    cluster = start_cramped(1)
    topic = cluster.create_topic(config=SMALL_SEGMENTS)
    acknowledged = write_until_refused(cluster, topic)
    for end in (cluster.stop, cluster.kill):
        take_all_space(volume)
        end()
        take_all_space(volume)
        cluster.start()
        assert values(cluster.bootstrap, topic) == acknowledged
        assert is_refused(cluster, topic)

    (volume / "filler").unlink()
    result(cluster.admin.delete_topics([topic]))
    produce(cluster.bootstrap, cluster.create_topic(), [b"again"])


def test_consumer_groups_commit_on_a_full_disk(start_cramped):
    cluster = start_cramped(1, {"offsets.topic.num.partitions": 2, "group.initial.rebalance.delay.ms": 0})
    topic = cluster.create_topic()
    acknowledged = write_until_refused(cluster, topic)
    with Consumer(cluster.config({"group.id": "readers", "auto.offset.reset": "earliest"})) as consumer:
        consumer.subscribe([topic])
        first = consumer.poll(DEADLINE_S)
        assert first.value() == acknowledged[0]
        (committed,) = consumer.commit(first, asynchronous=False)
        assert (committed.error, committed.offset) == (None, 1)


def test_a_full_follower_leaves_the_isr_and_returns_by_itself(start_cramped, volume):
    cluster = start_cramped(3, {"replica.lag.time.max.ms": 2000})
    topic = cluster.create_topic(replicas=[[0, 1, 2]])
    sent = numbered(30, size_bytes=RECORD_BYTES)
    produce(cluster.bootstrap, topic, sent[:5])
    take_all_space(volume)
    produce(cluster.bootstrap, topic, sent[5:])
    eventually("the follower to leave the ISR", lambda: set(cluster.partitions(topic)[0].isrs) == {0, 1})

    (volume / "filler").unlink()
    cluster.await_in_sync(topic)
    StoredPartition(cluster, topic).await_identical()
    assert values(cluster.bootstrap, topic) == sent
    assert len(complaints(cluster.brokers[2])) < 10, "one line for each attempt"
