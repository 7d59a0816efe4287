"""One producer of the kafka-python rows. Prints how many records it sent, and when it began and ended."""

import json
import sys
import time

from kafka import KafkaProducer

RECORD_BYTES = 200

bootstrap, topic, process, seconds = sys.argv[1:]
producer = KafkaProducer(bootstrap_servers=bootstrap, acks="all")
producer.partitions_for(topic)
count, began = 0, time.time()
while count == 0 or time.time() < began + float(seconds):
    producer.send(topic, f"{process} {count}".encode().ljust(RECORD_BYTES))
    count += 1
producer.flush()
print(json.dumps([count, began, time.time()]))
producer.close()
