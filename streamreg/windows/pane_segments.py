"""Concatenates the panes of sliding windows, and groups them into segments of about equal size."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.state.linked_lists import NULL_NODE
from streamreg.stats.moments import Moments
from streamreg.stats.ordered_moments import OrderedMoments, WindowMoments
from streamreg.stats.segment_store import (
    SegmentScratch,
    allocate_segment_scratch,
    get_segment_length,
    read_segments,
)
from streamreg.stats.segments import (
    MAX_SEGMENT_COUNT,
    Segments,
    allocate_segments,
    merge_segment,
    merge_small_segments,
    store_factors,
)
from streamreg.stats.serial_moments import SerialMoments, allocate_serial_moments, append_sequence
from streamreg.windows.pane_pool import PanePool

# Panes from a release without segments can only be used whole, so they must be this small.
_MAX_UNDIVIDED_PANE_FRACTION = 1 / 8
# The size of a group is rounded up to this precision, so that few rows change it.
_GROUP_SIZE_BITS = 4


class _Totals(NamedTuple):
    """The panes that have been concatenated, by window."""

    rows: SerialMoments
    max_pane_row_count: Ints
    divided_row_count: Ints  # rows that are in a pane's own segments


class _Groups(NamedTuple):
    """The panes that have been grouped, by window."""

    size: Ints  # in rows
    has_small_panes: Mask
    segments: Segments
    row_count: Ints
    last_group: Ints
    max_part_row_count: Ints


class _Cache(NamedTuple):
    """By series index, the other panes of the window that `last_pane` ends."""

    totals: _Totals
    groups: _Groups
    revision: Ints  # of the series' tree
    last_pane: Ints


class PaneConcatenator:
    """Reads windows of `pane_count` panes, in time that is independent of it within a step."""

    def __init__(self, pool: PanePool[Any], variable_count: int, pane_count: int) -> None:
        self._pool, self._variable_count, self._pane_count = pool, variable_count, pane_count
        integers = np.zeros(0, np.int64)
        totals = _Totals(allocate_serial_moments(0, variable_count), integers, integers)
        segments = allocate_segments(0, variable_count)
        groups = _Groups(integers, np.zeros(0, np.bool_), segments, integers, integers, integers)
        self._cache = _Cache(totals, groups, integers, integers)

    def read_windows(self, series_indices: Ints, last_panes: Ints) -> WindowMoments:
        """Return a copy of the window of each series that ends with its entry in `last_panes`."""
        pool, panes = self._pool, self._pool.content.accumulators
        cache = self._cache = tables.ensure_capacity(self._cache, len(pool.trees.root))
        nodes = pool.activate_nodes(series_indices, last_panes)
        windows = np.flatnonzero(nodes != NULL_NODE)
        difference = np.empty((self._variable_count, 2))
        scratch = allocate_segment_scratch(self._variable_count)

        is_stale = cache.revision[series_indices] != pool.trees.revision[series_indices]
        is_stale |= cache.last_pane[series_indices] != last_panes
        if is_stale.any():
            stale_indices = series_indices[is_stale]
            cache.revision[stale_indices] = pool.trees.revision[stale_indices]
            cache.last_pane[stale_indices] = last_panes[is_stale]
            tables.clear_rows(cache.totals, stale_indices)
            _append_panes(panes, *self._find_earlier_panes(stale_indices), cache.totals, difference)
        totals = tables.take_rows(cache.totals, series_indices)
        _append_panes(panes, nodes[windows], windows, totals, difference)

        sizes, has_small_panes = _plan_groups(totals)
        is_stale |= cache.groups.size[series_indices] != sizes
        is_stale |= cache.groups.has_small_panes[series_indices] != has_small_panes
        if is_stale.any():
            stale_indices = series_indices[is_stale]
            tables.clear_rows(cache.groups, stale_indices)
            cache.groups.size[stale_indices] = sizes[is_stale]
            cache.groups.has_small_panes[stale_indices] = has_small_panes[is_stale]
            cache.groups.segments.origin[stale_indices] = totals.rows.first[is_stale, :, 0]
            earlier_panes = self._find_earlier_panes(stale_indices)
            _group_panes(panes, *earlier_panes, cache.groups, False, scratch)
        groups = tables.take_rows(cache.groups, series_indices)
        _group_panes(panes, nodes[windows], windows, groups, True, scratch)
        return WindowMoments(totals.rows, groups.segments)

    def _find_earlier_panes(self, series_indices: Ints) -> tuple[Ints, Ints]:
        """Return the nodes that the cache of these series is to hold, and the series of each."""
        series_indices = np.unique(series_indices)
        last_panes = self._cache.last_pane[series_indices]
        nodes, range_indices = self._pool.find_nodes_in_range(
            series_indices, last_panes - self._pane_count + 1, last_panes - 1
        )
        return nodes, series_indices[range_indices]


def _plan_groups(totals: _Totals) -> tuple[Ints, Mask]:
    """Return each window's group size, and whether it may use any pane whole."""
    row_counts = totals.rows.moments.nobs
    has_small_panes = totals.max_pane_row_count <= _MAX_UNDIVIDED_PANE_FRACTION * row_counts
    sizes = np.where(has_small_panes, row_counts, totals.divided_row_count) / MAX_SEGMENT_COUNT
    precision = 2 ** np.maximum(np.frexp(sizes)[1] - _GROUP_SIZE_BITS, 0).astype(np.int64)
    return np.ceil(sizes / precision).astype(np.int64) * precision, has_small_panes


