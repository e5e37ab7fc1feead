"""Keeps the state from which a model forecasts when it reaches its threshold."""

from collections.abc import Callable

import numpy as np

from streamreg.alerts.specs import TrendThreshold
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.pipeline.initial_levels import InitialLevels
from streamreg.state.linked_lists import NULL_NODE, LinkedListPool
from streamreg.stats.crossing import Forecasts
from streamreg.stats.moments import NO_SERIES_INDEX, Moments
from streamreg.stats.recent_segments import allocate_recent_segments
from streamreg.stats.row_batch import RowBatch
from streamreg.stats.trend_lines import (
    NO_HISTORY,
    LineSettings,
    TrendLines,
    WindowFits,
    fit_trend_lines,
    update_trend_lines,
)
from streamreg.windows.base import Window
from streamreg.windows.spec import WindowSpec
from streamreg.windows.tumbling import TumblingWindow

# An unweighted suffix of this length has as many rows as the decayed fit has in effect.
_MAX_SUFFIX_HALF_LIVES = 3
_MAX_INT64 = np.iinfo(np.int64).max


class ThresholdForecaster:
    """Computes the forecasts of snapshots and of crossing rules.

    `histories` has one node of recent segments for each series, or under a tumbling window for
    each window that is still retained. `get_alert_signs` returns, for some series, the direction
    in which a crossing alert last fired, or 0.
    """

    def __init__(
        self,
        threshold: TrendThreshold,
        window_spec: WindowSpec,
        window: Window,
        variable_count: int,
        get_alert_signs: Callable[[Ints], Ints],
    ) -> None:
        self._threshold, self._window, self._get_alert_signs = threshold, window, get_alert_signs
        self._half_life_ns = window_spec.length if window_spec.kind == "half_life" else 0
        self._settings = LineSettings(
            threshold.predictor_index,
            threshold.response_value,
            min(_MAX_SUFFIX_HALF_LIVES * self._half_life_ns or _MAX_INT64, _MAX_INT64),
        )
        self.initial_levels = InitialLevels(threshold.response_value)
        self.histories = LinkedListPool(allocate_recent_segments(0, variable_count))

    def adopt_series(self, series_indices: Ints) -> None:
        """Infer where fitted series began, if they predate the forecaster. Call before `update`."""
        adopted = series_indices[~self.initial_levels.has_rows(series_indices)]
        if len(adopted):
            levels = self._infer_initial_levels(adopted, self._window.get_moments(adopted))
            self.initial_levels.set_levels(adopted, levels)

    def update(self, rows: RowBatch, is_evaluated: Mask, moments: Moments) -> Forecasts:
        """Add `rows`, which the window has accepted, and forecast after each evaluated row.

        `moments` has the window after each evaluated row.
        """
        fits = self._fit_windows(moments, rows.event_times_ns[is_evaluated])
        nodes = self._assign_nodes(rows)
        lines = update_trend_lines(
            self.histories.content,
            nodes,
            rows.event_times_ns,
            rows.values,
            is_evaluated,
            fits,
            self._settings,
        )
        return self._build_forecasts(lines, self.initial_levels.update(rows, is_evaluated))

    def compute_forecasts(
        self, series_indices: Ints, times_ns: Ints, moments: Moments
    ) -> Forecasts:
        """Return the forecasts of windows whose newest rows are at `times_ns`.

        Call it for a closed window before `evict_histories`.
        """
        keys = self._get_keys(times_ns)
        matching_nodes, window_indices = self.histories.find_nodes_in_range(
            series_indices, keys, keys
        )
        nodes = np.full(len(keys), NULL_NODE)
        nodes[window_indices] = matching_nodes
        fits = self._fit_windows(moments, times_ns)
        lines = fit_trend_lines(self.histories.content, nodes, fits, self._settings)
        signs = self.initial_levels.get_signs(series_indices, times_ns)
        if not (has_rows := self.initial_levels.has_rows(series_indices)).all():
            levels = self._infer_initial_levels(series_indices, moments)
            inferred_signs = np.where(levels > self._threshold.response_value, -1, 1)
            signs = np.where(has_rows, signs, inferred_signs)
        return self._build_forecasts(lines, signs)

    def evict_histories(self, series_indices: Ints) -> None:
        """Free the nodes of tumbling windows that have been evicted."""
        if isinstance(self._window, TumblingWindow):
            first_panes = self._window.get_first_retained_panes(series_indices)
            self.histories.evict_nodes_before(series_indices, first_panes)

    def evict_stale_nodes(self, series_indices: Ints) -> None:
        """After a load, also free the nodes of series that went on without a threshold."""
        self.evict_histories(series_indices)
        stale_indices = series_indices[~self.initial_levels.has_rows(series_indices)]
        beyond_last_key = np.full(len(stale_indices), _MAX_INT64)
        self.histories.evict_nodes_before(stale_indices, beyond_last_key)

    def _build_forecasts(self, lines: TrendLines, initial_signs: Ints) -> Forecasts:
        threshold = self._threshold
        return Forecasts.from_lines(
            lines, threshold.response_value, threshold.sign or initial_signs
        )

    def _fit_windows(self, moments: Moments, times_ns: Ints) -> WindowFits:
        row_counts = moments.nobs.astype(np.float64)
        if half_life_ns := self._half_life_ns:
            # The effective row count is at most twice the total weight, relative to the newest row.
            newest_weights = np.exp2(times_ns % half_life_ns / half_life_ns)
            row_counts = np.minimum(row_counts, 2 * moments.weight[:, 0] / newest_weights)
        return WindowFits.from_moments(moments, self._threshold.predictor_index, row_counts)

    def _infer_initial_levels(self, series_indices: Ints, moments: Moments) -> Floats:
        """Return the level of each fit at its first row, on the side that its alert implies."""
        x_index, threshold = self._threshold.predictor_index, self._threshold.response_value
        fits = WindowFits.from_moments(moments, x_index, moments.nobs.astype(np.float64))
        distances = fits.min_x - fits.mean[:, x_index, 0]
        levels = fits.mean[:, -1, 0] + fits.slopes[:, x_index] * distances
        is_opposite = self._get_alert_signs(series_indices) * (threshold - levels) < 0
        return np.where(is_opposite, 2 * threshold - levels, levels)

    def _get_keys(self, times_ns: Ints) -> Ints:
        if isinstance(self._window, TumblingWindow):
            return self._window.get_panes(times_ns)
        return np.zeros(len(times_ns), np.int64)

    def _assign_nodes(self, rows: RowBatch) -> Ints:
        """Return the node of each row, or NO_HISTORY, and mark those nodes dirty."""
        pool, accepted = self.histories, np.flatnonzero(rows.series_indices != NO_SERIES_INDEX)
        series_indices = rows.series_indices[accepted]
        keys = self._get_keys(rows.event_times_ns[accepted])
        nodes = pool.endpoints.newest[series_indices]
        is_missing = (nodes == NULL_NODE) | (pool.links.key[nodes] != keys)
        if is_missing.any():
            # The pool reserves a node for each pair that it is given, so they must be distinct.
            pairs = series_indices[is_missing] + 1j * keys[is_missing]
            distinct, inverse = np.unique(pairs, return_inverse=True)
            distinct_columns = distinct.real.astype(np.int64), distinct.imag.astype(np.int64)
            nodes[is_missing] = pool.get_or_insert_nodes(*distinct_columns)[inverse]
        pool.links.is_dirty[nodes] = True
        row_nodes = np.full(len(rows.series_indices), NO_HISTORY)
        row_nodes[accepted] = nodes
        return row_nodes
