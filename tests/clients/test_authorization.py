"""ACLs, as stock clients manage and meet them."""

from pathlib import Path

import pytest
from cluster import refusal, result, unique
from confluent_kafka import Consumer, KafkaError, Producer
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)
from cryptography import x509
from records import attempt, error_codes, produce, values
from secured import SecuredCluster, Way
from waiting import DEADLINE_S, eventually

APP = Way("sasl_ssl", "SCRAM-SHA-512")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.num.partitions": 1,
    }
    secured = SecuredCluster(tmp_path_factory.mktemp("guarded"), size=1, settings=settings)
    try:
        secured.start()
        yield secured
    finally:
        secured.close()


def allow(cluster, kind, prefix, operation, principal="User:app"):
    acl = AclBinding(kind, prefix, ResourcePatternType.PREFIXED, principal, "*", operation, AclPermissionType.ALLOW)
    result(cluster.admin.create_acls([acl]))
    return acl


def test_an_application_does_what_its_acls_allow_and_no_more(cluster):
    team, config = unique("team"), cluster.config_for(APP)
    ours, theirs = cluster.create_topic(name=f"{team}.orders"), cluster.create_topic()
    granted = [
        allow(cluster, ResourceType.TOPIC, team, AclOperation.WRITE),
        allow(cluster, ResourceType.TOPIC, team, AclOperation.READ),
        allow(cluster, ResourceType.GROUP, team, AclOperation.READ),
        allow(cluster, ResourceType.TRANSACTIONAL_ID, team, AclOperation.WRITE),
    ]
    producer = Producer({**config, "transactional.id": f"{team}.writer"})
    producer.init_transactions(DEADLINE_S)
    producer.list_topics(ours, timeout=DEADLINE_S)
    producer.begin_transaction()
    producer.produce(ours, b"order")
    producer.commit_transaction(DEADLINE_S)

    def first_message(group, protocol):
        with Consumer(
            {**config, "group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest"}
        ) as consumer:
            consumer.subscribe([ours])
            (message,) = eventually("a record or an error", lambda: consumer.consume(1, 0.2))
            return message.error().code() if message.error() else message.value()

    for protocol in ("classic", "consumer"):
        assert first_message(f"{team}.{protocol}", protocol) == b"order"
    assert first_message("theirs", "classic") == KafkaError.GROUP_AUTHORIZATION_FAILED
    admin = AdminClient(config)
    assert list(admin.list_topics(timeout=DEADLINE_S).topics) == [ours]
    assert refusal(admin.delete_topics([theirs])).code() == KafkaError.TOPIC_AUTHORIZATION_FAILED

    of_team = AclBindingFilter(
        ResourceType.ANY, ours, ResourcePatternType.MATCH, None, None, AclOperation.ANY, AclPermissionType.ANY
    )
    assert sorted(cluster.admin.describe_acls(of_team).result(DEADLINE_S)) == sorted(granted)
    assert sorted(result(cluster.admin.delete_acls([of_team]))) == sorted(granted)
    assert not admin.list_topics(timeout=DEADLINE_S).topics


def test_a_certificates_subject_is_its_principal(cluster):
    topic = cluster.create_topic()
    ours, other = (cluster.config_for(Way("mutual", certificate=cluster.certificate(name))) for name in ("a, b", "c"))
    subject = x509.load_pem_x509_certificate(Path(ours["ssl.certificate.location"]).read_bytes()).subject
    allow(cluster, ResourceType.TOPIC, topic, AclOperation.WRITE, f"User:{subject.rfc4514_string()}")
    allow(cluster, ResourceType.TOPIC, topic, AclOperation.DESCRIBE, "User:*")
    produce("", topic, [b"ours"], ours)
    refused = attempt("", topic, [b"theirs"], {**other, "enable.idempotence": False})
    assert error_codes(refused) == [KafkaError.TOPIC_AUTHORIZATION_FAILED]
    assert values(cluster.bootstrap, topic) == [b"ours"]
