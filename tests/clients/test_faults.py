"""More faults under a steady load: see test_broker_failures.py, and test_damaged_volumes.py for wiped volumes."""

import signal

import pytest
from ledger import FINDS_SILENT_BROKERS, Ledger
from programs import Port
from test_broker_failures import BOTH_DURABILITIES, SHORT_LEASES, assert_intact, steady_load


@BOTH_DURABILITIES
def test_killing_two_brokers_at_once(start_cluster, durability):
    cluster = start_cluster()
    with steady_load(cluster, durability) as ledger:
        ledger.await_progress(50)
        cluster.kill(0, 1)
        cluster.await_in_sync(ledger.topic)
        # One is enough to take writes again.
        cluster.start(1)
        ledger.await_progress()
        cluster.start(0)
        cluster.await_in_sync(ledger.topic)
    assert_intact(cluster, ledger)


@pytest.mark.parametrize(
    "settings",
    [
        {**SHORT_LEASES, "replica.lag.time.max.ms": 600_000},
        {"broker.session.timeout.ms": 600_000, "replica.lag.time.max.ms": 2000},
    ],
    ids=["by_its_lease", "by_its_lag"],
)
def test_a_frozen_follower_is_dropped_and_rejoins(start_cluster, settings):
    cluster = start_cluster(settings=settings)
    topic = cluster.create_topic(replicas=[[0, 1, 2], [1, 2, 0], [0, 2, 1]])
    with Ledger(cluster.bootstrap, topic, 3, producer_config=FINDS_SILENT_BROKERS) as ledger:
        ledger.await_progress()
        with cluster.frozen(2):
            cluster.await_in_sync(ledger.topic)
            ledger.await_progress()
        cluster.await_in_sync(ledger.topic)
        ledger.await_progress()
    assert_intact(cluster, ledger)


@pytest.mark.parametrize("meanwhile", [signal.SIGCONT, signal.SIGSTOP], ids=["running", "frozen"])
def test_a_second_process_takes_a_leaders_id(start_cluster, meanwhile):
    """A frozen first process wakes with writes in its sockets, and still takes itself for the leader."""
    cluster = start_cluster()
    with steady_load(cluster, producer_config=FINDS_SILENT_BROKERS) as ledger:
        ledger.await_progress()
        broker = cluster.brokers[cluster.leader(ledger.topic)]
        first = broker.process
        broker.end(meanwhile)

        broker.data = broker.data.with_name("data-of-the-second")
        broker.port, broker.metrics_port = Port(), Port()
        broker.address = broker.port.address
        cluster.start(broker.id)
        ledger.await_progress()

        first.signal(signal.SIGCONT)
        assert first.wait() > 0
        assert first.stderr.splitlines()[-1].startswith("error: ")
        cluster.await_in_sync(ledger.topic)
        cluster.await_preferred_leaders(ledger.topic)
        ledger.await_progress()
    assert_intact(cluster, ledger)
