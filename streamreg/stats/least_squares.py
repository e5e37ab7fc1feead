"""Least squares from accumulated moments, by an LDL' factorization in double-double.

G, the cross-product matrix with the response last, is factorized in place in the array `ldl`: D on
the diagonal, and the unit lower triangle L below it. An aliased predictor has a zero pivot.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats
from streamreg.core.jit import helper, kernel
from streamreg.stats.moments import Moments
from streamreg.stats.packed_triangles import get_packed_index

# A predictor is aliased if the preceding ones leave less than this fraction of its variation.
_ALIASING_TOLERANCE = 1e-20
# A fit is perfect if SSE / SST is below this, which is near the double-double rounding error.
_PERFECT_FIT_TOLERANCE = 1e-28
# Variance below this fraction of the squared mean is rounding error of the float inputs.
_INPUT_ROUNDING_VARIANCE = 2.0**-102
# Scales that threshold for inputs with more precision than a float.
_EXTENDED_PRECISION_FACTOR = 2.0**-48


class Solution(NamedTuple):
    """One fit per accumulator. Coefficient 0 is the intercept, or NaN in a model without one."""

    estimate: Floats  # (series, variables), NaN where aliased
    unit_variance: Floats  # (series, variables), the variance of the estimate when MSE is 1
    sse: Floats  # (series,), exactly 0 for a perfect fit
    ss_regression: Floats  # (series,), exactly 0 for a constant response


def solve_least_squares(moments: Moments, has_intercept: bool) -> Solution:
    """Return the weighted least squares solution of each accumulator."""
    series_count, variable_count = len(moments.nobs), moments.variable_count
    solution = Solution(
        np.empty((series_count, variable_count)),
        np.empty((series_count, variable_count)),
        np.zeros(series_count),
        np.zeros(series_count),
    )
    _fill_solution(moments, has_intercept, solution, allocate_solver_scratch(variable_count))
    return solution


def allocate_solver_scratch(variable_count: int) -> Floats:
    """Return the scratch space of `solve_accumulator`: `ldl` and two vectors."""
    return np.empty((variable_count + 2, variable_count, 2))


@kernel
def _fill_solution(
    moments: Moments, has_intercept: bool, solution: Solution, scratch: Floats
) -> None:
    for index in range(len(moments.nobs)):
        estimate, unit_variance = solution.estimate[index], solution.unit_variance[index]
        estimate[0] = unit_variance[0] = np.nan
        first = 1 - has_intercept
        solution.sse[index], solution.ss_regression[index] = solve_accumulator(
            moments, index, has_intercept, estimate[first:], unit_variance[first:], scratch
        )


@helper
def solve_accumulator(
    moments: Moments,
    index: int,
    has_intercept: bool,
    estimate: Floats,
    unit_variance: Floats,
    scratch: Floats,
) -> tuple[float, float]:
    """Fill `estimate` and `unit_variance` for any intercept and the slopes, as in `Solution`.

    Return `sse` and `ss_regression`.

    ss_regression = sum(L_yj^2 D_j)
    var(slope_j)  = e_j' G^-1 e_j
    intercept     = mean_y - beta . mean_x, with variance 1 / weight + mean_x' G^-1 mean_x
    """
    for j in range(len(estimate)):
        estimate[j] = unit_variance[j] = np.nan
    if moments.nobs[index] == 0:
        return 0.0, 0.0
    ldl, beta, point = scratch[:-2], scratch[-2], scratch[-1]
    response, ss_regression = len(ldl) - 1, 0.0
    factorise_ldl(moments, index, has_intercept, ldl)
    back_substitute(ldl, beta)
    intercept = dd.load(moments.mean[index, response])
    for j in range(response):
        if ldl[j, j, 0] == 0:
            continue
        explained = dd.multiply(dd.load(ldl[response, j]), dd.load(ldl[j, j]))
        ss_regression += dd.to_float(dd.multiply(explained, dd.load(ldl[response, j])))
        estimate[has_intercept + j] = dd.to_float(dd.load(beta[j]))
        for i in range(response):
            dd.store(point[i], dd.ONE if i == j else dd.ZERO)
        unit_variance[has_intercept + j] = compute_inverse_form(ldl, point)
        shift = dd.multiply(dd.load(beta[j]), dd.load(moments.mean[index, j]))
        intercept = dd.subtract(intercept, shift)
    if has_intercept:
        for i in range(response):
            dd.store(point[i], dd.load(moments.mean[index, i]))
        estimate[0] = dd.to_float(intercept)
        unit_variance[0] = 1 / moments.weight[index, 0] + compute_inverse_form(ldl, point)
    return ldl[response, response, 0], ss_regression


@helper
def factorise_ldl(moments: Moments, index: int, has_intercept: bool, ldl: Floats) -> None:
    """Fill `ldl` with the factors of accumulator `index`. The response's pivot is the SSE."""
    response = len(ldl) - 1
    for i in range(response + 1):
        for j in range(i + 1):
            dd.store(ldl[i, j], _compute_cross_product(moments, index, has_intercept, i, j))
    if ldl[response, response, 0] <= _compute_rounding_noise(moments, index, response):
        for j in range(response + 1):
            dd.store(ldl[response, j], dd.ZERO)
    for j in range(response + 1):
        variation = _compute_cross_product(moments, index, has_intercept, j, j)[0]
        tolerance = (_PERFECT_FIT_TOLERANCE if j == response else _ALIASING_TOLERANCE) * variation
        rounding_noise = _compute_rounding_noise(moments, index, j)
        if (
            j < response
            and variation / 2 < ldl[j, j, 0] <= rounding_noise
            and _exceeds_float_precision(moments, index, j)
        ):
            rounding_noise *= _EXTENDED_PRECISION_FACTOR
        if ldl[j, j, 0] <= tolerance + rounding_noise:
            for i in range(j, response + 1):
                dd.store(ldl[i, j], dd.ZERO)
        else:
            _eliminate_column(ldl, j)


