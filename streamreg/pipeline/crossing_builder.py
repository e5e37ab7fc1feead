"""Renders forecasts as the `crossing` of snapshots."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from streamreg.alerts.specs import TrendThreshold
from streamreg.core.arrays import Floats, Ints
from streamreg.core.durations import MILLISECOND_NS
from streamreg.core.timestamps import MAX_TIME_NS, NO_TIME, format_timestamps
from streamreg.reporting.snapshot import Crossing
from streamreg.reporting.snapshot_builder import build_structs
from streamreg.stats.crossing import CrossingState, Forecasts
from streamreg.stats.moments import Moments

_STATE_NAMES = np.array([state.name.lower() for state in CrossingState], dtype=object)
_TIME_FIELDS, _VALUE_FIELDS = ("time", "earliest", "latest"), ("value", "value_low", "value_high")


def build_crossings(
    forecasts: Forecasts, moments: Moments, threshold: TrendThreshold, confidence_level: float
) -> list[Crossing]:
    """Return a crossing for each forecast. `moments` has their whole windows."""
    lines, states = forecasts.lines, forecasts.classify_states()
    bounds = forecasts.estimate_bounds(states, confidence_level)
    values = [lines.x + distances for distances in (forecasts.estimate_distances(states), *bounds)]
    columns: dict[str, Iterable[Any]] = dict.fromkeys(_TIME_FIELDS, repeat(None))
    if threshold.along is not None:
        columns |= zip(_VALUE_FIELDS, values, strict=True)
    since_ns = lines.first_time_ns
    if unit_ns := threshold.unit_ns:
        times = (format_timestamps(_convert_to_timestamps(each, unit_ns)) for each in values)
        columns |= zip(_TIME_FIELDS, times, strict=True)
        # The segments may not start where the window does, but its least trend() is exact.
        first_ns = _convert_to_timestamps(moments.min_max[:, threshold.predictor_index, 0], unit_ns)
        is_inexact = np.abs(first_ns // MILLISECOND_NS - since_ns // MILLISECOND_NS) > 1
        since_ns = np.where(lines.is_whole_window & is_inexact, first_ns, since_ns)
    return build_structs(
        Crossing,
        state=_STATE_NAMES[states],
        since=format_timestamps(since_ns),
        curved=lines.is_curved,
        **columns,
    )


def _convert_to_timestamps(trend: Floats, unit_ns: int) -> Ints:
    """Round to milliseconds. A value that is no valid date becomes NO_TIME."""
    times_ms = np.rint(trend * (unit_ns / MILLISECOND_NS))
    is_valid = np.abs(times_ms) < MAX_TIME_NS / MILLISECOND_NS
    times_ns = np.where(is_valid, times_ms, 0).astype(np.int64) * MILLISECOND_NS
    return np.where(is_valid, times_ns, NO_TIME)
