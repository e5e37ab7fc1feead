"""Symmetric double-double matrices, stored as lower triangles in row-major order."""

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core import lanes
from streamreg.core.arrays import Floats
from streamreg.core.jit import helper
from streamreg.core.lanes import LaneInts

# A factor's indicators seldom change, so their updates are mostly zero and are skipped. In a
# shorter row, a mispredicted branch would cost more than it saves.
_MIN_SKIPPED_ROW_INDEX = 4


def allocate_triangles(count: int, dimension: int) -> Floats:
    """Return `count` packed zero matrices."""
    return np.zeros((count, dimension * (dimension + 1) // 2, 2))


def unpack_triangles(triangles: Floats, dimension: int) -> Floats:
    """Return square matrices, with zeros above the diagonal."""
    matrices = np.zeros((len(triangles), dimension, dimension, 2))
    matrices[:, np.tri(dimension, dtype=bool)] = triangles
    return matrices


def pack_triangles(matrices: Floats) -> Floats:
    """Return the packed lower triangles of square `matrices`."""
    return np.ascontiguousarray(matrices[:, np.tri(matrices.shape[1], dtype=bool)])


@helper
def get_packed_index(i: int, j: int) -> int:
    """Return the packed index of row `i` and column `j`, where j <= i."""
    return (i * (i + 1) >> 1) + j


@helper
def add_to_row(triangle: Floats, i: int, factor: dd.DoubleDouble, vector: Floats) -> None:
    """Compute triangle[i, j] += factor * vector[j] for j <= i."""
    if i < _MIN_SKIPPED_ROW_INDEX or factor[0] != 0:
        dd.add_scaled_to(triangle[get_packed_index(i, 0) :], factor, vector, i + 1)


@helper
def add_to_lane_rows(triangles: LaneInts, i: int, factor: dd.DoubleDouble, vector: Floats) -> None:
    """Apply `add_to_row` in each lane. `vector` is from `lanes.allocate_buffer`."""
    if i < _MIN_SKIPPED_ROW_INDEX or not lanes.is_zero(factor[0]):
        for j in range(i + 1):
            product = dd.multiply(factor, lanes.load_buffered(vector, j))
            lanes.add_to(triangles, get_packed_index(i, j), product)
