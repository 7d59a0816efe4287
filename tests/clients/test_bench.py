"""The benchmark runs every row, at a size at which its figures mean nothing."""

import json
import sys
from xml.etree import ElementTree

from programs import broker_program, output_of

TINY = ["--seconds=0.1", "--megabytes=1", "--many-partitions=30", f"--python={sys.executable}"]


def bench(tmp_path, *options):
    program = broker_program().with_name("taffrail-bench")
    assert program.is_file(), f"there is no {program}: run `cargo build -p taffrail-bench`"
    return [program, "--dir", tmp_path, "--json", tmp_path / "results.json", *TINY, *options]


def figures(tmp_path):
    return {row["name"]: row["figures"] for row in json.loads((tmp_path / "results.json").read_text())["rows"]}


def test_every_row_on_brokers_that_it_starts(tmp_path):
    quick = ["--set=group.initial.rebalance.delay.ms=100", "--set=group.consumer.heartbeat.interval.ms=200"]
    table = output_of(*bench(tmp_path, *quick, "--plots", tmp_path / "plots"))
    rows = figures(tmp_path)
    listed = output_of(*bench(tmp_path, "--list")).split()
    assert [name for name in rows if not name.startswith("limits/")] == listed[1:]
    for name, row in rows.items():
        assert name in table
        assert all(value >= 0 for value in row.values()), name
        assert any(row.values()), name
        kind, label = name.split("/", 1)
        assert label in ElementTree.parse(tmp_path / "plots" / f"{kind}.svg").getroot().itertext()
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", "plots"}


def test_one_row_on_a_cluster_that_is_running(cluster, tmp_path):
    pids = ",".join(str(broker.process.pid) for broker in cluster.brokers)
    output_of(*bench(tmp_path, "--bootstrap", cluster.bootstrap, "--pids", pids, "--only", "200B-in-16KB/Disk"))
    assert [name for name in figures(tmp_path) if not name.startswith("limits/")] == ["produce/200B-in-16KB/Disk"]
