"""Vectorized moments of many rows of one series.

Welford's update depends on the previous row, so it cannot be vectorized. Here each chunk of rows is
centered near its own mean, and its products are summed in parallel (the corrected two-pass
algorithm of Chan, Golub and LeVeque, 1983). The chunks are then merged.

A scratch column holds the high parts, and then the low parts at the constant `_LOW_OFFSET`. Only a
constant offset lets the compiler prove that they do not overlap.
"""

import functools
import threading
from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats
from streamreg.core.jit import helper, kernel
from streamreg.stats.moment_arrays import MomentArrays
from streamreg.stats.moments import MAX_ABS_VALUE, Moments, allocate_moments, merge_accumulator
from streamreg.stats.packed_triangles import get_packed_index

_CHUNK_ROW_COUNT = 2048  # The columns of a chunk fit in the CPU cache.
_LOW_OFFSET = _CHUNK_ROW_COUNT + 136  # Not a power of two, to avoid cache set conflicts.
_COLUMN_SIZE = 2 * _LOW_OFFSET
_CACHE_LINE_BYTES = 64
_PARTIAL_COUNT = 128  # independent partial results, for vectorization
_NO_WEIGHTS = np.empty(0)


class _Scratch(NamedTuple):
    chunk: Moments  # one accumulator
    deviations: Floats  # a column for each variable
    weights: Floats  # a column
    weighted: Floats  # a column
    partials: Floats  # a column of partial results
    offsets: Floats  # each variable's mean minus its center


def accumulate_batch(
    target: Moments, series_index: int, values: Floats, weights: Floats | None
) -> None:
    """Add all rows to one series. `values` and `weights` are as in `accumulate_rows`."""
    flat_values = np.ascontiguousarray(values).reshape(len(values), 2 * values.shape[1])
    weights = _NO_WEIGHTS if weights is None else weights
    _accumulate_chunks(target[:], series_index, flat_values, 2, weights, *_get_scratch(target))


def try_accumulate_floats(target: Moments, series_index: int, values: Floats) -> bool:
    """Add floats of shape (variables, rows) to one series, and return True.

    If any value is NaN or exceeds MAX_ABS_VALUE, add nothing and return False.
    """
    scratch = _get_scratch(target)
    return _accumulate_chunks(target[:], series_index, values, 1, _NO_WEIGHTS, *scratch)


def _get_scratch(target: Moments) -> tuple[MomentArrays, Floats, Floats]:
    return _allocate_scratch(target.variable_count, threading.get_ident())


