"""Decides whether a statistically significant change is large enough to report.

With little noise, the slightest curvature is significant. It gives an error in proportion to the
movement of the predictors. A change is material if it is not negligible beside the response's
standard deviation, and one of three tests rules out such an error.
"""

import math

from streamreg.alerts.detectors.excursions import Excursions, compute_size, summarise_shifts
from streamreg.core.jit import helper
from streamreg.stats.packed_triangles import get_packed_index
from streamreg.stats.serial_moments import SerialMoments

# The least sizes, as fractions of the standard deviation of the block means.
_MIN_GRADUAL_SIZE, _MIN_INTERPOLATED_SIZE, _MIN_STEP_SIZE = 0.1, 0.07, 0.005
# The largest relative errors of a slope that are attributed to curvature: locally, and
# on average from the centroid.
_MAX_LOCAL_SLOPE_ERROR, _MAX_MEAN_SLOPE_ERROR = 0.25, 0.1
# A step is this multiple of the residuals' scatter, over this many blocks.
_MIN_STEP_RATIO, MIN_STEP_BLOCK_COUNT = 4.0, 5
# Within the fitted range, curvature explains at most this many residual standard deviations.
_MAX_LACK_OF_FIT = 10.0


@helper
def is_material(
    excursions: Excursions,
    blocks: SerialMoments,
    index: int,
    min_size: float,
) -> bool:
    """Return whether the size exceeds `min_size` or, if that is NaN, passes one of the tests."""
    if excursions.block_count[index] < 2:
        return False
    size = excursions.direction[index] * compute_size(excursions, index)
    if not math.isnan(min_size):
        return bool(size > min_size)
    response = excursions.slopes.shape[1] - 1
    sum_of_squares = blocks.moments.comoment[index, get_packed_index(response, response), 0]
    response_sd = math.sqrt(sum_of_squares / blocks.moments.nobs[index])
    if size > max(_MIN_GRADUAL_SIZE * response_sd, _bound_curvature(excursions, blocks, index)):
        return True
    lack_of_fit = _MAX_LACK_OF_FIT * excursions.residual_sd[index]
    if size > max(_MIN_INTERPOLATED_SIZE * response_sd, lack_of_fit) and _is_interpolated(
        excursions, index
    ):
        return True
    return bool(size > _MIN_STEP_SIZE * response_sd and _is_step(excursions, index))


@helper
def _bound_curvature(excursions: Excursions, blocks: SerialMoments, index: int) -> float:
    """Return the largest error that slight curvature could cause."""
    bound = 0.0
    for j in range(excursions.slopes.shape[1] - 1):
        shift, _ = summarise_shifts(excursions, index, j)
        distance = excursions.origin[index, j] + shift - blocks.moments.mean[index, j, 0]
        movement = max(_MAX_LOCAL_SLOPE_ERROR * abs(shift), _MAX_MEAN_SLOPE_ERROR * abs(distance))
        bound += abs(excursions.slopes[index, j]) * movement
    return bound


@helper
def _is_interpolated(excursions: Excursions, index: int) -> bool:
    """Return whether the predictors are where the fit's residuals show how well a line fits.

    They must not have jumped there: a line through two set points shows no curvature between them.
    """
    for j in range(excursions.slopes.shape[1] - 1):
        shift, shift_sd = summarise_shifts(excursions, index, j)
        min_max = excursions.min_max[index, j]
        is_in_range = min_max[0] <= excursions.origin[index, j] + shift <= min_max[1]
        if not is_in_range or abs(shift) > _MIN_STEP_RATIO * shift_sd:
            return False
    return True


@helper
def _is_step(excursions: Excursions, index: int) -> bool:
    """Return whether the residual jumped to a new level, and no predictor jumped with it.

    The scatter of the residual over that of a predictor bounds the error of its slope, so a step
    is seen even while the predictor moves.
    """
    if excursions.block_count[index] < MIN_STEP_BLOCK_COUNT or excursions.is_deferred[index]:
        return False
    response, bound = excursions.slopes.shape[1] - 1, 0.0
    jump, scatter = summarise_shifts(excursions, index, response)
    scatter = max(scatter, excursions.standard_error[index])
    for j in range(response):
        shift, shift_sd = summarise_shifts(excursions, index, j)
        max_slope_error = _MAX_LOCAL_SLOPE_ERROR * abs(excursions.slopes[index, j])
        bound += abs(shift) * min(max_slope_error, 2 * scatter / shift_sd)
    return bool(excursions.direction[index] * jump > max(_MIN_STEP_RATIO * scatter, bound))
