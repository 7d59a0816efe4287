"""Nodes that are drained, and nodes that are gone for good."""

import os
import subprocess

import pytest
from kube import DEADLINE_S, eventually, run
from ledger import FINDS_SILENT_BROKERS
from operations import assert_intact, await_restart, one_down_at_a_time, request_restart, uids
from traffic import await_in_sync


def node_of(cluster, broker):
    return cluster.namespace.get("pod", f"{cluster.name}-{broker}")["spec"]["nodeName"]


@pytest.mark.sandbox
def test_a_drain_during_a_roll(demo, traffic):
    """The sandbox's volumes tie each broker to its node, so a cordon holds the roll until the drain has met it."""
    drained, held, before = node_of(demo, 0), node_of(demo, 2), uids(demo)
    command = ["kubectl", "drain", drained, "--pod-selector=taffrail.io/cluster=demo", f"--timeout={DEADLINE_S}s"]
    with traffic.ledger(demo) as ledger, one_down_at_a_time(demo):
        ledger.await_progress()
        try:
            run("kubectl", "cordon", held)
            token = request_restart(demo)
            eventually("the roll to begin", lambda: before[2] not in uids(demo))
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as drain:
                assert any("disruption budget" in line for line in drain.stderr)
                assert uids(demo)[:2] == before[:2]
                run("kubectl", "uncordon", held)
                complaints = drain.stderr.read()
            assert drain.returncode == 0, complaints
            ledger.await_progress()
        finally:
            run("kubectl", "uncordon", drained, held)
        await_restart(demo, token)
        ledger.await_progress()
    assert_intact(ledger)
    assert not set(before) & set(uids(demo))


@pytest.mark.drill
@pytest.mark.sandbox
def test_a_broker_whose_node_is_gone_is_replaced(scratch, traffic, operator):
    scratch.apply()
    scratch.await_ready()
    spared = {pod["spec"]["nodeName"] for pod in operator.pods()}
    broker = next(broker for broker in range(3) if node_of(scratch, broker) not in spared)
    node, claim = node_of(scratch, broker), f"data-{scratch.name}-{broker}"
    with traffic.ledger(scratch, producer_config=FINDS_SILENT_BROKERS) as ledger:
        ledger.await_progress(100)
        run(os.environ["E2E_SANDBOX"], "node", node.removeprefix("node"), "stop")
        try:
            run("kubectl", "cordon", node)
            scratch.await_reason("BrokersDown")
            scratch.namespace.kubectl("annotate", "pvc", claim, "taffrail.io/replace=true")
            scratch.await_ready()
            assert node_of(scratch, broker) != node
            await_in_sync(ledger)
        finally:
            run(os.environ["E2E_SANDBOX"], "node", node.removeprefix("node"), "start")
            run("kubectl", "uncordon", node)
        ledger.await_progress()
    assert_intact(ledger)
