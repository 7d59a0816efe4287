"""Fixtures. Tests share `cluster`, each with topics of its own; one that disturbs brokers starts its own cluster."""

from contextlib import ExitStack
from pathlib import Path

import pytest
from cluster import Cluster, unique
from programs import Process

# Kafka's defaults, but for the waits that would only make tests of groups slow.
QUICK_GROUPS = {
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.heartbeat.interval.ms": 200,
    "offsets.topic.num.partitions": 6,
    "transaction.state.log.num.partitions": 3,
}
LOG_LINES = 40
# They start first, so that no worker is left with one when the others have finished.
SLOW_FILES = {
    "test_broker_failures.py",
    "test_exactly_once.py",
    "test_groups.py",
    "test_partitions.py",
    "test_scenario.py",
}


def pytest_addoption(parser):
    purpose = "also test the Java client in this jar; repeat it for slf4j-api, unless the jar holds that too"
    parser.addoption("--kafka-jar", type=Path, action="append", metavar="PATH", help=purpose)


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)
    if config.getoption("--kafka-jar") is None:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("java")])
        items[:] = [item for item in items if not item.get_closest_marker("java")]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Three brokers that stay up for the whole run. Each worker has its own."""
    shared = Cluster(tmp_path_factory.mktemp("shared"), settings=QUICK_GROUPS)
    try:
        shared.start()
        yield shared
    finally:
        shared.close()


@pytest.fixture
def start_cluster(tmp_path):
    """Starts a cluster of the test's own: `start_cluster(size=3, settings={...}, racks=[...])`."""
    with ExitStack() as cleanup:

        def start(size=3, settings=None, racks=None):
            private = Cluster(tmp_path / unique("cluster"), size, {**QUICK_GROUPS, **(settings or {})}, racks)
            cleanup.callback(private.close)
            private.start()
            return private

        yield start


@pytest.fixture
def spawn(tmp_path):
    """Starts any program in the background, until the test ends: `spawn(name, *command)`."""
    with ExitStack() as cleanup:

        def start(name, *command, env=None):
            process = Process(tmp_path / unique(name), *command, env=env)
            cleanup.callback(process.kill)
            return process

        yield start


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Adds the end of each program's log to a failure."""
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", None) or {}
        roots = [fixtures["tmp_path"]] if "tmp_path" in fixtures else []
        roots += [fixtures["cluster"].brokers[0].data.parent] if "cluster" in fixtures else []
        for log in sorted(
            log for root in roots for pattern in ("*.log", "cluster-*/*.log") for log in root.glob(pattern)
        ):
            lines = log.read_text(errors="replace").splitlines()
            report.sections.append((str(log), "\n".join(lines[-LOG_LINES:])))
    return report
