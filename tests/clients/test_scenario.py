"""One application's life, through every stock client. drivers/README.md describes the programs that it runs."""

import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from cluster import result, unique
from kafka import KafkaAdminClient
from kafka.errors import KafkaError
from programs import CACHE, output_of, tool
from records import consume, numbered, produce, values
from waiting import eventually

DRIVERS = Path(__file__).with_name("drivers")
TOPIC, GROUP, PARTITIONS, ROUND = "orders", "billing", 6, 60


class Driver(NamedTuple):
    command: list
    env: dict
    deletes_groups: bool = True


@pytest.fixture(scope="session")
def go_program():
    go, program = CACHE / "go/usr/bin/go", CACHE / "bin/go-driver"
    assert go.exists(), "there is no Go in .cache: run tests/clients/fetch-clients"
    env = {
        "GO111MODULE": "off",
        "GOROOT": "",
        "GOPATH": str(CACHE / "go/usr/share/gocode"),
        "GOCACHE": str(CACHE / "go/build"),
        "CGO_ENABLED": "0",
    }
    # Without optimisation, the first build takes half as long.
    output_of(go, "build", "-gcflags=all=-N -l", "-o", program, *sorted(DRIVERS.glob("go/*.go")), env=env)
    return program


@pytest.fixture(scope="session")
def java_command(request, tmp_path_factory):
    classes = tmp_path_factory.mktemp("java")
    class_path = ":".join(str(path.resolve()) for path in [classes, *request.config.getoption("--kafka-jar")])
    output_of(tool("javac"), "-cp", class_path, "-d", classes, DRIVERS / "java/Driver.java")
    return [tool("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", class_path, "Driver"]


@pytest.fixture(
    params=[
        "confluent-kafka:classic",
        "confluent-kafka:consumer",
        "kafka-python",
        "aiokafka",
        "kafkajs",
        "sarama",
        "kafka-go",
        pytest.param("java:classic", marks=pytest.mark.java),
        pytest.param("java:consumer", marks=pytest.mark.java),
    ]
)
def driver(request):
    client, _, protocol = request.param.partition(":")
    match client:
        case "kafkajs":
            return Driver(
                [tool("node"), DRIVERS / "kafkajs/driver.js"], {"NODE_PATH": str(CACHE / "kafkajs/node_modules")}
            )
        case "sarama" | "kafka-go":
            return Driver([request.getfixturevalue("go_program")], {"CLIENT": client})
        case "java":
            return Driver(request.getfixturevalue("java_command"), {"GROUP_PROTOCOL": protocol})
    script = DRIVERS / f"python/with_{client.replace('-', '_')}.py"
    return Driver([sys.executable, script], {"GROUP_PROTOCOL": protocol}, deletes_groups=client != "aiokafka")


def printed(member, word):
    """The numbers on each of a member's lines that start with `word`."""
    if not member.running and member.wait() != 0:
        raise ChildProcessError(f"{member.name} failed:\n{member.stderr[-2000:]}")
    lines = [line.split() for line in member.stdout.split("\n")[:-1]]
    return [[int(number) for number in numbers] for first, *numbers in lines if first == word]


def read_by(*members):
    return sorted(number for member in members for (number,) in printed(member, "read"))


def await_shared_by(*members):
    def shared():
        shares = [[[], *printed(member, "assigned")][-1] for member in members]
        assert sorted(partition for share in shares for partition in share) == list(range(PARTITIONS)), shares
        return {len(share) for share in shares} == {PARTITIONS // len(members)}

    eventually(f"{len(members)} members to share the partitions", shared)


def committed(cluster, group=GROUP):
    """Not with librdkafka, whose admin client crashes if it is told here that the coordinator has moved."""
    try:
        with KafkaAdminClient(bootstrap_servers=[broker.address for broker in cluster.up]) as admin:
            found = admin.list_group_offsets(group)[group]
    except KafkaError as error:
        raise AssertionError(error) from error
    return {partition.partition: commit.offset for partition, commit in found.items()}


def test_an_application(driver, start_cluster, spawn):
    cluster = start_cluster()

    def run(command, *extra):
        return output_of(*driver.command, command, cluster.bootstrap, TOPIC, GROUP, *extra, env=driver.env)

    def join():
        return spawn("member", *driver.command, "member", cluster.bootstrap, TOPIC, GROUP, env=driver.env)

    def leave(*members):
        for member in members:
            member.signal(signal.SIGTERM)
        assert [member.wait() for member in members] == [0] * len(members)

    def produce_and_await_commits(first, *members):
        run("produce", first, ROUND)
        wanted = set(range(first, first + ROUND))
        eventually("the records to be read", lambda: wanted <= set(read_by(*members)))
        ends = dict.fromkeys(range(PARTITIONS), (first + ROUND) // PARTITIONS)
        eventually(f"the commits {ends}", lambda: committed(cluster) == ends)

    run("create")
    assert [len(partition.replicas) for partition in cluster.partitions(TOPIC)] == [3] * PARTITIONS

    # One member reads everything. Two more join, and take over their shares where it stopped.
    members = [join()]
    produce_and_await_commits(0, *members)
    members += [join(), join()]
    await_shared_by(*members)
    produce_and_await_commits(ROUND, *members)
    assert read_by(*members) == list(range(2 * ROUND))
    assert all(read_by(member) for member in members)

    # The coordinator dies. A record may now be read twice, but none that was committed before.
    described = result(cluster.admin.describe_consumer_groups([GROUP]))
    assert len(described.members) == 3
    cluster.kill(described.coordinator.id)
    cluster.await_in_sync(TOPIC)
    produce_and_await_commits(2 * ROUND, *members)
    assert [number for number in read_by(*members) if number < 2 * ROUND] == list(range(2 * ROUND))

    # All leave, and a new member resumes where they stopped.
    await_shared_by(*members)
    leave(*members)
    cluster.start(described.coordinator.id)
    for topic in (TOPIC, "__consumer_offsets"):
        cluster.await_preferred_leaders(topic)
    successor = join()
    produce_and_await_commits(3 * ROUND, successor)
    leave(successor)
    assert read_by(successor) == list(range(3 * ROUND, 4 * ROUND))

    run("alter")
    facts = ["partitions 8", "retention.ms 3600000", f"group {GROUP}", "state Empty"]
    facts += [f"offset {partition} {4 * ROUND // PARTITIONS}" for partition in range(PARTITIONS)]

    def described_as_altered():
        assert sorted(run("describe").splitlines()) == sorted(facts)
        return True

    eventually("the description", described_as_altered)
    if driver.deletes_groups:
        run("delete-group")
        assert committed(cluster) == {}
    run("delete-topic")
    eventually("the topic to be gone", lambda: all(TOPIC not in view.topics for view in cluster.views()))


JAVA = pytest.param("java:classic", marks=pytest.mark.java)


@pytest.mark.parametrize(
    "driver", ["confluent-kafka:classic", "kafka-python", "aiokafka", "kafkajs", JAVA], indirect=True
)
def test_transactions(driver, cluster, spawn):
    topic, group = cluster.create_topic(PARTITIONS), unique("group")
    output_of(*driver.command, "transact", cluster.bootstrap, topic, group, 0, ROUND, env=driver.env)
    eventually("the third transaction's offset", lambda: committed(cluster, group) == {0: 3})

    # A member that has read these has passed all the transactions.
    output_of(*driver.command, "produce", cluster.bootstrap, topic, group, 4 * ROUND, ROUND, env=driver.env)
    expected = [number for number in range(5 * ROUND) if number // ROUND % 2 == 0]
    member = spawn("member", *driver.command, "member", cluster.bootstrap, topic, unique("reader"), env=driver.env)
    eventually("the last records to be read", lambda: set(expected[-ROUND:]) <= set(read_by(member)))
    assert read_by(member) == expected
    assert committed(cluster, group) == {0: 3}


@pytest.mark.parametrize("driver", [JAVA], indirect=True)
def test_an_administrator_aborts_an_open_transaction(driver, start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic()
    facts = output_of(*driver.command, "rescue", cluster.bootstrap, topic, GROUP, 0, ROUND, env=driver.env)
    assert facts.splitlines() == ["state Ongoing", "first offset 0", "level 2"]
    produce(cluster.bootstrap, topic, [b"after"])
    assert values(cluster.bootstrap, topic) == [b"after"]


def test_a_client_past_its_quota_is_told_to_wait_and_loses_nothing(cluster, go_program):
    topic, client_id, waits = cluster.create_topic(), unique("greedy"), {"produce": [], "fetch": []}
    for broker in cluster.up:
        quotas = output_of(go_program, "limit", broker.address, topic, client_id, env={"CLIENT": "kafka-go"})
        assert sorted(quotas.splitlines()) == ["consumer_byte_rate 100000", "producer_byte_rate 100000"]

    def config(kind):
        return {"client.id": client_id, "throttle_cb": lambda event: waits[kind].append(event.throttle_time)}

    def is_throttled_both_ways():
        produce(cluster.bootstrap, topic, sent := numbered(200, size_bytes=1_000), config("produce"))
        read = consume(cluster.bootstrap, topic, config=config("fetch"))
        assert [message.value() for message in read[-200:]] == sent
        return any(waits["produce"]) and any(waits["fetch"])

    # On a slow machine, a client may stay within its quota.
    eventually("both to be throttled", is_throttled_both_ways)
