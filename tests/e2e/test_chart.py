"""The chart: what it renders, where it gives rights, and what an upgrade or its removal leaves."""

import re
import shutil
import subprocess

import pytest
from kube import CHART, Cluster, CommandError, Namespace, eventually, image, read, run
from topics import Topic


def render(*values, flags=()):
    return run("helm", "template", "taffrail", CHART, *flags, *(f"--set={value}" for value in values))


def kinds(rendered):
    return set(re.findall(r"^kind: (\w+)$", rendered, re.MULTILINE))


def may(namespace, account, action):
    try:
        namespace.kubectl("auth", "can-i", f"--as=system:serviceaccount:{account}", *action.split())
    except CommandError:
        return False
    return True


def test_it_passes_lint_and_refuses_bad_values():
    run("helm", "lint", "--strict", CHART)
    for value in "imgae.tag=1", "replicas=-1", "logLevel=loud", "watchNamespaces={Shop}", "watchNamespaces={*}":
        with pytest.raises(CommandError, match=f"(?s)schema.*{re.split('[.=]', value)[0]}"):
            render(value)
    numbers = render(flags=["--set-json", "brokerImage.tag=20250101", "--set-json", "watchNamespaces=[20250101]"])
    assert "taffrail-broker:20250101" in numbers
    assert "--watch=20250101" in numbers


def test_every_render_is_the_same():
    labels = "podLabels.a=x,podLabels.b=y,podLabels.c=z"
    assert render(labels) == render(labels) == render(labels, flags=["--is-upgrade", "--dry-run=server"])
    assert render("watchNamespaces={a,b}") == render("watchNamespaces={b,a,b}")
    # Two renders can agree by chance: these are Helm's functions of the time, of chance and of the cluster.
    impure = r"\b(now|ago|rand\w+|shuffle|uuidv4|gen[A-Z]\w+|htpasswd|bcrypt|lookup|keys|Revision|Capabilities)\b"
    for template in (CHART / "templates").iterdir():
        assert not re.findall(impure, " ".join(re.findall(r"{{-? (?!/\*).*?}}", template.read_text()))), template


def test_it_can_do_without_anything_cluster_wide():
    rendered = render(
        "watchNamespaces={shop}", "crds.install=false,flowSchema.install=false,rbac.readNodesAndVolumes=false"
    )
    assert kinds(rendered) == {"Deployment", "PodDisruptionBudget", "Role", "RoleBinding", "ServiceAccount"}


def test_an_upgrade_with_the_same_values_changes_nothing(operator):
    def state():
        selector = "--selector=app.kubernetes.io/name=taffrail-operator"
        found = operator.namespace.items("deployments,pods,serviceaccounts,roles,rolebindings", selector)
        return [(each["metadata"]["uid"], each["metadata"].get("generation"), each.get("rules")) for each in found]

    before = state()
    operator.install()
    assert len(before) == 5
    assert state() == before


def test_rights_are_narrow(operator, demo):
    brokers, ours = f"{demo.namespace.name}:demo-broker", f"{operator.namespace.name}:taffrail-operator"
    here, own, elsewhere = demo.namespace, operator.namespace, Namespace("default")
    expected = {
        (here, brokers, "update lease/demo-broker-0"): True,
        (here, brokers, "update lease/other-broker-0"): False,
        (here, brokers, "update kafkametadata.taffrail.io/demo"): True,
        (here, brokers, "update kafkametadata.taffrail.io/other"): False,
        (here, brokers, "get secrets"): False,
        (here, brokers, "delete pods"): False,
        (here, ours, "get secrets"): True,
        (here, ours, "list secrets"): False,
        (here, ours, "watch secrets"): False,
        (here, ours, "delete secrets"): False,
        (here, ours, "escalate roles"): False,
        (here, ours, "patch kafkaclusters.taffrail.io"): False,
        (here, ours, "patch kafkatopics.taffrail.io"): False,
        (here, ours, "patch kafkausers.taffrail.io"): False,
        (here, ours, "get nodes"): True,
        (here, ours, "list nodes"): False,
        (own, ours, "update lease/taffrail-operator"): True,
        (own, ours, "update lease/other"): False,
        (own, ours, "get secrets"): False,
        (elsewhere, ours, "get secrets"): False,
        (elsewhere, ours, "list kafkaclusters.taffrail.io"): False,
        (elsewhere, ours, "create statefulsets"): False,
    }
    assert {question: may(*question) for question in expected} == expected


