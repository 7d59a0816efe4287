"""A broker that cannot start names the cause in one line, and harms nothing."""

import socket

import pytest
from cluster import metadata_from
from programs import broker_program, run
from records import produce, values


@pytest.fixture
def serve(tmp_path):
    """A `serve` command line with working defaults."""

    def command(*extra, **options):
        defaults = {"id": 0, "data": tmp_path / "data", "store": tmp_path / "store", "listen": "127.0.0.1:0"}
        return [broker_program(), "serve", *(f"--{k}={v}" for k, v in {**defaults, **options}.items()), *extra]

    return command


@pytest.fixture
def busy_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def failure(command):
    result = run(*command)
    assert result.returncode > 0
    assert result.stdout == ""
    lines = result.stderr.splitlines()
    assert len(lines) == 1, result.stderr
    assert lines[0].startswith("error: ")
    return lines[0]


def files_under(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("num.partition=3", "num.partition"),
        ("num.partitions=many", "num.partitions"),
        ("durability=Paper", "durability"),
        ("num.partitions", "num.partitions"),
        ("two\nlines=1", "lines"),
    ],
)
def test_a_bad_setting(serve, tmp_path, setting, named):
    assert named in failure(serve("--set", setting))
    assert named in failure([broker_program(), "dev", "--dir", tmp_path / "dev", "--port", 0, "--set", setting])
    assert list(tmp_path.iterdir()) == []


def test_a_bad_config_file(serve, tmp_path):
    config = tmp_path / "broker.properties"
    assert str(config) in failure(serve(config=config))
    config.write_text("num.partitions=2\nlog.retention.days=7\n")
    assert "log.retention.days" in failure(serve(config=config))


def test_a_config_file_from_another_editor_works(serve, spawn, tmp_path):
    config = tmp_path / "broker.properties"
    config.write_bytes(b'\xef\xbb\xbfnum.partitions = "3"\r\n\r\n# a comment\r\nnum.io.threads=8\r\n')
    address = spawn("broker", *serve(config=config)).await_line(r"Broker 0 is listening on (\S+)")[1]
    produce(address, "automatic", [b"first"])
    assert len(metadata_from(address).topics["automatic"].partitions) == 3


@pytest.mark.parametrize("option", ["listen", "metrics"])
def test_a_busy_port(serve, busy_port, option):
    line = failure(serve(**{option: f"127.0.0.1:{busy_port}"}))
    assert f"127.0.0.1:{busy_port}" in line
    assert "in use" in line


def test_a_busy_port_under_dev(tmp_path, busy_port):
    assert str(busy_port) in failure([broker_program(), "dev", "--dir", tmp_path, "--port", busy_port])


def test_a_locked_data_directory(start_cluster, serve):
    cluster = start_cluster(size=1)
    (broker,) = cluster.brokers
    topic = cluster.create_topic()
    assert str(broker.data) in failure(serve(data=broker.data, store=broker.store))
    produce(cluster.bootstrap, topic, [b"undisturbed"])


def test_the_data_directory_of_another_cluster_or_broker(start_cluster, serve, tmp_path):
    ours, theirs = start_cluster(size=1), start_cluster(size=1)
    (broker,) = ours.brokers
    topic = ours.create_topic()
    produce(ours.bootstrap, topic, [b"kept"])
    ours.stop()
    theirs.stop()
    before = files_under(broker.data)

    for options in (
        {"store": theirs.brokers[0].store},
        {"store": tmp_path / "empty store"},
        {"store": broker.store, "id": 1},
    ):
        assert str(broker.data) in failure(serve(data=broker.data, **options)), options
        assert files_under(broker.data) == before, options

    ours.start()
    assert values(ours.bootstrap, topic) == [b"kept"]


def test_a_directory_that_holds_other_files(serve, tmp_path):
    data = tmp_path / "kafka-logs"
    (data / "orders-0").mkdir(parents=True)
    (data / "orders-0/00000000000000000000.log").write_text("not ours")
    (data / "meta.properties").write_text("version=1\n")
    before = files_under(data)
    assert str(data) in failure(serve(data=data))
    assert files_under(data) == before


def test_a_fresh_file_system_counts_as_blank(serve, spawn, tmp_path):
    (tmp_path / "data/lost+found").mkdir(parents=True)
    address = spawn("broker", *serve()).await_line(r"Broker 0 is listening on (\S+)")[1]
    produce(address, "automatic", [b"first"])


def test_a_data_directory_that_is_a_file(serve, tmp_path):
    (tmp_path / "data").write_text("")
    assert str(tmp_path / "data") in failure(serve())


def test_a_broker_exits_when_another_process_takes_its_id(serve, spawn, tmp_path):
    first = spawn("first", *serve())
    first.await_line("Broker 0 is listening on .*")
    spawn("second", *serve(data=tmp_path / "other data")).await_line("Broker 0 is listening on .*")
    assert first.wait() > 0
    assert first.stderr.splitlines()[-1].startswith("error: ")
