"""Each kind of alert rule: the signal that it computes, and the text of its messages."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamreg.alerts.baseline import ModelBaseline
from streamreg.alerts.details import LatestDetails
from streamreg.alerts.detectors.bias import BiasDetector, allocate_period_details
from streamreg.alerts.detectors.crossing import compute_crossing_signal
from streamreg.alerts.detectors.cusum import CusumDetector
from streamreg.alerts.detectors.excursions import allocate_change_details
from streamreg.alerts.detectors.fit_signals import EvaluatedFits, compute_coefficient_signal
from streamreg.alerts.detectors.inactivity import InactivityDetector
from streamreg.alerts.detectors.residual import ResidualDetector, ScoredRows, allocate_score_details
from streamreg.alerts.messages.bias import BiasMessages
from streamreg.alerts.messages.change import ChangeMessages
from streamreg.alerts.messages.crossing import format_crossing_message
from streamreg.alerts.messages.formatting import (
    format_clear_level,
    format_limit,
    format_recovery,
    format_value,
)
from streamreg.alerts.messages.residual import ResidualMessages
from streamreg.alerts.specs import (
    BiasRuleSpec,
    ChangeRuleSpec,
    CrossingRuleSpec,
    ResidualRuleSpec,
    RuleSpec,
    SilenceRuleSpec,
    SlopeRuleSpec,
)
from streamreg.alerts.state_machine import Signal
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.durations import SECOND_NS, format_duration
from streamreg.formula.absent_levels import build_level_columns
from streamreg.formula.formula import Formula
from streamreg.formula.response_scale import ResponseScale
from streamreg.state.schema import alerts as schemas
from streamreg.state.schema.base import ComponentSchema
from streamreg.state.tables import StatefulComponent
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.periods import build_period_grid


class Rule(NamedTuple):
    """A rule that is ready to evaluate. It has exactly one of the four sources of a signal."""

    limit: float
    delay_ns: int
    # From a sample's value, whether the alert is firing, and the sample's details or None.
    format_message: Callable[[float, bool, Any], str]
    compute_fit_signal: Callable[[EvaluatedFits], Signal] | None = None
    # From the rows, and the mask of those after the model's baseline if it has one.
    compute_row_signal: Callable[[RowBatch, Mask | None], Signal] | None = None
    compute_score_signal: Callable[[ScoredRows, Mask | None], Signal] | None = None
    inactivity_detector: InactivityDetector | None = None
    components: Mapping[ComponentSchema, StatefulComponent] = {}
    value_divisor: int = 1  # turns the signal's values into published ones
    latest_details: LatestDetails | None = None  # if the signal has details; also in `components`
    build_extra_fields: Callable[[float, Any], Mapping[str, Any]] = lambda _value, _details: {}
    # For lists, from the current value and details of a firing alert, whose value may no longer be
    # beyond the limit. If it is None, they use `format_message`.
    format_current_message: Callable[[float, Any], str] | None = None
    # For lists, the signal's value of each current fit. If it is None, they use the latest sample.
    measure_fits: Callable[[EvaluatedFits], Floats] | None = None
    get_unscored_counts: Callable[[Ints], Ints] | None = None  # from series indices
    has_baseline: bool = False  # It measures rows against a baseline, so a new one empties it.
    # From a sample's details, whether it was measured against the model's baseline.
    uses_model_baseline: Callable[[Any], bool] = lambda _details: False


def build_rule(spec: RuleSpec, formula: Formula, baseline: ModelBaseline | None) -> Rule:
    """Return the rule for `spec`, with new detector state. `baseline` is the model's."""
    match spec:
        case SlopeRuleSpec():
            return _build_slope_rule(spec, formula)
        case BiasRuleSpec():
            return _build_bias_rule(spec, formula, baseline)
        case ResidualRuleSpec():
            return _build_residual_rule(spec, formula, baseline is not None)
        case ChangeRuleSpec():
            return _build_change_rule(spec, formula)
        case CrossingRuleSpec():
            return _build_crossing_rule(spec)
        case SilenceRuleSpec():
            return _build_silence_rule(spec)


