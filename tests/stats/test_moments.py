from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamreg.core import double_double_arrays
from streamreg.core.double_double_arrays import Operation
from streamreg.stats import moments
from streamreg.stats.batch_moments import accumulate_batch, try_accumulate_floats
from streamreg.stats.quantiles import MAX_EXACT_ROW_COUNT, MAX_RELATIVE_ERROR, QuantileSketch

moderate_floats = st.floats(1e-30, 1e30) | st.floats(-1e30, -1e-30)


def to_fraction(pair):
    return Fraction(pair[0]) + Fraction(pair[1])


def to_double_double(columns):
    return np.stack([double_double_arrays.from_floats(column) for column in columns])


@given(moderate_floats, moderate_floats, st.sampled_from(Operation))
def test_double_double_arithmetic_has_thirty_digits(a, b, operation):
    left, right = (np.array([[value, value * 2.0**-60 / 3]]) for value in (a, b))
    x, y = to_fraction(left[0]), to_fraction(right[0])
    expected = [x + y, x - y, x * y, x / y][operation]
    magnitude = abs(x) + abs(y) if operation < Operation.MULTIPLY else abs(expected)
    assert (
        abs(to_fraction(double_double_arrays.apply_operation(operation, left, right)[0]) - expected)
        <= magnitude / 10**30
    )


@given(st.integers(-(2**63), 2**63 - 1))
def test_integers_convert_to_double_double_exactly(value):
    assert to_fraction(double_double_arrays.from_integers(np.array([value]))[0]) == value


@pytest.mark.parametrize("row_count", [1, 127, 129, 2048, 2049, 4500])
@pytest.mark.parametrize("weighted", [False, True])
def test_rows_and_batches_give_the_exact_moments(row_count, weighted):
    rng = np.random.default_rng(row_count)
    columns = rng.normal(size=(2, row_count)) + np.array([[1.8e9], [0]])
    weights = rng.lognormal(size=row_count) if weighted else np.ones(row_count)
    state = moments.allocate_moments(3, 2)
    moments.accumulate_rows(
        state, np.zeros(row_count, np.int64), to_double_double(columns), weights
    )
    accumulate_batch(state, 1, to_double_double(columns), weights if weighted else None)
    assert weighted or try_accumulate_floats(state, 2, columns)
    x, y, w = ([Fraction(value) for value in column] for column in (*columns, weights))
    mean_x, mean_y = (np.dot(w, values) / sum(w) for values in (x, y))
    product = sum(c * (a - mean_x) * (b - mean_y) for a, b, c in zip(x, y, w, strict=True))
    for series_index in range(2 if weighted else 3):
        assert state.nobs[series_index] == row_count
        assert abs(to_fraction(state.mean[series_index, 0]) - mean_x) < 1e-19
        assert abs(to_fraction(state.comoment[series_index, 1]) - product) < 1e-19 * row_count
        assert state.min_max[series_index].tolist() == [[c.min(), c.max()] for c in columns]


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -1e101])
@pytest.mark.parametrize("row", [0, 130, 2999])
def test_batch_with_out_of_range_value_leaves_state_unchanged(invalid_value, row):
    state, columns = moments.allocate_moments(1, 2), np.ones((2, 3000))
    columns[1, row] = invalid_value
    assert not try_accumulate_floats(state, 0, columns)
    assert not any(column.any() for column in state)


def test_rows_accumulate_by_series_index():
    rng = np.random.default_rng(0)
    series_indices, columns = rng.integers(-1, 6000, 20_000), rng.normal(size=(2, 20_000))
    state = moments.allocate_moments(6000, 2)
    moments.accumulate_rows(
        state, series_indices, to_double_double(columns), np.ones(len(series_indices))
    )
    is_included = series_indices != moments.NO_SERIES_INDEX
    assert state.nobs.tolist() == np.bincount(series_indices[is_included]).tolist()
    sums = np.bincount(series_indices[is_included], columns[1, is_included])
    assert state.mean[:, 1, 0] * state.nobs == pytest.approx(sums)


def test_quantiles_are_exact_for_short_series_and_approximate_for_long():
    rng = np.random.default_rng(0)
    short_series, long_series = rng.normal(size=1001), rng.standard_cauchy(MAX_EXACT_ROW_COUNT + 2)
    long_series[0] = 1e12  # An outlier must not reduce the precision of the quartiles.
    quantiles = QuantileSketch(
        np.array([len(short_series), len(long_series)]), np.array([9.0, 1e12])
    )
    quantiles.add(np.zeros(len(short_series), np.int64), short_series)
    assert not quantiles.is_complete
    quantiles.add(np.ones(len(long_series), np.int64), long_series)
    assert (quantiles.is_complete, quantiles.is_exact(0), quantiles.is_exact(1)) == (
        True,
        True,
        False,
    )
    probabilities = np.arange(5) / 4
    assert quantiles.compute_quartiles(0) == pytest.approx(
        np.quantile(short_series, probabilities), rel=1e-15
    )
    assert quantiles.compute_quartiles(1) == pytest.approx(
        np.quantile(long_series, probabilities), rel=MAX_RELATIVE_ERROR
    )
    assert quantiles.compute_quartiles(1)[[0, -1]].tolist() == [
        long_series.min(),
        long_series.max(),
    ]
