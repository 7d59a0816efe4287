"""Probes and /metrics."""

from monitoring import get, metrics
from records import numbered, produce_singly
from waiting import eventually


def total(cluster, series):
    return sum(metrics(broker.metrics_port.address).get(series, 0) for broker in cluster.up)


def test_probes(cluster):
    for broker in cluster.brokers:
        address = broker.metrics_port.address
        assert get(address, "/healthz")[0] == 200
        eventually(f"broker {broker.id} to be ready", lambda address=address: get(address, "/readyz")[0] == 200)
        assert get(address, "/elsewhere")[0] == 404


def test_requests_are_counted(cluster):
    topic, series = cluster.create_topic(), 'taffrail_requests_total{api="Produce"}'
    before = total(cluster, series)
    produce_singly(cluster.bootstrap, topic, numbered(10))
    assert total(cluster, series) >= before + 10


def test_metrics_follow_a_failure(start_cluster):
    cluster = start_cluster()
    cluster.create_topic(3)

    def await_totals(**expected):
        names = {
            "leaders": "kafka_server_replicamanager_leadercount",
            "under_replicated": "kafka_server_replicamanager_underreplicatedpartitions",
            "under_min_isr": "kafka_server_replicamanager_underminisrpartitioncount",
            "controllers": "kafka_controller_kafkacontroller_activecontrollercount",
        }

        def probe():
            assert {key: total(cluster, names[key]) for key in expected} == expected
            return True

        eventually(f"the totals {expected}", probe)

    await_totals(leaders=3, under_replicated=0, under_min_isr=0, controllers=1)
    cluster.stop(0)
    await_totals(leaders=3, under_replicated=3, under_min_isr=0, controllers=1)
    cluster.stop(1)
    await_totals(leaders=3, under_replicated=3, under_min_isr=3, controllers=1)
