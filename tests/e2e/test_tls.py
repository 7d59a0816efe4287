"""Listeners with TLS: the operator's CA, supplied Secrets, client certificates, and their renewal."""

import os
import socket
import ssl
import uuid
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from kafka import KafkaProducer
from kube import DEADLINE_S, Cluster, eventually
from topics import Topic
from users import (
    DELIVERED,
    NO_RIGHT,
    WRONG_PASSWORD,
    User,
    Writer,
    all_that_is_said,
    allow,
    await_outcome,
    read_secret,
    write_secret,
)

CHART_VALUES = ("logLevel=trace",)
SERVERS, CLIENTS = trustme.CA(), trustme.CA()
OWN, SUPPLIED, MUTUAL = 9093, 9094, 9095
LISTENERS = [
    {"name": "own", "port": OWN, "type": "NodePort", "tls": {}, "authentication": {"type": "SCRAM-SHA-512"}},
    {"name": "supplied", "port": SUPPLIED, "tls": {"secretRef": {"name": "cert"}}, "authentication": {"type": "PLAIN"}},
    {
        "name": "mutual",
        "port": MUTUAL,
        "tls": {},
        "authentication": {"type": "TLS", "clientCASecretRef": {"name": "clients"}},
    },
]
SPEC = {"replicas": 2, "listeners": LISTENERS, "authorization": {"type": "ACL"}, "monitoring": {"detail": "Topic"}}


def supply(namespace, name):
    """As cert-manager would, with its default kind of key. Returns the certificate."""
    issued = SERVERS.issue_cert(f"*.{namespace.name}.svc", key_type=trustme.KeyType.RSA)
    files = {"tls.key": issued.private_key_pem, "tls.crt": issued.cert_chain_pems[0], "ca.crt": SERVERS.cert_pem}
    write_secret(namespace, name, {key: blob.bytes().decode() for key, blob in files.items()})
    return x509.load_pem_x509_certificate(issued.cert_chain_pems[0].bytes())


@pytest.fixture(scope="module")
def safe(namespace, traffic):
    cluster = Cluster(namespace, "safe")
    supply(namespace, "cert")
    write_secret(namespace, "clients", {"ca.crt": CLIENTS.cert_pem.bytes().decode()})
    cluster.apply(**SPEC)
    Topic(cluster, "orders").apply(partitions=2)
    User(cluster, "app").apply(acls=[allow("orders", "Write")])
    cluster.await_ready()
    Topic(cluster, "orders").await_ready()
    traffic.bootstrap(cluster)
    return cluster


def listener_status(cluster, name):
    return next(each for each in cluster.status()["listeners"] if each["name"] == name)


def trusted(cluster, listener):
    return read_secret(cluster.namespace, listener_status(cluster, listener)["caSecretRef"]["name"])["ca.crt"]


def client(cluster, listener, mechanism=None):
    """From nothing but what status says."""
    config = {
        "bootstrap.servers": listener_status(cluster, listener)["bootstrapServers"],
        "security.protocol": "SASL_SSL" if mechanism else "SSL",
        "ssl.ca.pem": trusted(cluster, listener),
    }
    return config | (User(cluster, "app").login(mechanism) if mechanism else {})


def served(cluster, port, authorities, names=None):
    """Each broker's certificate, after OpenSSL's strictest checks."""
    context = ssl.create_default_context(cadata=authorities)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    hosts = [f"safe-broker-{broker}.{cluster.namespace.name}.svc" for broker in range(2)]

    def fetch(host, name):
        with (
            socket.create_connection((host, port), 5) as plain,
            context.wrap_socket(plain, server_hostname=name) as tls,
        ):
            return x509.load_der_x509_certificate(tls.getpeercert(binary_form=True))

    def probe():
        try:
            return list(map(fetch, hosts, names or hosts))
        except OSError as error:
            return print(error)

    return eventually("handshakes with both brokers", probe)


