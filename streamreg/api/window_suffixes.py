"""Reads a library model's window, of any kind, as the suffixes that `predict_one` updates."""

import numpy as np

from streamreg.api.prediction_kernel import WindowSuffixes
from streamreg.api.regressions import SINGLE_SERIES, Regression, UnorderedRegression
from streamreg.core import tables
from streamreg.core.timestamps import NO_TIME
from streamreg.stats.moments import Moments, allocate_moments, merge_moments
from streamreg.stats.ordered_moments import accumulate_ordered_rows, allocate_ordered_moments
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.count import CountWindow
from streamreg.windows.exponential import ExponentialWindow
from streamreg.windows.panes import PaneWindow

_NEVER = np.iinfo(np.int64).max
# A window of more rows than this holds suffixes for is read again once they have all expired.
_MAX_ROW_SUFFIX_BYTES = 2**20


def read_suffixes(regression: Regression) -> WindowSuffixes:
    """Return a copy of the window of `regression`, with the rule by which its rows expire."""
    if isinstance(regression, UnorderedRegression):
        moments = regression.window.series_state.moments
        return _build_single_suffix(tables.take_rows(moments, SINGLE_SERIES), _NEVER)
    window, stream_time = regression.window, regression.stream_time.series_state
    variable_count = len(regression.schema.formula.variables)
    empty = _build_single_suffix(allocate_moments(1, variable_count), NO_TIME)  # until any row
    if not stream_time.is_started[0]:
        return empty
    stream_time_ns, spec = stream_time.stream_time_ns.item(0), regression.window_spec
    match window:
        case CountWindow():
            return _read_row_suffixes(window, spec.length, variable_count, stream_time_ns)
        case PaneWindow():
            pane_count = spec.length // (spec.step_ns or spec.length)
            return _read_pane_suffixes(window, pane_count) or empty
        case ExponentialWindow(half_life_ns=half_life_ns):
            # Stored weights are relative to the start of the epoch, until the next one.
            start_ns = stream_time_ns - stream_time_ns % half_life_ns
            end_ns = min(start_ns + half_life_ns, _NEVER)
            suffixes = _build_single_suffix(window.get_moments(SINGLE_SERIES), end_ns)
            return suffixes._replace(min_time_ns=start_ns, half_life_ns=half_life_ns)
    return _build_single_suffix(window.get_moments(SINGLE_SERIES), _NEVER)


def _build_single_suffix(moments: Moments, expiry: int) -> WindowSuffixes:
    return WindowSuffixes(moments, np.array([expiry]))


def _read_pane_suffixes(window: PaneWindow, pane_count: int) -> WindowSuffixes | None:
    pool, last_pane = window.linked_lists, window.series_state.current_pane[SINGLE_SERIES]
    nodes, _ = pool.find_nodes_in_range(SINGLE_SERIES, last_pane - pane_count + 1, last_pane)
    if not len(nodes):
        return None
    newest_first = tables.take_rows(pool.content.accumulators.rows.moments, nodes[::-1])
    # Merges run in order, so merging each entry into the next gives cumulative sums.
    merge_moments(newest_first, np.arange(1, len(nodes)), newest_first)
    return WindowSuffixes(
        _reverse_moments(newest_first),
        window.get_pane_start_times(pool.links.key[nodes] + pane_count),
        window.get_pane_start_times(last_pane).item(),
    )


def _read_row_suffixes(
    window: CountWindow, window_size: int, variable_count: int, stream_time_ns: int
) -> WindowSuffixes:
    accumulator = allocate_ordered_moments(1, variable_count)
    batches = window.iter_window_rows(SINGLE_SERIES)
    oldest_rows = next(batches)
    for rows in batches:
        accumulate_ordered_rows(accumulator, rows, None)
    series_indices, _, _, values = oldest_rows
    max_suffix_count = _MAX_ROW_SUFFIX_BYTES // tables.get_row_bytes(accumulator.rows.moments)
    is_suffix_start = np.arange(len(series_indices))[::-1] <= max_suffix_count
    times_ns = np.zeros_like(series_indices)
    rows = RowBatch(series_indices, times_ns, times_ns, np.ascontiguousarray(values[:, ::-1]))
    moments = _reverse_moments(accumulate_ordered_rows(accumulator, rows, is_suffix_start))
    # A suffix lasts until it and the added rows exceed the window.
    return WindowSuffixes(moments, window_size - moments.nobs + 1, stream_time_ns, True)


def _reverse_moments(moments: Moments) -> Moments:
    return tables.take_rows(moments, np.arange(len(moments.nobs))[::-1])