@helper
def back_substitute(ldl: Floats, beta: Floats) -> None:
    """Fill `beta` with the slopes, which are 0 where aliased."""
    response = len(ldl) - 1
    for j in range(response - 1, -1, -1):
        dd.store(beta[j], dd.load(ldl[response, j]))
        for i in range(j + 1, response):
            dd.subtract_from(beta[j], dd.multiply(dd.load(ldl[i, j]), dd.load(beta[i])))


@helper
def compute_inverse_form(ldl: Floats, point: Floats) -> float:
    """Return u' G^-1 u over the predictors that are not aliased. Overwrites u = `point`."""
    total = 0.0
    for j in range(len(ldl) - 1):
        if ldl[j, j, 0] == 0 or point[j, 0] == 0:
            continue
        total += point[j, 0] * (point[j, 0] / ldl[j, j, 0])
        for i in range(j + 1, len(ldl) - 1):
            dd.subtract_from(point[i], dd.multiply(dd.load(ldl[i, j]), dd.load(point[j])))
    return total


@helper
def _compute_cross_product(
    moments: Moments, index: int, has_intercept: bool, i: int, j: int
) -> dd.DoubleDouble:
    """Return G_ij, which is centered only in a model with an intercept."""
    centered = dd.load(moments.comoment[index, get_packed_index(i, j)])
    if has_intercept:
        return centered
    mean_product = dd.multiply(dd.load(moments.mean[index, i]), dd.load(moments.mean[index, j]))
    return dd.add(centered, dd.multiply(dd.load(moments.weight[index]), mean_product))


@helper
def _compute_rounding_noise(moments: Moments, index: int, variable: int) -> float:
    return float(
        _INPUT_ROUNDING_VARIANCE * moments.weight[index, 0] * moments.mean[index, variable, 0] ** 2
    )


@helper
def _exceeds_float_precision(moments: Moments, index: int, variable: int) -> bool:
    """Return whether the values cannot have been floats, such as times nanoseconds apart.

    Floats differ by multiples of their spacing, so sum(x - minimum) is such a multiple too.
    """
    minimum, row_count = moments.min_max[index, variable, 0], moments.nobs[index]
    spacing = 2.0 ** (np.floor(np.log2(abs(minimum))) - 53)
    spacing_count = (
        row_count * dd.subtract(dd.load(moments.mean[index, variable]), (minimum, 0.0))[0] / spacing
    )
    return bool(
        moments.weight[index, 0] == row_count and abs(spacing_count - np.rint(spacing_count)) > 1e-3
    )


@helper
def _eliminate_column(ldl: Floats, j: int) -> None:
    # Iterate upward, so that the rows above still hold the unscaled column j.
    for i in range(len(ldl) - 1, j, -1):
        multiplier = dd.divide(dd.load(ldl[i, j]), dd.load(ldl[j, j]))
        for k in range(j + 1, i + 1):
            dd.subtract_from(ldl[i, k], dd.multiply(multiplier, dd.load(ldl[k, j])))
        dd.store(ldl[i, j], multiplier)
