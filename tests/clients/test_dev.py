"""`taffrail-broker dev`: a whole cluster in one command."""

import signal
import socket

import pytest
from cluster import metadata_from
from ledger import Ledger
from monitoring import get, metrics
from programs import Port, broker_program, run
from records import produce, values
from waiting import eventually


@pytest.fixture
def dev(spawn, tmp_path):
    """Starts it on the test's directory, and returns the process and its bootstrap servers."""

    def start(*options):
        process = spawn("dev", broker_program(), "dev", "--dir", tmp_path / "a directory", *options)
        return process, process.await_line(r"Bootstrap servers: (\S+)")[1]

    return start


@pytest.fixture
def first_port():
    """The first of three consecutive ports."""
    ports = []

    def reserve():
        first = Port()
        ports.append(first)
        try:
            ports.extend(Port(first.number + step) for step in (1, 2))
        except (OSError, OverflowError):
            return None
        return first.number

    yield eventually("three consecutive free ports", reserve)
    for port in ports:
        port.release()


def test_it_serves_three_brokers_as_soon_as_it_says_so(dev):
    _, bootstrap = dev("--port", 0)
    addresses = bootstrap.split(",")
    assert len(addresses) == 3
    for address in addresses:
        assert {f"{b.host}:{b.port}" for b in metadata_from(address).brokers.values()} == set(addresses)
    produce(bootstrap, "automatic", [b"first"])
    assert values(bootstrap, "automatic") == [b"first"]
    assert sorted(metadata_from(addresses[0]).topics["automatic"].partitions[0].replicas) == [0, 1, 2]


def test_it_takes_a_size_and_settings(dev):
    _, bootstrap = dev("--port", 0, "--brokers", 1, "--set", "num.partitions=4")
    produce(bootstrap, "automatic", [b"first"])
    assert [p.replicas for p in metadata_from(bootstrap).topics["automatic"].partitions.values()] == [[0]] * 4


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_it_keeps_its_data_across_a_restart(dev, first_port, how):
    options = ["--port", first_port, "--set", "num.partitions=3"]
    process, bootstrap = dev(*options)
    assert bootstrap == ",".join(f"127.0.0.1:{first_port + i}" for i in range(3))
    cluster_id = metadata_from(bootstrap).cluster_id
    produce(bootstrap, "orders", [b"creates the topic"])

    with Ledger(bootstrap, "orders", 3) as ledger:
        ledger.await_progress()
        process.signal(how)
        assert process.wait() == (-how if how == signal.SIGKILL else 0)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", first_port))
        assert dev(*options)[1] == bootstrap
        ledger.await_progress()
    assert not ledger.failures
    assert ledger.verify() == ledger.acknowledged
    assert metadata_from(bootstrap).cluster_id == cluster_id
    assert "ERROR" not in process.stderr


def test_each_broker_serves_probes_and_metrics(dev, first_port):
    dev("--port", 0, "--metrics", f"127.0.0.1:{first_port}")
    for address in (f"127.0.0.1:{first_port + i}" for i in range(3)):
        assert [get(address, path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
        assert metrics(address)["taffrail_metadata_sequence"] > 0


def test_a_second_one_on_the_same_directory_is_refused(dev, tmp_path):
    _, bootstrap = dev("--port", 0)
    second = run(broker_program(), "dev", "--dir", tmp_path / "a directory", "--port", 0)
    assert second.returncode > 0
    (line,) = second.stderr.splitlines()
    assert line.startswith("error: ")
    assert str(tmp_path / "a directory") in line
    produce(bootstrap, "undisturbed", [b"first"])
