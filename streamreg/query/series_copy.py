"""A copy of all that the history of one series is computed from."""

from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Ints
from streamreg.pipeline.closed_windows import WindowFits
from streamreg.pipeline.fit_stage import FitStage
from streamreg.reporting.results import RegressionResults
from streamreg.reporting.snapshot import Snapshot
from streamreg.stats.moments import Moments
from streamreg.windows.segment_times import TimedWindow, read_timed_window
from streamreg.windows.tumbling import TumblingWindow


class TumblingFits(NamedTuple):
    """A series' closed and open windows, oldest first. The last is the current one."""

    fits: WindowFits
    is_final: list[bool]


class SeriesCopy(NamedTuple):
    """One commit's state of a series. It may be read without the replica's lock."""

    snapshot: Snapshot
    results: RegressionResults  # of the current window
    source: TimedWindow | TumblingFits
    baseline: Moments | None  # None unless it is complete


def copy_series(
    stage: FitStage, series_indices: Ints, snapshot: Snapshot, closed_fits: WindowFits | None
) -> SeriesCopy:
    """Copy the only series of `series_indices`. `closed_fits` are those of its log."""
    source: TimedWindow | TumblingFits
    if isinstance(stage.window, TumblingWindow):
        results = stage.aggregator.get_results(series_indices)
        source = _list_tumbling_fits(stage, series_indices, closed_fits)
    else:
        source = read_timed_window(stage.window, series_indices.item())
        results = stage.aggregator.get_window_results(source.aggregate)
    baseline = stage.alerts.baseline.series_state if stage.alerts.baseline else None
    if baseline and baseline.fit.is_fitted[series_indices].item():
        return SeriesCopy(
            snapshot, results, source, tables.take_rows(baseline.moments, series_indices)
        )
    return SeriesCopy(snapshot, results, source, None)


def _list_tumbling_fits(
    stage: FitStage, series_indices: Ints, closed_fits: WindowFits | None
) -> TumblingFits:
    assert isinstance(stage.window, TumblingWindow)
    windows = stage.window.get_retained_windows(series_indices)
    windows = windows or stage.window.get_aggregate(series_indices)
    if stage.restart_history:
        windows = stage.restart_history.clip_start_times(windows)
    assert windows.is_final is not None
    fits = WindowFits.from_results(stage.aggregator.get_window_results(windows))
    if closed_fits is None:
        return TumblingFits(fits, windows.is_final.tolist())
    # A window that was closed for silence is in both, and the retained one may have more rows.
    earlier = np.flatnonzero(closed_fits.start_time_ns < fits.start_time_ns[0])
    earlier = earlier[closed_fits.start_time_ns[earlier].argsort(kind="stable")]
    return TumblingFits(
        _concatenate_rows(tables.take_rows(closed_fits, earlier), fits),
        [True] * len(earlier) + windows.is_final.tolist(),
    )


def _concatenate_rows[T](first: T, second: T) -> T:
    first_count, second_count = (len(tables.list_columns(each)[0]) for each in (first, second))
    result = tables.take_rows(second, np.r_[np.zeros(first_count, np.int64), :second_count])
    for target, source in zip(tables.list_columns(result), tables.list_columns(first), strict=True):
        target[:first_count] = source
    return result
