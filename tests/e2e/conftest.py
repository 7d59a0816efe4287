"""One operator and one three-broker cluster serve the whole run. A test leaves both as it found them."""

import os
import uuid

import pytest
from kube import Cluster, CommandError, Namespace, Operator, run
from traffic import Traffic

DEFINITIONS = ["kafkaclusters.taffrail.io", "kafkametadata.taffrail.io"]
APPS = Namespace(f"taffrail-e2e-{uuid.uuid4().hex[:6]}")
SYSTEM = Namespace(f"{APPS.name}-system")


def pytest_collection_modifyitems(config, items):
    if "E2E_SANDBOX" not in os.environ:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("sandbox")])
        items[:] = [item for item in items if not item.get_closest_marker("sandbox")]


@pytest.fixture(scope="session")
def operator():
    if "E2E_TAG" not in os.environ:
        pytest.fail("run these tests with tests/e2e/run", pytrace=False)
    if run("kubectl", "get", "crd", *DEFINITIONS, "--ignore-not-found"):
        pytest.exit("Taffrail is installed on this cluster, and the tests would take over its KafkaClusters", 1)
    operator = Operator(SYSTEM)
    try:
        SYSTEM.create()
        APPS.create()
        operator.install()
        run("kubectl", "wait", "--for=condition=Established", "crd", *DEFINITIONS)
        yield operator
    finally:
        operator.uninstall()
        run("kubectl", "delete", "namespace", APPS.name, SYSTEM.name, "--ignore-not-found", "--wait=false")
        run("kubectl", "delete", "crd", *DEFINITIONS, "--ignore-not-found")


@pytest.fixture(scope="session")
def namespace(operator):
    return APPS


@pytest.fixture(scope="session")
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
    if report.failed and "operator" in item.fixturenames:
        logs = ["logs", "--selector=app.kubernetes.io/instance", "--prefix", "--tail=40", "--ignore-errors"]
        for namespace, command in [(APPS, ["get", "taffc,pods,pvc", "-owide"]), (APPS, logs), (SYSTEM, logs)]:
            try:
                output = namespace.kubectl(*command)
            except (CommandError, OSError) as error:
                output = str(error)
            report.sections.append((f"kubectl {command[0]} in {namespace.name}", output))
    return report
