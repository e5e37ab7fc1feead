"""The segments of every window kind, against the same rows in numpy or in exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from streamreg.core import tables
from streamreg.core.durations import SECOND_NS
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.spec import parse_window

ONLY_SERIES = np.zeros(1, np.int64)
HALF_LIFE_SECONDS = 400
HALF_LIFE = {"half_life": f"{HALF_LIFE_SECONDS}s"}


def create_window(setting):
    window = parse_window(setting).build_window(3, 0)
    window.series_state = tables.ensure_capacity(window.series_state, 1)
    if window.linked_lists:
        window.linked_lists.ensure_capacity(1, 0)
    return window


def read_segments(setting, times_seconds, rows):
    """Return the row counts, weights, means, L and D of the segments."""
    window, times_ns = create_window(setting), times_seconds * SECOND_NS
    values = np.stack([rows.T, np.zeros_like(rows.T)], axis=2).copy()
    window.update(RowBatch(np.zeros_like(times_ns), times_ns, times_ns, values), None)
    aggregate = window.get_aggregate(ONLY_SERIES)
    segments = aggregate.window_moments.segments
    count = segments.count[0]
    assert not any(column[0, count:].any() for column in segments[2:])
    factors = np.zeros((count, 3, 3))
    factors[:, np.tri(3, dtype=bool)] = segments.factors[0, :count]
    return (
        segments.row_count[0, :count],
        segments.weight[0, :count] * aggregate.weight_scale,
        segments.mean[0, :count] + segments.origin[0],
        np.tril(factors, -1) + np.eye(3),
        factors.diagonal(axis1=1, axis2=2) * aggregate.weight_scale,
    )


def assert_segments_partition_rows(setting, times_seconds, window_row_count=None):
    """Check that the segments are consecutive ranges of the last rows. Return their row counts."""
    rng, row_count = np.random.default_rng(0), len(times_seconds)
    rows = rng.normal(size=(row_count, 3)) + np.outer(np.arange(row_count), [0.01, 0, 0.03]) + 50
    row_weights = np.ones(row_count)
    if setting == HALF_LIFE:
        row_weights = 0.5 ** ((times_seconds[-1] - times_seconds) / HALF_LIFE_SECONDS)
    row_counts, weights, means, lower, pivots = read_segments(setting, times_seconds, rows)
    assert row_counts.sum() == (window_row_count or row_count)
    ends = row_count - row_counts.sum() + row_counts.cumsum()
    for index, (start, end) in enumerate(zip(ends - row_counts, ends, strict=True)):
        mean = np.average(rows[start:end], 0, row_weights[start:end])
        deviations = rows[start:end] - mean
        assert weights[index] == pytest.approx(row_weights[start:end].sum(), rel=1e-12)
        np.testing.assert_allclose(means[index], mean, rtol=1e-13)
        np.testing.assert_allclose(
            lower[index] * pivots[index] @ lower[index].T,
            deviations.T * row_weights[start:end] @ deviations,
            rtol=1e-10,
            atol=1e-11 * weights[index],
        )
    return row_counts


@pytest.mark.parametrize("row_count", [1, 2, 31, 32, 33, 63, 64, 66, 1000, 1023, 1024, 70_001])
@pytest.mark.parametrize("setting", [None, {"tumbling": "1d"}, {"rows": 100_000}], ids=str)
def test_all_rows_are_in_16_to_32_segments_of_equal_length(setting, row_count):
    row_counts = assert_segments_partition_rows(setting, np.arange(row_count))
    assert min(row_count, 16) <= len(row_counts) <= 32
    assert len(set(row_counts[:-1])) <= 1
    assert row_counts[0] / 2 <= row_counts[-1] < 1.5 * row_counts[0]


@pytest.mark.parametrize(
    ("setting", "row_count", "window_row_count", "min_segment_count"),
    [
        ({"sliding": "1h"}, 10, 10, 5),
        ({"sliding": "1h"}, 200, 200, 16),
        ({"sliding": "1h"}, 9000, 3600, 28),
        ({"sliding": "1h", "step": "1s"}, 9000, 3600, 28),
        ({"sliding": "1h", "step": "10m"}, 9001, 3001, 20),
        ({"sliding": "1h", "step": "1h"}, 9000, 1800, 16),
        ({"sliding": "100d"}, 9000, 9000, 4),
    ],
    ids=str,
)
def test_sliding_window_has_segments_however_few_steps_have_rows(
    setting, row_count, window_row_count, min_segment_count
):
    row_counts = assert_segments_partition_rows(setting, np.arange(row_count), window_row_count)
    assert min_segment_count <= len(row_counts) <= 32
    assert row_counts.max() <= 4 * row_counts.min()


@pytest.mark.parametrize("seed", range(20))
def test_sliding_segments_are_balanced_under_bursts(seed):
    rng = np.random.default_rng(seed)
    times_seconds = np.repeat(np.arange(0, 3600, 60), rng.lognormal(1, 2, 60).astype(int))
    row_counts = assert_segments_partition_rows({"sliding": "1h"}, times_seconds)
    assert 4 <= len(row_counts) <= 32
    assert row_counts.max() <= 5 * row_counts.min()


def test_segments_under_decay_grow_to_a_quarter_of_the_half_life():
    assert set(assert_segments_partition_rows(HALF_LIFE, np.arange(200))) == {8}
    row_counts = assert_segments_partition_rows(HALF_LIFE, np.arange(20_000))
    assert len(row_counts) >= 28
    assert set(row_counts[1:-1]) == {HALF_LIFE_SECONDS // 4}


def test_rows_after_a_gap_that_expires_every_segment_get_segments_of_their_own():
    times_seconds = np.append(np.arange(5000), 5000 + 20 * HALF_LIFE_SECONDS + np.arange(40))
    assert len(assert_segments_partition_rows(HALF_LIFE, times_seconds)) >= 16


def test_forgotten_first_rows_cost_no_precision():
    rows = np.random.default_rng(0).normal(size=(60_000, 3))
    rows[:10] += 1e15
    row_counts, _, means, _, _ = read_segments(HALF_LIFE, np.arange(len(rows)), rows)
    weights = 2 ** (np.arange(row_counts[-1]) / HALF_LIFE_SECONDS)
    expected = np.average(rows[-row_counts[-1] :], 0, weights)
    np.testing.assert_allclose(means[-1], expected, rtol=1e-10)


def test_near_collinear_predictors_and_a_near_perfect_fit_keep_their_digits():
    rng, times_seconds = np.random.default_rng(0), np.arange(512)
    a = 1.8e9 + 1e4 * times_seconds
    b = 3 * a + 1e-3 * rng.normal(size=512)  # 1 - R^2 is near 1e-17 within a segment.
    rows = np.column_stack([a, b, a + b + 1e-3 * rng.normal(size=512)])
    row_counts, _, _, _, pivots = read_segments(None, times_seconds, rows)

    exact = np.vectorize(Fraction)(rows[: row_counts[0]])
    exact -= exact.sum(axis=0) / len(exact)
    matrix = exact.T @ exact
    for pivot in pivots[0]:
        assert pivot == pytest.approx(float(matrix[0, 0]), rel=1e-6)
        matrix = (matrix - np.outer(matrix[0], matrix[0]) / matrix[0, 0])[1:, 1:]
