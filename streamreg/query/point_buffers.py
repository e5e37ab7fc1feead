"""Fixed-size ring buffers of the most recent rows of a few series."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.core.durations import MILLISECOND_NS
from streamreg.core.jit import kernel
from streamreg.stats.moments import to_unsigned
from streamreg.stats.row_batch import RowBatch

MAX_POINT_COUNT = 300
_UNSIGNED_POINT_COUNT = np.uint64(MAX_POINT_COUNT)


class PointRingBuffers(NamedTuple):
    """Each array is indexed by buffer index. A point is Unix milliseconds, then the variables."""

    points: Floats  # (buffer_count, MAX_POINT_COUNT, 1 + variable_count)
    append_counts: Ints  # including the points that have been overwritten
    generations: Ints  # incremented when the buffer is assigned to another series

    def get_points(self, buffer_index: int) -> Floats:
        """Return a view of one buffer's points, in no particular order."""
        return self.points[buffer_index, : min(self.append_counts[buffer_index], MAX_POINT_COUNT)]


def allocate_buffers(buffer_count: int, variable_count: int) -> PointRingBuffers:
    append_counts, generations = np.zeros((2, buffer_count), np.int64)
    points = np.empty((buffer_count, MAX_POINT_COUNT, 1 + variable_count))
    return PointRingBuffers(points, append_counts, generations)


@kernel
def append_rows(buffers: PointRingBuffers, buffer_by_series: Ints, rows: RowBatch) -> None:
    """Append each row to its series' buffer.

    Skips a row whose series index is out of the range of `buffer_by_series`, or maps to a
    negative buffer index.
    """
    for row in range(len(rows.series_indices)):
        series_index = to_unsigned(rows.series_indices[row])  # A negative one is out of range.
        if (
            series_index < to_unsigned(len(buffer_by_series))
            and buffer_by_series[series_index] >= 0
        ):
            buffer_index = to_unsigned(buffer_by_series[series_index])
            position = to_unsigned(buffers.append_counts[buffer_index]) % _UNSIGNED_POINT_COUNT
            buffers.append_counts[buffer_index] += 1
            point = buffers.points[buffer_index, position]
            point[0] = rows.event_times_ns[row] / MILLISECOND_NS
            for variable in range(len(rows.values)):
                point[1 + variable] = rows.values[variable, row, 0]


@kernel
def append_buffers(target: PointRingBuffers, source: PointRingBuffers) -> None:
    """Append each buffer of `source` to that of `target`, unless their generations differ."""
    for buffer_index, append_count in enumerate(source.append_counts):
        if source.generations[buffer_index] != target.generations[buffer_index]:
            continue
        for point_number in range(max(append_count - MAX_POINT_COUNT, 0), append_count):
            position = target.append_counts[buffer_index] % MAX_POINT_COUNT
            target.append_counts[buffer_index] += 1
            for column in range(target.points.shape[2]):
                value = source.points[buffer_index, point_number % MAX_POINT_COUNT, column]
                target.points[buffer_index, position, column] = value
