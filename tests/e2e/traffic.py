"""Kafka clients for a cluster in Kubernetes: directly, or through port-forwards where Services are out of reach."""

import itertools
import os
import subprocess
import threading
import uuid
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from kube import DEADLINE_S, Cluster, eventually
from ledger import Ledger

PARTITIONS = 3
# The workers share one loopback device.
ADDRESSES = (f"127.77.{os.environ.get('PYTEST_XDIST_WORKER', 'gw0')[2:]}.{number}" for number in itertools.count(1))


class Forward(threading.Thread):
    """Keeps one Service forwarded. kubectl ends when the pod behind it goes, so it is started again."""

    def __init__(self, namespace: str, service: str, address: str, ports: list[int]) -> None:
        super().__init__(daemon=True)
        self._command = ["kubectl", "-n", namespace, "port-forward", f"--address={address}", f"service/{service}"]
        self._command += map(str, ports)
        self.closing = threading.Event()

    def run(self) -> None:
        while not self.closing.wait(0.5):
            with subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as kubectl:
                while kubectl.poll() is None:
                    if self.closing.wait(0.1):
                        kubectl.kill()


class Traffic:
    def __init__(self) -> None:
        self._forwards: dict[str, Forward] = {}

    def close(self) -> None:
        for forward in self._forwards.values():
            forward.closing.set()
            forward.join()

    def bootstrap(self, cluster: Cluster) -> str:
        if os.environ["E2E_REACH"] == "port-forward":
            for service in cluster.objects("services"):
                if service["spec"]["clusterIP"] != "None":
                    ports = [port["port"] for port in service["spec"]["ports"]]
                    self._forward(cluster.namespace.name, service["metadata"]["name"], ports)
        return str(cluster.status()["bootstrapServers"])

    def _forward(self, namespace: str, service: str, ports: list[int]) -> None:
        host = f"{service}.{namespace}.svc"
        if host not in self._forwards:
            address = next(ADDRESSES)
            with Path(os.environ["E2E_HOSTS"]).open("a") as hosts:
                hosts.write(f"\n{address} {host}\n")
            self._forwards[host] = Forward(namespace, service, address, ports)
            self._forwards[host].start()

    def ledger(self, cluster: Cluster, **options: Any) -> Ledger:
        """A ledger, not started yet, on a new topic with the cluster's default replication factor."""
        bootstrap, topic = self.bootstrap(cluster), f"ledger-{uuid.uuid4().hex[:8]}"
        admin = AdminClient({"bootstrap.servers": bootstrap})
        admin.create_topics([NewTopic(topic, PARTITIONS)], request_timeout=DEADLINE_S)[topic].result()
        return Ledger(bootstrap, topic, PARTITIONS, **options)


def partitions(bootstrap: str, topic: str) -> dict[int, Any]:
    """A topic's partitions, as a new client sees them. Asking creates the topic if the cluster allows that."""
    admin = AdminClient({"bootstrap.servers": bootstrap, "allow.auto.create.topics": True})

    def probe() -> dict[int, Any] | None:
        try:
            found: dict[int, Any] = admin.list_topics(topic, timeout=5).topics[topic].partitions
        except KafkaException:
            return None
        return found

    return eventually(f"metadata of {topic}", probe)


def await_in_sync(ledger: Ledger) -> None:
    def in_sync() -> bool:
        return all(len(p.isrs) == len(p.replicas) for p in partitions(ledger.bootstrap, ledger.topic).values())

    eventually(f"every replica of {ledger.topic} to be in sync", in_sync)
