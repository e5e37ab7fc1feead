"""Divides the rows of each accumulator into a bounded number of segments, as they arrive.

A row updates only its accumulator's total. The open segment is that total minus a checkpoint,
which is the total as it was when the previous segment closed. A segment closes at a length of 1, 2,
4... rows: when none is free, neighbours merge in pairs and the length doubles.

Under decay, a segment also closes after a quarter of a half-life, and expired ones merge into one.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Bytes, Floats, Ints
from streamreg.core.jit import helper
from streamreg.core.prefetch import prefetch_row
from streamreg.stats.packed_triangles import allocate_triangles, get_packed_index
from streamreg.stats.segments import Segments, allocate_segments, merge_segment, store_factors
from streamreg.stats.serial_moments import SerialMoments

_SEGMENTS_PER_HALF_LIFE, _EXPIRY_HALF_LIVES = 4, 7
# An open segment with less than this fraction of the total weight is lost in rounding error.
_MIN_WEIGHT_FRACTION = 2.0**-60
_MAX_PREFETCHED_LOG2_LENGTH = 2


class SegmentStore(NamedTuple):
    """The closed segments of each accumulator. Their origin is `SerialMoments.first`."""

    closed_count: Bytes
    log2_length: Bytes  # of the row count at which a segment closes
    first_time_ns: Ints  # the least event time at which one closed, as the first row's does
    last_time_ns: Ints  # (series, segments): the stream time at which each closed
    mean: Floats  # as in `Segments`
    factors: Floats
    checkpoint_nobs: Ints
    checkpoint_mean: Floats  # as in `Moments`
    checkpoint_comoment: Floats


class SegmentWeights(NamedTuple):
    """What a `SegmentStore` also needs under decay. Without decay, row counts imply it."""

    row_count: Ints  # (series, segments)
    weight: Floats
    checkpoint_weight: Floats  # (series, 2)


class SegmentScratch(NamedTuple):
    segments: Segments  # of one window
    matrix: Floats  # a packed triangle
    vector: Floats
    difference: Floats  # double-double


def allocate_segment_store(count: int, variable_count: int, capacity: int) -> SegmentStore:
    """Return `count` empty stores, each of an even `capacity` that includes the open segment."""
    shape = count, capacity - 1
    return SegmentStore(
        closed_count=np.zeros(count, np.uint8),
        log2_length=np.zeros(count, np.uint8),
        first_time_ns=np.zeros(count, np.int64),
        last_time_ns=np.zeros(shape, np.int64),
        mean=np.zeros((*shape, variable_count)),
        factors=np.zeros((*shape, variable_count * (variable_count + 1) // 2)),
        checkpoint_nobs=np.zeros(count, np.int64),
        checkpoint_mean=np.zeros((count, variable_count, 2)),
        checkpoint_comoment=allocate_triangles(count, variable_count),
    )


def allocate_segment_weights(count: int, capacity: int) -> SegmentWeights:
    """Return the weights of `count` empty stores."""
    shape = count, capacity - 1
    return SegmentWeights(np.zeros(shape, np.int64), np.zeros(shape), np.zeros((count, 2)))


def allocate_segment_scratch(variable_count: int) -> SegmentScratch:
    return SegmentScratch(
        allocate_segments(1, variable_count),
        allocate_triangles(1, variable_count)[0],
        np.empty(variable_count),
        np.empty((variable_count, 2)),
    )


@helper
def get_segment_length(store: SegmentStore, index: int) -> int:
    """Return the row count at which the open segment closes."""
    return 1 << int(store.log2_length[index])


@helper
def has_lasted(store: SegmentStore, index: int, stream_time_ns: int, half_life_ns: int) -> bool:
    """Return whether the open segment of a decayed accumulator must close for its duration."""
    previous_time_ns = store.last_time_ns[index, max(int(store.closed_count[index]) - 1, 0)]
    return bool(stream_time_ns - previous_time_ns >= half_life_ns // _SEGMENTS_PER_HALF_LIFE)


@helper
def close_segment(
    rows: SerialMoments,
    store: SegmentStore,
    weights: SegmentWeights | None,
    index: int,
    times_ns: tuple[int, int, int],
    scratch: SegmentScratch,
    variable_count: int,
) -> None:
    """Close the open segment. `times_ns` is its last row's event and stream time, and half-life."""
    event_time_ns, stream_time_ns, half_life_ns = times_ns
    count, capacity = int(store.closed_count[index]), store.mean.shape[1] + 1
    if count == 0 or event_time_ns < store.first_time_ns[index]:
        store.first_time_ns[index] = event_time_ns
    expired_count = 0
    if weights is not None:
        while expired_count < count and (
            (stream_time_ns - store.last_time_ns[index, expired_count]) // _EXPIRY_HALF_LIVES
            >= half_life_ns
        ):
            expired_count += 1
    # Merging is deferred until the store is full, or until a gap has expired every segment.
    must_merge, segments = count + 1 == capacity or expired_count == count > 1, scratch.segments
    if must_merge:
        mean, factors = segments.mean[0, count], segments.factors[0, count]
    else:
        mean, factors = store.mean[index, count], store.factors[index, count]
    row_count, weight = _compute_open_segment(
        rows, store, weights, index, mean, factors, scratch, variable_count
    )
    if must_merge:
        _read_closed_segments(rows, store, weights, index, segments, 0)
        segments.row_count[0, count], segments.weight[0, count] = row_count, weight
        segments.count[0] = count + 1
        _reduce_segment_count(store, index, expired_count, scratch)
        if weights is not None:
            _move_origin(rows, index, segments)
        _write_closed_segments(segments, count, store, weights, index)
    else:
        store.closed_count[index] = count + 1
        if weights is not None:
            weights.row_count[index, count], weights.weight[index, count] = row_count, weight
    store.last_time_ns[index, int(store.closed_count[index]) - 1] = stream_time_ns
    _take_checkpoint(rows, store, weights, index, variable_count)


