"""Writing and reading with confluent-kafka, for tests that are about something else."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from cluster import Settings, client_config
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from waiting import DEADLINE_S


class Record(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    # 0 leaves the time to the client.
    timestamp_ms: int = 0
    partition: int = 0


def numbered(count: int, first: int = 0, size_bytes: int = 20) -> list[bytes]:
    return [f"{number} ".encode().ljust(size_bytes, b".") for number in range(first, first + count)]


def attempt(
    bootstrap: str, topic: str, records: Iterable[Record | bytes], config: Settings | None = None
) -> list[Message]:
    """Sends idempotently at acks=all, unless `config` says otherwise. Returns each record's outcome."""
    producer = Producer(client_config(bootstrap, {"enable.idempotence": True, **(config or {})}))
    outcomes: list[Message] = []
    # Asking first spares the client a second of waiting to look the topic up.
    producer.list_topics(topic, timeout=DEADLINE_S)
    for record in records:
        value, key, timestamp_ms, partition = record if isinstance(record, Record) else Record(record)
        producer.produce(
            topic, value, key, partition, timestamp=timestamp_ms, on_delivery=lambda _, sent: outcomes.append(sent)
        )
    assert producer.flush(DEADLINE_S) == 0, f"writes to {topic} got no answer"
    return outcomes


def produce(
    bootstrap: str, topic: str, records: Iterable[Record | bytes], config: Settings | None = None
) -> list[Message]:
    """Like `attempt`, but every record must be accepted."""
    outcomes = attempt(bootstrap, topic, records, config)
    errors = {str(outcome.error()) for outcome in outcomes if outcome.error()}
    assert not errors, errors
    return outcomes


def produce_singly(bootstrap: str, topic: str, records: Iterable[Record | bytes]) -> None:
    """Each record in a batch of its own, so that segments can roll between any two."""
    produce(bootstrap, topic, records, {"batch.num.messages": 1})


def error_of_asking_for(bootstrap: str, topic: str) -> int | None:
    """What a producer is told when it looks a topic up, which is when topics are created automatically."""
    error = Producer(client_config(bootstrap)).list_topics(topic, timeout=DEADLINE_S).topics[topic].error
    return error.code() if error else None


def error_codes(outcomes: Iterable[Message]) -> list[int | None]:
    return [error.code() if (error := outcome.error()) else None for outcome in outcomes]


def reader(bootstrap: str, config: Settings | None = None) -> Consumer:
    """A consumer for use by assignment. The client demands a group id, but never joins that group."""
    defaults = {
        "group.id": "unused",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        "check.crcs": True,
        "fetch.wait.max.ms": 50,
    }
    return Consumer(client_config(bootstrap, {**defaults, **(config or {})}))


def read_to_end(consumer: Consumer) -> list[Message]:
    """Reads the one partition that is assigned."""
    read: list[Message] = []
    deadline = time.monotonic() + DEADLINE_S
    while time.monotonic() < deadline:
        if (message := consumer.poll(0.1)) is None:
            continue
        if (error := message.error()) is None:
            read.append(message)
        elif error.code() == KafkaError._PARTITION_EOF:
            return read
        else:
            raise KafkaException(error)
    raise AssertionError(f"the partition's end was not reached, after {len(read)} records")


def consume(
    bootstrap: str, topic: str, partition: int = 0, offset: int = OFFSET_BEGINNING, config: Settings | None = None
) -> list[Message]:
    """Everything from `offset` to the partition's end."""
    with reader(bootstrap, config) as consumer:
        consumer.list_topics(topic, timeout=DEADLINE_S)
        consumer.assign([TopicPartition(topic, partition, offset)])
        return read_to_end(consumer)


def values(bootstrap: str, topic: str, partition: int = 0) -> list[bytes | None]:
    return [message.value() for message in consume(bootstrap, topic, partition)]


def watermarks(bootstrap: str, topic: str, partition: int = 0) -> tuple[int, int]:
    """The log's start and its high watermark."""
    with reader(bootstrap) as consumer:
        try:
            return consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=DEADLINE_S)
        except KafkaException as error:
            raise AssertionError(f"no offsets for {topic}-{partition}: {error}") from error
