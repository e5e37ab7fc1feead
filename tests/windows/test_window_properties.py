"""Properties that hold for every window kind, tested on seeded random streams."""

import copy

import numpy as np
import pytest

from streamreg.core import tables
from streamreg.core.durations import SECOND_NS
from streamreg.stats.least_squares import solve_least_squares
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.spec import parse_window

SERIES_COUNT = 3
VARIABLE_COUNT = 3
ALL_SERIES = np.arange(SERIES_COUNT)
LATENESS_NS = 3 * SECOND_NS
WINDOW_SETTINGS = {
    "cumulative": None,
    "exponential": {"half_life": "30s"},
    "tumbling": {"tumbling": "60s"},
    "sliding": {"sliding": "60s", "step": "5s"},
    "count": {"rows": 40},
}


@pytest.fixture(params=WINDOW_SETTINGS)
def spec(request):
    return parse_window(WINDOW_SETTINGS[request.param])


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def create_window(spec):
    window = spec.build_window(VARIABLE_COUNT, LATENESS_NS)
    window.series_state = tables.ensure_capacity(window.series_state, SERIES_COUNT)
    if window.linked_lists:
        window.linked_lists.ensure_capacity(SERIES_COUNT, 0)
    return window


def generate_rows(rng, row_count=600):
    """Return rows that include ties, reordered, late and ignored rows, and cross the epoch."""
    series_indices = rng.choice(
        [NO_SERIES_INDEX, *ALL_SERIES], row_count, p=[0.04, 0.32, 0.32, 0.32]
    )
    delays_seconds = rng.choice([0, 2, 150], row_count, p=[0.8, 0.15, 0.05])
    event_times_ns = (rng.integers(0, 2, row_count).cumsum() - delays_seconds - 50) * SECOND_NS
    stream_times_ns = event_times_ns.copy()
    for series_index in ALL_SERIES:
        is_in_series = series_indices == series_index
        stream_times_ns[is_in_series] = np.maximum.accumulate(event_times_ns[is_in_series])
    values = np.zeros((VARIABLE_COUNT, row_count, 2))
    # Multiples of 2**-10, so that the tests can shift them without rounding.
    values[..., 0] = np.round(rng.normal(size=(VARIABLE_COUNT, row_count)) * 1024) / 1024
    return RowBatch(series_indices, event_times_ns, stream_times_ns, values)


def select_in_order_rows(rows):
    return (rows.series_indices != NO_SERIES_INDEX) & (rows.event_times_ns == rows.stream_times_ns)


def list_table_rows(table):
    """Return the bytes of each row of `table`, for exact comparison."""
    columns = [column for _, column in tables.iter_columns(table)]
    return [b"".join(column[i].tobytes() for column in columns) for i in range(len(columns[0]))]


def list_windows(aggregate):
    """Return one comparable tuple for each window in `aggregate`, starting with its series."""
    if aggregate is None:
        return []
    series_indices, accumulators, *metadata = aggregate
    columns = [np.broadcast_to(column, len(series_indices)).tolist() for column in metadata]
    return list(zip(series_indices.tolist(), *columns, list_table_rows(accumulators), strict=True))


def process_rows(window, rows, split_indices=(), after_batch=lambda window: window):
    """Update `window` in batches, and return everything that is observable.

    `after_batch` returns the window with which to continue.
    """
    late_rows, evaluations, closed_windows = [], [], []
    for start, end in zip([0, *split_indices], [*split_indices, None], strict=True):
        batch = rows.select_rows(slice(start, end))
        update = window.update(batch, select_in_order_rows(batch))
        late_rows += (start + update.late_rows).tolist()
        evaluated_rows = (start + np.flatnonzero(update.evaluation_mask)).tolist()
        evaluations += zip(evaluated_rows, list_table_rows(update.evaluated_moments), strict=True)
        closed_windows += list_windows(window.close_and_evict(ALL_SERIES))
        window = after_batch(window)
    return {
        "late_rows": late_rows,
        "evaluations": evaluations,
        "closed_windows": sorted(closed_windows),
        "current_windows": list_windows(window.get_aggregate(ALL_SERIES)),
    }


def draw_split_indices(rng, rows):
    return sorted(rng.integers(0, len(rows.series_indices), 12).tolist())


def compute_estimates(spec, rows):
    window = create_window(spec)
    window.update(rows, None)
    return solve_least_squares(window.get_moments(ALL_SERIES), True).estimate


@pytest.mark.parametrize("is_ordered", [True, False], ids=["ordered", "reordered"])
@pytest.mark.parametrize("split", ["row_by_row", "random"])
def test_any_split_equals_one_batch(spec, rng, split, is_ordered):
    rows = generate_rows(rng)
    if is_ordered:
        rows = rows.select_rows(np.flatnonzero(select_in_order_rows(rows)))
    split_indices = (
        draw_split_indices(rng, rows) if split == "random" else range(len(rows.series_indices))
    )
    expected = process_rows(create_window(spec), rows)
    actual = process_rows(create_window(spec), rows, split_indices)
    assert actual == expected


def test_empty_batch_is_the_identity(spec, rng):
    rows = generate_rows(rng)
    expected = process_rows(create_window(spec), rows, [300])
    assert (
        process_rows(create_window(spec), rows, [0, 300, 300, len(rows.series_indices)]) == expected
    )


