"""Finds the times at which a series' sliding or tumbling window has become empty.

A window follows its series' own clock, so it keeps its rows while the series is idle. The rules
that read its fit must not, or their alerts would fire for ever.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.core.jit import kernel
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import NO_INDICES
from streamreg.windows.periods import PeriodGrid, get_period, get_start_time

_MAX_TIME_NS = np.iinfo(np.int64).max


class EmptyWindows(NamedTuple):
    """The event times at which windows became empty, in time order within each series."""

    series_indices: Ints
    event_times_ns: Ints


NO_EMPTY_WINDOWS = EmptyWindows(NO_INDICES, NO_INDICES)


class EmptyWindowFinder:
    """For a window of `pane_count` periods of `grid`.

    Its methods take the newest event time in each series' window, by series index.
    """

    def __init__(self, grid: PeriodGrid, pane_count: int) -> None:
        self._settings = grid, pane_count

    def find_between_rows(
        self, rows: RowBatch, has_observations: Mask, newest_times_ns: Ints
    ) -> EmptyWindows:
        """Return the windows that are empty before one of `rows`, which they have yet to add."""
        times_ns = np.minimum(rows.event_times_ns, rows.stream_times_ns)
        return self._find(rows.series_indices, times_ns, has_observations, newest_times_ns)

    def predict_empty_times(self, series_indices: Ints, newest_times_ns: Ints) -> Ints:
        """Return when the window of each of these distinct series is empty, if no row comes."""
        times_ns = np.full(len(series_indices), _MAX_TIME_NS)
        has_observations = np.ones(len(newest_times_ns), np.bool_)
        return self._find(series_indices, times_ns, has_observations, newest_times_ns)[1]

    def _find(
        self, series_indices: Ints, times_ns: Ints, has_observations: Mask, newest_times_ns: Ints
    ) -> EmptyWindows:
        output = EmptyWindows(*np.empty((2, len(series_indices)), np.int64))
        previous_times_ns = np.empty_like(newest_times_ns)
        previous_times_ns[series_indices] = np.where(
            has_observations[series_indices], newest_times_ns[series_indices], _MAX_TIME_NS
        )
        count = _find_empty_windows(
            *self._settings, previous_times_ns, series_indices, times_ns, output
        )
        return EmptyWindows._make(column[:count] for column in output)


@kernel
def _find_empty_windows(
    grid: PeriodGrid,
    pane_count: int,
    previous_times_ns: Ints,
    series_indices: Ints,
    times_ns: Ints,
    output: EmptyWindows,
) -> int:
    """Return the number of entries written. A series with no previous row has _MAX_TIME_NS."""
    count = 0
    for row, series_index in enumerate(series_indices):
        if series_index == NO_SERIES_INDEX:
            continue
        time_ns, previous_ns = times_ns[row], previous_times_ns[series_index]
        if previous_ns == _MAX_TIME_NS:
            previous_times_ns[series_index] = time_ns
        elif time_ns > previous_ns:
            previous_times_ns[series_index] = time_ns
            eviction_ns = get_start_time(grid, get_period(grid, previous_ns) + pane_count)
            timeout_ns = max(eviction_ns, previous_ns + pane_count * grid.length_ns)
            # Every window of one pane starts empty, so it needs a gap of its whole length.
            if time_ns >= (eviction_ns if pane_count > 1 else timeout_ns):
                output.series_indices[count] = series_index
                output.event_times_ns[count] = min(timeout_ns, time_ns)
                count += 1
    return count
