"""Finds the rows at which series restart. Rows come in time order, unless they are late."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.core.timestamps import NO_TIME
from streamreg.stats.row_batch import RowBatch


class _FieldState(NamedTuple):
    field_id: Ints  # of `key`; 0 before the first
    key: Floats
    time_ns: Ints  # of the latest row with `key`
    change_time_ns: Ints  # of the first row with `key`, or NO_TIME if it is the series' first key
    previous_key: Floats
    previous_time_ns: Ints  # of the latest row with `previous_key`


class FieldChanges(NamedTuple):
    """By row."""

    previous_keys: Floats  # NaN unless the row restarts its series
    is_superseded: Mask  # It belongs to a fit that a change of the field has ended.


class FieldDetector:
    """Detects a change of `restart.field`. A late row neither causes nor undoes one."""

    def __init__(self, field_id: int, has_time_field: bool) -> None:
        self._settings = field_id, has_time_field
        integers, floats = np.zeros(0, np.int64), np.zeros(0)
        self.series_state = _FieldState(integers, floats, integers, integers, floats, integers)

    def find_changes(self, rows: RowBatch, keys: Floats) -> FieldChanges:
        """Advance over `rows`. `keys` is NaN where a row lacks the field."""
        changes = FieldChanges(np.full(len(keys), np.nan), np.zeros(len(keys), np.bool_))
        _find_field_changes(
            self.series_state,
            *self._settings,
            rows.series_indices,
            get_row_times(rows),
            keys,
            changes,
        )
        return changes


class _PreviousRow(NamedTuple):
    is_started: Mask
    time_ns: Ints
    value: Floats


class StepDetector:
    """Detects a difference between the values of consecutive rows that is outside `limits`."""

    def __init__(self, limits: tuple[float, float]) -> None:
        self._limits = limits
        self.series_state = _PreviousRow(np.zeros(0, np.bool_), np.zeros(0, np.int64), np.zeros(0))

    def find_steps(self, rows: RowBatch, values: Floats | None) -> Floats:
        """Advance over `rows`, and return each one's step, or NaN if it is within the limits.

        If `values` is None, it compares the times, in nanoseconds.
        """
        steps, is_time = np.full(len(rows.series_indices), np.nan), values is None
        _find_steps(
            self.series_state,
            self._limits,
            is_time,
            rows.series_indices,
            get_row_times(rows),
            np.zeros(len(steps)) if values is None else np.ascontiguousarray(values),
            steps,
        )
        return steps


def get_row_times(rows: RowBatch) -> Ints:
    """Return the event times, capped at the stream times so that a wrong one has no effect."""
    return np.minimum(rows.event_times_ns, rows.stream_times_ns)


@helper
def is_step(difference: float, limits: tuple[float, float]) -> bool:
    return difference < limits[0] or difference > limits[1]


@kernel
def _find_field_changes(
    state: _FieldState,
    field_id: int,
    has_time_field: bool,
    series_indices: Ints,
    times_ns: Ints,
    keys: Floats,
    changes: FieldChanges,
) -> None:
    for row, index in enumerate(series_indices):
        time_ns, key = times_ns[row], keys[row]
        if state.field_id[index] != field_id:
            if not np.isnan(key):
                state.field_id[index], state.key[index] = field_id, key
                state.time_ns[index], state.change_time_ns[index] = time_ns, NO_TIME
        elif time_ns < state.change_time_ns[index]:
            # A late row that has the new key may have been the first of the new fit.
            is_current = key == state.key[index] and time_ns >= state.previous_time_ns[index]
            changes.is_superseded[row] = not is_current
        elif np.isnan(key) or time_ns < state.time_ns[index]:
            continue
        elif key == state.key[index]:
            state.time_ns[index] = time_ns
        elif (
            has_time_field
            and time_ns == state.change_time_ns[index]
            and key == state.previous_key[index]
        ):
            changes.is_superseded[row] = True
        else:
            changes.previous_keys[row] = state.previous_key[index] = state.key[index]
            state.previous_time_ns[index], state.key[index] = state.time_ns[index], key
            state.time_ns[index] = state.change_time_ns[index] = time_ns


@kernel
def _find_steps(
    previous: _PreviousRow,
    limits: tuple[float, float],
    is_time: bool,
    series_indices: Ints,
    times_ns: Ints,
    values: Floats,
    steps: Floats,
) -> None:
    for row, index in enumerate(series_indices):
        if previous.is_started[index]:
            if times_ns[row] < previous.time_ns[index]:
                continue
            step = values[row] - previous.value[index]
            if is_time:  # A float cannot hold a time exactly.
                step = float(times_ns[row] - previous.time_ns[index])
            if is_step(step, limits):
                steps[row] = step
        previous.is_started[index] = True
        previous.time_ns[index], previous.value[index] = times_ns[row], values[row]