def test_series_are_independent(spec, rng):
    rows = generate_rows(rng)
    all_windows = process_rows(create_window(spec), rows)["current_windows"]
    for series_index in ALL_SERIES:
        series_rows = rows.select_rows(np.flatnonzero(rows.series_indices == series_index))
        windows = process_rows(create_window(spec), series_rows)["current_windows"]
        assert windows[series_index] == all_windows[series_index]


def test_restored_state_continues_identically(spec, rng):
    def copy_stored_state(window):
        restored = create_window(spec)
        for (_, source), (_, target) in zip(
            tables.iter_columns(window.series_state),
            tables.iter_columns(restored.series_state),
            strict=True,
        ):
            target[:] = source
        if pool := window.linked_lists:
            nodes = np.flatnonzero(pool.links.is_live)
            new_nodes = restored.linked_lists.get_or_insert_nodes(
                pool.links.series_index[nodes], pool.links.key[nodes]
            )
            for (_, source), (_, target) in zip(
                tables.iter_columns(pool.content),
                tables.iter_columns(restored.linked_lists.content),
                strict=True,
            ):
                target[new_nodes] = source[nodes]
        return restored

    rows = generate_rows(rng)
    split_indices = draw_split_indices(rng, rows)
    expected = process_rows(create_window(spec), rows, split_indices)
    assert process_rows(create_window(spec), rows, split_indices, copy_stored_state) == expected


def test_reading_does_not_change_state(spec, rng):
    def read_and_overwrite_results(window):
        for table in (
            window.get_aggregate(ALL_SERIES).window_moments,
            window.get_moments(ALL_SERIES),
        ):
            tables.clear_rows(table, ALL_SERIES)
        return window

    rows = generate_rows(rng)
    split_indices = draw_split_indices(rng, rows)
    expected = process_rows(create_window(spec), rows, split_indices)
    actual = process_rows(create_window(spec), rows, split_indices, read_and_overwrite_results)
    assert actual == expected


def test_evaluation_does_not_change_state(spec, rng):
    rows, window = generate_rows(rng), create_window(spec)
    update = window.update(rows, None)
    assert (update.evaluation_mask, len(update.evaluated_moments.nobs)) == (None, 0)
    expected = process_rows(create_window(spec), rows)["current_windows"]
    assert list_windows(window.get_aggregate(ALL_SERIES)) == expected


def test_update_does_not_modify_its_arguments(spec, rng):
    rows = generate_rows(rng)
    arguments = rows, select_in_order_rows(rows)
    expected = copy.deepcopy(arguments)
    create_window(spec).update(*arguments)
    np.testing.assert_equal(arguments, expected)


def test_late_row_is_cleared_only_in_the_returned_mask():
    window = create_window(parse_window(WINDOW_SETTINGS["tumbling"]))
    times_ns = np.array([90, 1, 120]) * SECOND_NS
    rows = RowBatch(np.zeros(3, np.int64), times_ns, times_ns, np.ones((VARIABLE_COUNT, 3, 2)))
    window.update(rows.select_rows(slice(1)), None)
    evaluation_mask = np.ones(2, np.bool_)
    update = window.update(rows.select_rows(slice(1, None)), evaluation_mask)
    assert evaluation_mask.tolist() == [True, True]
    assert update.evaluation_mask.tolist() == [False, True]
    assert (update.late_rows.tolist(), update.evaluated_moments.nobs.tolist()) == ([0], [1])


def test_get_moments_equals_the_moments_of_the_aggregate(spec, rng):
    window = create_window(spec)
    window.update(generate_rows(rng), None)
    expected = list_table_rows(window.get_aggregate(ALL_SERIES).window_moments.rows.moments)
    assert list_table_rows(window.get_moments(ALL_SERIES)) == expected


def test_memory_is_bounded(spec, rng):
    rows, window = generate_rows(rng, 20_000), create_window(spec)
    for start in range(0, len(rows.series_indices), 50):
        window.update(rows.select_rows(slice(start, start + 50)), None)
        window.close_and_evict(ALL_SERIES)
    # The sliding window needs the most: 12 panes, and those that one batch adds.
    assert (
        window.linked_lists is None or window.linked_lists.allocated_node_count <= 24 * SERIES_COUNT
    )
    assert {len(column) for _, column in tables.iter_columns(window.series_state)} == {SERIES_COUNT}


def test_time_shift_by_whole_windows_preserves_estimates(spec, rng):
    rows, shift_ns = generate_rows(rng), 30_000_000 * 60 * SECOND_NS
    series_indices, event_times_ns, stream_times_ns, values = rows
    shifted = RowBatch(
        series_indices, event_times_ns + shift_ns, stream_times_ns + shift_ns, values
    )
    np.testing.assert_array_equal(compute_estimates(spec, shifted), compute_estimates(spec, rows))


def test_slopes_follow_shifts_and_rescalings(spec, rng):
    rows = generate_rows(rng)
    scales, values = np.array([3.0, -0.25, 40.0]), rows.values.copy()
    values[..., 0] = values[..., 0] * scales[:, None] + np.array([1e9, -1e6, 1e8])[:, None]
    expected = compute_estimates(spec, rows)[:, 1:] * scales[-1] / scales[:-1]
    actual = compute_estimates(spec, rows._replace(values=values))[:, 1:]
    assert np.isfinite(expected).any()  # A tumbling window that has just opened has no fit.
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
