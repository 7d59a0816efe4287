"""`taffrail produce --spool`, with the cluster away and the command killed."""

import json
import random
import shutil
from pathlib import Path

from command import BAD_INPUT, REFUSED, SPOOLED, UNWELL, Taffrail, lines, next_line
from programs import Port
from records import numbered, values
from storage import StoredPartition
from waiting import DEADLINE_S, eventually


def await_receipt(process, line):
    while int(next_line(process.stdout)) < line:
        pass


def test_records_wait_out_an_outage_and_a_kill_within_the_bound(start_cluster, tmp_path):
    cluster, spool, sent = start_cluster(size=1), tmp_path / "spool", numbered(500, size_bytes=200)
    taffrail, topic = Taffrail("-b", cluster.bootstrap), cluster.create_topic()
    send = ["produce", topic, "--spool", spool, "--spool-size=64KiB", "--receipts"]
    cluster.stop()
    with taffrail.running(*send) as process:
        process.stdin.write(lines(sent[:100]))
        await_receipt(process, 100)
        assert "another process" in taffrail.fails(REFUSED, *send)
    assert "110 records left in the spool" in taffrail.fails(
        SPOOLED, *send, "--timeout=1ms", stdin=lines(sent[100:110])
    )
    assert taffrail("dump", spool) == lines(sent[:110])
    assert f"for the topic {topic}" in taffrail.fails(BAD_INPUT, "produce", "other", "--spool", spool)

    with taffrail.running(*send) as process:
        process.stdin.write(lines(sent[110:350]))
        while b"the spool is full" not in next_line(process.stderr):
            pass
        assert 50_000 < sum(segment.stat().st_size for segment in spool.glob("*.spool")) <= 64 << 10
        cluster.start()
        process.stdin.write(lines(sent[350:]))
        process.stdin.close()
        assert process.wait(DEADLINE_S) == 0
    assert values(cluster.bootstrap, topic) == sent
    assert sorted(path.name for path in spool.iterdir()) == ["reserve", "state.json"]


def test_a_batch_that_was_stored_but_not_acknowledged_at_the_kill_is_not_doubled(start_cluster, tmp_path):
    cluster, spool, sent = start_cluster(size=2), tmp_path / "spool", numbered(20)
    topic = cluster.create_topic(replicas=[[0, 1]], config={"min.insync.replicas": 2})
    taffrail, stored = Taffrail("-b", cluster.brokers[0].address), StoredPartition(cluster, topic)
    send = ["produce", topic, "--spool", spool]
    with cluster.frozen(1), taffrail.running(*send) as process:
        process.stdin.write(lines(sent[:10]))
        eventually("the leader to store the batch", lambda: stored.batches(0))
        process.kill()
    assert json.loads((spool / "state.json").read_text())["sending"]
    shutil.copytree(spool, tmp_path / "copy")
    taffrail(*send, stdin=lines(sent[10:15]))
    # Under the first run's sequence numbers, these would pass for a repeat of the five above.
    taffrail("produce", topic, "--spool", tmp_path / "copy", stdin=lines(sent[15:]))
    assert values(cluster.bootstrap, topic) == sent


def test_kills_at_any_moment_and_a_failover_lose_double_and_reorder_nothing(start_cluster, tmp_path):
    cluster, spool, rng = start_cluster(), tmp_path / "spool", random.Random(1)
    # Small batches make a chunk take many rounds, so that kills land inside it.
    topic = cluster.create_topic(3, config={"max.message.bytes": 4000})
    taffrail, sent = Taffrail("-b", cluster.bootstrap), []
    send = ["produce", topic, "--spool", spool, "-K:", "--receipts"]
    for kill in range(12):
        with taffrail.running(*send) as process:
            given = 0
            for _ in range(rng.randrange(1, 12)):
                piece = numbered(rng.randrange(1, 100), len(sent), size_bytes=100)
                process.stdin.write(lines(b"%d:%s" % (rng.randrange(20), value) for value in piece))
                sent, given = sent + piece, given + len(piece)
                await_receipt(process, given)
            if kill == 6:
                cluster.kill(cluster.leader(topic))
    taffrail(*send)
    read = [[int(value.split()[0]) for value in values(cluster.bootstrap, topic, p)] for p in range(3)]
    assert all(numbers == sorted(numbers) for numbers in read)
    assert sorted(number for numbers in read for number in numbers) == list(range(len(sent)))


