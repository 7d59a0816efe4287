"""Copies one topic to another exactly once, each record to the next partition.

pipeline.py BOOTSTRAP SOURCE TARGET PARTITIONS NAME

It prints a line for each transaction, aborts one in ten on purpose, and exits on an error that it cannot abort.
"""

import random
import sys

from cluster import client_config
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, Producer, TopicPartition

MAX_BATCH_RECORDS = 1000
# Without an end to each call, a fault would hang the pipeline instead of ending it.
TIMEOUT_S = 20


def rewind(consumer: Consumer) -> None:
    for position in consumer.committed(consumer.assignment(), TIMEOUT_S):
        offset = position.offset if position.offset >= 0 else OFFSET_BEGINNING
        consumer.seek(TopicPartition(position.topic, position.partition, offset))


def main(bootstrap: str, source: str, target: str, partitions: str, name: str) -> None:
    quick = {"topic.metadata.refresh.interval.ms": 1000, "retry.backoff.max.ms": 200}
    producer = Producer(client_config(bootstrap, {"transactional.id": name, "linger.ms": 0, **quick}))
    producer.init_transactions(TIMEOUT_S)
    producer.list_topics(target, timeout=TIMEOUT_S)
    config = {"group.id": source, "group.instance.id": name, "enable.auto.commit": False, "fetch.wait.max.ms": 50}
    consumer = Consumer(
        client_config(bootstrap, {"auto.offset.reset": "earliest", "heartbeat.interval.ms": 200, **config, **quick})
    )
    batch: list[Message] = []
    consumer.subscribe([source], on_revoke=lambda *_: batch.clear())
    while True:
        if (message := consumer.poll(0 if batch else 0.05)) is not None and not message.error():
            batch.append(message)
        if not batch or (message is not None and len(batch) < MAX_BATCH_RECORDS):
            continue
        ends = {message.partition() or 0: (message.offset() or 0) + 1 for message in batch}
        producer.begin_transaction()
        try:
            for message in batch:
                producer.produce(target, message.value(), partition=((message.partition() or 0) + 1) % int(partitions))
            offsets = [TopicPartition(source, partition, end) for partition, end in ends.items()]
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), TIMEOUT_S)
            if commits := random.random() >= 0.1:
                producer.commit_transaction(TIMEOUT_S)
        except KafkaException as exception:
            if not exception.args[0].txn_requires_abort():
                raise
            commits = False
        if not commits:
            producer.abort_transaction(TIMEOUT_S)
            rewind(consumer)
        print("committed" if commits else "aborted", flush=True)
        batch.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
