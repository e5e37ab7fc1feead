"""Fits the line from which a forecast is made, with variances that allow for autocorrelation."""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.core.timestamps import NO_TIME
from streamreg.stats import line_sums
from streamreg.stats.least_squares import solve_least_squares
from streamreg.stats.line_sums import (
    EMPTY_SUMS,
    LineSums,
    Noise,
    compute_level,
    compute_residual_variance,
    compute_slope,
    compute_white_variance,
    estimate_noise,
    load_sums,
    merge_sums,
    store_sums,
)
from streamreg.stats.moments import Moments
from streamreg.stats.packed_triangles import get_packed_index
from streamreg.stats.recent_segments import SEGMENT_COUNT, RecentSegments, add_row
from streamreg.stats.suffix_selection import WHOLE_WINDOW, is_step, select_suffix

NO_HISTORY = -1  # in place of the index of a row's history
_MIN_RESIDUAL_DF = 3
_MIN_DIFFERENCE_COUNT = 16
# The long-run variance of AR(1) noise is trusted within these multiples of that of block means.
_MIN_LONG_RUN_RATIO, _MAX_LONG_RUN_RATIO = 0.5, 8.0
_MIN_CURVED_SLOPE_CHANGE = 0.1


class WindowFits(NamedTuple):
    """The least-squares fits of whole windows. x is the predictor along which forecasts run."""

    row_count: Floats  # under decay, the effective number
    mean: Floats  # (fits, variables, 2)
    slopes: Floats  # (fits, predictors), 0 where aliased
    xx: Floats  # the variation of x that the other predictors leave; NaN if there is no line
    residual_variance: Floats
    min_x: Floats
    max_x: Floats
    nobs: Ints

    @classmethod
    def from_moments(cls, moments: Moments, x_index: int, row_counts: Floats) -> WindowFits:
        """Solve `moments`, with their weights scaled to total `row_counts`."""
        solution = solve_least_squares(moments, has_intercept=True)
        df = row_counts - np.isfinite(solution.estimate).sum(axis=1)
        with np.errstate(all="ignore"):
            scale = np.where(df >= _MIN_RESIDUAL_DF, row_counts / moments.weight[:, 0], np.nan)
            return cls(
                row_counts,
                moments.mean,
                np.nan_to_num(solution.estimate[:, 1:]),
                scale / solution.unit_variance[:, 1 + x_index],
                scale * solution.sse / df,
                moments.min_max[:, x_index, 0].copy(),
                moments.min_max[:, x_index, 1].copy(),
                moments.nobs,
            )


class TrendLines(NamedTuple):
    """A line for each fit, with the other predictors at their means. NaN where there is none."""

    x: Floats  # of the newest row
    level: Floats  # at `x`
    slope: Floats
    row_count: Floats
    span: Floats  # of the rows, in x
    span_ns: Floats
    history_span_ns: Floats  # of all segments, which may reach beyond the window
    mean_age: Floats  # `x` minus the mean of the rows
    mean_variance: Floats  # of the level at the mean of the rows
    slope_variance: Floats
    df: Floats
    first_time_ns: Ints  # NO_TIME if the rows are older than the segments
    is_whole_window: Mask
    is_curved: Mask
    has_autocorrelation: Mask  # False where too few rows are in segments to estimate it

    def compute_std_error(self, distance: Floats | float) -> Floats:
        """Return the standard error of the level at `x + distance`."""
        variance = self.mean_variance + self.slope_variance * (self.mean_age + distance) ** 2
        return np.sqrt(variance)


class LineSettings(NamedTuple):
    x_index: int
    threshold: float
    max_age_ns: int  # of a suffix's first row


class _Workspace(NamedTuple):
    vectors: Floats  # (2, variables)
    segments: Floats  # (segments, fields of LineSums)
    suffixes: Floats


