"""kubectl, helm and a KafkaCluster, as the Kubernetes tests use them."""

import functools
import json
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import proxy

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "charts/taffrail"
DEADLINE_S = 180
SELECTORS = {"--selector": "labelSelector", "--field-selector": "fieldSelector"}

Json = dict[str, Any]
T = TypeVar("T")


class CommandError(Exception):
    """A command failed. The message ends with its stderr."""


def run(*command: str | Path, stdin: str | None = None) -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=2 * DEADLINE_S, check=False)
    if done.returncode != 0:
        raise CommandError(f"{' '.join(map(str, command))}: {done.stderr}")
    return done.stdout


def eventually(what: str, probe: Callable[[], T | None], every_s: float = 0.25) -> T:
    """Waits until `probe` returns something true."""
    deadline = time.monotonic() + DEADLINE_S
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {DEADLINE_S} s for {what}")
        time.sleep(every_s)
    return result


def read(path: str, if_missing: str | None = None) -> str:
    """Like `kubectl get --raw`."""
    status, body = proxy.get(path)
    if status == 404 and if_missing is not None:
        return if_missing
    if status != 200:
        raise CommandError(f"GET {path}: {status} {body}")
    return body


@functools.cache
def api_resources() -> list[str]:
    return run("kubectl", "api-resources", "--no-headers").splitlines()


def collection(kind: str) -> str:
    """The path of a kind by any name that kubectl takes, with {} for the namespace."""
    # The second look is for a definition that came after the first.
    for line in (line for listing in (api_resources, api_resources.__wrapped__) for line in listing()):
        plural, *short, version, namespaced, singular = line.split()
        group = version.rpartition("/")[0]
        if kind.lower() in [plural, singular.lower(), f"{plural}.{group}", *",".join(short).split(",")]:
            within = "namespaces/{}/" if namespaced == "true" else ""
            return f"/{'apis' if group else 'api'}/{version}/{within}{plural}"
    raise CommandError(f"the server has no kind {kind}")


def repository(program: str) -> str:
    return f"{os.environ['E2E_PREFIX']}/taffrail-{program}"


def image(program: str) -> str:
    return f"{repository(program)}:{os.environ['E2E_TAG']}"


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", [])
    passes = any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
    return passes and "deletionTimestamp" not in pod["metadata"]


@dataclass(frozen=True)
class Namespace:
    name: str

    def create(self) -> None:
        """Creates it, with the restricted Pod Security Standard enforced."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}})

    def delete(self) -> None:
        run("kubectl", "delete", "namespace", self.name, "--ignore-not-found", "--wait=false")

    def kubectl(self, *arguments: str | Path, stdin: str | None = None) -> str:
        return run("kubectl", "--namespace", self.name, *arguments, stdin=stdin)

    def apply(self, manifest: Json, *flags: str) -> Json:
        applied: Json = json.loads(self.kubectl("apply", "-f-", "-ojson", *flags, stdin=json.dumps(manifest)))
        return applied

    def get(self, kind: str, name: str) -> Json:
        """The object, or an empty dict if there is none."""
        found: Json = json.loads(read(f"{collection(kind).format(self.name)}/{name}", if_missing="{}"))
        return found

    def items(self, kinds: str, *flags: str) -> list[Json]:
        """Like `kubectl get KINDS FLAGS`."""
        options = {SELECTORS.get(name, ""): value for name, _, value in (flag.partition("=") for flag in flags)}
        items: list[Json] = []
        if "" in {*options, *options.values()} or {"all", "taffrail"} & set(kinds.split(",")):
            items += json.loads(self.kubectl("get", kinds, "-ojson", *flags))["items"]
            return items
        for kind in kinds.split(","):
            found = json.loads(read(f"{collection(kind).format(self.name)}?{urlencode(options)}"))
            types = {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List")}
            items += [types | item for item in found["items"]]
        return items


@dataclass(frozen=True)
class Operator:
    namespace: Namespace
    # The chart's values that every install starts from.
    values: tuple[str, ...] = ()

    def install(self, *values: str, chart: Path = CHART) -> None:
        """Installs or upgrades the release, and waits until only its new pods are left."""
        tag = os.environ["E2E_TAG"]
        images = f"image.repository={repository('operator')},image.tag={tag}"
        images += f",brokerImage.repository={repository('broker')},brokerImage.tag={tag}"
        settings = [f"--set={value}" for value in (images, "replicas=1", *self.values, *values)]
        run("helm", "upgrade", "--install", "taffrail", chart, "--namespace", self.namespace.name, *settings)
        self.namespace.kubectl("rollout", "status", "deployment/taffrail-operator", f"--timeout={DEADLINE_S}s")
        eventually("the earlier operator pods to go", lambda: all(map(is_ready, self.pods())))

    def uninstall_later(self) -> None:
        """Does not wait for the pods to go."""
        run("helm", "uninstall", "taffrail", "--namespace", self.namespace.name, "--ignore-not-found")

    def uninstall(self) -> None:
        self.uninstall_later()
        eventually("the operator to go", lambda: not self.pods())

    def pods(self) -> list[Json]:
        return self.namespace.items("pods")

    def metrics(self, pod: str) -> dict[str, float]:
        path = f"/api/v1/namespaces/{self.namespace.name}/pods/{pod}:8080/proxy/metrics"
        lines = read(path).splitlines()
        samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {series: float(value) for series, _, value in samples}

    def leaders(self) -> list[str]:
        """The ready pods that say that they lead."""
        names = [pod["metadata"]["name"] for pod in self.pods() if is_ready(pod)]
        return [name for name in names if self.metrics(name)["taffrail_operator_leader"] == 1]

    def total(self, metric: str) -> float:
        """The sum of a metric's series in the leader."""
        [leader] = eventually("an operator to lead", self.leaders)
        return sum(value for series, value in self.metrics(leader).items() if series.partition("{")[0] == metric)


