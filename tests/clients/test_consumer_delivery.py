"""What a crash costs a consumer, by when it commits. These tests back the table in docs/durability.md."""

import sys
from pathlib import Path

import pytest
from cluster import unique
from members import Group
from records import numbered, produce
from test_groups import commit
from waiting import eventually

WORKER = Path(__file__).with_name("worker.py")
RECORDS = 30
# The worker takes records 10 to 19 together, and is killed after it has processed this one.
LAST_BEFORE_THE_CRASH = 14
SHORT_SESSIONS = {"group.min.session.timeout.ms": 3000, "group.consumer.session.timeout.ms": 3000}
BOTH_PROTOCOLS = pytest.mark.parametrize("protocol", ["classic", "consumer"])


@pytest.fixture
def processed_across_a_crash(start_cluster, spawn):
    """The records that a worker processes until kill -9, followed by those that its successor does."""

    def run(protocol, commits):
        cluster = start_cluster(settings=SHORT_SESSIONS)
        topic = cluster.create_topic()
        produce(cluster.bootstrap, topic, numbered(RECORDS))
        command = [sys.executable, WORKER, cluster.bootstrap, topic, unique("group"), protocol, commits]
        first = spawn("first", *command, LAST_BEFORE_THE_CRASH)
        first.await_line(str(LAST_BEFORE_THE_CRASH))
        first.kill()
        second = spawn("second", *command)
        second.await_line(str(RECORDS - 1))
        return [int(line) for line in (first.stdout + second.stdout).splitlines()]

    return run


@BOTH_PROTOCOLS
def test_committing_before_processing_loses_records_and_repeats_none(processed_across_a_crash, protocol):
    assert processed_across_a_crash(protocol, "before") == [*range(15), *range(20, 30)]


@BOTH_PROTOCOLS
def test_committing_after_processing_repeats_records_and_loses_none(processed_across_a_crash, protocol):
    assert processed_across_a_crash(protocol, "after") == [*range(15), *range(10, 30)]


# The page cache outlives a process, so this holds under Replicated too.
@pytest.mark.parametrize("durability", ["Disk", "Replicated"])
def test_an_acknowledged_commit_survives_killing_all_brokers(start_cluster, durability):
    cluster = start_cluster(settings={"durability": durability})
    topic, group = cluster.create_topic(), Group(cluster)
    sent = numbered(RECORDS)
    produce(cluster.bootstrap, topic, sent)
    with group.client({"enable.auto.commit": False}) as consumer:
        for offset in range(1, 21):
            eventually("a commit", lambda offset=offset: commit(consumer, topic, offset))
        cluster.kill()

    cluster.start()
    with group:
        group.join("eager", topic)
        group.wait("the last record", lambda: sent[-1] in group.read)
    assert group.read == sent[20:]
