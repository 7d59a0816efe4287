"""The metadata of a large cluster on a real API server. The brokers are those of bench/metadata, and have no logs."""

import os
import subprocess
from pathlib import Path

import pytest


def drive(namespace, *flags):
    program = Path(os.environ["E2E_PROGRAMS"]) / "taffrail-bench-metadata"
    command = [program, "--namespace", namespace.name, *flags]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=900, check=False)
    print(f"\n{done.stdout}")
    assert done.returncode == 0
    return done.stdout


def test_the_benchmark_runs(bare_namespace):
    report = drive(bare_namespace, "--brokers=4", "--topics=3", "--partitions=8", "--seconds=1")
    assert "24 partitions are created" in report
    assert "All 4 brokers have the same image" in report


@pytest.mark.bench
def test_thirty_brokers_with_a_hundred_thousand_partitions(namespace):
    assert "All 30 brokers have the same image" in drive(namespace)
