"""TLS and logins, through three stock clients."""

import json
import logging
import re
import socket
import ssl
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trustme
from cluster import result
from confluent_kafka import KafkaError, Producer
from confluent_kafka.admin import (
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialDeletion,
    UserScramCredentialUpsertion,
)
from kafka import KafkaProducer
from programs import CACHE, run, tool
from records import consume, numbered, produce, values
from secured import PASSWORD, SecuredCluster, Way, write_keystore
from waiting import DEADLINE_S, eventually

WAYS = [
    Way("ssl"),
    Way("mutual"),
    Way("sasl_ssl", "PLAIN"),
    Way("sasl_ssl", "SCRAM-SHA-256"),
    Way("sasl_ssl", "SCRAM-SHA-512"),
    Way("sasl_plaintext", "SCRAM-SHA-512"),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    secured = SecuredCluster(tmp_path_factory.mktemp("secured"))
    # As in the middle of the roll that turns encryption on.
    secured.brokers[2].settings["security.inter.broker.protocol"] = "PLAINTEXT"
    try:
        secured.start()
        yield secured
    finally:
        secured.close()


@pytest.fixture
def lone(tmp_path):
    secured = SecuredCluster(tmp_path, size=1)
    yield secured
    secured.close()


def through_librdkafka(cluster, way, topic):
    produce("", topic, [b"secret"], cluster.config_for(way))


def through_kafka_python(cluster, way, topic):
    options = {"security_protocol": way.protocol, "ssl_cafile": str(cluster.keystore / "ca.crt")}
    if way.mechanism:
        options |= {
            "sasl_mechanism": way.mechanism,
            "sasl_plain_username": way.user,
            "sasl_plain_password": way.password,
        }
    if way.certificate:
        options["ssl_certfile"] = str(way.certificate)
    producer = KafkaProducer(bootstrap_servers=cluster.addresses(way.listener), **options)
    producer.send(topic, b"secret").get(DEADLINE_S)
    producer.close()


def run_kafkajs(cluster, way, topic):
    options = {"brokers": cluster.addresses(way.listener)}
    if "SSL" in way.protocol:
        options["ssl"] = {"ca": (cluster.keystore / "ca.crt").read_text()}
    if way.certificate:
        options["ssl"] |= dict.fromkeys(("key", "cert"), way.certificate.read_text())
    if way.mechanism:
        options["sasl"] = {"mechanism": way.mechanism.lower(), "username": way.user, "password": way.password}
    script = Path(__file__).parent / "drivers/kafkajs/secure.js"
    modules = {"NODE_PATH": str(CACHE / "kafkajs/node_modules")}
    return run(tool("node"), script, topic, "secret", json.dumps(options), env=modules)


def through_kafkajs(cluster, way, topic):
    ran = run_kafkajs(cluster, way, topic)
    assert ran.returncode == 0, ran.stderr


def first_error(cluster, way):
    errors = []
    producer = Producer({**cluster.config_for(way), "error_cb": errors.append, "log_level": 0})
    producer.produce("nowhere", b"")
    eventually("the client to be turned away", lambda: producer.poll(0.1) or errors)
    producer.purge()
    return errors[0]


@pytest.mark.parametrize("way", WAYS, ids=lambda way: f"{way.listener}-{way.mechanism}")
def test_each_way_works_with_each_client(cluster, way):
    way = replace(way, certificate=cluster.certificate("app") if way.listener == "mutual" else None)
    topic = cluster.create_topic()
    for write in (through_librdkafka, through_kafka_python, through_kafkajs):
        write(cluster, way, topic)
    assert [message.value() for message in consume("", topic, config=cluster.config_for(way))] == [b"secret"] * 3


def test_large_and_small_records_cross_encrypted_connections_and_peers_intact(cluster):
    config = {**cluster.config_for(Way("ssl")), "message.max.bytes": 5_000_000}
    sent = [value for size in (10, 20_000, 900_000, 3_000_000) for value in numbered(3, size_bytes=size)]
    for replicas in ([0, 1, 2], [2, 0, 1]):
        topic = cluster.create_topic(replicas=[replicas], config={"min.insync.replicas": 3, "max.message.bytes": 2**23})
        produce("", topic, sent, config)
        assert [message.value() for message in consume("", topic, config=config)] == sent


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_wrong_password_and_an_unknown_user_get_one_answer(cluster, mechanism):
    wrong = f"Authentication failed with {mechanism}: the user name or the password is wrong"
    for way in (Way("sasl_ssl", mechanism, password="guessed"), Way("sasl_ssl", mechanism, user="nobody")):
        error = first_error(cluster, way)
        assert (error.code(), wrong in error.str()) == (KafkaError._AUTHENTICATION, True), error
    assert wrong in run_kafkajs(cluster, way, "nowhere").stderr


def test_an_expired_a_foreign_and_a_missing_certificate_are_refused(cluster):
    cases = {
        "CERTIFICATE_EXPIRED": cluster.certificate("app", not_after=datetime(2020, 1, 1, tzinfo=UTC)),
        "UNKNOWN_CA": cluster.certificate("app", authority=trustme.CA()),
        "CERTIFICATE_REQUIRED": None,
    }
    for alert, certificate in cases.items():
        with (
            connect(cluster, "mutual", cluster.authority, certificate) as connection,
            pytest.raises(ssl.SSLError, match=alert),
        ):
            connection.recv(1)


def connect(cluster, listener, authority, certificate=None):
    context = ssl.create_default_context()
    authority.configure_trust(context)
    if certificate:
        context.load_cert_chain(certificate)
    host, port = cluster.addresses(listener)[0].split(":")
    return context.wrap_socket(socket.create_connection((host, port), DEADLINE_S), server_hostname=host)


def test_a_client_renews_its_login_and_writes_on(lone, caplog):
    lone.brokers[0].settings["connections.max.reauth.ms"] = 2000
    lone.start()
    topic, outcomes = lone.create_topic(), []
    caplog.set_level(logging.DEBUG)
    tracing = {"debug": "broker", "log_level": 7, "logger": logging.getLogger("librdkafka")}
    producer = Producer({**lone.config_for(Way("sasl_plaintext", "SCRAM-SHA-256")), **tracing})

    def has_renewed():
        renewed = re.search(r"/0: Broker changed state UP -> REAUTH", caplog.text)
        producer.produce(topic, b"on and on", on_delivery=lambda error, _: outcomes.append(error))
        assert producer.flush(DEADLINE_S) == 0
        return renewed

    eventually("the client to log in again", has_renewed)
    assert set(outcomes) == {None}


def test_users_are_managed_through_the_admin_api(cluster):
    way, topic = Way("sasl_ssl", "SCRAM-SHA-256", "new,user=1", "its password"), cluster.create_topic()
    info = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 8192)
    result(cluster.admin.alter_user_scram_credentials([UserScramCredentialUpsertion(way.user, info, b"its password")]))
    (described,) = result(cluster.admin.describe_user_scram_credentials([way.user])).scram_credential_infos
    assert (described.mechanism, described.iterations) == (info.mechanism, 8192)
    through_librdkafka(cluster, way, topic)
    through_librdkafka(cluster, replace(way, mechanism="PLAIN"), topic)
    assert values(cluster.bootstrap, topic) == [b"secret"] * 2
    result(cluster.admin.alter_user_scram_credentials([UserScramCredentialDeletion(way.user, info.mechanism)]))
    assert first_error(cluster, way).code() == KafkaError._AUTHENTICATION


