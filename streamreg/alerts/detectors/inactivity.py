"""Detects that a series has stopped reporting.

A gap is measured when the series reports again. Until then, it shows in the watermarks.
"""

from typing import NamedTuple

import numpy as np

from streamreg.alerts.state_machine import Signal
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch


class _InactivityState(NamedTuple):
    """By series index. The times are those at the series' last row."""

    is_started: Mask
    is_overdue: Mask
    stream_time_ns: Ints
    event_watermark_ns: Ints


class _GapPoints(NamedTuple):
    series_indices: Ints
    times_ns: Ints
    gaps_ns: Floats
    is_breached: Mask


class InactivityDetector:
    """Signals a gap longer than `timeout_ns`. A signal's values are gaps in nanoseconds."""

    def __init__(self, timeout_ns: int) -> None:
        self.timeout_ns = timeout_ns
        self.series_state = _InactivityState(
            *np.zeros((2, 0), np.bool_), *np.zeros((2, 0), np.int64)
        )

    def detect_gaps(self, rows: RowBatch, event_watermarks_ns: Ints) -> Signal:
        """Return a breach and a recovery for each of `rows` that ends a gap."""
        capacity = 2 * len(rows.series_indices)
        series_indices, times_ns = np.empty((2, capacity), np.int64)
        points = _GapPoints(series_indices, times_ns, np.empty(capacity), np.empty(capacity, bool))
        point_count = _find_gaps(
            self.series_state,
            self.timeout_ns,
            rows.series_indices,
            rows.stream_times_ns,
            event_watermarks_ns,
            points,
        )
        return _build_signal(_GapPoints._make(column[:point_count] for column in points))

    def start_series(self, series_indices: Ints, stream_times_ns: Ints) -> None:
        """Start those of these series that it has not seen, from their stream times by index."""
        state = self.series_state
        indices = series_indices[~state.is_started[series_indices]]
        state.is_started[indices] = True
        state.stream_time_ns[indices] = state.event_watermark_ns[indices] = stream_times_ns[indices]

    def find_behind(self, event_watermark_ns: int) -> Mask:
        """Return, by series index, whether other series have moved on by more than the timeout."""
        return self.series_state.event_watermark_ns + self.timeout_ns < event_watermark_ns

    def measure_gaps(
        self, series_indices: Ints, min_gaps_ns: Ints, kafka_time_ns: int | None
    ) -> tuple[Floats, Ints]:
        """Return the gap so far of each of these silent series, and the event time at its end.

        It is how far other series have moved on, up to `kafka_time_ns`, or else `min_gaps_ns`.
        """
        state = self.series_state
        latest_ns = int(state.stream_time_ns[state.is_started].max())
        latest_ns = min(latest_ns, kafka_time_ns or latest_ns)
        gaps_ns = np.maximum(latest_ns - state.event_watermark_ns[series_indices], min_gaps_ns)
        return gaps_ns.astype(np.float64), state.stream_time_ns[series_indices] + gaps_ns

    def mark_overdue(self, is_silent: Mask) -> Signal:
        """Mark the silent series as overdue, and return a breach for each that was not yet."""
        state = self.series_state
        series_indices = np.flatnonzero(is_silent & state.is_started & ~state.is_overdue)
        state.is_overdue[series_indices] = True
        times_ns = state.stream_time_ns[series_indices] + self.timeout_ns
        gaps_ns = np.full(len(series_indices), float(self.timeout_ns))
        return _build_signal(
            _GapPoints(series_indices, times_ns, gaps_ns, np.ones(len(gaps_ns), np.bool_))
        )


def _build_signal(points: _GapPoints) -> Signal:
    series_indices, times_ns, gaps_ns, is_breached = points
    return Signal(series_indices, times_ns, times_ns, gaps_ns, is_breached, ~is_breached)


@kernel
def _find_gaps(
    state: _InactivityState,
    timeout_ns: int,
    series_indices: Ints,
    stream_times_ns: Ints,
    event_watermarks_ns: Ints,
    points: _GapPoints,
) -> int:
    """Return the number of points written."""
    count = 0
    for row, series_index in enumerate(series_indices):
        if series_index == NO_SERIES_INDEX:
            continue
        time_ns, previous_ns = stream_times_ns[row], state.stream_time_ns[series_index]
        gap_ns = time_ns - previous_ns
        has_gap = state.is_started[series_index] and gap_ns > timeout_ns
        if has_gap or state.is_overdue[series_index]:
            _set_point(points, count, series_index, previous_ns + timeout_ns, timeout_ns, True)
            _set_point(points, count + 1, series_index, time_ns, gap_ns, False)
            count += 2
        state.is_started[series_index], state.is_overdue[series_index] = True, False
        state.stream_time_ns[series_index] = time_ns
        state.event_watermark_ns[series_index] = max(time_ns, event_watermarks_ns[row])
    return count


@helper
def _set_point(
    points: _GapPoints, index: int, series_index: int, time_ns: int, gap_ns: int, is_breached: bool
) -> None:
    points.series_indices[index], points.times_ns[index] = series_index, time_ns
    points.gaps_ns[index], points.is_breached[index] = gap_ns, is_breached
