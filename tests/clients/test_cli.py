"""The command on a healthy cluster. Stock clients check what it writes, and write what it reads."""

import json
import subprocess
import time

import pytest
from admin import describe_configs
from cluster import unique
from command import BAD_INPUT, DECLINED, NOT_FOUND, REFUSED, UNAVAILABLE, Taffrail, lines, next_line
from confluent_kafka import Producer
from kafka.partitioner.default import murmur2
from members import Group
from programs import Port
from records import Record, consume, numbered, produce, values, watermarks
from storage import CODECS, StoredPartition
from waiting import DEADLINE_S, eventually

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b\u202e"


@pytest.fixture
def taffrail(cluster):
    return Taffrail("-b", cluster.bootstrap)


def test_a_topic_is_created_changed_trimmed_and_deleted(cluster, taffrail):
    topic = unique("topic")
    create = ["topic", "create", topic, "--partitions=2", "--replication-factor=2", "--set", "retention.bytes=9999999"]
    assert taffrail.json(*create) == {"topic": topic, "partitions": 2, "replication_factor": 2, "created": True}
    assert "already exists" in taffrail.fails(REFUSED, *create)
    assert not taffrail.json(*create, "--if-absent")["created"]
    taffrail("topic", "resize", topic, "--partitions=3", "--replication-factor=3", "--yes")
    assert [len(partition.replicas) for partition in cluster.partitions(topic)] == [3, 3, 3]
    produce(cluster.bootstrap, topic, numbered(10))

    taffrail("config", "set", "--topic", topic, "segment.ms=60000")
    taffrail.fails(DECLINED, "config", "set", "--topic", topic, "retention.ms=1")
    assert "segment.ms" in taffrail.fails(REFUSED, "config", "set", "--topic", topic, "segment.ms=soon")
    taffrail("config", "unset", "--topic", topic, "retention.bytes", "--yes")
    eventually("the configs", lambda: describe_configs(cluster, topic)["retention.bytes"].value == "-1")
    assert [(c["name"], c["value"]) for c in taffrail.json("config", "get", "-t", topic)] == [("segment.ms", "60000")]
    [declared] = taffrail.json("config", "get", "--all-brokers", "offsets.topic.num.partitions")
    assert (declared["value"], declared["source"]) == ("6", "declared")
    assert taffrail.json("config", "get", "--broker=2", "num.partitions")[0]["source"] == "default"

    trim = ["topic", "trim", topic, "--before=4", "-p0"]
    assert taffrail.json(*trim, "--dry-run")["partitions"] == [{"partition": 0, "from": 0, "to": 4}]
    assert watermarks(cluster.bootstrap, topic) == (0, 10)
    taffrail(*trim, "--yes")
    first = taffrail.json("topic", "describe", topic)["partitions"][0]
    assert (first["start_offset"], first["end_offset"]) == watermarks(cluster.bootstrap, topic) == (4, 10)
    [listed] = [row for row in taffrail.json("topic", "list") if row["topic"] == topic]
    assert listed["size_bytes"] == len(StoredPartition(cluster, topic).content(first["leader"]))

    assert "with 6 records?" in taffrail.fails(DECLINED, "topic", "delete", topic)
    for answer, code in [("", DECLINED), ("n", DECLINED), ("y", 0)]:
        assert topic in cluster.views()[0].topics
        with taffrail.on_terminal("topic", "delete", topic) as terminal:
            terminal.answer("[y/N]", answer)
            assert terminal.finish() == code
    assert topic not in cluster.views()[0].topics


