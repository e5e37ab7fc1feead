"""Detects the start and the end of a backlog: rows of a series that are beyond its lateness.

An as-of join needs these rows in order too, so the reorder buffer releases nothing in between.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.core.jit import helper

# A backlog ends after this many consecutive timely rows, if they also span the lateness.
_MIN_QUIET_ROW_COUNT = 16
# It times out once both of these have passed, so that a steady lag cannot suspend alerts.
_TIMEOUT_ROW_COUNT, _TIMEOUT_LATENESS_FACTOR = 256, 10


class BacklogState(NamedTuple):
    """By series index. Times are stream times, and counts are of rows within the lateness."""

    is_active: Mask
    start_time_ns: Ints
    rows_since_start: Ints
    last_late_time_ns: Ints
    rows_since_last_late: Ints


class BacklogTimer:
    """The backlog in progress of each series."""

    def __init__(self) -> None:
        self.series_state = BacklogState(np.zeros(0, np.bool_), *np.zeros((4, 0), np.int64))


@helper
def record_late_row(state: BacklogState, series_index: int, stream_time_ns: int) -> None:
    """Start the series' backlog, or extend it."""
    if not state.is_active[series_index]:
        state.is_active[series_index], state.start_time_ns[series_index] = True, stream_time_ns
        state.rows_since_start[series_index] = 0
    state.last_late_time_ns[series_index] = stream_time_ns
    state.rows_since_last_late[series_index] = 0


@helper
def record_timely_row(
    state: BacklogState, series_index: int, stream_time_ns: int, lateness_ns: int
) -> None:
    """Count a row that is within the lateness, and end the active backlog if it is due."""
    state.rows_since_start[series_index] += 1
    state.rows_since_last_late[series_index] += 1
    is_quiet = (
        state.rows_since_last_late[series_index] >= _MIN_QUIET_ROW_COUNT
        and stream_time_ns - state.last_late_time_ns[series_index] > lateness_ns
    )
    duration_ns = stream_time_ns - state.start_time_ns[series_index]
    has_timed_out = (
        state.rows_since_start[series_index] >= _TIMEOUT_ROW_COUNT
        and duration_ns // _TIMEOUT_LATENESS_FACTOR > lateness_ns
    )
    state.is_active[series_index] = not (is_quiet or has_timed_out)
