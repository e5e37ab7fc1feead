"""A window's segments in the basis in which its least squares fit is orthonormal.

The coordinates are the intercept, the predictors and the residual. The window's cross-product
matrix is then the identity, so float64 loses no digits to collinearity or to a near-perfect fit.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats
from streamreg.core.jit import helper
from streamreg.stats.packed_triangles import get_packed_index
from streamreg.stats.segments import MAX_SEGMENT_COUNT, Segments

# Under decay, a segment with less than this fraction of the largest weight is left out.
_MIN_RELATIVE_WEIGHT = 1e-4


class SegmentBasis(NamedTuple):
    """Scratch space for one window. The last axis is the segment, where there is one."""

    ldl: Floats  # the window's factors, from `factorise_ldl`
    weight_share: Floats  # the segment's fraction of the window's weight
    row_count: Floats
    mean: Floats  # (coordinates, segments), in units of the coordinate's root mean square
    gram: Floats  # (coordinates, coordinates, segments): uncentred cross products
    column: Floats  # (coordinates, segments)
    contrast: Floats  # (coordinates, 1), of length 1


def allocate_basis(variable_count: int) -> SegmentBasis:
    shape = variable_count + 1, MAX_SEGMENT_COUNT
    return SegmentBasis(
        ldl=np.empty((variable_count, variable_count, 2)),
        weight_share=np.empty(MAX_SEGMENT_COUNT),
        row_count=np.empty(MAX_SEGMENT_COUNT),
        mean=np.empty(shape),
        gram=np.empty((variable_count + 1, *shape)),
        column=np.empty(shape),
        contrast=np.empty((variable_count + 1, 1)),
    )


@helper
def transform_segments(
    segments: Segments,
    window: int,
    weight: float,
    centroid: Floats,
    has_intercept: bool,
    basis: SegmentBasis,
) -> int:
    """Fill `basis` for a window of total `weight` and mean `centroid`, and count its segments.

    A segment's cross-product matrix is the sum of the outer products of its weighted mean and of
    its factors' columns, so those vectors are transformed. The transform is triangular, so the
    leading zeros of a column remain.
    """
    column, gram, weights = basis.column, basis.gram, segments.weight[window]
    size, min_weight = len(column), 0.0
    for position in range(segments.count[window]):
        min_weight = max(min_weight, _MIN_RELATIVE_WEIGHT * weights[position])
    for source in range(-1, size - 1):  # the mean, and then each column
        if source >= 0 and not _has_pivot(segments, window, source):
            continue
        count = 0
        for position in range(segments.count[window]):
            if weights[position] <= min_weight:
                continue
            if source < 0:
                basis.weight_share[count] = weights[position] / weight
                basis.row_count[count] = segments.row_count[window, position]
                root = math.sqrt(weights[position])
                column[0, count] = root * has_intercept
                for i in range(size - 1):
                    mean = dd.two_sum(
                        segments.origin[window, i], segments.mean[window, position, i]
                    )
                    centre = dd.load(centroid[i]) if has_intercept else dd.ZERO
                    column[1 + i, count] = root * dd.subtract(mean, centre)[0]
            else:
                factors = segments.factors[window, position]
                root = math.sqrt(factors[get_packed_index(source, source)])
                column[1 + source, count] = root
                for i in range(source + 1, size - 1):
                    column[1 + i, count] = root * factors[get_packed_index(i, source)]
            count += 1
        _orthonormalise_columns(basis.ldl, weight, column, count, source + 1)
        for i in range(source + 1, size):
            for j in range(source + 1, i + 1):
                for b in range(count):
                    previous = 0.0 if source < 0 else gram[i, j, b]
                    gram[i, j, b] = previous + column[i, b] * column[j, b]
            for b in range(count if source < 0 else 0):
                basis.mean[i, b] = column[i, b] / math.sqrt(basis.weight_share[b])
    for i in range(size):
        for j in range(i):
            for b in range(count):
                gram[j, i, b] = gram[i, j, b]
    return count


@helper
def transform_contrast(
    contrast: Floats,
    weight: float,
    centroid: Floats,
    has_intercept: bool,
    basis: SegmentBasis,
) -> float:
    """Store the direction of `contrast` in `basis`, and return its length there."""
    direction, residual = basis.contrast, len(contrast)
    direction[0, 0], direction[residual, 0] = contrast[0, 0] * has_intercept, 0.0
    mean_multiplier = direction[0, 0], 0.0
    for i in range(1, residual):
        mean_term = dd.multiply(mean_multiplier, dd.load(centroid[i - 1]))
        direction[i, 0] = dd.subtract(dd.load(contrast[i]), mean_term)[0]
    _orthonormalise_columns(basis.ldl, weight, direction, direction.shape[1], 0)
    length = 0.0
    for i in range(residual):
        length = math.hypot(length, direction[i, 0])
    for i in range(residual):
        direction[i, 0] /= length
    return length


@helper
def _has_pivot(segments: Segments, window: int, variable: int) -> bool:
    """Return whether any segment has a pivot for `variable`. One of n rows has at most n - 1."""
    entry, has_pivot = get_packed_index(variable, variable), False
    for position in range(segments.count[window]):
        has_pivot |= segments.factors[window, position, entry] != 0
    return has_pivot


@helper
def _orthonormalise_columns(
    ldl: Floats, weight: float, columns: Floats, count: int, start: int
) -> None:
    """Transform `count` columns, each the intercept and then the centred variables, in place.

    Coordinates before `start` count as zero, and are not accessed.
    """
    for i in range(start, len(ldl)):
        for j in range(max(start - 1, 0), i):
            multiplier = ldl[i, j, 0]
            for b in range(count):
                columns[1 + i, b] -= multiplier * columns[1 + j, b]
    for i in range(start, len(columns)):
        pivot = ldl[i - 1, i - 1, 0] if i > 0 else weight
        scale = 1 / math.sqrt(pivot) if pivot > 0 else 0.0
        for b in range(count):
            columns[i, b] *= scale
