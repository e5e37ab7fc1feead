"""Makes kafka-python's fetcher return one object per fetched partition, not one per record."""

from collections.abc import Callable
from typing import Any

import kafka
from kafka import errors

from streamreg.connectors.kafka import batches
from streamreg.connectors.kafka.records import PartitionFetch
from streamreg.core.binary_arrays import as_byte_array
from streamreg.core.messages import TopicPartition


class BatchFetcher:
    """Patches a `KafkaConsumer` so that its `poll` returns `PartitionFetch` objects as records."""

    def __init__(self, consumer: Any) -> None:
        self._fetcher = consumer._fetcher
        self._fetcher.PartitionRecords = _UnparsedPartitionRecords

    @property
    def has_response(self) -> bool:
        """Whether a fetch response has arrived that no poll has returned."""
        return bool(self._fetcher._completed_fetches)

    def get_setting(self, name: str) -> int:
        return int(self._fetcher.config[name])

    def set_setting(self, name: str, value: int) -> None:
        """Change a consumer setting for the fetch requests that follow."""
        self._fetcher.config[name] = value

    def send_fetches(self) -> None:
        self._fetcher.send_fetches()


class _UnparsedPartitionRecords:
    """Replaces the fetcher's `PartitionRecords`. Its only record is a `PartitionFetch`.

    kafka-python dictates the names of the parameters, public attributes and methods.
    """

    def __init__(
        self,
        fetch_offset: int,
        topic_partition: kafka.TopicPartition,
        records: Any,
        *,
        aborted_transactions: list[Any] | None,
        on_drain: Callable[[_UnparsedPartitionRecords], None],
        **unused: Any,
    ) -> None:
        self.topic_partition = topic_partition
        self.next_fetch_offset = fetch_offset
        self.leader_epoch = -1
        self.bytes_read = 0
        self._buffer: bytes | None = records._buffer
        self._aborted_transactions = [
            (transaction.producer_id, transaction.first_offset)
            for transaction in aborted_transactions or ()
        ]
        self._on_drain = on_drain

    def __bool__(self) -> bool:
        return self._buffer is not None

    def take(self, limit: int) -> list[PartitionFetch]:
        data, partition = as_byte_array(self._buffer or b""), TopicPartition(*self.topic_partition)
        self.bytes_read = len(data)
        self.drain()
        if not len(data):
            return []
        try:
            headers = batches.scan_batch_headers(data)
        except batches.CorruptBatchError as error:
            raise errors.CorruptRecordError(f"{partition}: {error}") from None
        first_offset, next_offset = self.next_fetch_offset, int(headers.next_offset[-1])
        self.next_fetch_offset = next_offset
        self.leader_epoch = int(headers.leader_epoch[-1])
        return [
            PartitionFetch(
                partition, first_offset, next_offset, data, headers, self._aborted_transactions
            )
        ]

    def drain(self) -> None:
        if self._buffer is not None:
            self._buffer = None
            self._on_drain(self)
