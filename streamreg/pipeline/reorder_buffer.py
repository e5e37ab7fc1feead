"""Sorts each series' rows by event time, within the allowed lateness."""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper, kernel
from streamreg.core.timestamps import NO_TIME
from streamreg.pipeline.backlog_timer import (
    BacklogState,
    BacklogTimer,
    record_late_row,
    record_timely_row,
)
from streamreg.stats.moments import NO_SERIES_INDEX, to_unsigned
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.row_chunks import copy_row
from streamreg.windows.sorted_rows import (
    SortedRows,
    SortedRowStore,
    count_rows,
    get_earliest_slot,
    insert_row,
    load_series,
    remove_earliest_row,
)

# Per series, so that one whose stream time has stopped cannot exhaust memory.
_MAX_BUFFERED_ROW_COUNT = 100_000
WAS_BUFFERED = -1


class ReleasedRows(NamedTuple):
    """The rows that leave a reorder buffer."""

    rows: RowBatch
    input_rows: Ints  # the input index of a row that was too late to buffer, or else WAS_BUFFERED

    def select_rows(self, row_indices: slice | Ints) -> ReleasedRows:
        return ReleasedRows(self.rows.select_rows(row_indices), self.input_rows[row_indices])


class _ReleaseTimes(NamedTuple):
    watermark_ns: int
    stream_time_ns: int
    backlog_time_ns: int  # the stream time at which the buffered backlog started, or NO_TIME
    lateness_ns: int


class ReorderBuffer(SortedRows):
    """Buffers each row until the stream time of its series is more than `lateness_ns` past it.

    Among rows with equal event times, those whose last value (the response) is NaN come first, so
    that an as-of join receives predictors before their response. With a `backlog_timer`, a row
    that is beyond the lateness and has a NaN value starts a backlog, which is sorted as a whole.
    """

    def __init__(
        self, variable_count: int, lateness_ns: int, backlog_timer: BacklogTimer | None = None
    ) -> None:
        super().__init__(variable_count, _MAX_BUFFERED_ROW_COUNT)
        self._variable_count, self._lateness_ns = variable_count, lateness_ns
        self._backlog_timer = backlog_timer

    def get_buffered_series(self) -> Ints:
        """Return the indices of the series that have buffered rows."""
        return np.flatnonzero(self.series_state.first < self.series_state.end)

    def reorder_rows(
        self, rows: RowBatch, series_indices: Ints, min_event_times_ns: Ints | None
    ) -> ReleasedRows:
        """Buffer `rows`, and return the rows that are due or too late to buffer.

        `series_indices` are the distinct series of `rows`. `min_event_times_ns` is indexed by
        series; a row with an earlier event time is returned at once, except during a backlog.
        """
        output = self._allocate_output(len(rows.series_indices), series_indices)
        store = self.open_store(len(rows.series_indices))
        row_count = _reorder_rows(
            store, self._get_backlogs(), self._lateness_ns, min_event_times_ns, rows, output
        )
        return output.select_rows(slice(row_count))

    def flush_series(self, series_indices: Ints, stream_times_ns: Ints) -> ReleasedRows:
        """Remove and return all rows of `series_indices`. `stream_times_ns` is by series index."""
        output = self._allocate_output(0, series_indices)
        store = self.open_store(0)
        row_count = _flush_series(
            store, self._get_backlogs(), self._lateness_ns, series_indices, stream_times_ns, output
        )
        return output.select_rows(slice(row_count))

    def _get_backlogs(self) -> BacklogState | None:
        return self._backlog_timer.series_state if self._backlog_timer else None

    def _allocate_output(self, new_row_count: int, series_indices: Ints) -> ReleasedRows:
        buffered_counts = (
            self.series_state.end[series_indices] - self.series_state.first[series_indices]
        )
        capacity = new_row_count + int(buffered_counts.sum())
        row_series, event_times_ns, stream_times_ns, input_rows = np.empty((4, capacity), np.int64)
        values = np.empty((self._variable_count, capacity, 2))
        return ReleasedRows(
            RowBatch(row_series, event_times_ns, stream_times_ns, values), input_rows
        )


