"""Computes the points of a series' history, from its segments or from its tumbling windows."""

from dataclasses import dataclass, field
from itertools import islice, repeat
from typing import Literal, NamedTuple

import numpy as np
from msgspec import UNSET, UnsetType

from streamreg.core.arrays import Ints
from streamreg.core.timestamps import format_timestamps
from streamreg.query.series_copy import SeriesCopy, TumblingFits
from streamreg.query.series_responses import HistoryPoint, LocalCoefficient
from streamreg.reporting.results import CoefficientEstimates, RegressionResults
from streamreg.reporting.snapshot import Method, Window
from streamreg.reporting.snapshot_builder import SnapshotBuilder, build_structs
from streamreg.stats.moments import Moments, allocate_moments, merge_moments
from streamreg.stats.robust import RobustEstimates
from streamreg.stats.segment_prefixes import SegmentedWindow
from streamreg.windows.base import WindowAggregate
from streamreg.windows.segment_times import TimedWindow

type Reference = Literal["baseline", "fit", "all_windows"]


class Timeline(NamedTuple):
    """The points of a history, oldest first."""

    points: list[HistoryPoint]
    event_times_ns: Ints
    reference: Reference


class _Columns(NamedTuple):
    """What differs between the two sources of points."""

    fits: RegressionResults  # of every point but the last, or of all
    start_times_ns: Ints
    event_times_ns: Ints
    segments: Moments
    local_estimates: CoefficientEstimates
    windows: list[Window] | list[UnsetType]


@dataclass(frozen=True, eq=False)
class _StoredResults(RegressionResults):
    """Fits whose robust estimates were computed when they still had segments."""

    robust: RobustEstimates = field(kw_only=True)

    @property
    def methods(self) -> tuple[Method, ...]:
        return "classical", "robust"

    def get_estimates(self, method: Method) -> CoefficientEstimates:
        return self.robust if method == "robust" else super().get_estimates(method)


def build_timeline(copy: SeriesCopy, builder: SnapshotBuilder) -> Timeline:
    """Return the history of a series. Its last point has the coefficients of the snapshot."""
    reference: Reference
    if isinstance(copy.source, TumblingFits):
        columns = _read_tumbling_windows(copy, copy.source)
        reference, reference_fit = "all_windows", _pool_moments(columns.segments)
    else:
        columns = _read_segments(copy, copy.source)
        reference, reference_fit = "fit", copy.results.moments
    if copy.baseline:
        reference, reference_fit = "baseline", copy.baseline
    means, past_count = columns.segments.mean, len(columns.event_times_ns) - 1
    means = np.where(columns.segments.weight[:, None, :1] > 0, means, np.nan)
    predictor = copy.results.with_moments(reference_fit).predictor
    expected = predictor.compute_estimates(np.ascontiguousarray(means.transpose(1, 0, 2)))
    past_coefficients = islice(builder.iter_coefficients(columns.fits), past_count)
    points = build_structs(
        HistoryPoint,
        event_time=format_timestamps(columns.event_times_ns),
        nobs=np.append(columns.fits.moments.nobs[:past_count], copy.snapshot.fit.nobs),
        coefficients=[*past_coefficients, copy.snapshot.coefficients],
        start_time=format_timestamps(columns.start_times_ns),
        segment_nobs=columns.segments.nobs,
        mean_observed=means[:, -1, 0],
        mean_expected=expected,
        mean_residual=means[:, -1, 0] - expected,
        mean_predictors=means[:, :-1, 0],
        local_coefficients=_build_local_coefficients(columns.local_estimates, builder),
        window=columns.windows,
    )
    return Timeline(points, columns.event_times_ns, reference)


def _read_segments(copy: SeriesCopy, source: TimedWindow) -> _Columns:
    results, windows = copy.results, source.aggregate.window_moments
    assert results.max_event_times_ns is not None
    # A late row that bypasses the reorder buffer closes its segment ahead of the rows held there.
    times_ns = np.append(source.boundary_times_ns, results.max_event_times_ns)
    times_ns = np.minimum.accumulate(times_ns[::-1])[::-1]
    segmented = SegmentedWindow(windows)
    lengths = segmented.list_prefix_lengths()
    lengths = lengths[times_ns[lengths - 1] < times_ns[lengths]]  # the last of those at one time
    times_ns = np.append(times_ns[lengths - 1], times_ns[-1])
    prefixes = WindowAggregate(np.zeros_like(lengths), segmented.merge_prefixes(lengths))
    segments = segmented.merge_ranges(lengths)
    local_fits = results.with_moments(segments)
    local_estimates = local_fits.classical.coefficients
    if absent := local_fits.absent_levels:  # It would be drawn beside a different contrast.
        local_estimates.value[absent.is_rebased[:, int(not results.has_intercept) :]] = np.nan
    if windows.squared_weight_moments:  # Decay weights are not precisions.
        local_estimates.std_error[:] = np.nan
    return _Columns(
        RegressionResults.from_window(
            prefixes,
            results.window_type,
            results.has_intercept,
            level_columns=results.level_columns,
        ),
        np.append(min(source.first_time_ns, times_ns[0]), times_ns[:-1]),
        times_ns,
        segments,
        local_estimates,
        [UNSET] * len(times_ns),
    )


def _read_tumbling_windows(copy: SeriesCopy, source: TumblingFits) -> _Columns:
    fits = source.fits
    windows = build_structs(
        Window,
        type=repeat(copy.results.window_type),
        start=format_timestamps(fits.start_time_ns),
        end=format_timestamps(fits.end_time_ns),
        final=source.is_final,
    )
    return _Columns(
        _StoredResults(
            fits.moments,
            copy.results.has_intercept,
            level_columns=copy.results.level_columns,
            robust=fits.robust,
        ),
        fits.start_time_ns,
        fits.max_event_time_ns,
        fits.moments,
        fits.robust,
        [*windows[:-1], copy.snapshot.window],
    )


def _pool_moments(parts: Moments) -> Moments:
    pooled = allocate_moments(1, parts.variable_count)
    merge_moments(pooled, np.zeros(len(parts.nobs), np.int64), parts)
    return pooled


def _build_local_coefficients(
    estimates: CoefficientEstimates, builder: SnapshotBuilder
) -> list[tuple[LocalCoefficient, ...]]:
    terms, bounds = (
        builder.formula.coefficient_names,
        estimates.compute_interval(builder.confidence_level),
    )
    return [
        tuple(map(LocalCoefficient, terms, *columns, strict=True))
        for columns in np.stack([estimates.value, *bounds], axis=1).tolist()
    ]
