"""A model's own fit as rules read it, and the signal of one of its coefficients."""

from typing import NamedTuple

import numpy as np

from streamreg.alerts.state_machine import Signal
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.stats.crossing import Forecasts
from streamreg.stats.inference import compute_upper_t_quantile
from streamreg.stats.least_squares import Solution, solve_least_squares
from streamreg.stats.moments import Moments

# A fit of fewer rows has a high variance, so its breach must also be statistically significant.
_MIN_STABLE_ROW_COUNT = 30
_SIGNIFICANCE_LEVEL = 0.0005


class EvaluatedFits(NamedTuple):
    """The fits just after the rows that an evaluation trigger selected."""

    series_indices: Ints
    event_times_ns: Ints
    moments: Moments
    solution: Solution
    forecasts: Forecasts | None  # for a crossing rule

    @classmethod
    def from_moments(
        cls,
        series_indices: Ints,
        event_times_ns: Ints,
        moments: Moments,
        has_intercept: bool,
        forecasts: Forecasts | None,
    ) -> EvaluatedFits:
        """Solve the least-squares problem of each row of `moments`."""
        return cls(
            series_indices,
            event_times_ns,
            moments,
            solve_least_squares(moments, has_intercept),
            forecasts,
        )


def compute_coefficient_signal(
    fits: EvaluatedFits,
    coefficient_index: int,
    estimates: Floats,
    sign: int,
    limit: float,
    clear_level: float,
) -> Signal:
    """Return the signal of a coefficient's `estimates` against `limit`.

    It recovers at `clear_level`. `sign` is 1 for an upper limit and -1 for a lower one. An
    inconclusive fit gives no sample.
    """

    def is_positive(excess: Floats) -> Mask:
        return _is_significant(fits, coefficient_index, excess)

    def is_non_negative(excess: Floats) -> Mask:
        return is_positive(np.where(excess == 0, np.inf, excess))

    excess = sign * (estimates - limit)
    is_breached = is_positive(excess)
    is_recovered = is_non_negative(sign * (clear_level - estimates))
    is_conclusive = is_breached | is_non_negative(-excess)
    times_ns = fits.event_times_ns[is_conclusive]
    return Signal(
        fits.series_indices[is_conclusive],
        times_ns,
        times_ns,
        estimates[is_conclusive],
        is_breached[is_conclusive],
        is_recovered[is_conclusive],
        source_indices=np.flatnonzero(is_conclusive),
    )


def _is_significant(fits: EvaluatedFits, coefficient_index: int, excess: Floats) -> Mask:
    """Return whether a coefficient's `excess` over some value is positive by a one-sided t test.

    For a fit of at least _MIN_STABLE_ROW_COUNT rows, any positive `excess` is significant.
    """
    # With decayed weights, the effective row count is at most twice the total weight.
    row_counts = np.minimum(fits.moments.nobs, np.floor(2 * fits.moments.weight[:, 0]))
    is_significant: Mask = excess > 0
    tested = np.flatnonzero(is_significant & (row_counts < _MIN_STABLE_ROW_COUNT))
    df = row_counts[tested] - fits.moments.variable_count
    solution = fits.solution
    with np.errstate(all="ignore"):
        variance = solution.unit_variance[tested, coefficient_index] * solution.sse[tested] / df
        margin = compute_upper_t_quantile(_SIGNIFICANCE_LEVEL, np.minimum(df, 100)) * np.sqrt(
            variance
        )
    is_significant[tested] = excess[tested] > margin
    return is_significant
