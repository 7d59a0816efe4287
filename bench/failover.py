"""Measures the gap in a stock client's acks when one of three local brokers fails.

    TAFFRAIL_BROKER=path/to/taffrail-broker .cache/venv/bin/python bench/failover.py

The client is confluent-kafka, idempotent at acks=all, and writes to every partition in turn. The gap is the longest
that any record waited for its ack, from the fault until every partition takes writes again. Afterwards all records
are read back, and the run fails if one is lost, doubled or reordered. A missed target is reported, and is no failure.

This client puts one partition in a request, and keeps five requests in flight to a broker. If two brokers cannot take
--rate that way, records queue in the client, and the gap measures that queue: lower --rate on a slow or busy machine.
The "No fault" column is the same measure just before each fault.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1] / directory) for directory in ("tests", "tests/clients")]

from cluster import Cluster
from ledger import Ledger
from monitoring import metrics
from records import Record, produce
from waiting import eventually

CONTROLLER = "kafka_controller_kafkacontroller_activecontrollercount"
LEASE_S = 6.0
# Undoes what the ledger sets to keep tests quick.
CLIENT_DEFAULTS = {"reconnect.backoff.max.ms": 10_000, "message.timeout.ms": 300_000, "log_level": 0}


class Fault(Enum):
    KILL = "kill -9"
    STOP = "SIGTERM"
    FREEZE = "SIGSTOP"


class Victim(Enum):
    LEADER = "a leader"
    CONTROLLER = "the controller"


TARGETS_S = {Fault.KILL: 1.0, Fault.STOP: 0.25, Fault.FREEZE: LEASE_S + 2}


@dataclass(frozen=True)
class Case:
    fault: Fault
    victim: Victim
    partitions: int

    @property
    def name(self) -> str:
        return f"{self.fault.value} of {self.victim.value}, {self.partitions} partitions"


CASES = [
    *(
        Case(fault, victim, partitions)
        for partitions in (30, 3000)
        for fault, victim in [
            (Fault.KILL, Victim.LEADER),
            (Fault.KILL, Victim.CONTROLLER),
            (Fault.STOP, Victim.CONTROLLER),
        ]
    ),
    Case(Fault.FREEZE, Victim.CONTROLLER, 30),
    Case(Fault.KILL, Victim.LEADER, 10_000),
]


@dataclass
class Result:
    case: Case
    quiet_s: list[float] = field(default_factory=list)
    gaps_s: list[float] = field(default_factory=list)
    verified_records: int = 0

    def summary(self) -> dict[str, object]:
        return {
            "fault": self.case.fault.value,
            "victim": self.case.victim.value,
            "partitions": self.case.partitions,
            "gaps_ms": [round(1000 * gap_s) for gap_s in self.gaps_s],
            "no_fault_ms": [round(1000 * wait_s) for wait_s in self.quiet_s],
            "target_ms": round(1000 * TARGETS_S[self.case.fault]),
            "met": self.met,
            "verified_records": self.verified_records,
        }

    @property
    def met(self) -> bool:
        return max(self.gaps_s) < TARGETS_S[self.case.fault]

    def cells(self) -> list[str]:
        times_s = max(self.quiet_s), statistics.median(self.gaps_s), max(self.gaps_s), TARGETS_S[self.case.fault]
        return [str(len(self.gaps_s)), *(f"{1000 * time_s:,.0f} ms" for time_s in times_s), "yes" if self.met else "NO"]


def choose(cluster: Cluster, victim: Victim) -> int:
    """Every broker leads a third of the partitions, so the controller is a leader too."""

    def controllers() -> list[int]:
        found = [broker.id for broker in cluster.up if metrics(broker.metrics_port.address)[CONTROLLER] == 1]
        assert len(found) == 1, f"the controllers are {found}"
        return found

    (controller,) = eventually("one controller", controllers)
    return controller if victim is Victim.CONTROLLER else (controller + 1) % len(cluster.brokers)


@contextmanager
def failed(cluster: Cluster, fault: Fault, broker_id: int) -> Iterator[None]:
    if fault is Fault.FREEZE:
        with cluster.frozen(broker_id):
            yield
        # A broker that was fenced while alive leads again only after a minute. A new process need not wait.
        cluster.restart(broker_id)
    else:
        (cluster.kill if fault is Fault.KILL else cluster.stop)(broker_id)
        yield
        cluster.start(broker_id)


def measure(cluster: Cluster, topic: str, records_per_s: int, result: Result) -> None:
    """One fault, with a new client: an old one would still be backing off from the previous victim."""
    case = result.case
    cluster.await_preferred_leaders(topic)
    cluster.await_in_sync(topic)
    victim = choose(cluster, case.victim)
    ledger = Ledger(
        cluster.bootstrap, topic, case.partitions, records_per_s=records_per_s, producer_config=CLIENT_DEFAULTS
    )
    ledger.start()
    eventually("the client to get going", lambda: ledger.acknowledged > 1.5 * records_per_s)
    quiet_since_s = time.monotonic()
    # The client looks for lost leaders once a second, so faults must come at all points of that second.
    time.sleep(0.5 + random.random())
    result.quiet_s.append(ledger.longest_wait_s(quiet_since_s))
    failed_at_s = time.monotonic()
    with failed(cluster, case.fault, victim):
        ledger.await_progress(1)
        ledger.stop()
        result.gaps_s.append(ledger.longest_wait_s(failed_at_s))
        if ledger.failures:
            raise AssertionError(f"the client gave up on records: {set(ledger.failures)}")
        result.verified_records += ledger.verify(",".join(broker.address for broker in cluster.up))


def run(cases: list[Case], repeats: int, records_per_s: int, directory: Path) -> Iterator[Result]:
    for partitions in sorted({case.partitions for case in cases}):
        cluster = Cluster(directory / f"cluster-{partitions}")
        try:
            cluster.start()
            topic = cluster.create_topic(partitions)
            # A partition's first write creates its files, which is no part of a failover.
            produce(cluster.bootstrap, topic, [Record(b"first", partition=index) for index in range(partitions)])
            for result in (Result(case) for case in cases if case.partitions == partitions):
                for _ in range(repeats):
                    measure(cluster, topic, records_per_s, result)
                    print(f"{result.case.name}: {1000 * result.gaps_s[-1]:,.0f} ms", file=sys.stderr)
                yield result
        finally:
            cluster.close()


def table(results: list[Result]) -> str:
    rows = [["Fault", "Runs", "No fault", "Median gap", "Longest gap", "Target", "Met"], ["---"] + ["--:"] * 6]
    rows += [[result.case.name, *result.cells()] for result in results]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3, help="faults of each kind (default: 3)")
    parser.add_argument("--rate", type=int, default=500, help="records a second, in all (default: 500)")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the cases whose name contains this")
    parser.add_argument("--dir", type=Path, help="keep data and logs in this new directory (default: a temporary one)")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    options = parser.parse_args()
    cases = [case for case in CASES if options.only in case.name]
    if not cases:
        parser.error("--only matches none of:\n" + "\n".join(case.name for case in CASES))
    if min(options.repeats, options.rate) < 1:
        parser.error("--repeats and --rate must be at least 1")
    if options.dir and options.dir.exists():
        parser.error(f"{options.dir} exists already")
    with tempfile.TemporaryDirectory(prefix="taffrail-failover-") as scratch:
        results = list(run(cases, options.repeats, options.rate, options.dir or Path(scratch)))
    print(json.dumps([result.summary() for result in results], indent=2) if options.json else table(results))


if __name__ == "__main__":
    main()
