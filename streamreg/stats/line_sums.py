"""The sums that determine a straight line and its noise, for compiled code.

x is the predictor along which a forecast runs, relative to the newest row, so a line's level at
x = 0 is its present level. z is the response, less the effect of the other predictors.
"""

from typing import NamedTuple

from streamreg.core.arrays import Floats
from streamreg.core.jit import helper

# A sum of squared residuals below this fraction of the total is float64 rounding error.
_ROUNDING_FRACTION = 1e-13
# The limit of the correction for the variance that a short range of slow noise does not show.
_MAX_VARIANCE_CORRECTION = 4.0


class LineSums(NamedTuple):
    """Of a range of consecutive rows."""

    row_count: float
    mean_x: float
    mean_z: float
    xx: float  # co-moments
    xz: float
    zz: float
    difference_count: float
    difference_xx: float  # sums of products of the differences between successive rows
    difference_xz: float
    difference_zz: float
    difference_yy: float  # of the response itself


FIELD_COUNT = len(LineSums._fields)
EMPTY_SUMS = LineSums._make([0.0] * FIELD_COUNT)


@helper
def load_sums(row: Floats) -> LineSums:
    return LineSums(
        row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10]
    )


@helper
def store_sums(row: Floats, sums: LineSums) -> None:
    for field in range(FIELD_COUNT):
        row[field] = sums[field]


@helper
def merge_sums(a: LineSums, b: LineSums) -> LineSums:
    """Return the sums of both ranges, of which one may be empty."""
    fraction = b.row_count / (a.row_count + b.row_count)
    dx, dz, weight = b.mean_x - a.mean_x, b.mean_z - a.mean_z, a.row_count * fraction
    return LineSums(
        a.row_count + b.row_count,
        a.mean_x + fraction * dx,
        a.mean_z + fraction * dz,
        a.xx + b.xx + weight * dx * dx,
        a.xz + b.xz + weight * dx * dz,
        a.zz + b.zz + weight * dz * dz,
        a.difference_count + b.difference_count,
        a.difference_xx + b.difference_xx,
        a.difference_xz + b.difference_xz,
        a.difference_zz + b.difference_zz,
        a.difference_yy + b.difference_yy,
    )


@helper
def compute_slope(sums: LineSums) -> float:
    """Return the least-squares slope, which is NaN if x is constant."""
    return sums.xz / sums.xx


@helper
def compute_level(sums: LineSums, x: float) -> float:
    return sums.mean_z + compute_slope(sums) * (x - sums.mean_x)


@helper
def compute_leverage(sums: LineSums) -> float:
    """Return the variance of the level at x = 0, under white noise of variance 1."""
    return 1 / sums.row_count + sums.mean_x * sums.mean_x / sums.xx


@helper
def compute_residual_variance(sums: LineSums) -> float:
    sse = max(sums.zz - sums.xz * compute_slope(sums), _ROUNDING_FRACTION * sums.zz)
    return sse / (sums.row_count - 2)


@helper
def sum_squared_differences(sums: LineSums, slope: float) -> float:
    """Return the sum of squared differences of successive residuals from a line of `slope`."""
    total = sums.difference_zz + slope * (slope * sums.difference_xx - 2 * sums.difference_xz)
    return max(total, _ROUNDING_FRACTION * sums.difference_zz)


@helper
def compute_white_variance(sums: LineSums) -> float:
    """Return von Neumann's estimate of the noise variance, which slow noise does not raise."""
    if sums.difference_count == 0:
        return compute_residual_variance(sums)
    return sum_squared_differences(sums, compute_slope(sums)) / (2 * sums.difference_count)


class Noise(NamedTuple):
    """Stationary noise around a line."""

    variance: float
    autocorrelation: float  # at lag 1, and at least 0
    row_count: float  # from which it was estimated


@helper
def estimate_noise(sums: LineSums) -> Noise:
    """Correct for the bias of residuals, whose autocorrelation is low by (2 + 4 rho) / n."""
    variance, row_count = compute_residual_variance(sums), sums.row_count
    ratio = compute_white_variance(sums) / variance  # 1 - rho
    corrected_ratio = max(
        ratio - (6 - 4 * min(ratio, 1.0)) / row_count, ratio / _MAX_VARIANCE_CORRECTION
    )
    if not 0 < corrected_ratio < 1:
        return Noise(variance, 0.0, row_count)
    return Noise(variance * min(ratio, 1.0) / corrected_ratio, 1 - corrected_ratio, row_count)
