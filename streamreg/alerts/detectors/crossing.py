"""The signal of a `crossing` rule."""

import numpy as np

from streamreg.alerts.detectors.fit_signals import EvaluatedFits
from streamreg.alerts.specs import CrossingRuleSpec
from streamreg.alerts.state_machine import Signal
from streamreg.core.arrays import Floats, Mask
from streamreg.stats.crossing import (
    MAX_SPAN_MULTIPLE,
    MIN_TRUSTED_ROW_COUNT,
    CrossingState,
    Forecasts,
)
from streamreg.stats.trend_lines import TrendLines
from streamreg.windows.spec import WindowSpec

# One-sided. A rule reads its forecast many times, so it needs more evidence to fire.
_FIRING_ALPHA, _RECOVERY_ALPHA = 0.0005, 0.025
# An alert resolves once the line is significantly short of the threshold at the first multiple of
# its horizon. After enough rows, it also resolves if the line is short at all at the second.
_RECOVERY_HORIZON_FACTOR, _UNTESTED_RECOVERY_HORIZON_FACTOR = 1.25, 2.0
_MIN_UNTESTED_ROW_COUNT = 30
# The slope's minimum t statistic for a crossing one span ahead. Chosen by simulation.
_MIN_T_AT_ONE_SPAN = 7.0


def compute_crossing_signal(fits: EvaluatedFits, spec: CrossingRuleSpec) -> Signal:
    """Return the distance to each crossing: in nanoseconds, or else in the unit of `along`.

    It is NaN where the snapshot has no estimate, or 0 if the threshold has then been reached.
    """
    forecasts = fits.forecasts
    assert forecasts is not None
    lines, states = forecasts.lines, forecasts.classify_states()
    distances = forecasts.estimate_distances(states)
    sure_states = forecasts.classify_states(_FIRING_ALPHA)
    with np.errstate(all="ignore"):
        # Along a predictor other than time, a duration passes at the pace of the line's rows.
        scale = (spec.threshold.unit_ns or lines.span_ns / lines.span) if spec.is_duration else 1.0
        values, horizons = distances * scale, spec.horizon / np.where(scale > 0, scale, np.nan)
    is_due = distances <= np.minimum(horizons, _compute_max_distances(lines))
    if spec.is_duration:
        # No cycle rises for much longer than a quarter of its period at its steepest slope.
        is_due &= ~_may_be_cycle(lines, spec) | (values <= spec.cycle_ns / 4)
    is_breached = (sure_states == CrossingState.APPROACHING) & is_due
    is_breached |= sure_states == CrossingState.REACHED
    return Signal(
        fits.series_indices,
        fits.event_times_ns,
        fits.event_times_ns,
        np.where((states == CrossingState.REACHED) & np.isnan(values), 0.0, values),
        is_breached & _has_enough_rows(lines, spec.window),
        _is_recovered(forecasts, horizons),
    )


def _compute_max_distances(lines: TrendLines) -> Floats:
    """Return how far each line may be extrapolated, which grows with its slope's t statistic.

    The p-value overstates the evidence of a short line: its rows were selected for departing from
    the earlier ones, and they show only part of the variance of slow noise.
    """
    with np.errstate(all="ignore"):
        span_multiples = lines.slope**2 / (_MIN_T_AT_ONE_SPAN**2 * lines.slope_variance)
    return np.minimum(span_multiples, MAX_SPAN_MULTIPLE) * lines.span


def _may_be_cycle(lines: TrendLines, spec: CrossingRuleSpec) -> Mask:
    """Less than one period of a cycle can fit a line, and less than two can fit a bend."""
    may_be_cycle: Mask = lines.is_curved & (lines.history_span_ns < 2 * spec.cycle_ns)
    # A full window is as long as it will get, and a tumbling one has no history before its start.
    if spec.window.kind != "tumbling":
        is_window_full = lines.is_whole_window & (lines.span_ns != lines.history_span_ns)
        may_be_cycle |= (lines.history_span_ns < spec.cycle_ns) & ~is_window_full
    return may_be_cycle


def _has_enough_rows(lines: TrendLines, window: WindowSpec) -> Mask:
    """A window that is too small for MIN_TRUSTED_ROW_COUNT rows needs only to be half full."""
    has_enough: Mask = lines.row_count >= MIN_TRUSTED_ROW_COUNT
    if window.kind != "cumulative":
        extent = lines.row_count if window.kind == "rows" else lines.span_ns
        has_enough |= lines.is_whole_window & (2 * extent >= window.length)
    return has_enough


def _is_recovered(forecasts: Forecasts, horizons: Floats) -> Mask:
    lines, critical_values = forecasts.lines, forecasts.compute_critical_values(_RECOVERY_ALPHA)

    def is_short(distance: Floats | float, critical_value: Floats | float) -> Mask:
        margin = critical_value * lines.compute_std_error(distance)
        return forecasts.gap - forecasts.rate * distance > margin

    is_far = is_short(_UNTESTED_RECOVERY_HORIZON_FACTOR * horizons, 0.0)
    return is_short(0.0, critical_values) & (
        is_short(_RECOVERY_HORIZON_FACTOR * horizons, critical_values)
        | (is_far & (lines.row_count >= _MIN_UNTESTED_ROW_COUNT))
    )
