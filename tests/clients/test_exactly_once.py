"""Stream processors under faults. `FAULTS=200 SEED=7` gives the pipeline a longer or another run."""

import itertools
import json
import os
import random
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import Producer
from monitoring import metrics
from programs import CACHE, ROOT
from records import Record, consume, produce, values
from waiting import DEADLINE_S, eventually

PIPELINE = Path(__file__).with_name("pipeline.py")
PARTITIONS, ROUND = 4, 200
OLDEST = "taffrail_oldest_open_transaction_age_seconds"


def oldest_open_s(cluster):
    return max(metrics(broker.metrics_port.address)[OLDEST] for broker in cluster.up)


@contextmanager
def feeding(cluster, topic):
    """Writes 200 numbers a second, so that the pipeline is always in the middle of a transaction."""
    producer, stopping = Producer(cluster.config({"enable.idempotence": True})), threading.Event()
    producer.list_topics(topic, timeout=DEADLINE_S)

    def feed():
        for number in itertools.count():
            producer.produce(topic, b"%d" % number, partition=number % PARTITIONS)
            if stopping.wait(0.005):
                return

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        yield
    finally:
        stopping.set()
        feeder.join()
    assert producer.flush(DEADLINE_S) == 0


def test_a_pipeline_copies_each_record_once_while_it_and_the_brokers_are_killed(start_cluster, spawn):
    chance = random.Random(int(os.environ.get("SEED", "1")))
    cluster = start_cluster()
    source, target = (cluster.create_topic(PARTITIONS) for _ in range(2))
    runs, running = [], {}

    def supervise():
        for name in ("first", "second"):
            if name not in running or not running[name].running:
                running[name] = spawn(
                    name, sys.executable, PIPELINE, cluster.bootstrap, source, target, PARTITIONS, name
                )
                runs.append(running[name])
        return sum(run.stdout.count("committed") for run in runs)

    def await_commit():
        commits = supervise()
        eventually("the pipeline to commit", lambda: supervise() > commits)

    faults = list(itertools.islice(itertools.cycle(["broker", "pipeline", "both"]), int(os.environ.get("FAULTS", "9"))))
    chance.shuffle(faults)
    with feeding(cluster, source):
        for fault in faults:
            await_commit()
            time.sleep(chance.uniform(0, 0.2))
            if fault != "broker":
                chance.choice(list(running.values())).kill()
            if fault != "pipeline":
                victim = chance.randrange(3)
                cluster.kill(victim)
                await_commit()
                cluster.start(victim)
                for topic in (source, target, "__transaction_state", "__consumer_offsets"):
                    cluster.await_in_sync(topic)

    expected = [values(cluster.bootstrap, source, (index - 1) % PARTITIONS) for index in range(PARTITIONS)]

    def copied():
        supervise()
        found = [values(cluster.bootstrap, target, index) for index in range(PARTITIONS)]
        return found if all(want[-1] in got for want, got in zip(expected, found, strict=True)) else None

    eventually("the last records to be copied", copied, 3 * DEADLINE_S)
    eventually("no transaction to be open", lambda: oldest_open_s(cluster) == 0)
    assert copied() == expected
    print(f"{sum(map(len, expected))} records in {supervise()} transactions, by {len(runs)} processes")


def test_a_metric_shows_the_oldest_open_transaction(cluster):
    topic = cluster.create_topic()
    producer = Producer(cluster.config({"transactional.id": topic}))
    producer.init_transactions(DEADLINE_S)
    producer.list_topics(topic, timeout=DEADLINE_S)
    producer.begin_transaction()
    producer.produce(topic, b"open")
    assert producer.flush(DEADLINE_S) == 0
    eventually("the transaction to age", lambda: 0.3 < oldest_open_s(cluster) < DEADLINE_S)
    producer.abort_transaction(DEADLINE_S)
    eventually("no transaction to be open", lambda: oldest_open_s(cluster) == 0)


def test_the_example_counts_each_payment_once_across_crashes(start_cluster, spawn, tmp_path):
    python = CACHE / "streams/bin/python"
    assert python.exists(), "there is no Quix Streams in .cache: run tests/clients/fetch-clients"
    cluster = start_cluster()
    for name in ("payments", "balances"):
        cluster.create_topic(name=name)
    payments = [{"id": number, "cents": number % 17} for number in range(3 * ROUND)]
    accounts = [b"account-%d" % (number % 5) for number in range(len(payments))]

    def launch(state):
        return spawn("example", python, ROOT / "examples/exactly-once/balances.py", cluster.bootstrap, tmp_path / state)

    def pay(first):
        records = [Record(json.dumps(payments[n]).encode(), accounts[n]) for n in range(first, first + ROUND)]
        produce(cluster.bootstrap, "payments", records)

    def written():
        if not app.running:
            raise ChildProcessError(app.stderr[-2000:] + app.stdout[-2000:])
        found = consume(cluster.bootstrap, "balances")
        return [json.loads(message.value()) for message in found]

    app = launch("state")
    pay(0)
    eventually("the first balances", lambda: len(written()) == ROUND)
    pay(ROUND)
    app.kill()
    cluster.kill(cluster.leader("balances"))
    cluster.await_in_sync("payments")
    pay(2 * ROUND)
    # In another directory, its state comes from the committed part of its changelog.
    app = launch("other-state")
    eventually("the last balance", lambda: written()[-1]["payment"] == len(payments) - 1)

    balances, expected = dict.fromkeys(accounts, 0), []
    for account, payment in zip(accounts, payments, strict=True):
        balances[account] += payment["cents"]
        expected.append({"payment": payment["id"], "balance": balances[account]})
    assert written() == expected
