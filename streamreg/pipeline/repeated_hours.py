"""Decides which occurrence a local time means, in the hour that repeats when clocks are set back.

Each row has two candidates. The first rule that applies chooses between them:

1. A row that equals a recent one in local time and readings is a retransmission of it.
2. A series that is delivered without delay takes the candidate close to the record timestamp.
3. The first candidate, if it follows the series' newest time.
4. The second, if the step forward to it is usual for the series, or shorter than the step back.

Only rows in the repeated hour and the half day before it affect the state. So a row with a wrong
date does not, and neither do live rows that overtake a late upload.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.durations import NANOSECONDS_PER_UNIT
from streamreg.core.jit import helper, kernel
from streamreg.core.time_zones import load_time_zone
from streamreg.pipeline.screening.row_hashes import hash_rows
from streamreg.state.schema.pipeline import RECENT_AMBIGUOUS_ROW_COUNT
from streamreg.stats.moments import NO_SERIES_INDEX

_OBSERVATION_PERIOD_NS = 12 * NANOSECONDS_PER_UNIT["h"]  # in which a series' intervals are measured
_MAX_DELAY_NS = 5 * NANOSECONDS_PER_UNIT["m"]  # from an event time to its record timestamp
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_TIME_BITS = -1 << 32  # A row key has a hash of the local time here, and of the readings below.
_FIRST, _SECOND = 1, 2  # the occurrence, in the two lowest bits of a row key
_OCCURRENCE_BITS = _FIRST | _SECOND


class RepeatedHourState(NamedTuple):
    """By series index, a summary of the rows that lead up to one transition."""

    transition_ns: Ints  # The other columns are reset when this changes.
    oldest_time_ns: Ints
    newest_time_ns: Ints
    newest_hash: Ints  # of the readings of the last row at the newest time
    interval_count: Ints  # between the distinct times from oldest to newest
    min_interval_ns: Ints
    newest_row_count: Ints  # at the newest time
    previous_row_count: Ints  # at the time before it
    was_behind: Mask  # The last row preceded both the repeated hour and the newest time.
    has_disorder: Mask
    has_delay: Mask
    has_equal_readings: Mask  # at consecutive times
    recent_row_keys: Ints  # of ambiguous rows, newest first; 0 is an empty entry


class RepeatedHourResolver:
    """Moves ambiguous event times to their second occurrence where that is what they mean."""

    def __init__(self, time_zone: str) -> None:
        zone = load_time_zone(time_zone)
        shifts_ns = -np.diff(zone.offsets_ns)
        self._transitions_ns = zone.transitions_ns[shifts_ns > 0]
        self._shifts_ns = shifts_ns[shifts_ns > 0]
        starts_ns = self._transitions_ns - self._shifts_ns - _OBSERVATION_PERIOD_NS
        # Each period starts at an even index and ends at an odd one.
        self._boundaries_ns = np.column_stack([starts_ns, self._transitions_ns]).ravel()
        self.series_state = RepeatedHourState._make(
            [
                *(np.zeros(0, np.int64) for _ in range(8)),
                *(np.zeros(0, np.bool_) for _ in range(4)),
                np.zeros((0, RECENT_AMBIGUOUS_ROW_COUNT), np.int64),
            ]
        )

    def ensure_capacity(self, series_count: int) -> None:
        self.series_state = tables.ensure_capacity(self.series_state, series_count)

    def resolve_times(
        self,
        series_indices: Ints,
        event_times_ns: Ints,
        is_ambiguous: Mask | None,
        readings: Floats,
        record_timestamps_ns: Ints | None = None,
    ) -> Ints:
        """Return the event times, given each row's first candidate.

        `readings` has the shape (fields, rows). Rows from a file have no `record_timestamps_ns`.
        """
        boundary_indices = self._boundaries_ns.searchsorted(event_times_ns, side="right")
        rows = np.flatnonzero((boundary_indices & 1 == 1) & (series_indices != NO_SERIES_INDEX))
        if not len(rows):
            return event_times_ns
        periods, times_ns = boundary_indices[rows] // 2, event_times_ns[rows]
        shifts_ns = self._shifts_ns[periods]
        _resolve_rows(
            self.series_state,
            series_indices[rows],
            times_ns,
            self._transitions_ns[periods],
            np.zeros_like(shifts_ns) if is_ambiguous is None else shifts_ns * is_ambiguous[rows],
            hash_rows(None, readings.take(rows, axis=1)),
            np.full(len(rows), -1) if record_timestamps_ns is None else record_timestamps_ns[rows],
        )
        resolved_times_ns = event_times_ns.copy()
        resolved_times_ns[rows] = times_ns
        return resolved_times_ns


@kernel
def _resolve_rows(
    state: RepeatedHourState,
    series_indices: Ints,
    times_ns: Ints,
    transitions_ns: Ints,
    shifts_ns: Ints,
    readings_hashes: Ints,
    record_timestamps_ns: Ints,
) -> None:
    """Add its shift to each time that is a second occurrence. An unambiguous row's shift is 0."""
    for row, series in enumerate(series_indices):
        first_ns, shift_ns, timestamp_ns = times_ns[row], shifts_ns[row], record_timestamps_ns[row]
        readings_hash = readings_hashes[row]
        if state.transition_ns[series] != transitions_ns[row]:
            _reset_series(state, series, transitions_ns[row])
        if shift_ns:
            key = (first_ns * _HASH_MULTIPLIER) & _TIME_BITS
            key |= readings_hash & ~_TIME_BITS & ~_OCCURRENCE_BITS
            occurrence = _choose_occurrence(state, series, first_ns, shift_ns, key, timestamp_ns)
            _insert_key(state.recent_row_keys[series], key | occurrence)
            times_ns[row] += shift_ns * (occurrence == _SECOND)
        _record_row(state, series, times_ns[row], readings_hash, timestamp_ns, shift_ns != 0)


