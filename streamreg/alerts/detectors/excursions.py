"""Estimates the size and the start of a change.

An excursion is a run of blocks over which one of the CUSUM's sums is positive. Its blocks are
compared with the fit as it was at its origin, which is the block before the first. The first block
may hold rows from before the change, so it counts toward the start but not toward the size.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.alerts.detectors.block_means import BLOCK_SIZE
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper
from streamreg.core.timestamps import NO_TIME
from streamreg.stats.serial_moments import SerialMoments

# A one-step error of this multiple of all earlier ones in an excursion starts a new excursion.
_ONSET_RATIO = 2.0


class Excursions(NamedTuple):
    """Each series' latest excursion.

    A block's shifts are the changes since the origin of each predictor, and then of the residual.
    """

    direction: Ints  # 1 above the fit, -1 below it
    block_count: Ints
    is_deferred: Mask  # The change is significant, but so far not material.
    first_block_times_ns: Ints  # (series, 2): the ends of the origin and of the first block
    first_error: Floats  # one-step prediction errors
    max_error: Floats
    standard_error: Floats  # of the first of them
    autocorrelation: Floats
    residual_sd: Floats
    origin_residual: Floats
    slopes: Floats  # (series, variables)
    origin: Floats  # likewise
    shift_sums: Floats  # likewise. No sum has the first block.
    squared_shift_sums: Floats
    min_max: Floats  # (series, variables, 2): the range of the frozen fit
    size_sum: Floats
    response_sum: Floats


class ChangeDetails(NamedTuple):
    """Estimated changes: arrays, or the scalars of one. `row_count` is 0 if there is none."""

    size: Floats  # the mean error of the earlier fit
    level: Floats  # the mean response that the earlier fit predicted
    start_time_ns: Ints
    row_count: Ints  # from the start to the alarm


def allocate_excursions(count: int, variable_count: int) -> Excursions:
    """Return `count` empty excursions."""
    return Excursions._make(
        [
            *np.zeros((2, count), np.int64),
            np.zeros(count, np.bool_),
            np.zeros((count, 2), np.int64),
            *np.zeros((6, count)),
            *np.zeros((4, count, variable_count)),
            np.zeros((count, variable_count, 2)),
            *np.zeros((2, count)),
        ]
    )


def allocate_change_details(count: int) -> ChangeDetails:
    """Return `count` empty rows."""
    return ChangeDetails._make([*np.zeros((2, count)), *np.zeros((2, count), np.int64)])


@helper
def is_onset(excursions: Excursions, index: int, one_step_error: float) -> bool:
    """Return whether `one_step_error` is too large to belong to the current excursion."""
    return bool(abs(one_step_error) > _ONSET_RATIO * excursions.max_error[index])


@helper
def start_excursion(
    excursions: Excursions, index: int, blocks: SerialMoments, slopes: Floats, centroid: Floats
) -> None:
    """Empty the excursion, and freeze the fit of `blocks`. The vectors are double-double."""
    excursions.block_count[index], excursions.max_error[index] = 0, 0.0
    excursions.is_deferred[index] = False
    excursions.size_sum[index] = excursions.response_sum[index] = 0.0
    origin, response, residual = blocks.last[index], len(slopes) - 1, 0.0
    for i in range(response + 1):
        excursions.slopes[index, i], excursions.origin[index, i] = slopes[i, 0], origin[i, 0]
        excursions.shift_sums[index, i] = excursions.squared_shift_sums[index, i] = 0.0
        for end in range(2):
            excursions.min_max[index, i, end] = blocks.moments.min_max[index, i, end]
        residual += (origin[i, 0] - centroid[i, 0]) * (-slopes[i, 0] if i < response else 1.0)
    excursions.origin_residual[index] = residual


@helper
def extend_excursion(
    excursions: Excursions, index: int, point: Floats, one_step_error: float
) -> float:
    """Add the block mean `point`, which is not clipped, and return the frozen fit's error."""
    excursions.max_error[index] = max(excursions.max_error[index], abs(one_step_error))
    excursions.block_count[index] += 1
    if excursions.block_count[index] == 1:
        excursions.first_error[index] = one_step_error
        return one_step_error
    response = len(point) - 1
    residual_shift = point[response, 0] - excursions.origin[index, response]
    for j in range(response):
        shift = point[j, 0] - excursions.origin[index, j]
        _add_shift(excursions, index, j, shift)
        residual_shift -= excursions.slopes[index, j] * shift
    _add_shift(excursions, index, response, residual_shift)
    # Autocorrelated noise keeps a part of the origin's residual, which is no part of the change.
    persistence = excursions.autocorrelation[index] ** float(excursions.block_count[index])
    error = float(residual_shift + (1 - persistence) * excursions.origin_residual[index])
    excursions.size_sum[index] += error
    excursions.response_sum[index] += point[response, 0]
    return error


@helper
def compute_size(excursions: Excursions, index: int) -> float:
    """Return the signed size of the change. The excursion must have two blocks or more."""
    return float(excursions.size_sum[index] / (excursions.block_count[index] - 1))


@helper
def summarise_shifts(excursions: Excursions, index: int, variable: int) -> tuple[float, float]:
    """Return the mean and the standard deviation of the shifts of `variable`."""
    count = excursions.block_count[index] - 1
    mean = excursions.shift_sums[index, variable] / count
    sum_of_squares = excursions.squared_shift_sums[index, variable] - count * mean * mean
    return mean, math.sqrt(max(sum_of_squares, 0.0) / max(count - 1, 1))


@helper
def store_details(excursions: Excursions, index: int, details: ChangeDetails, row: int) -> None:
    """Write the estimates of the excursion, if it has any, to the empty `row` of `details`."""
    later_block_count = excursions.block_count[index] - 1
    if later_block_count < 1:
        return
    size = compute_size(excursions, index)
    # The first block's error is the size times the fraction of its rows that follow the change.
    fraction = min(max(excursions.first_error[index] / size, 0.0), 1.0)
    changed_row_count = max(int(fraction * BLOCK_SIZE + 0.5), 1)
    origin_end_ns = excursions.first_block_times_ns[index, 0]
    start_ns = excursions.first_block_times_ns[index, 1]
    if origin_end_ns != 0 and origin_end_ns != NO_TIME:  # It is 0 after a migration.
        start_ns -= (start_ns - origin_end_ns) // BLOCK_SIZE * (changed_row_count - 1)
    details.size[row] = size
    details.level[row] = excursions.response_sum[index] / later_block_count - size
    details.start_time_ns[row] = start_ns
    details.row_count[row] = changed_row_count + later_block_count * BLOCK_SIZE


@helper
def _add_shift(excursions: Excursions, index: int, variable: int, shift: float) -> None:
    excursions.shift_sums[index, variable] += shift
    excursions.squared_shift_sums[index, variable] += shift * shift
