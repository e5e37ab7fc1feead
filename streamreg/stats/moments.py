"""Welford accumulators in double-double: weighted means and co-moments of many series.

The update is West's (1979), and the merge is that of Chan, Golub and LeVeque (1979). The variables
are the predictors followed by the response.

`add_points` makes the update of `add_point` in four accumulators at once. The two must round alike,
since the batching of rows decides which one a row takes.
"""

from collections.abc import Sized
from typing import Any, NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core import lanes
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper, kernel
from streamreg.core.lanes import LANE_COUNT, LaneInts
from streamreg.core.prefetch import prefetch_row
from streamreg.stats import packed_triangles
from streamreg.stats.packed_triangles import add_to_lane_rows, add_to_row, get_packed_index

# Sums of squares of values up to this magnitude cannot overflow.
MAX_ABS_VALUE = 1e100
NO_SERIES_INDEX = -1
# With more accumulators than the CPU cache holds, each row's is prefetched.
MAX_CACHED_ACCUMULATOR_COUNT, _PREFETCH_DISTANCE_ROWS = 2**14, 12
_MAX_UNROLLED_VARIABLE_COUNT = 3


class Moments(NamedTuple):
    """An array of accumulators, usually one per series. An empty accumulator is all zeros."""

    nobs: Ints  # (series,)
    weight: Floats  # (series, 2)
    mean: Floats  # (series, variables, 2)
    comoment: Floats  # a packed triangle per series
    min_max: Floats  # (series, variables, 2): the minimum and the maximum

    @property
    def variable_count(self) -> int:
        return int(self.mean.shape[1])


class LaneScratch(NamedTuple):
    """Buffers with a variable's double-double in each lane."""

    points: Floats
    deviations: Floats


def allocate_lane_scratch(variable_count: int) -> LaneScratch:
    return LaneScratch(lanes.allocate_buffer(variable_count), lanes.allocate_buffer(variable_count))


def allocate_moments(count: int, variable_count: int) -> Moments:
    """Return `count` empty accumulators."""
    return Moments(
        nobs=np.zeros(count, np.int64),
        weight=np.zeros((count, 2)),
        mean=np.zeros((count, variable_count, 2)),
        comoment=packed_triangles.allocate_triangles(count, variable_count),
        min_max=np.zeros((count, variable_count, 2)),
    )


def accumulate_rows(
    moments: Moments, series_indices: Ints, values: Floats, weights: Floats
) -> None:
    """Add each row to its series, skipping rows whose index is NO_SERIES_INDEX.

    `values` has shape (variables, rows, 2). In rows that are not skipped, values must not exceed
    MAX_ABS_VALUE in magnitude, and weights must be positive.
    """
    variable_count = moments.variable_count
    _accumulate_rows(
        moments,
        series_indices,
        values,
        np.ascontiguousarray(weights),
        make_unroll_hint(variable_count),
        np.empty((variable_count, 2)),
        np.empty((variable_count, 2)),
        allocate_lane_scratch(variable_count),
    )


def make_unroll_hint(variable_count: int) -> Sized:
    """Return a sequence of length `variable_count`, from which a kernel takes its loop bounds.

    A tuple's length is part of its numba type, so short loops are unrolled. Longer ones gain too
    little to be worth a compilation for each count.
    """
    if variable_count <= _MAX_UNROLLED_VARIABLE_COUNT:
        return (0,) * variable_count
    return np.zeros(variable_count, np.int8)


def merge_moments(target: Moments, target_indices: Ints, source: Moments) -> None:
    """Merge accumulator i of `source` into accumulator `target_indices[i]` of `target`."""
    _merge_moments(target, target_indices, source, np.empty((target.variable_count, 2)))


