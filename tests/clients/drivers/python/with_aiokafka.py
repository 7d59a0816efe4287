"""This client has no call that deletes a group."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import driver
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from driver import bootstrap, group, say, topic


@asynccontextmanager
async def administering() -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(bootstrap_servers=bootstrap)
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()


async def create() -> None:
    async with administering() as admin:
        await admin.create_topics([NewTopic(topic, driver.PARTITIONS, driver.REPLICAS)])


async def produce() -> None:
    async with AIOKafkaProducer(bootstrap_servers=bootstrap, enable_idempotence=True) as producer:
        sent = [await producer.send(topic, value, partition=partition) for partition, value in driver.records()]
        await asyncio.gather(*sent)


async def transact() -> None:
    async with AIOKafkaProducer(bootstrap_servers=bootstrap, transactional_id=topic) as producer:
        for offset, records, commits in driver.transactions():
            await producer.begin_transaction()
            await asyncio.gather(*[await producer.send(topic, value, partition=index) for index, value in records])
            await producer.send_offsets_to_transaction({TopicPartition(topic, 0): offset}, group)
            await (producer.commit_transaction() if commits else producer.abort_transaction())


async def member() -> None:
    async with AIOKafkaConsumer(
        topic,
        bootstrap_servers=bootstrap,
        group_id=group,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        heartbeat_interval_ms=200,
        auto_commit_interval_ms=100,
    ) as consumer:
        owned: set[int] = set()
        while not driver.stopping.is_set():
            polled = await consumer.getmany(timeout_ms=50)
            if owned != (owned := {partition.partition for partition in consumer.assignment()}):
                driver.say_assigned(owned)
            for records in polled.values():
                for record in records:
                    say("read", record.value)


async def alter() -> None:
    async with administering() as admin:
        await admin.create_partitions({topic: NewPartitions(driver.GROWN_PARTITIONS)})
        await admin.alter_configs(
            [ConfigResource(ConfigResourceType.TOPIC, topic, {"retention.ms": driver.RETENTION_MS})]
        )


async def describe() -> None:
    async with administering() as admin:
        say("partitions", len((await admin.describe_topics([topic]))[0]["partitions"]))
        (configs,) = await admin.describe_configs(
            [ConfigResource(ConfigResourceType.TOPIC, topic, {"retention.ms": None})]
        )
        ((_, _, _, _, [(name, value, *_)]),) = configs.resources
        say(name, value)
        for name, *_ in await admin.list_consumer_groups():
            say("group", name)
        (described,) = await admin.describe_consumer_groups([group])
        ((_, _, state, *_),) = described.groups
        say("state", state)
        for partition, committed in (await admin.list_consumer_group_offsets(group)).items():
            say("offset", partition.partition, committed.offset)


async def delete_topic() -> None:
    async with administering() as admin:
        await admin.delete_topics([topic])


asyncio.run(globals()[driver.function_name()]())
