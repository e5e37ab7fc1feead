"""The window of the most recent span of event time."""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.stats import moments
from streamreg.stats.moments import (
    NO_SERIES_INDEX,
    Moments,
    clear_accumulator,
    merge_accumulator,
)
from streamreg.stats.ordered_moments import OrderedMoments, add_ordered_row
from streamreg.stats.row_batch import RowBatch
from streamreg.stats.segment_store import SegmentScratch, allocate_segment_scratch
from streamreg.stats.serial_moments import Scratch
from streamreg.windows.base import WindowAggregate
from streamreg.windows.pane_pool import (
    LOWER,
    MAX_TREE_DEPTH,
    UPPER,
    PaneIndex,
    activate_pane,
    get_key_span,
)
from streamreg.windows.pane_segments import PaneConcatenator
from streamreg.windows.panes import PaneLayout, PaneWindow
from streamreg.windows.periods import PeriodGrid


class _EvaluationCache(NamedTuple):
    """By series index, the other panes of the window that the active pane ends."""

    accumulators: Moments
    revision: Ints  # of the series' tree, when the accumulator was computed


class SlidingWindow(PaneWindow):
    """A window of `pane_count` periods of `grid`, which advances by one. It never closes.

    Its caches are functions of the panes alone, so no result depends on when they were filled.
    """

    kind = "sliding"

    def __init__(
        self, variable_count: int, grid: PeriodGrid, pane_count: int, lateness_ns: int
    ) -> None:
        layout = PaneLayout(grid, pane_count, lateness_ns, closes_after_lateness=False)
        super().__init__(variable_count, layout)
        self._branch_moments = moments.allocate_moments(0, variable_count)
        self._evaluation_cache = _EvaluationCache(
            moments.allocate_moments(0, variable_count), np.zeros(0, np.int64)
        )
        self._concatenator = PaneConcatenator(self.linked_lists, variable_count, pane_count)

    def get_aggregate(self, series_indices: Ints) -> WindowAggregate:
        last_panes = self.series_state.current_pane[series_indices]
        windows = self._concatenator.read_windows(series_indices, last_panes)
        return self._build_aggregate(series_indices, windows, last_panes)

    def close_and_evict(self, series_indices: Ints) -> None:
        self._evict_panes(series_indices)

    def _accumulate_rows(self, rows: RowBatch, evaluation_mask: Mask | None) -> Moments:
        if evaluation_mask is None:
            return super()._accumulate_rows(rows, None)
        pool, variable_count = self.linked_lists, len(rows.values)
        pool.ensure_trees()
        self._branch_moments = tables.ensure_capacity(self._branch_moments, len(pool.links.key))
        self._evaluation_cache = tables.ensure_capacity(
            self._evaluation_cache, len(pool.trees.root)
        )
        evaluated_moments = moments.allocate_moments(
            int(np.count_nonzero(evaluation_mask)), variable_count
        )
        _accumulate_and_evaluate(
            pool.index,
            pool.content.accumulators,
            self._branch_moments,
            self._evaluation_cache,
            self._layout.pane_count,
            rows,
            evaluation_mask,
            evaluated_moments,
            moments.make_unroll_hint(variable_count),
            Scratch(*np.empty((2, variable_count, 2))),
            allocate_segment_scratch(variable_count),
            np.empty(MAX_TREE_DEPTH + 1, np.int64),
        )
        return evaluated_moments


@kernel
def _accumulate_and_evaluate(
    index: PaneIndex,
    panes: OrderedMoments,
    branch_moments: Moments,
    cache: _EvaluationCache,
    pane_count: int,
    rows: RowBatch,
    evaluation_mask: Mask,
    evaluated_moments: Moments,
    unroll_hint: Sized,
    scratch: Scratch,
    segment_scratch: SegmentScratch,
    stack: Ints,
) -> None:
    """Add each row to its pane. After a selected row, merge the window that this pane ends."""
    variable_count, evaluation_index = len(unroll_hint), 0
    pane_moments, deviation = panes.rows.moments, scratch.deviation
    for row, node in enumerate(rows.series_indices):
        if node == NO_SERIES_INDEX:
            continue
        series_index, pane = index.links.series_index[node], index.links.key[node]
        activate_pane(index, series_index, pane)
        add_ordered_row(panes, rows, row, None, scratch, segment_scratch, variable_count)
        if not evaluation_mask[row]:
            continue
        if cache.revision[series_index] != index.trees.revision[series_index]:
            cache.revision[series_index] = index.trees.revision[series_index]
            clear_accumulator(cache.accumulators, series_index)
            key_range = pane - pane_count + 1, pane - 1
            _merge_key_range(
                index,
                pane_moments,
                branch_moments,
                cache.accumulators,
                series_index,
                key_range,
                deviation,
                stack,
            )
        merge_accumulator(evaluated_moments, evaluation_index, pane_moments, node, deviation)
        merge_accumulator(
            evaluated_moments, evaluation_index, cache.accumulators, series_index, deviation
        )
        evaluation_index += 1


@helper
def _merge_key_range(
    index: PaneIndex,
    pane_moments: Moments,
    branch_moments: Moments,
    target: Moments,
    series_index: int,
    key_range: tuple[int, int],
    deviation: Floats,
    stack: Ints,
) -> None:
    """Merge into the series' accumulator of `target` the largest subtrees within `key_range`."""
    branches, (first_key, last_key) = index.branches, key_range
    stack[0], depth = index.trees.root[series_index], 1
    while depth:
        depth -= 1
        reference = stack[depth]
        min_key, max_key = get_key_span(index, reference)
        if max_key < first_key or min_key > last_key:
            continue
        if min_key < first_key or max_key > last_key:
            stack[depth] = branches.children[-reference, UPPER]
            stack[depth + 1] = branches.children[-reference, LOWER]
            depth += 2
            continue
        _cache_subtree(index, pane_moments, branch_moments, reference, deviation, stack[depth:])
        source = pane_moments if reference > 0 else branch_moments
        merge_accumulator(target, series_index, source, abs(reference), deviation)


@helper
def _cache_subtree(
    index: PaneIndex,
    pane_moments: Moments,
    branch_moments: Moments,
    reference: int,
    deviation: Floats,
    stack: Ints,
) -> None:
    """Compute the moments of each branch at or below `reference` that has none cached."""
    branches = index.branches
    stack[0], depth = -reference, int(_is_stale(index, reference))
    while depth:
        branch = stack[depth - 1]
        lower, upper = branches.children[branch, LOWER], branches.children[branch, UPPER]
        if _is_stale(index, lower) or _is_stale(index, upper):
            stack[depth] = -lower if _is_stale(index, lower) else -upper
            depth += 1
            continue
        clear_accumulator(branch_moments, branch)
        for child in (lower, upper):
            source = pane_moments if child > 0 else branch_moments
            merge_accumulator(branch_moments, branch, source, abs(child), deviation)
        branches.is_cached[branch] = True
        depth -= 1


@helper
def _is_stale(index: PaneIndex, reference: int) -> bool:
    return reference < 0 and not index.branches.is_cached[-reference]
