"""The command on clusters in trouble, and on the directories of stopped brokers."""

import shutil

from command import BAD_INPUT, DECLINED, NOT_FOUND, REFUSED, UNAVAILABLE, UNWELL, Taffrail, lines, next_line
from confluent_kafka import Producer
from records import numbered, produce, produce_singly, values
from storage import StoredPartition
from waiting import DEADLINE_S, eventually


def files_of(directory):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in directory.rglob("*")}


def test_status_names_what_is_wrong_and_a_follower_reads_on(start_cluster):
    cluster = start_cluster()
    taffrail = Taffrail("-b", cluster.bootstrap)
    cluster.create_topic(name="alone", replicas=[[2]])
    cluster.create_topic(name="pair", replicas=[[0, 2]], config={"min.insync.replicas": 2})
    cluster.create_topic(name="wide", replicas=[[2, 0, 1]])
    taffrail("produce", "wide", stdin=lines(numbered(5)))
    taffrail("consume", "wide", "--group=slow", "--count=2")
    status = eventually("health", lambda: taffrail.json("status"))
    assert [(g["group"], g["lag"]) for g in status["groups"]] == [("slow", 3)]
    assert [(b["address"], b["state"]) for b in status["brokers"]] == [(b.address, "up") for b in cluster.brokers]

    with taffrail.running("consume", "wide", "--follow", "--tail=1") as follower:
        next_line(follower.stdout)
        cluster.kill(2)
        taffrail("produce", "wide", stdin=b"after")
        assert next_line(follower.stdout) == b"after\n"
    partitions = taffrail.json("status", code=UNWELL)["partitions"]
    assert (partitions["offline"], partitions["under_min_isr"]) == (["alone-0"], ["pair-0"])
    assert partitions["under_replicated"][0] == "wide-0"
    text = taffrail("status", code=UNWELL).decode()
    assert "2 of 3 brokers up" in text and "! Broker 2 is down" in text and len(text.splitlines()) < 24
    for command in (["consume", "alone"], ["produce", "alone"]):
        assert "alone-0 has no leader" in taffrail.fails(UNAVAILABLE, *command, "--timeout=1s", stdin=b"x")
    with cluster.frozen(1):
        assert "silent" in Taffrail("-b", cluster.brokers[1].address).fails(UNAVAILABLE, "status", "--timeout=100ms")


def test_rebalance_spreads_drains_and_cancels(start_cluster):
    cluster = start_cluster(settings={"auto.leader.rebalance.enable": "false"})
    taffrail, topic, sent = Taffrail("-b", cluster.bootstrap), cluster.create_topic(replicas=[[0, 1]] * 6), numbered(50)
    for partition in range(6):
        taffrail("produce", topic, "-p", partition, stdin=lines(sent))

    def counts():
        partitions = cluster.partitions(topic)
        return [(sum(b in p.replicas for p in partitions), sum(b == p.leader for p in partitions)) for b in range(3)]

    assert taffrail.json("rebalance", "--dry-run")["copied_bytes"] > 4 * 50 * 20
    taffrail.fails(DECLINED, "rebalance")
    assert counts() == [(6, 6), (6, 0), (0, 0)]
    with taffrail.on_terminal("rebalance") as terminal:
        terminal.answer("[y/N]", "yes")
        assert terminal.finish() == 0
    assert b"Moving partitions [====================]" in terminal.seen
    assert counts() == [(4, 2)] * 3
    assert taffrail.json("rebalance")["moves"] == []
    assert topic in taffrail.fails(REFUSED, "rebalance", "--drain=0,1", "--yes")
    taffrail("rebalance", "--drain=2", "--yes")
    assert counts() == [(6, 3), (6, 3), (0, 0)]

    cluster.stop(2)
    taffrail("status")
    assert "broker 2 is not running" in taffrail.fails(REFUSED, "rebalance", "--yes")
    with taffrail.running("topic", "resize", topic, "--replication-factor=3") as resize:
        eventually("moves that cannot end", lambda: taffrail.json("status", code=UNWELL)["partitions"]["moving"] == 6)
        assert len(taffrail.json("rebalance", "--cancel", "--yes")["cancelled"]) == 6
        assert resize.wait(DEADLINE_S) == REFUSED
    cluster.restart(1)
    cluster.await_in_sync(topic)
    assert len(taffrail.json("elect", topic, "--dry-run")["partitions"]) == 3
    assert len(taffrail.json("elect")["partitions"]) == 3
    assert counts() == [(6, 3), (6, 3), (0, 0)]
    cluster.start(2)
    assert values(cluster.bootstrap, topic, 5) == sent


