"""The fetched rows of one input partition that have not been processed."""

import itertools
from collections import deque
from collections.abc import Iterable

from streamreg.core.messages import get_batch_bytes
from streamreg.pipeline.observations import ObservationBatch, PartitionSlice

# The buffer budget, over all partitions.
MAX_BUFFERED_ROW_COUNT, _MAX_BUFFERED_BATCH_COUNT = 320_000, 16
_ROW_ERROR_BYTES = 300


def compute_buffer_fractions(batch: ObservationBatch) -> list[float]:
    """Return the fraction of the buffer budget that each partition range of `batch` uses."""
    messages = batch.messages
    batch_bytes = messages.buffer_bytes + _ROW_ERROR_BYTES * len(batch.row_errors)
    batch_bytes += batch.fields.nbytes + 2 * len(batch.models) * messages.size
    bytes_per_row = batch_bytes / max(messages.size, 1)
    max_bytes = _MAX_BUFFERED_BATCH_COUNT * get_batch_bytes(bytes_per_row)
    fraction_per_row = max(1 / MAX_BUFFERED_ROW_COUNT, bytes_per_row / max_bytes)
    return [
        partition_range.message_count * fraction_per_row
        for partition_range in messages.partition_ranges
    ]


class PartitionBuffer:
    """A queue of one partition's slices, divided at the barrier. Each offset is exclusive."""

    def __init__(self, offset: int) -> None:
        self.processed_offset = self.fetched_offset = self.barrier_offset = offset
        self.ready_slices: deque[PartitionSlice] = deque()  # before the barrier
        self.deferred_slices: deque[PartitionSlice] = deque()
        self.buffer_fraction = 0.0  # the sum over `slices`

    @property
    def slices(self) -> Iterable[PartitionSlice]:
        return itertools.chain(self.ready_slices, self.deferred_slices)

    def append_slice(self, partition_slice: PartitionSlice) -> None:
        # For a peer's sake, a partition may be fetched from before this instance's offset.
        self.fetched_offset = max(self.fetched_offset, partition_slice.next_offset)
        if partition_slice.row_count:
            self.deferred_slices.append(partition_slice)
            self.buffer_fraction += partition_slice.buffer_fraction
            self.set_barrier(self.barrier_offset)
        elif queue := self.deferred_slices or self.ready_slices:
            # An empty slice only advances the offset past transaction markers.
            queue[-1] = queue[-1]._replace(next_offset=partition_slice.next_offset)
        else:
            self.processed_offset = self.fetched_offset

    def set_barrier(self, offset: int) -> None:
        """Advance the barrier to `offset`, which makes the rows before it ready."""
        self.barrier_offset = max(self.barrier_offset, offset)
        deferred = self.deferred_slices
        while deferred and (row_count := deferred[0].count_rows_before(self.barrier_offset)):
            self.ready_slices.append(_pop_prefix(deferred, row_count))
        if deferred and not self.ready_slices:
            first_offset = int(deferred[0].batch.messages.offsets[deferred[0].start])
            self.processed_offset = max(self.processed_offset, first_offset)

    def pop_slice(self, max_row_count: int | None = None) -> PartitionSlice:
        """Remove and return the first ready slice, or its prefix, and mark it as processed."""
        partition_slice = _pop_prefix(self.ready_slices, max_row_count)
        self.processed_offset = max(self.processed_offset, partition_slice.next_offset)
        self.buffer_fraction = sum(each.buffer_fraction for each in self.slices)
        return partition_slice

    def pop_rows(self, row_count: int) -> list[PartitionSlice]:
        """Remove and return the slices that hold the first `row_count` ready rows."""
        slices = []
        while row_count:
            slices.append(self.pop_slice(row_count))
            row_count -= slices[-1].row_count
        return slices


def _pop_prefix(queue: deque[PartitionSlice], max_row_count: int | None) -> PartitionSlice:
    partition_slice = queue.popleft()
    if max_row_count is not None and partition_slice.row_count > max_row_count:
        partition_slice, remainder = partition_slice.split_at(max_row_count)
        queue.appendleft(remainder)
    return partition_slice
