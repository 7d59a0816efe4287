"""Nodes that are drained, and nodes that are gone for good."""

import os

import pytest
from kube import DEADLINE_S, eventually, run
from ledger import FINDS_SILENT_BROKERS
from operations import assert_intact, await_restart, one_down_at_a_time, request_restart, uids
from traffic import await_in_sync


def node_of(cluster, broker):
    return cluster.namespace.get("pod", f"{cluster.name}-{broker}")["spec"]["nodeName"]


@pytest.mark.alone
def test_a_drain_during_a_roll(demo, traffic):
    node, before = node_of(demo, 0), uids(demo)
    with traffic.ledger(demo) as ledger, one_down_at_a_time(demo):
        ledger.await_progress()
        token = request_restart(demo)
        eventually("the roll to begin", lambda: before[2] not in uids(demo))
        try:
            only_ours = "--pod-selector=taffrail.io/cluster=demo"
            run("kubectl", "drain", node, only_ours, f"--timeout={DEADLINE_S}s")
            ledger.await_progress()
        finally:
            # A volume may tie its broker to the node.
            run("kubectl", "uncordon", node)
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
