"""Measures a scrape of /metrics on local brokers with many partitions.

    TAFFRAIL_BROKER=path/to/taffrail-broker .cache/venv/bin/python bench/scrape.py

Every partition holds a record, and one group is behind on them all. A scrape is timed from connecting until the last
byte. A missed target is reported, and is no failure.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1] / directory) for directory in ("tests", "tests/clients")]

from cluster import Broker, Cluster
from monitoring import await_total, commit, get, total
from records import Record, produce
from waiting import eventually

TARGET_MS = 200
TOPICS = 10


def fill(cluster: Cluster, partitions_each: int) -> None:
    for number in range(TOPICS):
        topic = cluster.create_topic(partitions_each, name=f"a-topic-with-a-usual-name-{number}")
        produce(cluster.bootstrap, topic, [Record(b"first", partition=index) for index in range(partitions_each)])
        commit(cluster, "a-group-with-a-usual-name", topic, [0] * partitions_each)
    await_total(cluster, TOPICS * partitions_each, "kafka_consumergroup_lag")
    eventually("lag in seconds", lambda: total(cluster, "taffrail_consumergroup_lag_seconds"))


def measure(broker: Broker, repeats: int) -> str:
    times_ms = []
    for _ in range(repeats):
        began = time.perf_counter()
        status, text = get(broker.metrics_port.address, "/metrics")
        times_ms.append(1000 * (time.perf_counter() - began))
        assert status == 200
    series = sum(not line.startswith("#") for line in text.splitlines())
    cells = [broker.id, f"{series:,}", f"{len(text) / 1e6:.1f} MB", f"{statistics.median(times_ms):.0f} ms"]
    cells += [f"{max(times_ms):.0f} ms", "yes" if max(times_ms) < TARGET_MS else "NO"]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--brokers", type=int, default=3, help="a single one emits every series (default: 3)")
    parser.add_argument("--partitions", type=int, default=10_000, help=f"in {TOPICS} topics (default: 10000)")
    parser.add_argument("--repeats", type=int, default=20, help="scrapes of each broker (default: 20)")
    options = parser.parse_args()
    if min(options.brokers, options.repeats, options.partitions) < 1 or options.partitions % TOPICS:
        parser.error(f"all numbers must be at least 1, and --partitions a multiple of {TOPICS}")
    with tempfile.TemporaryDirectory(prefix="taffrail-scrape-") as scratch:
        cluster = Cluster(Path(scratch), options.brokers)
        try:
            cluster.start()
            fill(cluster, options.partitions // TOPICS)
            print(f"| Broker | Series | Size | Median | Longest | Under {TARGET_MS} ms |\n" + "|--:" * 6 + "|")
            for broker in cluster.brokers:
                print(measure(broker, options.repeats), flush=True)
        finally:
            cluster.close()


if __name__ == "__main__":
    main()
