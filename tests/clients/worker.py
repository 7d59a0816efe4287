"""A group consumer that processes records by printing them, and commits before or after it does.

worker.py BOOTSTRAP TOPIC GROUP PROTOCOL before|after [LAST]

It takes ten records at a time. Given LAST, it hangs after processing that record, in the middle of its ten.
"""

import signal
import sys

from cluster import client_config
from confluent_kafka import Consumer, KafkaException, Message

BATCH_RECORDS = 10


def take_batch(consumer: Consumer) -> list[Message]:
    batch: list[Message] = []
    while len(batch) < BATCH_RECORDS:
        batch += consumer.consume(BATCH_RECORDS - len(batch), 0.1)
    for message in batch:
        if message.error():
            raise KafkaException(message.error())
    return batch


def main(bootstrap: str, topic: str, group: str, protocol: str, commits: str, last: str | None = None) -> None:
    config = {"group.id": group, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    config |= {"group.protocol": protocol}
    if protocol == "classic":
        config |= {"session.timeout.ms": 3000, "heartbeat.interval.ms": 200}
    consumer = Consumer(client_config(bootstrap, config))
    consumer.subscribe([topic])
    while True:
        batch = take_batch(consumer)
        if commits == "before":
            consumer.commit(asynchronous=False)
        for message in batch:
            number = (message.value() or b"").split()[0].decode()
            print(number, flush=True)
            if number == last:
                signal.pause()
        if commits == "after":
            consumer.commit(asynchronous=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
