"""Merges input partitions into the order that a live stream would have had.

It works up to one barrier at a time: the end offsets of all partitions at some instant. In a
backlog one partition's fetch can be hours ahead of another's, so no row is released until every
partition that lags the barrier has rows buffered. An idle partition blocks nothing.
"""

import heapq
from collections.abc import Callable, Iterable, Mapping, Set

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.core.jit import kernel
from streamreg.core.messages import TopicPartition
from streamreg.core.tables import ensure_capacity
from streamreg.pipeline.interleaving import interleave_partitions
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.observations import PartitionSlice
from streamreg.pipeline.partition_buffer import PartitionBuffer
from streamreg.pipeline.partition_clock import CONFIRMATION_ROW_COUNT
from streamreg.pipeline.shared.pacing import SharedPartitions, add_key_indices
from streamreg.pipeline.timestamp_spikes import suppress_spikes
from streamreg.stats.moments import NO_SERIES_INDEX

# Relative to a partition's equal share of the buffer budget.
_SUFFICIENT_UTILIZATION, _FULL_UTILIZATION = 0.5, 1.0
# Partitions that share no series need no lookahead. With less than this, most fetch requests would
# omit some partitions, and twice as many would be sent.
_INDEPENDENT_FULL_UTILIZATION, _INDEPENDENT_FULL_SLICE_COUNT = 0.4, 3
# Large messages exceed their share, and instances that merge in very different orders keep each
# other's buffers filling. So past this multiple of the whole budget, ordering is relaxed.
_OVERFLOW_FRACTION = 4.0
# Small slices are processed together, since a batch has the fixed cost of about 3,000 rows.
_TARGET_ROW_COUNT = 20_000
# Special values of a partition id, which otherwise counts from 1.
_NO_PARTITION, _MULTIPLE_PARTITIONS = 0, -1


