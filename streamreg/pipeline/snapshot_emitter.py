"""Limits the rate of snapshots."""

import math
from collections import deque
from functools import partial

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints
from streamreg.pipeline.model_reader import ModelReader
from streamreg.pipeline.processor import NO_SERIES, SeriesByModel, StreamProcessor
from streamreg.reporting.snapshot_sequence import SnapshotBatch, SnapshotSequence
from streamreg.windows.count import CountWindow
from streamreg.windows.tumbling import TumblingWindow

# A snapshot of a count window reads all its rows, and no input is processed meanwhile.
_MAX_WINDOW_ROWS_PER_COLLECTION = 2_000_000


class SnapshotEmitter:
    """Emits a changed series at most once an interval, and the longest overdue first.

    Times are seconds on any monotonic clock that starts above zero.
    """

    def __init__(self, processor: StreamProcessor, interval_seconds: float) -> None:
        self._processor, self._interval_seconds = processor, interval_seconds
        self._due_seconds_by_model = {model: np.zeros(0) for model in processor.operators}
        self._upcoming_due_seconds: deque[float] = deque()
        self.has_more = False  # whether the last collection stopped at its limit

    @property
    def next_due_seconds(self) -> float:
        """When some series that were emitted may be emitted again."""
        return self._upcoming_due_seconds[0] if self._upcoming_due_seconds else math.inf

    def collect_due_snapshots(
        self,
        now_seconds: float,
        limit: int,
        *,
        ignore_interval: bool = False,
        skipped_series: SeriesByModel = NO_SERIES,
    ) -> SnapshotSequence:
        """Mark about `limit` series at most as published, and return their snapshots.

        Those are built in batches as they are read, and the state must not change meanwhile.
        """
        while self.next_due_seconds <= now_seconds:
            self._upcoming_due_seconds.popleft()
        due_by_model = self._find_due_series(
            math.inf if ignore_interval else now_seconds, skipped_series
        )
        due_count = sum(map(len, due_by_model.values()))
        self.has_more = is_over_limit = due_count > limit
        snapshots = SnapshotSequence()
        for model, series_indices in due_by_model.items():
            due_seconds = self._due_seconds_by_model[model]
            if is_over_limit:
                quota = math.ceil(limit * len(series_indices) / due_count)
                oldest = np.argpartition(due_seconds[series_indices], quota - 1)[:quota]
                series_indices = np.sort(series_indices[oldest])
            operator = self._processor.operators[model]
            if isinstance(window := operator.fit_stage.window, CountWindow):
                selected = _limit_window_rows(window, series_indices, due_seconds)
                self.has_more |= len(selected) < len(series_indices)
                series_indices = selected
            due_seconds[series_indices] = now_seconds + self._interval_seconds
            operator.tables.capture_rows(series_indices)
            operator.mark_published(series_indices)
            if isinstance(window, TumblingWindow):  # A final window was published when it closed.
                series_indices = series_indices[~window.is_final(series_indices)]
            snapshots += _defer_snapshots(operator.reader, series_indices)
        if due_by_model:
            self._upcoming_due_seconds.append(now_seconds + self._interval_seconds)
        return snapshots

    def reset_series(self, model: str, series_indices: Ints) -> None:
        """Make these deleted series due at once, for the new ones that take their indices."""
        due_seconds = self._due_seconds_by_model[model]
        due_seconds[series_indices[series_indices < len(due_seconds)]] = 0

    def _find_due_series(
        self, now_seconds: float, skipped_series: SeriesByModel
    ) -> dict[str, Ints]:
        due_by_model, index_size = {}, self._processor.store.series_index.index_limit
        for model, operator in self._processor.operators.items():
            due_seconds = tables.ensure_capacity(self._due_seconds_by_model[model], index_size)
            self._due_seconds_by_model[model] = due_seconds
            pending = operator.list_pending_snapshots()
            if model in skipped_series:
                pending = pending[~np.isin(pending, skipped_series[model])]
            if len(due := pending[due_seconds[pending] <= now_seconds]):
                due_by_model[model] = due
        return due_by_model


def _defer_snapshots(reader: ModelReader, series_indices: Ints) -> SnapshotSequence:
    """Return snapshots whose state is copied only as each batch is read, to bound the memory."""

    def build_batch(rows: slice) -> SnapshotBatch:
        return next(reader.read_snapshots(series_indices[rows]).iter_batches())

    size = reader.snapshot_batch_size
    batches = (slice(start, start + size) for start in range(0, len(series_indices), size))
    return SnapshotSequence([partial(build_batch, rows) for rows in batches], len(series_indices))


def _limit_window_rows(window: CountWindow, series_indices: Ints, due_seconds: Floats) -> Ints:
    """Return the longest overdue of `series_indices` that one collection may read."""
    series_indices = series_indices[np.argsort(due_seconds[series_indices], kind="stable")]
    row_counts = window.count_window_rows(series_indices)
    earlier_row_counts = row_counts.cumsum() - row_counts
    return np.sort(series_indices[earlier_row_counts < _MAX_WINDOW_ROWS_PER_COLLECTION])