def poke(cluster):
    """Has the Secrets read at once."""
    cluster.namespace.kubectl("annotate", "taffc", cluster.name, "--overwrite", f"example.com/poke={uuid.uuid4()}")


def test_the_own_ca_covers_the_nodes_addresses(safe):
    assert read_secret(safe.namespace, "safe-listener-ca").keys() == {"ca.crt"}
    nodes = [address.rpartition(":")[0] for address in listener_status(safe, "own")["bootstrapServers"].split(",")]
    served(safe, OWN, trusted(safe, "own"), (nodes * 2)[:2])
    # Elsewhere the nodes may be out of reach.
    if "E2E_SANDBOX" in os.environ:
        config = client(safe, "own", "SCRAM-SHA-512")
        await_outcome(config, "orders", DELIVERED)
        await_outcome(config | {"sasl.password": "wrong"}, "orders", WRONG_PASSWORD)
        await_outcome(config | {"ssl.ca.pem": trusted(safe, "supplied")}, "orders", "certificate verify failed")


def test_a_login_over_a_supplied_certificate(safe):
    assert listener_status(safe, "supplied")["caSecretRef"] == {"name": "cert"}
    config = client(safe, "supplied", "PLAIN")
    await_outcome(config, "orders", DELIVERED)
    await_outcome(config, "payroll", NO_RIGHT)
    await_outcome(config | {"sasl.password": "wrong"}, "orders", WRONG_PASSWORD)

    producer = KafkaProducer(
        bootstrap_servers=config["bootstrap.servers"],
        security_protocol="SASL_SSL",
        ssl_context=ssl.create_default_context(cadata=config["ssl.ca.pem"]),
        sasl_mechanism="PLAIN",
        sasl_plain_username="app",
        sasl_plain_password=config["sasl.password"],
    )
    try:
        assert producer.send("orders", b"record").get(DEADLINE_S).offset >= 0
    finally:
        producer.close()


def with_certificate(cluster, authority=CLIENTS):
    issued = authority.issue_cert(
        "client.example", common_name="till", organization_name="shop", organization_unit_name="a"
    )
    pems = {"ssl.key.pem": issued.private_key_pem, "ssl.certificate.pem": issued.cert_chain_pems[0]}
    return client(cluster, "mutual") | {key: blob.bytes().decode() for key, blob in pems.items()}


def test_a_client_certificate_has_the_rights_of_its_subject(safe):
    config, user = with_certificate(safe), User(safe, "till")
    await_outcome(config, "orders", NO_RIGHT)
    subject = x509.load_pem_x509_certificate(config["ssl.certificate.pem"].encode()).subject.rfc4514_string()
    user.apply(userName=subject, authentication={"type": "TLS"}, acls=[allow("orders", "Write")])
    assert "secretRef" not in user.await_ready()
    await_outcome(config, "orders", DELIVERED)
    await_outcome(with_certificate(safe, SERVERS), "orders", "alert")
    await_outcome(client(safe, "mutual"), "orders", "alert")
    user.delete()
    await_outcome(config, "orders", NO_RIGHT)


def test_a_renewed_certificate_is_served_with_no_restart(safe):
    lives, writer = safe.lives(), Writer(client(safe, "supplied", "PLAIN"))
    assert writer.attempt("orders") == DELIVERED
    renewed = supply(safe.namespace, "cert")
    poke(safe)
    eventually("the new certificate", lambda: served(safe, SUPPLIED, trusted(safe, "supplied")) == [renewed] * 2)
    assert writer.attempt("orders") == DELIVERED
    assert safe.lives() == lives