def test_bad_input_gets_one_line_and_its_exit_code(cluster, taffrail, tmp_path):
    topic, absent, closed = cluster.create_topic(), unique("absent"), Port()
    for command in (["consume"], ["produce"], ["topic", "describe"], ["topic", "delete"], ["group", "describe"]):
        assert absent in taffrail.fails(NOT_FOUND, *command, absent)
    assert absent not in cluster.views()[0].topics
    assert "no partition 7" in taffrail.fails(NOT_FOUND, "produce", topic, "-p7")
    assert r"\u{1b}" in taffrail.fails(BAD_INPUT, "consume", HOSTILE)
    assert "nothing.txt" in taffrail.fails(BAD_INPUT, "produce", topic, tmp_path / "nothing.txt")
    assert "UTF-16" in taffrail.fails(BAD_INPUT, "produce", topic, stdin="a\n".encode("utf-16"))
    assert "--cluster" in taffrail.fails(BAD_INPUT, "restart")
    assert "kubeconfig" in Taffrail(env={"KUBECONFIG": str(tmp_path / "none")}).fails(BAD_INPUT, "status", "-c", "demo")
    assert f"{closed.address}: Connection refused" in Taffrail("-b", closed.address).fails(UNAVAILABLE, "status")
    assert "not Kafka's" in Taffrail("-b", cluster.brokers[0].metrics_port.address).fails(REFUSED, "status")
    Taffrail(env={"TAFFRAIL_BOOTSTRAP": f"{closed.address},{cluster.bootstrap}"})("topic", "describe", topic)
    closed.release()

    as_json = ["produce", topic, "--input=json"]
    for bad in [b"{", b"[]", b'{"id": 1}', b'{"key": "k"}', b'{"value": 1}', b'{"value": "", "partition": 1}']:
        assert "line 3: " in taffrail.fails(BAD_INPUT, *as_json, stdin=b'{"value": "good"}\n\n' + bad)
    assert "line 2: " in taffrail.fails(BAD_INPUT, "produce", topic, "-K:", stdin=b"k:good\nno key\nk:late\n")
    assert values(cluster.bootstrap, topic) == [b"good"] * 7


def test_a_line_that_the_broker_refuses_is_named_and_those_before_it_are_stored(cluster, taffrail):
    topic, sent = cluster.create_topic(config={"max.message.bytes": 1000}), numbered(100)
    error = taffrail.fails(BAD_INPUT, "produce", topic, stdin=lines([*sent, b"x" * 1000, b"late"]))
    assert "line 101: " in error and "MESSAGE_TOO_LARGE" in error
    assert values(cluster.bootstrap, topic) == sent


def test_lines_keys_and_headers_arrive_as_a_stock_producer_would_send_them(cluster, taffrail, tmp_path):
    topic, keys = cluster.create_topic(5), [("ké" * length)[:length].encode() for length in range(30)]
    (tmp_path / "in").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(key + b"\ta\tb" for key in keys))
    assert taffrail("produce", topic, tmp_path / "in", r"-K\t", "-Hfrom=a=b", "--receipts").split()[-1] == b"30"
    read = [message for partition in range(5) for message in consume(cluster.bootstrap, topic, partition)]
    assert {m.key(): m.partition() for m in read} == {key: (murmur2(key) & 0x7FFFFFFF) % 5 for key in keys}
    assert all((m.value(), m.headers()) == (b"a\tb", [("from", b"a=b")]) for m in read)
    assert sorted(taffrail("consume", topic, "-K", "=").splitlines()) == sorted(key + b"=a\tb" for key in keys)


def test_every_codec_and_framing_goes_both_ways(cluster, taffrail):
    topic, binary = cluster.create_topic(), b"\xef\xbb\xbf\xff\r\n"
    for codec in CODECS:
        taffrail("produce", topic, "-z", codec, stdin=codec.encode() * 99)
        produce(cluster.bootstrap, topic, [codec.encode() * 99], {"compression.type": codec})
    assert [batch.codec for batch in StoredPartition(cluster, topic).await_identical()[::2]] == CODECS
    taffrail("produce", topic, "--input=whole", stdin=binary + b"\0")
    taffrail("produce", topic, "--input=nul", stdin=binary + b"\0\0" + binary)
    expected = [codec.encode() * 99 for codec in CODECS for _ in "ab"] + [binary + b"\0", binary, b"", binary]
    assert values(cluster.bootstrap, topic) == expected
    assert taffrail("consume", topic, "--nul") == b"".join(value + b"\0" for value in expected)