@kernel
def _accumulate_rows(
    moments: Moments,
    series_indices: Ints,
    values: Floats,
    weights: Floats,
    unroll_hint: Sized,
    point: Floats,
    deviation: Floats,
    lane_scratch: LaneScratch,
) -> None:
    variable_count, lane_stop = len(unroll_hint), 0
    for row in range(len(series_indices)):
        prefetch_index = get_prefetch_index(moments, series_indices, row)
        if prefetch_index != NO_SERIES_INDEX:
            prefetch_accumulator(moments, prefetch_index, variable_count)
        if row < lane_stop or series_indices[row] == NO_SERIES_INDEX:
            continue
        if can_fill_lanes(moments, series_indices, row):
            indices, lane_stop = lanes.get_lane_ints(series_indices, row), row + LANE_COUNT
            load_points(lane_scratch.points, values, row, variable_count)
            lane_weights = lanes.to_double_double(lanes.load_floats(weights[row:]))
            add_points(moments, indices, lane_weights, lane_scratch, variable_count)
        else:
            dd.load_row(point, values, row, variable_count)
            index = to_unsigned(series_indices[row])
            add_point(moments, index, point, weights[row], deviation, variable_count)


@kernel
def _merge_moments(
    target: Moments, target_indices: Ints, source: Moments, deviation: Floats
) -> None:
    for source_index, index in enumerate(target_indices):
        merge_accumulator(target, index, source, source_index, deviation)


@helper
def add_point(
    moments: Moments,
    index: int,
    point: Floats,
    weight: float,
    deviation: Floats,
    variable_count: int,
) -> None:
    """Add one weighted point to accumulator `index`. `deviation` is scratch space."""
    dd.store_differences(deviation, point, moments.mean[index], variable_count)
    for i in range(variable_count):
        _update_min_max(moments, index, i, point[i, 0], point[i, 0])
    _apply_welford_update(moments, index, deviation, (weight, 0.0), variable_count)
    moments.nobs[index] += 1


@helper
def can_fill_lanes(moments: Moments, series_indices: Ints, row: int) -> bool:
    """Return whether LANE_COUNT rows from `row` on are of distinct accumulators, none empty."""
    if row + LANE_COUNT > len(series_indices):
        return False
    indices = lanes.get_lane_ints(series_indices, row)
    if not lanes.are_distinct(indices):
        return False
    has_empty = False
    for lane in range(LANE_COUNT):
        has_empty |= moments.nobs[to_unsigned(indices[lane])] == 0
    return not has_empty


@helper
def load_points(points: Floats, values: Floats, row: int, variable_count: int) -> None:
    """Copy LANE_COUNT rows of `values`, from `row` on, into the lanes of `points`."""
    rows = row, row + 1, row + 2, row + 3
    for i in range(variable_count):
        lanes.store_buffered(points, i, lanes.load(lanes.get_rows(values[i], rows), 0))


@helper
def add_points(
    moments: Moments,
    indices: LaneInts,
    weights: dd.DoubleDouble,
    scratch: LaneScratch,
    variable_count: int,
) -> None:
    """Add each lane of `scratch.points` and of `weights` to the accumulator in `indices`."""
    total_weights = lanes.get_rows(moments.weight, indices)
    new_weight, weight_fraction, comoment_weight = _compute_update_weights(
        lanes.load(total_weights, 0), weights
    )
    lanes.store(total_weights, 0, new_weight)
    means, ranges = lanes.get_rows(moments.mean, indices), lanes.get_rows(moments.min_max, indices)
    for i in range(variable_count):
        point = lanes.load_buffered(scratch.points, i)
        lanes.store(ranges, i, lanes.extend_range(lanes.load(ranges, i), point[0]))
        lanes.store_buffered(scratch.deviations, i, dd.subtract(point, lanes.load(means, i)))
    comoments = lanes.get_rows(moments.comoment, indices)
    for i in range(variable_count):
        deviation = lanes.load_buffered(scratch.deviations, i)
        lanes.add_to(means, i, dd.multiply(weight_fraction, deviation))
        add_to_lane_rows(comoments, i, dd.multiply(comoment_weight, deviation), scratch.deviations)
    for lane in range(LANE_COUNT):
        moments.nobs[to_unsigned(indices[lane])] += 1


