"""Fitted linear predictors in double-double, and their evaluation at given rows.

Float coefficients are not precise enough: with x in Unix seconds, the intercept cancels most of b *
x.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Mask
from streamreg.core.jit import helper
from streamreg.stats.least_squares import back_substitute, factorise_ldl
from streamreg.stats.moments import Moments

# A fit with fewer residual degrees of freedom than this gives unstable predictions.
_MIN_RESIDUAL_DF = 3


class LinearPredictors(NamedTuple):
    """One fit per series, in centered form: y = centroid_y + slopes . (x - centroid_x)."""

    is_fitted: Mask
    centroid: Floats  # (series, variables, 2): the means, or zero without an intercept
    slopes: Floats  # (series, variables, 2), 0 where aliased


def allocate_linear_predictors(series_count: int, variable_count: int) -> LinearPredictors:
    return LinearPredictors(
        np.zeros(series_count, np.bool_), *np.zeros((2, series_count, variable_count, 2))
    )


@helper
def fit_predictor(
    predictors: LinearPredictors,
    index: int,
    moments: Moments,
    moments_index: int,
    has_intercept: bool,
    ldl: Floats,
) -> None:
    """Fit predictor `index` to accumulator `moments_index`, leaving the factors in `ldl`."""
    factorise_ldl(moments, moments_index, has_intercept, ldl)
    back_substitute(ldl, predictors.slopes[index])
    for i in range(len(ldl)):
        dd.store(
            predictors.centroid[index, i],
            dd.load(moments.mean[moments_index, i]) if has_intercept else dd.ZERO,
        )
    predictors.is_fitted[index] = True


@helper
def refit_predictor(
    predictors: LinearPredictors,
    index: int,
    moments: Moments,
    moments_index: int,
    has_intercept: bool,
    ldl: Floats,
) -> None:
    """Call `fit_predictor`, unless the accumulator has too few rows."""
    if has_enough_rows(moments, moments_index):
        fit_predictor(predictors, index, moments, moments_index, has_intercept, ldl)


@helper
def has_enough_rows(moments: Moments, index: int) -> bool:
    return bool(moments.nobs[index] >= moments.mean.shape[1] + _MIN_RESIDUAL_DF)


@helper
def subtract_centroid(
    predictors: LinearPredictors, index: int, variable: int, values: Floats, row: int
) -> dd.DoubleDouble:
    return dd.subtract(
        dd.load(values[variable, row]), dd.load(predictors.centroid[index, variable])
    )


@helper
def predict_row(
    predictors: LinearPredictors, index: int, values: Floats, row: int
) -> dd.DoubleDouble:
    """Return the fitted value. `values` has shape (variables, rows, 2), with the response last."""
    response = len(values) - 1
    value = dd.load(predictors.centroid[index, response])
    for j in range(response):
        slope = dd.load(predictors.slopes[index, j])
        value = dd.add(
            value, dd.multiply(slope, subtract_centroid(predictors, index, j, values, row))
        )
    return value


@helper
def compute_residual(values: Floats, row: int, prediction: dd.DoubleDouble) -> float:
    return dd.to_float(dd.subtract(dd.load(values[len(values) - 1, row]), prediction))


@helper
def compute_prediction_error(
    predictors: LinearPredictors, index: int, values: Floats, row: int
) -> float:
    """Return the row's response minus its fitted value."""
    return compute_residual(values, row, predict_row(predictors, index, values, row))