class PartitionMerger:
    """Buffers the slices of every input partition, and returns them as merged batches."""

    def __init__(
        self, start_offsets: Mapping[TopicPartition, int], has_peers: bool = False
    ) -> None:
        """With `has_peers`, the whole budget is used, to cover the delay of resuming a fetch."""
        self._has_peers = has_peers
        self._buffers = {
            partition: PartitionBuffer(offset) for partition, offset in start_offsets.items()
        }
        self._partition_ids = {partition: id_ for id_, partition in enumerate(start_offsets, 1)}
        self._partition_id_by_series = np.zeros(0, np.int64)
        # An open transaction hides their next rows, so they lag even at the barrier.
        self.blocked_partitions: set[TopicPartition] = set()
        self._nonempty_partitions: set[TopicPartition] = set()
        self._overlapping_partitions: set[TopicPartition] = (
            set()
        )  # share a series with another partition
        self.shared_partitions = SharedPartitions()

    @property
    def processed_offsets(self) -> dict[TopicPartition, int]:
        """By partition, the offset after the rows that `pop_ready_batch` has returned."""
        return {partition: buffer.processed_offset for partition, buffer in self._buffers.items()}

    @property
    def fetched_offsets(self) -> dict[TopicPartition, int]:
        """By partition, the offset after the rows that have been buffered."""
        return {partition: buffer.fetched_offset for partition, buffer in self._buffers.items()}

    @property
    def independent_partitions(self) -> set[TopicPartition]:
        """The partitions that have delivered rows, none of a series that another one has."""
        return self._nonempty_partitions - self._overlapping_partitions

    @property
    def lagging_partitions(self) -> set[TopicPartition]:
        """The partitions that are blocked, or have not been fetched up to the barrier."""
        return self.blocked_partitions | {
            partition
            for partition, buffer in self._buffers.items()
            if buffer.fetched_offset < buffer.barrier_offset
        }

    @property
    def needs_new_barrier(self) -> bool:
        """Whether rows are buffered beyond a barrier that every partition has reached."""
        has_deferred_rows = any(buffer.deferred_slices for buffer in self._buffers.values())
        return has_deferred_rows and self.lagging_partitions == self.blocked_partitions

    @property
    def full_partitions(self) -> set[TopicPartition]:
        """The partitions whose fetches should pause."""
        return set(filter(self._is_full, self._buffers))

    @property
    def required_partitions(self) -> set[TopicPartition]:
        """The lagging partitions that have too few rows buffered to be interleaved."""
        return {
            partition
            for partition in self.lagging_partitions
            if self._get_utilization(partition) < _SUFFICIENT_UTILIZATION
            and not self._is_full(partition)
        }

    def set_barrier(self, end_offsets: Mapping[TopicPartition, int]) -> None:
        for partition, buffer in self._buffers.items():
            buffer.set_barrier(end_offsets[partition])

    def add_slices(self, slices: Iterable[PartitionSlice]) -> None:
        """Buffer `slices`, and record which partitions share a series."""
        for partition_slice in slices:
            self._buffers[partition_slice.partition].append_slice(partition_slice)
            if partition_slice.row_count:
                self._nonempty_partitions.add(partition_slice.partition)
            self._overlapping_partitions |= self.shared_partitions.record_slice(partition_slice)
            series_indices = partition_slice.series_indices[partition_slice.rows]
            self._partition_id_by_series = ensure_capacity(
                self._partition_id_by_series, int(series_indices.max(initial=NO_SERIES_INDEX)) + 1
            )
            is_overlapping = np.zeros(len(self._partition_ids) + 1, np.bool_)
            partition_id = self._partition_ids[partition_slice.partition]
            if _mark_overlapping_partitions(
                self._partition_id_by_series, series_indices, partition_id, is_overlapping
            ):
                self._overlapping_partitions.update(
                    partition
                    for partition, id_ in self._partition_ids.items()
                    if is_overlapping[id_]
                )

    def delete_series(self, series_indices: Ints) -> None:
        """Clear the partitions recorded for `series_indices`, which new series may reuse."""
        partition_ids = self._partition_id_by_series
        partition_ids[series_indices[series_indices < len(partition_ids)]] = _NO_PARTITION

    def get_buffered_series_indices(self) -> Ints:
        """Return the series index of each buffered row that has one."""
        parts = [
            partition_slice.series_indices[partition_slice.rows]
            for buffer in self._buffers.values()
            for partition_slice in buffer.slices
        ]
        series_indices = np.concatenate([np.zeros(0, np.int64), *parts])
        return series_indices.compress(series_indices != NO_SERIES_INDEX)

    def pop_ready_batch(self, watermark_ns: int) -> MergedBatch | None:
        """Remove and return the next rows in merge order, or None if more must be fetched first.

        The rows count as processed, so the caller must process them before it commits.
        """
        lagging, required = self.lagging_partitions, self.required_partitions
        if required and self._is_overflowing():
            lagging, required = lagging - required, set()
        ready_buffers = {
            partition: buffer for partition, buffer in self._buffers.items() if buffer.ready_slices
        }
        if not ready_buffers or not lagging <= ready_buffers.keys():
            return None
        if deferred := self.shared_partitions.find_deferred(ready_buffers, self._is_overflowing):
            ready_buffers = {
                key: each for key, each in ready_buffers.items() if key not in deferred
            }
            lagging, required = lagging - deferred, required - deferred
        if len(ready_buffers) > 1 and not self._overlapping_partitions.isdisjoint(ready_buffers):
            if required:
                return None
            return MergedBatch(*_pop_interleaved(ready_buffers, lagging), watermark_ns)
        # No series spans these partitions, so whole slices keep every series in order.
        if lagging:
            return MergedBatch(_pop_earliest_slices(ready_buffers, lagging), None, watermark_ns)
        slices = [buffer.pop_slice() for buffer in ready_buffers.values()]
        return MergedBatch(slices, None, watermark_ns)

    def _is_full(self, partition: TopicPartition) -> bool:
        slice_count = len(self._buffers[partition].ready_slices)
        needs_lookahead = self._has_peers or self._overlapping_partitions
        if needs_lookahead or slice_count < _INDEPENDENT_FULL_SLICE_COUNT:
            return self._get_utilization(partition) >= _FULL_UTILIZATION
        return self._get_utilization(partition) >= _INDEPENDENT_FULL_UTILIZATION

    def _is_overflowing(self) -> bool:
        return sum(each.buffer_fraction for each in self._buffers.values()) > _OVERFLOW_FRACTION

    def _get_utilization(self, partition: TopicPartition) -> float:
        return len(self._buffers) * self._buffers[partition].buffer_fraction


