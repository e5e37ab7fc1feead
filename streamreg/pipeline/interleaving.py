"""Interleaves partitions so that each series' rows come in time order.

Each partition keeps its own order, so a row that really was late stays late. Event times are
compared only within a series; between series, record timestamps decide. `_merge_by_series` is the
specification, and `_merge_by_record_timestamp` is a fast path.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.core.durations import YEAR_NS
from streamreg.core.jit import helper, kernel
from streamreg.pipeline.stream_time import MAX_CLOCK_SKEW_NS
from streamreg.stats.moments import NO_SERIES_INDEX

_NO_INDEX, _MAX_TIME_NS = -1, 2**63 - 1
_VOTE_COUNT, _MAX_LOOKAHEAD_ROW_COUNT = 3, 16
_MAX_JUMP_NS = 10 * YEAR_NS  # A row that is further back has a reset clock, and refutes nothing.


class _Dependencies(NamedTuple):
    predecessors: Ints  # by row, the previous row of its series
    offsets: Ints
    is_ordered: Mask
    scan_cursors: Ints  # by partition, the first row that may still wait for its predecessor


def interleave_partitions(
    series_indices: Ints,
    event_times_ns: Ints,
    record_timestamps_ns: Ints,
    offsets: Ints,
    partition_starts: Ints,
    is_lagging: Mask,
) -> Ints:
    """Return row indices in processing order, until a lagging partition is at least half consumed.

    Partition p has the rows from partition_starts[p] to partition_starts[p + 1], and at least one.
    Rows without a series index have no ordering constraint.
    """
    order = _merge_by_record_timestamp(
        series_indices, event_times_ns, record_timestamps_ns, partition_starts, is_lagging
    )
    if order is not None:
        return order
    return _merge_by_series(
        series_indices, event_times_ns, record_timestamps_ns, offsets, partition_starts, is_lagging
    )


def _merge_by_record_timestamp(
    series_indices: Ints,
    event_times_ns: Ints,
    record_timestamps_ns: Ints,
    partition_starts: Ints,
    is_lagging: Mask,
) -> Ints | None:
    """Merge by record timestamp, which is much cheaper. Return None if that reorders a series."""
    columns = series_indices, event_times_ns, record_timestamps_ns
    order = np.empty(len(series_indices), np.int64)
    cursors, ends = partition_starts[:-1].copy(), partition_starts[1:]
    # Rows without a series index use the extra last row.
    series_maxima = np.full((int(series_indices.max()) + 2, 2), -_MAX_TIME_NS)
    # Rows beyond this may have earlier rows of their series that are not fetched yet.
    horizon_ns = int(record_timestamps_ns[ends - 1].min(where=is_lagging, initial=_MAX_TIME_NS))
    row_count = _append_merged_rows(*columns, horizon_ns, cursors, ends, series_maxima, 0, order)
    is_half_consumed = 2 * cursors >= partition_starts[:-1] + ends
    if row_count < 0 or not (is_half_consumed[is_lagging].any() or row_count == len(order)):
        return None
    # The rows beyond the horizon are merged only to check that they keep each series in order.
    total_row_count = _append_merged_rows(
        *columns, _MAX_TIME_NS, cursors, ends, series_maxima, row_count, order
    )
    return order[:row_count] if total_row_count >= 0 else None


def _merge_by_series(
    series_indices: Ints,
    event_times_ns: Ints,
    record_timestamps_ns: Ints,
    offsets: Ints,
    partition_starts: Ints,
    is_lagging: Mask,
) -> Ints:
    """Merge by event time within each series.

    Half of each lagging partition is kept as lookahead, to show which other rows must wait.
    """
    partitions = np.repeat(np.arange(len(is_lagging)), np.diff(partition_starts))
    rows = np.flatnonzero(series_indices != NO_SERIES_INDEX)
    # Within a series the rows are now sorted by partition, and then by offset.
    rows = rows[np.argsort(_downcast_indices(series_indices[rows]), kind="stable")]
    predecessors = np.full(len(series_indices), _NO_INDEX)
    _link_predecessors(
        rows,
        series_indices,
        event_times_ns,
        record_timestamps_ns,
        partitions,
        predecessors,
        *np.empty((2, len(is_lagging)), np.int64),
    )
    order = np.empty(len(series_indices), np.int64)
    is_ordered = np.zeros(len(series_indices) + 1, np.bool_)
    is_ordered[_NO_INDEX] = True
    cursors, ends = partition_starts[:-1].copy(), partition_starts[1:]
    stops = np.where(is_lagging, (cursors + ends + 1) // 2, ends + 1)
    dependencies = _Dependencies(predecessors, offsets, is_ordered, cursors.copy())
    row_count = _sort_topologically(dependencies, record_timestamps_ns, cursors, ends, stops, order)
    return order[:row_count]


def _downcast_indices(series_indices: Ints) -> Ints:
    """Cast to 16 bits if possible, since numpy sorts those in linear time."""
    return (
        series_indices.astype(np.uint16)
        if series_indices.max(initial=0) < 2**16
        else series_indices
    )


@kernel
def _append_merged_rows(
    series_indices: Ints,
    event_times_ns: Ints,
    record_timestamps_ns: Ints,
    horizon_ns: int,
    cursors: Ints,
    ends: Ints,
    series_maxima: Ints,
    row_count: int,
    order: Ints,
) -> int:
    """Append the rows before `horizon_ns` to `order`, which holds `row_count` rows.

    Returns the new row count, or -1 if a series' event time decreases across partitions.
    `series_maxima` holds each series' maximum event time so far, and that row's partition.
    """
    while row_count < len(order):
        selected, timestamp_ns, event_time_ns = _NO_INDEX, _MAX_TIME_NS, _MAX_TIME_NS
        for partition in range(len(cursors)):
            row = cursors[partition]
            if row < ends[partition]:
                # Branch-free, since unkeyed partitions alternate unpredictably.
                row_timestamp_ns, row_event_time_ns = record_timestamps_ns[row], event_times_ns[row]
                is_earlier = (row_timestamp_ns < timestamp_ns) | (
                    (row_timestamp_ns == timestamp_ns) & (row_event_time_ns < event_time_ns)
                )
                selected += is_earlier * (partition - selected)
                timestamp_ns, event_time_ns = (
                    min(row_timestamp_ns, timestamp_ns),
                    row_event_time_ns if is_earlier else event_time_ns,
                )
        if timestamp_ns >= horizon_ns:
            break
        series_index = series_indices[cursors[selected]]
        if event_time_ns >= series_maxima[series_index, 0]:
            series_maxima[series_index, 0], series_maxima[series_index, 1] = event_time_ns, selected
        elif series_index != NO_SERIES_INDEX and series_maxima[series_index, 1] != selected:
            return -1
        order[row_count] = cursors[selected]
        cursors[selected] += 1
        row_count += 1
    return row_count


@kernel
def _link_predecessors(
    rows: Ints,
    series_indices: Ints,
    event_times_ns: Ints,
    record_timestamps_ns: Ints,
    partitions: Ints,
    predecessors: Ints,
    cursors: Ints,
    ends: Ints,
) -> None:
    """Merge each series' sorted runs by event time, and fill `predecessors` for each row."""
    start = 0
    while start < len(rows):
        run_count, stop = 0, start
        while stop < len(rows) and series_indices[rows[stop]] == series_indices[rows[start]]:
            if stop == start or partitions[rows[stop]] != partitions[rows[stop - 1]]:
                cursors[run_count] = stop
                run_count += 1
            stop += 1
            ends[run_count - 1] = stop
        previous_row, merged_ns = _NO_INDEX, -_MAX_TIME_NS
        for _ in range(stop - start if run_count > 1 else 0):
            selected, min_sort_key = _NO_INDEX, (0, 0)
            for run in range(run_count):
                if cursors[run] < ends[run]:
                    timestamp_ns = record_timestamps_ns[rows[cursors[run]]]
                    sort_time_ns = _get_sort_time(
                        rows, event_times_ns, timestamp_ns, merged_ns, cursors[run], ends[run]
                    )
                    sort_key = sort_time_ns, timestamp_ns
                    if selected == _NO_INDEX or sort_key < min_sort_key:
                        selected, min_sort_key = run, sort_key
            predecessors[rows[cursors[selected]]], previous_row = (
                previous_row,
                rows[cursors[selected]],
            )
            cursors[selected] += 1
            merged_ns = max(merged_ns, min_sort_key[0])
        start = stop


