"""A row changes its accumulator by the same bits, alone or in the lanes of a vector."""

import numpy as np
import pytest

from streamreg.core import tables
from streamreg.stats.moments import NO_SERIES_INDEX, accumulate_rows, allocate_moments
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.cumulative import CumulativeWindow
from streamreg.windows.exponential import ExponentialWindow

SERIES_COUNT, ROW_COUNT = 12, 900


def generate_rows(variable_count):
    """The values have low parts, repeats and zeros of both signs. Some rows have no series."""
    rng = np.random.default_rng(variable_count)
    values = np.zeros((variable_count, ROW_COUNT, 2))
    values[..., 0] = rng.normal(1e6, 3, (variable_count, ROW_COUNT))
    values[..., 1] = values[..., 0] * rng.uniform(-1e-17, 1e-17, (variable_count, ROW_COUNT))
    values[0] = 0.0
    values[0, :, 0] = rng.choice([-0.0, 0.0, 1.0], ROW_COUNT)
    values[4:] = values[4:] * (rng.random((1, ROW_COUNT, 1)) < 0.1)
    times_ns = np.arange(ROW_COUNT) * 10**9
    series_indices = rng.integers(NO_SERIES_INDEX, SERIES_COUNT, ROW_COUNT)
    return RowBatch(series_indices, times_ns, times_ns, values)


def get_bytes(table):
    return {path: column.tobytes() for path, column in tables.iter_columns(table)}


@pytest.mark.parametrize("variable_count", [2, 7])
@pytest.mark.parametrize("half_life_ns", [None, 50 * 10**9])
def test_a_batch_equals_its_rows_one_by_one(variable_count, half_life_ns):
    rows, states = generate_rows(variable_count), []
    for batch_size in (ROW_COUNT, 3):  # Three rows never fill the lanes.
        window = CumulativeWindow(variable_count)
        if half_life_ns:
            window = ExponentialWindow(variable_count, half_life_ns)
        window.series_state = tables.ensure_capacity(window.series_state, SERIES_COUNT)
        for start in range(0, ROW_COUNT, batch_size):
            window.update(rows.select_rows(slice(start, start + batch_size)), None)
        states.append(get_bytes(window.series_state))
    assert states[0] == states[1]


@pytest.mark.parametrize("variable_count", [2, 7])
def test_weighted_rows_in_lanes_match_numpy(variable_count):
    rows = generate_rows(variable_count)
    weights = np.random.default_rng(0).uniform(0.1, 9, ROW_COUNT)
    moments = allocate_moments(SERIES_COUNT, variable_count)
    accumulate_rows(moments, rows.series_indices, rows.values, weights)
    for index in range(SERIES_COUNT):
        is_own = rows.series_indices == index
        values, own_weights = rows.values[:, is_own, 0], weights[is_own]
        expected = np.cov(values, aweights=own_weights, ddof=0) * own_weights.sum()
        triangle = expected[np.tri(variable_count, dtype=bool)]
        np.testing.assert_allclose(moments.comoment[index, :, 0], triangle, rtol=1e-7)
        np.testing.assert_array_equal(moments.min_max[index].T, [values.min(1), values.max(1)])
        assert moments.nobs[index] == is_own.sum()
