"""Replaces a series' value ranges after a change of `restart.field`, or a step in the response.

A range that spans two calibrations would let gross values through. The old range applies until the
new one has enough values. Restarts happen downstream, at times that depend on batching, so this
module observes the accepted rows itself.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.formula import collect_lags
from streamreg.pipeline.restarts.detectors import is_step
from streamreg.pipeline.screening.decisions import QueuedRows
from streamreg.pipeline.screening.outlier_rule import ValueRanges
from streamreg.pipeline.screening.spec import ScreenSpec

_RENEWAL_VALUE_COUNT = 16
_NO_SIGNALS = np.zeros((0, 0))
_KEY_LIMITS, _NO_LIMITS = (0.0, 0.0), (-math.inf, math.inf)


class _RenewalState(NamedTuple):
    has_previous: Mask  # (series, signals)
    previous: Floats
    remaining_count: Ints  # (series, fields): the values until `min_max` applies; 0 if it has
    min_max: Floats  # (series, fields, 2)


class RenewalInputs(NamedTuple):
    """The arguments of `renew_ranges`."""

    state: _RenewalState
    signals: Floats  # (signals, rows): the key and the response, or NaN; empty if disabled
    limits: tuple[tuple[float, float], tuple[float, float]]  # of each signal's difference


class RangeRenewal:
    """Owns the state of the renewal. It is stored only if `is_enabled`."""

    def __init__(self, spec: ScreenSpec) -> None:
        self._spec, restart, field_count = spec, spec.restart, len(spec.field_names)
        self.is_enabled = bool(
            spec.checks_values and restart and (restart.field or restart.step_limits)
        )
        self._limits = _KEY_LIMITS, (restart and restart.step_limits) or _NO_LIMITS
        self.series_state = _RenewalState(
            np.zeros((0, 2), np.bool_),
            np.zeros((0, 2)),
            np.zeros((0, field_count), np.int64),
            np.zeros((0, field_count, 2)),
        )

    def build_inputs(self, rows: QueuedRows, keys: Floats | None) -> RenewalInputs:
        """Return the inputs for `rows`, whose `keys` are None without a `restart.field`."""
        signals = _NO_SIGNALS
        if self.is_enabled and (restart := self._spec.restart):
            signals = np.full((2, len(rows.series_indices)), np.nan)
            if keys is not None:
                signals[0] = keys
            if restart.step_limits and not collect_lags([restart.response]):
                fields = dict(zip(self._spec.field_names, rows.fields, strict=True))
                inputs = ExpressionInputs(signals.shape[1], fields, rows.event_times_ns)
                with np.errstate(all="ignore"):
                    signals[1] = restart.response.evaluate(inputs)[:, 0]
        return RenewalInputs(self.series_state, signals, self._limits)


@helper
def renew_ranges(
    inputs: RenewalInputs, ranges: ValueRanges, series_index: int, rows: QueuedRows, row: int
) -> bool:
    """Observe an accepted `row` that is in time order, and replace each range that is due.

    Returns whether the last field's range was replaced.
    """
    state, is_restart, is_replaced = inputs.state, False, False
    for signal in range(len(inputs.signals)):
        index, value = (series_index, signal), inputs.signals[signal, row]
        if not math.isnan(value):
            if state.has_previous[index]:
                is_restart |= is_step(value - state.previous[index], inputs.limits[signal])
            state.has_previous[index], state.previous[index] = True, value
    for field in range(len(rows.fields)):
        index, value = (series_index, field), rows.fields[field, row]
        if is_restart:
            state.remaining_count[index] = _RENEWAL_VALUE_COUNT
        if math.isnan(value) or not state.remaining_count[index]:
            continue
        low, high = value, value
        if state.remaining_count[index] < _RENEWAL_VALUE_COUNT:
            low = min(low, state.min_max[series_index, field, 0])
            high = max(high, state.min_max[series_index, field, 1])
        state.min_max[series_index, field, 0], state.min_max[series_index, field, 1] = low, high
        state.remaining_count[index] -= 1
        if not state.remaining_count[index]:
            ranges.value_count[index] = _RENEWAL_VALUE_COUNT
            ranges.min_max[series_index, field, 0] = low
            ranges.min_max[series_index, field, 1] = high
            is_replaced = field == len(rows.fields) - 1
    return is_replaced