def fit_trend_lines(
    segments: RecentSegments, indices: Ints, fits: WindowFits, settings: LineSettings
) -> TrendLines:
    """Return the line of each history in `indices`, whose windows are `fits`."""
    no_values = np.zeros((segments.origin.shape[1], 0, 2))
    is_evaluated = np.ones(len(indices), np.bool_)
    return update_trend_lines(segments, indices, indices, no_values, is_evaluated, fits, settings)


def update_trend_lines(
    segments: RecentSegments,
    indices: Ints,
    times_ns: Ints,
    values: Floats,
    is_evaluated: Mask,
    fits: WindowFits,
    settings: LineSettings,
) -> TrendLines:
    """Add each row of `values` to its history, and return the line after each evaluated row.

    `fits` has the window after each evaluated row.
    """
    count = len(fits.row_count)
    lines = TrendLines._make(
        [*np.full((11, count), np.nan), np.full(count, NO_TIME), *np.zeros((3, count), np.bool_)]
    )
    workspace = _Workspace(
        np.empty((2, len(values))), *np.empty((2, SEGMENT_COUNT, line_sums.FIELD_COUNT))
    )
    _update_lines(
        segments, indices, times_ns, values, is_evaluated, fits, settings, workspace, lines
    )
    return lines


@kernel
def _update_lines(
    segments: RecentSegments,
    indices: Ints,
    times_ns: Ints,
    values: Floats,
    is_evaluated: Mask,
    fits: WindowFits,
    settings: LineSettings,
    workspace: _Workspace,
    lines: TrendLines,
) -> None:
    fit = 0
    for row, index in enumerate(indices):
        if index != NO_HISTORY and values.shape[1]:
            add_row(segments, index, times_ns[row], values, row, workspace.vectors)
        if is_evaluated[row]:
            if fits.xx[fit] > 0:
                _fit_line(segments, index, fits, fit, settings, workspace, lines)
            fit += 1


@helper
def _fit_line(
    history: RecentSegments,
    index: int,
    fits: WindowFits,
    fit: int,
    settings: LineSettings,
    workspace: _Workspace,
    lines: TrendLines,
) -> None:
    x_index, mean, max_jumps = settings.x_index, fits.mean[fit], history.max_jump[index]
    origin, newest_x = history.origin[index, x_index], history.newest_row[index, x_index]
    if history.row_count[index, 0] == 0:
        origin = fits.max_x[fit]
    overlap_count, inside_count = _project_segments(history, index, fits, fit, settings, workspace)
    segments, suffixes = workspace.segments[:overlap_count], workspace.suffixes
    mean_x = (mean[x_index, 0] - origin) + mean[x_index, 1] - newest_x
    inside = load_sums(suffixes[max(inside_count - 1, 0)])
    whole = _build_window_sums(fits, fit, x_index, mean_x, inside, inside_count > 0)
    threshold, history_row_count = settings.threshold - mean[-1, 0], 0.0
    for row_count in history.row_count[index]:
        history_row_count += row_count
    last, reference_noise = select_suffix(
        whole, segments, suffixes, max_jumps, inside_count, history_row_count, threshold
    )
    is_whole = last == WHOLE_WINDOW
    if not is_whole and (last < 0 or suffixes[last, 0] < 2 + _MIN_RESIDUAL_DF):
        return
    sums = whole if is_whole else load_sums(suffixes[last])
    used_segments = segments[: inside_count if is_whole else last + 1]
    noise = estimate_noise(sums)
    if not is_whole and reference_noise.row_count > sums.row_count:
        noise = _borrow_autocorrelation(sums, noise, reference_noise)
    mean_scale, slope_scale, df = _estimate_variance_scales(sums, noise, used_segments)
    row_count, slope = sums.row_count, compute_slope(sums)
    lines.x[fit], lines.level[fit] = origin + newest_x, mean[-1, 0] + compute_level(sums, 0.0)
    lines.slope[fit], lines.row_count[fit], lines.mean_age[fit] = slope, row_count, -sums.mean_x
    # Twice the mean age is exact for evenly spaced rows.
    lines.span[fit] = min(-2 * sums.mean_x, origin + newest_x - fits.min_x[fit])
    lines.mean_variance[fit], lines.df[fit] = mean_scale / row_count, df
    lines.slope_variance[fit], lines.is_whole_window[fit] = slope_scale / sums.xx, is_whole
    lines.has_autocorrelation[fit] = sums.difference_count >= min(
        _MIN_DIFFERENCE_COUNT, row_count / 4
    )
    start_ns = _find_first_time(history, index, row_count)
    if start_ns != NO_TIME:
        lines.span_ns[fit] = history.newest_time_ns[index] - start_ns
    history_start_ns = _find_first_time(history, index, history_row_count)
    lines.history_span_ns[fit] = history.newest_time_ns[index] - history_start_ns
    if is_whole:
        lines.first_time_ns[fit] = _find_first_time(history, index, float(fits.nobs[fit]))
        return
    lines.first_time_ns[fit] = start_ns
    is_curved = abs(slope - compute_slope(whole)) > _MIN_CURVED_SLOPE_CHANGE * abs(slope)
    for segment in range(max(last, 1), min(last + 3, overlap_count)):
        is_curved = is_curved and not is_step(segments, suffixes, max_jumps, segment)
    lines.is_curved[fit] = is_curved


