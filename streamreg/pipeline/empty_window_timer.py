"""The timer that finds the idle series whose sliding or tumbling window is empty."""

from typing import NamedTuple

import numpy as np

from streamreg.alerts.empty_windows import EmptyWindows
from streamreg.core.arrays import Ints, Mask
from streamreg.pipeline.stream_time import SeriesStreamTime
from streamreg.pipeline.watermarks import SeriesIngestionTime, WatermarkUpdate
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch


class _TimerState(NamedTuple):
    # At the series' last row, how far its stream time was behind the event-time watermark.
    clock_offset_ns: Ints


class EmptyWindowTimer:
    """Decides whether the time at which a window becomes empty has passed by `lateness_ns`.

    As for silence, that shows in Kafka time, or in history by the event time of other series.
    """

    def __init__(
        self,
        window_length_ns: int,
        lateness_ns: int,
        stream_time: SeriesStreamTime,
        ingestion_time: SeriesIngestionTime,
    ) -> None:
        self._window_length_ns, self._lateness_ns = window_length_ns, lateness_ns
        self._stream_time, self._ingestion_time = stream_time, ingestion_time
        self.series_state = _TimerState(np.zeros(0, np.int64))

    def record_rows(self, rows: RowBatch, event_watermarks_ns: Ints) -> None:
        """Store the clock offsets, so that a series with a slow clock does not seem idle."""
        offsets_ns = np.maximum(event_watermarks_ns, rows.stream_times_ns) - rows.stream_times_ns
        has_series = rows.series_indices != NO_SERIES_INDEX
        self.series_state.clock_offset_ns[rows.series_indices[has_series]] = offsets_ns[has_series]

    def select_expired(
        self,
        predicted: EmptyWindows,
        update: WatermarkUpdate,
        event_watermark_ns: int | None,
        is_reordering: Mask,
        is_blocked: Mask,
    ) -> EmptyWindows:
        """Return the `predicted` windows that are now empty.

        The masks are by series index. A reordering series holds rows within `lateness_ns` of its
        stream time, and a blocked one holds rows of any time.
        """
        series_indices = predicted.series_indices
        deadlines_ns = predicted.event_times_ns + self._lateness_ns
        stream_times_ns = self._stream_time.series_state.stream_time_ns[series_indices]
        timeouts_ns = np.zeros_like(self.series_state.clock_offset_ns)
        timeouts_ns[series_indices] = np.maximum(deadlines_ns - stream_times_ns, self._lateness_ns)
        is_idle = self._ingestion_time.find_idle(timeouts_ns, update)[series_indices]

        # The series' own clock may move with no row for the window, as under pairing.
        is_passed = stream_times_ns > deadlines_ns
        if event_watermark_ns is not None and update.is_history(
            event_watermark_ns, self._window_length_ns
        ):
            offsets_ns = self.series_state.clock_offset_ns[series_indices]
            is_behind = event_watermark_ns - offsets_ns > deadlines_ns
            is_passed |= is_behind & ~is_reordering[series_indices]
        is_passed &= ~is_blocked[series_indices]
        is_passed &= ~np.isin(series_indices, update.buffered_series_indices)
        return EmptyWindows._make(column[is_idle | is_passed] for column in predicted)