def test_an_unclean_election_says_what_it_will_lose(start_cluster):
    cluster, sent = start_cluster(size=4, settings={"offsets.topic.replication.factor": 4}), numbered(15)
    taffrail, topic = Taffrail("-b", cluster.brokers[2].address), cluster.create_topic(replicas=[[0, 1]])
    produce(cluster.bootstrap, topic, sent[:10])
    cluster.stop(1)
    produce(cluster.bootstrap, topic, sent[10:])
    taffrail("consume", topic, "--group=reader", "--count=14")
    cluster.stop(0)
    elect, store = ["elect", topic, "--unclean"], ["--store", cluster.brokers[0].store]
    assert "no replica" in taffrail.fails(UNAVAILABLE, *elect, "--yes")
    cluster.start(1)
    words = (
        f"{topic}-0: broker 1 would lead. Every record from offset 10 on would be lost. That is at least 4: a group "
        "has read up to offset 14. Nothing is lost if broker 0 returns instead."
    )
    eventually("the loss to be known", lambda: taffrail(*elect, *store, "--dry-run").decode().strip() == words)
    [loss] = taffrail.json(*elect, "--dry-run")["partitions"]
    assert (loss["holders"], loss["candidates"]) == ([0], {"1": len(StoredPartition(cluster, topic).content(1))})
    taffrail(*elect, code=DECLINED)
    assert cluster.leader(topic) == -1
    with taffrail.on_terminal(*elect, *store) as terminal:
        terminal.answer(f"{words}\r\nGive up", "y")
        assert terminal.finish() == 0
    assert values(cluster.bootstrap, topic) == sent[:10]


def test_an_unclean_election_warns_of_a_log_that_has_missed_a_leader(start_cluster):
    cluster = start_cluster()
    taffrail, topic = Taffrail("-b", cluster.brokers[2].address), cluster.create_topic(replicas=[[0, 1]])
    produce(cluster.bootstrap, topic, numbered(10))
    cluster.stop(0)
    produce(cluster.bootstrap, topic, numbered(5))
    cluster.stop(1)
    cluster.start(0)
    elect = ["elect", topic, "--unclean", "--store", cluster.brokers[0].store]
    eventually("the warning", lambda: taffrail.json(*elect, "--dry-run")["partitions"][0]["may_have_diverged"])
    with taffrail.on_terminal(*elect) as terminal:
        terminal.await_text("in place of this log's last ones")
        cluster.stop(0)
        terminal.answer("Give up", "y")
        assert terminal.finish() == REFUSED
    assert cluster.leader(topic) == -1


def test_a_lost_store_is_restored(start_cluster):
    cluster = start_cluster(size=2)
    taffrail, topic = Taffrail("-b", cluster.bootstrap), cluster.create_topic()
    produce(cluster.bootstrap, topic, numbered(5))
    cluster.stop()
    shutil.rmtree(store := cluster.brokers[0].store)
    restore, data = ["restore", "--store", store, "--data"], [broker.data for broker in cluster.brokers]
    taffrail.fails(DECLINED, *restore, *data)
    assert "broker 1 is absent" in taffrail.fails(REFUSED, *restore, data[0], "--yes")
    assert taffrail.json(*restore, *data, "--yes")["topics"] == 1
    cluster.start()
    assert values(cluster.bootstrap, topic) == numbered(5)


def test_a_stopped_brokers_directory_is_dumped_and_verified_and_not_touched(start_cluster, tmp_path):
    cluster, sent = start_cluster(size=1), numbered(30, size_bytes=200)
    taffrail, data = Taffrail("-b", cluster.bootstrap), cluster.brokers[0].data
    topic, mixed = cluster.create_topic(config={"segment.bytes": 2000}), cluster.create_topic()
    produce_singly(cluster.bootstrap, topic, sent)
    producer = Producer(cluster.config({"transactional.id": "txn"}))
    producer.init_transactions(DEADLINE_S)
    for value, end in [(b"aborted", producer.abort_transaction), (b"kept", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce(mixed, value)
        assert producer.flush(DEADLINE_S) == 0
        end(DEADLINE_S)
    eventually("the marker", lambda: taffrail("consume", mixed))
    stored, consumed = StoredPartition(cluster, topic), taffrail.json_lines("consume", topic)
    assert "a broker is running" in taffrail.fails(REFUSED, "verify", data)
    assert "not a broker's data directory" in taffrail.fails(BAD_INPUT, "verify", tmp_path)

    for end, is_clean in [(cluster.kill, False), (cluster.stop, True)]:
        end()
        before = files_of(data)
        assert taffrail.json("verify", data)["clean_shutdown"] == is_clean
        assert taffrail.json_lines("dump", data, "-t", topic) == consumed
        assert taffrail("dump", data, "-t", topic, "--from=27", "--count=2") == lines(sent[27:29])
        assert taffrail("dump", data, "-t", mixed) == b"kept\n"
        kinds = [batch["kind"] for batch in taffrail.json_lines("dump", data, "-t", mixed, "--batches")]
        assert kinds == ["aborted", "abort-marker", "transactional", "commit-marker"]
        assert {log["topic"]: log["end_offset"] for log in taffrail.json("dump", data)["logs"]}[topic] == 30
        assert topic in taffrail.json("dump", data, "--metadata")["topic_ids"]
        taffrail.fails(NOT_FOUND, "dump", data, "-t", topic, "-p1")
        assert files_of(data) == before

        first = stored.segments(0)[0]
        whole = first.read_bytes()
        first.write_bytes(whole.replace(b"3 ...", b"3 ..!"))
        [damage] = taffrail.json("verify", data, code=UNWELL)["damaged"]
        assert (damage["topic"], damage["offset"], damage["file"]) == (topic, 3, str(first))
        assert taffrail("dump", first, code=UNWELL) == lines(sent[:3])
        first.write_bytes(whole)
        if not is_clean:
            cluster.start()