@helper
def read_segments(
    rows: SerialMoments,
    store: SegmentStore,
    weights: SegmentWeights | None,
    index: int,
    target: Segments,
    window: int,
    scratch: SegmentScratch,
) -> None:
    """Copy the closed segments to `target`, and then any open one."""
    _read_closed_segments(rows, store, weights, index, target, window)
    count = target.count[window] = int(store.closed_count[index])
    if rows.moments.nobs[index] > store.checkpoint_nobs[index]:
        mean, factors = target.mean[window, count], target.factors[window, count]
        target.row_count[window, count], target.weight[window, count] = _compute_open_segment(
            rows, store, weights, index, mean, factors, scratch, len(mean)
        )
        target.count[window] += 1


@helper
def rescale_segments(
    store: SegmentStore, weights: SegmentWeights, index: int, factor: float
) -> None:
    """Multiply every weight by `factor`, a power of two."""
    for position in range(store.closed_count[index]):
        weights.weight[index, position] *= factor
        for i in range(store.mean.shape[2]):
            store.factors[index, position, get_packed_index(i, i)] *= factor
    dd.scale_array(weights.checkpoint_weight[index], factor)
    dd.scale_array(store.checkpoint_comoment[index], factor)


@helper
def prefetch_store(
    rows: SerialMoments, store: SegmentStore, index: int, variable_count: int
) -> None:
    """Prefetch what every row reads and, while segments are short, what closing one writes."""
    prefetch_row(store.checkpoint_nobs, index, 8)
    if store.log2_length[index] <= _MAX_PREFETCHED_LOG2_LENGTH:
        position, entry_count = int(store.closed_count[index]), get_packed_index(variable_count, 0)
        prefetch_row(rows.first, index, 16 * variable_count)
        prefetch_row(store.checkpoint_mean, index, 16 * variable_count)
        prefetch_row(store.checkpoint_comoment, index, 16 * entry_count)
        prefetch_row(store.last_time_ns[index], position, 8)
        prefetch_row(store.mean[index], position, 8 * variable_count)
        prefetch_row(store.factors[index], position, 8 * entry_count)


@helper
def _read_closed_segments(
    rows: SerialMoments,
    store: SegmentStore,
    weights: SegmentWeights | None,
    index: int,
    target: Segments,
    window: int,
) -> None:
    for i in range(target.origin.shape[1]):
        target.origin[window, i] = rows.first[index, i, 0]
    for position in range(store.closed_count[index]):
        _copy_floats(store.mean[index, position], target.mean[window, position])
        _copy_floats(store.factors[index, position], target.factors[window, position])
        if weights is None:
            target.row_count[window, position] = get_segment_length(store, index)
            target.weight[window, position] = get_segment_length(store, index)
        else:
            target.row_count[window, position] = weights.row_count[index, position]
            target.weight[window, position] = weights.weight[index, position]


@helper
def _write_closed_segments(
    segments: Segments,
    previous_count: int,
    store: SegmentStore,
    weights: SegmentWeights | None,
    index: int,
) -> None:
    """Store the first window of `segments`. Those of `previous_count` that it lacks become zero."""
    for position in range(previous_count):
        _copy_floats(segments.mean[0, position], store.mean[index, position])
        _copy_floats(segments.factors[0, position], store.factors[index, position])
        if weights is not None:
            weights.row_count[index, position] = segments.row_count[0, position]
            weights.weight[index, position] = segments.weight[0, position]
    store.closed_count[index] = segments.count[0]


