"""GROUP_PROTOCOL chooses between classic and consumer (KIP-848)."""

import os
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import driver
from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    ResourceType,
)
from driver import group, say, topic

CONFIG: dict[str, Any] = {"bootstrap.servers": driver.bootstrap}


def result(futures: Mapping[Any, Future[Any]]) -> Any:
    (future,) = futures.values()
    return future.result()


def create() -> None:
    admin = AdminClient(CONFIG)
    result(admin.create_topics([NewTopic(topic, driver.PARTITIONS, driver.REPLICAS)]))


def produce() -> None:
    producer = Producer({**CONFIG, "enable.idempotence": True})
    errors: list[KafkaError | None] = []
    for partition, value in driver.records():
        producer.produce(topic, value, partition=partition, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    assert not any(errors), errors


def transact() -> None:
    producer = Producer({**CONFIG, "transactional.id": topic})
    producer.init_transactions()
    producer.list_topics(topic)
    with Consumer({**CONFIG, "group.id": group}) as consumer:
        for offset, records, commits in driver.transactions():
            producer.begin_transaction()
            for partition, value in records:
                producer.produce(topic, value, partition=partition)
            producer.flush()
            producer.send_offsets_to_transaction([TopicPartition(topic, 0, offset)], consumer.consumer_group_metadata())
            (producer.commit_transaction if commits else producer.abort_transaction)()


def member() -> None:
    protocol = os.environ["GROUP_PROTOCOL"]
    config = {"group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest"}
    heartbeat = {"heartbeat.interval.ms": 200} if protocol == "classic" else {}
    with Consumer({**CONFIG, **config, **heartbeat, "auto.commit.interval.ms": 100}) as consumer:
        consumer.subscribe([topic])
        owned: set[int] = set()
        while not driver.stopping.is_set():
            message = consumer.poll(0.05)
            if owned != (owned := {partition.partition for partition in consumer.assignment()}):
                driver.say_assigned(owned)
            if message is not None:
                assert message.error() is None, message.error()
                say("read", message.value())


def alter() -> None:
    admin = AdminClient(CONFIG)
    result(admin.create_partitions([NewPartitions(topic, driver.GROWN_PARTITIONS)]))
    edit = ConfigEntry("retention.ms", driver.RETENTION_MS, incremental_operation=AlterConfigOpType.SET)
    result(admin.incremental_alter_configs([ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[edit])]))


def describe() -> None:
    admin = AdminClient(CONFIG)
    say("partitions", len(result(admin.describe_topics(TopicCollection([topic]))).partitions))
    configs = result(admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]))
    say("retention.ms", configs["retention.ms"].value)
    for listing in admin.list_consumer_groups().result().valid:
        say("group", listing.group_id)
    say("state", result(admin.describe_consumer_groups([group])).state.name.title())
    for committed in result(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])).topic_partitions:
        say("offset", committed.partition, committed.offset)


def delete_group() -> None:
    admin = AdminClient(CONFIG)
    result(admin.delete_consumer_groups([group]))


def delete_topic() -> None:
    admin = AdminClient(CONFIG)
    result(admin.delete_topics([topic]))


globals()[driver.function_name()]()
