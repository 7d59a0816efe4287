"""Clients outside Kubernetes, and racks. The sandbox reaches its nodes, but has no load balancers and no policies."""

import pytest
from confluent_kafka.admin import AdminClient
from kube import DEADLINE_S, eventually
from ledger import Ledger
from operations import assert_intact, create_topic, patch, uids

ZONE = "topology.kubernetes.io/zone"


def described(bootstrap):
    admin = AdminClient({"bootstrap.servers": bootstrap})
    nodes = admin.describe_cluster(request_timeout=DEADLINE_S).result().nodes
    return sorted((node.id, node.host, node.port, node.rack) for node in nodes)


def give_address(cluster, service):
    """Does a load balancer's part, with a name that leads to the Service."""
    eventually(f"Service {service}", lambda: cluster.namespace.get("service", service))
    ingress = [{"hostname": f"{service}.{cluster.namespace.name}.svc"}]
    patch(cluster, "service", service, {"status": {"loadBalancer": {"ingress": ingress}}}, "--subresource=status")


@pytest.mark.sandbox
def test_node_ports_load_balancers_and_racks(scratch):
    name, namespace = scratch.name, scratch.namespace
    block = {"ipBlock": {"cidr": "10.200.0.0/24"}}
    nodes = {"name": "nodes", "port": 9094, "type": "NodePort", "brokers": [{"id": 1, "nodePort": 30011}]}
    listeners = [nodes | {"allowFrom": [block]}, {"name": "lb", "port": 9095, "type": "LoadBalancer"}]
    scratch.apply(listeners=listeners, rack={"topologyKey": ZONE})
    assert f"Service {name}-broker-" in scratch.await_reason("AddressPending")["message"]
    for service in [f"{name}-lb-bootstrap", *(f"{name}-broker-{broker}-lb" for broker in range(3))]:
        give_address(scratch, service)
    by_nodes, by_balancer = (listener["bootstrapServers"] for listener in scratch.await_ready()["listeners"])

    pods = scratch.objects("pods")
    zones = [namespace.get("node", pod["spec"]["nodeName"])["metadata"]["labels"][ZONE] for pod in pods]
    assert len(set(zones)) == 3
    ports = [namespace.get("service", f"{name}-broker-{n}-nodes")["spec"]["ports"][0]["nodePort"] for n in range(3)]
    assert ports[1] == 30011
    assert described(by_nodes) == [(n, pods[n]["status"]["hostIP"], ports[n], zones[n]) for n in range(3)]
    assert described(by_balancer) == [
        (n, f"{name}-broker-{n}-lb.{namespace.name}.svc", 9095, zones[n]) for n in range(3)
    ]
    [policy] = scratch.objects("networkpolicies")
    allowed = {rule["ports"][0]["port"]: rule.get("from") for rule in policy["spec"]["ingress"]}
    brokers = {"podSelector": {"matchLabels": {"taffrail.io/cluster": name}}}
    assert allowed == {9091: [brokers], 9094: [block], 9095: None, 9404: None}

    create_topic(by_nodes, "outside", 3, 3)
    with Ledger(by_nodes, "outside", 3) as ledger:
        ledger.await_progress()
        # A new address restarts only the broker that has it.
        before = uids(scratch)
        listeners[0] = nodes | {"brokers": [{"id": 1, "nodePort": 30012}]}
        scratch.apply(listeners=listeners, rack={"topologyKey": ZONE})
        scratch.await_ready()
        assert [old == new for old, new in zip(before, uids(scratch), strict=True)] == [True, False, True]
        assert described(by_nodes)[1][2] == 30012
        ledger.await_progress()
    assert_intact(ledger)
    assert_intact(ledger, by_balancer)
    assert scratch.objects("networkpolicies") == []