@helper
def _compute_open_segment(
    rows: SerialMoments,
    store: SegmentStore,
    weights: SegmentWeights | None,
    index: int,
    mean: Floats,
    factors: Floats,
    scratch: SegmentScratch,
    variable_count: int,
) -> tuple[int, float]:
    """Fill the open segment's `mean` and `factors`, and return its row count and weight.

    It is the total, of weight W, minus the checkpoint, of weight V, whose means differ by d.

    mean     = total mean + d V / (W - V)
    comoment = total comoment - checkpoint comoment - d d' W V / (W - V)
    """
    total, difference = rows.moments, scratch.difference
    row_count = total.nobs[index] - store.checkpoint_nobs[index]
    checkpoint_weight = float(store.checkpoint_nobs[index]), 0.0
    if weights is not None:
        checkpoint_weight = dd.load(weights.checkpoint_weight[index])
    total_weight = dd.load(total.weight[index])
    weight = dd.subtract(total_weight, checkpoint_weight)
    has_weight = weight[0] > _MIN_WEIGHT_FRACTION * total_weight[0]
    has_spread = has_weight and row_count > 1
    ratio = dd.divide(checkpoint_weight, weight) if has_weight else dd.ZERO
    for i in range(variable_count):
        total_mean = dd.load(total.mean[index, i])
        dd.store(difference[i], dd.subtract(total_mean, dd.load(store.checkpoint_mean[index, i])))
        shift = dd.multiply(ratio, dd.load(difference[i]))
        origin = rows.first[index, i, 0], 0.0
        mean[i] = dd.to_float(dd.add(dd.subtract(total_mean, origin), shift))
        weighted_shift = dd.multiply(total_weight, shift)
        for j in range(i + 1 if has_spread else 0):
            entry = get_packed_index(i, j)
            increase = dd.subtract(
                dd.load(total.comoment[index, entry]),
                dd.load(store.checkpoint_comoment[index, entry]),
            )
            between = dd.multiply(weighted_shift, dd.load(difference[j]))
            dd.store(scratch.matrix[entry], dd.subtract(increase, between))
    if has_spread:
        store_factors(scratch.matrix, total.comoment[index], variable_count, factors)
    else:
        for entry in range(get_packed_index(variable_count, 0)):
            factors[entry] = 0.0
    return row_count, weight[0] if has_weight else 0.0


@helper
def _reduce_segment_count(
    store: SegmentStore, index: int, expired_count: int, scratch: SegmentScratch
) -> None:
    """Merge the expired segments in `scratch` into one, or else all of them in pairs."""
    segments, count, position = scratch.segments, scratch.segments.count[0], 0
    for source_position in range(1, count):
        position = source_position // 2
        if expired_count > 1:
            position = max(source_position - expired_count + 1, 0)
        merge_segment(segments, 0, position, segments, 0, source_position, scratch.vector)
        if source_position < count - 1:
            store.last_time_ns[index, position] = store.last_time_ns[index, source_position]
    segments.count[0] = position + 1
    if expired_count <= 1:
        store.log2_length[index] += 1
    elif expired_count == count - 1:  # Without this, the rows after a gap would share one segment.
        store.log2_length[index] = 0


@helper
def _move_origin(rows: SerialMoments, index: int, segments: Segments) -> None:
    """Move the origin to the current mean, so that a forgotten first row costs no precision."""
    for i in range(segments.origin.shape[1]):
        origin = rows.moments.mean[index, i, 0]
        for position in range(segments.count[0]):
            segments.mean[0, position, i] += segments.origin[0, i] - origin
        dd.store(rows.first[index, i], (origin, 0.0))


@helper
def _take_checkpoint(
    rows: SerialMoments,
    store: SegmentStore,
    weights: SegmentWeights | None,
    index: int,
    variable_count: int,
) -> None:
    total = rows.moments
    store.checkpoint_nobs[index] = total.nobs[index]
    for i in range(variable_count):
        dd.store(store.checkpoint_mean[index, i], dd.load(total.mean[index, i]))
    for entry in range(get_packed_index(variable_count, 0)):
        dd.store(store.checkpoint_comoment[index, entry], dd.load(total.comoment[index, entry]))
    if weights is not None:
        dd.store(weights.checkpoint_weight[index], dd.load(total.weight[index]))


@helper
def _copy_floats(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]
