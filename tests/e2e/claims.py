"""What KafkaTopics and KafkaUsers have in common, as the Kubernetes tests use them."""

from dataclasses import dataclass
from typing import Any, ClassVar

from kube import Cluster, Json, eventually


@dataclass(frozen=True)
class Claim:
    KIND: ClassVar[str]
    cluster: Cluster
    name: str

    def manifest(self, **spec: Any) -> Json:
        spec = {"clusterRef": {"name": self.cluster.name}, **spec}
        return {
            "apiVersion": "taffrail.io/v1alpha1",
            "kind": self.KIND,
            "metadata": {"name": self.name},
            "spec": spec,
        }

    def apply(self, **spec: Any) -> None:
        """Replaces the spec."""
        self.cluster.namespace.apply(self.manifest(**spec))

    def delete(self) -> None:
        self.cluster.namespace.kubectl("delete", f"{self.KIND.lower()}s.taffrail.io", self.name)

    def await_reason(self, reason: str, condition: str = "Ready") -> Json:
        """Waits until the condition has this reason for the present spec. Returns the status, with its message."""

        def probe() -> Json | None:
            resource = self.cluster.namespace.get(f"{self.KIND.lower()}s.taffrail.io", self.name)
            status = resource.get("status", {})
            if status.get("observedGeneration") != resource["metadata"]["generation"]:
                return None
            found = (c for c in status["conditions"] if (c["type"], c["reason"]) == (condition, reason))
            return next(({**status, "message": c["message"]} for c in found), None)

        return eventually(f"the {self.KIND} {self.name} to report {condition}: {reason}", probe)

    def await_ready(self) -> Json:
        return self.await_reason("Reconciled")

    def await_event(self, reason: str) -> str:
        selector = f"--field-selector=involvedObject.kind={self.KIND},involvedObject.name={self.name},reason={reason}"
        events = eventually(f"the Event {reason}", lambda: self.cluster.namespace.items("events", selector))
        return str(events[-1]["message"])
