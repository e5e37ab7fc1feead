"""Moments of consecutive rows, in segments that are shorter the more recent they are.

This is an exponential histogram (Datar et al., 2002) with a fixed number of buckets. Values are
float64, relative to the first row. The variables are the predictors followed by the response.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper
from streamreg.stats.packed_triangles import get_packed_index

SEGMENT_COUNT = 24
_NEW_SEGMENT_ROW_COUNT = 4
# Added to a segment's age in rows, so that the newest segments can merge too.
_AGE_OFFSET = 16
# Ages above this fraction of all rows count as equal, so that no segment spans much of the history.
_MAX_AGE_FRACTION = 0.25


class RecentSegments(NamedTuple):
    """An array of histories. Segment 0 of each is the newest, and unused ones are all zeros."""

    origin: Floats  # (histories, variables): the first row
    newest_row: Floats  # (histories, variables), relative to `origin`
    newest_time_ns: Ints
    row_count: Ints  # (histories, segments)
    first_time_ns: Ints  # (histories, segments)
    mean: Floats  # (histories, segments, variables), relative to `origin`
    comoment: Floats  # a packed triangle for each segment
    # Of the differences between each row and the one before it. A row out of order has none.
    difference_count: Ints  # (histories, segments)
    difference_products: Floats  # a packed triangle for each segment
    max_jump: Floats  # (histories, segments): the greatest absolute difference of the response


def allocate_recent_segments(count: int, variable_count: int) -> RecentSegments:
    """Return `count` empty histories."""
    shape, triangle_size = (count, SEGMENT_COUNT), variable_count * (variable_count + 1) // 2
    return RecentSegments(
        origin=np.zeros((count, variable_count)),
        newest_row=np.zeros((count, variable_count)),
        newest_time_ns=np.zeros(count, np.int64),
        row_count=np.zeros(shape, np.int64),
        first_time_ns=np.zeros(shape, np.int64),
        mean=np.zeros((*shape, variable_count)),
        comoment=np.zeros((*shape, triangle_size)),
        difference_count=np.zeros(shape, np.int64),
        difference_products=np.zeros((*shape, triangle_size)),
        max_jump=np.zeros(shape),
    )


@helper
def add_row(
    segments: RecentSegments, index: int, time_ns: int, values: Floats, row: int, scratch: Floats
) -> None:
    """Add a row to the segment of history `index` that covers `time_ns`.

    `values` has shape (variables, rows, 2), and `scratch` has shape (2, variables).
    """
    point, deviation, variable_count = scratch[0], scratch[1], len(values)
    row_counts, first_times_ns = segments.row_count[index], segments.first_time_ns[index]
    is_first, segment = row_counts[0] == 0, 0
    for i in range(variable_count):
        if is_first:
            segments.origin[index, i] = values[i, row, 0]
        point[i] = (values[i, row, 0] - segments.origin[index, i]) + values[i, row, 1]
    if is_first or time_ns >= segments.newest_time_ns[index]:
        if row_counts[0] >= _NEW_SEGMENT_ROW_COUNT:
            _open_segment(segments, index, deviation)
        for i in range(variable_count):
            deviation[i] = point[i] - segments.newest_row[index, i]
            segments.newest_row[index, i] = point[i]
        segments.newest_time_ns[index] = time_ns
        if not is_first:
            segments.difference_count[index, 0] += 1
            _add_outer_product(segments.difference_products[index, 0], deviation, 1.0)
            segments.max_jump[index, 0] = max(segments.max_jump[index, 0], abs(deviation[-1]))
    else:
        while (
            time_ns < first_times_ns[segment]
            and segment + 1 < SEGMENT_COUNT
            and row_counts[segment + 1]
        ):
            segment += 1
    if row_counts[segment] == 0 or time_ns < first_times_ns[segment]:
        first_times_ns[segment] = time_ns
    _add_weighted_point(segments, index, segment, point, 1, deviation)


@helper
def _open_segment(segments: RecentSegments, index: int, deviation: Floats) -> None:
    """Make segment 0 empty. If all are in use, first merge the pair shortest for its age."""
    row_counts, vacant = segments.row_count[index], SEGMENT_COUNT - 1
    if row_counts[vacant]:
        total_count = 0
        for segment in range(SEGMENT_COUNT):
            total_count += row_counts[segment]
        age, min_cost = 0, np.inf
        for segment in range(SEGMENT_COUNT - 1):
            pair_count = row_counts[segment] + row_counts[segment + 1]
            cost = pair_count / (min(age, _MAX_AGE_FRACTION * total_count) + _AGE_OFFSET)
            if cost <= min_cost:
                vacant, min_cost = segment, cost
            age += row_counts[segment]
        _merge_into_older(segments, index, vacant, deviation)
    _shift_column(segments.row_count, index, vacant)
    _shift_column(segments.first_time_ns, index, vacant)
    _shift_column(segments.difference_count, index, vacant)
    _shift_column(segments.max_jump, index, vacant)
    for column in (segments.mean, segments.comoment, segments.difference_products):
        for entry in range(column.shape[2]):
            for segment in range(vacant, 0, -1):
                column[index, segment, entry] = column[index, segment - 1, entry]
            column[index, 0, entry] = 0


@helper
def _shift_column(column: Ints | Floats, index: int, vacant: int) -> None:
    for segment in range(vacant, 0, -1):
        column[index, segment] = column[index, segment - 1]
    column[index, 0] = 0


@helper
def _merge_into_older(segments: RecentSegments, index: int, newer: int, deviation: Floats) -> None:
    older, row_count = newer + 1, segments.row_count[index, newer]
    _add_weighted_point(segments, index, older, segments.mean[index, newer], row_count, deviation)
    for column in (segments.comoment, segments.difference_products):
        for entry in range(column.shape[2]):
            column[index, older, entry] += column[index, newer, entry]
    segments.difference_count[index, older] += segments.difference_count[index, newer]
    max_jumps = segments.max_jump[index]
    max_jumps[older] = max(max_jumps[older], max_jumps[newer])


@helper
def _add_weighted_point(
    segments: RecentSegments,
    index: int,
    segment: int,
    point: Floats,
    row_count: int,
    deviation: Floats,
) -> None:
    """Apply Welford's update for `row_count` rows at `point`."""
    old_count, mean = segments.row_count[index, segment], segments.mean[index, segment]
    fraction = row_count / (old_count + row_count)
    for i in range(len(point)):
        deviation[i] = point[i] - mean[i]
        mean[i] += fraction * deviation[i]
    _add_outer_product(segments.comoment[index, segment], deviation, old_count * fraction)
    segments.row_count[index, segment] += row_count


@helper
def _add_outer_product(triangle: Floats, vector: Floats, weight: float) -> None:
    for i in range(len(vector)):
        for j in range(i + 1):
            triangle[get_packed_index(i, j)] += weight * vector[i] * vector[j]
