"""Looks at what brokers have on disk, in Kafka's segment format, without any of the broker's code."""

import struct
from pathlib import Path
from typing import NamedTuple

from cluster import Cluster, result
from confluent_kafka import TopicCollection
from waiting import eventually

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
# Base offset, length, leader epoch, magic, checksum, attributes, last offset delta, and the rest.
HEADER = struct.Struct(">qiibIhi34x")
UNCOUNTED_BYTES = 12


class Batch(NamedTuple):
    base_offset: int
    last_offset: int
    leader_epoch: int
    checksum: int
    codec: str
    body: bytes


def batches_in(segment: bytes) -> list[Batch]:
    """The whole batches. The last one may still be under way."""
    batches, position = [], 0
    while position + HEADER.size <= len(segment):
        offset, length, epoch, magic, checksum, attributes, delta = HEADER.unpack_from(segment, position)
        end = position + UNCOUNTED_BYTES + length
        if end > len(segment):
            break
        assert magic == 2, f"no batch starts at byte {position}"
        body = segment[position + HEADER.size : end]
        batches.append(Batch(offset, offset + delta, epoch, checksum, CODECS[attributes & 7], body))
        position = end
    return batches


class StoredPartition:
    """One partition's files, on any broker of a cluster. It follows the topic's id, so it outlasts the topic."""

    def __init__(self, cluster: Cluster, topic: str, partition: int = 0) -> None:
        topic_id = result(cluster.admin.describe_topics(TopicCollection([topic]))).topic_id
        id_bytes = struct.pack(">qq", topic_id.get_most_significant_bits(), topic_id.get_least_significant_bits())
        self._directory = f"{id_bytes.hex()}-{partition}"
        self._cluster = cluster

    def files(self, broker_id: int, pattern: str = "*") -> list[Path]:
        """Includes those of a deleted replica that are still there."""
        try:
            data = self._cluster.brokers[broker_id].data
            return sorted(
                path for name in (self._directory, f"{self._directory}.*") for path in data.glob(f"**/{name}/{pattern}")
            )
        except FileNotFoundError as error:
            raise AssertionError(f"the files are changing: {error}") from error

    def segments(self, broker_id: int) -> list[Path]:
        return self.files(broker_id, "*.log")

    def content(self, broker_id: int) -> bytes:
        try:
            return b"".join(segment.read_bytes() for segment in self.segments(broker_id))
        except FileNotFoundError as error:
            raise AssertionError(f"the segments are changing: {error}") from error

    def batches(self, broker_id: int) -> list[Batch]:
        return batches_in(self.content(broker_id))

    def await_identical(self, *broker_ids: int) -> list[Batch]:
        """Waits until these brokers (by default all) hold the same batches, and some."""

        def identical() -> list[Batch]:
            first, *others = (self.batches(b) for b in broker_ids or range(len(self._cluster.brokers)))
            same = all(other == first for other in others)
            assert same, f"the replicas differ; their numbers of batches are {[len(b) for b in (first, *others)]}"
            return first

        return eventually("the replicas to be identical", identical)