@kernel
def _reorder_rows(
    store: SortedRowStore,
    backlogs: BacklogState | None,
    lateness_ns: int,
    min_event_times_ns: Ints | None,
    rows: RowBatch,
    output: ReleasedRows,
) -> int:
    """Insert `rows`, write the released rows to `output`, and return their number."""
    output_count = 0
    for row in range(len(rows.series_indices)):
        event_time_ns, stream_time_ns = rows.event_times_ns[row], rows.stream_times_ns[row]
        if rows.series_indices[row] == NO_SERIES_INDEX:
            continue
        series_index = to_unsigned(rows.series_indices[row])
        watermark_ns = stream_time_ns - lateness_ns
        is_late, is_closed = event_time_ns < watermark_ns, False
        if min_event_times_ns is not None:
            is_closed = event_time_ns < min_event_times_ns[series_index]
        is_buffered, backlog_time_ns = not (is_late or is_closed), NO_TIME
        if backlogs is not None:
            is_active = backlogs.is_active[series_index]
            if is_active or (is_late and not is_closed and _has_nan_value(rows.values, row)):
                if is_late:
                    record_late_row(backlogs, series_index, stream_time_ns)
                else:
                    record_timely_row(backlogs, series_index, stream_time_ns, lateness_ns)
                is_buffered, backlog_time_ns = True, backlogs.start_time_ns[series_index]
                if backlogs.is_active[series_index]:
                    watermark_ns = NO_TIME
        if not is_buffered:
            for i in range(len(rows.values)):
                value = dd.load(rows.values[i, row])
                dd.store(output.rows.values[i, output_count], value)
            _write_metadata(output, output_count, series_index, event_time_ns, stream_time_ns, row)
            output_count += 1
            continue
        load_series(store, series_index)
        insert_row(store, series_index, event_time_ns, rows.values, row)
        times = _ReleaseTimes(watermark_ns, stream_time_ns, backlog_time_ns, lateness_ns)
        output_count = _release_rows(store, series_index, times, output, output_count)
    return output_count


@kernel
def _flush_series(
    store: SortedRowStore,
    backlogs: BacklogState | None,
    lateness_ns: int,
    series_indices: Ints,
    stream_times_ns: Ints,
    output: ReleasedRows,
) -> int:
    """Move all rows of `series_indices` to `output`, and return their number."""
    output_count, watermark_ns = 0, np.iinfo(np.int64).max
    for series_index in series_indices:
        load_series(store, series_index)
        stream_time_ns, backlog_time_ns = stream_times_ns[series_index], NO_TIME
        if backlogs is not None:
            if backlogs.is_active[series_index]:
                backlog_time_ns = backlogs.start_time_ns[series_index]
            backlogs.is_active[series_index] = False
        times = _ReleaseTimes(watermark_ns, stream_time_ns, backlog_time_ns, lateness_ns)
        output_count = _release_rows(store, series_index, times, output, output_count)
    return output_count


@helper
def _has_nan_value(values: Floats, row: int) -> bool:
    has_nan = False
    for i in range(len(values)):
        has_nan |= np.isnan(values[i, row, 0])
    return has_nan


@helper
def _release_rows(
    store: SortedRowStore,
    series_index: int,
    times: _ReleaseTimes,
    output: ReleasedRows,
    output_count: int,
) -> int:
    """Append the rows before the watermark, and any overflow. Return the new `output_count`."""
    for row_count in range(count_rows(store, series_index), 0, -1):
        slot = get_earliest_slot(store, series_index)
        event_time_ns = store.slots.event_times_ns[slot]
        if event_time_ns >= times.watermark_ns and row_count <= _MAX_BUFFERED_ROW_COUNT:
            break
        copy_row(store.slots, slot, output.rows.values, output_count)
        row_stream_time_ns = min(event_time_ns, times.stream_time_ns)
        backlog_time_ns = times.backlog_time_ns
        if backlog_time_ns != NO_TIME and event_time_ns < backlog_time_ns - times.lateness_ns:
            row_stream_time_ns = backlog_time_ns  # Later rows may have been released before it.
        _write_metadata(
            output, output_count, series_index, event_time_ns, row_stream_time_ns, WAS_BUFFERED
        )
        output_count += 1
        remove_earliest_row(store, series_index)
    return output_count


@helper
def _write_metadata(
    output: ReleasedRows,
    output_row: int,
    series_index: int,
    event_time_ns: int,
    stream_time_ns: int,
    input_row: int,
) -> None:
    output.rows.series_indices[output_row] = series_index
    output.rows.event_times_ns[output_row] = event_time_ns
    output.rows.stream_times_ns[output_row] = stream_time_ns
    output.input_rows[output_row] = input_row