def age_oldest_ca(cluster, days_left):
    """The same key and name, with an earlier end."""
    pem = read_secret(cluster.namespace, "safe-listener-ca-key")["0.pem"]
    key, old = serialization.load_pem_private_key(pem.encode(), None), x509.load_pem_x509_certificate(pem.encode())
    end = datetime.now(UTC) + timedelta(days=days_left)
    aged = x509.CertificateBuilder(old.issuer, old.subject, key.public_key(), 1, old.not_valid_before_utc, end)
    for extension in old.extensions:
        aged = aged.add_extension(extension.value, extension.critical)
    certificate = aged.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
    write_secret(
        cluster.namespace, "safe-listener-ca-key", {"0.pem": pem.partition("-----BEGIN CERT")[0] + certificate}
    )
    poke(cluster)


def test_the_ca_is_renewed_with_an_overlap_and_no_restart(safe):
    lives, only_first = safe.lives(), trusted(safe, "own")
    before = served(safe, OWN, only_first)
    age_oldest_ca(safe, 300)
    both = eventually("a successor", lambda: (pem := trusted(safe, "own")).count("BEGIN CERT") == 2 and pem)
    assert served(safe, OWN, only_first) == before

    age_oldest_ca(safe, 3)
    successor = x509.load_pem_x509_certificates(both.encode())[1].subject
    eventually("it to sign", lambda: [each.issuer for each in served(safe, OWN, both)] == [successor] * 2)
    await_outcome(with_certificate(safe) | {"ssl.ca.pem": both}, "orders", NO_RIGHT)
    assert safe.lives() == lives
    assert {"CAChanged", "CertificateIssued"} <= safe.event_reasons()


def test_a_broken_secret_changes_nothing_even_for_a_pod_that_restarts(safe):
    authorities = trusted(safe, "supplied")
    before = served(safe, SUPPLIED, authorities)
    write_secret(safe.namespace, "cert", {"tls.key": read_secret(safe.namespace, "cert")["tls.key"][:200]})
    poke(safe)
    fault = safe.await_reason("SecretUnusable")["message"]
    assert fault.startswith("spec.listeners[supplied].tls.secretRef: in Secret cert, tls.key has no private key")
    safe.replace_pod(1)
    assert served(safe, SUPPLIED, authorities) == before
    supply(safe.namespace, "cert")
    safe.await_ready()


def test_no_key_is_told(operator, safe):
    names = ["cert", "safe-listener-certs", "safe-listener-ca-key"]
    files = [text for name in names for text in read_secret(safe.namespace, name).values() if "PRIVATE KEY" in text]
    encoded = [value[100:164] for name in names for value in safe.namespace.get("secret", name)["data"].values()]
    said = all_that_is_said(operator, safe)
    assert len(files) >= 5 and "CertificateIssued" in said
    assert [word for word in [text.splitlines()[2] for text in files] + encoded if word and word in said] == []


def test_a_new_listener_waits_for_its_secret_and_then_rolls_the_brokers(operator, safe):
    lives, restarts = safe.lives(), operator.total("taffrail_operator_broker_restarts_total")
    added = {"name": "added", "port": 9096, "tls": {"secretRef": {"name": "later"}}}
    safe.apply(**SPEC | {"listeners": [*LISTENERS, added | {"authentication": {"type": "SCRAM-SHA-256"}}]})
    fault = safe.await_reason("SecretUnusable")["message"]
    assert fault == "spec.listeners[added].tls.secretRef: there is no Secret later in this namespace"
    eventually("the gauge", lambda: operator.total("taffrail_operator_cluster_blocked") == 1)
    assert safe.lives() == lives

    supply(safe.namespace, "later")
    User(safe, "app").apply(authentication={"type": "SCRAM-SHA-256"}, acls=[allow("orders", "Write")])
    eventually("the roll", lambda: operator.total("taffrail_operator_cluster_rolling") == 1)
    safe.await_ready()
    assert operator.total("taffrail_operator_broker_restarts_total") == restarts + 2
    if os.environ["E2E_REACH"] == "direct":
        await_outcome(client(safe, "added", "SCRAM-SHA-256"), "orders", DELIVERED)
