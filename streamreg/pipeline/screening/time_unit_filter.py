"""Finds numeric times that are in a larger unit than the configured one.

Such a time falls in January 1970, as elapsed time does. It is taken for elapsed time if it
continues its series' clock, or if it advances as fast as the record timestamps.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.core.durations import DAY_NS, NANOSECONDS_PER_UNIT, SECOND_NS, YEAR_NS
from streamreg.core.jit import helper, kernel
from streamreg.stats.moments import NO_SERIES_INDEX

# In its own unit, a time is between 2005 and a year from now.
_MIN_PLAUSIBLE_TIME_NS = 35 * YEAR_NS
_UNIT_RATIO = 1000
# It is less than the least plausible time over the ratio, so a time of 0 excuses no wrong unit.
_MAX_ELAPSED_GAP_NS = 10 * DAY_NS
_RATE_INTERVAL_NS, _RATE_TOLERANCE = 10 * SECOND_NS, 0.05


class _ElapsedTimes(NamedTuple):
    """By series index. Zero means none."""

    admitted_time_ns: Ints  # of the last row that was taken for elapsed time
    rejected_time_ns: Ints  # of the row from which the rate is measured
    rejected_reference_ns: Ints


class TimeUnitFilter:
    """Judges times in `time_unit`, which must be smaller than a second."""

    def __init__(self, time_unit: str) -> None:
        self._unit_ns = NANOSECONDS_PER_UNIT[time_unit]
        self.series_state = _ElapsedTimes(*np.zeros((3, 0), np.int64))

    def find_wrong_units(
        self, series_indices: Ints, event_times_ns: Ints, references_ns: Ints, wall_time_ns: int
    ) -> Ints:
        """Return the rows whose time is in another unit."""
        is_wrong = np.zeros(len(series_indices), np.bool_)
        arguments = series_indices, event_times_ns, references_ns, is_wrong
        _find_wrong_units(self.series_state, self._unit_ns, wall_time_ns + YEAR_NS, *arguments)
        return np.flatnonzero(is_wrong)


@kernel
def _find_wrong_units(
    state: _ElapsedTimes,
    unit_ns: int,
    max_time_ns: int,
    series_indices: Ints,
    event_times_ns: Ints,
    references_ns: Ints,
    is_wrong: Mask,
) -> None:
    for row, series_index in enumerate(series_indices):
        time_ns, reference_ns = event_times_ns[row], references_ns[row]
        if not 0 <= time_ns < YEAR_NS or series_index == NO_SERIES_INDEX:
            continue
        admitted_ns = state.admitted_time_ns[series_index]
        rescaled_ns = _rescale_time(time_ns, unit_ns, max_time_ns)
        is_wrong[row] = rescaled_ns > 0 and not (
            admitted_ns > 0 and abs(time_ns - admitted_ns) <= _MAX_ELAPSED_GAP_NS
        )
        elapsed_ns = reference_ns - state.rejected_reference_ns[series_index]
        if is_wrong[row] and elapsed_ns >= _RATE_INTERVAL_NS:
            rate = (time_ns - state.rejected_time_ns[series_index]) / elapsed_ns
            is_current = abs(rescaled_ns - reference_ns) < DAY_NS
            is_wrong[row] = is_current or abs(rate - 1) > _RATE_TOLERANCE
            state.rejected_time_ns[series_index] = time_ns
            state.rejected_reference_ns[series_index] = reference_ns
        if not is_wrong[row]:
            state.admitted_time_ns[series_index] = max(time_ns, 1)


@helper
def _rescale_time(time_ns: int, unit_ns: int, max_time_ns: int) -> float:
    """Return `time_ns` as read in a larger unit in which it is plausible, or else 0."""
    rescaled_ns = float(time_ns)
    while unit_ns < SECOND_NS:
        unit_ns, rescaled_ns = unit_ns * _UNIT_RATIO, rescaled_ns * _UNIT_RATIO
        if _MIN_PLAUSIBLE_TIME_NS <= rescaled_ns <= max_time_ns:
            return rescaled_ns
    return 0.0