def kafka_cluster(name: str, spec: Json) -> Json:
    return {"apiVersion": "taffrail.io/v1alpha1", "kind": "KafkaCluster", "metadata": {"name": name}, "spec": spec}


@dataclass(frozen=True)
class Cluster:
    namespace: Namespace
    name: str

    def apply(self, **spec: Any) -> None:
        """Replaces the spec. Three brokers with small volumes, unless it says otherwise."""
        self.namespace.apply(kafka_cluster(self.name, {"replicas": 3, "storage": {"size": "1Gi"}, **spec}))

    def delete(self) -> None:
        self.namespace.kubectl("delete", "taffc", self.name, "--ignore-not-found")

    def status(self) -> Json:
        """The status, or an empty dict while it describes an earlier spec."""
        resource = self.namespace.get("taffc", self.name)
        status: Json = resource.get("status", {})
        return status if status.get("observedGeneration") == resource["metadata"]["generation"] else {}

    def await_reason(self, reason: str, condition: str = "Ready") -> Json:
        """Waits until the condition has this reason, and returns the condition."""

        def probe() -> Json | None:
            conditions = self.status().get("conditions", [])
            return next((c for c in conditions if (c["type"], c["reason"]) == (condition, reason)), None)

        return eventually(f"{self.name} to report {condition}: {reason}", probe)

    def await_ready(self) -> Json:
        """Waits until it is Ready with every replica in sync, and returns the status."""

        def probe() -> Json | None:
            status = self.status()
            holds = {c["type"] for c in status.get("conditions", []) if c["status"] == "True"}
            return status if "Ready" in holds and "Degraded" not in holds else None

        return eventually(f"{self.name} to be ready", probe)

    def await_at_rest(self) -> None:
        """Waits for the last status that Kubernetes writes. Each makes the operator apply that object again."""

        def probe() -> bool:
            workload, budget = self.objects("statefulsets,poddisruptionbudgets")
            return (
                all(
                    each["status"].get("observedGeneration") == each["metadata"]["generation"]
                    for each in (workload, budget)
                )
                and workload["status"].get("availableReplicas") == workload["spec"]["replicas"]
                and budget["status"]["currentHealthy"] == workload["spec"]["replicas"]
                and budget["status"]["disruptionsAllowed"] == 1
            )

        self.await_ready()
        eventually(f"{self.name} to be at rest", probe)

    def objects(self, kinds: str) -> list[Json]:
        return self.namespace.items(kinds, f"--selector=taffrail.io/cluster={self.name}")

    def lives(self) -> dict[str, tuple[str, int]]:
        """Each pod's uid and restart count. Equal results mean that no broker was restarted in between."""
        return {
            pod["metadata"]["name"]: (pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"])
            for pod in self.objects("pods")
        }

    def replace_pod(self, broker: int, *flags: str) -> Json:
        """Deletes a broker's pod, and returns its successor once that is ready."""
        name = f"{self.name}-{broker}"
        old = self.namespace.get("pod", name)["metadata"]["uid"]
        self.namespace.kubectl("delete", "pod", name, "--wait=false", *flags)

        def probe() -> Json | None:
            pod = self.namespace.get("pod", name)
            return pod if pod and pod["metadata"]["uid"] != old and is_ready(pod) else None

        return eventually(f"a new {name} to be ready", probe)

    def event_reasons(self) -> set[str]:
        selector = f"--field-selector=involvedObject.kind=KafkaCluster,involvedObject.name={self.name}"
        return {event["reason"] for event in self.namespace.items("events", selector)}
