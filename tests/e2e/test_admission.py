"""What the API server accepts and refuses, before the operator sees it."""

import re

import pytest
from kube import Cluster, CommandError, kafka_cluster
from users import User


def listener(name="plain", port=9092, **more):
    return {"name": name, "port": port, **more}


@pytest.mark.parametrize(
    ("name", "spec", "words"),
    [
        ("a" * 41, {}, "at most 40"),
        ("1st", {}, "start with a letter"),
        ("a.b", {}, "start with a letter"),
        ("a", {"replicas": 0}, "spec.replicas"),
        ("a", {"replicas": 101}, "spec.replicas"),
        ("a", {"replicas": 2, "defaultReplicationFactor": 3}, "lower it, or raise replicas"),
        ("a", {"defaultReplicationFactor": 2, "minInsyncReplicas": 3}, "minInsyncReplicas cannot be above"),
        ("a", {"replicas": 1, "minInsyncReplicas": 2}, "minInsyncReplicas cannot be above"),
        ("a", {"replicas": 5, "minInsyncReplicas": 4}, "minInsyncReplicas cannot be above"),
        ("a", {"durability": "Memory"}, 'supported values: "Disk", "Replicated"'),
        ("a", {"image": "two words"}, "spec.image"),
        ("a", {"storage": {"size": "10GB"}}, "spec.storage.size"),
        ("a", {"listeners": []}, "spec.listeners"),
        ("a", {"listeners": [listener("twelve-chars")]}, "spec.listeners[0].name"),
        ("a", {"listeners": [listener(port=9404)]}, "are taken"),
        ("a", {"listeners": [listener(), listener("other")]}, "the same port"),
        ("a", {"listeners": [listener(), listener(port=9094)]}, "Duplicate value"),
        ("a", {"listeners": [listener(type="Ingress")]}, 'supported values: "Internal", "NodePort", "LoadBalancer"'),
        ("a", {"listeners": [listener(bootstrap={"nodePort": 32000})]}, "set type to NodePort or LoadBalancer"),
        (
            "a",
            {"listeners": [listener(type="NodePort", service={"loadBalancerClass": "a"})]},
            "needs type LoadBalancer",
        ),
        ("a", {"listeners": [listener(type="NodePort", brokers=[{"id": 0}, {"id": 0}])]}, "Duplicate value"),
        ("a", {"listeners": [listener(type="NodePort", brokers=[{"id": 0, "host": "a:1"}])]}, "brokers[0].host"),
        ("a", {"listeners": [listener(allowFrom=[])]}, "spec.listeners[0].allowFrom"),
        ("a", {"mode": "Asleep"}, 'supported values: "Running", "Hibernated"'),
        ("a", {"formatLevel": 0}, "spec.formatLevel"),
        ("a", {"rack": {"topologyKey": "two words"}}, "spec.rack.topologyKey"),
        ("a", {"moveBytesPerSecond": "fast"}, "spec.moveBytesPerSecond"),
        ("a", {"listeners": [listener(tls={"secretRef": {"name": "other/a"}})]}, "tls.secretRef.name"),
        ("a", {"listeners": [listener(tls={"secretRef": {"name": "a", "namespace": "b"}})]}, "unknown field"),
        ("a", {"listeners": [listener(authentication={"type": "PLAIN"})]}, "add tls"),
        ("a", {"listeners": [listener(tls={}, authentication={"type": "TLS"})]}, "needs clientCASecretRef"),
        ("a", {"authorization": {"type": "ACL", "superUsers": ["User:a;User:b"]}}, "superUsers[0]"),
        ("a", {"authorization": {"type": "ACL", "superUsers": ["admin"]}}, "superUsers[0]"),
        ("a", {"monitoring": {"detail": "All"}}, 'supported values: "Partition", "Topic", "Broker"'),
        ("a", {"pod": {"labels": {"taffrail.io/cluster": "b"}}}, "are the operator's"),
    ],
)
def test_refused(namespace, name, spec, words):
    with pytest.raises(CommandError, match=re.escape(words)):
        namespace.apply(kafka_cluster(name, spec), "--dry-run=server")


def acl(**resource):
    return {"acls": [{"resource": resource, "operations": ["Read"]}]}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"userName": "*"}, "name one user"),
        ({"authentication": {"type": "TLS", "passwordSecretRef": {"name": "a"}}}, "has no password"),
        ({"authentication": {"passwordSecretRef": {"name": "a", "namespace": "b"}}}, "unknown field"),
        (acl(type="Topic"), "a resource needs a name"),
        (acl(type="Cluster", name="demo"), "neither a name nor a prefix"),
        (acl(type="Group", name="*", patternType="Prefix"), "only with patternType Literal"),
        ({"quotas": {"producerByteRate": 0}}, "spec.quotas.producerByteRate"),
    ],
)
def test_a_user_is_refused(namespace, spec, words):
    with pytest.raises(CommandError, match=re.escape(words)):
        namespace.apply(User(Cluster(namespace, "demo"), "a").manifest(**spec), "--dry-run=server")


def test_every_field_has_a_default(namespace):
    manifest = kafka_cluster("a" * 40, {})
    del manifest["spec"]
    spec = namespace.apply(manifest, "--dry-run=server")["spec"]
    assert spec["replicas"] == 3
    assert spec["storage"] == {"size": "10Gi"}
    assert spec["listeners"] == [listener(type="Internal")]


def test_numbers_may_be_bare(namespace):
    spec = {"config": {"a": 1, "b": 0.5, "c": True}, "resources": {"limits": {"cpu": 0.5}}, "storage": {"size": 10**10}}
    assert spec.items() <= namespace.apply(kafka_cluster("a", spec), "--dry-run=server")["spec"].items()


def test_volumes_neither_shrink_nor_change_class(demo):
    with pytest.raises(CommandError, match="volumes cannot shrink"):
        demo.apply(storage={"size": "1000Mi"})
    with pytest.raises(CommandError, match="volumes cannot change their class"):
        demo.apply(storage={"size": "1Gi", "className": "other"})


def test_the_format_level_never_falls(scratch):
    """Only a later build could report level 2. A paused cluster that never ran has no level of its own to report."""
    scratch.apply(paused=True)
    scratch.await_reason("Paused")
    status = '{"status": {"formatLevel": 2}}'
    scratch.namespace.kubectl("patch", "taffc", scratch.name, "--subresource=status", "--type=merge", "-p", status)
    with pytest.raises(CommandError, match="the format level never falls"):
        scratch.apply(paused=True, formatLevel=1)
