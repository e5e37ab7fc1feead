"""The accumulator of rows in time order: their exact totals, and their segments."""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core import lanes, simd, tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.core.lanes import LANE_COUNT
from streamreg.core.prefetch import prefetch_row
from streamreg.stats.moments import (
    NO_SERIES_INDEX,
    LaneScratch,
    Moments,
    add_point,
    add_points,
    allocate_lane_scratch,
    allocate_moments,
    can_fill_lanes,
    get_prefetch_index,
    load_points,
    make_unroll_hint,
    merge_accumulator,
    prefetch_accumulator,
    to_unsigned,
)
from streamreg.stats.packed_triangles import get_packed_index
from streamreg.stats.row_batch import RowBatch
from streamreg.stats.segment_store import (
    SegmentScratch,
    SegmentStore,
    SegmentWeights,
    allocate_segment_scratch,
    allocate_segment_store,
    close_segment,
    get_segment_length,
    has_lasted,
    prefetch_store,
    read_segments,
    rescale_segments,
)
from streamreg.stats.segments import (
    MAX_SEGMENT_COUNT,
    Segments,
    allocate_segments,
    merge_small_segments,
)
from streamreg.stats.serial_moments import (
    Scratch,
    SerialMoments,
    add_observation,
    add_observations,
    allocate_serial_moments,
)


class OrderedMoments(NamedTuple):
    """One accumulator per series, or per pane of a series."""

    rows: SerialMoments
    segments: SegmentStore


class DecayState(NamedTuple):
    """What an accumulator also needs under exponential decay."""

    squared_weight_moments: Moments
    segment_weights: SegmentWeights


class Decay(NamedTuple):
    """The exponential decay of a batch of rows."""

    state: DecayState
    half_life_ns: int
    weights: Floats  # of each row
    rescale_factors: Floats  # per row: a power of two that first scales all earlier weights


class WindowMoments(NamedTuple):
    """All that inference needs of many windows."""

    rows: SerialMoments
    segments: Segments
    squared_weight_moments: Moments | None = None  # None without decay


def allocate_ordered_moments(
    count: int, variable_count: int, segment_capacity: int = MAX_SEGMENT_COUNT
) -> OrderedMoments:
    """Return `count` empty accumulators."""
    return OrderedMoments(
        allocate_serial_moments(count, variable_count),
        allocate_segment_store(count, variable_count, segment_capacity),
    )


def accumulate_ordered_rows(
    target: OrderedMoments,
    rows: RowBatch,
    evaluation_mask: Mask | None,
    decay: Decay | None = None,
) -> Moments:
    """Add each row, and return a copy of its accumulator after each row in `evaluation_mask`."""
    variable_count = target.rows.moments.variable_count
    evaluation_mask = np.zeros(0, np.bool_) if evaluation_mask is None else evaluation_mask
    evaluated_moments = allocate_moments(int(np.count_nonzero(evaluation_mask)), variable_count)
    _accumulate_rows(
        target,
        rows,
        decay,
        evaluation_mask,
        evaluated_moments,
        make_unroll_hint(variable_count),
        Scratch(*np.empty((2, variable_count, 2))),
        allocate_lane_scratch(variable_count),
        allocate_segment_scratch(variable_count),
    )
    return evaluated_moments


def read_window_moments(
    source: OrderedMoments, indices: Ints, decay: DecayState | None = None
) -> WindowMoments:
    """Return a copy of the accumulators at `indices`, each as a whole window."""
    variable_count = source.rows.moments.variable_count
    segments = allocate_segments(len(indices), variable_count)
    weights, scratch = decay and decay.segment_weights, allocate_segment_scratch(variable_count)
    _read_windows(source, weights, indices, segments, scratch)
    squared_weight_moments = decay and tables.take_rows(decay.squared_weight_moments, indices)
    return WindowMoments(tables.take_rows(source.rows, indices), segments, squared_weight_moments)


@kernel
def _accumulate_rows(
    target: OrderedMoments,
    rows: RowBatch,
    decay: Decay | None,
    evaluation_mask: Mask,
    evaluated_moments: Moments,
    unroll_hint: Sized,
    scratch: Scratch,
    lane_scratch: LaneScratch,
    segment_scratch: SegmentScratch,
) -> None:
    variable_count, evaluation_index, lane_stop = len(unroll_hint), 0, 0
    moments = target.rows.moments
    for row in range(len(rows.series_indices)):
        prefetch_index = get_prefetch_index(moments, rows.series_indices, row)
        if prefetch_index != NO_SERIES_INDEX:
            _prefetch_series(target, prefetch_index, variable_count)
        if rows.series_indices[row] == NO_SERIES_INDEX:
            continue
        if row >= lane_stop:
            if can_fill_lanes(moments, rows.series_indices, row):
                _add_lane_rows(target, rows, row, decay, lane_scratch, variable_count)
                lane_stop = row + LANE_COUNT
            else:
                _add_row(target, rows, row, decay, scratch, variable_count)
        _close_complete_segment(target, rows, row, decay, segment_scratch, variable_count)
        if len(evaluation_mask) and evaluation_mask[row]:
            index = to_unsigned(rows.series_indices[row])
            merge_accumulator(
                evaluated_moments, evaluation_index, moments, index, scratch.deviation
            )
            evaluation_index += 1


