"""KafkaUsers, as Kafka clients meet them."""

import base64
import uuid

import pytest
from confluent_kafka import admin as kafka_admin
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
SUPPLIED = 'correct "horse", battery=staple\\'


@pytest.fixture(scope="module")
def shared(namespace):
    cluster = Cluster(namespace, "shared")
    listener = {"name": "scram", "port": 9092, "authentication": {"type": "SCRAM-SHA-512"}}
    cluster.apply(replicas=1, listeners=[listener], authorization={"type": "ACL", "superUsers": ["User:admin"]})
    for claim in User(cluster, "admin"), Topic(cluster, "orders"), Topic(cluster, "payroll"):
        claim.apply()
    cluster.await_ready()
    Topic(cluster, "payroll").await_ready()
    return cluster


@pytest.fixture(scope="module")
def server(shared, traffic):
    return {"bootstrap.servers": traffic.bootstrap(shared), "security.protocol": "SASL_PLAINTEXT"}


@pytest.fixture(scope="module")
def admin(shared, server):
    config = server | User(shared, "admin").login()
    await_outcome(config, "payroll", DELIVERED)
    return kafka_admin.AdminClient(config)


@pytest.fixture
def user(shared):
    return User(shared, f"app-{uuid.uuid4().hex[:6]}")


def acls_of(admin, user):
    anything = (kafka_admin.AclOperation.ANY, kafka_admin.AclPermissionType.ANY)
    resources = (kafka_admin.ResourceType.ANY, None, kafka_admin.ResourcePatternType.ANY)
    found = admin.describe_acls(kafka_admin.AclBindingFilter(*resources, f"User:{user.name}", None, *anything))
    return {(acl.name, acl.operation.name) for acl in found.result(DEADLINE_S)}


def poke(user):
    """Has the user's Secrets read at once."""
    user.cluster.namespace.kubectl("annotate", "taffu", user.name, "--overwrite", f"example.com/poke={uuid.uuid4()}")


def test_a_user_has_its_password_and_its_rights_and_no_more(server, user):
    user.apply(acls=[allow("orders", "Write")])
    status, config = user.await_ready(), server | user.login()
    assert (status["principal"], status["secretRef"]) == (f"User:{user.name}", {"name": f"shared-user-{user.name}"})
    assert user.secret()["sasl.jaas.config"] == (
        "org.apache.kafka.common.security.scram.ScramLoginModule required "
        f'username="{user.name}" password="{config["sasl.password"]}";'
    )
    await_outcome(config, "orders", DELIVERED)
    await_outcome(config, "payroll", NO_RIGHT)
    await_outcome(config | {"sasl.password": "wrong"}, "orders", WRONG_PASSWORD)

    user.apply(acls=[{"resource": {"type": "Topic", "name": "pay", "patternType": "Prefix"}, "operations": ["Write"]}])
    await_outcome(config, "payroll", DELIVERED)
    await_outcome(config, "orders", NO_RIGHT)


def test_a_quota_throttles(server, user):
    user.apply(acls=[allow("orders", "Write")], quotas={"producerByteRate": 100})
    config, throttles = server | user.login(), []
    await_outcome(config, "orders", DELIVERED)
    writer = Writer(config | {"throttle_cb": lambda event: throttles.append(event.throttle_time)})
    eventually("a throttle", lambda: writer.attempt("orders") and any(throttles), every_s=0)


def test_a_password_follows_its_secret(namespace, server, user):
    user.apply(authentication={"passwordSecretRef": {"name": user.name, "key": "pw"}}, acls=[allow("orders", "Write")])
    fault = user.await_reason("SecretUnusable")["message"]
    assert fault == f"spec.authentication.passwordSecretRef: there is no Secret {user.name} in this namespace"
    # Nothing tells the operator of this one.
    write_secret(namespace, user.name, {"pw": "the first\r\n"})
    first = server | user.login()
    assert first["sasl.password"] == "the first"
    await_outcome(first, "orders", DELIVERED)

    write_secret(namespace, user.name, {"pw": SUPPLIED})
    poke(user)
    await_outcome(first | {"sasl.password": SUPPLIED}, "orders", DELIVERED)
    await_outcome(first, "orders", WRONG_PASSWORD)
    assert user.await_event("UserUpdated") == "Had to set the password"


def test_deleting_the_secret_changes_a_generated_password(namespace, server, user):
    user.apply(acls=[allow("orders", "Write")])
    old, name = server | user.login(), user.await_ready()["secretRef"]["name"]
    await_outcome(old, "orders", DELIVERED)
    namespace.kubectl("delete", "secret", name)
    poke(user)
    await_outcome(old, "orders", WRONG_PASSWORD)
    await_outcome(server | user.login(), "orders", DELIVERED)


