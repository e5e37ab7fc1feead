"""Detects a change in the regression: a two-sided CUSUM (Page, 1954) on block means.

Each block is predicted from the earlier ones, allowing for their autocorrelation, so that the
standardised errors are nearly independent. The errors are clipped, so that one outlier cannot
raise an alarm. The block is added to the fit as clipped, so that a large step cannot inflate the
estimate of the noise and mask itself. An alarm also needs a change that is large enough to
report, which `materiality` decides.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.alerts.detectors.block_means import (
    BLOCK_SIZE,
    PartialBlock,
    add_to_block,
    allocate_partial_blocks,
    flush_block_mean,
)
from streamreg.alerts.detectors.excursions import (
    ChangeDetails,
    Excursions,
    allocate_change_details,
    allocate_excursions,
    extend_excursion,
    is_onset,
    start_excursion,
    store_details,
)
from streamreg.alerts.detectors.materiality import MIN_STEP_BLOCK_COUNT, is_material
from streamreg.alerts.state_machine import Signal
from streamreg.core import double_double as dd
from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper, kernel
from streamreg.stats import moments
from streamreg.stats.estimability import is_estimable
from streamreg.stats.least_squares import back_substitute, compute_inverse_form, factorise_ldl
from streamreg.stats.moments import NO_SERIES_INDEX, Moments
from streamreg.stats.packed_triangles import get_packed_index
from streamreg.stats.prais_winsten import store_whitened_moments
from streamreg.stats.row_batch import RowBatch
from streamreg.stats.serial_moments import (
    Scratch,
    SerialMoments,
    add_observation,
    allocate_serial_moments,
)

_WARM_UP_BLOCK_COUNT = 30
_MAX_Z_SCORE = 3.0
_ALLOWANCE = 0.5  # the CUSUM's reference value k, in standard errors
_SIEGMUND_CORRECTION = 1.166
_MIN_SLOPE_STATISTIC = 4.0  # the t statistic from which a slope is extrapolated far


class _CusumState(NamedTuple):
    blocks: SerialMoments  # since the last alarm
    partial_block: PartialBlock
    sums: Floats  # (series_count, 2): the upper and the lower sum
    block_end_ns: Ints  # the stream time of the last complete block's last row
    excursions: Excursions


class _Workspace(NamedTuple):
    scratch: Scratch
    whitened: Moments  # of one series
    factor: Floats
    beta: Floats
    centroid: Floats  # of the whitened fit, or zero without an intercept
    residuals: Floats


class _Settings(NamedTuple):
    has_intercept: bool
    warm_up_block_count: int
    threshold: float
    min_size: float  # NaN selects the automatic limit


class _Prediction(NamedTuple):
    error: float
    standard_error: float
    autocorrelation: float
    residual_sd: float  # of the least squares fit


class _Samples(NamedTuple):
    row_indices: Ints
    values: Floats
    details: ChangeDetails


def _compute_threshold(rows_between_false_alarms: float) -> float:
    """Return the decision threshold whose in-control run length is `rows_between_false_alarms`.

    By Siegmund's approximation, a threshold of b - 1.166 has an average run length of
    exp(b) - b - 1 blocks. Fixed-point iteration solves for b.
    """
    run_length_blocks, b = rows_between_false_alarms / BLOCK_SIZE, 1.0
    for _ in range(50):
        b = math.log(run_length_blocks + b + 1)
    return b - _SIEGMUND_CORRECTION


class CusumDetector:
    """Signals a breach at each alarm, and a recovery once the detector has warmed up again."""

    def __init__(
        self,
        variable_count: int,
        has_intercept: bool,
        rows_between_false_alarms: float,
        min_size: float | None = None,
    ) -> None:
        warm_up_block_count = _WARM_UP_BLOCK_COUNT + max(variable_count - 2, 0)
        self.warm_up_row_count = warm_up_block_count * BLOCK_SIZE
        self.threshold = _compute_threshold(rows_between_false_alarms)
        self._settings = _Settings(
            has_intercept,
            warm_up_block_count,
            self.threshold,
            math.nan if min_size is None else float(min_size),
        )
        self.series_state = _CusumState(
            allocate_serial_moments(0, variable_count),
            allocate_partial_blocks(0, variable_count),
            np.zeros((0, 2)),
            np.zeros(0, np.int64),
            allocate_excursions(0, variable_count),
        )
        self._workspace = _Workspace(
            Scratch(*np.empty((2, variable_count, 2))),
            moments.allocate_moments(1, variable_count),
            np.empty((variable_count, variable_count, 2)),
            np.empty((variable_count, 2)),
            np.empty((variable_count, 2)),
            np.empty(variable_count),
        )

    def detect_changes(self, rows: RowBatch) -> Signal:
        """Process `rows`. A sample's value is the signed sum at an alarm, and 0 at a recovery.

        Both have the details of the change that raised the alarm.
        """
        capacity = len(rows.series_indices)
        samples = _Samples(
            np.empty(capacity, np.int64), np.empty(capacity), allocate_change_details(capacity)
        )
        # A tuple's length is part of its type, so the kernel is compiled for this variable count.
        variables = (0,) * len(rows.values)
        sample_count = _detect_changes(
            self.series_state, rows, self._settings, variables, self._workspace, samples
        )
        row_indices, values, details = tables.take_rows(samples, np.arange(sample_count))
        series_indices = rows.series_indices[row_indices]
        times_ns = rows.stream_times_ns[row_indices]
        return Signal(
            series_indices,
            times_ns,
            times_ns,
            values,
            values != 0,
            values == 0,
            details,
            row_indices,
        )


@kernel
def _detect_changes(
    state: _CusumState,
    rows: RowBatch,
    settings: _Settings,
    variables: tuple[int, ...],
    workspace: _Workspace,
    samples: _Samples,
) -> int:
    """Write each alarm and recovery to `samples`, and return their number."""
    variable_count, point, sample_count = len(variables), workspace.scratch.point, 0
    block_counts = state.blocks.moments.nobs
    for row, series_index in enumerate(rows.series_indices):
        if series_index == NO_SERIES_INDEX:
            continue
        dd.load_row(point, rows.values, row, variable_count)
        add_to_block(state.partial_block, series_index, point, variable_count)
        if state.partial_block.size[series_index] < BLOCK_SIZE:
            continue
        flush_block_mean(state.partial_block, series_index, point, variable_count)
        time_ns, alarm_sum = rows.stream_times_ns[row], 0.0
        if block_counts[series_index] >= settings.warm_up_block_count:
            alarm_sum = _score_block(state, series_index, time_ns, settings, workspace)
        state.block_end_ns[series_index] = time_ns
        if alarm_sum:
            _reset_series(state, series_index)
        else:
            add_observation(state.blocks, series_index, 1.0, workspace.scratch, variable_count)
        if alarm_sum or block_counts[series_index] == settings.warm_up_block_count:
            samples.row_indices[sample_count], samples.values[sample_count] = row, alarm_sum
            store_details(state.excursions, series_index, samples.details, sample_count)
            sample_count += 1
    return sample_count


@helper
def _score_block(
    state: _CusumState, series_index: int, time_ns: int, settings: _Settings, workspace: _Workspace
) -> float:
    """Update the sums with `workspace.scratch.point`, and clip it.

    Returns the signed sum at an alarm, and otherwise 0.
    """
    point, block_moments = workspace.scratch.point, state.blocks.moments
    has_intercept, factor, response = settings.has_intercept, workspace.factor, len(point) - 1
    factorise_ldl(block_moments, series_index, has_intercept, factor)
    back_substitute(factor, workspace.beta)
    if not _is_predictable(block_moments, series_index, has_intercept, workspace):
        return 0.0
    prediction = _predict_block(state.blocks, series_index, has_intercept, workspace)
    z_score = min(max(prediction.error / prediction.standard_error, -_MAX_Z_SCORE), _MAX_Z_SCORE)
    side = _update_sums(state, series_index, time_ns, prediction, z_score, workspace)
    sums, excursions = state.sums[series_index], state.excursions
    if sums[side] > settings.threshold:
        if is_material(excursions, state.blocks, series_index, settings.min_size):
            return float(excursions.direction[series_index] * sums[side])
        sums[side] = settings.threshold
        excursions.is_deferred[series_index] = (
            excursions.block_count[series_index] >= MIN_STEP_BLOCK_COUNT
        )
    if excursions.is_deferred[series_index]:
        # The fit learns such a change unclipped. A later step must stand out from the noise alone.
        noise_limit = _MAX_Z_SCORE * prediction.standard_error
        excursions.max_error[series_index] = max(abs(prediction.error), noise_limit)
    elif abs(z_score) == _MAX_Z_SCORE:
        excess = prediction.error - z_score * prediction.standard_error
        dd.subtract_from(point[response], (excess, 0.0))
    return 0.0


@helper
def _is_predictable(
    block_moments: Moments, series_index: int, has_intercept: bool, workspace: _Workspace
) -> bool:
    """Return whether the least squares fit in `workspace` determines the response at its point.

    A predictor that was constant but for noise has a slope near 0, whatever its real effect. So a
    point is not predictable if a predictor with an insignificant slope is far outside its range.
    """
    point, factor, response = workspace.scratch.point, workspace.factor, len(workspace.factor) - 1
    variance = factor[response, response, 0] / block_moments.nobs[series_index]
    for j in range(response):
        minimum = block_moments.min_max[series_index, j, 0]
        maximum = block_moments.min_max[series_index, j, 1]
        if max(minimum - point[j, 0], point[j, 0] - maximum) > maximum - minimum and (
            workspace.beta[j, 0] ** 2 * factor[j, j, 0] < _MIN_SLOPE_STATISTIC**2 * variance
        ):
            return False
    return is_estimable(
        block_moments, series_index, has_intercept, factor, point, workspace.residuals
    )


@helper
def _update_sums(
    state: _CusumState,
    series_index: int,
    time_ns: int,
    prediction: _Prediction,
    z_score: float,
    workspace: _Workspace,
) -> int:
    """Update both sums and the excursion. Return the index of the sum that the latter follows."""
    sums, excursions = state.sums[series_index], state.excursions
    has_onset = abs(z_score) == _MAX_Z_SCORE and is_onset(
        excursions, series_index, prediction.error
    )
    if has_onset:  # Earlier evidence is discarded if it is contradicted, or was not material.
        sums[int(z_score > 0)] = 0.0
        sums[int(z_score < 0)] *= not excursions.is_deferred[series_index]
    previous_sums = sums[0], sums[1]
    sums[0] = max(sums[0] + z_score - _ALLOWANCE, 0)
    sums[1] = max(sums[1] - z_score - _ALLOWANCE, 0)
    side = int(sums[1] > sums[0])
    direction = 1 - 2 * side
    if has_onset or previous_sums[side] == 0 or direction != excursions.direction[series_index]:
        start_excursion(excursions, series_index, state.blocks, workspace.beta, workspace.centroid)
        excursions.direction[series_index] = direction
        excursions.standard_error[series_index] = prediction.standard_error
        excursions.residual_sd[series_index] = prediction.residual_sd
        excursions.autocorrelation[series_index] = prediction.autocorrelation
        excursions.first_block_times_ns[series_index, 0] = state.block_end_ns[series_index]
        excursions.first_block_times_ns[series_index, 1] = time_ns
    error = extend_excursion(excursions, series_index, workspace.scratch.point, prediction.error)
    if excursions.is_deferred[series_index]:
        # The fit absorbs a drift long before it is material, so the frozen fit keeps up the sum.
        frozen_z_score = min(direction * error / prediction.standard_error, _MAX_Z_SCORE)
        sums[side] = max(sums[side], previous_sums[side] + frozen_z_score - _ALLOWANCE)
    return side


@helper
def _predict_block(
    blocks: SerialMoments, series_index: int, has_intercept: bool, workspace: _Workspace
) -> _Prediction:
    """Predict `workspace.scratch.point`. `workspace` has the least squares fit of `blocks`."""
    whitened, factor, beta = workspace.whitened, workspace.factor, workspace.beta
    point, whitened_point = workspace.scratch.point, workspace.scratch.deviation
    response, block_count = len(factor) - 1, blocks.moments.nobs[series_index]
    residual_sd = math.sqrt(factor[response, response, 0] / block_count)
    rho = _estimate_autocorrelation(blocks, series_index, has_intercept, factor, beta)
    store_whitened_moments(blocks, series_index, rho, whitened, 0)
    factorise_ldl(whitened, 0, has_intercept, factor)
    back_substitute(factor, beta)
    dd.store(beta[response], (-1.0, 0.0))
    residual, rank, magnitude = dd.ZERO, int(has_intercept), 0.0
    for i in range(response + 1):
        mean = dd.load(whitened.mean[0, i]) if has_intercept else dd.ZERO
        dd.store(workspace.centroid[i], mean)
        lag_term = dd.multiply((rho, 0.0), dd.subtract(dd.load(blocks.last[series_index, i]), mean))
        dd.store(whitened_point[i], dd.subtract(dd.subtract(dd.load(point[i]), mean), lag_term))
        residual = dd.subtract(residual, dd.multiply(dd.load(beta[i]), dd.load(whitened_point[i])))
        rank += i < response and factor[i, i, 0] != 0
        magnitude += abs(beta[i, 0] * point[i, 0])
    intercept_leverage = (1 - rho) ** 2 / whitened.weight[0, 0] if has_intercept else 0
    leverage = compute_inverse_form(factor, whitened_point) + intercept_leverage
    variance = factor[response, response, 0] / (block_count - rank) * (1 + leverage)
    # The floor keeps the rounding errors of a perfect fit from raising an alarm.
    standard_error = max(math.sqrt(variance), 1e-12 * magnitude, 1e-300)
    return _Prediction(dd.to_float(residual), standard_error, rho, residual_sd)


@helper
def _estimate_autocorrelation(
    blocks: SerialMoments, series_index: int, has_intercept: bool, factor: Floats, beta: Floats
) -> float:
    """Return the residuals' lag-1 autocorrelation, from Durbin-Watson with a bias correction."""
    response, block_count = len(factor) - 1, blocks.moments.nobs[series_index]
    sse = factor[response, response, 0]
    if sse == 0:
        return 0.0
    dd.store(beta[response], (-1.0, 0.0))
    rho = 1 - _sum_squared_steps(blocks.differences[series_index], beta) / sse / 2
    correction = (response + has_intercept) * (1 + rho) / block_count
    return float(min(rho + correction, 1 - 1 / block_count))


@helper
def _sum_squared_steps(differences: Floats, beta: Floats) -> float:
    """Return the sum of squared differences of successive residuals: beta' differences beta."""
    total = dd.ZERO
    for i in range(len(beta)):
        for j in range(len(beta)):
            entry = dd.load(differences[get_packed_index(max(i, j), min(i, j))])
            product = dd.multiply(dd.load(beta[i]), dd.load(beta[j]))
            total = dd.add(total, dd.multiply(entry, product))
    return max(dd.to_float(total), 0.0)


@helper
def _reset_series(state: _CusumState, series_index: int) -> None:
    block_moments = state.blocks.moments
    block_moments.nobs[series_index] = 0
    state.sums[series_index] = block_moments.weight[series_index] = 0.0
    block_moments.mean[series_index] = 0.0
    block_moments.comoment[series_index] = state.blocks.differences[series_index] = 0.0
