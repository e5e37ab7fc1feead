"""A consumer that returns columnar message batches, with no Python object per record."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from typing import Any

import kafka
from kafka import errors

from streamreg.config.kafka import KafkaConfig
from streamreg.connectors.kafka.batches import CorruptBatchError
from streamreg.connectors.kafka.clients import BrokerError, create_client, translate_kafka_errors
from streamreg.connectors.kafka.internals.fetcher import BatchFetcher
from streamreg.connectors.kafka.polled_batches import PolledBatches
from streamreg.connectors.kafka.records import PartitionFetch, RecordBatchReader
from streamreg.core.messages import BATCH_BYTES, MessageBatch, TopicPartition, get_batch_bytes

_FETCH_LIMIT_SETTINGS = {"fetch_max_bytes", "max_partition_fetch_bytes"}
_TOTAL_FETCH_BYTES = 8 * 2**20
_MIN_PARTITION_FETCH_BYTES = 128 * 1024


class OffsetOutOfRangeError(BrokerError):
    """A fetch offset is outside its log, because of retention or log truncation."""


class BatchConsumer:
    """A `KafkaConsumer` whose records are parsed by compiled kernels.

    `settings` override the client settings in `config`.
    """

    def __init__(self, config: KafkaConfig, **settings: Any) -> None:
        self.client = create_client(kafka.KafkaConsumer, config, **settings)
        self._fetcher = BatchFetcher(self.client)
        self._batch_reader = RecordBatchReader()
        # Limits that the user has set are never scaled.
        self._base_fetch_limits = {
            name: self._fetcher.get_setting(name)
            for name in _FETCH_LIMIT_SETTINGS - config.client.keys()
        }
        self._scale_fetch_limits([])

    def poll(self, timeout_seconds: float) -> PolledBatches:
        """Fetch now, and return an iterable that decompresses and parses one batch at a time.

        A batch may be empty, and only advance its partition's offset.
        """
        fetches: defaultdict[TopicPartition, list[PartitionFetch]] = defaultdict(list)
        for fetch in self.fetch_partitions(timeout_seconds):
            fetches[fetch.partition].append(fetch)
        return PolledBatches(
            {partition: self._parse_fetches(each) for partition, each in fetches.items()},
            {partition: each[-1].next_offset for partition, each in fetches.items()},
        )

    def fetch_partitions(self, timeout_seconds: float) -> list[PartitionFetch]:
        """Return the unparsed data of the completed fetches, and send the next requests."""
        with translate_kafka_errors("read from Kafka"):
            may_block = not self._fetcher.has_response
            try:
                by_partition = self.client.poll(timeout_seconds * 1000, max_records=sys.maxsize)
            except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
                raise OffsetOutOfRangeError(f"an offset is no longer in its log: {error}") from None
            fetches = [fetch for entries in by_partition.values() for fetch in entries]
            if fetches:
                self._scale_fetch_limits(fetches)
            if fetches and may_block:  # kafka-python does not prefetch after a poll that blocked.
                self._fetcher.send_fetches()
        return fetches

    def assign(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Read these partitions from `offsets`, without a consumer group."""
        self.client.assign([kafka.TopicPartition(*partition) for partition in offsets])
        for partition, offset in offsets.items():
            self.seek(partition, offset)

    def seek(self, partition: TopicPartition, offset: int) -> None:
        self.client.seek(kafka.TopicPartition(*partition), offset)

    def set_paused_partitions(self, partitions: Set[TopicPartition]) -> None:
        """Pause `partitions`, and resume all others."""
        currently_paused = self.client.paused()
        requested = {kafka.TopicPartition(*partition) for partition in partitions}
        self.client.pause(*requested - currently_paused)
        self.client.resume(*currently_paused - requested)

    def close(self) -> None:
        with translate_kafka_errors("leave the group"):
            self.client.close(autocommit=False, timeout_ms=1000)

    def _scale_fetch_limits(self, fetches: list[PartitionFetch]) -> None:
        """Scale the fetch limits to the batch size that suits the mean record size."""
        record_count = sum(int(fetch.batches.record_count.sum()) for fetch in fetches)
        record_bytes = sum(len(fetch.data) for fetch in fetches) / max(record_count, 1)
        for name, base_limit in self._base_fetch_limits.items():
            limit = base_limit * get_batch_bytes(record_bytes) // BATCH_BYTES
            self._fetcher.set_setting(name, limit)

    def _parse_fetches(self, fetches: list[PartitionFetch]) -> Iterator[MessageBatch]:
        for fetch in fetches:
            with translate_corruption_errors(fetch.partition):
                yield from self._batch_reader.read_messages(fetch)


def limit_partition_fetches(config: KafkaConfig, partition_count: int) -> dict[str, int]:
    """Return the setting that divides the fetch budget, since a merge buffers every partition."""
    if "max_partition_fetch_bytes" in config.client:
        return {}
    share_bytes = max(_TOTAL_FETCH_BYTES // partition_count, _MIN_PARTITION_FETCH_BYTES)
    return {"max_partition_fetch_bytes": min(share_bytes, BATCH_BYTES)}


@contextlib.contextmanager
def translate_corruption_errors(partition: TopicPartition) -> Iterator[None]:
    """Convert a `CorruptBatchError` to a `BrokerError` that names `partition`."""
    try:
        yield
    except CorruptBatchError as error:
        raise BrokerError(f"cannot read {partition}: {error}") from None