def test_a_pipe_of_json_copies_a_topic_exactly(cluster, taffrail):
    source, copy = cluster.create_topic(2), cluster.create_topic(2)
    producer = Producer(cluster.config())
    producer.list_topics(source, timeout=DEADLINE_S)
    for value, key in [(b"\xff\x00", b"\xfe"), (None, b"gone"), (b"", None), (HOSTILE.encode(), b"")]:
        producer.produce(source, value, key, 1, timestamp=1234, headers=[("h", b"\xff"), ("h", None)])
    assert producer.flush(DEADLINE_S) == 0
    taffrail("produce", source, "-p0", stdin=lines(numbered(3000, size_bytes=1000)))
    assert taffrail.json("produce", copy, "-ijson", stdin=taffrail("consume", source, "-ojson"))["sent"] == 3004

    def contents(topic, partition):
        return [(m.key(), m.value(), m.headers(), m.timestamp()) for m in consume(cluster.bootstrap, topic, partition)]

    assert all(contents(source, partition) == contents(copy, partition) for partition in (0, 1))
    assert values(cluster.bootstrap, copy) == numbered(3000, size_bytes=1000)
    with taffrail.running("consume", copy) as process:
        next_line(process.stdout)
        process.stdout.close()
        assert (process.wait(DEADLINE_S), process.stderr.read()) == (0, b"")


def test_consume_starts_and_stops_where_it_is_told(cluster, taffrail):
    topic, group, sent = cluster.create_topic(), unique("group"), numbered(10)
    produce(cluster.bootstrap, topic, [Record(value, timestamp_ms=1000 * (n + 1)) for n, value in enumerate(sent)])
    for flags, expected in [
        (["--from=3", "--until=6"], sent[3:6]),
        (["--from=1970-01-01T00:00:07.5Z"], sent[7:]),
        (["--tail=2"], sent[8:]),
        (["--from=1h"], []),
        (["--until=1h", "--count=1"], sent[:1]),
        (["--group", group, "--count=4"], sent[:4]),
        (["--group", group], sent[4:]),
        (["--group", group], []),
    ]:
        assert taffrail("consume", topic, *flags) == lines(expected), flags
    with taffrail.running("consume", topic, "--follow", "--tail=1", "--details") as process:
        assert next_line(process.stdout) == b"0@9 1970-01-01T00:00:10.000Z key=null value=" + sent[9] + b"\n"
        produce(cluster.bootstrap, topic, [b"new"])
        assert next_line(process.stdout).endswith(b"value=new\n")


def test_consume_leaves_out_aborted_and_open_transactions(cluster, taffrail):
    topic, producer = cluster.create_topic(), Producer(cluster.config({"transactional.id": unique("txn")}))
    producer.list_topics(topic, timeout=DEADLINE_S)
    producer.init_transactions(DEADLINE_S)
    for value, end in [
        (b"aborted", producer.abort_transaction),
        (b"kept", producer.commit_transaction),
        (b"open", None),
    ]:
        producer.begin_transaction()
        producer.produce(topic, value)
        assert producer.flush(DEADLINE_S) == 0
        if end:
            end(DEADLINE_S)
    assert taffrail("consume", topic) == b"kept\n"
    assert taffrail("consume", topic, "--uncommitted") == b"aborted\nkept\nopen\n"
    producer.abort_transaction(DEADLINE_S)


