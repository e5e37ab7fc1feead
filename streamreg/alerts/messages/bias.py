"""Describes the period that a `bias` alert judges."""

from typing import Any

from streamreg.alerts.messages import formatting
from streamreg.alerts.specs import BiasRuleSpec
from streamreg.core.durations import format_duration
from streamreg.core.timestamps import format_timestamp
from streamreg.formula.response_scale import ResponseScale


class BiasMessages:
    """`period` is a row of `PeriodDetails`. It is empty if an earlier release judged the period."""

    def __init__(self, spec: BiasRuleSpec, scale: ResponseScale) -> None:
        self._spec, self._scale = spec, scale

    def format_transition(self, error: float, is_firing: bool, period: Any) -> str:
        """Return the message with which the alert fires or resolves."""
        spec = self._spec
        if not is_firing:
            return self._format(error, period, f"within {formatting.format_clear_level(spec)}")
        comparison = f"more than the limit of {formatting.format_limit(spec.limit)}"
        if spec.delay_ns > spec.period_ns:
            comparison += f", as in every period scored for {format_duration(spec.delay_ns)}"
        return self._format(error, period, comparison)

    def format_current(self, error: float, period: Any) -> str:
        """Return the message of a firing alert, from its latest period."""
        spec = self._spec
        if abs(error) > spec.limit:
            comparison = f"more than the limit of {formatting.format_limit(spec.limit)}"
        else:
            comparison = formatting.format_recovery(abs(error) > spec.recovery_level, spec)
        return self._format(error, period, comparison)

    def build_fields(self, _error: float, period: Any) -> dict[str, Any]:
        """Return the alert's extra fields."""
        if not period.scored_count:
            return {}
        return {
            "period_start": format_timestamp(period.start_ns),
            "period_end": format_timestamp(period.end_ns),
            "scored_rows": period.scored_count,
            "unscored_rows": period.unscored_count,
        }

    def _format(self, error: float, period: Any, comparison: str) -> str:
        spec, scale, side = self._spec, self._scale, formatting.format_side(error)
        when = "In the last period scored"
        if period.scored_count:
            when = formatting.format_period(period.start_ns, period.end_ns, spec.time_zone)
        size = formatting.format_value(abs(error), spec.limit, spec.recovery_level)
        text = f"{when}, {scale.response} was on average {size} {side} its baseline fit"
        if (percent := scale.convert_to_percent(error)) is not None:
            text += f" ({scale.quantity} was {formatting.format_value(abs(percent))}% {side} it)"
        text += f", {comparison}."
        if period.unscored_count:
            text += (
                f" It leaves out {period.unscored_count} of the period's "
                f"{period.scored_count + period.unscored_count} rows, which the baseline cannot "
                "predict because a predictor was constant or aliased in it."
            )
        return text