def test_no_password_reaches_a_log(cluster):
    through_librdkafka(cluster, Way("sasl_ssl", "PLAIN"), cluster.create_topic())
    first_error(cluster, Way("sasl_ssl", "PLAIN", password=f"{PASSWORD}!"))
    logs = "".join(run.stderr for run in cluster.runs)
    assert 'user \\"app\\"' in logs or 'user "app"' in logs
    assert "horse" not in logs


def test_a_renewed_certificate_and_ca_are_used_with_no_restart(lone):
    lone.start()
    old, new = lone.authority, trustme.CA()
    with connect(lone, "ssl", old) as established:
        (lone.keystore / "tls.key").write_text("half written")

        def has_complained():
            connect(lone, "ssl", old).close()
            return "keeping the old certificates" in lone.runs[0].stderr

        eventually("the broken key to be noticed", has_complained)
        write_keystore(lone.keystore, new)

        def is_renewed():
            try:
                connect(lone, "ssl", new).close()
            except ssl.SSLCertVerificationError:
                return False
            return True

        eventually("the new certificate to be served", is_renewed)
        # ApiVersions, version 0.
        established.sendall(bytes.fromhex("0000000a 0012 0000 00000007 ffff"))
        assert established.recv(8)[4:] == bytes.fromhex("00000007")
    topic = lone.create_topic()
    through_librdkafka(lone, Way("mutual", certificate=lone.certificate("app", new)), topic)
    with connect(lone, "mutual", new, lone.certificate("app", old)) as refused, pytest.raises(ssl.SSLError):
        refused.recv(1)


def test_one_file_as_windows_saves_it_serves_as_a_keystore(lone):
    joined = "".join(f"\ufeff{(lone.keystore / name).read_text()}" for name in ("tls.crt", "tls.key"))
    (lone.root / "joined.pem").write_text(joined, newline="\r\n")
    lone.brokers[0].settings["ssl.keystore.location"] = lone.root / "joined.pem"
    lone.start()
    connect(lone, "ssl", lone.authority).close()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("keystore/tls.key", trustme.CA().private_key_pem.bytes(), "cannot be used together"),
        ("keystore/tls.key", b"", "it has no private key in PEM"),
        ("keystore/ca.crt", b"<html>", "it has no certificate in PEM"),
        ("users", b"app=one\nhunter2\n", "line 2 is not name=password"),
    ],
    ids=["another key", "no key", "no CA", "a stray password"],
)
def test_a_bad_file_stops_the_start_and_is_named(lone, name, content, cause):
    (lone.root / name).write_bytes(content)
    broker = lone.brokers[0]
    broker.launch()
    broker.expected_up = False
    assert broker.process.wait() != 0
    assert cause in broker.process.stderr
    assert name.split("/")[0] in broker.process.stderr
    assert "hunter2" not in broker.process.stderr
