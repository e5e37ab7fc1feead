"""Tests and intervals that allow for autocorrelation and unequal variance, for a single look."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.stats.inference import Alternative
from streamreg.stats.moments import Moments
from streamreg.stats.noise_spectrum import IS_PERSISTENT
from streamreg.stats.robust_variance import estimate_error_distributions
from streamreg.stats.segments import Segments
from streamreg.stats.t_mixture import TMixture


class RobustEstimates(NamedTuple):
    """Least squares estimates, whose error is a t mixture with a component for each noise model.

    Shapes are (series, contrasts). `std_error` and `df` are posterior means, which summarise the
    mixture but do not determine p-values and intervals.
    """

    value: Floats
    std_error: Floats
    errors: TMixture

    @property
    def df(self) -> Floats:
        return _compute_posterior_mean(self.errors.probability, self.errors.df)

    @property
    def persistence(self) -> Floats:
        """The posterior probability that the noise's memory is comparable to the window's span."""
        probability = np.vecdot(self.errors.probability, IS_PERSISTENT)
        return np.where(np.isnan(self.std_error), np.nan, probability[:, None])

    def select_coefficient(self, index: int) -> RobustEstimates:
        probability, scale, df = self.errors
        return RobustEstimates(
            self.value[:, index, None],
            self.std_error[:, index, None],
            TMixture(probability, scale[:, index, None].copy(), df[:, index, None].copy()),
        )

    def compute_critical_value(self, tail_probability: Floats | float) -> Floats:
        """Return the t statistic at which the one-sided p-value is `tail_probability`."""
        return self._divide_by_std_error(self.errors.compute_upper_quantile(tail_probability))

    def compute_t_test(self, null_value: float, alternative: Alternative) -> tuple[Floats, Floats]:
        """Return the t statistic and the p-value."""
        difference = np.subtract(self.value, null_value, order="C")
        statistic = self._divide_by_std_error(difference)
        if alternative == "two-sided":
            return statistic, 2 * self.errors.compute_upper_tail(np.abs(difference))
        sign = -1.0 if alternative == "less" else 1.0
        return statistic, self.errors.compute_upper_tail(sign * difference)

    def compute_margin(self, confidence_level: float) -> Floats:
        """Return the half-width of the two-sided confidence interval."""
        return self.errors.compute_upper_quantile((1 - confidence_level) / 2)

    def compute_interval(self, confidence_level: float) -> tuple[Floats, Floats]:
        """Return the lower and upper bounds of the two-sided confidence interval."""
        margin = self.compute_margin(confidence_level)
        return self.value - margin, self.value + margin

    def _divide_by_std_error(self, values: Floats) -> Floats:
        return values / np.where(self.std_error > 0, self.std_error, np.nan)


def estimate_robust(
    moments: Moments,
    segments: Segments,
    has_intercept: bool,
    values: Floats,
    contrasts: Floats,
) -> RobustEstimates:
    """Return robust estimates of `contrasts`, which are NaN given too few rows or segments.

    `values` holds their least squares estimates, of shape (series, contrasts). `contrasts` has
    shape (contrasts, variables, 2): a multiplier for the intercept, and then one for each slope.
    """
    values, contrasts = np.ascontiguousarray(values), np.ascontiguousarray(contrasts)
    errors = estimate_error_distributions(moments, segments, has_intercept, values, contrasts)
    return RobustEstimates(
        values, _compute_posterior_mean(errors.probability, errors.scale), errors
    )


def _compute_posterior_mean(probability: Floats, values: Floats) -> Floats:
    means: Floats = np.einsum("sm,scm->sc", probability, values)
    return means
