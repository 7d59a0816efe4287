"""Every way of connecting, and the commands for users, ACLs and quotas."""

import pytest
import trustme
from cluster import metadata_from, unique
from command import BAD_INPUT, DECLINED, DENIED, NOT_FOUND, Taffrail
from confluent_kafka.admin import AclBindingFilter, AclOperation, AclPermissionType, ResourcePatternType, ResourceType
from records import produce
from secured import PASSWORD, USER, SecuredCluster, Way


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "offsets.topic.num.partitions": 1,
    }
    secured = SecuredCluster(tmp_path_factory.mktemp("guarded"), size=1, settings=settings)
    try:
        secured.start()
        yield secured
    finally:
        secured.close()


def at(cluster, listener, *flags, password=PASSWORD):
    trust = [] if listener == "sasl_plaintext" else ["--tls-ca", cluster.keystore / "ca.crt"]
    return Taffrail("-b", cluster.addresses(listener)[0], *trust, *flags, env={"TAFFRAIL_SASL_PASSWORD": password})


def test_flags_connect_to_each_kind_of_listener(cluster, tmp_path):
    (tmp_path / "password").write_text(f"\ufeff{PASSWORD}\r\n")
    login = ["--sasl-user", USER]
    for taffrail in [
        at(cluster, "ssl"),
        at(cluster, "mutual", "--tls-cert", cluster.certificate("ops")),
        at(cluster, "sasl_plaintext", *login, "--sasl-password-file", tmp_path / "password", password="overridden"),
        at(cluster, "sasl_ssl", *login, "--sasl-mechanism=scram-sha-256"),
        at(cluster, "sasl_ssl", *login, "--sasl-mechanism=PLAIN"),
        Taffrail("-b", cluster.addresses("ssl")[0], "--tls", env={"SSL_CERT_FILE": str(cluster.keystore / "ca.crt")}),
    ]:
        assert taffrail.json("status")["cluster_id"] == metadata_from(cluster.bootstrap).cluster_id


def test_a_properties_file_of_either_dialect_connects(cluster, tmp_path):
    ways = [Way("sasl_ssl", "SCRAM-SHA-256"), Way("mutual", certificate=cluster.certificate("ops"))]
    librdkafka = ["\n".join(f"{name}={value}" for name, value in cluster.config_for(way).items()) for way in ways]
    inline = " \\\r\n  ".join((cluster.keystore / "ca.crt").read_text().splitlines())
    java = (
        f"\ufeff# Saved on Windows\r\nbootstrap.servers = {cluster.addresses('sasl_ssl')[0]}\r\n"
        f"security.protocol: sasl_ssl\r\nssl.truststore.type=PEM\r\nssl.truststore.certificates={inline}\r\n"
        "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\r\n"
        f'  username="{USER}" \\\r\n  password="{PASSWORD}";'
    )
    for text in [*librdkafka, java]:
        (tmp_path / "client.properties").write_text(text)
        assert Taffrail("--client-config", tmp_path / "client.properties").json("status")["brokers"]


def test_each_mistake_in_connecting_is_named(cluster, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.crt")
    (tmp_path / "store.jks").write_bytes(b"\xfe\xed\xfe\xed")
    (tmp_path / "bad.properties").write_text(f"a=b\n{PASSWORD}\n")
    tls, login = ["-b", cluster.addresses("ssl")[0]], ["--sasl-user", USER]
    for taffrail, code, words in [
        (Taffrail(*tls), DENIED, "give --tls"),
        (Taffrail(*tls, "--tls-ca", tmp_path / "other.crt"), DENIED, "invalid peer certificate"),
        (Taffrail(*tls, "--tls-ca", tmp_path / "store.jks"), BAD_INPUT, "is not PEM"),
        (Taffrail(*tls, "--client-config", tmp_path / "bad.properties"), BAD_INPUT, "line 2 "),
        (at(cluster, "mutual"), DENIED, "give --tls-cert"),
        (at(cluster, "sasl_ssl"), DENIED, "give --sasl-user"),
        (at(cluster, "ssl", *login), DENIED, "takes no login"),
        (at(cluster, "sasl_ssl", *login, password="wrong"), DENIED, "Authentication failed"),
        (at(cluster, "sasl_ssl", *login, password=""), BAD_INPUT, "needs a password"),
        (at(cluster, "sasl_plaintext", *login, "--sasl-mechanism=PLAIN"), BAD_INPUT, "unencrypted"),
    ]:
        error = taffrail.fails(code, "topic", "list")
        assert words in error and "horse" not in error


def test_a_user_gets_a_password_rights_and_a_quota_and_loses_them(cluster):
    admin, name, topic = Taffrail("-b", cluster.bootstrap), unique("a=b,c"), cluster.create_topic()
    admin("user", "set", name, stdin=b"first\r\n")
    admin.fails(DECLINED, "user", "set", name, stdin=b"second")
    user = at(cluster, "sasl_ssl", "--sasl-user", name, password="first")
    for command in (["produce", topic], ["consume", topic], ["user", "list"], ["acl", "list"], ["rebalance"]):
        assert "AUTHORIZATION_FAILED" in user.fails(DENIED, *command, stdin=b"x")

    admin("acl", "add", "--user", name, "--operation=read,Write", "--topic=topic-", "--prefix", "--group=g")
    any_of = (ResourceType.ANY, None, ResourcePatternType.ANY, f"User:{name}", None)
    stored = cluster.admin.describe_acls(
        AclBindingFilter(*any_of, AclOperation.WRITE, AclPermissionType.ALLOW)
    ).result()
    assert {(acl.name, acl.resource_pattern_type.name) for acl in stored} == {("topic-", "PREFIXED"), ("g", "PREFIXED")}
    for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
        config = cluster.config_for(Way("sasl_ssl", mechanism, name, "first"))
        produce(config["bootstrap.servers"], topic, [b"stock"], config)
    user("produce", topic, stdin=b"own")
    assert user("consume", topic) == b"stock\nstock\nown\n"
    admin("acl", "add", "--user", name, "--operation=read", "--topic", topic, "--deny", "--yes")
    assert "a right on the topic" in user.fails(DENIED, "consume", topic)
    assert [acl["name"] for acl in admin.json("acl", "list", "--user", name, "--deny")] == [topic]
    assert len(admin.json("acl", "delete", "--user", name, "--operation=write", "--yes")) == 2
    assert "AUTHORIZATION_FAILED" in user.fails(DENIED, "produce", topic, stdin=b"x")
    assert {acl["operation"] for acl in admin.json("acl", "list", "--user", name)} == {"Read"}

    whom = ["--user", name, "--client-id=*"]
    admin("quota", "set", *whom, "--produce-rate=1MiB")
    quota = {"user": name, "client_id": "*", "produce_rate": 1 << 20, "consume_rate": 5000}
    assert admin.json("quota", "set", *whom, "--consume-rate=5kB") == admin.json("quota", "list") == [quota]
    admin("quota", "unset", *whom)
    admin.fails(NOT_FOUND, "quota", "unset", *whom)

    admin("user", "delete", name, "--yes")
    assert [row["user"] for row in admin.json("user", "list")] == [USER]
    assert list(cluster.admin.describe_user_scram_credentials().result()) == [USER]
    user.fails(DENIED, "topic", "list")