def _build_slope_rule(spec: SlopeRuleSpec, formula: Formula) -> Rule:
    term = formula.coefficient_names[spec.coefficient_index]
    column = spec.coefficient_index + (not formula.intercept)  # Column 0 is always the intercept.
    level_columns = build_level_columns(formula)
    side, opposite = ("above", "at or below") if spec.sign > 0 else ("below", "at or above")
    breach = f"{side} the limit of {format_limit(spec.limit)}"

    def format_observation(value: float) -> str:
        return (
            f"The coefficient of {term} is {format_value(value, spec.limit, spec.recovery_level)}"
        )

    def format_message(value: float, is_firing: bool, _details: None) -> str:
        if is_firing:
            delay = f" for {format_duration(spec.delay_ns)}" if spec.delay_ns else ""
            return f"{format_observation(value)}, {breach}{delay}."
        return f"{format_observation(value)}, {opposite} {format_clear_level(spec)}."

    def format_current_message(value: float, _details: None) -> str:
        if math.isnan(value):
            return f"The coefficient of {term} is undefined in the current fit."
        if spec.sign * (value - spec.limit) > 0:
            return f"{format_observation(value)}, {breach}."
        is_in_band = spec.sign * (value - spec.recovery_level) > 0
        return f"{format_observation(value)}, {format_recovery(is_in_band, spec)}."

    def get_estimates(fits: EvaluatedFits) -> Floats:
        """The limit is for the declared reference levels, so it does not apply without them."""
        estimates = fits.solution.estimate[:, column]
        if level_columns is None:
            return estimates
        is_rebased = level_columns.find_absent(fits.moments).is_rebased[:, column]
        return np.where(is_rebased, np.nan, estimates)

    def compute_signal(fits: EvaluatedFits) -> Signal:
        return compute_coefficient_signal(
            fits, column, get_estimates(fits), spec.sign, spec.limit, spec.recovery_level
        )

    return Rule(
        spec.limit,
        spec.delay_ns,
        format_message,
        compute_fit_signal=compute_signal,
        format_current_message=format_current_message,
        measure_fits=get_estimates,
    )


def _build_bias_rule(spec: BiasRuleSpec, formula: Formula, baseline: ModelBaseline | None) -> Rule:
    variable_count = len(formula.variables)
    grid, delay_ns = build_period_grid(spec.period_ns, spec.time_zone), spec.delay_ns
    if spec.baseline_ns is None:
        assert baseline is not None
        detector = BiasDetector(variable_count, formula.intercept, baseline, grid)
        schema = schemas.declare_bias_periods(baseline.spec.period_id)
    else:
        detector = BiasDetector(variable_count, formula.intercept, spec.baseline_ns, grid)
        schema = schemas.declare_bias_detector(variable_count, spec.baseline_ns)
    if not grid.has_uniform_length:
        # The delay counts whole periods, so that `for: 2d` is met by days of 24 and 23 hours.
        delay_ns += -delay_ns % spec.period_ns - spec.period_ns // 2
    messages = BiasMessages(spec, ResponseScale(formula.response))
    latest_details = LatestDetails(allocate_period_details(0))

    def compute_signal(rows: RowBatch, is_after_baseline: Mask | None) -> Signal:
        series_indices, errors, periods, row_indices = detector.measure_bias(
            rows, is_after_baseline
        )
        is_breached, is_recovered = abs(errors) > spec.limit, abs(errors) <= spec.recovery_level
        bounds_ns = periods.end_ns - spec.period_ns, periods.end_ns
        return Signal(
            series_indices, *bounds_ns, errors, is_breached, is_recovered, periods, row_indices
        )

    return Rule(
        spec.limit,
        delay_ns,
        messages.format_transition,
        compute_row_signal=compute_signal,
        components={schema: detector, schemas.BIAS_DETAILS: latest_details},
        latest_details=latest_details,
        build_extra_fields=messages.build_fields,
        format_current_message=messages.format_current,
        get_unscored_counts=detector.get_unscored_counts,
        has_baseline=True,
        uses_model_baseline=lambda _period: spec.baseline_ns is None,
    )


