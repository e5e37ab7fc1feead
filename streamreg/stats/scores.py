"""The score of a row: its prediction by a fit that excludes it, and the standardized error.

z = residual / (s * sqrt(1 + leverage)), which has a t distribution if the errors are independent
and normal. The numerator over the root is the recursive residual of Brown, Durbin and Evans (1975).
"""

import math
from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.stats.estimability import get_aliasing_tolerance
from streamreg.stats.least_squares import factorise_ldl
from streamreg.stats.moments import NO_SERIES_INDEX, Moments, make_unroll_hint, to_unsigned
from streamreg.stats.packed_triangles import get_packed_index
from streamreg.stats.row_batch import RowBatch

_MAX_FACTOR_CACHE_BYTES = 2**20


class Scores(NamedTuple):
    """By row, in the unit of the formula's response. An undefined figure is NaN."""

    expected: Floats
    residuals: Floats
    z_scores: Floats
    residual_dfs: Floats  # of the fit; not an integer under exponential decay


class Score(NamedTuple):
    """One row's prediction, and the figures of the fit that made it."""

    expected: float
    residual: float
    sigma: float
    leverage: float  # the variance of `expected` when sigma is 1
    residual_df: float


class ScoreScratch(NamedTuple):
    """The arrays that `compute_score` overwrites."""

    ldl: Floats
    point: Floats  # the row
    reduced: Floats  # L^-1 (point - centroid)
    vector: Floats


class _FactorCache(NamedTuple):
    """A direct-mapped cache of factorizations, whose size is a power of two."""

    series_indices: Ints
    ldl: Floats


def allocate_scores(row_count: int) -> Scores:
    """Return `row_count` undefined scores."""
    return Scores(*np.full((len(Scores._fields), row_count), np.nan))


def allocate_score_scratch(variable_count: int) -> ScoreScratch:
    ldl = np.empty((variable_count, variable_count, 2))
    point, reduced, vector = np.empty((3, variable_count, 2))
    return ScoreScratch(ldl, point, reduced, vector)


