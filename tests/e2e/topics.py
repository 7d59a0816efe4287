"""A KafkaTopic, as the Kubernetes tests use it."""

import json
from collections.abc import Iterable

from claims import Claim
from kube import Cluster, Json, eventually


class Topic(Claim):
    KIND = "KafkaTopic"


def create_all(cluster: Cluster, manifests: Iterable[Json]) -> None:
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(manifests)})
    cluster.namespace.kubectl("create", "--save-config", "--validate=false", "-f-", stdin=text)


def await_all_ready(cluster: Cluster, count: int) -> None:
    def is_ready(topic: Json) -> bool:
        return any((c["type"], c["status"]) == ("Ready", "True") for c in topic.get("status", {}).get("conditions", []))

    eventually(
        f"{count} ready KafkaTopics",
        lambda: sum(map(is_ready, cluster.namespace.items("tafft"))) == count,
        1 + count / 500,
    )
