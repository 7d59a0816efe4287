"""Nodes and the API server fail under a steady load. Nothing acknowledged is lost, doubled or reordered."""

import os
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import Consumer
from kube import DEADLINE_S, CommandError, eventually, run
from ledger import FINDS_SILENT_BROKERS
from traffic import await_in_sync, partitions

pytestmark = pytest.mark.sandbox

OUTAGE_S = float(os.environ.get("E2E_OUTAGE_SECONDS", "60"))
# Generous for a busy machine, and still far too short to sit an outage out.
PAUSE_S = 10
FENCED_WHILE_RUNNING = "this broker was fenced while running"


@contextmanager
def fault(*target, do, undo):
    run(os.environ["E2E_SANDBOX"], *target, do)
    try:
        yield
    finally:
        run(os.environ["E2E_SANDBOX"], *target, undo)


def lone_leader(demo, ledger):
    """A broker that leads a partition and shares its node with no other, and that node's number."""
    nodes = {int(pod["metadata"]["name"].rpartition("-")[2]): pod["spec"]["nodeName"] for pod in demo.objects("pods")}
    leaders = {partition.leader for partition in partitions(ledger.bootstrap, ledger.topic).values()}
    alone = [broker for broker in sorted(leaders) if Counter(nodes.values())[nodes[broker]] == 1]
    assert alone, f"none of the leaders {leaders} has a node to itself: {nodes}"
    return alone[0], nodes[alone[0]].removeprefix("node")


def false_fences(demo):
    logs = demo.namespace.kubectl("logs", f"--selector=taffrail.io/cluster={demo.name}", "--tail=-1")
    return logs.count(FENCED_WHILE_RUNNING)


def await_recovery(demo, ledger, operator):
    await_in_sync(ledger)
    ledger.await_progress()
    eventually("an operator to lead", lambda: leads(operator))
    demo.await_ready()


def leads(operator):
    try:
        return operator.leaders()
    except CommandError:  # a pod is still listed as ready for a while after its process has gone
        return None


def assert_intact(ledger):
    print(f"The longest wait for an ack was {ledger.longest_wait_s():.2f} s.")
    assert ledger.failures == []
    assert ledger.verify() == ledger.acknowledged


class Reader:
    """A group consumer of a ledger's topic."""

    def __init__(self, ledger):
        config = {"group.id": ledger.topic, "auto.offset.reset": "earliest", "enable.auto.commit": False}
        self.consumer = Consumer({"bootstrap.servers": ledger.bootstrap, "on_commit": self._committed, **config})
        self.consumer.subscribe([ledger.topic])
        self._ledger = ledger
        self._read = Counter()
        self._commits = Counter()

    def await_progress(self, timeout_s=DEADLINE_S):
        """Waits until it has read and committed, in every partition, a record that was sent after this call."""
        sent_before = [account.sent for account in self._ledger.accounts]
        deadline = time.monotonic() + timeout_s
        while any(self._commits[partition] <= sent for partition, sent in enumerate(sent_before)):
            assert time.monotonic() < deadline, f"sent {sent_before}, read {self._read}, committed {self._commits}"
            messages = self.consumer.consume(1000, 0.2)
            for message in messages:
                assert message.error() is None
                assert message.offset() == self._read[message.partition()]
                self._read[message.partition()] += 1
            if messages:
                self.consumer.commit(asynchronous=True)

    def _committed(self, error, offsets):
        for one in offsets:
            if error is None and one.error is None:
                self._commits[one.partition] = max(self._commits[one.partition], one.offset)


def await_renewals(demo, since):
    """Waits for two Lease durations after `since`, by when any observer has judged each broker's Lease."""

    def renewed(broker):
        lease = demo.namespace.get("lease", f"{demo.name}-broker-{broker}")["spec"]
        return datetime.fromisoformat(lease["renewTime"]) > since + 2 * timedelta(seconds=lease["leaseDurationSeconds"])

    eventually("the brokers to renew their Leases", lambda: all(map(renewed, range(3))))


@pytest.mark.drill
def test_clients_do_not_pause_while_the_api_server_is_down(demo, traffic, operator):
    with traffic.ledger(demo) as ledger:
        reader = Reader(ledger)
        with reader.consumer:
            reader.await_progress()
            demo.await_ready()
            before = demo.lives(), false_fences(demo)
            with fault("api", do="stop", undo="start"):
                until = time.monotonic() + OUTAGE_S
                while time.monotonic() < until:
                    ledger.await_progress(timeout_s=PAUSE_S)
                    reader.await_progress(timeout_s=PAUSE_S)
                # A client that arrives now is served too.
                assert all(len(p.isrs) == 3 for p in partitions(ledger.bootstrap, ledger.topic).values())
                with pytest.raises(CommandError, match="refused"):
                    demo.status()
            await_renewals(demo, datetime.now(UTC))
            reader.await_progress()
        await_recovery(demo, ledger, operator)
    assert (demo.lives(), false_fences(demo)) == before
    assert_intact(ledger)


def test_a_node_is_cut_off(demo, traffic, operator):
    lives, fences = demo.lives(), false_fences(demo)
    with traffic.ledger(demo) as ledger:
        ledger.await_progress()
        _, node = lone_leader(demo, ledger)
        with fault("node", node, do="cut", undo="heal"):
            ledger.await_progress()
        await_recovery(demo, ledger, operator)
    assert demo.lives() == lives
    assert false_fences(demo) > fences
    assert_intact(ledger)


def test_a_pod_is_force_deleted_while_its_broker_still_runs(demo, traffic, operator):
    """The node is cut off, so Kubernetes makes a successor with no way to end the old process first."""
    with traffic.ledger(demo, producer_config=FINDS_SILENT_BROKERS) as ledger:
        ledger.await_progress()
        broker, node = lone_leader(demo, ledger)
        pod = f"{demo.name}-{broker}"
        old_uid, _ = demo.lives()[pod]
        with fault("node", node, do="cut", undo="heal"):
            demo.namespace.kubectl("delete", "pod", pod, "--grace-period=0", "--force")
            eventually(f"a new {pod}", lambda: demo.namespace.get("pod", pod))
            ledger.await_progress()
        demo.namespace.kubectl("wait", "--for=condition=Ready", f"pod/{pod}", f"--timeout={DEADLINE_S}s")
        await_recovery(demo, ledger, operator)
    assert demo.lives()[pod][0] != old_uid
    assert_intact(ledger)


@pytest.mark.drill
def test_a_node_is_stopped(demo, traffic, operator):
    with traffic.ledger(demo, producer_config=FINDS_SILENT_BROKERS) as ledger:
        ledger.await_progress()
        broker, node = lone_leader(demo, ledger)
        pod = f"{demo.name}-{broker}"
        uid, restarts = demo.lives()[pod]
        with fault("node", node, do="stop", undo="start"):
            ledger.await_progress()
        eventually(f"{pod} to be restarted", lambda: demo.lives()[pod][1] > restarts)
        await_recovery(demo, ledger, operator)
    assert demo.lives()[pod][0] == uid
    assert_intact(ledger)
