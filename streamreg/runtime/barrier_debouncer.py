"""Delays a barrier until a producer's burst has reached all its partitions.

A producer writes to partitions one after another. A barrier between two of those writes would
release a key's later readings without the earlier ones, and rows would take stale values.
"""

import math

from streamreg.runtime.offset_tracker import Offsets

_QUIET_SECONDS, _MAX_DELAY_SECONDS = 0.1, 1.0


class BarrierDebouncer:
    def __init__(self) -> None:
        self._end_offsets: Offsets = {}
        self._last_change_seconds, self._deadline_seconds = -math.inf, math.inf

    def should_wait(self, end_offsets: Offsets, now_seconds: float) -> bool:
        """Return whether the fresh `end_offsets` are too recent to become the barrier."""
        if end_offsets != self._end_offsets:
            self._end_offsets, self._last_change_seconds = end_offsets, now_seconds
            self._deadline_seconds = min(self._deadline_seconds, now_seconds + _MAX_DELAY_SECONDS)
        if now_seconds < min(self._last_change_seconds + _QUIET_SECONDS, self._deadline_seconds):
            return True
        self._last_change_seconds, self._deadline_seconds = -math.inf, math.inf
        return False
