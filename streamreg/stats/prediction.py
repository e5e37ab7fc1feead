"""Fitted values of many rows, with their residuals and variances."""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import kernel
from streamreg.stats.least_squares import compute_inverse_form
from streamreg.stats.linear_predictors import (
    LinearPredictors,
    allocate_linear_predictors,
    compute_residual,
    fit_predictor,
    predict_row,
    subtract_centroid,
)
from streamreg.stats.moments import Moments


class FactorisedFits(NamedTuple):
    """Linear predictors, with the factors from which their variances are computed."""

    predictors: LinearPredictors
    centroid_variance: (
        Floats  # (series,): variance of the fitted value at the centroid when MSE is 1
    )
    factors: Floats  # (series, variables, variables, 2), from `factorise_ldl`

    @property
    def sequential_sums_of_squares(self) -> Floats:
        """The type I sum of squares of each predictor, of shape (series, predictors)."""
        pivots = np.diagonal(self.factors[..., 0], axis1=1, axis2=2)[:, :-1]
        multipliers = self.factors[:, -1, :-1, 0]
        squares: Floats = multipliers * pivots * multipliers
        return squares


def factorise_fits(moments: Moments, has_intercept: bool) -> FactorisedFits:
    """Factorize and solve each accumulator."""
    series_count, variable_count = len(moments.nobs), moments.variable_count
    predictors, factors = (
        allocate_linear_predictors(series_count, variable_count),
        np.zeros((series_count, variable_count, variable_count, 2)),
    )
    _fill_factorised_fits(moments, has_intercept, predictors, factors)
    with np.errstate(divide="ignore"):
        return FactorisedFits(
            predictors,
            1 / moments.weight[:, 0] if has_intercept else np.zeros(series_count),
            factors,
        )


def compute_fitted_and_residuals(
    predictors: LinearPredictors, series_indices: Ints, values: Floats
) -> tuple[Floats, Floats]:
    """Return fitted values and residuals for `values` of shape (variables, rows, 2)."""
    estimates, residuals = np.empty((2, len(series_indices)))
    _fill_fitted_and_residuals(
        predictors, series_indices, np.ascontiguousarray(values), estimates, residuals
    )
    return estimates, residuals


def compute_unit_variances(fits: FactorisedFits, series_indices: Ints, values: Floats) -> Floats:
    """Return the variance of each fitted value when MSE is 1."""
    variances, point = np.empty(len(series_indices)), np.empty((len(values), 2))
    _fill_unit_variances(fits, series_indices, np.ascontiguousarray(values), variances, point)
    return variances


@kernel
def _fill_factorised_fits(
    moments: Moments, has_intercept: bool, predictors: LinearPredictors, factors: Floats
) -> None:
    for series_index in range(len(moments.nobs)):
        fit_predictor(
            predictors, series_index, moments, series_index, has_intercept, factors[series_index]
        )


@kernel
def _fill_fitted_and_residuals(
    predictors: LinearPredictors,
    series_indices: Ints,
    values: Floats,
    estimates: Floats,
    residuals: Floats,
) -> None:
    for row, series_index in enumerate(series_indices):
        value = predict_row(predictors, series_index, values, row)
        estimates[row], residuals[row] = dd.to_float(value), compute_residual(values, row, value)


@kernel
def _fill_unit_variances(
    fits: FactorisedFits, series_indices: Ints, values: Floats, variances: Floats, point: Floats
) -> None:
    for row, series_index in enumerate(series_indices):
        for j in range(len(values) - 1):
            dd.store(point[j], subtract_centroid(fits.predictors, series_index, j, values, row))
        variances[row] = fits.centroid_variance[series_index] + compute_inverse_form(
            fits.factors[series_index], point
        )
