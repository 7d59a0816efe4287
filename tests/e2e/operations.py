"""What the tests of day-two tasks share."""

import json
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from kube import DEADLINE_S, Cluster, CommandError, Json, eventually, is_ready
from ledger import Ledger


@contextmanager
def one_down_at_a_time(cluster: Cluster, brokers: int = 3) -> Iterator[None]:
    """Fails if two of the first `brokers` pods are ever seen unready together."""
    names, done = {f"{cluster.name}-{broker}" for broker in range(brokers)}, threading.Event()
    seen: list[set[str]] = []

    def watch() -> None:
        while not done.wait(0.2):
            seen.append(names - {pod["metadata"]["name"] for pod in cluster.objects("pods") if is_ready(pod)})

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
        assert watcher.is_alive()
    finally:
        done.set()
        watcher.join()
    assert max(map(len, seen)) == 1, [down for down in seen if len(down) > 1]


def assert_intact(ledger: Ledger, bootstrap: str | None = None) -> None:
    assert ledger.failures == []
    assert ledger.verify(bootstrap) == ledger.acknowledged


def create_topic(bootstrap: str, name: str, partitions: int, factor: int) -> None:
    admin = AdminClient({"bootstrap.servers": bootstrap})
    admin.create_topics([NewTopic(name, partitions, factor)], request_timeout=DEADLINE_S)[name].result()


def request_restart(cluster: Cluster) -> str:
    token = uuid.uuid4().hex
    cluster.namespace.kubectl("annotate", "--overwrite", "taffc", cluster.name, f"taffrail.io/restart={token}")
    return token


def await_restart(cluster: Cluster, token: str) -> None:
    eventually("the restart to be acknowledged", lambda: cluster.status().get("restarted") == token)


def await_message(cluster: Cluster, reason: str, words: str, condition: str = "Ready") -> str:
    def probe() -> str | None:
        message: str = cluster.await_reason(reason, condition)["message"]
        return message if words in message else None

    return eventually(f"{cluster.name} to say {words!r}", probe)


def images(cluster: Cluster) -> list[str]:
    return [pod["spec"]["containers"][0]["image"] for pod in cluster.objects("pods")]


def uids(cluster: Cluster, kinds: str = "pods") -> list[str]:
    return [found["metadata"]["uid"] for found in cluster.objects(kinds)]


def may_evict(cluster: Cluster, broker: int) -> bool:
    """Asks as a drain does, but evicts nothing."""
    pod = f"{cluster.name}-{broker}"
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{cluster.namespace.name}/pods/{pod}/eviction?dryRun=All"
    try:
        cluster.namespace.kubectl("create", "--raw", path, "-f-", stdin=json.dumps(eviction))
    except CommandError as error:
        if "disruption budget" not in str(error):
            raise
        return False
    return True


def patch(cluster: Cluster, kind: str, name: str, change: Json, *flags: Any) -> None:
    cluster.namespace.kubectl("patch", kind, name, "--type=merge", "-p", json.dumps(change), *flags)
