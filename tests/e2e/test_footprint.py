"""What the operator writes while idle, as the API server counts it, and what it holds in memory."""

import re
import time
from pathlib import Path

import pytest
from audit import Writes
from confluent_kafka.admin import AdminClient
from kube import eventually
from topics import Topic, await_all_ready, create_all

TOPICS = 1000
TARGET_MIB = 50
# Longer than the operator's periodic recheck.
IDLE_S = 70


def create_topics(cluster, count):
    config = {"retention.ms": 86400000, "cleanup.policy": "delete"}
    topics = (Topic(cluster, f"topic-{number:04}") for number in range(count))
    create_all(cluster, (topic.manifest(partitions=1, replicationFactor=3, config=config) for topic in topics))


def poke(operator, cluster):
    """Returns after a pass over the cluster and one over its topics."""
    counters = ["taffrail_operator_reconciles_total", "taffrail_operator_topic_passes_total"]
    before = [operator.total(counter) for counter in counters]
    cluster.namespace.kubectl("annotate", "taffc", cluster.name, "--overwrite", f"example.com/poke={time.time_ns()}")
    eventually("passes", lambda: all(operator.total(c) > count for c, count in zip(counters, before, strict=True)))


@pytest.mark.audited
def test_an_idle_operator_writes_nothing_but_its_lease(operator, demo):
    busy = Writes(operator)
    create_topics(demo, 5)
    await_all_ready(demo, 5)
    # These two stay at fault, which is no reason to write either.
    stuck = {"InvalidSpec": {"replicationFactor": 4}, "Conflict": {"topicName": "topic-0000"}}
    for reason, spec in stuck.items():
        topic = Topic(demo, reason.lower())
        topic.apply(**spec)
        topic.await_reason(reason)
    Topic(demo, "topic-0000").await_reason("SameTopic", "Conflict")
    demo.await_at_rest()
    # The first pass that ends may have begun earlier.
    for _ in range(2):
        poke(operator, demo)
    assert {"kafkatopics", "kafkametadata"} <= {write.resource for write in busy.so_far()}

    idle = Writes(operator)
    for _ in range(3):
        poke(operator, demo)
    eventually("two renewals", lambda: idle.so_far()[idle.renewal] >= 2)
    assert list(idle.so_far()) == [idle.renewal]


def memory_mib(operator):
    """The resident memory of the one operator pod, now and at its peak. The sandbox's pods are processes here."""
    [pod] = operator.pods()
    wanted = f"POD_NAME={pod['metadata']['name']}\0".encode()
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "comm").read_text().startswith("taffrail-oper") and wanted in (
                process / "environ"
            ).read_bytes():
                status = (process / "status").read_text()
                return [int(re.search(f"{field}:\\s+(\\d+)", status)[1]) / 1024 for field in ("VmRSS", "VmHWM")]
        except (FileNotFoundError, ProcessLookupError):
            continue
    raise AssertionError("the operator's process is not on this machine")


@pytest.mark.bench
@pytest.mark.sandbox
def test_a_thousand_topics(operator, demo, traffic):
    memory = {"no KafkaTopics": memory_mib(operator)}
    # kubectl creates them more slowly than the operator serves them, so they wait for it.
    operator.install("replicas=0")
    create_topics(demo, TOPICS)
    creating, started = Writes(operator), time.monotonic()
    operator.install()
    await_all_ready(demo, TOPICS)
    seconds = time.monotonic() - started
    swaps = creating.so_far()["update", "kafkametadata", demo.namespace.name, demo.name]
    statuses = sum(count for write, count in creating.so_far().items() if write.resource == "kafkatopics")
    admin = AdminClient({"bootstrap.servers": traffic.bootstrap(demo)})
    eventually("clients to see them", lambda: len(admin.list_topics(timeout=60).topics) >= TOPICS, 1)
    demo.await_at_rest()
    eventually("only the head and one chunk", lambda: len(demo.objects("kafkametadata.taffrail.io")) <= 2)
    poke(operator, demo)

    idle = Writes(operator)
    time.sleep(IDLE_S)
    memory[f"{TOPICS} KafkaTopics"] = memory_mib(operator)
    written = idle.so_far()

    operator.install("podAnnotations.restarted=once")
    restarted = Writes(operator)
    poke(operator, demo)
    memory["after a restart"] = memory_mib(operator)

    print(f"\n{TOPICS} KafkaTopics were ready {seconds:.1f} s after helm started: {swaps} swaps, {statuses} statuses")
    for moment, (now, peak) in memory.items():
        print(f"Resident memory, {moment}: {now:.1f} MiB, at its peak {peak:.1f} MiB (target: under {TARGET_MIB})")
    renewals = written.pop(idle.renewal)
    print(f"Writes in {IDLE_S} idle seconds: {renewals} of its Lease, {written.total()} others")
    assert not written
    assert "kafkatopics" not in {write.resource for write in restarted.so_far()}
    assert max(peak for _, peak in memory.values()) < TARGET_MIB
