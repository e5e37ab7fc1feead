"""The kernel of `predict_one`: one call adds rows to a copy of a window, solves it and predicts."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper, kernel
from streamreg.core.timestamps import NO_TIME
from streamreg.stats.estimability import is_estimable
from streamreg.stats.linear_predictors import (
    LinearPredictors,
    allocate_linear_predictors,
    fit_predictor,
    predict_row,
)
from streamreg.stats.moments import (
    MAX_ABS_VALUE,
    Moments,
    add_point,
    allocate_moments,
    clear_accumulator,
    merge_accumulator,
)

_WINDOW, _ADDED_ROWS = 0, 1  # indices into `_State.accumulators`
_SUFFIX_INDEX, _CLOCK, _MIN_TIME = 0, 1, 2  # indices into `_State.cursor`
NO_VALUES = np.zeros((0, 0, 2))

# Returns whether the window covered every row, and if so the prediction.
type RecordPredictor = Callable[[Floats, Floats], tuple[bool, float]]


class WindowSuffixes(NamedTuple):
    """What remains of a window's present rows as the oldest expire, so none is ever subtracted.

    The clock is the greatest event time, or with `counts_rows` the number of rows added.
    """

    moments: Moments  # Entry 0 is the whole window.
    expiries: Ints  # the clock at which each entry gives way to the next. No added row expires.
    min_time_ns: int = NO_TIME  # An earlier row may be late, or expire before the last entry.
    counts_rows: bool = False
    half_life_ns: int = 0  # If set, a row at `min_time_ns` has weight 1.


class RecordFormat(NamedTuple):
    """A record is the weight, the response, other fields, and then any event time as int64."""

    length: int
    has_time: bool
    weight_range: tuple[float, float]


class _State(NamedTuple):
    suffixes: WindowSuffixes
    record_format: RecordFormat
    has_intercept: bool
    min_row_count: int
    max_residual_sigmas: float
    accumulators: Moments
    cursor: Ints
    predictors: LinearPredictors
    ldl: Floats
    point: Floats
    point_as_row: Floats  # a view of `point`, of shape (variables, 1, 2)
    deviation: Floats
    residuals: Floats


def create_record_predictor(
    suffixes: WindowSuffixes,
    record_format: RecordFormat,
    has_intercept: bool,
    min_row_count: int,
    max_residual_sigmas: float,
) -> tuple[RecordPredictor, Moments]:
    """Return a function that adds all its records but the last and predicts the last, and a view
    of the window that it updates.

    It takes the records as a vector, and their `Formula.evaluate`, or NO_VALUES if the other fields
    are the predictors. Both must be contiguous float64. It predicts NaN from fewer than
    `min_row_count` rows. It also returns False if a record's residual may exceed a finite
    `max_residual_sigmas`. Once it has returned False, discard it.
    """
    state = _allocate_state(
        suffixes, record_format, has_intercept, min_row_count, max_residual_sigmas
    )
    window = Moments._make(column[_WINDOW, None] for column in state.accumulators)
    return functools.partial(_compile_entry_point(), state), window


def _allocate_state(
    suffixes: WindowSuffixes,
    record_format: RecordFormat,
    has_intercept: bool,
    min_row_count: int,
    max_residual_sigmas: float,
) -> _State:
    variable_count = suffixes.moments.variable_count
    point, deviation = np.zeros((2, variable_count, 2))
    return _State(
        suffixes,
        record_format,
        has_intercept,
        min_row_count,
        max_residual_sigmas,
        allocate_moments(2, variable_count),
        np.array([-1, 0 if suffixes.counts_rows else NO_TIME, suffixes.min_time_ns]),
        allocate_linear_predictors(1, variable_count),
        np.zeros((variable_count, variable_count, 2)),
        point,
        point.reshape(variable_count, 1, 2),
        deviation,
        np.empty(variable_count),
    )


@functools.cache
def _compile_entry_point() -> Any:
    """Return the kernel without numba's dispatcher, which takes 4 µs to infer these types."""
    suffixes = WindowSuffixes(allocate_moments(1, 2), np.zeros(1, np.int64))
    state = _allocate_state(suffixes, RecordFormat(1, False, (0.0, 0.0)), True, 1, math.inf)
    dispatcher: Any = _add_and_predict
    return dispatcher.compile(tuple(map(numba.typeof, (state, np.zeros(1), NO_VALUES))))