@helper
def _get_sort_time(
    rows: Ints, event_times_ns: Ints, timestamp_ns: int, merged_ns: int, index: int, end: int
) -> int:
    """Return the time by which a row is merged, when its series has been merged to `merged_ns`.

    A wrong time must not hold back the rest of its partition. So a row sorts with the rows after
    it, if most of those continue from `merged_ns`.
    """
    time_ns = sort_time_ns = event_times_ns[rows[index]]
    vote_count = against_count = 0
    for later_index in range(index + 1, min(end, index + _MAX_LOOKAHEAD_ROW_COUNT)):
        later_ns = event_times_ns[rows[later_index]]
        if max(merged_ns, time_ns - _MAX_JUMP_NS) <= later_ns < time_ns:
            against_count, sort_time_ns = against_count + 1, min(sort_time_ns, later_ns)
        vote_count += later_ns != time_ns
        if vote_count == _VOTE_COUNT:
            break
    is_ahead = time_ns - MAX_CLOCK_SKEW_NS > timestamp_ns
    return int(sort_time_ns if is_ahead or 2 * against_count > _VOTE_COUNT else time_ns)


@kernel
def _sort_topologically(
    dependencies: _Dependencies,
    record_timestamps_ns: Ints,
    cursors: Ints,
    ends: Ints,
    stops: Ints,
    order: Ints,
) -> int:
    """Fill `order` so that each row follows its predecessor, and return the row count."""
    offsets, is_ordered = dependencies.offsets, dependencies.is_ordered
    horizon_ns = _MAX_TIME_NS
    for partition in range(len(cursors)):
        if stops[partition] <= ends[partition]:
            horizon_ns = min(horizon_ns, record_timestamps_ns[ends[partition] - 1])
    row_count = 0
    while row_count < len(order):
        selected, min_sort_key = _NO_INDEX, (True, 0)
        for partition in range(len(cursors)):
            row = cursors[partition]
            if row < ends[partition]:
                # If every partition waits for another, the earliest row breaks the cycle.
                is_ready = _is_message_ready(dependencies, partition, row, ends[partition])
                sort_key = (not is_ready, record_timestamps_ns[row])
                if selected == _NO_INDEX or sort_key < min_sort_key:
                    selected, min_sort_key = partition, sort_key
        row = cursors[selected]
        while True:
            order[row_count], is_ordered[row] = row, True
            row_count, row = row_count + 1, row + 1
            if row == ends[selected]:
                break
            # The rows of one message are never split.
            if offsets[row] != offsets[row - 1] and not (
                row < stops[selected]
                and record_timestamps_ns[row] <= horizon_ns
                and _is_message_ready(dependencies, selected, row, ends[selected])
            ):
                break
        cursors[selected] = row
        if row >= stops[selected]:
            break
    return row_count


@helper
def _is_message_ready(dependencies: _Dependencies, partition: int, start: int, end: int) -> bool:
    """Return whether no row of the message at `start` waits for a row of another message."""
    predecessors, offsets, is_ordered, scan_cursors = dependencies
    row = max(scan_cursors[partition], start)  # Resuming keeps the total time linear.
    while row < end and offsets[row] == offsets[start]:
        if not (is_ordered[predecessors[row]] or start <= predecessors[row] < row):
            break
        row += 1
    scan_cursors[partition] = row
    return bool(row == end or offsets[row] != offsets[start])