@functools.lru_cache(maxsize=4)
def _allocate_scratch(variable_count: int, thread_id: int) -> tuple[MomentArrays, Floats, Floats]:
    """Return the chunk, the columns and the offsets of a `_Scratch`.

    `thread_id` is part of the cache key, because the kernel runs without the GIL.
    """
    size = (variable_count + 3) * _COLUMN_SIZE
    buffer = np.empty(size + _CACHE_LINE_BYTES // 8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // 8  # Unaligned vectors take 30% longer.
    columns = buffer[start : start + size].reshape(-1, _COLUMN_SIZE)
    return allocate_moments(1, variable_count)[:], columns, np.empty((variable_count, 2))


@kernel
def _accumulate_chunks(
    target_arrays: MomentArrays,
    series_index: int,
    values: Floats,
    part_count: int,
    weights: Floats,
    chunk_arrays: MomentArrays,
    columns: Floats,
    offsets: Floats,
) -> bool:
    """Add `values`, which have `part_count` floats each. Empty `weights` mean unit weights.

    If values of one part are out of range, add nothing and return False.
    """
    invalid_count = 0
    for i in range(len(values) if part_count == 1 else 0):
        for row in range(values.shape[1]):
            invalid_count += not abs(values[i, row]) <= MAX_ABS_VALUE
    if invalid_count:
        return False
    target, chunk = Moments(*target_arrays), Moments(*chunk_arrays)
    scratch = _Scratch(chunk, columns[3:], columns[0], columns[1], columns[2], offsets)
    for start in range(0, values.shape[1] // part_count, _CHUNK_ROW_COUNT):
        _fill_chunk_moments(values, part_count, weights, start, scratch)
        merge_accumulator(target, series_index, chunk, 0, offsets)
    return True


@helper
def _fill_chunk_moments(
    values: Floats, part_count: int, weights: Floats, start: int, scratch: _Scratch
) -> None:
    """Fill `scratch.chunk` with the chunk whose first row is `start`.

    With deviations d_i = x_i - center_i and total weight W:

        mean_i      = center_i + sum(w d_i) / W
        comoment_ij = sum(w d_i d_j) - sum(w d_i) sum(w d_j) / W
    """
    chunk, deviations, _, _, partials, offsets = scratch
    row_count = chunk.nobs[0] = min(_CHUNK_ROW_COUNT, values.shape[1] // part_count - start)
    weight = (float(row_count), 0.0)
    if len(weights):
        weight = dd.ZERO
        for row in range(row_count):
            _store_value(scratch.weights, row, (weights[start + row], 0.0))
            weight = dd.add(weight, _load_value(scratch.weights, row))
    elif start == 0:
        for row in range(row_count):
            _store_value(scratch.weights, row, dd.ONE)
    dd.store(chunk.weight[0], weight)
    for i in range(len(values)):
        parts = values[i, part_count * start : part_count * (start + row_count)]
        _deinterleave_parts(parts, part_count, deviations[i])
        high_parts, min_max = deviations[i, :row_count], chunk.min_max[0, i]
        center = _scan_column(high_parts, scratch.weights, weight[0], partials, min_max)
        _subtract_center(deviations[i], row_count, center)
        weighted = deviations[i]
        if len(weights):
            weighted = scratch.weighted
            _multiply_columns(scratch.weights, deviations[i], row_count, weighted)
        total = _compute_dot_product(scratch.weights, deviations[i], row_count, partials)
        dd.store(offsets[i], dd.divide(total, weight))
        dd.store(chunk.mean[0, i], dd.add((center, 0.0), dd.load(offsets[i])))
        for j in range(i + 1):
            products = _compute_dot_product(weighted, deviations[j], row_count, partials)
            correction = dd.multiply(total, dd.load(offsets[j]))
            dd.store(chunk.comoment[0, get_packed_index(i, j)], dd.subtract(products, correction))


@helper
def _deinterleave_parts(values: Floats, part_count: int, column: Floats) -> None:
    if part_count == 1:
        for row in range(len(values)):
            _store_value(column, row, (values[row], 0.0))
        return
    for row in range(len(values) // 2):
        _store_value(column, row, (values[np.uint64(2 * row)], values[np.uint64(2 * row + 1)]))


@helper
def _scan_column(
    values: Floats, weights: Floats, weight: float, partials: Floats, min_max: Floats
) -> float:
    """Fill `min_max`, and return an approximate mean that is exact for a constant column."""
    first, minima, maxima, sums = (
        values[0],
        partials,
        partials[_PARTIAL_COUNT:],
        partials[2 * _PARTIAL_COUNT :],
    )
    for k in range(_PARTIAL_COUNT):
        minima[k], maxima[k], sums[k] = first, first, 0.0
    for start in range(0, len(values), _PARTIAL_COUNT):
        for k in range(min(_PARTIAL_COUNT, len(values) - start)):
            row = np.uint64(start + k)
            value = values[row]
            minima[k], maxima[k] = min(minima[k], value), max(maxima[k], value)
            sums[k] += (value - first) * weights[row]
    minimum, maximum, total = first, first, 0.0
    for k in range(_PARTIAL_COUNT):
        minimum, maximum, total = min(minimum, minima[k]), max(maximum, maxima[k]), total + sums[k]
    min_max[0], min_max[1] = minimum, maximum
    return float(first + total / weight)


@helper
def _subtract_center(column: Floats, row_count: int, center: float) -> None:
    for row in range(row_count):
        _store_value(column, row, dd.subtract(_load_value(column, row), (center, 0.0)))


@helper
def _multiply_columns(left: Floats, right: Floats, row_count: int, products: Floats) -> None:
    for row in range(row_count):
        _store_value(products, row, dd.multiply(_load_value(left, row), _load_value(right, row)))


@helper
def _compute_dot_product(
    left: Floats, right: Floats, row_count: int, partials: Floats
) -> dd.DoubleDouble:
    for k in range(_PARTIAL_COUNT):
        _store_value(partials, k, dd.ZERO)
    for start in range(0, row_count, _PARTIAL_COUNT):
        for k in range(min(_PARTIAL_COUNT, row_count - start)):
            product = dd.multiply(_load_value(left, start + k), _load_value(right, start + k))
            _store_value(partials, k, _add_unnormalized(_load_value(partials, k), product))
    _fold_partials(partials, _PARTIAL_COUNT // 2)
    _fold_partials(partials, _PARTIAL_COUNT // 4)
    _fold_partials(partials, _PARTIAL_COUNT // 8)
    total = dd.ZERO
    for k in range(_PARTIAL_COUNT // 8):
        total = _add_unnormalized(total, _load_value(partials, k))
    return dd.two_sum(total[0], total[1])


@helper
def _fold_partials(partials: Floats, count: int) -> None:
    """Add the second `count` partial sums to the first, which unlike a running sum vectorizes."""
    for k in range(count):
        total = _add_unnormalized(_load_value(partials, k), _load_value(partials, count + k))
        _store_value(partials, k, total)


@helper
def _add_unnormalized(total: dd.DoubleDouble, term: dd.DoubleDouble) -> dd.DoubleDouble:
    """Return `dd.add` without its renormalization, which a short sum needs only once."""
    high, error = dd.two_sum(total[0], term[0])
    return high, total[1] + (error + term[1])


@helper
def _load_value(column: Floats, row: int) -> dd.DoubleDouble:
    return column[np.uint64(row)], column[np.uint64(_LOW_OFFSET + row)]


@helper
def _store_value(column: Floats, row: int, value: dd.DoubleDouble) -> None:
    column[np.uint64(row)], column[np.uint64(_LOW_OFFSET + row)] = value
