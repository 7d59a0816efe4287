"""The operator's own life, and the images."""

import json

import pytest
from kube import eventually, image, run

WRITTEN = "statefulsets,services,configmaps,secrets,serviceaccounts,roles,rolebindings"


def versions(cluster):
    found = [*cluster.objects(WRITTEN), cluster.namespace.get("taffc", cluster.name)]
    return {(each["kind"], each["metadata"]["name"]): each["metadata"]["resourceVersion"] for each in found}


def test_an_idle_operator_writes_nothing(operator, demo):
    def reconcile(number):
        passes = operator.total("taffrail_operator_reconciles_total")
        demo.namespace.kubectl("annotate", "taffc", "demo", "--overwrite", f"example.com/poke={number}")
        eventually("a pass", lambda: operator.total("taffrail_operator_reconciles_total") > passes)

    demo.await_at_rest()
    # The first pass that ends may have begun earlier.
    for number in -1, 0:
        reconcile(number)
    writes = operator.total("taffrail_operator_writes_total")
    assert writes > 0
    for number in 1, 2, 3:
        reconcile(number)
    assert operator.total("taffrail_operator_writes_total") == writes
    assert operator.total("taffrail_operator_cluster_ready") == 1


def test_one_replica_leads_and_another_takes_over(operator, demo):
    operator.install("replicas=2")
    try:
        [first] = eventually("a leader", operator.leaders)
        eventually(
            "a budget that lets one go",
            lambda: operator.namespace.get("pdb", "taffrail-operator")["status"]["disruptionsAllowed"] == 1,
        )
        [standby] = {pod["metadata"]["name"] for pod in operator.pods()} - {first}
        assert first in operator.namespace.get("lease", "taffrail-operator")["spec"]["holderIdentity"]
        demo.apply(config={"num.partitions": 2})
        demo.await_ready()
        assert operator.metrics(standby)["taffrail_operator_reconcile_duration_seconds_count"] == 0
        lines = operator.namespace.kubectl("logs", first).splitlines()
        assert "SettingsApplied" in {json.loads(line).get("reason") for line in lines}

        demo.await_at_rest()
        before = versions(demo)
        operator.namespace.kubectl("delete", "pod", first)
        eventually("a pass by a new leader", lambda: operator.total("taffrail_operator_cluster_ready") >= 1)
        assert versions(demo) == before
        demo.apply()
        demo.await_ready()
    finally:
        operator.install()


@pytest.mark.parametrize("program", ["broker", "operator"])
def test_an_image_is_small_and_not_root(program):
    inspected = json.loads(run("buildah", "inspect", "--type=image", image(program)))
    layers = json.loads(inspected["Manifest"])["layers"]
    assert all(layer["mediaType"].endswith(".tar") for layer in layers), "the limit is for the unpacked size"
    assert 0 < sum(layer["size"] for layer in layers) < 25_000_000
    assert inspected["OCIv1"]["config"]["User"] == "65532:65532"
