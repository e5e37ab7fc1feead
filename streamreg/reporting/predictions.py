"""Point estimates, confidence intervals and prediction intervals of one fit at new points."""

from dataclasses import dataclass

import numpy as np

from streamreg.core.arrays import Floats, Mask
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.formula import Formula
from streamreg.stats.estimability import find_estimable_points
from streamreg.stats.inference import Estimates, FitStatistics, compute_upper_t_quantile
from streamreg.stats.moments import Moments
from streamreg.stats.prediction import (
    compute_fitted_and_residuals,
    compute_unit_variances,
    factorise_fits,
)
from streamreg.stats.robust import RobustEstimates
from streamreg.stats.time_series import TimeSeriesResults


@dataclass(frozen=True)
class Bounds[Value]:
    """The standard error of the estimated mean, its interval, and that of a new observation."""

    std_error: Value
    conf_low: Value
    conf_high: Value
    pred_low: Value
    pred_high: Value


@dataclass(frozen=True)
class PredictionResult[Value, Flag](Bounds[Value]):
    """Estimates with classical bounds: arrays, or scalars for one point. NaN if undefined."""

    estimate: Value
    extrapolating: Flag
    """Whether a predictor is outside the range of the fitted rows."""
    robust: Bounds[Value] | None
    """Bounds that allow for autocorrelation. None for unordered rows."""

    def select_point(
        self: PredictionResult[Floats, Mask], point_index: int
    ) -> PredictionResult[float, bool]:
        """Return the prediction at `point_index` as Python scalars."""
        return PredictionResult(
            **vars(_select_bounds(self, point_index)),
            estimate=self.estimate.item(point_index),
            extrapolating=self.extrapolating.item(point_index),
            robust=None if self.robust is None else _select_bounds(self.robust, point_index),
        )


def _select_bounds(bounds: Bounds[Floats], point_index: int) -> Bounds[float]:
    return Bounds(
        bounds.std_error.item(point_index),
        bounds.conf_low.item(point_index),
        bounds.conf_high.item(point_index),
        bounds.pred_low.item(point_index),
        bounds.pred_high.item(point_index),
    )


def evaluate_predictors(formula: Formula, inputs: ExpressionInputs) -> Floats:
    """Evaluate the formula's variables on `inputs`, which may omit the response.

    Returns double-double points of shape (variable_count, point_count, 2).
    """
    missing_fields = dict.fromkeys(formula.fields, np.full(inputs.row_count, np.nan))
    points = formula.evaluate(inputs._replace(fields={**missing_fields, **inputs.fields}))
    if inputs.event_times_ns is not None:
        points[:, inputs.event_times_ns == NO_TIME] = np.nan
    return points


class Predictor:
    """Evaluates the fit of one series at the `points` that `evaluate_predictors` returns."""

    def __init__(
        self,
        moments: Moments,
        has_intercept: bool,
        fits: FitStatistics,
        time_series: TimeSeriesResults | None,
    ) -> None:
        self._moments, self._fits, self._time_series = moments, fits, time_series
        self._has_intercept = has_intercept
        self._solution = factorise_fits(moments, has_intercept)
        rank = fits.df_model + has_intercept
        self._noise_df = (
            time_series.diagnostics.effective_nobs - rank if time_series else fits.df_resid
        )

    def compute_estimates(self, points: Floats) -> Floats:
        """Return the fitted value at each point, or NaN where it is not estimable."""
        series_indices = np.zeros(points.shape[1], np.int64)
        estimates = compute_fitted_and_residuals(self._solution.predictors, series_indices, points)[
            0
        ]
        is_estimable = find_estimable_points(
            self._moments, self._has_intercept, self._solution.factors[0], points
        )
        estimates[np.isnan(self._fits.sse) | ~is_estimable] = np.nan
        return estimates

    def predict(
        self, points: Floats, confidence_level: float, weight: float
    ) -> PredictionResult[Floats, Mask]:
        """Return estimates and intervals. `weight` is the precision weight of a new observation."""
        estimates, fits = self.compute_estimates(points), self._fits
        nan_if_undefined = np.where(np.isnan(estimates), np.nan, 1)
        tail_probability = (1 - confidence_level) / 2

        def compute_bounds(errors: Estimates | RobustEstimates) -> Bounds[Floats]:
            std_error, df = errors.std_error[0] * nan_if_undefined, errors.df[0]
            mean_margin = errors.compute_margin(confidence_level)[0] * nan_if_undefined
            # The mean's df counts segments, and the noise variance can be far more precise.
            noise_quantile = compute_upper_t_quantile(tail_probability, np.fmax(df, self._noise_df))
            observation_margin = np.hypot(mean_margin, noise_quantile * np.sqrt(fits.mse / weight))
            return Bounds(
                std_error=std_error,
                conf_low=estimates - mean_margin,
                conf_high=estimates + mean_margin,
                pred_low=estimates - observation_margin,
                pred_high=estimates + observation_margin,
            )

        if self._time_series is None:
            series_indices = np.zeros(len(estimates), np.int64)
            variances = compute_unit_variances(self._solution, series_indices, points)
            std_errors = fits.sigma * np.sqrt(variances[None])
            classical = compute_bounds(Estimates(estimates[None], std_errors, fits.coefficients.df))
            robust = None
        else:
            contrasts = np.roll(points, 1, axis=0).transpose(1, 0, 2).copy()
            contrasts[:, 0] = 1, 0  # The intercept replaces the response.
            # Under a half-life, the classical errors are sandwich estimates.
            errors = self._time_series.estimate_contrasts(estimates[None], contrasts)
            classical, robust = compute_bounds(errors[0]), compute_bounds(errors[1])
        return PredictionResult(
            **vars(classical),
            estimate=estimates,
            extrapolating=self._is_out_of_range(points).any(axis=0),
            robust=robust,
        )

    def describe_extrapolation(self, formula: Formula, points: Floats) -> str | None:
        """Return a warning about the first term outside the range of the fitted rows, if any."""
        out_of_range = np.argwhere(self._is_out_of_range(points))
        if not len(out_of_range):
            return None
        term_index, point_index = out_of_range[0]
        minimum, maximum = self._moments.min_max[0, term_index]
        value = points[term_index, point_index, 0]
        return (
            f"extrapolating: {formula.terms[term_index]} = {value:.12g} is outside "
            f"the range seen, {minimum:.12g} to {maximum:.12g}"
        )

    def _is_out_of_range(self, points: Floats) -> Mask:
        min_max, values = self._moments.min_max[0, :-1], points[:-1, :, 0]
        is_out_of_range: Mask = (values < min_max[:, :1]) | (values > min_max[:, 1:])
        return is_out_of_range & (self._moments.nobs > 0)