def _pop_earliest_slices(
    buffers: Mapping[TopicPartition, PartitionBuffer], lagging_partitions: Set[TopicPartition]
) -> list[PartitionSlice]:
    """Pop slices by end timestamp, until a lagging partition has none or they fill a batch."""
    heap = [(_get_first_slice_end_timestamp(buffer), key) for key, buffer in buffers.items()]
    heapq.heapify(heap)
    slices, row_count = [], 0
    while row_count < _TARGET_ROW_COUNT:
        buffer = buffers[partition := heapq.heappop(heap)[1]]
        slices.append(buffer.pop_slice())
        row_count += slices[-1].row_count
        if buffer.ready_slices:
            heapq.heappush(heap, (_get_first_slice_end_timestamp(buffer), partition))
        elif partition in lagging_partitions:
            break
    return slices


def _get_first_slice_end_timestamp(buffer: PartitionBuffer) -> int:
    """Return the least of the last few timestamps, so that a wrong one delays no partition."""
    first_slice = buffer.ready_slices[0]
    timestamps_ns = first_slice.batch.record_timestamps_ns[first_slice.rows]
    return int(min(timestamps_ns[-CONFIRMATION_ROW_COUNT:].tolist()))


def _get_shared_keys(partition_slice: PartitionSlice) -> Ints:
    keys = partition_slice.batch.shared_keys
    return np.zeros_like(partition_slice.series_indices) if keys is None else keys


def _pop_interleaved(
    buffers: Mapping[TopicPartition, PartitionBuffer], lagging_partitions: Set[TopicPartition]
) -> tuple[list[PartitionSlice], Ints]:
    """Pop the rows that can be ordered. Return their slices, and indices into those in order."""
    queues = [buffer.ready_slices for buffer in buffers.values()]

    def concatenate_column(get_column: Callable[[PartitionSlice], Ints]) -> Ints:
        return np.concatenate([get_column(part)[part.rows] for queue in queues for part in queue])

    partition_starts = np.cumsum([0, *(sum(part.row_count for part in queue) for queue in queues)])
    series_indices = concatenate_column(lambda part: part.series_indices)
    if any(part.batch.shared_keys is not None for queue in queues for part in queue):
        add_key_indices(series_indices, concatenate_column(_get_shared_keys))
    event_times_ns = concatenate_column(lambda part: part.batch.event_times_ns)
    record_timestamps_ns = concatenate_column(lambda part: part.batch.record_timestamps_ns)
    is_lagging = np.array([partition in lagging_partitions for partition in buffers])
    suppress_spikes(event_times_ns, record_timestamps_ns, partition_starts, is_lagging)
    order = interleave_partitions(
        series_indices,
        event_times_ns,
        record_timestamps_ns,
        concatenate_column(lambda part: part.batch.messages.offsets),
        partition_starts,
        is_lagging,
    )
    is_released = np.zeros(partition_starts[-1], np.bool_)
    is_released[order] = True
    row_counts = np.add.reduceat(is_released, partition_starts[:-1], dtype=np.int64).tolist()
    slices = []
    for buffer, row_count in zip(buffers.values(), row_counts, strict=True):
        slices += buffer.pop_rows(row_count)
    order = order.compress(series_indices.take(order) != NO_SERIES_INDEX)
    return slices, is_released.cumsum().take(order) - 1


@kernel
def _mark_overlapping_partitions(
    partition_id_by_series: Ints, series_indices: Ints, partition_id: int, is_overlapping: Mask
) -> bool:
    """Mark the partitions that share a series with `partition_id`. Return whether any does."""
    for series_index in series_indices:
        if series_index == NO_SERIES_INDEX:
            continue
        previous_id = partition_id_by_series[series_index]
        if previous_id == _NO_PARTITION:
            partition_id_by_series[series_index] = partition_id
        elif previous_id != partition_id:
            is_overlapping[partition_id] = is_overlapping[max(previous_id, 0)] = True
            partition_id_by_series[series_index] = _MULTIPLE_PARTITIONS
    return bool(is_overlapping[partition_id])
