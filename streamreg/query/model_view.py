"""Reads one model's committed state from a store, while a task may be changing that store."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Ints
from streamreg.core.tables import list_columns
from streamreg.pipeline.closed_windows import WindowFits
from streamreg.pipeline.query_state import QueryState
from streamreg.query.locks import BigReaderLock
from streamreg.query.pre_images import (
    Columns,
    ListNodes,
    ListPreImages,
    RowPreImages,
    find_list_nodes,
)
from streamreg.state.linked_lists import LinkedListPool
from streamreg.stats.moments import Moments
from streamreg.windows.sliding import SlidingWindow


class _Generation(NamedTuple):
    """The pre-images of the changes of one commit."""

    series: RowPreImages
    lists: list[ListPreImages]  # for each pool
    # Closed windows change seldom, so their lists are saved only when they do.
    closed_series: RowPreImages
    closed_lists: ListPreImages

    @property
    def size_bytes(self) -> int:
        list_bytes = sum(each.size_bytes for each in (*self.lists, self.closed_lists))
        return self.series.copies.size_bytes + list_bytes


class ModelView:
    """The state of one model in one store, as of the last published commit. It is thread-safe.

    A row is read from its oldest pre-image, or else from the store. The task saves a pre-image
    before it changes a row, so it needs the lock only to publish that copy, and never changes a row
    that is being read.
    """

    def __init__(self, state: QueryState) -> None:
        self._state, self._lock = state, BigReaderLock()
        # Oldest first. The last is open, and the others are of commits that are not yet published.
        self._generations = [self._create_generation()]
        # A commit changes few of a sliding window's panes, so those are saved one by one.
        self.sliding_window = state.window if isinstance(state.window, SlidingWindow) else None
        self.closed_window_pool = state.closed_window_pool

    @property
    def open_bytes(self) -> int:
        """The size of the pre-images of changes that no commit has yet."""
        return self._generations[-1].size_bytes

    @property
    def open_pane_bytes(self) -> int:
        """The part of `open_bytes` that is of a sliding window's panes."""
        return self._generations[-1].lists[0].nodes.copies.size_bytes if self.sliding_window else 0

    def save_series(self, series_indices: Ints) -> None:
        """Call it before these series change."""
        state, generation = self._state, self._generations[-1]
        if generation.series.have_all_changed(series_indices):
            return
        columns = state.list_series_columns()
        saved = generation.series.copy_rows(columns, series_indices, state.has_observations)
        if not len(saved):
            return
        copies = {generation.series: saved}
        for pool, lists in zip(state.pools, generation.lists, strict=True):
            nodes = lists.save_lists(pool, saved)
            if not (self.sliding_window and pool is self.sliding_window.linked_lists):
                columns = list_columns(pool.content)
                copies[lists.nodes] = lists.nodes.copy_rows(columns, nodes, pool.links.is_live)
        self._publish_copies(copies)

    def save_panes(self, nodes: Ints) -> None:
        """Call it before these nodes of the sliding window change."""
        panes, pre_images = self._state.pools[0].content, self._generations[-1].lists[0].nodes
        row_counts = panes.accumulators.rows.moments.nobs
        saved = pre_images.copy_rows(list_columns(panes), nodes, row_counts)
        self._publish_copies({pre_images: saved})

    def save_closed_windows(self, series_indices: Ints, nodes: Ints) -> None:
        """Call it before the closed windows of these series change, with the nodes that will."""
        pool, (_, _, series, lists) = self.closed_window_pool, self._generations[-1]
        assert pool
        is_readable = np.broadcast_to(True, len(pool.endpoints.newest))
        saved = series.copy_rows([], series_indices, is_readable)
        if len(saved):
            lists.save_lists(pool, saved)
        saved_nodes = lists.nodes.copy_rows(list_columns(pool.content), nodes, pool.links.is_live)
        self._publish_copies({series: saved, lists.nodes: saved_nodes})

    def close_generation(self) -> Ints:
        """Start the pre-images of the next commit, and return the series that this one changes."""
        generation = self._generations[-1]
        with self._lock.write():
            self._generations.append(self._create_generation())
        return generation.series.list_changed_rows()

    def pop_generation(self) -> object:
        """Make the changes of the oldest closed generation visible, and return its pre-images."""
        with self._lock.write():
            return self._generations.pop(0)

    def estimate_list_bytes(self, series_indices: Ints) -> Ints:
        """Return roughly the size of each series' nodes, from the range of their current keys."""
        sizes = np.zeros(len(series_indices), np.int64)
        for pool in self._state.pools:
            newest, oldest = (nodes[series_indices] for nodes in pool.endpoints)
            # The links come second, so that they are long enough if the task has just grown them.
            key_ranges = pool.links.key[newest] - pool.links.key[oldest] + 1
            sizes += key_ranges.clip(1, pool.allocated_node_count) * tables.get_row_bytes(
                pool.content
            )
        return sizes

    def copy_series(self, series_indices: Ints, target: QueryState, target_indices: Ints) -> None:
        """Copy series that have a committed fit to rows of `target` whose lists are empty."""
        with self._lock.lookup:
            pre_images = [generation.series for generation in self._generations]
            sources, targets = self._state.list_series_columns(), target.list_series_columns()
            _copy_rows(sources, pre_images, series_indices, targets, target_indices)
            for pool_index, pool in enumerate(self._state.pools):
                nodes, keys, list_indices = self._find_committed_nodes(pool_index, series_indices)
                target_pool = target.pools[pool_index]
                target_nodes = target_pool.get_or_insert_nodes(target_indices[list_indices], keys)
                pre_images = [each.lists[pool_index].nodes for each in self._generations]
                sources, targets = list_columns(pool.content), list_columns(target_pool.content)
                _copy_rows(sources, pre_images, nodes, targets, target_nodes)

    def copy_closed_windows(self, series_indices: Ints) -> WindowFits | None:
        """Return the closed windows of these series, or None if the model keeps none."""
        if not (pool := self.closed_window_pool):
            return None
        with self._lock.lookup:
            pre_images = [(each.closed_series, each.closed_lists) for each in self._generations]
            nodes = _find_committed_nodes(pool, pre_images, series_indices).nodes
            node_pre_images = [lists.nodes for _, lists in pre_images]
            return _take_part(pool.content, pool.content, node_pre_images, nodes)

    def copy_series_moments(self, series_indices: Ints) -> Moments:
        """Return the moments of a window that keeps them in its series table."""
        path = self._state.window.moments_path_prefix.removesuffix(".")
        with self._lock.scan:
            window_state = self._state.window.series_state
            part = operator.attrgetter(path)(window_state)
            pre_images = [generation.series for generation in self._generations]
            moments: Moments = _take_part(window_state, part, pre_images, series_indices)
        return moments

    def copy_max_event_times(self, series_indices: Ints) -> Ints:
        """Return the event time of each series' newest row."""
        with self._lock.scan:
            columns = enumerate(self._state.list_series_columns())
            column = self._state.max_event_times_ns
            (column_index,) = (index for index, each in columns if each is column)
            times_ns = column[series_indices]
            for each in reversed(self._generations):  # The oldest copy is written last.
                positions, copies, _ = each.series.find_copies(
                    series_indices, np.arange(len(series_indices))
                )
                if len(positions):
                    times_ns[positions] = each.series.copies.columns[column_index][copies]
        return times_ns

    def copy_pane_moments(self, series_indices: Ints, pane_count: int) -> tuple[Moments, Ints]:
        """Return the moments of the panes in these series' sliding windows, oldest first.

        The second result has each pane's index in `series_indices`.
        """
        assert self.sliding_window
        with self._lock.scan:
            window_state, panes = self.sliding_window.series_state, self._state.pools[0].content
            pre_images = [generation.series for generation in self._generations]
            last_panes = _take_part(
                window_state, window_state.current_pane, pre_images, series_indices
            )
            nodes, keys, list_indices = self._find_committed_nodes(0, series_indices)
            ages = last_panes[list_indices] - keys
            is_in_window = (ages >= 0) & (ages < pane_count)
            pre_images = [generation.lists[0].nodes for generation in self._generations]
            moments = _take_part(
                panes, panes.accumulators.rows.moments, pre_images, nodes[is_in_window]
            )
        return moments, list_indices[is_in_window]

    def _publish_copies(self, copies: dict[RowPreImages, Ints]) -> None:
        """Wait for the readers of the store's rows, and direct later ones to the copies."""
        if any(map(len, copies.values())):
            with self._lock.write():
                for pre_images, rows in copies.items():
                    pre_images.publish_copies(rows)

    def _find_committed_nodes(self, pool_index: int, series_indices: Ints) -> ListNodes:
        pre_images = [(each.series, each.lists[pool_index]) for each in self._generations]
        return _find_committed_nodes(self._state.pools[pool_index], pre_images, series_indices)

    def _create_generation(self) -> _Generation:
        lists = [ListPreImages() for _ in self._state.pools]
        return _Generation(RowPreImages(), lists, RowPreImages(), ListPreImages())