def _build_residual_rule(spec: ResidualRuleSpec, formula: Formula, has_baseline: bool) -> Rule:
    detector, latest_details = ResidualDetector(spec), LatestDetails(allocate_score_details(0))
    messages = ResidualMessages(spec, ResponseScale(formula.response))
    return Rule(
        spec.limit,
        0,  # The detector applies the delay.
        messages.format_transition,
        compute_score_signal=detector.detect_episodes,
        components={schemas.RESIDUAL_DETECTOR: detector, schemas.RESIDUAL_DETAILS: latest_details},
        latest_details=latest_details,
        build_extra_fields=messages.build_fields,
        format_current_message=messages.format_current,
        has_baseline=has_baseline,
        uses_model_baseline=lambda row: row.is_after_baseline,
    )


def _build_change_rule(spec: ChangeRuleSpec, formula: Formula) -> Rule:
    variable_count = len(formula.variables)
    detector = CusumDetector(
        variable_count, formula.intercept, spec.rows_between_false_alarms, spec.min_size
    )
    scale = ResponseScale(formula.response)
    messages = ChangeMessages(scale, spec.time_zone, detector.warm_up_row_count)
    latest_details = LatestDetails(allocate_change_details(0))
    return Rule(
        detector.threshold,
        0,
        messages.format_message,
        compute_row_signal=lambda rows, _is_after_baseline: detector.detect_changes(rows),
        components={
            schemas.declare_cusum_detector(variable_count): detector,
            schemas.CHANGE_DETAILS: latest_details,
        },
        latest_details=latest_details,
        build_extra_fields=messages.build_fields,
        has_baseline=True,
    )


def _build_crossing_rule(spec: CrossingRuleSpec) -> Rule:
    value_divisor = SECOND_NS if spec.is_duration else 1
    return Rule(
        spec.horizon / value_divisor,
        spec.delay_ns,
        lambda value, is_firing, _details: format_crossing_message(spec, value, is_firing),
        compute_fit_signal=lambda fits: compute_crossing_signal(fits, spec),
        value_divisor=value_divisor,
        measure_fits=lambda fits: compute_crossing_signal(fits, spec).values,
    )


def _build_silence_rule(spec: SilenceRuleSpec) -> Rule:
    detector = InactivityDetector(spec.inactivity_timeout_ns)

    def format_message(seconds: float, is_firing: bool, _details: None) -> str:
        if is_firing:
            limit = format_duration(spec.inactivity_timeout_ns)
            return f"No reading has come for more than the limit of {limit}."
        gap = format_duration(round(seconds * SECOND_NS))
        if (
            seconds * SECOND_NS <= spec.inactivity_timeout_ns
        ):  # Its upload was late, or `for` was raised.
            return f"Readings have come again. The first is dated {gap} after the one before it."
        return f"Readings have come again, after a gap of {gap}."

    def format_current_message(seconds: float, _details: None) -> str:
        gap_ns, timeout_ns = round(seconds * SECOND_NS), spec.inactivity_timeout_ns
        gap, limit = format_duration(gap_ns), format_duration(timeout_ns)
        return f"No reading has come for {gap}; the limit is {limit}."

    return Rule(
        spec.inactivity_timeout_ns / SECOND_NS,
        0,
        format_message,
        inactivity_detector=detector,
        format_current_message=format_current_message,
        components={schemas.INACTIVITY_DETECTOR: detector},
        value_divisor=SECOND_NS,
    )
