"""Reads the state topic: the latest record of each key, and then the records that follow."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Self

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin, TopicMetadata
from streamreg.connectors.kafka.batch_consumer import BatchConsumer
from streamreg.connectors.kafka.clients import BrokerError
from streamreg.core.errors import StreamregError
from streamreg.core.messages import TopicPartition
from streamreg.state import codec
from streamreg.state.codec import (
    CHECKPOINT_KEY_PREFIX,
    CorruptStateError,
    InstanceOffsets,
    StateEntry,
)
from streamreg.state.latest_records import ChangelogSnapshot, LatestRecords, RawRecord

_POLL_TIMEOUT_SECONDS = 0.2
_STALL_TIMEOUT_SECONDS = 20
_MAX_PAGE_COUNT_RETRIES = 3
_MAX_RETAINED_BYTES = 64 * 2**20

# Encoded values by (shard, key), in the order written.
type LatestValues = dict[tuple[int, str], bytes]
# Called with the fraction of the offsets that has been read.
type ProgressCallback = Callable[[float], None]


class ChangelogReader:
    """A consumer of the committed records of some shards of the state topic.

    It starts at `start_offsets`, or else at the log start. Every method may block, and raises
    BrokerError if the broker does not answer. Use it from one thread.
    """

    def __init__(
        self,
        config: ServiceConfig,
        admin: KafkaAdmin,
        shards: Iterable[int],
        start_offsets: Mapping[TopicPartition, int] | None = None,
    ) -> None:
        self._config, self._admin = config, admin
        self._partitions = [TopicPartition(config.state_topic, shard) for shard in shards]
        self.next_offsets = dict(start_offsets or admin.get_start_offsets(self._partitions))
        self._is_mid_commit: dict[int, bool] = {}  # by shard
        self._consumer = BatchConsumer(config.kafka, fetch_max_wait_ms=1000)
        self._consumer.assign(self.next_offsets)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def fetch_end_offsets(self) -> dict[TopicPartition, int]:
        """Return the high watermarks, since committed records may follow an open transaction."""
        return self._admin.get_end_offsets(self._partitions, include_open_transactions=True)

    def has_reached(self, end_offsets: Mapping[TopicPartition, int]) -> bool:
        return not self._count_unread(end_offsets)

    def read_latest_values(self) -> LatestValues:
        """Return the latest value of each live key, undecoded, so that corrupt state is read."""
        latest = LatestRecords()
        latest.apply_records(self.read_until(self.fetch_end_offsets()))
        return {(each.shard, each.key): each.value for each in latest if each.value is not None}

    def iter_records(self) -> Iterator[tuple[int, str, bytes | None]]:
        """Yield the shard, key and value of each record, up to the last stable offsets."""
        end_offsets = self._admin.get_end_offsets(self._partitions, include_open_transactions=False)
        return ((each.shard, each.key, each.value) for each in self.read_until(end_offsets))

    def read_snapshot(
        self,
        shard_count: int,
        on_progress: ProgressCallback | None = None,
        is_owner: bool = True,
    ) -> ChangelogSnapshot:
        """Read to the end of each shard, and return its checkpoint and pages.

        If `is_owner`, the checkpoints have complete offsets, and large state is not kept in memory
        but read again as its pages are popped. Otherwise other instances may commit meanwhile, and
        `poll_entries` continues from the result.

        Raises CorruptStateError if a record is invalid or in the wrong shard, or one is missing.
        """
        latest = LatestRecords(_MAX_RETAINED_BYTES if is_owner else math.inf)
        latest.apply_records(self.read_until(self.fetch_end_offsets(), on_progress))
        shards, retry_count = [partition.partition for partition in self._partitions], 0
        while True:
            self._read_to_commit_boundary(latest)
            snapshot = ChangelogSnapshot(shards, shard_count, latest, self._read_again)
            try:
                snapshot.check_page_counts()
            except CorruptStateError:
                # Compaction may have removed a record whose replacement has not been read yet.
                end_offsets = self.fetch_end_offsets()
                if retry_count == _MAX_PAGE_COUNT_RETRIES or self.has_reached(end_offsets):
                    raise
                latest.apply_records(self.read_until(end_offsets))
                retry_count += 1
            else:
                break
        if is_owner:
            snapshot.merge_offsets(self._read_offsets(snapshot.list_foreign_shards(), on_progress))
        return snapshot

    def poll_entries(self, shard_count: int, timeout_seconds: float) -> list[StateEntry]:
        """Return the next pages and checkpoints, without tombstones. They may end mid-commit."""
        records = self._poll_records(timeout_seconds)
        entries = (each.decode_entry(shard_count) for each in records if each.value is not None)
        return [entry for entry in entries if not isinstance(entry, InstanceOffsets)]

    def read_shard_count(self) -> int | None:
        """Return the shard count in the first valid record, or None if there is none."""
        for _, key, value in self.iter_records():
            # An invalid record matters only if it is its key's latest, as a restore checks.
            with contextlib.suppress(StreamregError):
                return codec.decode(key, value or b"").shard_count
        return None

    def _read_again(self, records: Iterable[RawRecord]) -> Iterator[RawRecord]:
        """Yield `records`, which are in the order written, with their values."""
        start_offsets: dict[TopicPartition, int] = {}
        end_offsets, positions = {}, set()
        for record in records:
            partition = TopicPartition(self._config.state_topic, record.shard)
            start_offsets.setdefault(partition, record.offset)
            end_offsets[partition] = record.offset + 1
            positions.add((record.shard, record.offset))
        shards = [partition.partition for partition in start_offsets]
        with ChangelogReader(self._config, self._admin, shards, start_offsets) as reader:
            for record in reader.read_until(end_offsets):
                if (record.shard, record.offset) in positions:
                    positions.remove((record.shard, record.offset))
                    yield record
        if positions:
            raise BrokerError(f"{self._config.state_topic} was compacted while it was being read")

    def _read_offsets(
        self, shards: set[int], on_progress: ProgressCallback | None
    ) -> LatestRecords:
        """Return the `InstanceOffsets` records of `shards`."""
        latest = LatestRecords()
        if shards:
            with ChangelogReader(self._config, self._admin, shards) as reader:
                on_foreign_progress = (lambda _: on_progress(1)) if on_progress else None
                records = reader.read_until(reader.fetch_end_offsets(), on_foreign_progress)
                latest.apply_records(record for record in records if record.is_offsets)
        return latest

    def _poll_records(self, timeout_seconds: float) -> list[RawRecord]:
        records: list[RawRecord] = []
        next_offsets = {}
        for batch in self._consumer.poll(timeout_seconds):
            (partition_range,) = batch.partition_ranges
            shard, offsets = partition_range.topic_partition.partition, batch.offsets.tolist()
            records += [
                RawRecord(
                    shard, offsets[row], key.decode(errors="replace"), batch.values.get_bytes(row)
                )
                for row, key in enumerate(batch.keys.to_list())
            ]
            next_offsets[partition_range.topic_partition] = partition_range.next_offset
        # Updated last, so that an error in the poll does not skip records that were not returned.
        self.next_offsets |= next_offsets
        for record in records:
            self._is_mid_commit[record.shard] = not record.key.startswith(CHECKPOINT_KEY_PREFIX)
        return records

    def _read_to_commit_boundary(self, latest: LatestRecords) -> None:
        """A fetch may end inside a commit that began after the end offsets were fetched."""
        while partitions := [
            partition
            for partition in self._partitions
            if self._is_mid_commit.get(partition.partition)
        ]:
            end_offsets = self._admin.get_end_offsets(partitions, include_open_transactions=True)
            if self.has_reached(end_offsets):
                break
            latest.apply_records(self.read_until(end_offsets))

    def read_until(
        self, end_offsets: Mapping[TopicPartition, int], on_progress: ProgressCallback | None = None
    ) -> Iterator[RawRecord]:
        """Yield the records at least up to `end_offsets`."""
        total_count = unread_count = self._count_unread(end_offsets)
        deadline = time.monotonic() + _STALL_TIMEOUT_SECONDS
        while unread_count:
            yield from self._poll_records(_POLL_TIMEOUT_SECONDS)
            if self._count_unread(end_offsets) < unread_count:
                unread_count = self._count_unread(end_offsets)
                deadline = time.monotonic() + _STALL_TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                lagging_partitions = ", ".join(
                    str(partition)
                    for partition, end_offset in end_offsets.items()
                    if self.next_offsets[partition] < end_offset
                )
                raise BrokerError(
                    f"cannot finish reading {lagging_partitions}: a transaction is still open "
                    "there, or the broker is down"
                )
            if on_progress:
                on_progress(1 - unread_count / total_count)
        if on_progress:
            on_progress(1)

    def _count_unread(self, end_offsets: Mapping[TopicPartition, int]) -> int:
        return sum(
            max(end_offset - self.next_offsets[partition], 0)
            for partition, end_offset in end_offsets.items()
        )


def fetch_shard_count(config: ServiceConfig, admin: KafkaAdmin, state_topic: TopicMetadata) -> int:
    """Return the shard count of the first start, even if `state_topic` has gained partitions."""
    with ChangelogReader(config, admin, shards=[0]) as reader:
        return reader.read_shard_count() or state_topic.partition_count
