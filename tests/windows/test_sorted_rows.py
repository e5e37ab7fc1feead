"""The count window and the reorder buffer on rows far out of order, against Python's sort."""

import bisect

import numpy as np
import pytest

from streamreg.core import tables
from streamreg.pipeline.reorder_buffer import ReorderBuffer
from streamreg.stats import ordered_moments
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.count import CountWindow

SERIES_COUNT, WINDOW_SIZE, ROW_COUNT = 2, 300, 4000
ALL_SERIES = np.arange(SERIES_COUNT)


@pytest.fixture(params=["shuffled", "descending_runs", "rare_delays", "few_times"])
def rows(request):
    rng, times_ns = np.random.default_rng(0), np.arange(ROW_COUNT)
    match request.param:
        case "shuffled":
            times_ns -= rng.integers(0, 900, ROW_COUNT) * rng.integers(0, 2, ROW_COUNT)
        case "descending_runs":
            times_ns = times_ns.reshape(-1, 500)[:, ::-1].ravel()
        case "rare_delays":
            times_ns -= rng.choice([0, 20, 400, 900], ROW_COUNT, p=[0.9, 0.097, 0.001, 0.002])
        case "few_times":
            times_ns = (times_ns - rng.integers(0, 900, ROW_COUNT)) // 200 * 200
    return build_rows(rng.integers(0, SERIES_COUNT, ROW_COUNT), times_ns)


def build_rows(series_indices, event_times_ns):
    """The first variable is the row's index."""
    stream_times_ns = event_times_ns.copy()
    for series_index in ALL_SERIES:
        is_in_series = series_indices == series_index
        stream_times_ns[is_in_series] = np.maximum.accumulate(event_times_ns[is_in_series])
    values = np.zeros((2, len(series_indices), 2))
    values[0, :, 0] = np.arange(len(series_indices))
    values[1, :, 0] = np.random.default_rng(1).normal(size=len(series_indices))
    return RowBatch(series_indices, event_times_ns, stream_times_ns, values)


def allocate_series(queues):
    queues.series_state = tables.ensure_capacity(queues.series_state, SERIES_COUNT)
    queues.linked_lists.ensure_capacity(SERIES_COUNT, 0)
    return queues


class StoredChunks(dict):
    """Keeps only the chunks that were marked dirty, as the state topic does."""

    def commit_and_restore(self, source, target):
        links, content = source.linked_lists.links, source.linked_lists.content
        for node in np.flatnonzero(links.is_dirty & links.is_live):
            self[links.series_index[node], links.key[node]] = [
                each[node].copy() for each in content
            ]
        allocate_series(target).series_state = tables.take_rows(source.series_state, ALL_SERIES)
        nodes = target.linked_lists.get_or_insert_nodes(*np.array(list(self)).T.copy())
        for index, column in enumerate(target.linked_lists.content):
            column[nodes] = [chunk[index] for chunk in self.values()]
        target.evict_stale_nodes(ALL_SERIES)
        return target


def split_rows(rows, batch_size):
    for start in range(0, len(rows.series_indices), batch_size):
        yield start, rows.select_rows(slice(start, start + batch_size))


def run_window(rows, batch_size, is_restored=False):
    """Return the late rows, the moments after each in-order row, and the final accumulators."""
    window, stored = allocate_series(CountWindow(2, WINDOW_SIZE, 0)), StoredChunks()
    late_rows, evaluations = [], []
    for start, batch in split_rows(rows, batch_size):
        update = window.update(batch, batch.event_times_ns == batch.stream_times_ns)
        late_rows += (start + update.late_rows).tolist()
        evaluations.append(update.evaluated_moments)
        if is_restored:
            window = stored.commit_and_restore(window, CountWindow(2, WINDOW_SIZE, 0))
    evaluated = evaluations[0]._make(map(np.concatenate, zip(*evaluations, strict=True)))
    return late_rows, evaluated, window.get_aggregate(ALL_SERIES).window_moments


