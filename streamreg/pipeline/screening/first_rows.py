"""Applies `outliers: {sigma: N}` to a series' first rows, which have no earlier fit to test them.

It is a forward search (Hadi and Simonoff, 1993). The fit starts from the three quarters of the rows
that are nearest to the median, and takes the others in the order of their scores, until one exceeds
the limit. So several spikes do not hide each other, nor does a spike in a predictor hide itself.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.formula import Formula, is_in_range
from streamreg.pipeline.scoring.sigma_limit import SigmaLimit, exceeds_limit
from streamreg.pipeline.screening.decisions import QueuedRows, insert_sorted
from streamreg.stats.moments import Moments, add_point, allocate_moments, clear_accumulator
from streamreg.stats.quantization import get_quantization_tolerance
from streamreg.stats.scores import Score, ScoreScratch, allocate_score_scratch, compute_score

_MIN_ROW_COUNT, _ROWS_PER_VARIABLE = 20, 4
_ROWS_PER_OUTLIER = 4
# The initial fit has at least this many rows more than variables.
_MIN_SPARE_ROW_COUNT = 3


class _Buffers(NamedTuple):
    """For one series. The arrays are by its rows."""

    distances: Floats
    sorted_values: Floats
    is_member: Mask
    moments: Moments
    scratch: ScoreScratch


class FirstRowRule:
    """Finds the outliers among the first `row_count` rows of a series."""

    def __init__(self, formula: Formula, sigma: float) -> None:
        self._formula, self._limit = formula, SigmaLimit.from_sigma(sigma)
        self.row_count = max(_MIN_ROW_COUNT, _ROWS_PER_VARIABLE * len(formula.variables))

    def find_outliers(self, rows: QueuedRows, candidates: Ints) -> Ints:
        """Return the outliers among `candidates`, which are all the `rows` of some series."""
        formula, variable_count = self._formula, len(self._formula.variables)
        candidates = candidates[rows.series_indices[candidates].argsort(kind="stable")]
        series_indices = rows.series_indices[candidates]
        ranks = np.arange(len(candidates)) - series_indices.searchsorted(series_indices)
        candidates = candidates[ranks < self.row_count]
        columns = rows.fields[len(rows.fields) - len(formula.fields) :]  # after those of `where`
        fields = dict(zip(formula.fields, columns.take(candidates, axis=1), strict=True))
        inputs = ExpressionInputs(len(candidates), fields, rows.event_times_ns[candidates])
        values = formula.evaluate(inputs)
        usable = np.flatnonzero(is_in_range(values).all(axis=0))  # A marker has no values.
        candidates, values = candidates[usable], values.take(usable, axis=1)
        bounds = np.flatnonzero(np.diff(rows.series_indices[candidates], prepend=-1, append=-1))
        buffers = _Buffers(
            np.empty(self.row_count),
            np.empty(self.row_count),
            np.empty(self.row_count, np.bool_),
            allocate_moments(1, variable_count),
            allocate_score_scratch(variable_count),
        )
        is_outlier = np.zeros(len(candidates), np.bool_)
        _find_outliers(values, bounds, formula.intercept, self._limit, buffers, is_outlier)
        return candidates[is_outlier]


@kernel
def _find_outliers(
    values: Floats,
    bounds: Ints,
    has_intercept: bool,
    limit: SigmaLimit,
    buffers: _Buffers,
    is_outlier: Mask,
) -> None:
    """The rows of a series are those between two consecutive `bounds`."""
    distances, is_member, moments = buffers.distances, buffers.is_member, buffers.moments
    scratch, variable_count = buffers.scratch, len(values)
    for series in range(len(bounds) - 1):
        start, count = bounds[series], bounds[series + 1] - bounds[series]
        min_count = max(count - count // _ROWS_PER_OUTLIER, variable_count + _MIN_SPARE_ROW_COUNT)
        if min_count >= count:
            continue
        _measure_distances(values, start, count, buffers)
        tolerance = _compute_tolerance(buffers.sorted_values[:count])
        # The second pass repeats the first count, to replace the rows that only the fit shows.
        for step in range(count - min_count + 1):
            _select_nearest(distances[:count], min_count + max(step - 1, 0), is_member)
            clear_accumulator(moments, 0)
            for row in range(count):
                if is_member[row]:
                    dd.load_row(scratch.point, values, start + row, variable_count)
                    add_point(moments, 0, scratch.point, 1.0, scratch.vector, variable_count)
            is_complete = step > 0
            for row in range(count):
                dd.load_row(scratch.point, values, start + row, variable_count)
                score = compute_score(moments, 0, has_intercept, scratch, variable_count)
                distances[row] = 0.0 if math.isnan(score.residual) else abs(score.residual)
                if not is_member[row]:
                    score = _correct_for_trimming(score, moments.nobs[0] / count)
                    is_complete &= distances[row] > tolerance
                    is_complete &= exceeds_limit(limit, score, moments, 0)
            if is_complete:
                for row in range(count):
                    is_outlier[start + row] = not is_member[row]
                break


@helper
def _measure_distances(values: Floats, start: int, count: int, buffers: _Buffers) -> None:
    """Set each row's greatest distance from a variable's median, in interquartile ranges.

    Leaves the responses in `buffers.sorted_values`.
    """
    distances, sorted_values = buffers.distances, buffers.sorted_values
    for row in range(count):
        distances[row] = 0.0
    for variable in range(len(values)):
        for row in range(count):
            insert_sorted(sorted_values, row, values[variable, start + row, 0])
        median = sorted_values[count // 2]
        spread = sorted_values[count - 1 - count // 4] - sorted_values[count // 4]
        if spread > 0:
            for row in range(count):
                distance = abs(values[variable, start + row, 0] - median) / spread
                distances[row] = max(distances[row], distance)


@helper
def _compute_tolerance(sorted_responses: Floats) -> float:
    """Return the greatest residual that quantization explains, if most responses are equal."""
    median, equal_count, min_step = sorted_responses[len(sorted_responses) // 2], 0, math.inf
    for response in sorted_responses:
        if response == median:
            equal_count += 1
        else:
            min_step = min(min_step, abs(response - median))
    if 2 * equal_count <= len(sorted_responses):
        return 0.0
    return get_quantization_tolerance(min_step, median)


@helper
def _select_nearest(distances: Floats, member_count: int, is_member: Mask) -> None:
    for row, distance in enumerate(distances):
        rank = 0
        for other_row, other in enumerate(distances):
            rank += other < distance or (other == distance and other_row < row)
        is_member[row] = rank < member_count


@helper
def _correct_for_trimming(score: Score, kept_fraction: float) -> Score:
    """The rows with the least residuals understate sigma, by about the fraction that they are."""
    sigma = score.sigma / kept_fraction
    return Score(score.expected, score.residual, sigma, score.leverage, score.residual_df)
