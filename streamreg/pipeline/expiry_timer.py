"""The timer behind `input.expire_after`."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.pipeline.watermarks import WatermarkUpdate

# Cutoffs move in this many steps for each time to live, so that deletions come in batches.
_STEPS_PER_TTL = 10


class ExpiryState(NamedTuple):
    """Zero means unknown."""

    last_ingestion_time_ns: Ints
    timer_start_ns: Ints  # wall clock; set only where the last ingestion time is unknown


class ExpiryTimer:
    """Finds the series that have had no row for `idle_ttl_ns`.

    It exists only while `input.expire_after` is set. A series that is stored without it therefore
    loses these columns, and its time to live restarts instead of running from a stale time.
    """

    def __init__(self, idle_ttl_ns: int) -> None:
        self._idle_ttl_ns = idle_ttl_ns
        self.series_state = ExpiryState(*np.zeros((2, 0), np.int64))

    def record_rows(self, series_indices: Ints, ingestion_times_ns: Ints) -> None:
        """Restart the timers of `series_indices`."""
        self.series_state.last_ingestion_time_ns[series_indices] = ingestion_times_ns

    def start_missing_timers(self, exists: Mask, wall_time_ns: int) -> Ints:
        """Start a timer for each existing series that has none, and return their indices."""
        last_ingestion_time_ns, timer_start_ns = self.series_state
        started = np.flatnonzero(exists & (last_ingestion_time_ns == 0) & (timer_start_ns == 0))
        timer_start_ns[started] = wall_time_ns
        return started

    def find_expired(self, update: WatermarkUpdate, wall_time_ns: int) -> Mask:
        """Return, by series index, whether the time to live has passed.

        A timer that started on the wall clock runs on it, unless input is waiting: a quiet topic
        has no record timestamps to advance the watermark.
        """
        last_ingestion_time_ns, timer_start_ns = self.series_state
        watermark_ns = update.watermark_ns or 0
        is_expired = np.where(
            last_ingestion_time_ns == 0,
            timer_start_ns
            < self._get_cutoff(wall_time_ns if update.is_caught_up else watermark_ns),
            last_ingestion_time_ns < self._get_cutoff(watermark_ns),
        )
        quiet_timeout_ns = update.uptime_ns - self._get_cutoff(update.uptime_ns)
        return is_expired | update.find_quiet(quiet_timeout_ns, len(is_expired))

    def _get_cutoff(self, time_ns: int) -> int:
        step_ns = max(self._idle_ttl_ns // _STEPS_PER_TTL, 1)
        return time_ns - time_ns % step_ns - self._idle_ttl_ns