@helper
def _choose_occurrence(
    state: RepeatedHourState, series: int, first_ns: int, shift_ns: int, key: int, timestamp_ns: int
) -> int:
    equal_occurrences, is_first_taken = 0, False
    for recent_key in state.recent_row_keys[series]:
        if recent_key & ~_OCCURRENCE_BITS == key:
            equal_occurrences |= recent_key & _OCCURRENCE_BITS
        elif recent_key & _FIRST and recent_key & _TIME_BITS == key & _TIME_BITS:
            is_first_taken = True

    is_timely = timestamp_ns >= 0 and not state.has_delay[series]
    if is_timely and abs(timestamp_ns - first_ns) <= _MAX_DELAY_NS:
        occurrence = _FIRST
    elif is_timely and abs(timestamp_ns - first_ns - shift_ns) <= _MAX_DELAY_NS:
        occurrence = _SECOND
    else:
        occurrence = _choose_by_order(state, series, first_ns, shift_ns, is_first_taken)
    if equal_occurrences == 0 or equal_occurrences & occurrence:
        return occurrence

    # A sensor that repeats its readings may well report the same ones an hour later.
    step_ns = first_ns + shift_ns * (occurrence == _SECOND) - state.newest_time_ns[series]
    max_step_ns = _get_mean_interval(state, series) * (1.5 if _is_regular(state, series) else 5)
    is_coincidence = state.has_equal_readings[series] and 0 <= step_ns <= max_step_ns
    return occurrence if is_coincidence else equal_occurrences


@helper
def _choose_by_order(
    state: RepeatedHourState, series: int, first_ns: int, shift_ns: int, is_first_taken: bool
) -> int:
    """`is_first_taken` says that a recent row with other readings is at `first_ns`."""
    if state.newest_row_count[series] == 0:
        return _FIRST
    backward_ns = state.newest_time_ns[series] - first_ns
    forward_ns, interval_ns = shift_ns - backward_ns, _get_mean_interval(state, series)
    is_regular = _is_regular(state, series)
    if backward_ns < 0:  # Only a regular interval longer than the shift skips the first candidate.
        is_second = is_regular and abs(forward_ns - interval_ns) < min(shift_ns, interval_ns) / 10
    elif backward_ns == 0:  # An hourly series, unless more of its rows are due at this time.
        is_complete = state.newest_row_count[series] >= state.previous_row_count[series]
        is_second = is_complete and forward_ns <= 1.5 * interval_ns
    elif forward_ns < backward_ns:
        is_second = True
    elif is_first_taken and state.previous_row_count[series] == 1 and backward_ns > _MAX_DELAY_NS:
        is_second = True  # after a gap that spans the transition
    else:
        factor = 1.5 if is_regular else 2 if state.has_disorder[series] else 5
        is_second = forward_ns <= factor * interval_ns
    return _SECOND if is_second else _FIRST


@helper
def _record_row(
    state: RepeatedHourState,
    series: int,
    time_ns: int,
    readings_hash: int,
    timestamp_ns: int,
    is_ambiguous: bool,
) -> None:
    step_ns = time_ns - state.newest_time_ns[series]
    is_behind = step_ns < 0 and not is_ambiguous
    # Consecutive earlier rows start another pass: a retransmission, or the next file.
    is_rewound = is_behind and state.was_behind[series]
    state.was_behind[series] = is_behind and not is_rewound
    if state.newest_row_count[series] == 0 or is_rewound:
        state.oldest_time_ns[series], state.interval_count[series] = time_ns, 0
        state.min_interval_ns[series] = _OBSERVATION_PERIOD_NS
        state.previous_row_count[series] = 1
    elif step_ns < 0:
        state.has_disorder[series] = True
        return
    elif step_ns == 0:
        state.newest_row_count[series] += readings_hash != state.newest_hash[series]
        state.newest_hash[series] = readings_hash
        return
    else:
        state.interval_count[series] += 1
        state.min_interval_ns[series] = min(state.min_interval_ns[series], step_ns)
        state.previous_row_count[series] = state.newest_row_count[series]
        state.has_equal_readings[series] |= readings_hash == state.newest_hash[series]
    state.newest_time_ns[series], state.newest_hash[series] = time_ns, readings_hash
    state.newest_row_count[series] = 1
    state.has_delay[series] |= abs(timestamp_ns - time_ns) > _MAX_DELAY_NS


@helper
def _reset_series(state: RepeatedHourState, series: int, transition_ns: int) -> None:
    state.transition_ns[series], state.newest_row_count[series] = transition_ns, 0
    state.was_behind[series] = state.has_disorder[series] = False
    state.has_delay[series] = state.has_equal_readings[series] = False
    state.recent_row_keys[series] = 0


@helper
def _insert_key(keys: Ints, key: int) -> None:
    """Move `key` to the front, or insert it there and drop the last."""
    carried_key = key
    for index in range(len(keys)):
        keys[index], carried_key = carried_key, keys[index]
        if carried_key == key:
            return


@helper
def _get_mean_interval(state: RepeatedHourState, series: int) -> float:
    """Return nanoseconds. A series with one time so far counts as reporting rarely."""
    if state.interval_count[series] == 0:
        return float(_OBSERVATION_PERIOD_NS)
    span_ns = state.newest_time_ns[series] - state.oldest_time_ns[series]
    return float(span_ns / state.interval_count[series])


@helper
def _is_regular(state: RepeatedHourState, series: int) -> bool:
    return bool(_get_mean_interval(state, series) <= 1.5 * state.min_interval_ns[series])
