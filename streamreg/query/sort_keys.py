"""Lazy caches of the values by which series are sorted and filtered."""

import bisect
import functools
import math
import threading
import time
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.config.models import ModelConfig
from streamreg.config.root import Config
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.tables import ensure_capacity
from streamreg.formula.absent_levels import build_level_columns
from streamreg.query.committed_reader import CommittedReader
from streamreg.query.directory import SeriesDirectory
from streamreg.query.replica import StateReplica
from streamreg.query.window_cost import estimate_window_cost
from streamreg.reporting.results import RegressionResults
from streamreg.stats.crossing import MAX_SPAN_MULTIPLE, MIN_TRUSTED_ROW_COUNT, CrossingState
from streamreg.stats.inference import FitStatus

# A larger batch holds the replica's lock longer. A smaller one reacquires the GIL more often,
# about a hundred times for each batch.
_COMOMENTS_PER_BATCH = 2**16
_MATRIX_COUNT_WITH_SEGMENTS = 16
# Changed series are always computed again up to this count, and this cost of their windows.
_MAX_PROMPT_SERIES_COUNT, _MAX_PROMPT_WINDOW_COST = 8192, 2**21
# After a refresh that is this slow, more may be deferred for this multiple of its duration.
_SLOW_REFRESH_SECONDS, _REFRESH_BACKOFF_FACTOR = 0.1, 10
# One-sided. It is so small that noise alone rarely passes in any series of a large fleet.
_CERTAINTY_ALPHA = 1e-6


class FitColumn(IntEnum):
    """The columns of `ModelKeys.fits`. Each estimate is followed by its standard error."""

    STATUS = 0
    NOBS = 1
    R_SQUARED = 2
    DF = 3
    SIGMA = 4
    FIRST_ESTIMATE = 5


class ForecastColumn(IntEnum):
    """The columns of `ModelKeys.forecasts`, in the unit of the threshold's predictor."""

    STATE = 0
    DISTANCE = 1  # from the newest row to the crossing
    POSITION = 2  # of the crossing
    IS_CERTAIN = 3


# Reads one batch under the replica's lock, and returns the rest of the work, which needs no lock.
type _BatchReader = Callable[[CommittedReader, Ints], Callable[[], NDArray[Any]]]


class KeyCache:
    """Some values of one model's series, by series index. Callers hold `SortKeys.lock`."""

    def __init__(self, read_batch: _BatchReader, values: NDArray[Any], batch_size: int) -> None:
        self._read_batch, self.values, self._batch_size = read_batch, values, max(batch_size, 1)
        # The replica's lock guards these. A value is known once computed, and current until its
        # series changes.
        self._is_known: Mask = np.zeros(0, np.bool_)
        self._is_current: Mask = np.zeros(0, np.bool_)
        self.deferred_until_seconds = 0.0

    def invalidate_series(self, series_indices: Ints, is_deleted: bool) -> None:
        """`series_indices` are ascending."""
        series_indices = series_indices[: bisect.bisect_left(series_indices, len(self._is_current))]
        self._is_current[series_indices] = False
        if is_deleted:
            self._is_known[series_indices] = False

    def list_stale_batches(
        self, reader: CommittedReader, series_indices: Ints | None, max_count: float
    ) -> list[Ints]:
        """Return the stale series among `series_indices`, or else among all with a fit.

        If over `max_count` are stale, return only the unknown ones.
        """
        self.values, self._is_known, self._is_current = (
            ensure_capacity(each, len(reader.has_observations))
            for each in (self.values, self._is_known, self._is_current)
        )
        if series_indices is None:
            series_indices = np.flatnonzero(reader.has_observations)
        stale_indices = series_indices[~self._is_current[series_indices]]
        if len(stale_indices) > max_count:
            stale_indices = stale_indices[~self._is_known[stale_indices]]
        starts = range(0, len(stale_indices), self._batch_size)
        return [stale_indices[start : start + self._batch_size] for start in starts]

    def read_series(self, reader: CommittedReader, series_indices: Ints) -> Callable[[], None]:
        """Copy series under the replica's lock, and return a function that stores their values."""
        compute_values = self._read_batch(reader, series_indices)
        self._is_known[series_indices] = self._is_current[series_indices] = True

        def store_values() -> None:
            self.values[series_indices] = compute_values()

        return store_values


class ModelKeys(NamedTuple):
    """The caches of one model. One that no query uses stays empty."""

    fits: KeyCache  # by FitColumn
    statuses: KeyCache  # by FitColumn. It is `fits`, except under a half-life.
    robust_margins: KeyCache  # by coefficient; NaN if there are too few rows
    forecasts: KeyCache  # by ForecastColumn
    event_times: KeyCache  # of the newest row, in nanoseconds

    def get_estimates(self, series_indices: Ints, coefficient_index: int) -> tuple[Floats, Floats]:
        """Return one coefficient's estimates and classical standard errors."""
        values, column = self.fits.values, FitColumn.FIRST_ESTIMATE + 2 * coefficient_index
        return values[series_indices, column], values[series_indices, column + 1]


