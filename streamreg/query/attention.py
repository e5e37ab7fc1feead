"""Finds the series that are due, that differ from their peers, or that have stopped reporting."""

import math
import time
from typing import Literal, NamedTuple

import numpy as np

from streamreg.config.root import Config
from streamreg.core.arrays import Floats, Ints
from streamreg.core.durations import SECOND_NS
from streamreg.core.timestamps import NO_TIME
from streamreg.query.directory import SeriesDirectory
from streamreg.query.fleet_statistics import FleetSpread, find_uncertain
from streamreg.query.replica import StateReplica
from streamreg.query.sort_keys import FitColumn, ForecastColumn, KeyCache, SortKeys
from streamreg.stats.crossing import CrossingState

AttentionKind = Literal["due", "deviating", "quiet"]

# A series is quiet after at least this many of its usual intervals, and this long.
_MIN_INTERVAL_COUNT, _MIN_QUIET_NS = 10, 60 * SECOND_NS
# A large fleet takes more intervals, so that rows at random times leave such a gap this rarely.
_FLEET_GAP_PROBABILITY = 0.003
# Input is live if its newest row is this recent. Otherwise a quantile stands for its time, since
# the wall clock cannot expose a series whose clock is ahead.
_MAX_LIVE_AGE_NS, _HISTORY_TIME_QUANTILE = 300 * SECOND_NS, 0.95
# The whole lag may be in one partition of this many, which is then so much further behind.
_LAG_SKEW_FACTOR = 32


class Deviations(NamedTuple):
    """Series that differ from their peers, furthest first, each by its most deviant coefficient."""

    series_indices: Ints
    coefficient_indices: Ints
    estimates: Floats
    medians: Floats
    deviations: Floats


class Silences(NamedTuple):
    """Quiet series, the most recently heard first, and the state of the model's input."""

    series_indices: Ints
    event_times_ns: Ints
    intervals_ns: Floats
    stream_time_ns: int
    is_stopped: bool


