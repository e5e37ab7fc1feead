"""The as-of join behind `input.pair_within`: a response takes the latest predictor readings."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Bytes, Floats, Ints
from streamreg.core.jit import helper, kernel
from streamreg.pipeline.predictor_readings import (
    EarlierReadings,
    Readings,
    allocate_readings,
    find_reading,
    record_reading,
)
from streamreg.pipeline.reorder_buffer import WAS_BUFFERED, ReleasedRows
from streamreg.pipeline.scoring.row_tags import OUTLIER, read_tags

# The status of a response. A LATE one is older than every retained reading of a predictor.
PAIRED, UNPAIRED, LATE = range(3)
# Rows that are behind their stream time form a second sequence, interleaved with the first.
_SEQUENCE_COUNT = 2


class _PendingResponses(NamedTuple):
    """For each series and sequence, a response whose predictors may yet come with the same time."""

    status: Ints  # PAIRED if there is none
    event_time_ns: Ints
    fields: Floats  # (series, sequences, fields)


class _HistoryState(NamedTuple):
    readings: EarlierReadings
    pending: _PendingResponses


class JoinHistory:
    """The state of a join besides the latest readings."""

    def __init__(self, field_count: int) -> None:
        late, before_gap = (allocate_readings(field_count - 1) for _ in range(2))
        self.series_state = _HistoryState(
            EarlierReadings(late, before_gap, np.zeros((0, field_count - 1), np.int64)),
            _PendingResponses(
                np.zeros((0, _SEQUENCE_COUNT), np.int64),
                np.zeros((0, _SEQUENCE_COUNT), np.int64),
                np.zeros((0, _SEQUENCE_COUNT, field_count)),
            ),
        )


class JoinedRows(NamedTuple):
    """Responses whose status is final."""

    statuses: Ints
    series_indices: Ints
    event_times_ns: Ints
    stream_times_ns: Ints
    input_rows: Ints  # as in `ReleasedRows`
    fields: Floats  # (rows, fields); unless it is PAIRED, the response's own, with NaN if absent
    tags: Bytes  # A response that has waited for its predictors has none.


class AsOfJoiner:
    """Joins each response to predictor readings that are at most `max_age_ns` older."""

    def __init__(self, field_count: int, max_age_ns: int) -> None:
        self._field_count, self._max_age_ns = field_count, max_age_ns
        self.series_state = allocate_readings(field_count - 1)
        self.history = JoinHistory(field_count)

    def join_rows(self, released: ReleasedRows, series_count: int) -> JoinedRows:
        """Join rows of at most `series_count` series. Each response is returned once.

        Their values are the formula's fields, with the response last and NaN for an absent one.
        """
        capacity = len(released.input_rows) + _SEQUENCE_COUNT * series_count
        output = JoinedRows._make(
            [
                *np.empty((5, capacity), np.int64),
                np.empty((capacity, self._field_count)),
                np.zeros(capacity, np.uint8),
            ]
        )
        tags = read_tags(released.rows.values)
        row_count = _join_rows(
            self.series_state, self.history.series_state, self._max_age_ns, released, tags, output
        )
        return JoinedRows._make(column[:row_count] for column in output)

    def flush_pending(self) -> JoinedRows:
        """Remove and return every response that is waiting for its predictors."""
        pending = self.history.series_state.pending
        indices = np.nonzero(pending.status)
        statuses, times_ns, fields = (column[indices] for column in pending)
        pending.status[indices] = PAIRED
        input_rows = np.full(len(statuses), WAS_BUFFERED)
        tags = np.zeros(len(statuses), np.uint8)
        return JoinedRows._make(
            [statuses, indices[0], times_ns, times_ns, input_rows, fields, tags]
        )


@kernel
def _join_rows(
    latest: Readings,
    history: _HistoryState,
    max_age_ns: int,
    released: ReleasedRows,
    tags: Bytes,
    output: JoinedRows,
) -> int:
    """Write the responses whose status becomes final to `output`, and return their number."""
    rows, pending, count = released.rows, history.pending, 0
    for row, series_index in enumerate(rows.series_indices):
        time_ns, stream_time_ns = rows.event_times_ns[row], rows.stream_times_ns[row]
        own_sequence, fields = int(time_ns < stream_time_ns), rows.values[:, row, 0]
        is_outlier = tags[row] & OUTLIER  # It is paired only to be scored, and changes no state.
        for field in range(0 if is_outlier else len(fields) - 1):
            if not np.isnan(fields[field]):
                index = series_index, field
                record_reading(latest, history.readings, index, time_ns, fields[field])

        for sequence in range(0 if is_outlier else _SEQUENCE_COUNT):
            index = series_index, sequence
            if pending.status[index] == PAIRED:
                continue
            pending_time_ns = pending.event_time_ns[index]
            if time_ns <= pending_time_ns:
                _copy_fields(pending.fields[index], output.fields[count])
                status = _fill_predictors(
                    latest, history, max_age_ns, series_index, pending_time_ns, output.fields[count]
                )
                if status != PAIRED:
                    continue
                pending.status[index] = PAIRED
            elif sequence != own_sequence:
                continue
            count = _emit_pending(pending, index, stream_time_ns, output, count)

        if np.isnan(fields[-1]):
            continue
        _copy_fields(fields, output.fields[count])
        status = _fill_predictors(
            latest, history, max_age_ns, series_index, time_ns, output.fields[count]
        )
        if status == PAIRED:
            input_row = released.input_rows[row]
            _write_row(output, count, PAIRED, series_index, time_ns, stream_time_ns, input_row)
            output.tags[count] = tags[row]
            count += 1
        if status == PAIRED or is_outlier:
            continue
        index = series_index, own_sequence
        if pending.status[index] != PAIRED:
            count = _emit_pending(pending, index, stream_time_ns, output, count)
        pending.status[index], pending.event_time_ns[index] = status, time_ns
        _copy_fields(fields, pending.fields[index])
    return count


@helper
def _fill_predictors(
    latest: Readings,
    history: _HistoryState,
    max_age_ns: int,
    series_index: int,
    time_ns: int,
    fields: Floats,
) -> int:
    """Fill the absent predictors of a response at `time_ns`, and return its status."""
    status = PAIRED
    for field in range(len(fields) - 1):
        if np.isnan(fields[field]):
            index = series_index, field
            has_match, match_time_ns, value = find_reading(latest, history.readings, index, time_ns)
            if has_match and time_ns - match_time_ns <= max_age_ns:
                fields[field] = value
            elif has_match or not latest.has_reading[index]:
                return UNPAIRED
            else:
                status = LATE
    return status


@helper
def _emit_pending(
    pending: _PendingResponses,
    index: tuple[int, int],
    stream_time_ns: int,
    output: JoinedRows,
    count: int,
) -> int:
    """Complete row `count` of `output`, whose fields are set if paired. Return the new count."""
    status, time_ns = pending.status[index], pending.event_time_ns[index]
    if status != PAIRED:
        _copy_fields(pending.fields[index], output.fields[count])
    _write_row(output, count, status, index[0], time_ns, stream_time_ns, WAS_BUFFERED)
    pending.status[index] = PAIRED
    return count + 1


@helper
def _write_row(
    output: JoinedRows,
    row: int,
    status: int,
    series_index: int,
    event_time_ns: int,
    stream_time_ns: int,
    input_row: int,
) -> None:
    output.statuses[row], output.series_indices[row] = status, series_index
    output.event_times_ns[row], output.stream_times_ns[row] = event_time_ns, stream_time_ns
    output.input_rows[row] = input_row


@helper
def _copy_fields(source: Floats, target: Floats) -> None:
    for field in range(len(source)):
        target[field] = source[field]
