"""Reads and writes the command topic, which has one partition."""

import contextlib
import time
from typing import Self

import kafka

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.batch_consumer import BatchConsumer
from streamreg.connectors.kafka.clients import (
    BrokerError,
    MissingAclError,
    create_client,
    translate_kafka_errors,
)
from streamreg.connectors.kafka.topic_creation import create_service_topic
from streamreg.connectors.kafka.transactions import CALL_TIMEOUT_SECONDS
from streamreg.core.messages import TopicPartition

_POLL_TIMEOUT_SECONDS = 0.1
_OPERATIONS = {"Read", "Write"}


class CommandTopic:
    """It connects only to read or write, since commands are rare. Use it as a context manager."""

    def __init__(self, config: ServiceConfig, admin: KafkaAdmin) -> None:
        """Create the topic if it is missing. Raises MissingAclError."""
        name, self._kafka_config, self._admin = config.commands_topic, config.kafka, admin
        if name not in admin.describe_topics([name]):
            create_service_topic(admin, config, name)
        self.metadata = admin.wait_for_topic(name)
        if missing := _OPERATIONS - admin.get_allowed_operations([name]).get(name, _OPERATIONS):
            raise MissingAclError(f"Kafka's ACLs must allow {min(missing)} on Topic {name}")
        self._partition = TopicPartition(name, 0)
        self._consumer: BatchConsumer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            consumer.close()

    def fetch_end_offset(self) -> int:
        """Return the offset after the last record that can be read."""
        offsets = self._admin.get_end_offsets([self._partition], include_open_transactions=False)
        return offsets[self._partition]

    def read_records(self, start_offset: int, end_offset: int) -> list[tuple[int, bytes]]:
        """Return the offset and value of each retained record in the range."""
        partition, records = self._partition, list[tuple[int, bytes]]()
        offset = max(start_offset, self._admin.get_start_offsets([partition])[partition])
        if self._consumer is None:
            self._consumer = BatchConsumer(self._kafka_config, fetch_max_wait_ms=50)
        self._consumer.assign({partition: offset})
        deadline_seconds = time.monotonic() + CALL_TIMEOUT_SECONDS
        while offset < end_offset:
            if time.monotonic() > deadline_seconds:
                raise BrokerError(f"cannot read {partition} at offset {offset}: no response")
            for batch in self._consumer.poll(_POLL_TIMEOUT_SECONDS):
                records += zip(batch.offsets.tolist(), batch.values.to_list(), strict=True)
                offset = batch.partition_ranges[-1].next_offset
        return [record for record in records if record[0] < end_offset]

    def append_record(self, value: bytes) -> None:
        """Write one record. The producer is idempotent, so a retry does not repeat it."""
        producer = create_client(kafka.KafkaProducer, self._kafka_config, linger_ms=0)
        with contextlib.ExitStack() as exit_stack, translate_kafka_errors("send the command"):
            exit_stack.callback(producer.close, timeout=0)
            producer.send(self.metadata.name, value, partition=0).get(CALL_TIMEOUT_SECONDS)
