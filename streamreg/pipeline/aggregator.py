"""The one path from rows to fits: the library has one key, `fit --by` and the service many."""

from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import kernel
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.absent_levels import LevelColumns
from streamreg.reporting.results import RegressionResults
from streamreg.stats.moments import NO_SERIES_INDEX, Moments
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import Window, WindowAggregate
from streamreg.windows.unordered import UnorderedWindow


class SeriesSummary(NamedTuple):
    """What is known of each series besides its window."""

    has_observations: Mask
    max_event_time_ns: Ints
    is_snapshot_pending: Mask


class AggregatorUpdate(NamedTuple):
    """The result of `KeyedAggregator.update`."""

    accepted_rows: RowBatch  # the argument, in which late rows have no series index
    accepted_row_count: int
    late_rows: Ints
    evaluation_mask: Mask | None = None  # the argument, without rows that the window dropped
    evaluated_moments: Moments | None = None  # just after each row of `evaluation_mask`


class KeyedAggregator[W: Window | UnorderedWindow]:
    """Keeps a regression for each series index, over the rows that `window` covers."""

    def __init__(
        self, window: W, has_intercept: bool, level_columns: LevelColumns | None = None
    ) -> None:
        self.window, self._has_intercept, self._level_columns = window, has_intercept, level_columns
        self.series_state = SeriesSummary(
            np.zeros(0, bool), np.zeros(0, np.int64), np.zeros(0, bool)
        )

    def ensure_capacity(self, series_count: int) -> None:
        """Allocate state for `series_count` series. A state store does this for its components."""
        self.series_state = tables.ensure_capacity(self.series_state, series_count)
        self.window.series_state = tables.ensure_capacity(self.window.series_state, series_count)
        if isinstance(self.window, Window) and self.window.linked_lists:
            self.window.linked_lists.ensure_capacity(series_count, 0)

    def update(
        self, rows: RowBatch, evaluation_mask: Mask | None = None, weights: Floats | None = None
    ) -> AggregatorUpdate:
        """Add `rows` to their series, and report which were accepted. No argument is changed.

        `evaluation_mask` is for ordered windows, and `weights` for the unordered one.
        """
        window = self.window
        if isinstance(window, UnorderedWindow):
            window.update(rows.series_indices, rows.values, weights)
            return AggregatorUpdate(rows, self._record_rows(rows), rows.series_indices[:0])
        assert isinstance(window, Window)
        late_rows, evaluation_mask, evaluated_moments = window.update(rows, evaluation_mask)
        if len(late_rows):
            rows = rows._replace(series_indices=rows.series_indices.copy())
            rows.series_indices[late_rows] = NO_SERIES_INDEX
        row_count = self._record_rows(rows)
        return AggregatorUpdate(rows, row_count, late_rows, evaluation_mask, evaluated_moments)

    def get_results(
        self, series_indices: Ints, dropped_row_counts: Ints | None = None
    ) -> RegressionResults:
        """Return the current fits. They hold a copy of the state, and are computed when read."""
        window = self.window
        if isinstance(window, UnorderedWindow):
            moments, log_weight_sums = tables.take_rows(window.series_state, series_indices)
            return RegressionResults.from_moments(
                moments,
                self._has_intercept,
                max_event_times_ns=self._get_max_event_times(series_indices),
                dropped_row_counts=dropped_row_counts,
                log_weight_sums=log_weight_sums,
                level_columns=self._level_columns,
            )
        assert isinstance(window, Window)
        return self.get_window_results(window.get_aggregate(series_indices), dropped_row_counts)

    def get_window_results(
        self, aggregate: WindowAggregate, dropped_row_counts: Ints | None = None
    ) -> RegressionResults:
        """Return the fits of `aggregate`, which may hold windows that have closed."""
        assert isinstance(self.window, Window)
        max_event_times_ns = aggregate.max_event_times_ns
        if max_event_times_ns is None:
            max_event_times_ns = self._get_max_event_times(aggregate.series_indices)
        return RegressionResults.from_window(
            aggregate,
            self.window.kind,
            self._has_intercept,
            max_event_times_ns=max_event_times_ns,
            dropped_row_counts=dropped_row_counts,
            level_columns=self._level_columns,
        )

    def _get_max_event_times(self, series_indices: Ints) -> Ints:
        has_observations = self.series_state.has_observations[series_indices]
        return np.where(
            has_observations, self.series_state.max_event_time_ns[series_indices], NO_TIME
        )

    def _record_rows(self, rows: RowBatch) -> int:
        return _update_summary(
            self.series_state, rows.series_indices, rows.event_times_ns, rows.stream_times_ns
        )


@kernel
def _update_summary(
    summary: SeriesSummary, series_indices: Ints, event_times_ns: Ints, stream_times_ns: Ints
) -> int:
    """Return the number of rows that have a series."""
    row_count = 0
    for row, series_index in enumerate(series_indices):
        if series_index == NO_SERIES_INDEX:
            continue
        # Stream time does not follow a single row from the future.
        time_ns = min(event_times_ns[row], stream_times_ns[row])
        if summary.has_observations[series_index]:
            time_ns = max(time_ns, summary.max_event_time_ns[series_index])
        summary.max_event_time_ns[series_index] = time_ns
        summary.has_observations[series_index] = summary.is_snapshot_pending[series_index] = True
        row_count += 1
    return row_count
