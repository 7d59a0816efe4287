"""A steady idempotent acks=all load that remembers what was acknowledged, and the check that it is all there.

with Ledger(bootstrap, "orders", partitions=3) as ledger:  # the topic exists already
    ledger.await_progress()
    kill_a_broker()
    ledger.await_progress()
ledger.verify()
"""

import itertools
import os
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

DEADLINE_S = 120.0
# A round over many partitions is spread out, so that the load stays steady.
BURST_RECORDS = 10
# For a silent broker that is not fenced. By default librdkafka waits a minute for it, and asks nobody else meanwhile.
FINDS_SILENT_BROKERS = {"topic.metadata.refresh.interval.ms": 500}


class Entry(NamedTuple):
    """A record read back: where it is, and the number that it was sent with."""

    offset: int
    number: int


@dataclass
class Account:
    """What the producer knows of one partition, whose records it numbers from 0."""

    sent: int = 0
    # The offset is None when the broker recognised a duplicate but no longer knew where it was.
    acknowledged: dict[int, int | None] = field(default_factory=dict)
    failed: dict[int, str] = field(default_factory=dict)


def audit(account: Account, entries: Sequence[Entry]) -> list[str]:
    """Lists what is wrong with one partition. A record that was never acknowledged may be there, once."""
    faults = []
    offsets: dict[int, int] = {}
    highest = -1
    for offset, number in entries:
        if number >= account.sent:
            faults.append(f"record {number} at offset {offset} was never sent")
        elif number in offsets:
            faults.append(f"record {number} is doubled, at offsets {offsets[number]} and {offset}")
        elif number < highest:
            faults.append(f"record {number} at offset {offset} is reordered: it follows record {highest}")
        offsets.setdefault(number, offset)
        highest = max(highest, number)
    for number, promised in account.acknowledged.items():
        if number not in offsets:
            faults.append(f"record {number}, acknowledged at offset {promised}, is lost")
        elif promised is not None and offsets[number] != promised:
            faults.append(f"record {number}, acknowledged at offset {promised}, moved to offset {offsets[number]}")
    return faults


