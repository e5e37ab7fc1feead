"""Moments of a sequence of points, with the lag-1 differences that give Durbin-Watson exactly."""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core import lanes
from streamreg.core.arrays import Floats
from streamreg.core.jit import helper
from streamreg.core.lanes import LaneInts
from streamreg.stats.moments import (
    LaneScratch,
    Moments,
    add_point,
    add_points,
    allocate_moments,
    merge_accumulator,
)
from streamreg.stats.packed_triangles import add_to_lane_rows, add_to_row, allocate_triangles


class SerialMoments(NamedTuple):
    """An array of accumulators of points in order."""

    moments: Moments
    differences: Floats  # packed triangles: weighted products of successive differences
    first: Floats  # (series, variables, 2)
    last: Floats


class Scratch(NamedTuple):
    deviation: Floats
    point: Floats


def allocate_serial_moments(count: int, variable_count: int) -> SerialMoments:
    """Return `count` empty accumulators."""
    return SerialMoments(
        moments=allocate_moments(count, variable_count),
        differences=allocate_triangles(count, variable_count),
        first=np.zeros((count, variable_count, 2)),
        last=np.zeros((count, variable_count, 2)),
    )


@helper
def add_observation(
    target: SerialMoments, index: int, weight: float, scratch: Scratch, variable_count: int
) -> None:
    """Append `scratch.point` to the sequence of accumulator `index`."""
    _add_difference(target, index, scratch.point, weight, scratch.deviation, variable_count)
    for i in range(variable_count):
        dd.store(target.last[index, i], dd.load(scratch.point[i]))
    add_point(target.moments, index, scratch.point, weight, scratch.deviation, variable_count)


@helper
def add_observations(
    target: SerialMoments,
    indices: LaneInts,
    weights: dd.DoubleDouble,
    scratch: LaneScratch,
    variable_count: int,
) -> None:
    """Apply `add_observation` in each lane. No accumulator in `indices` may be empty."""
    last_points, differences = lanes.get_rows(target.last, indices), scratch.deviations
    for i in range(variable_count):
        point = lanes.load_buffered(scratch.points, i)
        lanes.store_buffered(differences, i, dd.subtract(point, lanes.load(last_points, i)))
        lanes.store(last_points, i, point)
    triangles = lanes.get_rows(target.differences, indices)
    for i in range(variable_count):
        weighted = dd.multiply(lanes.load_buffered(differences, i), weights)
        add_to_lane_rows(triangles, i, weighted, differences)
    add_points(target.moments, indices, weights, scratch, variable_count)


@helper
def append_sequence(
    target: SerialMoments,
    target_index: int,
    source: SerialMoments,
    source_index: int,
    difference: Floats,
) -> None:
    """Append one unweighted sequence of `source` to one of `target`. `difference` is scratch."""
    if source.moments.nobs[source_index] == 0:
        return
    _add_difference(
        target, target_index, source.first[source_index], 1.0, difference, len(difference)
    )
    for i in range(len(difference)):
        dd.store(target.last[target_index, i], dd.load(source.last[source_index, i]))
    for entry in range(target.differences.shape[1]):
        dd.add_to(
            target.differences[target_index, entry],
            dd.load(source.differences[source_index, entry]),
        )
    merge_accumulator(target.moments, target_index, source.moments, source_index, difference)


@helper
def _add_difference(
    target: SerialMoments,
    index: int,
    point: Floats,
    weight: float,
    difference: Floats,
    variable_count: int,
) -> None:
    """Add w d d' to `target.differences`, where d is `point` minus the previous point."""
    if target.moments.nobs[index] == 0:
        for i in range(variable_count):
            dd.store(target.first[index, i], dd.load(point[i]))
        return
    dd.store_differences(difference, point, target.last[index], variable_count)
    for i in range(variable_count):
        weighted = _apply_weight(dd.load(difference[i]), weight)
        add_to_row(target.differences[index], i, weighted, difference)


@helper
def _apply_weight(value: dd.DoubleDouble, weight: float) -> dd.DoubleDouble:
    return value if weight == 1 else dd.multiply(value, (weight, 0.0))