def score_against_fits(
    moments: Moments, has_intercept: bool, rows: RowBatch, is_selected: Mask, scores: Scores
) -> None:
    """Overwrite the score of each selected row with that from its series' accumulator."""
    scratch = allocate_score_scratch(moments.variable_count)
    slot_count = min(len(moments.nobs), _MAX_FACTOR_CACHE_BYTES // scratch.ldl.nbytes)
    slot_count = 1 << slot_count.bit_length()
    _score_against_fits(
        moments,
        has_intercept,
        rows.series_indices,
        rows.values,
        is_selected,
        scores,
        make_unroll_hint(moments.variable_count),
        scratch,
        _FactorCache(
            np.full(slot_count, NO_SERIES_INDEX), np.empty((slot_count, *scratch.ldl.shape))
        ),
    )


@kernel
def _score_against_fits(
    moments: Moments,
    has_intercept: bool,
    series_indices: Ints,
    values: Floats,
    is_selected: Mask,
    scores: Scores,
    unroll_hint: Sized,
    scratch: ScoreScratch,
    cache: _FactorCache,
) -> None:
    variable_count = len(unroll_hint)
    for row in range(len(series_indices)):
        if is_selected[row]:
            dd.load_row(scratch.point, values, row, variable_count)
            index = to_unsigned(series_indices[row])
            slot = to_unsigned(series_indices[row] & len(cache.ldl) - 1)
            ldl = cache.ldl[slot]
            if cache.series_indices[slot] != series_indices[row]:
                cache.series_indices[slot] = series_indices[row]
                factorise_ldl(moments, index, has_intercept, ldl)
            score = _score_point(moments, index, has_intercept, ldl, scratch, variable_count)
            store_score(scores, row, score)


@helper
def compute_score(
    moments: Moments, index: int, has_intercept: bool, scratch: ScoreScratch, variable_count: int
) -> Score:
    """Score `scratch.point` against accumulator `index`, whose rows have a weight of 1."""
    ldl = scratch.ldl[:variable_count]
    factorise_ldl(moments, index, has_intercept, ldl)
    return _score_point(moments, index, has_intercept, ldl, scratch, variable_count)


@helper
def _score_point(
    moments: Moments,
    index: int,
    has_intercept: bool,
    ldl: Floats,
    scratch: ScoreScratch,
    variable_count: int,
) -> Score:
    """Return the result of `compute_score`, given the accumulator's factors `ldl`.

    With G = L D L' and the response last, r = L^-1 (point - centroid) ends with the residual, and
    the leverage is 1 / n + sum(r_j^2 / D_j).
    """
    undefined = Score(math.nan, math.nan, math.nan, math.nan, math.nan)
    if moments.nobs[index] == 0:
        return undefined
    point, reduced = scratch.point, scratch.reduced
    response, rank = variable_count - 1, 0
    leverage = 1 / moments.weight[index, 0] if has_intercept else 0.0
    for j in range(variable_count):
        value = dd.load(point[j])
        if has_intercept:
            value = dd.subtract(value, dd.load(moments.mean[index, j]))
        deviation = value[0]
        for i in range(j):
            value = dd.subtract(value, dd.multiply(dd.load(ldl[j, i]), dd.load(reduced[i])))
        dd.store(reduced[j], value)
        if j == response:
            break
        if ldl[j, j, 0] != 0:
            leverage += value[0] * (value[0] / ldl[j, j, 0])
            rank += 1
        elif abs(value[0]) > get_aliasing_tolerance(moments, index, j, deviation):
            return undefined
    residual = dd.load(reduced[response])
    expected = dd.to_float(dd.subtract(dd.load(point[response]), residual))
    residual_df = float(moments.nobs[index] - rank - has_intercept)
    sigma = math.sqrt(ldl[response, response, 0] / residual_df) if residual_df > 0 else math.nan
    return Score(expected, dd.to_float(residual), sigma, leverage, residual_df)


@helper
def adjust_score_for_decay(
    score: Score,
    moments: Moments,
    squared_weight_moments: Moments,
    index: int,
    has_intercept: bool,
    scratch: ScoreScratch,
    variable_count: int,
) -> Score:
    """Return the result of `compute_score` with the sandwich variance of `stats.decay`.

    `scratch` must be as that call left it.
    """
    if math.isnan(score.expected):
        return score
    ldl, vector, response = scratch.ldl, scratch.vector, variable_count - 1
    weight, squared_weight = moments.weight[index, 0], squared_weight_moments.weight[index, 0]
    trace, leverage = squared_weight / weight if has_intercept else 0.0, 0.0
    # The pass for each predictor adds to tr(G^-1 G2), and the last one is for the point.
    for j in range(variable_count):
        is_point = j == response
        if not is_point and ldl[j, j, 0] == 0:
            continue
        for i in range(response):
            value = dd.ONE if i == j else dd.ZERO
            if is_point and ldl[i, i, 0] != 0:
                value = dd.divide(dd.load(scratch.reduced[i]), dd.load(ldl[i, i]))
            dd.store(vector[i], value)
        for i in range(response - 2, -1, -1):
            for k in range(i + 1, response):
                dd.subtract_from(vector[i], dd.multiply(dd.load(ldl[k, i]), dd.load(vector[k])))
        offset = 1 / weight if is_point and has_intercept else 0.0
        total = _sum_squared_influence(
            moments, squared_weight_moments, index, has_intercept, vector[:response], offset
        )
        if is_point:
            leverage = total
        else:
            trace += total / ldl[j, j, 0]
    residual_df = weight**2 / squared_weight - (moments.nobs[index] - score.residual_df)
    sigma = math.nan
    if residual_df > 0 and weight > trace:
        sigma = math.sqrt(ldl[response, response, 0] / (weight - trace))
    return Score(score.expected, score.residual, sigma, leverage, max(residual_df, 0.0))


@helper
def store_score(scores: Scores, row: int, score: Score) -> None:
    scores.expected[row], scores.residuals[row] = score.expected, score.residual
    std_error = score.sigma * math.sqrt(1 + score.leverage)
    scores.z_scores[row] = score.residual / std_error if std_error > 0 else math.nan
    scores.residual_dfs[row] = score.residual_df


@helper
def _sum_squared_influence(
    moments: Moments,
    squared_weight_moments: Moments,
    index: int,
    has_intercept: bool,
    vector: Floats,
    offset: float,
) -> float:
    """Return the sum over the fit's rows of w^2 (`offset` + `vector` . (x - centroid))^2."""
    shift, spread = (offset, 0.0), dd.ZERO
    for i in range(len(vector)):
        mean = dd.load(squared_weight_moments.mean[index, i])
        if has_intercept:
            mean = dd.subtract(mean, dd.load(moments.mean[index, i]))
        shift = dd.add(shift, dd.multiply(dd.load(vector[i]), mean))
        for j in range(len(vector)):
            entry = squared_weight_moments.comoment[index, get_packed_index(max(i, j), min(i, j))]
            product = dd.multiply(dd.load(vector[i]), dd.load(vector[j]))
            spread = dd.add(spread, dd.multiply(product, dd.load(entry)))
    shift_value = dd.to_float(shift)
    return float(squared_weight_moments.weight[index, 0] * shift_value**2 + dd.to_float(spread))
