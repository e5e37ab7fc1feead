"""Classical inference for many fits at once. Undefined statistics are NaN."""

import math
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper, kernel
from streamreg.stats.least_squares import allocate_solver_scratch, solve_accumulator
from streamreg.stats.moment_arrays import MomentArrays
from streamreg.stats.moments import Moments

Alternative = Literal["two-sided", "greater", "less"]

_FLOAT_STATISTIC_COUNT = 9  # the fields of `FitStatistics` from `sse` on
_NO_OMITTED_COUNTS = np.zeros(0, np.int64)


class FitStatus(IntEnum):
    """The reason that some statistics are undefined. If several apply, the lowest is reported."""

    INSUFFICIENT_DATA = 0
    RANK_DEFICIENT = 1
    CONSTANT_RESPONSE = 2
    PERFECT_FIT = 3
    OK = 4


class Estimates(NamedTuple):
    """Coefficients with their standard errors. Shapes are (series, coefficients)."""

    value: Floats
    std_error: Floats
    df: Floats  # or (series, 1), if all coefficients have the same

    def select_coefficient(self, index: int) -> Estimates:
        df = self.df if self.df.shape[1] == 1 else self.df[:, index, None]
        return Estimates(self.value[:, index, None], self.std_error[:, index, None], df)

    def compute_critical_value(self, tail_probability: float) -> Floats:
        return compute_upper_t_quantile(tail_probability, self.df)

    def compute_t_test(self, null_value: float, alternative: Alternative) -> tuple[Floats, Floats]:
        """Return the t statistic and the p-value."""
        statistic, lower_tail = np.empty(self.value.shape), np.empty(self.value.shape)
        _fill_t_statistics(
            np.ascontiguousarray(self.value),
            np.ascontiguousarray(self.std_error),
            float(null_value),
            statistic,
            lower_tail,
        )
        if alternative == "two-sided":
            p_value = special.stdtr(self.df, lower_tail)
            return statistic, p_value + p_value
        return statistic, special.stdtr(self.df, statistic if alternative == "less" else -statistic)

    def compute_margin(self, confidence_level: float) -> Floats:
        """Return the half-width of the two-sided confidence interval."""
        return self.compute_critical_value((1 - confidence_level) / 2) * self.std_error

    def compute_interval(self, confidence_level: float) -> tuple[Floats, Floats]:
        """Return the lower and upper bounds of the two-sided confidence interval."""
        margin = self.compute_margin(confidence_level)
        return self.value - margin, self.value + margin


class FitStatistics(NamedTuple):
    """Statistics by series. Without an intercept, sums of squares are uncentered."""

    status: Ints
    coefficients: Estimates
    nobs: Ints
    df_model: Ints
    df_resid: Ints
    sse: Floats
    ss_regression: Floats
    ss_total: Floats
    mse: Floats
    sigma: Floats
    r: Floats
    r_squared: Floats
    adj_r_squared: Floats
    f_statistic: Floats

    def compute_f_p_value(self) -> Floats:
        """Return the p-value of the F test, which takes longer than the rest of a narrow fit."""
        p_value: Floats = special.fdtrc(self.df_model, self.df_resid, self.f_statistic)
        return p_value


def compute_fit_statistics(
    moments: Moments, has_intercept: bool, omitted_counts: Ints | None = None
) -> FitStatistics:
    """Solve each accumulator's least squares problem, and return its classical statistics.

    `omitted_counts` is the number of all-zero predictors that need no rows of their own.
    """
    series_count, variable_count = len(moments.nobs), moments.variable_count
    shape = series_count, variable_count - 1 + has_intercept
    value, std_error, df = np.empty(shape), np.empty(shape), np.empty((series_count, 1))
    # Each array argument adds to the cost of a kernel call, so the statistics share two.
    integers = np.empty((3, series_count), np.int64)
    floats = np.empty((_FLOAT_STATISTIC_COUNT, series_count))
    _fill_statistics(
        moments[:],
        has_intercept,
        _NO_OMITTED_COUNTS if omitted_counts is None else omitted_counts,
        value,
        std_error,
        df,
        integers,
        floats,
        allocate_solver_scratch(variable_count),
    )
    coefficients = Estimates(value, std_error, df)
    rows = [floats[row] for row in range(_FLOAT_STATISTIC_COUNT)]  # faster than iteration
    return FitStatistics(integers[0], coefficients, moments.nobs, integers[1], integers[2], *rows)


