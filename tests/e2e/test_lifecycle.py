"""Clusters that do not start at first, and clusters that come back."""

from confluent_kafka.admin import AdminClient
from kube import eventually, image, repository


def test_a_cluster_that_never_started_is_repaired_by_fixing_the_spec(scratch, traffic):
    listeners = [{"name": "plain", "port": 9092}, {"name": "other", "port": 9094}]
    mistyped = f"{repository('broker')}:mistyped"

    scratch.apply(image=mistyped, storage={"size": "1Gi", "className": "mistyped"})
    assert "PersistentVolumeClaim" in scratch.await_reason("Unschedulable")["message"]

    scratch.apply(image=mistyped)
    assert mistyped in scratch.await_reason("ImagePullFailed")["message"]

    # This image exists, but holds another program, whose complaint is passed on.
    scratch.apply(image=image("operator"), replicas=2)
    assert "exited with code 2: For more information" in scratch.await_reason("BrokerFailed")["message"]

    scratch.apply(replicas=2, listeners=listeners, resources={"requests": {"cpu": 0.05}})
    status = scratch.await_ready()
    assert not scratch.namespace.get("service", f"{scratch.name}-broker-2")
    with traffic.ledger(scratch) as ledger:
        ledger.await_progress()
    other = status["listeners"][1]["bootstrapServers"]
    assert ledger.verify(other) == ledger.acknowledged
    brokers = AdminClient({"bootstrap.servers": other}).list_topics(timeout=60).brokers
    assert [broker.port for broker in brokers.values()] == [9094, 9094]


def test_what_kubernetes_refuses_shows_in_status(scratch):
    scratch.apply(replicas=1, pod={"labels": {"team": "not a label"}})
    assert "not a label" in scratch.await_reason("ApplyFailed")["message"]
    scratch.apply(replicas=1, pod={"securityContext": {"runAsUser": 0}})
    assert "violates PodSecurity" in scratch.await_reason("PodRefused")["message"]
    scratch.apply(replicas=1)
    scratch.await_ready()


def test_a_foreign_object_is_not_adopted(scratch):
    name = f"{scratch.name}-bootstrap"
    scratch.namespace.kubectl("create", "service", "clusterip", name, "--tcp=80")
    theirs = scratch.namespace.get("service", name)
    scratch.apply(replicas=1)
    assert f"Service {name}" in scratch.await_reason("NameTaken")["message"]
    assert scratch.namespace.get("service", name) == theirs
    assert scratch.objects("all,configmaps,secrets") == []

    scratch.namespace.kubectl("delete", "service", name)
    scratch.await_ready()


def test_deleting_and_applying_again_brings_back_the_same_cluster(demo, traffic):
    cluster_id = demo.await_ready()["clusterID"]
    kept = {found["metadata"]["uid"] for found in demo.objects("secrets,persistentvolumeclaims")}
    assert len(kept) == 4
    with traffic.ledger(demo) as ledger:
        ledger.await_progress(100)

    demo.delete()
    owned = "statefulsets,pods,services,configmaps,serviceaccounts,roles,rolebindings,leases,pdb"
    eventually("the cluster's objects to go", lambda: not demo.objects(owned))
    demo.apply(replicas=2)
    assert "at least 3" in demo.await_reason("TooFewReplicas")["message"]
    assert demo.objects(owned) == []

    demo.apply()
    assert demo.await_ready()["clusterID"] == cluster_id
    assert {found["metadata"]["uid"] for found in demo.objects("secrets,persistentvolumeclaims")} == kept
    assert ledger.verify() == ledger.acknowledged


def test_applying_again_at_once_with_another_spec(scratch, traffic):
    scratch.apply(replicas=1)
    cluster_id = scratch.await_ready()["clusterID"]
    with traffic.ledger(scratch) as ledger:
        ledger.await_progress()

    scratch.delete()
    scratch.apply(replicas=2, pod={"labels": {"edition": "second"}})
    assert scratch.await_ready()["clusterID"] == cluster_id
    assert [pod["metadata"]["labels"]["edition"] for pod in scratch.objects("pods")] == ["second", "second"]
    assert ledger.verify(traffic.bootstrap(scratch)) == ledger.acknowledged
