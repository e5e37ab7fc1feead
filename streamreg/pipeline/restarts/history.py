"""The latest restart of each series, and what it changes in snapshots."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec import UNSET, UnsetType

from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.timestamps import format_timestamps
from streamreg.reporting.snapshot import Restart
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import WindowAggregate


class RestartCause(IntEnum):
    """Why a series restarted. The values are stored, and the names published in lower case."""

    FIELD = 1
    STEP = 2
    ALERT = 3


class _HistoryState(NamedTuple):
    restart_count: Ints
    time_ns: Ints
    cause: Bytes  # 0 before the first restart


class RestartHistory:
    """Counts each series' restarts by rule, and keeps the time and cause of the latest."""

    def __init__(self) -> None:
        self.series_state = _HistoryState._make([*np.zeros((2, 0), np.int64), np.zeros(0, "u1")])

    def record_restarts(self, series_indices: Ints, times_ns: Ints, cause: RestartCause) -> None:
        """Note a restart of each of these distinct series."""
        state = self.series_state
        state.restart_count[series_indices] += 1
        state.time_ns[series_indices], state.cause[series_indices] = times_ns, cause

    def find_superseded(self, rows: RowBatch) -> Mask:
        """Return whether each row precedes a restart. `FieldDetector` does this for its own."""
        state, series_indices = self.series_state, rows.series_indices
        is_before: Mask = rows.event_times_ns < state.time_ns[series_indices]
        return is_before & (state.cause[series_indices] > RestartCause.FIELD)

    def clip_start_times(self, windows: WindowAggregate) -> WindowAggregate:
        """Return tumbling `windows`, of which one that contains a restart starts there."""
        state, series_indices = self.series_state, windows.series_indices
        starts_ns, ends_ns = windows.start_times_ns, windows.end_times_ns
        assert starts_ns is not None
        assert ends_ns is not None
        times_ns = state.time_ns[series_indices]
        is_clipped = (
            (state.cause[series_indices] > 0) & (starts_ns < times_ns) & (times_ns < ends_ns)
        )
        return windows._replace(start_times_ns=np.where(is_clipped, times_ns, starts_ns))

    def list_restarts(self, series_indices: Ints) -> list[Restart | UnsetType]:
        """Return the `restart` of each of these series' snapshots."""
        restarts: list[Restart | UnsetType] = [UNSET] * len(series_indices)
        state = self.series_state
        positions = np.flatnonzero(state.restart_count[series_indices])
        restarted = series_indices[positions]
        for position, count, time, cause in zip(
            positions.tolist(),
            state.restart_count[restarted].tolist(),
            format_timestamps(state.time_ns[restarted]),
            state.cause[restarted].tolist(),
            strict=True,
        ):
            restarts[position] = Restart(count, time, RestartCause(cause).name.lower())
        return restarts
