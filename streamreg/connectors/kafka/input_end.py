"""Finds the end offsets of the input that currently exists, for `--until-caught-up`."""

import contextlib
import logging
import time
from collections.abc import Sequence

from streamreg.config.kafka import KafkaConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.batch_consumer import BatchConsumer, translate_corruption_errors
from streamreg.connectors.kafka.batches import TRANSACTIONAL_FLAG
from streamreg.connectors.kafka.clients import BrokerError
from streamreg.core.messages import TopicPartition

log = logging.getLogger(__name__)

_FETCH_TIMEOUT_SECONDS = 20


def find_input_end_offsets(
    config: KafkaConfig, admin: KafkaAdmin, partitions: Sequence[TopicPartition]
) -> dict[TopicPartition, int]:
    """Return each partition's end offset.

    A trailing open transaction is excluded, unless committed messages follow its start.
    """
    end_offsets = admin.get_end_offsets(partitions, include_open_transactions=False)
    for partition, high_watermark in admin.get_end_offsets(
        partitions, include_open_transactions=True
    ).items():
        if end_offsets[partition] < high_watermark and not _has_only_open_transactions(
            config, partition, end_offsets[partition], high_watermark
        ):
            log.info("%s has messages after an open transaction; waiting for it to end", partition)
            end_offsets[partition] = high_watermark
    return end_offsets


def _has_only_open_transactions(
    config: KafkaConfig, partition: TopicPartition, offset: int, end_offset: int
) -> bool:
    """Return whether [`offset`, `end_offset`) has only transactional records and no marker."""
    with contextlib.closing(BatchConsumer(config, isolation_level="read_uncommitted")) as consumer:
        consumer.assign({partition: offset})
        while offset < end_offset:
            start_time = time.monotonic()
            for fetch in consumer.fetch_partitions(_FETCH_TIMEOUT_SECONDS):
                with translate_corruption_errors(fetch.partition):
                    batches = fetch.get_verified_data_batches()
                transactional_batches = batches.take(batches.attributes & TRANSACTIONAL_FLAG != 0)
                if transactional_batches.record_count.sum() < fetch.next_offset - offset:
                    return False
                offset = fetch.next_offset
            if time.monotonic() - start_time >= _FETCH_TIMEOUT_SECONDS:
                raise BrokerError(
                    f"cannot read {partition}: no response in {_FETCH_TIMEOUT_SECONDS} s"
                )
    return True