@helper
def merge_accumulator(
    target: Moments, index: int, source: Moments, source_index: int, deviation: Floats
) -> None:
    """Merge one accumulator of `source` into one of `target`. `deviation` is scratch space."""
    if source.nobs[source_index] == 0:
        return
    for i in range(len(deviation)):
        mean = dd.load(source.mean[source_index, i])
        dd.store(deviation[i], dd.subtract(mean, dd.load(target.mean[index, i])))
        _update_min_max(
            target, index, i, source.min_max[source_index, i, 0], source.min_max[source_index, i, 1]
        )
        for j in range(i + 1):
            dd.add_to(
                target.comoment[index, get_packed_index(i, j)],
                dd.load(source.comoment[source_index, get_packed_index(i, j)]),
            )
    _apply_welford_update(
        target, index, deviation, dd.load(source.weight[source_index]), len(deviation)
    )
    target.nobs[index] += source.nobs[source_index]


@helper
def clear_accumulator(moments: Moments, index: int) -> None:
    """Make accumulator `index` empty. The next update overwrites its minimum and maximum."""
    moments.nobs[index] = 0
    dd.store(moments.weight[index], dd.ZERO)
    for i in range(moments.mean.shape[1]):
        dd.store(moments.mean[index, i], dd.ZERO)
    for entry in range(moments.comoment.shape[1]):
        dd.store(moments.comoment[index, entry], dd.ZERO)


@helper
def _apply_welford_update(
    moments: Moments, index: int, deviation: Floats, weight: dd.DoubleDouble, variable_count: int
) -> None:
    """Add weight w at `deviation` d from the mean, to an accumulator of weight W.

    mean     += d w / (W + w)
    comoment += d d' W w / (W + w)
    """
    new_weight, weight_fraction, comoment_weight = _compute_update_weights(
        dd.load(moments.weight[index]), weight
    )
    dd.add_scaled_to(moments.mean[index], weight_fraction, deviation, variable_count)
    for i in range(variable_count):
        scaled = dd.multiply(comoment_weight, dd.load(deviation[i]))
        add_to_row(moments.comoment[index], i, scaled, deviation)
    dd.store(moments.weight[index], new_weight)


@helper
def _compute_update_weights(
    old_weight: dd.DoubleDouble, weight: dd.DoubleDouble
) -> tuple[dd.DoubleDouble, dd.DoubleDouble, dd.DoubleDouble]:
    """Return W + w, w / (W + w) and W w / (W + w)."""
    new_weight = dd.add(old_weight, weight)
    weight_fraction = dd.divide(weight, new_weight)
    return new_weight, weight_fraction, dd.multiply(old_weight, weight_fraction)


@helper
def _update_min_max(
    moments: Moments, index: int, variable: int, minimum: float, maximum: float
) -> None:
    min_max = moments.min_max[index, variable]
    is_empty = moments.nobs[index] == 0
    min_max[0] = minimum if is_empty | (minimum < min_max[0]) else min_max[0]
    min_max[1] = maximum if is_empty | (maximum > min_max[1]) else min_max[1]


@helper
def to_unsigned(index: int) -> Any:
    """Return `index` as uint64, for which numba omits the check for a negative index."""
    return np.uint64(index)


@helper
def get_prefetch_index(moments: Moments, series_indices: Ints, row: int) -> Any:
    """Return the accumulator to prefetch while `row` is processed, or NO_SERIES_INDEX."""
    exceeds_cache = len(moments.nobs) > MAX_CACHED_ACCUMULATOR_COUNT
    return (
        series_indices[row + _PREFETCH_DISTANCE_ROWS]
        if exceeds_cache and row + _PREFETCH_DISTANCE_ROWS < len(series_indices)
        else NO_SERIES_INDEX
    )


@helper
def prefetch_accumulator(moments: Moments, index: int, variable_count: int) -> None:
    prefetch_row(moments.nobs, index, 8)
    prefetch_row(moments.weight, index, 16)
    prefetch_row(moments.mean, index, 16 * variable_count)
    prefetch_row(moments.min_max, index, 16 * variable_count)
    prefetch_row(moments.comoment, index, 16 * get_packed_index(variable_count, 0))
