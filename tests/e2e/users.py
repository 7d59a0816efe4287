"""A KafkaUser, Secrets, and what becomes of a client that tries to write."""

import base64
import json
from collections.abc import Mapping

from claims import Claim
from confluent_kafka import KafkaError, Producer
from kube import Cluster, Json, Namespace, Operator, eventually

DELIVERED = "delivered"
WRONG_PASSWORD = "_AUTHENTICATION"
NO_RIGHT = "TOPIC_AUTHORIZATION_FAILED"


class User(Claim):
    KIND = "KafkaUser"

    def secret(self) -> dict[str, str]:
        return read_secret(self.cluster.namespace, self.await_ready()["secretRef"]["name"])

    def login(self, mechanism: str = "SCRAM-SHA-512") -> Json:
        """For a confluent-kafka client."""
        name = self.await_ready()["principal"].removeprefix("User:")
        return {"sasl.mechanism": mechanism, "sasl.username": name, "sasl.password": self.secret()["password"]}


def allow(topic: str, *operations: str) -> Json:
    return {"resource": {"type": "Topic", "name": topic}, "operations": list(operations)}


def read_secret(namespace: Namespace, name: str) -> dict[str, str]:
    data = namespace.get("secret", name).get("data", {})
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def write_secret(namespace: Namespace, name: str, files: Mapping[str, str]) -> None:
    """Creates it, or changes these keys."""
    data = {key: base64.b64encode(text.encode()).decode() for key, text in files.items()}
    if namespace.get("secret", name):
        namespace.kubectl("patch", "secret", name, "--type=merge", "-p", json.dumps({"data": data}))
    else:
        manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}
        namespace.kubectl("create", "-f-", stdin=json.dumps(manifest))


class Writer:
    """One producer, which keeps its connections between attempts."""

    def __init__(self, config: Json) -> None:
        self._outcomes: list[str] = []
        quick = {"message.timeout.ms": 10_000, "reconnect.backoff.max.ms": 500, "log_level": 0}
        self._producer = Producer({**config, **quick, "error_cb": self._note})

    def _note(self, error: KafkaError | None, _: object = None) -> None:
        self._outcomes.append(DELIVERED if error is None else f"{error.name()}: {error.str()}")

    def attempt(self, topic: str) -> str:
        """DELIVERED, or the first error."""
        if not self._outcomes:
            self._producer.produce(topic, b"record", on_delivery=self._note)
        while not self._outcomes:
            self._producer.poll(0.1)
        print(self._outcomes[0])
        return self._outcomes.pop(0)


def await_outcome(config: Json, topic: str, expected: str) -> None:
    """Tries with new clients: a broker learns of a change a moment after the operator has made it."""
    eventually(f"a write to end in {expected}", lambda: expected in Writer(config).attempt(topic))


def all_that_is_said(operator: Operator, cluster: Cluster) -> str:
    """Wherever somebody who may not read Secrets could look."""
    logs = ["logs", "--selector=app.kubernetes.io/instance", "--tail=-1"]
    [leader] = operator.leaders()
    objects = cluster.namespace.kubectl("get", "taffrail,kafkametadata,events,configmaps,pods,statefulsets", "-ojson")
    return "\n".join(
        [objects, cluster.namespace.kubectl(*logs), operator.namespace.kubectl(*logs), *operator.metrics(leader)]
    )
