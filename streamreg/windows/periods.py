"""Divides event time into consecutive periods: the steps of a window, or those of a `bias` rule."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.core.durations import DAY_NS, HOUR_NS, SECOND_NS
from streamreg.core.jit import helper, kernel
from streamreg.core.time_zones import TimeZone, load_time_zone

_WEEK_NS = 7 * DAY_NS
_FIRST_MONDAY_NS = 4 * DAY_NS
# Earlier offsets include local mean times, which have arbitrary minutes and seconds.
_YEAR_2000_NS = 946_684_800 * SECOND_NS


class PeriodGrid(NamedTuple):
    """Periods that are `length_ns` long in the local time of `zone`. Kernels take it as is."""

    length_ns: int
    origin_ns: int  # the local time at which period 0 starts
    zone: TimeZone

    @property
    def has_uniform_length(self) -> bool:
        """Whether no change of UTC offset lengthens or shortens a period."""
        return not len(self.zone.transitions_ns)

    def get_start_times(self, periods: Ints) -> Ints:
        """Return the Unix time at which each of `periods` starts."""
        start_times_ns = np.empty(len(periods), np.int64)
        _get_start_times(self, periods, start_times_ns)
        return start_times_ns

    def get_periods(self, times_ns: Ints) -> Ints:
        """Return the number of the period that contains each of `times_ns`."""
        periods = np.empty(len(times_ns), np.int64)
        _get_periods(self, times_ns, periods)
        return periods


def build_period_grid(length_ns: int, time_zone: str | None) -> PeriodGrid:
    """Return periods aligned to the local time of `time_zone`, or else to the Unix epoch.

    The zone applies to whole days, to whole hours that divide a day, and to divisors of an hour.
    """
    utc = load_time_zone(None)
    is_whole_hours = length_ns % HOUR_NS == 0 and DAY_NS % length_ns == 0
    divides_hour = HOUR_NS % length_ns == 0
    if time_zone is None or not (length_ns % DAY_NS == 0 or is_whole_hours or divides_hour):
        return PeriodGrid(length_ns, 0, utc)
    zone = load_time_zone(time_zone)
    recent_offsets_ns = zone.offsets_ns[np.searchsorted(zone.transitions_ns, _YEAR_2000_NS) :]
    origins_ns = np.unique(-recent_offsets_ns % length_ns)
    if divides_hour and len(origins_ns) == 1:
        # Every offset gives the same boundaries, and a repeated hour gets periods of its own.
        return PeriodGrid(length_ns, int(origins_ns[0]), utc)
    return PeriodGrid(length_ns, _FIRST_MONDAY_NS if length_ns % _WEEK_NS == 0 else 0, zone)


@helper
def get_period(grid: PeriodGrid, time_ns: int) -> int:
    """Return the number of the period that contains `time_ns`. It never decreases with time."""
    zone = grid.zone
    if len(zone.transitions_ns):
        index = np.searchsorted(zone.transitions_ns, time_ns, side="right")
        time_ns += zone.offsets_ns[index]
        if index:  # Repeated local times extend the period in which the clock was set back.
            is_repeated = time_ns < zone.unambiguous_starts_ns[index - 1]
            time_ns = zone.unambiguous_starts_ns[index - 1] - 1 if is_repeated else time_ns
    else:
        time_ns += zone.offsets_ns[0]
    return int((time_ns - grid.origin_ns) // grid.length_ns)


@helper
def get_start_time(grid: PeriodGrid, period: int) -> int:
    """Return the least Unix time for which `get_period` is at least `period`."""
    zone, local_time_ns = grid.zone, grid.origin_ns + period * grid.length_ns
    if not len(zone.transitions_ns):
        return int(local_time_ns - zone.offsets_ns[0])
    index = np.searchsorted(zone.unambiguous_starts_ns, local_time_ns, side="right")
    time_ns = local_time_ns - zone.offsets_ns[index]
    if index < len(zone.transitions_ns):  # A skipped local time starts at the transition.
        time_ns = min(time_ns, zone.transitions_ns[index])
    return int(time_ns)


@kernel
def _get_periods(grid: PeriodGrid, times_ns: Ints, periods: Ints) -> None:
    for index, time_ns in enumerate(times_ns):
        periods[index] = get_period(grid, time_ns)


@kernel
def _get_start_times(grid: PeriodGrid, periods: Ints, start_times_ns: Ints) -> None:
    for index, period in enumerate(periods):
        start_times_ns[index] = get_start_time(grid, period)