def compute_upper_t_quantile(tail_probability: float, df: Floats) -> Floats:
    """Return the value that Student's t exceeds with probability `tail_probability`."""
    if df.size == 1:
        return np.asarray(-special.stdtrit(df, tail_probability))
    # The quantile is expensive, and many series have the same degrees of freedom.
    distinct_df, inverse_indices = np.unique(df, return_inverse=True)
    quantiles: Floats = -special.stdtrit(distinct_df, tail_probability)
    return quantiles[inverse_indices]


@kernel
def _fill_t_statistics(
    value: Floats, std_error: Floats, null_value: float, statistic: Floats, lower_tail: Floats
) -> None:
    """Fill `statistic`, and `lower_tail` with its negated magnitude."""
    for i in range(value.size):
        statistic.flat[i] = _divide_or_nan(value.flat[i] - null_value, std_error.flat[i])
        lower_tail.flat[i] = -abs(statistic.flat[i])


@kernel
def _fill_statistics(
    moment_arrays: MomentArrays,
    has_intercept: bool,
    omitted_counts: Ints,
    value: Floats,
    std_error: Floats,
    df: Floats,
    integers: Ints,
    floats: Floats,
    scratch: Floats,
) -> None:
    """The rows of `integers` and of `floats` are the fields of `FitStatistics`, in its order."""
    moments = Moments(*moment_arrays)
    for index in range(len(value)):
        sse, ss_regression = solve_accumulator(
            moments, index, has_intercept, value[index], std_error[index], scratch
        )
        has_negative_slope = value.shape[1] == 1 + has_intercept and value[index, -1] < 0
        nobs = moments.nobs[index]
        coefficient_count = value.shape[1] - (omitted_counts[index] if len(omitted_counts) else 0)
        # With fewer rows than coefficients, the choice of aliased predictors is arbitrary.
        nan_if_underdetermined = 1.0 if nobs >= coefficient_count else np.nan
        rank = 0
        for j in range(value.shape[1]):
            rank += math.isfinite(value[index, j])
            value[index, j] = value[index, j] * nan_if_underdetermined + 0.0  # -0.0 + 0.0 is 0.0
        df_model, df_resid = max(rank - has_intercept, 0), nobs - rank
        df[index, 0] = df_resid

        sse = (sse if df_resid > 0 else 0.0) * nan_if_underdetermined
        ss_regression *= nan_if_underdetermined
        ss_total, mse = ss_regression + sse, _divide_or_nan(sse, float(df_resid))
        sigma = math.sqrt(mse)
        for j in range(value.shape[1]):  # It holds the unit variances so far.
            std_error[index, j] = sigma * math.sqrt(std_error[index, j])

        r_squared = _divide_or_nan(ss_regression, ss_total)
        r = -math.sqrt(r_squared) if has_negative_slope else math.sqrt(r_squared)
        total_variance = _divide_or_nan(ss_total, float(nobs - has_intercept))
        adj_r_squared = 1 - _divide_or_nan(mse, total_variance)
        f_statistic = _divide_or_nan(_divide_or_nan(ss_regression, float(df_model)), mse)
        for row, statistic in enumerate(
            (sse, ss_regression, ss_total, mse, sigma, r, r_squared, adj_r_squared, f_statistic)
        ):
            floats[row, index] = statistic

        if nobs <= coefficient_count:
            status = FitStatus.INSUFFICIENT_DATA
        # An omitted predictor must not hide a constant response.
        elif rank < (coefficient_count if sse == 0 else value.shape[1]):
            status = FitStatus.RANK_DEFICIENT
        elif ss_total == 0:
            status = FitStatus.CONSTANT_RESPONSE
        else:
            status = FitStatus.PERFECT_FIT if sse == 0 else FitStatus.OK
        integers[0, index], integers[1, index] = status.value, df_model
        integers[2, index] = df_resid


@helper
def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator > 0 else np.nan
