"""Bad input gets Kafka's error or a closed connection. Nothing is stored, and no other client is disturbed."""

import socket
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from cluster import refusal
from confluent_kafka import KafkaError
from confluent_kafka.admin import NewTopic
from kafka import KafkaProducer
from kafka.errors import CorruptRecordError, InvalidRecordError
from kafka.record import default_records
from ledger import Ledger
from records import Record, attempt, error_codes, error_of_asking_for, produce, values
from storage import CODECS, StoredPartition
from waiting import DEADLINE_S


def assert_nothing_was_stored(cluster, topic):
    (sent,) = produce(cluster.bootstrap, topic, [b"good"])
    assert sent.offset() == 0
    assert values(cluster.bootstrap, topic) == [b"good"]
    assert len(StoredPartition(cluster, topic).await_identical()) == 1


def error_of_one_write(cluster, topic, **options):
    with KafkaProducer(bootstrap_servers=cluster.bootstrap, enable_idempotence=False, retries=0, **options) as producer:
        sent = producer.send(topic, b"." * 1000)
        producer.flush(DEADLINE_S)
    return sent.exception


def test_a_bad_checksum(cluster, monkeypatch):
    topic = cluster.create_topic()
    monkeypatch.setattr(default_records, "calc_crc32c", lambda _: 0xBAD)
    assert isinstance(error_of_one_write(cluster, topic), CorruptRecordError)
    assert_nothing_was_stored(cluster, topic)


@pytest.mark.parametrize("codec", CODECS[1:])
def test_a_compressed_batch_that_is_cut_short(cluster, monkeypatch, codec):
    topic, compress = cluster.create_topic(), getattr(default_records, f"{codec}_encode")
    monkeypatch.setattr(default_records, f"{codec}_encode", lambda plain: compress(plain)[:-12])
    assert isinstance(
        error_of_one_write(cluster, topic, compression_type=codec), CorruptRecordError | InvalidRecordError
    )
    assert_nothing_was_stored(cluster, topic)


def test_an_oversized_batch(cluster):
    topic = cluster.create_topic()
    outcomes = attempt(cluster.bootstrap, topic, [b"." * 1_100_000], {"message.max.bytes": 2_000_000})
    assert error_codes(outcomes) == [KafkaError.MSG_SIZE_TOO_LARGE]
    assert_nothing_was_stored(cluster, topic)


def test_a_timestamp_far_in_the_future(cluster):
    topic = cluster.create_topic()
    outcomes = attempt(cluster.bootstrap, topic, [Record(b"early", timestamp_ms=2**50)])
    assert error_codes(outcomes) == [KafkaError.INVALID_TIMESTAMP]
    assert_nothing_was_stored(cluster, topic)


@pytest.mark.parametrize(
    "name", [".", "..", "../escape", "a/b", "a b", "größe", "line\nbreak", pytest.param("x" * 250, id="long")]
)
def test_an_illegal_topic_name(cluster, name):
    assert refusal(cluster.admin.create_topics([NewTopic(name, 1)])).code() == KafkaError.TOPIC_EXCEPTION
    assert error_of_asking_for(cluster.bootstrap, name) == KafkaError.TOPIC_EXCEPTION
    assert all(name not in view.topics for view in cluster.views())


def resident_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def frame(body):
    return struct.pack(">i", len(body)) + body


METADATA_V1 = struct.pack(">hhih", 3, 1, 7, -1)
NONSENSE = {
    "a negative length": struct.pack(">i", -1),
    "an absurd length": struct.pack(">i", 2**31 - 1),
    "HTTP": b"GET / HTTP/1.1\r\n\r\n",
    "half a header": frame(b"\0\3\0"),
    "an unknown API": frame(struct.pack(">hhih", 999, 0, 7, -1)),
    "an absurd array": frame(METADATA_V1 + struct.pack(">i", 2**31 - 1)),
}


def test_nonsense_closes_its_connection_and_disturbs_nobody(start_cluster):
    cluster = start_cluster(size=1)
    (broker,) = cluster.brokers
    with Ledger(cluster.bootstrap, cluster.create_topic(), 1) as ledger, ExitStack() as connections:

        def send(data):
            connection = socket.create_connection(("127.0.0.1", broker.port.number), DEADLINE_S)
            connections.enter_context(connection).sendall(data)
            return connection

        ledger.await_progress()
        before_mib = resident_mib(broker.process)
        # Each announces a request just within the limit, and never sends it.
        for _ in range(20):
            send(struct.pack(">i", 100_000_000) + METADATA_V1)
        for what, data in NONSENSE.items():
            with suppress(ConnectionResetError):
                assert send(data).recv(1) == b"", what
        ledger.await_progress()
        assert resident_mib(broker.process) < before_mib + 50
    assert not ledger.failures
    ledger.verify()