def _find_committed_nodes(
    pool: LinkedListPool[Any],
    pre_images: Sequence[tuple[RowPreImages, ListPreImages]],
    series_indices: Ints,
) -> ListNodes:
    """Return each series' list from the first of `pre_images` that has it, or else from `pool`."""
    parts, remaining = [], np.arange(len(series_indices))
    for series, lists in pre_images:
        positions, copies, remaining = series.find_copies(series_indices, remaining)
        if len(positions):
            parts.append((positions, lists.get_lists(copies)))
    if len(remaining):
        parts.append((remaining, find_list_nodes(pool, series_indices[remaining])))
    columns = [(each.nodes, each.keys, positions[each.list_indices]) for positions, each in parts]
    return ListNodes._make(map(np.concatenate, zip(*columns, strict=True)))


def _take_part[T](table: Any, part: T, pre_images: Sequence[RowPreImages], rows: Ints) -> T:
    """Return the committed `rows` of `part`, which is nested in `table`."""
    result = tables.take_rows(part, rows)
    column_indices = {id(column): index for index, column in enumerate(list_columns(table))}
    columns = list(zip(list_columns([part]), list_columns([result]), strict=True))
    for each in reversed(pre_images):  # The oldest copy is written last.
        positions, copies, _ = each.find_copies(rows, np.arange(len(rows)))
        for source, target in columns if len(positions) else ():
            target[positions] = each.copies.columns[column_indices[id(source)]][copies]
    return result


def _copy_rows(
    sources: Columns,
    pre_images: Sequence[RowPreImages],
    rows: Ints,
    targets: Columns,
    target_rows: Ints,
) -> None:
    """Copy each of `rows` from the first of `pre_images` that has it, or else from `sources`."""
    parts, remaining = [], np.arange(len(rows))
    for each in pre_images:
        positions, copies, remaining = each.find_copies(rows, remaining)
        parts.append((each.copies.columns, copies, target_rows[positions]))
    for columns, source_rows, part_rows in (
        *parts,
        (sources, rows[remaining], target_rows[remaining]),
    ):
        if not len(source_rows):
            continue
        # Integer indices keep the GIL, which a query would wait to reacquire at each column.
        source: Any = source_rows.item() if len(source_rows) == 1 else source_rows
        target: Any = part_rows.item() if len(source_rows) == 1 else part_rows
        for column, target_column in zip(columns, targets, strict=True):
            target_column[target] = column[source]