class Ledger:
    """Produces to every partition in turn, from `start` to `stop`. Several ledgers may share a topic."""

    def __init__(
        self,
        bootstrap: str,
        topic: str,
        partitions: int,
        *,
        records_per_s: float = 200,
        record_bytes: int = 100,
        producer_config: Mapping[str, Any] | None = None,
    ) -> None:
        self.bootstrap = bootstrap
        self.topic = topic
        self.accounts = [Account() for _ in range(partitions)]
        self._key = uuid.uuid4().hex.encode()
        self._burst_records = min(partitions, BURST_RECORDS)
        self._burst_s = self._burst_records / records_per_s
        # When each acknowledged record was sent, and how long it waited.
        self._waits_s: list[tuple[float, float]] = []
        self._record_bytes = record_bytes
        self._config: dict[str, Any] = {
            "bootstrap.servers": bootstrap,
            "acks": "all",
            "enable.idempotence": True,
            "message.timeout.ms": int(DEADLINE_S * 1000),
            "reconnect.backoff.max.ms": 500,
            **(producer_config or {}),
        }
        self._stopping = threading.Event()
        self._flush_s = DEADLINE_S
        self._crash: Exception | None = None
        self._thread = threading.Thread(target=self._run, name=f"ledger-{topic}", daemon=True)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.stop()
        else:
            # The test has failed already, and its cluster may be gone: do not wait for answers.
            self._flush_s = 0
            self._stopping.set()
            self._thread.join()

    @property
    def acknowledged(self) -> int:
        """How many records were acknowledged so far."""
        return sum(len(account.acknowledged) for account in self.accounts)

    @property
    def failures(self) -> list[str]:
        """The errors of the writes that the client gave up on. `verify` allows them; most tests should not."""
        return [error for account in self.accounts for error in list(account.failed.values())]

    def longest_wait_s(self, since_s: float = 0) -> float:
        """The longest time from sending to acknowledgement, among those that ended after this `time.monotonic()`."""
        return max(wait_s for sent_s, wait_s in list(self._waits_s) if sent_s + wait_s >= since_s)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Stops producing, and waits for the outcome of every record."""
        self._stopping.set()
        self._thread.join()
        self._raise_crash()

    def await_progress(self, records: int = 10, timeout_s: float = DEADLINE_S) -> None:
        """Waits until every partition has acknowledged `records` records that were sent after this call."""
        wanted = [account.sent + records - 1 for account in self.accounts]
        deadline = time.monotonic() + timeout_s
        while stalled := [
            partition
            for partition, account in enumerate(self.accounts)
            if max(list(account.acknowledged), default=-1) < wanted[partition]
        ]:
            self._raise_crash()
            if time.monotonic() > deadline:
                raise AssertionError(
                    f"{self.topic}: partitions {stalled} took no writes for {timeout_s} s; errors: {set(self.failures)}"
                )
            time.sleep(0.05)

    def verify(self, bootstrap: str | None = None, timeout_s: float = DEADLINE_S) -> int:
        """After `stop`: fails if a record is lost, doubled or reordered. Returns how many it read."""
        if self._thread.is_alive():
            raise AssertionError("stop the ledger before verifying it")
        if not self.acknowledged:
            raise AssertionError(f"{self.topic}: nothing was acknowledged; errors: {set(self.failures)}")
        read = self._read(bootstrap or self.bootstrap, timeout_s)
        faults = [
            f"{self.topic}-{partition}: {fault}"
            for partition, account in enumerate(self.accounts)
            for fault in audit(account, read[partition])
        ]
        if faults:
            raise AssertionError(f"{len(faults)} faults, the first of which are:\n" + "\n".join(faults[:20]))
        return sum(map(len, read))

    def _value(self, number: int) -> bytes:
        return f"{number} ".encode().ljust(self._record_bytes, b".")

    def _raise_crash(self) -> None:
        if self._crash is not None:
            raise AssertionError(f"{self.topic}: the producer stopped: {self._crash}") from self._crash

    def _run(self) -> None:
        try:
            # librdkafka spins while a broker is slow, which would slow it further. Its threads inherit this.
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
            producer = Producer(self._config)
            turns = itertools.cycle(enumerate(self.accounts))
            while not self._stopping.is_set():
                for partition, account in itertools.islice(turns, self._burst_records):
                    self._send(producer, partition, account)
                # Polling through the pause notes each acknowledgement as it comes.
                next_burst_s = time.monotonic() + self._burst_s
                while (pause_s := next_burst_s - time.monotonic()) > 0:
                    producer.poll(max(pause_s, 0.001))
            if unanswered := producer.flush(self._flush_s):
                raise TimeoutError(f"{unanswered} records got no answer")
        except Exception as error:  # noqa: BLE001 - raised again on the test's own thread
            self._crash = error

    def _send(self, producer: Producer, partition: int, account: Account) -> None:
        on_delivery = partial(self._delivered, account, account.sent, time.monotonic())
        try:
            producer.produce(self.topic, self._value(account.sent), self._key, partition, on_delivery=on_delivery)
        except BufferError:
            return
        account.sent += 1

    def _delivered(
        self, account: Account, number: int, sent_s: float, error: KafkaError | None, message: Message
    ) -> None:
        if error is None:
            self._waits_s.append((sent_s, time.monotonic() - sent_s))
            offset = message.offset()
            account.acknowledged[number] = offset if offset is not None and offset >= 0 else None
        else:
            account.failed[number] = str(error)

    def _read(self, bootstrap: str, timeout_s: float) -> list[list[Entry]]:
        consumer = Consumer(
            {
                "bootstrap.servers": bootstrap,
                "group.id": "ledger",  # the client demands one; assignment never joins it
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "error",
                "check.crcs": True,
                "fetch.wait.max.ms": 100,
            }
        )
        read: list[list[Entry]] = [[] for _ in self.accounts]
        unfinished = set(range(len(self.accounts)))
        deadline = time.monotonic() + timeout_s
        try:
            consumer.assign([TopicPartition(self.topic, partition, OFFSET_BEGINNING) for partition in unfinished])
            while unfinished:
                if time.monotonic() > deadline:
                    raise AssertionError(f"{self.topic}: partitions {unfinished} were not read to their end in time")
                for message in consumer.consume(1000, 0.1):
                    partition, offset, error = message.partition(), message.offset(), message.error()
                    if error is not None and error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    assert partition is not None and offset is not None
                    if error is not None:
                        unfinished.discard(partition)
                    elif message.key() == self._key:
                        read[partition].append(Entry(offset, self._number_of(message)))
        finally:
            consumer.close()
        return read

    def _number_of(self, message: Message) -> int:
        value = message.value() or b""
        digits = value.partition(b" ")[0]
        if not digits.isdigit() or value != self._value(int(digits)):
            raise AssertionError(f"{self.topic}-{message.partition()}: offset {message.offset()} is damaged: {value!r}")
        return int(digits)
