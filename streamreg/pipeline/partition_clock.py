"""The time that the record timestamps of one partition agree on. Times are Unix nanoseconds.

A timestamp advances the clock at once if it is no further ahead than the clock skew plus twice the
last step. Any other is a jump. It is pending until enough distinct jumps in a row confirm it, and
is dropped if an ordinary timestamp comes first. The clock never passes the wall clock.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.core.jit import helper, kernel
from streamreg.pipeline.stream_time import MAX_CLOCK_SKEW_NS

CONFIRMATION_ROW_COUNT = 5


class _ClockState(NamedTuple):
    time_ns: int = 0
    step_ns: int = 0  # the last advance, so that sparse history is not a series of jumps
    pending_count: int = 0


class PartitionClock:
    """Follows one partition's record timestamps. Zero means that none is confirmed yet."""

    def __init__(self) -> None:
        self._state = _ClockState()
        self._pending_ns = np.zeros(CONFIRMATION_ROW_COUNT, np.int64)

    @property
    def time_ns(self) -> int:
        return self._state.time_ns

    @property
    def pending_timestamps_ns(self) -> list[int]:
        """The jumps that are neither confirmed nor dropped."""
        return [*self._pending_ns[: self._state.pending_count].tolist()]

    def advance_time(self, timestamps_ns: Ints, min_time_ns: int, wall_time_ns: int) -> Ints:
        """Follow consecutive rows from at least `min_time_ns`, and return their ingestion times."""
        time_ns, step_ns, pending_count = self._state
        ingestion_times_ns = np.empty(len(timestamps_ns), np.int64)
        state = max(time_ns, min_time_ns), step_ns, pending_count
        self._state = _ClockState._make(
            _advance_time(*state, self._pending_ns, timestamps_ns, wall_time_ns, ingestion_times_ns)
        )
        return ingestion_times_ns


@kernel
def _advance_time(
    time_ns: int,
    step_ns: int,
    pending_count: int,
    pending_ns: Ints,
    timestamps_ns: Ints,
    wall_time_ns: int,
    ingestion_times_ns: Ints,
) -> tuple[int, int, int]:
    for row in range(len(timestamps_ns)):
        timestamp_ns = timestamps_ns[row]
        if _is_jump(timestamp_ns, time_ns, step_ns):
            pending_count = _insert_pending(pending_ns, pending_count, timestamp_ns)
            if pending_count == CONFIRMATION_ROW_COUNT:
                time_ns, step_ns, pending_count = _confirm_jump(pending_ns)
        elif timestamp_ns >= 0:
            if timestamp_ns > time_ns:
                time_ns, step_ns = timestamp_ns, timestamp_ns - time_ns
            if pending_count:
                pending_count = _drop_pending(pending_ns, pending_count, wall_time_ns)
        time_ns = min(time_ns, wall_time_ns)
        ingestion_times_ns[row] = max(min(timestamp_ns, wall_time_ns), time_ns)
    return time_ns, step_ns, pending_count


@helper
def _is_jump(timestamp_ns: int, time_ns: int, step_ns: int) -> bool:
    return (timestamp_ns - time_ns - MAX_CLOCK_SKEW_NS) // 2 > step_ns


@helper
def _insert_pending(pending_ns: Ints, pending_count: int, timestamp_ns: int) -> int:
    """Insert `timestamp_ns` in ascending order unless it is a repeat, and return the new count."""
    for index in range(pending_count):
        if pending_ns[index] == timestamp_ns:
            return pending_count
        if pending_ns[index] > timestamp_ns:
            pending_ns[index], timestamp_ns = timestamp_ns, pending_ns[index]
    pending_ns[pending_count] = timestamp_ns
    return pending_count + 1


@helper
def _confirm_jump(pending_ns: Ints) -> tuple[int, int, int]:
    """Return the state after the least pending timestamp, and those that follow it with no jump."""
    time_ns, step_ns, pending_count = pending_ns[0], pending_ns[1] - pending_ns[0], 0
    for index in range(2, len(pending_ns)):
        step_ns = min(step_ns, pending_ns[index] - pending_ns[index - 1])
    for timestamp_ns in pending_ns[1:]:
        if _is_jump(timestamp_ns, time_ns, step_ns):
            pending_ns[pending_count] = timestamp_ns
            pending_count += 1
        else:
            time_ns = timestamp_ns
    return time_ns, step_ns, pending_count


@helper
def _drop_pending(pending_ns: Ints, pending_count: int, wall_time_ns: int) -> int:
    """Keep only the jumps to the present, which a producer with a slow clock must not refute."""
    kept_count = 0
    for timestamp_ns in pending_ns[:pending_count]:
        if abs(timestamp_ns - wall_time_ns) <= MAX_CLOCK_SKEW_NS:
            pending_ns[kept_count] = timestamp_ns
            kept_count += 1
    return kept_count
