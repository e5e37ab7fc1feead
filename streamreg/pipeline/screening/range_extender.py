"""The outlier rule's shortcut for the series whose ranges a batch extends only a little.

The rule would accept each of those rows, at many times the cost of finding the extremes.
"""

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import kernel
from streamreg.pipeline.screening.outlier_rule import ValueRanges

_MAX_WIDTH_RATIO = 3


class RangeExtender:
    """Keeps scratch space, so that the cost of a batch does not grow with the series count."""

    def __init__(self, field_count: int) -> None:
        self._min_max, self._row_counts = np.zeros((0, field_count, 2)), np.zeros(0, np.int64)

    def extend_ranges(
        self, ranges: ValueRanges, is_ordinary: Mask, series_indices: Ints, fields: Floats
    ) -> int:
        """Add the rows of ordinary series to `ranges`, and return the count of the other series.

        `is_ordinary` marks the candidates, and is cleared for a series that has no range or whose
        range would more than triple. `fields` has the shape (fields, rows), and is finite.
        """
        self._min_max = tables.ensure_capacity(self._min_max, len(is_ordinary))
        self._row_counts = tables.ensure_capacity(self._row_counts, len(is_ordinary))
        present_series = np.empty(len(series_indices), np.int64)
        scratch = self._min_max, self._row_counts, present_series
        return _extend_ranges(ranges, is_ordinary, series_indices, fields, *scratch)


@kernel
def _extend_ranges(
    ranges: ValueRanges,
    is_ordinary: Mask,
    series_indices: Ints,
    fields: Floats,
    min_max: Floats,
    row_counts: Ints,
    present_series: Ints,
) -> int:
    """`row_counts` is zero before and after."""
    present_count, other_count = 0, 0
    for row in range(len(series_indices)):
        index = np.uint64(series_indices[row])
        if not row_counts[index]:
            present_series[present_count], present_count = index, present_count + 1
            for field in range(len(fields)):
                min_max[index, field, 0] = ranges.min_max[index, field, 0]
                min_max[index, field, 1] = ranges.min_max[index, field, 1]
        row_counts[index] += 1
    for field in range(len(fields)):
        for row in range(len(series_indices)):
            index, value = np.uint64(series_indices[row]), fields[field, row]
            if not min_max[index, field, 0] <= value <= min_max[index, field, 1]:
                min_max[index, field, 0] = min(min_max[index, field, 0], value)
                min_max[index, field, 1] = max(min_max[index, field, 1], value)
    for series_index in present_series[:present_count]:
        old, new = ranges.min_max[series_index], min_max[series_index]
        for field in range(len(fields)):
            is_ordinary[series_index] &= (ranges.value_count[series_index, field] > 0) & (
                new[field, 1] - new[field, 0] <= _MAX_WIDTH_RATIO * (old[field, 1] - old[field, 0])
            )
        if is_ordinary[series_index]:
            for field in range(len(fields)):
                old[field, 0], old[field, 1] = new[field, 0], new[field, 1]
                ranges.value_count[series_index, field] += row_counts[series_index]
        else:
            other_count += 1
        row_counts[series_index] = 0
    return other_count