@kernel
def _add_and_predict(state: _State, records: Floats, values: Floats) -> tuple[bool, float]:
    length = state.record_format.length
    if state.cursor[_SUFFIX_INDEX] < 0:
        _select_suffix(state, 0)
    has_limit, estimate = state.max_residual_sigmas < math.inf, np.nan
    for row, start in enumerate(range(0, len(records), length)):
        record = records[start : start + length]
        is_valid = _load_record(state.record_format, record, values, row, state.point)
        is_point = start + length == len(records)
        if is_point or has_limit:
            estimate = _predict_point(state)
        if is_point or not is_valid:
            continue
        if (has_limit and not _is_within_limit(state, estimate)) or not _add_row(state, record):
            return False, np.nan
    return True, estimate


@helper
def _is_within_limit(state: _State, estimate: float) -> bool:
    """Compare the residual of `state.point` with sqrt(SSE / n), which is less than sigma."""
    min_sigma = math.sqrt(state.ldl[-1, -1, 0] / state.accumulators.nobs[_WINDOW])
    return bool(abs(state.point[-1, 0] - estimate) <= state.max_residual_sigmas * min_sigma)


@helper
def _load_record(
    record_format: RecordFormat, record: Floats, values: Floats, row: int, point: Floats
) -> bool:
    """Fill `point`, and return whether `RowValidator.validate_rows` would accept the record."""
    min_weight, max_weight = record_format.weight_range
    is_valid = min_weight <= record[0] <= max_weight
    for i in range(len(point)):
        if len(values):
            dd.store(point[i], dd.load(values[i, row]))
        else:
            dd.store(point[i], (record[i + 2 if i + 1 < len(point) else 1], 0.0))
        is_valid &= abs(point[i, 0]) <= MAX_ABS_VALUE
    return bool(is_valid and not (record_format.has_time and _get_time_ns(record) == NO_TIME))


@helper
def _get_time_ns(record: Floats) -> Any:
    return np.float64(record[-1]).view(np.int64)


@helper
def _add_row(state: _State, record: Floats) -> bool:
    """Add `state.point` and drop what expires. Return False if the suffixes do not cover that."""
    suffixes, cursor, weight = state.suffixes, state.cursor, record[0]
    time_ns = _get_time_ns(record) if state.record_format.has_time else NO_TIME
    if time_ns < cursor[_MIN_TIME]:
        return False
    if suffixes.counts_rows:  # Rows expire in time order, which must be the order of arrival.
        cursor[_CLOCK], cursor[_MIN_TIME] = cursor[_CLOCK] + 1, time_ns
    else:
        cursor[_CLOCK] = max(cursor[_CLOCK], time_ns)
    if cursor[_CLOCK] >= suffixes.expiries[-1]:
        return False
    suffix_index = cursor[_SUFFIX_INDEX]
    while cursor[_CLOCK] >= suffixes.expiries[suffix_index]:
        suffix_index += 1
    if suffix_index != cursor[_SUFFIX_INDEX]:
        _select_suffix(state, suffix_index)
    if suffixes.half_life_ns:
        weight = np.exp2((time_ns - suffixes.min_time_ns) / suffixes.half_life_ns)
    for index in range(1 + (len(suffixes.expiries) > 1)):
        add_point(state.accumulators, index, state.point, weight, state.deviation, len(state.ldl))
    state.predictors.is_fitted[0] = False
    return True


@helper
def _select_suffix(state: _State, suffix_index: int) -> None:
    """Make the window that suffix and the added rows."""
    accumulators = state.accumulators
    clear_accumulator(accumulators, _WINDOW)
    for source, index in ((state.suffixes.moments, suffix_index), (accumulators, _ADDED_ROWS)):
        merge_accumulator(accumulators, _WINDOW, source, index, state.deviation)
    state.cursor[_SUFFIX_INDEX] = suffix_index


@helper
def _predict_point(state: _State) -> float:
    """Return the fitted value at `state.point`, or NaN where `Predictor` gives NaN."""
    moments, has_intercept, ldl = state.accumulators, state.has_intercept, state.ldl
    if moments.nobs[_WINDOW] < state.min_row_count:
        return np.nan
    if not state.predictors.is_fitted[0]:
        fit_predictor(state.predictors, 0, moments, _WINDOW, has_intercept, ldl)
    if not is_estimable(moments, _WINDOW, has_intercept, ldl, state.point, state.residuals):
        return np.nan
    return dd.to_float(predict_row(state.predictors, 0, state.point_as_row, 0))
