"""The predictor readings that an as-of join retains: three for each series and field.

They are the latest reading, the last one that arrived out of order, and the one before the longest
recent gap. A backlog fills such a gap, and its first responses may need that reading.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.durations import DAY_NS
from streamreg.core.jit import helper

# A shorter gap replaces the retained one after this many times its length, or after a day.
_GAP_RETENTION_FACTOR, _MAX_GAP_RETENTION_NS = 4, DAY_NS


class Readings(NamedTuple):
    """Shapes are (series, predictor fields)."""

    has_reading: Mask
    event_time_ns: Ints
    value: Floats


class EarlierReadings(NamedTuple):
    """The readings other than the latest."""

    out_of_order: Readings
    before_gap: Readings
    gap_end_ns: Ints  # the time of the reading after `before_gap`


def allocate_readings(field_count: int) -> Readings:
    """Return a table with no series."""
    shape = 0, field_count
    return Readings(np.zeros(shape, np.bool_), np.zeros(shape, np.int64), np.zeros(shape))


@helper
def record_reading(
    latest: Readings, earlier: EarlierReadings, index: tuple[int, int], time_ns: int, value: float
) -> None:
    """Retain a reading. `index` is its series index and its field."""
    if latest.has_reading[index]:
        latest_time_ns = latest.event_time_ns[index]
        if time_ns < latest_time_ns:
            _store_reading(earlier.out_of_order, index, time_ns, value)
            return
        gap_end_ns = earlier.gap_end_ns[index]
        gap_ns = gap_end_ns - earlier.before_gap.event_time_ns[index]
        retention_ns = min(_GAP_RETENTION_FACTOR * gap_ns, _MAX_GAP_RETENTION_NS)
        if time_ns > latest_time_ns and (
            time_ns - latest_time_ns >= gap_ns or time_ns - gap_end_ns > retention_ns
        ):
            _store_reading(earlier.before_gap, index, latest_time_ns, latest.value[index])
            earlier.gap_end_ns[index] = time_ns
    _store_reading(latest, index, time_ns, value)


@helper
def find_reading(
    latest: Readings, earlier: EarlierReadings, index: tuple[int, int], time_ns: int
) -> tuple[bool, int, float]:
    """Find the last retained reading at or before `time_ns`. Return (has a match, time, value)."""
    if _is_at_or_before(latest, index, time_ns):
        return True, latest.event_time_ns[index], latest.value[index]
    late, before_gap = earlier.out_of_order, earlier.before_gap
    has_match = _is_at_or_before(late, index, time_ns)
    if (
        _is_at_or_before(before_gap, index, time_ns)
        and time_ns < earlier.gap_end_ns[index]
        and not (has_match and late.event_time_ns[index] >= before_gap.event_time_ns[index])
    ):
        return True, before_gap.event_time_ns[index], before_gap.value[index]
    return has_match, late.event_time_ns[index], late.value[index]


@helper
def _is_at_or_before(readings: Readings, index: tuple[int, int], time_ns: int) -> bool:
    return bool(readings.has_reading[index] and readings.event_time_ns[index] <= time_ns)


@helper
def _store_reading(readings: Readings, index: tuple[int, int], time_ns: int, value: float) -> None:
    readings.has_reading[index] = True
    readings.event_time_ns[index], readings.value[index] = time_ns, value