@helper
def _project_segments(
    history: RecentSegments,
    index: int,
    fits: WindowFits,
    fit: int,
    settings: LineSettings,
    workspace: _Workspace,
) -> tuple[int, int]:
    """Fill the workspace's segments and suffixes, in which z is relative to the window's mean.

    Return the numbers of segments that overlap the window, and that lie within it.
    """
    weights, offsets, x_index = workspace.vectors[0], workspace.vectors[1], settings.x_index
    response = len(weights) - 1
    for i in range(response + 1):
        weights[i] = 1.0 if i == response else 0.0 if i == x_index else -fits.slopes[fit, i]
        offsets[i] = (history.origin[index, i] - fits.mean[fit, i, 0]) - fits.mean[fit, i, 1]
    suffix = EMPTY_SUMS
    for segment in range(SEGMENT_COUNT):
        row_count, mean = history.row_count[index, segment], history.mean[index, segment]
        if row_count == 0 or suffix.row_count == fits.nobs[fit]:
            return segment, segment
        mean_z = 0.0
        for i in range(response + 1):
            mean_z += weights[i] * (mean[i] + offsets[i])
        xx, xz, zz = _project_triangle(history.comoment[index, segment], weights, x_index)
        differences = _project_triangle(
            history.difference_products[index, segment], weights, x_index
        )
        sums = LineSums(
            float(row_count),
            mean[x_index] - history.newest_row[index, x_index],
            mean_z,
            xx,
            xz,
            zz,
            float(history.difference_count[index, segment]),
            differences[0],
            differences[1],
            differences[2],
            history.difference_products[index, segment, -1],
        )
        suffix = merge_sums(suffix, sums)
        store_sums(workspace.segments[segment], sums)
        store_sums(workspace.suffixes[segment], suffix)
        age_ns = history.newest_time_ns[index] - history.first_time_ns[index, segment]
        if suffix.row_count > fits.nobs[fit] or age_ns > settings.max_age_ns:
            return segment + 1, segment
    return SEGMENT_COUNT, SEGMENT_COUNT


@helper
def _project_triangle(
    triangle: Floats, weights: Floats, x_index: int
) -> tuple[float, float, float]:
    """Return the products xx, xz and zz, where z is the sum of the variables times `weights`."""
    xz, zz = 0.0, 0.0
    for i in range(len(weights)):
        xz += weights[i] * triangle[get_packed_index(max(i, x_index), min(i, x_index))]
        for j in range(i + 1):
            zz += (1 if i == j else 2) * weights[i] * weights[j] * triangle[get_packed_index(i, j)]
    return triangle[get_packed_index(x_index, x_index)], xz, max(zz, 0.0)


