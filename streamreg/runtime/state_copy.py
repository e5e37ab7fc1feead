"""Copies a stopped service's state to another cluster or name."""

import itertools

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.changelog_reader import LatestValues
from streamreg.connectors.kafka.topic_creation import create_service_topic
from streamreg.connectors.kafka.topics import prepare_topics, require_input_topics
from streamreg.connectors.kafka.transactions import ProducerRecord
from streamreg.core.errors import UsageError
from streamreg.runtime.stopped_service import open_stopped_state

_TRANSACTION_BYTES = 64 * 2**20  # so that each ends well within its deadline


def copy_state(source: ServiceConfig, destination: ServiceConfig) -> int:
    """Copy every record to the same shard of an empty state topic. Return the number of bytes."""
    with KafkaAdmin(source.kafka) as admin:
        stored_values: LatestValues = {}
        if source_topic := admin.describe_topics([source.state_topic]).get(source.state_topic):
            with open_stopped_state(source, admin, source_topic) as (_, stored_values):
                pass
    if source_topic is None or not stored_values:
        raise UsageError(f"nothing is stored for {source.name}")
    with KafkaAdmin(destination.kafka) as admin:
        _write_records(destination, admin, source_topic.partition_count, stored_values)
    return sum(map(len, stored_values.values()))


def _write_records(
    config: ServiceConfig, admin: KafkaAdmin, partition_count: int, values: LatestValues
) -> None:
    name = config.state_topic
    require_input_topics(admin, config.input.topics, config.written_topics)
    if name not in admin.describe_topics([name]):
        create_service_topic(admin, config, name, partition_count)
        admin.wait_for_topic(name)
    topics = prepare_topics(admin, config)
    if topics.state.partition_count < partition_count:
        raise UsageError(
            f"the topic {name} has {topics.state.partition_count} partitions, and the copy needs "
            f"{partition_count}"
        )
    with open_stopped_state(config, admin, topics.state) as (producer, existing_values):
        if existing_values:
            raise UsageError(f"the topic {name} already holds state; `streamreg reset` deletes it")
        offsets = admin.get_start_offsets(
            partition for topic in topics.inputs.values() for partition in topic.topic_partitions
        )
        records = [
            ProducerRecord(name, shard, key.encode(), value)
            for (shard, key), value in values.items()
        ]
        totals = itertools.accumulate(map(len, values.values()))
        pairs = zip(totals, records, strict=True)
        for _, group in itertools.groupby(pairs, lambda pair: pair[0] // _TRANSACTION_BYTES):
            producer.commit([record for _, record in group], offsets, config.name).wait()
