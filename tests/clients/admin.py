"""Configs through confluent-kafka, for tests that are about something else."""

from cluster import Cluster, Settings, result
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType


def edits(
    name: str | int, configs: Settings, operation: AlterConfigOpType = AlterConfigOpType.SET
) -> list[ConfigResource]:
    """For IncrementalAlterConfigs, of a topic by its name or of a broker by its id."""
    entries = [
        ConfigEntry(key, None if value is None else str(value), incremental_operation=operation)
        for key, value in configs.items()
    ]
    return [ConfigResource(_type_of(name), str(name), incremental_configs=entries)]


def set_configs(cluster: Cluster, name: str | int, configs: Settings) -> None:
    result(cluster.admin.incremental_alter_configs(edits(name, configs)))


def describe_configs(cluster: Cluster, name: str | int) -> dict[str, ConfigEntry]:
    found: dict[str, ConfigEntry] = result(cluster.admin.describe_configs([ConfigResource(_type_of(name), str(name))]))
    return found


def _type_of(name: str | int) -> ResourceType:
    return ResourceType.BROKER if isinstance(name, int) else ResourceType.TOPIC
