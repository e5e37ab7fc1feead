"""Keeps partitions that have only shared readings level with the others in event time.

The join needs no order between readings and rows. But what it retains of either is bounded, and
in a backlog Kafka timestamps may put all of one before the other.
"""

from collections.abc import Callable, Mapping

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.core.messages import TopicPartition
from streamreg.pipeline.observations import PartitionSlice
from streamreg.pipeline.partition_buffer import PartitionBuffer
from streamreg.pipeline.partition_clock import CONFIRMATION_ROW_COUNT
from streamreg.stats.moments import NO_SERIES_INDEX

_MAX_TRACKED_KEY_COUNT = 100_000
# After this many slices of readings, a key that has had one partition is taken to keep it.
_MIN_KEYED_SLICE_COUNT = 100


class SharedPartitions:
    """Records which partitions have shared readings, and which have the rows of series."""

    def __init__(self) -> None:
        self._reading_partitions: set[TopicPartition] = set()
        self._series_partitions: set[TopicPartition] = set()
        self._first_partition_by_key: dict[int, TopicPartition] = {}
        self._has_slices = self._has_split_key = False
        self._reading_slice_count = 0

    @property
    def may_split_keys(self) -> bool:
        """Whether one key's readings may be in several partitions. False without `input.shared`."""
        is_unknown = self._has_slices and self._reading_slice_count < _MIN_KEYED_SLICE_COUNT
        return self._has_split_key or is_unknown

    def record_slice(self, partition_slice: PartitionSlice) -> set[TopicPartition]:
        """Return the partitions that it shows to have a key in common."""
        keys, partition = partition_slice.batch.shared_keys, partition_slice.partition
        if keys is None:
            return set()
        self._has_slices = True
        if (partition_slice.series_indices[partition_slice.rows] != NO_SERIES_INDEX).any():
            self._series_partitions.add(partition)
        if not len(keys := keys[partition_slice.rows][keys[partition_slice.rows] != 0]):
            return set()
        self._reading_partitions.add(partition)
        self._reading_slice_count += 1
        first_partitions = self._first_partition_by_key
        if len(first_partitions) > _MAX_TRACKED_KEY_COUNT:
            first_partitions.clear()
        others = {first_partitions.setdefault(key, partition) for key in np.unique(keys).tolist()}
        if others == {partition}:
            return set()
        self._has_split_key = True
        return others | {partition}

    def find_deferred(
        self,
        ready_buffers: Mapping[TopicPartition, PartitionBuffer],
        is_overflowing: Callable[[], bool],
    ) -> set[TopicPartition]:
        """Return the partitions that must wait: those of readings alone, or all the others.

        In a topic where a partition has both, rows of series may be behind any reading.
        """
        mixed_topics = {each.topic for each in self._reading_partitions & self._series_partitions}
        sources = {each for each in self._reading_partitions if each.topic not in mixed_topics}
        sources &= ready_buffers.keys()
        if not sources or not (others := ready_buffers.keys() - sources):
            return set()
        count = CONFIRMATION_ROW_COUNT
        start_ns = min(_get_median_time(ready_buffers[each], slice(count)) for each in sources)
        end_ns = max(_get_median_time(ready_buffers[each], slice(-count, None)) for each in others)
        return sources if start_ns > end_ns and not is_overflowing() else others


def add_key_indices(series_indices: Ints, shared_keys: Ints) -> None:
    """Give the readings of each key an unused index, so that they are merged as a series is."""
    rows = np.flatnonzero((shared_keys != 0) & (series_indices == NO_SERIES_INDEX))
    key_indices = np.unique(shared_keys[rows], return_inverse=True)[1]
    series_indices[rows] = series_indices.max() + 1 + key_indices


def _get_median_time(buffer: PartitionBuffer, rows: slice) -> int:
    """Return the median event time of some rows of the first slice, which withstands wrong ones."""
    first_slice = buffer.ready_slices[0]
    times_ns = np.sort(first_slice.batch.event_times_ns[first_slice.rows][rows])
    return times_ns.item(len(times_ns) // 2)