@kernel
def _append_panes(
    panes: OrderedMoments, nodes: Ints, windows: Ints, totals: _Totals, difference: Floats
) -> None:
    for index, node in enumerate(nodes):
        window, row_count = windows[index], panes.rows.moments.nobs[node]
        append_sequence(totals.rows, window, panes.rows, node, difference)
        totals.max_pane_row_count[window] = max(totals.max_pane_row_count[window], row_count)
        totals.divided_row_count[window] += _count_divided_rows(panes, node)


@kernel
def _group_panes(
    panes: OrderedMoments,
    nodes: Ints,
    windows: Ints,
    groups: _Groups,
    is_complete: bool,
    scratch: SegmentScratch,
) -> None:
    """Add each pane, or each segment of a large one, to the group that has its middle row."""
    segments, parts = groups.segments, scratch.segments
    for index, node in enumerate(nodes):
        window, row_count = windows[index], panes.rows.moments.nobs[node]
        is_divided = _count_divided_rows(panes, node) == row_count
        if row_count <= groups.size[window] if is_divided else groups.has_small_panes[window]:
            _read_whole_pane(panes.rows.moments, node, scratch)
        else:
            read_segments(panes.rows, panes.segments, None, node, parts, 0, scratch)
        for part in range(parts.count[0]):
            row_count = parts.row_count[0, part]
            group = (groups.row_count[window] + row_count // 2) // groups.size[window]
            if group != groups.last_group[window] or segments.count[window] == 0:
                segments.count[window] += 1
            groups.last_group[window] = group
            groups.row_count[window] += row_count
            groups.max_part_row_count[window] = max(groups.max_part_row_count[window], row_count)
            position = segments.count[window] - 1
            merge_segment(segments, window, position, parts, 0, part, scratch.vector)
    for window in range(len(groups.size) if is_complete else 0):
        min_row_count = max(groups.max_part_row_count[window], groups.size[window]) / 2
        merge_small_segments(segments, window, 0, min_row_count, scratch.vector)


@helper
def _count_divided_rows(panes: OrderedMoments, node: int) -> int:
    """Return the number of a pane's rows that are in its own segments."""
    store = panes.segments
    closed_row_count = int(store.closed_count[node]) * get_segment_length(store, node)
    return int(closed_row_count + panes.rows.moments.nobs[node] - store.checkpoint_nobs[node])


@helper
def _read_whole_pane(moments: Moments, node: int, scratch: SegmentScratch) -> None:
    """Store the pane as the only segment of `scratch`."""
    parts, variable_count = scratch.segments, len(scratch.vector)
    parts.count[0] = moments.nobs[node] > 0
    parts.row_count[0, 0], parts.weight[0, 0] = moments.nobs[node], moments.weight[node, 0]
    for i in range(variable_count):
        parts.origin[0, i], parts.mean[0, 0, i] = dd.load(moments.mean[node, i])
    for entry in range(len(scratch.matrix)):
        dd.store(scratch.matrix[entry], dd.load(moments.comoment[node, entry]))
    store_factors(scratch.matrix, moments.comoment[node], variable_count, parts.factors[0, 0])
