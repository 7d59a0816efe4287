"""Members of a group on confluent-kafka. The test's own thread polls them, whenever it waits for something."""

from collections.abc import Callable
from typing import Any, TypeVar

from cluster import Cluster, Settings, client_config, result, unique
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from kafka import KafkaAdminClient
from kafka.errors import KafkaError as KafkaPythonError
from waiting import eventually

T = TypeVar("T")

CLASSIC = {"group.protocol": "classic", "heartbeat.interval.ms": 100}
PROTOCOLS: dict[str, Settings] = {
    "eager": {**CLASSIC, "partition.assignment.strategy": "range"},
    "cooperative": {**CLASSIC, "partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {"group.protocol": "consumer"},
}


class Member:
    def __init__(self, group: "Group", config: Settings, topics: list[str]) -> None:
        self.owned: set[tuple[str, int]] = set()
        self.revoked: list[tuple[str, int]] = []
        self.errors: list[KafkaError] = []
        self._group = group
        self.consumer = group.client(config)
        self.consumer.subscribe(topics, on_assign=self._assign, on_revoke=self._revoke, on_lost=self._lose)

    def poll(self) -> None:
        while message := self.consumer.poll(0):
            if error := message.error():
                self.errors.append(error)
                return
            self._group.read.append(message.value())

    def _assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        given = {(one.topic, one.partition) for one in partitions}
        others = [other.owned for other in self._group.members if other is not self]
        self._group.faults += [f"{given & owned} had two owners" for owned in others if given & owned]
        self.owned |= given

    def _revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        taken = [(one.topic, one.partition) for one in partitions]
        self.owned -= set(taken)
        self.revoked += taken

    def _lose(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._group.faults.append(f"a member was thrown out, and lost {partitions}")
        self._revoke(consumer, partitions)


class Group:
    """On leaving the `with`, fails if a partition ever had two owners or a member was thrown out."""

    def __init__(self, cluster: Cluster) -> None:
        self.id = unique("group")
        self.cluster = cluster
        self.members: list[Member] = []
        self.read: list[bytes | None] = []
        self.faults: list[str] = []

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, *_: object) -> None:
        self.leave(*self.members)
        assert not self.faults

    def client(self, config: Settings | None = None) -> Consumer:
        quick = {"auto.commit.interval.ms": 100, "fetch.wait.max.ms": 50, "coordinator.query.interval.ms": 1000}
        usual = {"group.id": self.id, "auto.offset.reset": "earliest", **quick}
        return Consumer(self.cluster.config({**usual, **(config or {})}))

    def join(self, protocol: str, *topics: str, config: Settings | None = None) -> Member:
        self.members.append(Member(self, {**PROTOCOLS[protocol], **(config or {})}, list(topics)))
        return self.members[-1]

    def leave(self, *members: Member) -> None:
        for member in members:
            member.consumer.close()
            self.members.remove(member)

    def wait(self, what: str, probe: Callable[[], T | None]) -> T:
        def poll_and_probe() -> T | None:
            for member in self.members:
                member.poll()
            return probe()

        return eventually(what, poll_and_probe)

    def await_shares(self, *sizes: int) -> None:
        def shared() -> bool:
            shares = [member.owned for member in self.members]
            assert sorted(map(len, shares)) == sorted(sizes), (shares, [member.errors for member in self.members])
            return True

        self.wait(f"shares of {sizes} partitions", shared)

    def describe(self) -> Any:
        """Like `offsets`, it fails as an assertion, which `eventually` takes for "not yet"."""
        # An older client may wait for ever on the coordinator that it remembers from before a restart.
        admin = AdminClient(client_config(self.cluster.up[0].address))
        try:
            return result(admin.describe_consumer_groups([self.id]))
        except KafkaException as error:
            raise AssertionError(error) from error

    def offsets(self) -> dict[int, int]:
        """By partition, for a group with one topic. librdkafka's admin client crashes if the coordinator has moved."""
        try:
            with KafkaAdminClient(bootstrap_servers=self.cluster.up[0].address) as admin:
                found = admin.list_group_offsets(self.id)[self.id]
        except KafkaPythonError as error:
            raise AssertionError(error) from error
        return {partition.partition: commit.offset for partition, commit in found.items()}
