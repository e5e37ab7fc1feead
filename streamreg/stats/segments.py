"""Segments: the moments of consecutive ranges of a window's rows, from which noise is estimated.

They are float64. Co-moments are kept as LDL' factors, which lose half as many digits as the matrix
does to near-collinear predictors or a near-perfect fit.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper
from streamreg.stats.packed_triangles import get_packed_index

MAX_SEGMENT_COUNT = 32
# A pivot below this fraction of its variable's sum of squares is double-double rounding error.
_PIVOT_TOLERANCE = 1e-28


class Segments(NamedTuple):
    """The segments of many windows, oldest first. Entries from `count` on are zero.

    They lack the rows that a release without segments learned, and otherwise cover the window.
    """

    count: Ints  # type: ignore[assignment]  # (windows,)
    origin: Floats  # (windows, variables)
    row_count: Ints  # (windows, segments)
    weight: Floats  # (windows, segments), in the scale of the window's weight
    mean: Floats  # (windows, segments, variables), relative to `origin`
    factors: Floats  # (windows, segments, packed triangle): D on the diagonal, and L below it


def allocate_segments(window_count: int, variable_count: int) -> Segments:
    """Return `window_count` windows with no segments."""
    shape = window_count, MAX_SEGMENT_COUNT
    return Segments(
        count=np.zeros(window_count, np.int64),
        origin=np.zeros((window_count, variable_count)),
        row_count=np.zeros(shape, np.int64),
        weight=np.zeros(shape),
        mean=np.zeros((*shape, variable_count)),
        factors=np.zeros((*shape, variable_count * (variable_count + 1) // 2)),
    )


@helper
def store_factors(matrix: Floats, scale: Floats, variable_count: int, factors: Floats) -> None:
    """Store the LDL' factors of the packed double-double `matrix`, which is overwritten.

    `scale` is the matrix to which its rounding errors are proportional.
    """
    for j in range(variable_count):
        diagonal = get_packed_index(j, j)
        pivot = dd.load(matrix[diagonal])
        is_zero = not pivot[0] > _PIVOT_TOLERANCE * scale[diagonal, 0]
        factors[diagonal] = 0.0 if is_zero else pivot[0]
        for i in range(j + 1, variable_count):
            entry = get_packed_index(i, j)
            if is_zero:
                factors[entry] = 0.0
                continue
            multiplier = dd.divide(dd.load(matrix[entry]), pivot)
            factors[entry] = multiplier[0]
            for k in range(j + 1, i + 1):
                product = dd.multiply(multiplier, dd.load(matrix[get_packed_index(k, j)]))
                dd.subtract_from(matrix[get_packed_index(i, k)], product)


@helper
def merge_segment(
    target: Segments,
    window: int,
    position: int,
    source: Segments,
    source_window: int,
    source_position: int,
    vector: Floats,
) -> None:
    """Move a segment of `source` into one of `target`, which may be empty, and zero it."""
    mean, factors = target.mean[window, position], target.factors[window, position]
    source_mean = source.mean[source_window, source_position]
    source_factors = source.factors[source_window, source_position]
    weight, source_weight = (
        target.weight[window, position],
        source.weight[source_window, source_position],
    )
    fraction = source_weight / (weight + source_weight) if weight > 0 else 1.0
    for i in range(len(vector)):
        origin_shift = source.origin[source_window, i] - target.origin[window, i]
        vector[i] = source_mean[i] + origin_shift - mean[i]
        mean[i] += fraction * vector[i]
        source_mean[i] = 0.0
    _add_outer_product(factors, vector, weight * fraction, 0)
    for j in range(len(vector)):
        pivot = source_factors[get_packed_index(j, j)]
        if pivot == 0:  # Its multipliers are then irrelevant.
            continue
        for i in range(j, len(vector)):
            vector[i] = source_factors[get_packed_index(i, j)] if i > j else 1.0
        _add_outer_product(factors, vector, pivot, j)
    for entry in range(len(source_factors)):
        source_factors[entry] = 0.0
    target.weight[window, position] += source_weight
    target.row_count[window, position] += source.row_count[source_window, source_position]
    source.weight[source_window, source_position] = 0.0
    source.row_count[source_window, source_position] = 0


@helper
def merge_small_segments(
    segments: Segments, window: int, first_position: int, min_row_count: float, vector: Floats
) -> None:
    """Merge each segment from `first_position` on that has under `min_row_count` rows.

    It joins its successor, or its predecessor if it is the last.
    """
    position, count = first_position, segments.count[window]
    remaining_row_count = 0
    for source_position in range(first_position + 1, count):
        remaining_row_count += segments.row_count[window, source_position]
    for source_position in range(first_position + 1, count):
        position += min(segments.row_count[window, position], remaining_row_count) >= min_row_count
        remaining_row_count -= segments.row_count[window, source_position]
        if position != source_position:
            merge_segment(segments, window, position, segments, window, source_position, vector)
    segments.count[window] = min(position + 1, count)


@helper
def _add_outer_product(factors: Floats, vector: Floats, weight: float, start: int) -> None:
    """Add `weight` v v' by Gentleman's (1973) rotations. v is 0 before `start`, and overwritten."""
    for j in range(start, len(vector)):
        increase = weight * vector[j] * vector[j]
        if increase == 0:
            continue
        pivot = factors[get_packed_index(j, j)] + increase
        cosine, sine = factors[get_packed_index(j, j)] / pivot, weight * vector[j] / pivot
        factors[get_packed_index(j, j)] = pivot
        weight *= cosine
        for i in range(j + 1, len(vector)):
            entry, value = get_packed_index(i, j), vector[i]
            vector[i] = value - vector[j] * factors[entry]
            factors[entry] = cosine * factors[entry] + sine * value
