"""Describes the change that a `change` alert has found."""

from typing import Any

from streamreg.alerts.messages import formatting
from streamreg.core.timestamps import NO_TIME, format_timestamp
from streamreg.formula.response_scale import ResponseScale


class ChangeMessages:
    """`change` is a row of `ChangeDetails`. It is empty if an earlier release raised the alarm."""

    def __init__(self, scale: ResponseScale, time_zone: str | None, warm_up_row_count: int) -> None:
        self._scale, self._time_zone, self._warm_up_row_count = scale, time_zone, warm_up_row_count

    def format_message(self, cusum: float, is_firing: bool, change: Any) -> str:
        """Return the message of a transition, or of a firing alert in a list."""
        scale = self._scale
        if not is_firing:
            return (
                f"The rule now compares {scale.quantity} with the {self._warm_up_row_count} rows "
                "since the alert fired. It has not checked whether the change was reversed, and "
                "has not reset the published fit."
            )
        if not change.row_count:
            return f"{scale.response} moved {formatting.format_side(cusum)} its earlier fit."
        size = scale.convert_difference(change.level, change.size)
        amount = formatting.format_value(abs(size))
        if (percent := scale.convert_to_percent(change.size)) is not None:
            amount += f" ({formatting.format_value(abs(percent))}%)"
        rows = f"the {change.row_count} rows before the alert fired"
        if change.start_time_ns != NO_TIME:
            start = formatting.format_local_time(change.start_time_ns, self._time_zone)
            rows = f"{change.row_count} rows from about {start}"
        side = formatting.format_side(size)
        return f"{scale.quantity} was on average {amount} {side} its earlier fit, over {rows}."

    def build_fields(self, _cusum: float, change: Any) -> dict[str, Any]:
        """Return the alert's extra fields."""
        if not change.row_count:
            return {}
        return {
            "size": self._scale.convert_difference(change.level, change.size),
            "start_time": format_timestamp(change.start_time_ns),
        }