def test_count_window_holds_the_newest_rows_after_every_row(rows):
    windows, expected_late_rows, expected_means = [[], []], [], []
    for row, (series_index, time_ns, stream_time_ns) in enumerate(zip(*rows[:3], strict=True)):
        window = windows[series_index]
        bisect.insort(window, (time_ns, row))
        if len(window) > WINDOW_SIZE and window.pop(0)[1] == row:
            expected_late_rows.append(row)
        if time_ns == stream_time_ns:
            expected_means.append(sum(index for _, index in window) / len(window))
    whole = ordered_moments.allocate_ordered_moments(SERIES_COUNT, 2)
    retained = rows.select_rows(np.array([row for window in windows for _, row in window]))
    ordered_moments.accumulate_ordered_rows(whole, retained, None)
    expected = ordered_moments.read_window_moments(whole, ALL_SERIES)

    late_rows, evaluated, accumulators = run_window(rows, ROW_COUNT)
    assert late_rows == expected_late_rows
    np.testing.assert_allclose(evaluated.mean[:, 0, 0], expected_means, rtol=1e-14)
    np.testing.assert_equal(accumulators, expected)


@pytest.mark.parametrize(("batch_size", "is_restored"), [(1, False), (333, False), (53, True)])
def test_count_window_is_independent_of_batching_and_restarts(rows, batch_size, is_restored):
    np.testing.assert_equal(run_window(rows, batch_size, is_restored), run_window(rows, ROW_COUNT))


@pytest.mark.parametrize(("batch_size", "is_restored"), [(ROW_COUNT, False), (53, True)])
def test_reorder_buffer_is_a_stable_sort_with_responses_last(rows, batch_size, is_restored):
    has_response = np.random.default_rng(2).random(ROW_COUNT) < 0.5
    rows.values[1, ~has_response, 0] = np.nan
    buffer, stored, outputs = allocate_series(ReorderBuffer(2, 1100)), StoredChunks(), []
    for _, batch in split_rows(rows, batch_size):
        outputs.append(buffer.reorder_rows(batch, ALL_SERIES, None).rows)
        if is_restored:
            buffer = stored.commit_and_restore(buffer, ReorderBuffer(2, 1100))
    outputs.append(buffer.flush_series(ALL_SERIES, np.full(SERIES_COUNT, ROW_COUNT)).rows)

    released = np.concatenate([output.values[0, :, 0] for output in outputs]).astype(int)
    released = released[np.argsort(rows.series_indices[released], kind="stable")]
    expected = np.lexsort((has_response, rows.event_times_ns, rows.series_indices))
    np.testing.assert_array_equal(released, expected)
    assert not len(buffer.get_buffered_series())


def test_late_rows_do_not_move_the_newer_rows():
    window, row_count = allocate_series(CountWindow(2, 200_000, 0)), 86_400
    times_ns = np.roll(np.arange(2 * row_count), row_count)
    rows = build_rows(np.zeros_like(times_ns), times_ns)
    for start, batch in split_rows(rows, 160):
        window.linked_lists.links.is_dirty[:] = False
        window.update(batch, None)
        assert np.count_nonzero(window.linked_lists.links.is_dirty) == 10, start
    accumulators = window.get_aggregate(ALL_SERIES[:1]).window_moments.rows
    assert accumulators.moments.nobs[0] == 2 * row_count
    assert (accumulators.first[0, 0, 0], accumulators.last[0, 0, 0]) == (row_count, row_count - 1)


def test_tombstones_at_most_double_the_memory(rows):
    window = allocate_series(CountWindow(2, WINDOW_SIZE, 0))
    for _, batch in split_rows(rows, 100):
        window.update(batch, None)
        node_count = np.count_nonzero(window.linked_lists.links.is_live)
        assert node_count <= SERIES_COUNT * (2 * WINDOW_SIZE // 16 + 2)


def test_deleted_series_leaves_no_heap_for_its_index(rows):
    window = allocate_series(CountWindow(2, WINDOW_SIZE, 0))
    window.update(rows, None)
    tables.clear_rows(window.series_state, ALL_SERIES)
    window.linked_lists.evict_nodes_before(ALL_SERIES, np.full(SERIES_COUNT, 2**62))
    window.update(rows, None)
    expected = run_window(rows, ROW_COUNT)[2]
    np.testing.assert_equal(window.get_aggregate(ALL_SERIES).window_moments, expected)
