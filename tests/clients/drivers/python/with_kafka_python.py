import driver
from driver import bootstrap, group, say, topic
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource


def create() -> None:
    with KafkaAdminClient(bootstrap_servers=bootstrap) as admin:
        admin.create_topics({topic: {"num_partitions": driver.PARTITIONS, "replication_factor": driver.REPLICAS}})


def produce() -> None:
    with KafkaProducer(bootstrap_servers=bootstrap) as producer:
        for sent in [producer.send(topic, value, partition=partition) for partition, value in driver.records()]:
            sent.get()


def transact() -> None:
    with KafkaProducer(bootstrap_servers=bootstrap, transactional_id=topic) as producer:
        producer.init_transactions()
        for offset, records, commits in driver.transactions():
            producer.begin_transaction()
            for sent in [producer.send(topic, value, partition=partition) for partition, value in records]:
                sent.get()
            producer.send_offsets_to_transaction({TopicPartition(topic, 0): OffsetAndMetadata(offset, "", -1)}, group)
            (producer.commit_transaction if commits else producer.abort_transaction)()


def member() -> None:
    options = {"auto_offset_reset": "earliest", "heartbeat_interval_ms": 200, "auto_commit_interval_ms": 100}
    options["isolation_level"] = "read_committed"
    with KafkaConsumer(topic, bootstrap_servers=bootstrap, group_id=group, **options) as consumer:
        # A leader that assigns before it knows the topic joins again at once. If a poll times out during that
        # second join, this client never takes up its result, and hangs.
        consumer.partitions_for_topic(topic)
        owned: set[int] = set()
        while not driver.stopping.is_set():
            polled = consumer.poll(200)
            if owned != (owned := {partition.partition for partition in consumer.assignment()}):
                driver.say_assigned(owned)
            for records in polled.values():
                for record in records:
                    say("read", record.value)


def alter() -> None:
    with KafkaAdminClient(bootstrap_servers=bootstrap) as admin:
        admin.create_partitions({topic: driver.GROWN_PARTITIONS})
        admin.alter_configs([ConfigResource("topic", topic, {"retention.ms": driver.RETENTION_MS})])


def describe() -> None:
    with KafkaAdminClient(bootstrap_servers=bootstrap) as admin:
        say("partitions", len(admin.describe_topics([topic])[0]["partitions"]))
        configs = admin.describe_configs([ConfigResource("topic", topic)])
        say("retention.ms", configs["topic"][topic]["retention.ms"]["value"])
        for listing in admin.list_groups():
            say("group", listing["group_id"])
        say("state", admin.describe_groups([group])[group]["group_state"])
        for partition, committed in admin.list_group_offsets(group)[group].items():
            say("offset", partition.partition, committed.offset)


def delete_group() -> None:
    with KafkaAdminClient(bootstrap_servers=bootstrap) as admin:
        admin.delete_groups([group])


def delete_topic() -> None:
    with KafkaAdminClient(bootstrap_servers=bootstrap) as admin:
        admin.delete_topics([topic])


globals()[driver.function_name()]()
