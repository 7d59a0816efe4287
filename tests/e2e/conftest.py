"""tests/e2e/run starts pytest twice.

First the files run side by side. Each has a namespace, an operator that watches nothing else, and a cluster `demo`.
Then come the tests marked `alone`, one at a time. They share one namespace and the chart's default installation: an
operator for all namespaces, which owns the CRDs. A test leaves its operator and `demo` as it found them.
"""

import json
import os
import re
import uuid

import pytest
from kube import ROOT, Cluster, CommandError, Namespace, Operator, eventually, run
from traffic import Traffic

DEFINITIONS = [path.stem for path in sorted((ROOT / "crds").glob("*.yaml"))]
ALONE = os.environ.get("E2E_PHASE") == "alone"
SCOPE = "session" if ALONE else "module"
# They start last, so that no worker is left with a slow file when the others have finished.
QUICK_FILES = {"test_admission.py", "test_examples.py", "test_footprint.py", "test_metadata_scale.py", "test_store.py"}
ONLY_ON_REQUEST = {"bench", "drill"}
NEED_THE_WHOLE_CLUSTER = {"alone", "sandbox", *ONLY_ON_REQUEST}


def pytest_collection_modifyitems(config, items):
    left_out = ONLY_ON_REQUEST - set(re.findall(r"\w+", config.option.markexpr))
    if "E2E_SANDBOX" not in os.environ:
        left_out |= {"sandbox", "audited"}

    def wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        return not marks & left_out and bool(marks & NEED_THE_WHOLE_CLUSTER) == ALONE

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = sorted(filter(wanted, items), key=lambda item: item.path.name in QUICK_FILES)


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    """The CRDs belong to no namespace, so the first process keeps them for all its workers."""
    config = session.config
    if hasattr(config, "workerinput") or config.option.collectonly or (ALONE and not session.items):
        return (yield)
    if "E2E_TAG" not in os.environ:
        pytest.exit("run these tests with tests/e2e/run", 1)
    if run("kubectl", "get", "crd", *DEFINITIONS, "--ignore-not-found"):
        pytest.exit("Taffrail is installed on this cluster, and the tests would take over its KafkaClusters", 1)
    try:
        if not ALONE:
            run("kubectl", "create", "-f", ROOT / "crds")
            await_definitions()
        return (yield)
    finally:
        run("kubectl", "delete", "crd", *DEFINITIONS, "--ignore-not-found")


def await_definitions():
    """`kubectl wait` fails on a definition that has no conditions yet."""

    def are_established():
        found = json.loads(run("kubectl", "get", "crd", *DEFINITIONS, "-ojson"))["items"]
        conditions = [condition for crd in found for condition in crd["status"].get("conditions") or []]
        return sum(c["type"] == "Established" and c["status"] == "True" for c in conditions) == len(DEFINITIONS)

    eventually("the definitions to be established", are_established)


@pytest.fixture(scope=SCOPE)
def bare_namespace():
    """The tests' namespace, for those that need no operator."""
    namespace = Namespace(f"taffrail-e2e-{uuid.uuid4().hex[:6]}")
    namespace.create()
    yield namespace
    namespace.delete()


@pytest.fixture(scope=SCOPE)
def operator(request, bare_namespace):
    """A file may add to the chart's values, in CHART_VALUES."""
    own = Namespace(f"{bare_namespace.name}-system")
    scoped = ("crds.install=false", f"watchNamespaces={{{bare_namespace.name}}}")
    operator = Operator(own, () if ALONE else (*scoped, *getattr(request.module, "CHART_VALUES", ())))
    try:
        own.create()
        operator.install()
        if ALONE:
            await_definitions()
        yield operator
    finally:
        operator.uninstall_later()
        own.delete()


@pytest.fixture(scope=SCOPE)
def namespace(bare_namespace, operator):
    return bare_namespace


@pytest.fixture(scope=SCOPE)
def traffic(operator):
    traffic = Traffic()
    yield traffic
    traffic.close()


@pytest.fixture
def demo(namespace):
    """The shared cluster, with the default spec, and ready."""
    cluster = Cluster(namespace, "demo")
    cluster.apply()
    cluster.await_ready()
    return cluster


@pytest.fixture
def scratch(namespace):
    """A name for a cluster of the test's own."""
    cluster = Cluster(namespace, f"scratch-{uuid.uuid4().hex[:6]}")
    yield cluster
    cluster.delete()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Adds the cluster's state to a failure, since the cluster is gone by the time that anybody reads it."""
    report = yield
    fixtures = getattr(item, "funcargs", None) or {}
    if report.failed and "operator" in fixtures:
        apps, system = fixtures["bare_namespace"], fixtures["operator"].namespace
        logs = ["logs", "--selector=app.kubernetes.io/instance", "--prefix", "--tail=40", "--ignore-errors"]
        for namespace, command in [(apps, ["get", "taffrail,pods,pvc", "-owide"]), (apps, logs), (system, logs)]:
            try:
                output = namespace.kubectl(*command)
            except (CommandError, OSError) as error:
                output = str(error)
            report.sections.append((f"kubectl {command[0]} in {namespace.name}", output))
    return report
