"""Sums of squares of the residuals, and of each row's influence on an estimate.

An estimate is sum(h_t y_t), where the influence h_t is linear in the row's predictors. A residual
is also linear in the row. So their sums of squares are quadratic forms of the stored matrices.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats
from streamreg.core.jit import helper, kernel
from streamreg.stats.least_squares import back_substitute, factorise_ldl
from streamreg.stats.moments import Moments
from streamreg.stats.packed_triangles import get_packed_index
from streamreg.stats.serial_moments import SerialMoments


class Influence(NamedTuple):
    """The sums from which sandwich variances and Durbin-Watson are computed. e is the residual."""

    sum_squares: Floats  # (series,): sum(w e_t^2)
    sum_squared_differences: Floats  # sum(w (e_t - e_(t-1))^2)
    # For independent noise of variance 1: each contrast's variance, and under decay the mean SSR.
    unit_variance: Floats  # (series, contrasts)
    trace: Floats  # (series,)


class _Scratch(NamedTuple):
    ldl: Floats
    direction: Floats


def build_coefficient_contrasts(variable_count: int, has_intercept: bool) -> Floats:
    """Return the contrasts that each select one coefficient."""
    contrasts = np.zeros((variable_count, variable_count, 2))
    contrasts[:, :, 0] = np.eye(variable_count)
    return contrasts if has_intercept else contrasts[1:]


def compute_influence(
    rows: SerialMoments,
    squared_weight_moments: Moments | None,
    has_intercept: bool,
    contrasts: Floats,
) -> Influence:
    """Return the sums for the residuals and for each contrast.

    `contrasts` has shape (contrasts, variables, 2): a multiplier for the intercept, and then one
    for each slope.
    """
    series_count, variable_count = rows.moments.mean.shape[:2]
    sum_squares, sum_squared_differences, trace = np.zeros((3, series_count))
    result = Influence(
        sum_squares, sum_squared_differences, np.zeros((series_count, len(contrasts))), trace
    )
    _fill_influence(
        rows,
        squared_weight_moments or rows.moments,
        squared_weight_moments is not None,
        has_intercept,
        contrasts,
        result,
        _Scratch(np.empty((variable_count, variable_count, 2)), np.empty((variable_count, 2))),
    )
    return result


@kernel
def _fill_influence(
    serial_moments: SerialMoments,
    squared_moments: Moments,
    is_decayed: bool,
    has_intercept: bool,
    contrasts: Floats,
    result: Influence,
    scratch: _Scratch,
) -> None:
    """Fill `result` with the sums for each function f(z) = offset + direction . z of a row z.

    residual:    direction = (slopes, -1)
    contrast c:  direction = G^-1 (c_slopes - c_intercept mean_x)
    """
    rows, (ldl, direction) = serial_moments.moments, scratch
    for index in range(len(rows.nobs)):
        if rows.nobs[index] == 0:
            continue
        factorise_ldl(rows, index, has_intercept, ldl)
        back_substitute(ldl, direction)
        dd.store(direction[len(ldl) - 1], (-1.0, 0.0))
        offset = _compute_offset(rows, index, has_intercept, direction, 0.0)
        result.sum_squares[index] = _compute_sum_squares(rows, index, direction, offset)
        result.sum_squared_differences[index] = compute_quadratic_form(
            serial_moments.differences[index], direction
        )
        for contrast in range(len(contrasts)):
            c_intercept = contrasts[contrast, 0, 0] if has_intercept else 0.0
            _center_contrast(contrasts[contrast], c_intercept, rows.mean[index], direction)
            _solve_ldl(ldl, direction)
            value_at_mean = c_intercept / rows.weight[index, 0]
            offset = _compute_offset(rows, index, has_intercept, direction, value_at_mean)
            result.unit_variance[index, contrast] = _compute_sum_squares(
                squared_moments, index, direction, offset
            )
        if is_decayed:
            result.trace[index] = _compute_trace(
                rows, squared_moments, index, has_intercept, scratch
            )


@helper
def _center_contrast(contrast: Floats, c_intercept: float, mean: Floats, direction: Floats) -> None:
    """Store c_slopes - c_intercept mean_x in the predictors' entries of `direction`."""
    for i in range(len(direction) - 1):
        mean_term = dd.multiply((c_intercept, 0.0), dd.load(mean[i]))
        dd.store(direction[i], dd.subtract(dd.load(contrast[1 + i]), mean_term))


