"""Describing and changing the configs of topics, groups and brokers."""

import pytest
from admin import describe_configs, edits, set_configs
from cluster import refusal, result, unique
from confluent_kafka import KafkaError
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ConfigSource, ResourceType
from records import attempt, error_codes
from waiting import eventually


def overrides(cluster, topic):
    configs = describe_configs(cluster, topic)
    return {name: c.value for name, c in configs.items() if c.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value}


def await_overrides(cluster, topic, expected):
    eventually(f"the overrides {expected}", lambda: overrides(cluster, topic) == expected)


def test_a_topic_has_kafkas_defaults(cluster):
    topic = cluster.create_topic(config={"retention.ms": '"1000000"'})
    configs = describe_configs(cluster, topic)
    expected = {
        "cleanup.policy": "delete",
        "durability": "Disk",
        "max.message.bytes": "1048588",
        "min.insync.replicas": "2",
        "retention.ms": "1000000",
        "segment.bytes": "1073741824",
    }
    assert {name: configs[name].value for name in expected} == expected
    assert configs["cleanup.policy"].is_default
    assert overrides(cluster, topic) == {"retention.ms": "1000000"}


def test_incremental_edits_leave_the_rest_alone(cluster):
    topic = cluster.create_topic(config={"retention.ms": 1000000})
    for operation, edit, expected in [
        (AlterConfigOpType.APPEND, {"cleanup.policy": "compact"}, {"cleanup.policy": "delete,compact"}),
        (AlterConfigOpType.SUBTRACT, {"cleanup.policy": "delete"}, {"cleanup.policy": "compact"}),
        (AlterConfigOpType.DELETE, {"cleanup.policy": None}, {}),
        (AlterConfigOpType.SET, {"flush.ms": 5}, {"flush.ms": "5"}),
    ]:
        result(cluster.admin.incremental_alter_configs(edits(topic, edit, operation)))
        await_overrides(cluster, topic, {"retention.ms": "1000000", **expected})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_alter_configs_replaces_every_override(cluster):
    topic = cluster.create_topic(config={"retention.ms": 1000000})
    result(cluster.admin.alter_configs([ConfigResource(ResourceType.TOPIC, topic, {"flush.ms": "5"})]))
    await_overrides(cluster, topic, {"flush.ms": "5"})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_validate_only_checks_and_changes_nothing(cluster):
    topic = cluster.create_topic()
    for alter, resources in [
        (cluster.admin.incremental_alter_configs, lambda value: edits(topic, {"flush.ms": value})),
        (cluster.admin.alter_configs, lambda value: [ConfigResource(ResourceType.TOPIC, topic, {"flush.ms": value})]),
    ]:
        result(alter(resources("5"), validate_only=True))
        assert refusal(alter(resources("soon"), validate_only=True)).code() == KafkaError.INVALID_CONFIG
    # Changes are seen in order, so once this one shows, an earlier one would too.
    set_configs(cluster, topic, {"retention.ms": 1000000})
    await_overrides(cluster, topic, {"retention.ms": "1000000"})


@pytest.mark.parametrize(
    ("name", "value"),
    [("retention.days", 7), ("retention.ms", "a week"), ("retention.ms", -2), ("cleanup.policy", "shred")],
)
def test_a_bad_config_is_refused_by_name_with_its_whole_request(cluster, name, value):
    topic = cluster.create_topic()
    error = refusal(cluster.admin.incremental_alter_configs(edits(topic, {"flush.ms": 5, name: value})))
    assert error.code() == KafkaError.INVALID_CONFIG
    assert name in error.str()
    assert overrides(cluster, topic) == {}


def test_a_group_has_configs_before_it_exists(cluster):
    group, name = unique("group"), "consumer.session.timeout.ms"

    def alter(value, operation=AlterConfigOpType.SET):
        entries = [ConfigEntry(name, value, incremental_operation=operation)]
        resource = ConfigResource(ResourceType.GROUP, group, incremental_configs=entries)
        return cluster.admin.incremental_alter_configs([resource])

    def in_force():
        entry = result(cluster.admin.describe_configs([ConfigResource(ResourceType.GROUP, group)]))[name]
        return entry.value, ConfigSource(entry.source)

    result(alter("50000"))
    eventually("the group's own value", lambda: in_force() == ("50000", ConfigSource.GROUP_CONFIG))
    error = refusal(alter("60001"))
    assert error.code() == KafkaError.INVALID_CONFIG
    assert "group.consumer.max.session.timeout.ms" in error.str()
    result(alter(None, AlterConfigOpType.DELETE))
    eventually("the default", lambda: in_force() == ("45000", ConfigSource.DEFAULT_CONFIG))


def test_the_configs_of_an_unknown_topic(cluster):
    describing = cluster.admin.describe_configs([ConfigResource(ResourceType.TOPIC, "missing")])
    assert refusal(describing).code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    altering = cluster.admin.incremental_alter_configs(edits("missing", {"flush.ms": 5}))
    assert refusal(altering).code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_a_config_without_meaning_here_is_accepted(cluster):
    configs = {"preallocate": "true", "compression.type": "lz4", "leader.replication.throttled.replicas": "0:1,0:2"}
    assert overrides(cluster, cluster.create_topic(config=configs)) == configs


def test_a_topic_config_takes_effect_at_once(cluster):
    topic = cluster.create_topic()

    def outcome():
        return error_codes(attempt(cluster.bootstrap, topic, [b"." * 2000]))

    assert outcome() == [None]
    set_configs(cluster, topic, {"max.message.bytes": 1000})
    eventually("the limit to apply", lambda: outcome() == [KafkaError.MSG_SIZE_TOO_LARGE])
    set_configs(cluster, topic, {"max.message.bytes": 3000})
    eventually("the limit to be lifted", lambda: outcome() == [None])


def test_broker_configs_show_their_source_and_survive_a_restart(start_cluster):
    cluster = start_cluster(settings={"log.retention.hours": 48})
    topic, rate = cluster.create_topic(), "leader.replication.throttled.rate"
    set_configs(cluster, 1, {rate: 1000})
    error = refusal(cluster.admin.incremental_alter_configs(edits(1, {"num.network.threads": 4})))
    assert "num.network.threads" in error.str()
    cluster.restart()

    def sourced(resource, name):
        entry = describe_configs(cluster, resource)[name]
        return entry.value, ConfigSource(entry.source)

    assert sourced(1, rate) == ("1000", ConfigSource.DYNAMIC_BROKER_CONFIG)
    assert sourced(0, rate)[1] == ConfigSource.DEFAULT_CONFIG
    assert sourced(0, "log.retention.hours") == ("48", ConfigSource.STATIC_BROKER_CONFIG)
    assert sourced(topic, "retention.ms") == ("172800000", ConfigSource.STATIC_BROKER_CONFIG)
