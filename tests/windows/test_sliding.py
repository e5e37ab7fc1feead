"""A sliding window of many panes, whose evaluations use cached ranges of panes."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest

from streamreg.core.durations import SECOND_NS
from streamreg.pipeline.aggregator import KeyedAggregator
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.spec import parse_window

SERIES_COUNT = 2
ALL_SERIES = np.arange(SERIES_COUNT)


def create_window(pane_count):
    window = parse_window({"sliding": f"{pane_count}s", "step": "1s"}).build_window(2, 0)
    KeyedAggregator(window, has_intercept=True).ensure_capacity(SERIES_COUNT)
    return window


def build_rows(series_indices, times_seconds, rng):
    stream_times_seconds = times_seconds.copy()
    for series_index in ALL_SERIES:
        is_in_series = series_indices == series_index
        stream_times_seconds[is_in_series] = np.maximum.accumulate(times_seconds[is_in_series])
    values = np.zeros((2, len(times_seconds), 2))
    values[..., 0] = rng.normal(size=values.shape[:2])
    times_ns = times_seconds * SECOND_NS, stream_times_seconds * SECOND_NS
    return RowBatch(series_indices, *times_ns, values)


@pytest.mark.parametrize("pane_count", [1, 2, 37, 256, 1000])
@pytest.mark.parametrize("batch_size", [7, 3000])
def test_each_evaluation_has_exactly_the_earlier_rows_of_its_window(pane_count, batch_size):
    rng, row_count = np.random.default_rng(pane_count), 3000
    advances = rng.choice([0, 1, 3, 700], row_count, p=[0.4, 0.5, 0.099, 0.001])
    delays = rng.integers(0, pane_count + 5, row_count) * (rng.random(row_count) < 0.2)
    times = advances.cumsum() - delays - 1200
    rows = build_rows(rng.choice(ALL_SERIES, row_count), times, rng)
    window = create_window(pane_count)

    def assert_moments_match(moments, index, row):
        is_in_window = rows.series_indices[: row + 1] == rows.series_indices[row]
        is_in_window &= times[: row + 1] > rows.stream_times_ns[row] // SECOND_NS - pane_count
        x, y = rows.values[:, : row + 1, 0][:, is_in_window]
        assert moments.nobs[index] == len(x)
        assert moments.min_max[index, 0].tolist() == [x.min(), x.max()]
        assert moments.comoment[index, 1, 0] == pytest.approx((x - x.mean()) @ (y - y.mean()))

    for start in range(0, row_count, batch_size):
        batch = rows.select_rows(slice(start, start + batch_size))
        update = window.update(batch, batch.event_times_ns == batch.stream_times_ns)
        for index, row in enumerate(start + np.flatnonzero(update.evaluation_mask)):
            assert_moments_match(update.evaluated_moments, index, row)
        window.close_and_evict(ALL_SERIES)
        last_row = start + len(batch.series_indices) - 1
        assert_moments_match(window.get_moments(batch.series_indices[-1:]), 0, last_row)


def test_memory_of_evaluations_is_independent_of_the_pane_count():
    def measure_peak_bytes(pane_count):
        rows = build_rows(np.zeros(6000, np.int64), np.arange(6000), np.random.default_rng(0))
        window = create_window(pane_count)
        tracemalloc.start()
        window.update(rows, np.ones(6000, np.bool_))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    create_window(10).update(  # Loads the kernels.
        build_rows(ALL_SERIES, ALL_SERIES, np.random.default_rng(0)), np.ones(2, np.bool_)
    )
    assert measure_peak_bytes(5040) < 1.2 * measure_peak_bytes(10)


def test_reads_within_a_step_concatenate_only_the_newest_pane(monkeypatch):
    times = np.minimum(np.arange(520), 499)
    rows = build_rows(np.zeros(520, np.int64), times, np.random.default_rng(0))
    window = create_window(1000)
    window.update(rows.select_rows(slice(500)), None)
    window.get_aggregate(ALL_SERIES)
    find_nodes = mock.Mock(wraps=window._concatenator._find_earlier_panes)
    monkeypatch.setattr(window._concatenator, "_find_earlier_panes", find_nodes)
    for row in range(500, 520):
        window.update(rows.select_rows(slice(row, row + 1)), np.ones(1, np.bool_))
        window.close_and_evict(ALL_SERIES)
        assert window.get_moments(ALL_SERIES).nobs.tolist() == [row + 1, 0]
    assert find_nodes.call_count == 1  # at 513 rows, where the size of a group changes


def test_deleted_series_leaves_nothing_in_the_caches():
    window, rng = create_window(100), np.random.default_rng(0)
    for times in (np.arange(50), np.arange(40, 50)):
        rows = build_rows(np.zeros(len(times), np.int64), times, rng)
        update = window.update(rows, times == 49)
        assert update.evaluated_moments.nobs.tolist() == [len(times)]
        assert window.get_moments(ALL_SERIES).nobs.tolist() == [len(times), 0]
        window.linked_lists.evict_nodes_before(ALL_SERIES, np.full(2, 2**62))
        window.series_state.is_started[:] = False