def assert_renewals_are_protected(operator, demo):
    name = f"taffrail-operator.{operator.namespace.name}"
    ours = operator.namespace.get("flowschema", name)["metadata"]["uid"]

    def protected(namespace, account, target):
        command = ["kubectl", "-n", namespace.name, f"--as=system:serviceaccount:{namespace.name}:{account}"]
        done = subprocess.run([*command, "get", target, "-v=8"], capture_output=True, text=True, check=True)
        return re.findall(r"(?i)X-Kubernetes-Pf-Flowschema-Uid: (\S+)", done.stderr)[-1] == ours

    assert protected(demo.namespace, "demo-broker", "lease/demo-broker-0")
    assert protected(operator.namespace, "taffrail-operator", "lease/taffrail-operator")
    assert not protected(demo.namespace, "demo-broker", "kafkametadata.taffrail.io/demo")

    def dispatched():
        series = f'apiserver_flowcontrol_dispatched_requests_total{{flow_schema="{name}",priority_level="{name}"}}'
        found = re.search(f"{re.escape(series)} (\\d+)", read("/metrics"))
        return int(found[1]) if found else 0

    before = dispatched()
    eventually("renewals to pass through their own priority level", lambda: dispatched() >= before + 3, every_s=2)


def test_lease_renewals_have_their_own_priority_level(operator, demo):
    assert_renewals_are_protected(operator, demo)


def test_it_serves_the_namespaces_that_it_is_given(operator, namespace):
    second, unwatched = Namespace(f"{namespace.name}-second"), Namespace(f"{namespace.name}-unwatched")
    ignored, served, first = Cluster(unwatched, "one"), Cluster(second, "one"), Cluster(namespace, "one")
    try:
        for cluster in ignored, served:
            cluster.namespace.create()
        operator.install(f"watchNamespaces={{{namespace.name},{second.name}}}")
        for cluster in ignored, served, first:
            cluster.apply(replicas=1)
        assert served.await_ready()["clusterID"] != first.await_ready()["clusterID"]
        assert ignored.status() == {}
        assert ignored.objects("statefulsets") == []

        # Its rights there go with the namespace.
        second.delete()
        eventually("the Role to go", lambda: not second.items("roles"))
        first.apply(replicas=1, config={"num.partitions": 2})
        first.await_ready()
    finally:
        first.delete()
        operator.install()
        second.delete()
        unwatched.delete()


@pytest.mark.alone
def test_by_default_it_serves_all_namespaces(operator, demo):
    ours, elsewhere = f"{operator.namespace.name}:taffrail-operator", Namespace("default")
    assert may(elsewhere, ours, "create statefulsets")
    assert not may(elsewhere, ours, "list secrets")
    assert_renewals_are_protected(operator, demo)
    topic = Topic(demo, "anywhere")
    topic.apply(deletionPolicy="Delete")
    topic.await_ready()
    topic.delete()
    topic.await_event("TopicDeleted")


@pytest.mark.alone
def test_helm_upgrade_and_uninstall(operator, demo, traffic, tmp_path):
    newer = shutil.copytree(CHART, tmp_path / "taffrail")
    definition = newer / "definitions/kafkaclusters.taffrail.io.yaml"
    definition.write_text(definition.read_text().replace("name: Bootstrap", "name: Upgraded"))
    cluster_id, lives = demo.await_ready()["clusterID"], demo.lives()

    def kept():
        found = demo.objects("persistentvolumeclaims,secrets")
        found += [demo.namespace.get("kafkametadata.taffrail.io", "demo")]
        found += [demo.namespace.get("crd", path.stem) for path in sorted(CHART.glob("definitions/*"))]
        return [(each["metadata"]["uid"], each["metadata"].get("deletionTimestamp")) for each in found]

    before = kept()
    with traffic.ledger(demo) as ledger:
        try:
            operator.install("logLevel=debug", chart=newer)
            eventually("the new definition", lambda: "UPGRADED" in demo.namespace.kubectl("get", "taffc"))
            demo.apply(config={"log.retention.hours": 48})
            assert demo.await_ready()["image"] == image("broker")

            operator.uninstall()
            assert kept() == before
            assert demo.status()["clusterID"] == cluster_id
            selector = "--selector=app.kubernetes.io/name=taffrail-operator"
            left = demo.namespace.items("clusterroles,flowschemas,prioritylevelconfigurations", selector)
            assert [each for each in left if operator.namespace.name in each["metadata"]["name"]] == []
            ledger.await_progress()
        finally:
            operator.install()
        demo.apply()
        assert demo.await_ready()["clusterID"] == cluster_id
    assert demo.lives() == lives
    assert ledger.failures == []
    assert ledger.verify() == ledger.acknowledged