class SortKeys:
    """The caches of every model. Acquire `lock` before the replica's, and hold it to read them."""

    def __init__(self, config: Config, replica: StateReplica) -> None:
        self._replica, self.lock = replica, threading.RLock()
        self.models = {name: _create_model_keys(model) for name, model in config.models.items()}
        self.prompt_counts = {
            name: min(
                _MAX_PROMPT_WINDOW_COST // (estimate_window_cost(model) + 1) + 1,
                _MAX_PROMPT_SERIES_COUNT,
            )
            for name, model in config.models.items()
        }
        replica.update_listeners.append(functools.partial(self._invalidate_series, False))
        replica.deletion_listeners.append(functools.partial(self._invalidate_series, True))

    def refresh_cache(
        self,
        model: str,
        cache: KeyCache,
        series_indices: Ints | None = None,
        *,
        may_defer: bool,
        must_defer: bool = False,
    ) -> int:
        """Compute the stale values, locking the replica for a batch at a time. Return their number.

        With `may_defer`, a large fleet that keeps changing takes a bounded share of the CPU. Pass
        `must_defer` too while holding the replica's lock.
        """
        start_seconds = time.monotonic()
        is_deferred = may_defer and (must_defer or start_seconds < cache.deferred_until_seconds)
        max_count = self.prompt_counts[model] if is_deferred else math.inf
        with self._replica.scan() as state:
            batches = cache.list_stale_batches(state.readers[model], series_indices, max_count)
        series_count = sum(map(len, batches))
        while batches:
            with self._replica.scan() as state:
                reader, batch = state.readers[model], batches.pop()
                batch = batch[reader.has_observations[batch]]  # Some may have been deleted since.
                parts = [batch[part] for part in reader.split_batches(batch)]
                if len(parts) != 1:
                    batches += parts
                    continue
                store_values = cache.read_series(reader, batch)
            store_values()
        end_seconds = time.monotonic()
        is_slow = end_seconds - start_seconds > _SLOW_REFRESH_SECONDS
        if is_slow and series_count > self.prompt_counts[model]:
            backoff_seconds = _REFRESH_BACKOFF_FACTOR * (end_seconds - start_seconds)
            cache.deferred_until_seconds = end_seconds + backoff_seconds
        return series_count

    def _invalidate_series(
        self, is_deleted: bool, state: SeriesDirectory, model: str, series_indices: Ints
    ) -> None:
        for cache in set(self.models[model]):
            cache.invalidate_series(series_indices, is_deleted)


def _create_model_keys(model: ModelConfig) -> ModelKeys:
    formula, coefficient_count = model.formula, len(model.formula.coefficient_names)
    batch_size = _COMOMENTS_PER_BATCH // len(formula.variables) ** 2
    window_batch_size = batch_size // _MATRIX_COUNT_WITH_SEGMENTS
    fit_shape = 0, FitColumn.FIRST_ESTIMATE + 2 * coefficient_count
    level_columns = build_level_columns(formula)

    def read_moments(reader: CommittedReader, batch: Ints) -> Callable[[], Floats]:
        results = RegressionResults.from_moments(
            reader.get_moments(batch), formula.intercept, level_columns=level_columns
        )
        return functools.partial(_tabulate_fits, results)

    def read_windows(compute: Callable[[RegressionResults], Floats]) -> _BatchReader:
        return lambda reader, batch: functools.partial(compute, reader.get_results(batch))

    fits = statuses = KeyCache(read_moments, np.zeros(fit_shape), batch_size)
    if model.window.kind == "half_life":  # Only its status depends on more than the moments.
        statuses = KeyCache(read_windows(_tabulate_fits), np.zeros(fit_shape), window_batch_size)
    return ModelKeys(
        fits,
        statuses,
        KeyCache(
            read_windows(_compute_robust_margins),
            np.zeros((0, coefficient_count)),
            window_batch_size,
        ),
        KeyCache(_read_forecasts, np.zeros((0, len(ForecastColumn))), window_batch_size),
        KeyCache(
            lambda reader, batch: reader.get_max_event_times(batch).copy,
            np.zeros(0, np.int64),
            _COMOMENTS_PER_BATCH,
        ),
    )


def _tabulate_fits(results: RegressionResults) -> Floats:
    fits = results.classical
    pairs = np.stack([fits.coefficients.value, fits.coefficients.std_error], axis=2)
    columns = fits.status, fits.nobs, fits.r_squared, fits.df_resid, fits.sigma
    return np.column_stack([*columns, pairs.reshape(len(pairs), -1)])


def _compute_robust_margins(results: RegressionResults) -> Floats:
    """Return the half-width of each 99.9% interval. That of a fit with no residuals is 0."""
    fits = results.classical
    is_exact = np.isin(fits.status, (FitStatus.CONSTANT_RESPONSE, FitStatus.PERFECT_FIT))
    is_exact &= fits.nobs >= MIN_TRUSTED_ROW_COUNT
    margins = np.where(is_exact[:, None], 0.0, results.time_series.robust.compute_margin(0.999))
    if absent := results.absent_levels:  # Such a coefficient cannot be compared with its peers'.
        margins[absent.is_rebased[:, int(not results.has_intercept) :]] = np.nan
    return margins


def _read_forecasts(reader: CommittedReader, series_indices: Ints) -> Callable[[], Floats]:
    forecasts = reader.compute_forecasts(series_indices)

    def tabulate_forecasts() -> Floats:
        lines, states = forecasts.lines, forecasts.classify_states()
        distances = forecasts.estimate_distances(states)
        is_near = distances <= MAX_SPAN_MULTIPLE * lines.span
        is_certain = forecasts.classify_states(_CERTAINTY_ALPHA) != CrossingState.UNDETERMINED
        is_certain &= (states == CrossingState.REACHED) | is_near
        is_certain &= lines.row_count >= MIN_TRUSTED_ROW_COUNT
        return np.column_stack([states, distances, lines.x + distances, is_certain])

    return tabulate_forecasts
