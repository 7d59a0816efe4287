"""Nothing acknowledged is lost, doubled or reordered when pods go."""

import pytest
from confluent_kafka.admin import AdminClient
from traffic import await_in_sync, partitions


def test_records_survive_the_leaders_pod(demo, traffic):
    with traffic.ledger(demo) as ledger:
        ledger.await_progress()
        partition = partitions(ledger.bootstrap, ledger.topic)[0]
        assert sorted(partition.replicas) == [0, 1, 2]
        demo.replace_pod(partition.leader)
        ledger.await_progress()
    assert ledger.failures == []
    assert ledger.verify() == ledger.acknowledged


@pytest.fixture
def no_operator(operator, demo):
    operator.install("replicas=0")
    assert operator.pods() == []
    yield
    operator.install()


def test_each_pod_in_turn_with_no_operator(demo, traffic, no_operator):
    with traffic.ledger(demo) as ledger:
        for flags in [], ["--grace-period=0", "--force"]:
            for broker in range(3):
                ledger.await_progress()
                demo.replace_pod(broker, *flags)
                await_in_sync(ledger)
        ledger.await_progress()
    assert ledger.failures == []
    assert ledger.verify() == ledger.acknowledged


def test_status_is_what_clients_see(demo, traffic):
    metadata = AdminClient({"bootstrap.servers": traffic.bootstrap(demo)}).list_topics(timeout=60)
    status, namespace = demo.await_ready(), demo.namespace.name
    assert status["clusterID"] == metadata.cluster_id
    assert status["bootstrapServers"] == f"demo-bootstrap.{namespace}.svc:9092"
    assert [status[count] for count in ("replicas", "readyReplicas", "updatedReplicas")] == [3, 3, 3]
    assert len(demo.namespace.items("pods", f"--selector={status['selector']}")) == 3
    hosts = {number: broker.host for number, broker in metadata.brokers.items()}
    assert hosts == {number: f"demo-broker-{number}.{namespace}.svc" for number in range(3)}

    header, row = (line.split() for line in demo.namespace.kubectl("get", "taffc", "demo").splitlines())
    assert header == ["NAME", "READY", "REASON", "BROKERS", "UP", "BOOTSTRAP", "AGE"]
    assert row[:-1] == ["demo", "True", "Running", "3", "3", status["bootstrapServers"]]
    assert {"Starting", "Running"} <= demo.event_reasons()
