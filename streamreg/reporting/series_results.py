"""Renders the results of one series as scalar attributes, under statsmodels' names."""

import math
from functools import cached_property
from typing import Any

from streamreg.core.arrays import Floats
from streamreg.core.durations import parse_duration
from streamreg.core.errors import UsageError
from streamreg.formula.formula import Formula
from streamreg.reporting.coefficient_mapping import CoefficientMapping
from streamreg.reporting.decisions import DEFAULT_MIN_SPAN, Hypothesis, decide_test
from streamreg.reporting.result_types import TTest
from streamreg.reporting.results import CoefficientEstimates, RegressionResults
from streamreg.reporting.snapshot import Method
from streamreg.stats.inference import Alternative

ALTERNATIVES = ("two-sided", "greater", "less")


class _FitStatistic[T]:
    """An attribute that reads a field of `FitStatistics`."""

    def __init__(self, field: str) -> None:
        self._field = field

    def __get__(self, fit: SeriesResults, owner: type | None = None) -> T:
        value: T = self if fit is None else getattr(fit._results.classical, self._field).item()
        return value


class SeriesResults:
    """The immutable results of one series. An undefined statistic is NaN; `status` says why.

    As in statsmodels, each statistic is computed when it is first read.
    """

    _formula: Formula
    _results: RegressionResults

    nobs = _FitStatistic[int]("nobs")
    df_model = _FitStatistic[int]("df_model")
    df_resid = _FitStatistic[float]("df_resid")
    # statsmodels' `ssr` is the residual sum of squares, which textbooks call SSE.
    sse = ssr = _FitStatistic[float]("sse")
    ss_regression = ess = _FitStatistic[float]("ss_regression")
    ss_total = _FitStatistic[float]("ss_total")
    mse_resid = scale = _FitStatistic[float]("mse")
    sigma = _FitStatistic[float]("sigma")
    r = _FitStatistic[float]("r")
    rsquared = _FitStatistic[float]("r_squared")
    rsquared_adj = _FitStatistic[float]("adj_r_squared")
    fvalue = _FitStatistic[float]("f_statistic")

    def __init__(self, formula: Formula, results: RegressionResults) -> None:
        if results.series_count != 1:
            raise ValueError(f"expected one series, got series_count={results.series_count}")
        vars(self).update(_formula=formula, _results=results)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"results are frozen, so {name!r} cannot be set")

    @property
    def formula(self) -> str:
        return self._formula.text

    @property
    def status(self) -> str:
        return self._results.status_names[0]

    @property
    def left_out(self) -> int:
        row_counts = self._results.dropped_row_counts
        return 0 if row_counts is None else int(row_counts[0])

    @cached_property
    def params(self) -> CoefficientMapping[float]:
        return self._map_coefficients(self._results.classical.coefficients.value)

    @cached_property
    def bse(self) -> CoefficientMapping[float]:
        return self._map_coefficients(self._results.classical.coefficients.std_error)

    @cached_property
    def tvalues(self) -> CoefficientMapping[float]:
        return self._map_coefficients(self._results.test_against_zero("classical")[0])

    @cached_property
    def pvalues(self) -> CoefficientMapping[float]:
        return self._map_coefficients(self._results.test_against_zero("classical")[1])

    @property
    def mse_model(self) -> float:
        return self.ess / self.df_model if self.df_model else math.nan

    @property
    def f_pvalue(self) -> float:
        return self._results.classical.compute_f_p_value().item()

    @property
    def durbin_watson(self) -> float:
        return self._get_diagnostic("durbin_watson")

    @property
    def autocorrelation(self) -> float:
        return self._get_diagnostic("autocorrelation")

    @property
    def effective_nobs(self) -> float:
        return self._get_diagnostic("effective_nobs")

    @cached_property
    def llf(self) -> float:
        results, n = self._results, self.nobs
        # Exponentially decayed weights define no likelihood.
        if not self.sse > 0 or (results.is_ordered and results.time_series.is_decayed):
            return math.nan
        deviance = n * (math.log(2 * math.pi * self.sse / n) + 1)
        log_weight_sum = 0.0 if results.log_weight_sums is None else results.log_weight_sums.item()
        return (log_weight_sum - deviance) / 2

    @property
    def aic(self) -> float:
        return 2 * (self.df_model + self._formula.intercept) - 2 * self.llf

    @property
    def bic(self) -> float:
        return math.log(self.nobs or 1) * (self.df_model + self._formula.intercept) - 2 * self.llf

    def conf_int(
        self, alpha: float = 0.05, method: Method = "classical"
    ) -> CoefficientMapping[tuple[float, float]]:
        """Return each coefficient's interval at the confidence level 1 - `alpha`.

        >>> [round(bound, 4) for bound in fit.conf_int(0.05)["x"]]
        [-0.3001, 1.5001]
        """
        require_probability("alpha", alpha)
        low, high = self._get_estimates(method).compute_interval(1 - alpha)
        return CoefficientMapping(
            self._formula, list(zip(low[0].tolist(), high[0].tolist(), strict=True))
        )

    def test(
        self,
        term: str,
        null_value: float = 0.0,
        alternative: Alternative = "two-sided",
        alpha: float = 0.05,
        method: Method = "classical",
        min_span: str = DEFAULT_MIN_SPAN,
    ) -> TTest:
        """Test a slope or the intercept. `alternative` is two-sided, greater or less.

        On all rows, a robust or sequential test of a time term waits until they span `min_span`.

        >>> result = fit.test("x", null_value=-0.5, alternative="greater")
        >>> round(result.statistic, 3), round(result.critical_value, 3), result.reject
        (3.889, 2.353, True)
        """
        require_probability("alpha", alpha)
        if alternative not in ALTERNATIVES:
            raise UsageError(f"alternative is {alternative!r}; expected two-sided, greater or less")
        if not math.isfinite(null_value):
            raise UsageError(f"null_value is {null_value}, but must be finite")
        coefficient_index = self._formula.get_coefficient_index(term)
        estimates = self._get_estimates(method).select_coefficient(coefficient_index)
        hypothesis = Hypothesis(term, null_value, alternative, alpha, method)
        decision = decide_test(self._results, self._formula, hypothesis, parse_duration(min_span))
        tail_probability = alpha / 2 if alternative == "two-sided" else alpha
        critical_value = estimates.compute_critical_value(tail_probability).item()
        return TTest(
            term=self._formula.coefficient_names[coefficient_index],
            null_value=null_value,
            alternative=alternative,
            alpha=alpha,
            statistic=decision.statistic.item(),
            df=estimates.df.item(),
            p_value=decision.p_value.item(),
            critical_value=-critical_value if alternative == "less" else critical_value,
            reject=decision.reject.item(),
            status=self.status,
            reason=decision.reason.item(),
        )

    def _map_coefficients(self, values: Floats) -> CoefficientMapping[float]:
        return CoefficientMapping(self._formula, values.tolist()[0])

    def _get_diagnostic(self, field: str) -> float:
        results = self._results
        if not results.is_ordered:
            return math.nan
        return float(getattr(results.time_series.diagnostics, field)[0])

    def _get_estimates(self, method: Method) -> CoefficientEstimates:
        if method not in self._results.methods:
            raise UsageError(
                f"method is {method!r}, but this fit has {', '.join(self._results.methods)}; "
                "robust needs ordered=True or a window, and sequential needs ordered=True alone"
            )
        return self._results.get_estimates(method)


def require_probability(name: str, value: float) -> None:
    """Raise UsageError unless `value`, the parameter called `name`, is in (0, 1)."""
    if not 0 < value < 1:
        raise UsageError(f"{name} is {value:g}, but must lie between 0 and 1")
