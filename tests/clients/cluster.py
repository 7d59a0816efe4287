"""A cluster of `taffrail-broker serve` processes that share a directory store."""

import signal
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata, PartitionMetadata
from confluent_kafka.cimpl import NewTopic
from programs import Port, Process, broker_program
from waiting import DEADLINE_S, eventually

Settings = Mapping[str, object]
T = TypeVar("T")


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def client_config(bootstrap: str, config: Settings | None = None) -> dict[str, Any]:
    """For confluent-kafka. It would otherwise take up to 10 s to notice that a broker is back."""
    return {"bootstrap.servers": bootstrap, "reconnect.backoff.max.ms": 200, "log_level": 2, **(config or {})}


def metadata_from(address: str) -> ClusterMetadata:
    """Asks with a new client, which knows no broker but this one. Creates no topic."""
    try:
        metadata: ClusterMetadata = AdminClient(client_config(address)).list_topics(timeout=5)
    except KafkaException as error:
        raise AssertionError(f"no metadata from {address}: {error}") from error
    return metadata


def result(futures: Mapping[Any, Future[T]]) -> T:
    """The outcome of an admin call about one thing."""
    (future,) = futures.values()
    return future.result(DEADLINE_S)


def refusal(futures: Mapping[Any, Future[Any]]) -> KafkaError:
    """The error of an admin call about one thing, which must fail."""
    try:
        accepted = result(futures)
    except KafkaException as exception:
        error: KafkaError = exception.args[0]
        return error
    raise AssertionError(f"the request was accepted: {accepted}")


class Broker:
    """One broker id. Its data directory and ports stay the same through restarts."""

    def __init__(self, root: Path, broker_id: int, settings: Settings) -> None:
        self.id = broker_id
        self.data = root / f"data-{broker_id}"
        self.store = root / "store"
        self.settings = dict(settings)
        self.port, self.metrics_port = Port(), Port()
        self.address = self.port.address
        self.runs: list[Process] = []
        self.expected_up = False
        self._root = root

    @property
    def process(self) -> Process:
        return self.runs[-1]

    def launch(self) -> None:
        assert not self.expected_up, f"broker {self.id} is running already"
        command = [broker_program(), "serve", "--id", self.id, "--data", self.data, "--store", self.store]
        command += ["--listen", self.address, "--metrics", self.metrics_port.address]
        command += [f"--set={name}={value}" for name, value in self.settings.items()]
        self.runs.append(Process(self._root / f"broker-{self.id}-run-{len(self.runs)}", *command))
        self.expected_up = True

    def await_listening(self) -> None:
        self.process.await_line(f"Broker {self.id} is listening on {self.address}")

    def end(self, how: signal.Signals) -> None:
        assert self.process.running, f"broker {self.id} had exited by itself, with {self.process.wait()}"
        self.expected_up = False
        self.process.signal(how)


