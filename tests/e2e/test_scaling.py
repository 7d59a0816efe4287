"""More and fewer brokers under a steady load, with nothing lost and no failed write."""

from collections import Counter

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from kube import DEADLINE_S, eventually, repository
from ledger import Ledger
from operations import assert_intact, await_message, create_topic, patch, uids
from traffic import partitions


def scale(cluster, replicas):
    cluster.namespace.kubectl("scale", "taffc", cluster.name, f"--replicas={replicas}")


def await_layout(bootstrap, topic, replicas_each):
    """Waits until the brokers hold these numbers of replicas, all in sync, and each leads some."""

    def probe():
        found = partitions(bootstrap, topic).values()
        held = Counter(broker for partition in found for broker in partition.isrs)
        is_even = held == dict(enumerate(replicas_each))
        return is_even and {partition.leader for partition in found} == set(held)

    eventually(f"{topic} to be spread as {replicas_each}", probe)


def test_three_to_five_to_three(demo, traffic):
    bootstrap, lives = traffic.bootstrap(demo), demo.lives()
    create_topic(bootstrap, "bulk", 10, 3)
    producer = Producer({"bootstrap.servers": bootstrap})
    for number in range(200):
        producer.produce("bulk", bytes(10_000), partition=number % 10)
    assert producer.flush(DEADLINE_S) == 0

    with traffic.ledger(demo) as ledger:
        ledger.await_progress()
        # At this rate the moves would take hours.
        patch(demo, "taffc", "demo", {"spec": {"moveBytesPerSecond": 100}})
        scale(demo, 5)
        eventually("five brokers", lambda: demo.status().get("readyReplicas") == 5)
        eventually("moves", lambda: any(len(p.replicas) > 3 for p in partitions(bootstrap, "bulk").values()))
        ledger.await_progress(100)
        await_message(demo, "ScalingOut", "Partitions left to move")
        assert demo.status()["partitionsToMove"] > 0

        patch(demo, "taffc", "demo", {"spec": {"moveBytesPerSecond": None}})
        assert "partitionsToMove" not in demo.await_ready()
        await_layout(bootstrap, "bulk", [6] * 5)

        scale(demo, 2)
        assert "bulk (3)" in demo.await_reason("TooFewReplicas")["message"]
        assert len(demo.objects("pods")) == 5

        scale(demo, 3)
        demo.await_ready()
        await_layout(bootstrap, "bulk", [10] * 3)
        eventually("the removed pods to go", lambda: len(demo.objects("pods")) == 3)
        ledger.await_progress()
    assert_intact(ledger)
    assert demo.lives() == lives
    assert set(AdminClient({"bootstrap.servers": bootstrap}).list_topics(timeout=60).brokers) == {0, 1, 2}
    eventually("their Services to go", lambda: not demo.namespace.get("service", "demo-broker-3"))
    assert demo.namespace.get("pvc", "data-demo-4")


def test_internal_topics_grow_with_a_cluster_of_one(scratch, traffic):
    scratch.apply(replicas=1, config={"offsets.topic.num.partitions": 5})
    scratch.await_ready()
    with traffic.ledger(scratch) as ledger:
        ledger.await_progress()
        group = {"bootstrap.servers": ledger.bootstrap, "group.id": "grows"}
        with Consumer(group) as consumer:
            consumer.commit(offsets=[TopicPartition(ledger.topic, 0, 7)], asynchronous=False)
        scale(scratch, 3)
        scratch.await_ready()
        traffic.bootstrap(scratch)
        await_layout(ledger.bootstrap, "__consumer_offsets", [5] * 3)
        await_layout(ledger.bootstrap, ledger.topic, [1] * 3)
        ledger.await_progress()
    assert_intact(ledger)
    with Consumer(group) as consumer:
        assert consumer.committed([TopicPartition(ledger.topic, 0)], DEADLINE_S)[0].offset == 7


@pytest.mark.drill
def test_a_removed_broker_returns_on_its_kept_volume_and_a_dead_one_is_removed(scratch, traffic):
    scratch.apply(replicas=4)
    scratch.await_ready()
    claims = uids(scratch, "pvc")
    create_topic(traffic.bootstrap(scratch), "wide", 8, 3)
    with Ledger(traffic.bootstrap(scratch), "wide", 8) as ledger:
        for replicas, layout in (3, [8] * 3), (4, [6] * 4):
            ledger.await_progress(100)
            scale(scratch, replicas)
            scratch.await_ready()
            await_layout(ledger.bootstrap, "wide", layout)
        assert uids(scratch, "pvc") == claims

        scratch.apply(replicas=4, image=f"{repository('broker')}:mistyped")
        assert f"{scratch.name}-3" in scratch.await_reason("ImagePullFailed")["message"]
        scratch.namespace.kubectl("create", "quota", "no-pods", "--hard=pods=0")
        try:
            eventually("the quota", lambda: scratch.namespace.get("quota", "no-pods").get("status"))
            scratch.apply(replicas=3)
            scratch.await_ready()
        finally:
            scratch.namespace.kubectl("delete", "quota", "no-pods")
        await_layout(ledger.bootstrap, "wide", [8] * 3)
        ledger.await_progress()
    assert_intact(ledger)
