"""The messages of a `crossing` rule."""

import math

from streamreg.alerts.messages.formatting import format_limit
from streamreg.alerts.specs import CrossingRuleSpec
from streamreg.core.durations import SECOND_NS, format_duration


def format_crossing_message(spec: CrossingRuleSpec, value: float, is_firing: bool) -> str:
    """Describe a sample whose published `value` is in seconds, or else in the unit of `along`."""
    threshold = spec.threshold
    subject, level = f"The trend of {threshold.quantity}", format_limit(threshold.value)
    remaining = value * SECOND_NS if spec.is_duration else value

    def format_distance(distance: float) -> str:
        if spec.is_duration:
            return format_duration(round(distance))
        return f"{float(f'{distance:.3g}'):.10g} units of {threshold.along}"

    horizon = format_distance(spec.horizon)
    if not is_firing:
        return f"{subject} no longer reaches {level} within {horizon}."
    if not math.isfinite(remaining):
        return f"{subject} is uncertain, and may still reach {level} within {horizon}."
    if remaining <= 0:
        return f"{subject} has already reached {level}."
    relation = "within" if remaining <= spec.horizon else "not yet clear of"
    limit = horizon if spec.is_duration else format_limit(spec.horizon)
    distance = format_distance(remaining)
    return f"{subject} reaches {level} in {distance}, {relation} the limit of {limit}."