def test_a_record_that_the_topic_never_takes_is_set_aside(cluster, tmp_path):
    taffrail, spool, large = Taffrail("-b", cluster.bootstrap), tmp_path / "spool", b"x" * 2000
    assert "there is no topic" in taffrail.fails(SPOOLED, "produce", "spooled", "--spool", spool, stdin=b"early")
    topic = cluster.create_topic(name="spooled", config={"max.message.bytes": 1000})
    summary = taffrail.json("produce", topic, "--spool", spool, stdin=lines([b"a", large, b"b"]), code=BAD_INPUT)
    assert summary == {"topic": topic, "sent": 3, "waiting": 0, "rejected": 1}
    assert values(cluster.bootstrap, topic) == [b"early", b"a", b"b"]
    roomy = cluster.create_topic()
    taffrail("produce", roomy, spool / "rejected.jsonl", "--input=json")
    assert values(cluster.bootstrap, roomy) == [large]


def test_a_stored_record_that_is_refused_when_sent_again_does_not_take_the_next_with_it(start_cluster, tmp_path):
    cluster, spool, large = start_cluster(size=2), tmp_path / "spool", b"x" * 2000
    topic = cluster.create_topic(replicas=[[0, 1]], config={"min.insync.replicas": 2})
    taffrail, stored = Taffrail("-b", cluster.brokers[0].address), StoredPartition(cluster, topic)
    with cluster.frozen(1), taffrail.running("produce", topic, "--spool", spool) as process:
        process.stdin.write(lines([large]))
        eventually("the leader to store the batch", lambda: stored.batches(0))
        process.kill()
    taffrail("config", "set", "--topic", topic, "max.message.bytes=1000")
    offline = Taffrail("-b", (closed := Port()).address, "--timeout=1ms")
    offline.fails(SPOOLED, "produce", topic, "--spool", spool, stdin=b"next")
    closed.release()
    # One chunk, as if the next record had been waiting behind a batch that was halved.
    state = json.loads((spool / "state.json").read_text())
    state["sending"]["end"] = sum(segment.stat().st_size for segment in spool.glob("*.spool"))
    (spool / "state.json").write_text(json.dumps(state))
    taffrail("produce", topic, "--spool", spool, code=BAD_INPUT)
    assert values(cluster.bootstrap, topic) == [large, b"next"]


def test_a_spool_that_has_filled_its_disk_is_still_sent(cluster, spawn, tmp_path):
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted && exec sleep infinity'
    (mount_point := tmp_path / "small").mkdir()
    holder = spawn("tmpfs", "unshare", "--map-root-user", "--mount", "sh", "-c", script, mount_point)
    holder.await_line("mounted")
    volume, topic, sent = Path(f"/proc/{holder.pid}/root{mount_point}"), cluster.create_topic(), numbered(100)
    send, closed = ["produce", topic, "--spool", volume / "spool"], Port()
    Taffrail("-b", closed.address, "--timeout=1ms").fails(SPOOLED, *send, stdin=lines(sent))
    closed.release()
    (volume / "filler").write_bytes(bytes(shutil.disk_usage(volume).free))
    Taffrail("-b", cluster.bootstrap)(*send)
    assert values(cluster.bootstrap, topic) == sent


def test_input_that_is_left_unread_is_a_failure_even_if_nobody_reads_the_receipts(cluster, tmp_path):
    taffrail, topic = Taffrail("-b", cluster.bootstrap), cluster.create_topic()
    for spooled in [], ["--spool", tmp_path / "spool"]:
        with taffrail.running("produce", topic, "--receipts", "-ojson", *spooled) as process:
            process.stdout.close()
            process.stdin.write(b"first\n")
            assert process.wait(DEADLINE_S) == REFUSED


def test_a_damaged_spool_and_a_foreign_directory_are_left_alone(tmp_path):
    closed, spool = Port(), tmp_path / "spool"
    taffrail = Taffrail("-b", closed.address, "--timeout=1ms")
    for value in (b"first", b"second"):
        taffrail.fails(SPOOLED, "produce", "t", "--spool", spool, stdin=value)
    [segment] = spool.glob("*.spool")
    segment.write_bytes(damaged := segment.read_bytes().replace(b"first", b"firsT"))
    assert segment.name in taffrail.fails(UNWELL, "produce", "t", "--spool", spool)
    assert segment.read_bytes() == damaged
    assert "not a spool" in taffrail.fails(BAD_INPUT, "produce", "t", "--spool", tmp_path)
    closed.release()