def test_a_secret_of_somebody_else_is_left_alone(namespace, user):
    name = f"shared-user-{user.name}"
    write_secret(namespace, name, {"password": "theirs"})
    user.apply()
    assert name in user.await_reason("NameTaken")["message"]
    assert read_secret(namespace, name) == {"password": "theirs"}
    user.delete()


def test_changes_through_the_kafka_api_are_taken_back(server, admin, user):
    user.apply(acls=[allow("orders", "Write")])
    config = server | user.login()
    topic = (kafka_admin.ResourceType.TOPIC, "payroll", kafka_admin.ResourcePatternType.LITERAL)
    rights = (kafka_admin.AclOperation.ALL, kafka_admin.AclPermissionType.ALLOW)
    [added] = admin.create_acls([kafka_admin.AclBinding(*topic, f"User:{user.name}", "*", *rights)]).values()
    added.result(DEADLINE_S)
    assert user.await_event("DriftCorrected") == "Had to remove 1 ACL"
    eventually("the ACL to go", lambda: acls_of(admin, user) == {("orders", "WRITE")})

    scram = kafka_admin.ScramCredentialInfo(kafka_admin.ScramMechanism.SCRAM_SHA_512, 4096)
    change = kafka_admin.UserScramCredentialUpsertion(user.name, scram, b"by hand")
    admin.alter_user_scram_credentials([change])[user.name].result(DEADLINE_S)
    await_outcome(config, "orders", DELIVERED)


def test_a_second_claim_has_no_effect_until_the_first_is_deleted(namespace, shared, server, user):
    user.apply(acls=[allow("orders", "Write")])
    config, heir = server | user.login(), User(shared, f"{user.name}-heir")
    heir.apply(userName=user.name, acls=[allow("payroll", "Write")])
    assert f"belongs to the KafkaUser {user.name}" in heir.await_reason("Conflict")["message"]
    assert heir.name in user.await_reason("SameUser", "Conflict")["message"]
    assert not namespace.get("secret", f"shared-user-{heir.name}")
    await_outcome(config, "payroll", NO_RIGHT)

    user.delete()
    await_outcome(server | heir.login(), "payroll", DELIVERED)
    await_outcome(config, "orders", WRONG_PASSWORD)


def test_deleting_a_user_ends_its_connections(namespace, shared, server, admin, user):
    user.apply(acls=[allow("orders", "Write")])
    writer = Writer(server | user.login())
    eventually("a write", lambda: writer.attempt("orders") == DELIVERED)
    user.delete()
    eventually("the client to be turned away", lambda: WRONG_PASSWORD in writer.attempt("orders"))
    assert acls_of(admin, user) == set()
    eventually("the Event", lambda: "UserRevoked" in shared.event_reasons())
    eventually("the Secret to go", lambda: not namespace.get("secret", f"shared-user-{user.name}"))


def test_idle_users_cost_no_write(operator, shared):
    def reconcile():
        passes = operator.total("taffrail_operator_user_passes_total")
        poke(User(shared, "admin"))
        eventually("a pass", lambda: operator.total("taffrail_operator_user_passes_total") > passes)

    shared.await_at_rest()
    # The first pass that ends may have begun earlier.
    for _ in range(2):
        reconcile()
    writes = operator.total("taffrail_operator_writes_total")
    for _ in range(2):
        reconcile()
    assert operator.total("taffrail_operator_writes_total") == writes
    assert operator.total("taffrail_operator_users") == len(shared.namespace.items("taffu"))


def test_no_password_is_told(operator, shared, admin):
    secrets = [read_secret(shared.namespace, each["metadata"]["name"]) for each in shared.objects("secrets")]
    words = {files.get("password") or files["secret"] for files in secrets}
    said = all_that_is_said(operator, shared)
    assert len(words) >= 2 and "Had to set the password" in said
    assert [word for word in words if word in said or base64.b64encode(word.encode()).decode() in said] == []
    assert "battery=staple" not in said


def test_the_last_users_are_revoked_though_no_operator_saw_them_go(operator, namespace, shared, server, admin):
    config = server | User(shared, "admin").login()
    operator.namespace.kubectl("scale", "deployment/taffrail-operator", "--replicas=0")
    eventually("the operator to go", lambda: not operator.pods())
    namespace.kubectl("delete", "taffu", "--all")
    await_outcome(config, "orders", DELIVERED)
    operator.namespace.kubectl("scale", "deployment/taffrail-operator", "--replicas=1")
    await_outcome(config, "orders", WRONG_PASSWORD)
    eventually("the ledger to go", lambda: not namespace.get("configmap", "shared-managed-users"))
