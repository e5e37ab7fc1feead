"""Finds how much of the input Kafka still has."""

import contextlib
from collections.abc import Collection
from typing import NamedTuple

import kafka

from streamreg.config.kafka import KafkaConfig
from streamreg.connectors.kafka.clients import create_client, translate_kafka_errors
from streamreg.core.durations import MILLISECOND_NS
from streamreg.core.messages import TopicPartition


class RecordPosition(NamedTuple):
    offset: int
    record_timestamp_ns: int


def find_first_records(
    config: KafkaConfig, partitions: Collection[TopicPartition], min_timestamp_ns: int = 0
) -> dict[TopicPartition, RecordPosition]:
    """Return each partition's first record stamped `min_timestamp_ns` or later, if it has one."""
    timestamp_ms = max(min_timestamp_ns, 0) // MILLISECOND_NS
    timestamps_ms = {kafka.TopicPartition(*partition): timestamp_ms for partition in partitions}
    with (
        contextlib.closing(create_client(kafka.KafkaConsumer, config)) as consumer,
        translate_kafka_errors("look up offsets"),
    ):
        records = consumer.offsets_for_times(timestamps_ms)
    return {
        TopicPartition(*partition): RecordPosition(each.offset, each.timestamp * MILLISECOND_NS)
        for partition, each in records.items()
        if each is not None
    }
