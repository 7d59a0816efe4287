"""Each client writes with each codec, every client reads it, and the brokers store it as it was sent."""

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.record import default_records
from programs import output_of, tool
from records import Record, consume, numbered, produce
from storage import CODECS, StoredPartition
from waiting import eventually

# Each compresses well by itself: clients send a batch uncompressed if compression gains nothing.
RECORDS = [(f"key-{index}".encode(), value) for index, value in enumerate(numbered(200, size_bytes=500))]


def write_with_kcat(bootstrap, topic, codec):
    lines = "".join(f"{key.decode()}:{value.decode()}\n" for key, value in RECORDS)
    output_of(tool("kcat"), "-P", "-b", bootstrap, "-t", topic, "-K:", "-z", codec, stdin=lines)


def write_with_confluent_kafka(bootstrap, topic, codec):
    produce(bootstrap, topic, [Record(value, key) for key, value in RECORDS], {"compression.type": codec})


def write_with_kafka_python(bootstrap, topic, codec):
    compression = None if codec == "none" else codec
    with KafkaProducer(bootstrap_servers=bootstrap, compression_type=compression, linger_ms=5) as producer:
        for sent in [producer.send(topic, value, key) for key, value in RECORDS]:
            sent.get(60)


def read_with_kcat(bootstrap, topic):
    options = ["-X", "check.crcs=true", "-X", "fetch.wait.max.ms=20", "-o", "beginning", "-e", "-K:"]
    lines = output_of(tool("kcat"), "-C", "-b", bootstrap, "-t", topic, *options).splitlines()
    return [tuple(line.encode().split(b":")) for line in lines]


def read_with_confluent_kafka(bootstrap, topic):
    return [(message.key(), message.value()) for message in consume(bootstrap, topic)]


def read_with_kafka_python(bootstrap, topic):
    partition, read = TopicPartition(topic, 0), []
    with KafkaConsumer(bootstrap_servers=bootstrap, auto_offset_reset="earliest", fetch_max_wait_ms=20) as consumer:
        consumer.assign([partition])
        end = consumer.end_offsets([partition])[partition]

        def at_end():
            read.extend(consumer.poll(100).get(partition, []))
            return len(read) >= end

        eventually("the partition's end", at_end)
    return [(record.key, record.value) for record in read]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("write", [write_with_kcat, write_with_confluent_kafka, write_with_kafka_python])
def test_every_client_reads_what_another_wrote(cluster, write, codec):
    topic = cluster.create_topic()
    write(cluster.bootstrap, topic, codec)
    assert {batch.codec for batch in StoredPartition(cluster, topic).await_identical()} == {codec}
    for read in (read_with_kcat, read_with_confluent_kafka, read_with_kafka_python):
        assert read(cluster.bootstrap, topic) == RECORDS, read.__name__


@pytest.mark.parametrize("codec", CODECS[1:])
def test_batches_are_stored_as_the_producer_compressed_them(cluster, monkeypatch, codec):
    compress, sent = getattr(default_records, f"{codec}_encode"), []

    def recording(plain):
        sent.append(compress(plain))
        return sent[-1]

    monkeypatch.setattr(default_records, f"{codec}_encode", recording)
    topic = cluster.create_topic()
    write_with_kafka_python(cluster.bootstrap, topic, codec)
    assert [batch.body for batch in StoredPartition(cluster, topic).await_identical()] == sent
