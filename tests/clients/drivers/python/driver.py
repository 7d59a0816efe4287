"""The command line that the Python drivers share."""

import signal
import sys
import threading
from collections.abc import Iterable

PARTITIONS, REPLICAS, GROWN_PARTITIONS, RETENTION_MS = 6, 3, 8, "3600000"

command, bootstrap, topic, group, *_range = sys.argv[1:]
stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())


def records(rounds_before: int = 0) -> list[tuple[int, bytes]]:
    """What `produce` writes, as partitions and values."""
    first, count = map(int, _range)
    first += rounds_before * count
    return [(number % PARTITIONS, str(number).encode()) for number in range(first, first + count)]


def transactions() -> list[tuple[int, list[tuple[int, bytes]], bool]]:
    """What `transact` does: each transaction's offset and records, and whether it commits."""
    return [(index + 1, records(index), index % 2 == 0) for index in range(4)]


def say(*words: object) -> None:
    sys.stdout.write(" ".join(word.decode() if isinstance(word, bytes) else str(word) for word in words) + "\n")
    sys.stdout.flush()


def say_assigned(partitions: Iterable[int]) -> None:
    say("assigned", *sorted(partitions))


def function_name() -> str:
    return command.replace("-", "_")