class Cluster:
    """`start`, `kill`, `stop` and `restart` take broker ids, and act on all brokers if given none."""

    def __init__(
        self, root: Path, size: int = 3, settings: Settings | None = None, racks: Sequence[str] | None = None
    ) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.brokers = [Broker(root, broker_id, settings or {}) for broker_id in range(size)]
        for broker, rack in zip(self.brokers, racks or [], strict=False):
            broker.settings["broker.rack"] = rack
        self.bootstrap = ",".join(broker.address for broker in self.brokers)

    @property
    def up(self) -> list[Broker]:
        return [broker for broker in self.brokers if broker.expected_up]

    def start(self, *ids: int) -> None:
        """Returns once every running broker lists the started ones. They may still have to catch up."""
        self._forget_admin()
        starting = self._chosen(ids)
        for broker in starting:
            broker.launch()
        for broker in starting:
            broker.await_listening()
        wanted = {broker.id for broker in starting}
        eventually(f"brokers {wanted} to be listed", lambda: all(wanted <= set(v.brokers) for v in self.views()))

    def kill(self, *ids: int) -> None:
        """kill -9, of all at once."""
        self._end(ids, signal.SIGKILL)

    def stop(self, *ids: int) -> None:
        """SIGTERM, which must end in a clean exit."""
        for broker in self._end(ids, signal.SIGTERM):
            assert broker.process.wait() == 0, f"broker {broker.id} did not stop cleanly"

    def restart(self, *ids: int) -> None:
        self.stop(*ids)
        self.start(*ids)

    @contextmanager
    def frozen(self, broker_id: int) -> Iterator[None]:
        """The broker keeps its connections open, and answers nothing."""
        broker = self.brokers[broker_id]
        broker.end(signal.SIGSTOP)
        try:
            yield
        finally:
            broker.process.signal(signal.SIGCONT)
            broker.expected_up = True

    def close(self) -> None:
        """Ends every process, and fails if one had died by itself or panicked."""
        died = [broker.id for broker in self.up if not broker.process.running]
        self._forget_admin()
        for broker in self.brokers:
            for run in broker.runs:
                run.kill()
            broker.port.release()
            broker.metrics_port.release()
        panicked = [run.name for run in self.runs if "panicked at" in run.stderr]
        assert not died, f"brokers {died} exited by themselves"
        assert not panicked, f"{panicked} panicked"

    @property
    def runs(self) -> list[Process]:
        return [run for broker in self.brokers for run in broker.runs]

    def config(self, config: Settings | None = None) -> dict[str, Any]:
        """For a confluent-kafka client of this cluster."""
        return client_config(self.bootstrap, config)

    @cached_property
    def admin(self) -> AdminClient:
        """Replaced whenever a broker comes or goes, since the client can wait a minute on one that it remembers."""
        return AdminClient(client_config(",".join(broker.address for broker in self.up)))

    def create_topic(
        self,
        partitions: int = 1,
        replication_factor: int = -1,
        config: Settings | None = None,
        *,
        name: str | None = None,
        replicas: Sequence[Sequence[int]] | None = None,
    ) -> str:
        """Returns its name once all running brokers know it. `replicas` places each partition, leader first."""
        name = name or unique("topic")
        texts = {key: str(value) for key, value in (config or {}).items()}
        if replicas is None:
            topic = NewTopic(name, partitions, replication_factor, config=texts)
        else:
            topic = NewTopic(name, len(replicas), replica_assignment=[list(ids) for ids in replicas], config=texts)
        self.admin.create_topics([topic], request_timeout=DEADLINE_S)[name].result()
        eventually(f"all brokers to know {name}", lambda: all(name in view.topics for view in self.views()))
        return name

    def views(self) -> list[ClusterMetadata]:
        """What each running broker tells its clients."""
        return [metadata_from(broker.address) for broker in self.up]

    def partitions(self, topic: str) -> list[PartitionMetadata]:
        """In order, once all running brokers describe them alike."""

        def agreed() -> list[PartitionMetadata]:
            found = [view.topics[topic].partitions if topic in view.topics else {} for view in self.views()]
            states = [{index: (p.leader, p.replicas, p.isrs) for index, p in each.items()} for each in found]
            assert all(state == states[0] for state in states), states
            return [found[0][index] for index in sorted(found[0])]

        return eventually(f"all brokers to agree on {topic}", agreed)

    def leader(self, topic: str, partition: int = 0) -> int:
        leader: int = self.partitions(topic)[partition].leader
        return leader

    def await_in_sync(self, topic: str) -> None:
        """Waits until each partition has a leader, and its ISR is exactly its running replicas."""

        def in_sync() -> bool:
            up = {broker.id for broker in self.up}
            for p in self.partitions(topic):
                assert p.leader in up, f"partition {p.id} is led by {p.leader}"
                assert set(p.isrs) == up & set(p.replicas), f"partition {p.id} has the ISR {p.isrs}"
            return True

        eventually(f"the running replicas of {topic} to be in sync", in_sync)

    def await_preferred_leaders(self, topic: str) -> None:
        eventually(
            f"the preferred replicas to lead {topic}",
            lambda: all(p.leader == p.replicas[0] for p in self.partitions(topic)),
        )

    def _forget_admin(self) -> None:
        self.__dict__.pop("admin", None)

    def _chosen(self, ids: Iterable[int]) -> list[Broker]:
        return [self.brokers[broker_id] for broker_id in ids] or self.brokers

    def _end(self, ids: Iterable[int], how: signal.Signals) -> list[Broker]:
        self._forget_admin()
        ending = self._chosen(ids)
        for broker in ending:
            broker.end(how)
        for broker in ending:
            broker.process.wait()
        return ending