class AttentionFinder:
    """Thread-safe. It locks the replica only to copy, so a result may name a deleted series."""

    def __init__(self, config: Config, replica: StateReplica, sort_keys: SortKeys) -> None:
        self._config, self._replica, self._sort_keys = config, replica, sort_keys
        self._update_times_ns = dict.fromkeys(config.models, time.time_ns())
        replica.update_listeners.append(self._record_update)

    def find_series(self, model: str, kind: AttentionKind) -> Ints:
        if kind == "due":
            return np.concatenate(self.find_due(model))
        find = self.find_deviating if kind == "deviating" else self.find_quiet
        return find(model).series_indices

    def find_due(self, model: str) -> tuple[Ints, Ints]:
        """Return the series that have certainly reached the threshold, and those approaching it."""
        if not self._config.models[model].threshold:
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        cache = self._sort_keys.models[model].forecasts
        with self._sort_keys.lock:
            series_indices = self._refresh_fleet(model, cache)
            due_indices = series_indices[
                cache.values[series_indices, ForecastColumn.IS_CERTAIN] > 0
            ]
            is_reached = cache.values[due_indices, ForecastColumn.STATE] == CrossingState.REACHED
        return due_indices[is_reached], due_indices[~is_reached]

    def find_deviating(self, model: str) -> Deviations:
        """Return the outliers of the fleet whose robust intervals also exclude its median."""
        formula, keys = self._config.models[model].formula, self._sort_keys.models[model]
        # Beside a slope, the intercept is an extrapolation that varies with it.
        first_index = int(formula.intercept and bool(formula.terms))
        parts = []
        with self._sort_keys.lock:
            fleet_indices = self._refresh_fleet(model, keys.fits)
            df = keys.fits.values[fleet_indices, FitColumn.DF]
            for index in range(first_index, len(formula.coefficient_names)):
                estimates, std_errors = keys.get_estimates(fleet_indices, index)
                spread = FleetSpread.from_estimates(estimates)
                is_outlier = spread.find_outliers(estimates)
                is_outlier &= ~find_uncertain(estimates - spread.median, std_errors, df)
                series_indices, estimates = fleet_indices[is_outlier], estimates[is_outlier]
                margins = keys.robust_margins
                self._sort_keys.refresh_cache(model, margins, series_indices, may_defer=True)
                is_certain = (
                    np.abs(estimates - spread.median) > margins.values[series_indices, index]
                )
                series_indices, estimates = series_indices[is_certain], estimates[is_certain]
                parts.append(
                    Deviations(
                        series_indices,
                        np.full(len(estimates), index),
                        estimates,
                        np.full(len(estimates), spread.median),
                        spread.compute_deviations(estimates),
                    )
                )
        merged = Deviations._make(map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(-np.abs(merged.deviations), kind="stable")
        _, first_positions = np.unique(merged.series_indices[order], return_index=True)
        return Deviations._make(column[order[np.sort(first_positions)]] for column in merged)

    def find_quiet(self, model: str) -> Silences:
        """Return the series whose newest row is far behind those of their peers, in event time."""
        cache, now_ns = self._sort_keys.models[model].event_times, time.time_ns()
        with self._sort_keys.lock, self._replica.scan() as state:
            self._sort_keys.refresh_cache(model, cache, may_defer=False)
            series_indices = np.flatnonzero(state.readers[model].has_observations)
            series_indices = series_indices[cache.values[series_indices] != NO_TIME]
            times_ns = cache.values[series_indices]
            intervals_ns = state.estimate_row_intervals(model, series_indices)
            counters, lag = self._replica.counters, self._replica.total_lag
        if not len(series_indices):
            return Silences(series_indices, times_ns, intervals_ns, NO_TIME, False)
        stream_time_ns = min(int(times_ns.max()), now_ns)
        if stream_time_ns < now_ns - _MAX_LIVE_AGE_NS:
            stream_time_ns = int(np.quantile(times_ns, _HISTORY_TIME_QUANTILE, method="higher"))
        if not (has_interval := intervals_ns > 0).any():
            no_rows = np.zeros(0, np.int64)
            return Silences(no_rows, no_rows, np.zeros(0), stream_time_ns, False)

        # A series with one row is expected to report as often as its peers.
        typical_interval_ns = float(np.median(intervals_ns[has_interval]))
        intervals_ns = np.where(has_interval, intervals_ns, typical_interval_ns)
        unread_row_count = lag * counters.rows[model] / max(counters.messages, 1)
        backlog_ns = unread_row_count / float((1 / intervals_ns).sum())
        allowance_ns = self._config.input.lateness + _LAG_SKEW_FACTOR * backlog_ns

        interval_count = max(math.log(len(times_ns) / _FLEET_GAP_PROBABILITY), _MIN_INTERVAL_COUNT)

        def compute_timeouts(intervals_ns: Floats | float) -> Floats:
            return np.maximum(interval_count * intervals_ns, _MIN_QUIET_NS) + allowance_ns

        is_quiet = float(stream_time_ns) - times_ns > compute_timeouts(intervals_ns)
        order = np.flatnonzero(is_quiet)[np.argsort(-times_ns[is_quiet], kind="stable")]
        # Old rows that are still arriving are a replay.
        is_idle = now_ns - self._update_times_ns[model] > _MIN_QUIET_NS + allowance_ns
        is_overdue = now_ns - stream_time_ns > compute_timeouts(typical_interval_ns)
        is_stopped = bool(is_idle and is_overdue)
        return Silences(
            series_indices[order], times_ns[order], intervals_ns[order], stream_time_ns, is_stopped
        )

    def _refresh_fleet(self, model: str, cache: KeyCache) -> Ints:
        """Return the series that have a fit, whose values are then in `cache`."""
        with self._replica.scan() as state:
            series_indices = np.flatnonzero(state.readers[model].has_observations)
        self._sort_keys.refresh_cache(model, cache, series_indices, may_defer=True)
        return series_indices

    def _record_update(self, state: SeriesDirectory, model: str, series_indices: Ints) -> None:
        if len(series_indices):
            self._update_times_ns[model] = time.time_ns()
