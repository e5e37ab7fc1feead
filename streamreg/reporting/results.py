"""The columnar regression results that every renderer and query reads."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.formula.absent_levels import AbsentLevels, LevelColumns
from streamreg.reporting.predictions import PredictionResult, Predictor
from streamreg.reporting.snapshot import Method
from streamreg.stats.inference import Estimates, FitStatistics, FitStatus, compute_fit_statistics
from streamreg.stats.moments import Moments
from streamreg.stats.robust import RobustEstimates
from streamreg.stats.sequential import SequentialEstimates
from streamreg.stats.time_series import TimeSeriesResults
from streamreg.windows.base import WindowAggregate

type CoefficientEstimates = Estimates | RobustEstimates | SequentialEstimates

_STATUS_NAMES = np.array([status.name.lower() for status in FitStatus], dtype=object)


@dataclass(frozen=True, eq=False)
class RegressionResults:
    """Least-squares results of many series. Every array has one row per series.

    Construct with `from_moments` or `from_window`. Statistics are computed on first access and
    cached, so construction is cheap enough to do under a lock, but the caller must not modify
    the input arrays afterwards.
    """

    moments: Moments
    has_intercept: bool
    window_type: str = "cumulative"
    window_aggregate: WindowAggregate | None = None
    """None for unordered rows."""
    max_event_times_ns: Ints | None = None
    """None if the rows have no event time."""
    dropped_row_counts: Ints | None = None
    """None if no row was dropped."""
    log_weight_sums: Floats | None = None
    """The sum of log(weight), a term of the log-likelihood. None if every weight is 1."""
    level_columns: LevelColumns | None = None
    """None if the formula has no factor."""
    _zero_tests: dict[Method, tuple[Floats, Floats]] = field(
        default_factory=dict, init=False, repr=False
    )

    @classmethod
    def from_moments(
        cls,
        moments: Moments,
        has_intercept: bool,
        *,
        max_event_times_ns: Ints | None = None,
        dropped_row_counts: Ints | None = None,
        log_weight_sums: Floats | None = None,
        level_columns: LevelColumns | None = None,
    ) -> Self:
        """Return the results of unordered, optionally weighted rows: classical inference only."""
        return cls(
            moments,
            has_intercept,
            max_event_times_ns=max_event_times_ns,
            dropped_row_counts=dropped_row_counts,
            log_weight_sums=log_weight_sums,
            level_columns=level_columns,
        )

    @classmethod
    def from_window(
        cls,
        aggregate: WindowAggregate,
        window_type: str,
        has_intercept: bool,
        *,
        max_event_times_ns: Ints | None = None,
        dropped_row_counts: Ints | None = None,
        level_columns: LevelColumns | None = None,
    ) -> Self:
        """Return the results of rows in time order, which include time-series inference."""
        return cls(
            aggregate.window_moments.rows.moments,
            has_intercept,
            window_type,
            aggregate,
            max_event_times_ns,
            dropped_row_counts,
            level_columns=level_columns,
        )

    @property
    def series_count(self) -> int:
        return len(self.moments.nobs)

    @property
    def is_ordered(self) -> bool:
        return self.window_aggregate is not None

    @cached_property
    def absent_levels(self) -> AbsentLevels | None:
        """The levels that each fit lacks, or None if the formula has no factor."""
        return self.level_columns.find_absent(self.moments) if self.level_columns else None

    @cached_property
    def classical(self) -> FitStatistics:
        """Coefficients and goodness of fit. Under a half-life, errors are sandwich estimates."""
        if self.is_ordered:
            return self.time_series.classical
        moments, omitted_counts = self._omit_absent_terms()
        return compute_fit_statistics(moments, self.has_intercept, omitted_counts)

    @cached_property
    def time_series(self) -> TimeSeriesResults:
        """Autocorrelation statistics and robust errors. Requires `is_ordered`."""
        aggregate = self.window_aggregate
        if aggregate is None:
            raise ValueError("time_series requires results from a window, but is_ordered=False")
        windows, (moments, omitted_counts) = aggregate.window_moments, self._omit_absent_terms()
        windows = windows._replace(rows=windows.rows._replace(moments=moments))
        return TimeSeriesResults(
            windows, self.has_intercept, aggregate.weight_scale, omitted_counts
        )

    @property
    def status_names(self) -> list[str]:
        """The status of each fit, as it appears in a snapshot."""
        names: list[str] = _STATUS_NAMES[self.classical.status].tolist()
        return names

    @property
    def methods(self) -> tuple[Method, ...]:
        """The available inference methods. The last is the most conservative, and the default."""
        if not self.is_ordered:
            return ("classical",)
        if self.window_type == "cumulative":
            return "classical", "robust", "sequential"
        return "classical", "robust"

    def get_estimates(self, method: Method) -> CoefficientEstimates:
        """Return the coefficient estimates under `method`, which must be one of `methods`."""
        if method not in self.methods:
            raise ValueError(f"method={method!r} is not available, expected one of {self.methods}")
        if method == "classical":
            return self.classical.coefficients
        robust = self.time_series.robust
        return robust if method == "robust" else SequentialEstimates(robust, self.moments.nobs)

    def test_against_zero(self, method: Method) -> tuple[Floats, Floats]:
        """Return every coefficient's t statistic and two-sided p-value, which are cached."""
        if method not in self._zero_tests:
            estimates = self.get_estimates(method)
            self._zero_tests[method] = (
                estimates.adjust_t_test(*self.test_against_zero("robust"))
                if isinstance(estimates, SequentialEstimates)
                else estimates.compute_t_test(0.0, "two-sided")
            )
        return self._zero_tests[method]

    def with_moments(self, moments: Moments) -> RegressionResults:
        """Return the classical results of the same formula for other rows."""
        return RegressionResults(moments, self.has_intercept, level_columns=self.level_columns)

    def select_series(self, row_indices: Ints) -> RegressionResults:
        """Return the results of the series at `row_indices`. Copies state and computes nothing."""
        aggregate = self.window_aggregate
        if aggregate is not None:
            scale = aggregate.weight_scale
            aggregate = aggregate.select_windows(row_indices)._replace(
                weight_scale=scale[row_indices] if isinstance(scale, np.ndarray) else scale
            )
        return RegressionResults(
            tables.take_rows(self.moments, row_indices),
            self.has_intercept,
            self.window_type,
            aggregate,
            tables.take_rows(self.max_event_times_ns, row_indices),
            tables.take_rows(self.dropped_row_counts, row_indices),
            tables.take_rows(self.log_weight_sums, row_indices),
            self.level_columns,
        )

    def predict(
        self, points: Floats, confidence_level: float, weight: float = 1.0
    ) -> PredictionResult[Floats, Mask]:
        """Return estimates and intervals at `points`, as returned by `evaluate_predictors`.

        `weight` is the precision weight of a new observation. Requires `series_count == 1`.
        """
        return self.predictor.predict(self._mask_unseen_points(points), confidence_level, weight)

    def compute_estimates(self, points: Floats) -> Floats:
        """Return only the estimates of `predict`."""
        return self.predictor.compute_estimates(self._mask_unseen_points(points))

    @cached_property
    def predictor(self) -> Predictor:
        """The fitted line. Requires `series_count == 1`."""
        if self.series_count != 1:
            raise ValueError(
                f"prediction requires one series, got series_count={self.series_count}"
            )
        time_series = self.time_series if self.is_ordered else None
        return Predictor(self.moments, self.has_intercept, self.classical, time_series)

    def _mask_unseen_points(self, points: Floats) -> Floats:
        """A level that has decayed away has no errors, but may not be aliased yet."""
        if self.level_columns is None or self.window_type != "half_life":
            return points
        is_unseen = self.level_columns.find_unseen_rows(self.moments, points)
        return np.where(is_unseen[:, None], np.nan, points)

    def _omit_absent_terms(self) -> tuple[Moments, Ints | None]:
        """Return the moments to solve, and the number of terms that each fit omits."""
        if self.level_columns is None or (absent := self.absent_levels) is None:
            return self.moments, None
        return absent.omit_terms(self.moments), absent.is_omitted.sum(axis=1)