@helper
def _build_window_sums(
    fits: WindowFits, fit: int, x_index: int, mean_x: float, inside: LineSums, has_segments: bool
) -> LineSums:
    """Return the sums of the window's fit, with the differences of the segments `inside` it."""
    row_count, slope, xx = fits.row_count[fit], fits.slopes[fit, x_index], fits.xx[fit]
    return LineSums(
        row_count,
        mean_x,
        0.0,
        xx,
        slope * xx,
        slope * slope * xx + fits.residual_variance[fit] * (row_count - 2),
        inside.difference_count if has_segments else 0.0,
        inside.difference_xx,
        inside.difference_xz,
        inside.difference_zz,
        inside.difference_yy,
    )


@helper
def _borrow_autocorrelation(sums: LineSums, own: Noise, reference: Noise) -> Noise:
    """Return the noise of `sums` under the autocorrelation of `reference`, which has more rows."""
    variance = compute_white_variance(sums) / (1 - reference.autocorrelation)
    return Noise(
        max(variance, compute_residual_variance(sums)),
        reference.autocorrelation,
        reference.row_count,
    )


@helper
def _estimate_variance_scales(
    sums: LineSums, noise: Noise, segments: Floats
) -> tuple[float, float, float]:
    """Return what replaces the MSE in the variances of the mean and slope, and its df.

    They are those of AR(1) noise, unless the mean residuals of long blocks contradict that: these
    are larger under slow noise beneath white noise, and smaller under a cycle.
    """
    row_count, (variance, rho, noise_row_count) = sums.row_count, noise
    inflation, memory = (1 + rho) / (1 - rho), rho / (1 - rho) / row_count
    # The divisors approximate the exact variances for rows that span few time constants.
    mean_scale = variance * inflation / (1 + 2 * memory)
    slope_scale = variance * inflation / (1 + 3 * memory + 10 * memory**2)
    high_rho = 1 - (1 - rho) * (1 - min(2 / math.sqrt(noise_row_count), 1.0))
    df = min(max(noise_row_count * (1 - high_rho) / (1 + high_rho**2), 3.0), row_count - 2)
    total, block_count, covered_count = 0.0, 0, 0.0
    block_row_count, block_sum = 0.0, 0.0
    for index in range(len(segments) - 1, -1, -1):
        segment = load_sums(segments[index])
        block_row_count += segment.row_count
        block_sum += segment.row_count * (segment.mean_z - compute_level(sums, segment.mean_x))
        if 16 * block_row_count >= row_count:
            total, block_count = total + block_sum**2 / block_row_count, block_count + 1
            covered_count, block_row_count, block_sum = covered_count + block_row_count, 0.0, 0.0
    if block_count < 5 or not math.isfinite(total):
        return mean_scale, slope_scale, df
    block_scale = total / (block_count - 2)
    if slope_scale < _MIN_LONG_RUN_RATIO * block_scale:
        return max(mean_scale, block_scale), block_scale, min(df, block_count - 2.0)
    scale = max(_MAX_LONG_RUN_RATIO * block_scale, variance)
    if slope_scale > scale:
        return scale, scale, max(df, min(row_count * variance / scale, row_count - 2))
    return mean_scale, slope_scale, df


@helper
def _find_first_time(history: RecentSegments, index: int, row_count: float) -> int:
    """Return the time of the first of the newest `row_count` rows, interpolated in its segment."""
    end_ns, remaining_count = history.newest_time_ns[index], row_count
    for segment in range(SEGMENT_COUNT):
        count, start_ns = history.row_count[index, segment], history.first_time_ns[index, segment]
        if 0 < remaining_count <= count:
            fraction = (count - remaining_count) / (count if segment else max(count - 1, 1))
            return int(start_ns + int(fraction * (end_ns - start_ns)))
        end_ns, remaining_count = start_ns, remaining_count - count
    return NO_TIME
