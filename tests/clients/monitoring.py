"""Reads a broker's probes and metrics."""

import re
from collections.abc import Iterable
from http.client import HTTPConnection

from cluster import Cluster
from confluent_kafka import Consumer, TopicPartition
from waiting import DEADLINE_S, eventually

SAMPLE = re.compile(r"([a-zA-Z_:][\w:]*(?:\{.*\})?) (\S+)")


def get(address: str, path: str) -> tuple[int, str]:
    connection = HTTPConnection(address, timeout=DEADLINE_S)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def metrics(address: str) -> dict[str, float]:
    """By name and labels, as they are printed. Fails on a malformed line, and on a series that comes twice."""
    status, text = get(address, "/metrics")
    assert status == 200
    samples: dict[str, float] = {}
    for line in text.splitlines():
        if line and not line.startswith("#"):
            sample = SAMPLE.fullmatch(line)
            assert sample, f"malformed: {line}"
            assert sample[1] not in samples, f"twice: {line}"
            samples[sample[1]] = float(sample[2])
    return samples


def emitted(cluster: Cluster, pattern: str) -> dict[str, float]:
    """The series that match, from all running brokers. Fails on one that two of them emit."""
    found: dict[str, float] = {}
    for broker in cluster.up:
        for series, value in metrics(broker.metrics_port.address).items():
            if re.match(pattern, series):
                assert series not in found, f"from two brokers: {series}"
                found[series] = value
    return found


def total(cluster: Cluster, name: str, *labels: str) -> float:
    """The sum over the running brokers of the series that have all `labels`, each given as it is printed."""
    samples = (sample for broker in cluster.up for sample in metrics(broker.metrics_port.address).items())
    return sum(
        value
        for series, value in samples
        if series.partition("{")[0] == name and all(label in series for label in labels)
    )


def await_total(cluster: Cluster, expected: float, name: str, *labels: str) -> None:
    def probe() -> bool:
        assert (found := total(cluster, name, *labels)) == expected, found
        return True

    eventually(f"{name} {labels} to add up to {expected}", probe)


def commit(cluster: Cluster, group: str, topic: str, offsets: Iterable[int]) -> None:
    """For the partitions from 0 on, as a consumer that has read so far and is gone."""
    with Consumer(cluster.config({"group.id": group})) as consumer:
        wanted = [TopicPartition(topic, index, offset) for index, offset in enumerate(offsets)]
        assert not any(done.error for done in consumer.commit(offsets=wanted, asynchronous=False))
