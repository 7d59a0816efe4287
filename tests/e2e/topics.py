"""A KafkaTopic, as the Kubernetes tests use it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kube import Cluster, Json, eventually


@dataclass(frozen=True)
class Topic:
    cluster: Cluster
    name: str

    def manifest(self, **spec: Any) -> Json:
        spec = {"clusterRef": {"name": self.cluster.name}, **spec}
        return {
            "apiVersion": "taffrail.io/v1alpha1",
            "kind": "KafkaTopic",
            "metadata": {"name": self.name},
            "spec": spec,
        }

    def apply(self, **spec: Any) -> None:
        """Replaces the spec."""
        self.cluster.namespace.apply(self.manifest(**spec))

    def delete(self) -> None:
        self.cluster.namespace.kubectl("delete", "tafft", self.name)

    def await_reason(self, reason: str, condition: str = "Ready") -> Json:
        """Waits until the condition has this reason for the present spec. Returns the status, with its message."""

        def probe() -> Json | None:
            resource = self.cluster.namespace.get("tafft", self.name)
            status = resource.get("status", {})
            if status.get("observedGeneration") != resource["metadata"]["generation"]:
                return None
            found = (c for c in status["conditions"] if (c["type"], c["reason"]) == (condition, reason))
            return next(({**status, "message": c["message"]} for c in found), None)

        return eventually(f"the KafkaTopic {self.name} to report {condition}: {reason}", probe)

    def await_ready(self) -> Json:
        return self.await_reason("Reconciled")

    def await_event(self, reason: str) -> str:
        selector = f"--field-selector=involvedObject.kind=KafkaTopic,involvedObject.name={self.name},reason={reason}"
        events = eventually(f"the Event {reason}", lambda: self.cluster.namespace.items("events", selector))
        return str(events[-1]["message"])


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
