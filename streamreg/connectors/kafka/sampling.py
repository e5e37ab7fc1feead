"""Reads a topic's most recent messages, outside any consumer group."""

import contextlib
import time

import numpy as np

from streamreg.config.kafka import KafkaConfig
from streamreg.connectors.kafka.admin import KafkaAdmin, TopicMetadata
from streamreg.connectors.kafka.batch_consumer import BatchConsumer
from streamreg.core.messages import MessageBatch

_READ_TIMEOUT_SECONDS = 5


def read_recent_messages(
    config: KafkaConfig, admin: KafkaAdmin, topic: TopicMetadata, count: int
) -> list[MessageBatch]:
    """Return up to `count` of the newest messages, oldest first, as batches of one."""
    end_offsets = admin.get_end_offsets(topic.topic_partitions, include_open_transactions=False)
    start_offsets = admin.get_start_offsets(topic.topic_partitions)
    # Twice `count`, because transaction markers also occupy offsets.
    positions = {
        partition: max(start_offsets[partition], end - 2 * count)
        for partition, end in end_offsets.items()
        if start_offsets[partition] < end
    }
    messages: list[MessageBatch] = []
    deadline = time.monotonic() + _READ_TIMEOUT_SECONDS
    with contextlib.closing(BatchConsumer(config)) as consumer:
        consumer.assign(positions)
        while (
            any(positions[partition] < end_offsets[partition] for partition in positions)
            and time.monotonic() < deadline
        ):
            for batch in consumer.poll(0.5):
                messages += [
                    batch.expand_to_rows(np.array([row])) for row in range(batch.size)[-count:]
                ]
                positions |= {
                    partition_range.topic_partition: partition_range.next_offset
                    for partition_range in batch.partition_ranges
                }
    return sorted(messages, key=lambda message: int(message.record_timestamps_ms[0]))[-count:]