@helper
def add_ordered_row(
    target: OrderedMoments,
    rows: RowBatch,
    row: int,
    decay: Decay | None,
    scratch: Scratch,
    segment_scratch: SegmentScratch,
    variable_count: int,
) -> None:
    """Add one of `rows` to its accumulator, and close the open segment if that is complete."""
    _add_row(target, rows, row, decay, scratch, variable_count)
    _close_complete_segment(target, rows, row, decay, segment_scratch, variable_count)


@helper
def _add_row(
    target: OrderedMoments,
    rows: RowBatch,
    row: int,
    decay: Decay | None,
    scratch: Scratch,
    variable_count: int,
) -> None:
    index, weight = to_unsigned(rows.series_indices[row]), 1.0
    dd.load_row(scratch.point, rows.values, row, variable_count)
    if decay is not None:
        weight, squared = decay.weights[row], decay.state.squared_weight_moments
        _rescale_weights(target, decay.state, index, decay.rescale_factors[row])
        add_point(squared, index, scratch.point, weight**2, scratch.deviation, variable_count)
    add_observation(target.rows, index, weight, scratch, variable_count)


@helper
def _add_lane_rows(
    target: OrderedMoments,
    rows: RowBatch,
    row: int,
    decay: Decay | None,
    scratch: LaneScratch,
    variable_count: int,
) -> None:
    """Apply `_add_row` to LANE_COUNT rows from `row` on, for which `can_fill_lanes` holds."""
    indices = lanes.get_lane_ints(rows.series_indices, row)
    weights = simd.broadcast(1.0, simd.VECTOR_SIZE_4)
    load_points(scratch.points, rows.values, row, variable_count)
    if decay is not None:
        weights, squared = (
            lanes.load_floats(decay.weights[row:]),
            decay.state.squared_weight_moments,
        )
        for each in range(row, row + LANE_COUNT):
            index = to_unsigned(rows.series_indices[each])
            _rescale_weights(target, decay.state, index, decay.rescale_factors[each])
        add_points(
            squared, indices, lanes.to_double_double(weights * weights), scratch, variable_count
        )
    add_observations(target.rows, indices, lanes.to_double_double(weights), scratch, variable_count)


@helper
def _close_complete_segment(
    target: OrderedMoments,
    rows: RowBatch,
    row: int,
    decay: Decay | None,
    scratch: SegmentScratch,
    variable_count: int,
) -> None:
    """Close the open segment to which `row` has just been added, if that completes it."""
    index, store = to_unsigned(rows.series_indices[row]), target.segments
    open_row_count = target.rows.moments.nobs[index] - store.checkpoint_nobs[index]
    is_full = open_row_count >= get_segment_length(store, index)
    if decay is None:
        if is_full:
            times_ns = rows.event_times_ns[row], rows.stream_times_ns[row], 0
            close_segment(target.rows, store, None, index, times_ns, scratch, variable_count)
    elif is_full or has_lasted(store, index, rows.stream_times_ns[row], decay.half_life_ns):
        times_ns = rows.event_times_ns[row], rows.stream_times_ns[row], decay.half_life_ns
        weights = decay.state.segment_weights
        close_segment(target.rows, store, weights, index, times_ns, scratch, variable_count)


@kernel
def _read_windows(
    source: OrderedMoments,
    weights: SegmentWeights | None,
    indices: Ints,
    target: Segments,
    scratch: SegmentScratch,
) -> None:
    """Read the segments. An open one joins its predecessor until it has half as many rows."""
    for window, index in enumerate(indices):
        read_segments(source.rows, source.segments, weights, index, target, window, scratch)
        previous = int(source.segments.closed_count[index]) - 1
        if previous >= 0:
            length = min(
                target.row_count[window, previous], get_segment_length(source.segments, index)
            )
            merge_small_segments(target, window, previous, length / 2, scratch.vector)


@helper
def _rescale_weights(target: OrderedMoments, decay: DecayState, index: int, factor: float) -> None:
    if factor == 1:
        return
    dd.scale_array(target.rows.moments.weight[index], factor)
    dd.scale_array(target.rows.moments.comoment[index], factor)
    dd.scale_array(target.rows.differences[index], factor)
    dd.scale_array(decay.squared_weight_moments.weight[index], factor**2)
    dd.scale_array(decay.squared_weight_moments.comoment[index], factor**2)
    rescale_segments(target.segments, decay.segment_weights, index, factor)


@helper
def _prefetch_series(target: OrderedMoments, index: int, variable_count: int) -> None:
    prefetch_accumulator(target.rows.moments, index, variable_count)
    prefetch_row(target.rows.differences, index, 16 * get_packed_index(variable_count, 0))
    prefetch_row(target.rows.last, index, 16 * variable_count)
    prefetch_store(target.rows, target.segments, index, variable_count)
