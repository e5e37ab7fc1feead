"""The window of the newest rows of a series."""

from collections.abc import Iterator, Sized
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.state.linked_lists import LinkedListPool
from streamreg.stats import moments
from streamreg.stats.moments import NO_SERIES_INDEX, Moments, add_point, to_unsigned
from streamreg.stats.ordered_moments import (
    OrderedMoments,
    accumulate_ordered_rows,
    allocate_ordered_moments,
    read_window_moments,
)
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import Window, WindowAggregate, WindowUpdate
from streamreg.windows.row_chunks import (
    TOMBSTONE_TIME_NS,
    PositionRange,
    RowChunks,
    RowSlots,
    copy_row,
    get_next_slot,
)
from streamreg.windows.sorted_rows import (
    SortedRows,
    SortedRowStore,
    count_positions,
    count_rows,
    get_earliest_slot,
    get_first_slot,
    insert_row,
    load_series,
    remove_earliest_row,
)

_VALUE_BATCH_SIZE = 2**18  # bounds the memory of the values that are copied for a read


class _Evaluations(NamedTuple):
    """The rows after which a window is accumulated, and an accumulator for each."""

    mask: Mask
    moments: Moments
    unroll_hint: Sized
    deviation: Floats  # scratch space


class CountWindow(SortedRows, Window):
    """Stores the newest `window_size` rows of each series, and accumulates them at every read."""

    kind = "rows"
    series_state: PositionRange
    linked_lists: LinkedListPool[RowChunks]

    def __init__(self, variable_count: int, window_size: int, lateness_ns: int) -> None:
        super().__init__(variable_count, window_size)
        self._variable_count = variable_count
        self._window_size = window_size
        self._lateness_ns = lateness_ns

    def update(self, rows: RowBatch, evaluation_mask: Mask | None) -> WindowUpdate:
        variable_count, is_late = self._variable_count, np.zeros(len(rows.series_indices), np.bool_)
        evaluation_count = 0 if evaluation_mask is None else int(np.count_nonzero(evaluation_mask))
        evaluated_moments = moments.allocate_moments(evaluation_count, variable_count)
        evaluations = None
        if evaluation_mask is not None:
            unroll_hint = moments.make_unroll_hint(variable_count)
            deviation = np.empty((variable_count, 2))
            evaluations = _Evaluations(evaluation_mask, evaluated_moments, unroll_hint, deviation)
        store = self.open_store(len(is_late))
        _insert_rows(store, self._window_size, self._lateness_ns, rows, evaluations, is_late)
        return WindowUpdate(np.flatnonzero(is_late), evaluation_mask, evaluated_moments)

    def get_aggregate(self, series_indices: Ints) -> WindowAggregate:
        accumulators = self.accumulate_windows(series_indices)
        windows = read_window_moments(accumulators, np.arange(len(series_indices)))
        return WindowAggregate(series_indices, windows)

    def accumulate_windows(self, series_indices: Ints) -> OrderedMoments:
        """Return an accumulator of each series' rows, in event-time order."""
        accumulators = allocate_ordered_moments(len(series_indices), self._variable_count)
        for rows in self.iter_window_rows(series_indices):
            accumulate_ordered_rows(accumulators, rows, None)
        return accumulators

    def close_and_evict(self, series_indices: Ints) -> None:
        self.evict_stale_nodes(series_indices)

    def count_window_rows(self, series_indices: Ints) -> Ints:
        """Return the number of rows in each window, to which the time of a read is proportional."""
        first, end = self.series_state
        # Only a full window has tombstones.
        counts: Ints = np.minimum(end[series_indices] - first[series_indices], self._window_size)
        return counts

    def iter_window_rows(self, series_indices: Ints) -> Iterator[RowBatch]:
        """Yield batches of the windows' rows, each window in event-time order.

        A row's index is that of its series in `series_indices`.
        """
        store, row_counts = self.get_store(), self.count_window_rows(series_indices)
        batch_row_count = _VALUE_BATCH_SIZE // self._variable_count
        group_starts = np.flatnonzero(np.diff(row_counts.cumsum() // batch_row_count)) + 1
        for group in np.split(np.arange(len(series_indices)), group_starts):
            window_indices = np.repeat(group, row_counts[group])
            row_slots = np.empty_like(window_indices)
            if not _list_slots(store, series_indices[group], row_slots):
                event_times_ns = store.slots.event_times_ns[row_slots]
                row_slots = row_slots[np.lexsort((event_times_ns, window_indices))]
            for start in range(0, len(row_slots), batch_row_count):
                batch = slice(start, start + batch_row_count)
                values = np.empty((self._variable_count, len(row_slots[batch]), 2))
                _copy_rows(store.slots, row_slots[batch], values)
                times_ns = store.slots.event_times_ns[row_slots[batch]]
                yield RowBatch(window_indices[batch], times_ns, times_ns, values)


@kernel
def _insert_rows(
    store: SortedRowStore,
    window_size: int,
    lateness_ns: int,
    rows: RowBatch,
    evaluations: _Evaluations | None,
    is_late: Mask,
) -> None:
    """Insert `rows`, and accumulate each evaluation before the next row changes its window."""
    evaluation_index = 0
    for row in range(len(rows.series_indices)):
        if rows.series_indices[row] == NO_SERIES_INDEX:
            continue
        series_index = to_unsigned(rows.series_indices[row])
        stream_time_ns = rows.stream_times_ns[row]
        load_series(store, series_index)
        event_time_ns = min(rows.event_times_ns[row], stream_time_ns)
        is_full = count_rows(store, series_index) == window_size
        if is_full and (
            event_time_ns < store.slots.event_times_ns[get_earliest_slot(store, series_index)]
        ):
            is_late[row] = event_time_ns < stream_time_ns - lateness_ns
        else:
            insert_row(store, series_index, event_time_ns, rows.values, row)
            if is_full:
                remove_earliest_row(store, series_index)
        if evaluations is not None:  # noqa: SIM102 (numba removes only a branch on None alone)
            if evaluations.mask[row]:
                _accumulate_window(store, series_index, evaluations, evaluation_index)
                evaluation_index += 1


@helper
def _accumulate_window(
    store: SortedRowStore, series_index: int, evaluations: _Evaluations, evaluation_index: int
) -> None:
    """Add the rows in stored order, which depends only on the sequence of insertions."""
    slot = get_first_slot(store, series_index)
    for _ in range(count_positions(store, series_index)):
        if store.slots.event_times_ns[slot] != TOMBSTONE_TIME_NS:
            add_point(
                evaluations.moments,
                to_unsigned(evaluation_index),
                store.slots.values[slot],
                1.0,
                evaluations.deviation,
                len(evaluations.unroll_hint),
            )
        slot = get_next_slot(store.links, slot)


@kernel
def _list_slots(store: SortedRowStore, series_indices: Ints, row_slots: Ints) -> bool:
    """Write each series' slots by position. Return whether that is also event-time order."""
    row_count, is_sorted = 0, True
    for series_index in series_indices:
        slot, previous_time_ns = get_first_slot(store, series_index), np.iinfo(np.int64).min
        for _ in range(count_positions(store, series_index)):
            event_time_ns = store.slots.event_times_ns[slot]
            if event_time_ns != TOMBSTONE_TIME_NS:
                is_sorted = is_sorted and previous_time_ns <= event_time_ns
                row_slots[row_count], previous_time_ns = slot, event_time_ns
                row_count += 1
            slot = get_next_slot(store.links, slot)
    return is_sorted


@kernel
def _copy_rows(slots: RowSlots, row_slots: Ints, values: Floats) -> None:
    for row, slot in enumerate(row_slots):
        copy_row(slots, slot, values, row)
