"""The operator's own life, its rights, its chart and the images."""

import json
import shutil

import pytest
from kube import CHART, CommandError, eventually, image, run

WRITTEN = "statefulsets,services,configmaps,secrets,serviceaccounts,roles,rolebindings"


def versions(cluster):
    found = [*cluster.objects(WRITTEN), cluster.namespace.get("taffc", cluster.name)]
    return {(each["kind"], each["metadata"]["name"]): each["metadata"]["resourceVersion"] for each in found}


def test_an_idle_operator_writes_nothing(operator, demo):
    def reconcile(number):
        passes = operator.total("taffrail_operator_reconciles_total")
        demo.namespace.kubectl("annotate", "taffc", "demo", "--overwrite", f"example.com/poke={number}")
        eventually("a pass", lambda: operator.total("taffrail_operator_reconciles_total") > passes)

    reconcile(0)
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
        [standby] = {pod["metadata"]["name"] for pod in operator.pods()} - {first}
        assert first in operator.namespace.get("lease", "taffrail-operator")["spec"]["holderIdentity"]
        demo.apply(config={"num.partitions": 2})
        demo.await_ready()
        assert operator.metrics(standby)["taffrail_operator_reconcile_duration_seconds_count"] == 0
        lines = operator.namespace.kubectl("logs", first).splitlines()
        assert "SettingsApplied" in {json.loads(line).get("reason") for line in lines}

        before = versions(demo)
        operator.namespace.kubectl("delete", "pod", first)
        eventually("a pass by a new leader", lambda: operator.total("taffrail_operator_cluster_ready") >= 1)
        assert versions(demo) == before
        demo.apply()
        demo.await_ready()
    finally:
        operator.install()


def test_helm_upgrade_and_uninstall(operator, demo, traffic, tmp_path):
    newer = shutil.copytree(CHART, tmp_path / "taffrail")
    definition = newer / "definitions/kafkaclusters.taffrail.io.yaml"
    definition.write_text(definition.read_text().replace("name: Bootstrap", "name: Upgraded"))
    cluster_id, lives = demo.await_ready()["clusterID"], demo.lives()

    with traffic.ledger(demo) as ledger:
        try:
            operator.install("brokerImage.tag=next", chart=newer)
            eventually("the new definition", lambda: "UPGRADED" in demo.namespace.kubectl("get", "taffc"))
            assert ":next" in demo.await_reason("DefaultImageChanged", "Progressing")["message"]
            demo.apply(config={"log.retention.hours": 48})
            assert demo.await_ready()["image"] == image("broker")
            assert demo.objects("statefulsets")[0]["spec"]["template"]["spec"]["containers"][0]["image"] == image(
                "broker"
            )

            operator.uninstall()
            assert demo.namespace.get("kafkametadata.taffrail.io", "demo")
            assert demo.status()["clusterID"] == cluster_id
            ledger.await_progress()
        finally:
            operator.install()
        demo.apply()
        assert demo.await_ready()["clusterID"] == cluster_id
    assert demo.lives() == lives
    assert ledger.failures == []
    assert ledger.verify() == ledger.acknowledged


def test_rights_are_narrow(operator, demo):
    def may(account, action):
        try:
            return demo.namespace.kubectl("auth", "can-i", f"--as=system:serviceaccount:{account}", *action.split())
        except CommandError:
            return "no\n"

    brokers, ours = f"{demo.namespace.name}:demo-broker", f"{operator.namespace.name}:taffrail-operator"
    expected = {
        (brokers, "update lease/demo-broker-0"): "yes\n",
        (brokers, "update lease/other-broker-0"): "no\n",
        (brokers, "update kafkametadata.taffrail.io/demo"): "yes\n",
        (brokers, "update kafkametadata.taffrail.io/other"): "no\n",
        (brokers, "get secrets"): "no\n",
        (brokers, "delete pods"): "no\n",
        (ours, "get secrets"): "yes\n",
        (ours, "list secrets"): "no\n",
        (ours, "patch secrets"): "no\n",
        (ours, "delete secrets"): "no\n",
        (ours, "escalate roles"): "no\n",
        (ours, "patch kafkaclusters.taffrail.io"): "no\n",
    }
    assert {question: may(*question) for question in expected} == expected


def test_the_chart_passes_lint_and_refuses_bad_values():
    run("helm", "lint", "--strict", CHART)
    for value, words in ("imgae.tag=1", "imgae"), ("replicas=-1", "replicas"), ("logLevel=loud", "logLevel"):
        with pytest.raises(CommandError, match=f"(?s)schema.*{words}"):
            run("helm", "template", CHART, "--set", value)
    assert "taffrail-broker:20250101" in run("helm", "template", CHART, "--set-json", "brokerImage.tag=20250101")


@pytest.mark.parametrize("program", ["broker", "operator"])
def test_an_image_is_small_and_not_root(program):
    inspected = json.loads(run("buildah", "inspect", "--type=image", image(program)))
    layers = json.loads(inspected["Manifest"])["layers"]
    assert all(layer["mediaType"].endswith(".tar") for layer in layers), "the limit is for the unpacked size"
    assert 0 < sum(layer["size"] for layer in layers) < 25_000_000
    assert inspected["OCIv1"]["config"]["User"] == "65532:65532"