@helper
def _compute_trace(
    rows: Moments, squared_moments: Moments, index: int, has_intercept: bool, scratch: _Scratch
) -> float:
    """Return trace(G^-1 X' W^2 X) = sum over j of sum(w^2 (x . L'^-1 e_j)^2) / D_j."""
    ldl, direction = scratch
    trace = 0.0
    for j in range(len(ldl) - 1):
        if ldl[j, j, 0] != 0:
            for i in range(len(ldl)):
                dd.store(direction[i], dd.ONE if i == j else dd.ZERO)
            _solve_transposed(ldl, direction)
            offset = _compute_offset(rows, index, has_intercept, direction, 0.0)
            trace += _compute_sum_squares(squared_moments, index, direction, offset) / ldl[j, j, 0]
    return trace


@helper
def _solve_ldl(ldl: Floats, vector: Floats) -> None:
    """Replace the predictors' entries of `vector` by G^-1 times them, and the response's by 0."""
    response = len(ldl) - 1
    for j in range(response):
        for i in range(j + 1, response):
            dd.subtract_from(vector[i], dd.multiply(dd.load(ldl[i, j]), dd.load(vector[j])))
        is_aliased = ldl[j, j, 0] == 0
        dd.store(
            vector[j], dd.ZERO if is_aliased else dd.divide(dd.load(vector[j]), dd.load(ldl[j, j]))
        )
    dd.store(vector[response], dd.ZERO)
    _solve_transposed(ldl, vector)


@helper
def _solve_transposed(ldl: Floats, vector: Floats) -> None:
    """Replace the predictors' entries of `vector` by L'^-1 times them."""
    for j in range(len(ldl) - 2, -1, -1):
        for i in range(j + 1, len(ldl) - 1):
            dd.subtract_from(vector[j], dd.multiply(dd.load(ldl[i, j]), dd.load(vector[i])))


@helper
def _compute_offset(
    rows: Moments, index: int, has_intercept: bool, direction: Floats, value_at_mean: float
) -> dd.DoubleDouble:
    """Return c in f(z) = c + direction . z. Without an intercept, f(0) = 0."""
    return (
        dd.subtract((value_at_mean, 0.0), _compute_dot_product(direction, rows.mean[index]))
        if has_intercept
        else dd.ZERO
    )


@helper
def _compute_sum_squares(
    moments: Moments, index: int, direction: Floats, offset: dd.DoubleDouble
) -> float:
    """Return sum(w f^2) = direction' comoment direction + weight f(mean)^2."""
    mean = dd.to_float(dd.add(offset, _compute_dot_product(direction, moments.mean[index])))
    return float(
        compute_quadratic_form(moments.comoment[index], direction)
        + moments.weight[index, 0] * mean**2
    )


@helper
def _compute_dot_product(a: Floats, b: Floats) -> dd.DoubleDouble:
    total = dd.ZERO
    for i in range(len(a)):
        total = dd.add(total, dd.multiply(dd.load(a[i]), dd.load(b[i])))
    return total


@helper
def compute_quadratic_form(triangle: Floats, vector: Floats) -> float:
    """Return v' M v for a packed positive semidefinite matrix M."""
    total = dd.ZERO
    for i in range(len(vector)):
        off_diagonal = _compute_dot_product(vector[:i], triangle[get_packed_index(i, 0) :])
        diagonal = dd.multiply(dd.load(triangle[get_packed_index(i, i)]), dd.load(vector[i]))
        row = dd.add(dd.add(off_diagonal, off_diagonal), diagonal)
        total = dd.add(total, dd.multiply(row, dd.load(vector[i])))
    return max(dd.to_float(total), 0.0)
