"""A real Prometheus, and the queries that the chart ships."""

import json
import math
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = ROOT / "charts/taffrail/monitoring"
SELECTOR = re.compile(r"\b(?:up|(?:kafka|process|taffrail(?!_io_))_\w+)\b(?:\{[^}]*\})?")
THRESHOLD = re.compile(r" [<>] [\d.]+$")

Json = dict[str, Any]


def program(name: str) -> Path:
    path = ROOT / ".cache/prometheus/usr/bin" / name
    assert path.is_file(), f"there is no {path}: run tests/clients/fetch-clients"
    return path


def promtool(*arguments: str | Path, stdin: str = "") -> None:
    command = [program("promtool"), *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def documented_metrics() -> set[str]:
    return set(re.findall(r"^\| `(\w+)` \|.*\| (?:gauge|counter|histogram) \|", read_doc("metrics"), re.MULTILINE))


def read_doc(name: str) -> str:
    return (ROOT / f"docs/{name}.md").read_text()


def dashboard_queries(dashboard: str, namespace: str, cluster: str) -> list[str]:
    """Of the panels and of the variables, filled in as Grafana does."""
    for variable, value in {"$namespace": namespace, "$cluster": cluster, "$__rate_interval": "5m"}.items():
        dashboard = dashboard.replace(variable, value)
    parsed = json.loads(dashboard)
    queries = [target["expr"] for panel in parsed["panels"] for target in panel.get("targets", [])]
    for variable in parsed["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = variable["query"].removeprefix("label_values(").removesuffix(")").rsplit(", ", 1)
            # Leaves the series that have the label.
            queries.append(f"{selector} unless on ({label}) vector(0)")
    return queries


class Prometheus:
    """Its methods fail as assertions while it starts."""

    def __init__(self, log: Path) -> None:
        self._log = log

    def get(self, path: str, **parameters: str) -> Json:
        log = self._log.read_text()
        listening = re.search(r'"Listening on" address=(\S+)', log)
        assert listening, log
        connection = HTTPConnection(listening[1], timeout=60)
        try:
            connection.request("GET", f"/api/v1/{path}?{urlencode(parameters)}")
            response = connection.getresponse()
            body = response.read().decode()
        finally:
            connection.close()
        assert response.status == 200, f"{path} {parameters}: {body}"
        data: Json = json.loads(body)["data"]
        return data

    def is_ready(self) -> bool:
        try:
            return bool(self.values("vector(1)"))
        except AssertionError:
            return False

    def query(self, query: str) -> list[tuple[dict[str, str], float]]:
        return [(found["metric"], float(found["value"][1])) for found in self.get("query", query=query)["result"]]

    def values(self, query: str) -> list[float]:
        return [value for _, value in self.query(query)]

    def families(self) -> set[str]:
        return set(self.get("metadata"))

    def firing(self) -> list[dict[str, str]]:
        """The labels of each alert."""
        return [alert["labels"] for alert in self.get("alerts")["alerts"] if alert["state"] == "firing"]

    def rules(self) -> list[Json]:
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]

    def alert_queries(self) -> list[str]:
        """Without their thresholds, so that they match in a healthy cluster."""
        queries = [rule["query"] for rule in self.rules()]
        assert queries and all(map(THRESHOLD.search, queries)), queries
        return [THRESHOLD.sub("", query) for query in queries]

    def unmatched(self, queries: Iterable[str]) -> list[str]:
        """The queries that give no number. Each selector counts as one too, since `or` can hide a wrong name."""
        parts = {part for query in queries for part in [query, *SELECTOR.findall(query)]}
        return sorted(part for part in parts if all(map(math.isnan, self.values(part))))


@contextmanager
def run_prometheus(directory: Path, jobs: list[Json], rules: Iterable[Path]) -> Iterator[Prometheus]:
    config, log = directory / "prometheus.yml", directory / "prometheus.log"
    every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config.write_text(json.dumps({"global": every, "scrape_configs": jobs, "rule_files": list(map(str, rules))}))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={directory}/tsdb", "--web.listen-address=127.0.0.1:0"]
    command = ["setpriv", "--pdeathsig", "KILL", str(program("prometheus")), *flags]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield Prometheus(log)
        finally:
            process.kill()