def test_a_terminal_gets_no_control_character_of_a_user(cluster, taffrail):
    topic, group, hostile = cluster.create_topic(), unique(HOSTILE), HOSTILE.encode()
    taffrail("produce", topic, "--key", HOSTILE, "-H", f"{HOSTILE}={HOSTILE}", stdin=hostile + b"\xff\n" + hostile)
    assert taffrail("consume", topic, "--group", group) == hostile + b"\xff\n" + hostile + b"\n"
    for command in [
        ["consume", topic, "-K", " "],
        ["consume", topic, "--details"],
        ["group", "list"],
        ["group", "describe", group],
        ["group", "delete", group, "--yes"],
    ]:
        with taffrail.on_terminal(*command) as terminal:
            assert terminal.finish() == 0
        assert r"]0;title" in (seen := terminal.seen.decode()) and not set(seen) & set("\x1b\x07\x9b\u202e"), seen
    with taffrail.on_terminal("consume", topic, "--tail=1", "-ojson") as terminal:
        assert terminal.finish() == 0
    assert terminal.seen.isascii() and json.loads(terminal.seen)["value"] == HOSTILE


@pytest.mark.parametrize("protocol", ["eager", "consumer"])
def test_a_group_shows_its_lag_and_is_rewound_once_it_has_stopped(cluster, taffrail, protocol):
    topic, sent, hour_ago_ms = cluster.create_topic(), numbered(10), int(time.time() - 3600) * 1000
    produce(cluster.bootstrap, topic, [Record(v, timestamp_ms=hour_ago_ms + 300_000 * n) for n, v in enumerate(sent)])
    with Group(cluster) as group:
        rewind = ["group", "rewind", group.id]
        member = group.join(protocol, topic, config={"client.id": "reader"})
        group.wait("a commit of everything", lambda: len(group.read) == 10 and group.offsets() == {0: 10})
        described = taffrail.json("group", "describe", group.id)
        assert (described["lag"], [m["client_id"] for m in described["members"]]) == (0, ["reader"])
        assert described["partitions"][0]["member"] == group.describe().members[0].member_id
        assert "has 1 member" in taffrail.fails(REFUSED, *rewind, "--to=start", "--yes")
        group.leave(member)

        assert taffrail.json(*rewind, "--to=3", "--dry-run")["partitions"][0]["to"] == 3
        taffrail(*rewind, "--to=3", code=DECLINED)
        assert group.offsets() == {0: 10}
        for flag, offset in [("--by=99", 0), ("--to=99", 10), ("--by=2", 8), ("--to=42m", 4)]:
            taffrail(*rewind, flag, "--yes")
            assert group.offsets() == {0: offset}
        [row] = [row for row in taffrail.json("group", "list") if row["group"] == group.id]
        assert row["lag"] == 6 and 2400 <= row["lag_seconds"] <= time.time() - hour_ago_ms / 1000 - 1200
        member = group.join(protocol, topic)
        group.wait("the records to come again", lambda: group.read == sent + sent[4:])
        group.leave(member)
        taffrail("group", "delete", group.id, "--yes")
        assert group.offsets() == {}


def test_top_shows_the_rate_of_a_topic_and_fits_the_terminal(cluster, taffrail):
    topic = cluster.create_topic()
    with taffrail.running("top", "--interval=200ms", "-ojson") as process:

        def row():
            return next(row for row in json.loads(next_line(process.stdout))["topics"] if row["topic"] == topic)

        assert row()["records_per_second"] is None
        taffrail("produce", topic, stdin=lines(numbered(100)))
        eventually("a rate", lambda: row()["records_per_second"])
        eventually("silence again", lambda: row()["records_per_second"] == 0)
    with taffrail.on_terminal("top", "--interval=1ms", "--count=2") as terminal:
        assert terminal.finish() == 0
    _, *frames = terminal.seen.decode().split("\x1b[H\x1b[J")
    assert len(frames) == 2 and all("RECORDS/S" in frame and len(frame.splitlines()) < 24 for frame in frames)


def test_bash_completes_commands_and_flags(taffrail):
    script = taffrail("completions", "bash").decode()
    for words, expected in [("taffrail gr", "group"), ("taffrail group rewind --dry", "--dry-run")]:
        *before, last = words.split()
        ask = (
            f'COMP_WORDS=({words}); COMP_CWORD={len(before)}; _taffrail taffrail {last} {before[-1]}; echo "$COMPREPLY"'
        )
        assert subprocess.check_output(["bash"], input=f"{script}\n{ask}", text=True).strip() == expected
