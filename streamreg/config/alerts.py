"""The schema of a model's `alerts` rules."""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from streamreg.config.base import NonNegativeDurationNs, PositiveDurationNs, Section
from streamreg.core.durations import parse_duration


class SlopeRule(Section):
    when: Literal["slope"]
    term: str | None = None
    """The coefficient to monitor. Optional if the formula has one term."""
    above: float | None = None
    """Fire when the coefficient is above this limit."""
    below: float | None = None
    """Fire when the coefficient is below this limit."""
    clear: float | None = None
    """Resolve when the value returns to this level. By default, this is the limit."""
    pending_duration_ns: NonNegativeDurationNs = Field(default=0, alias="for")
    """How long the limit must be exceeded before the alert fires."""

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError(
                f"set either above or below, got above={self.above}, below={self.below}"
            )
        if self.sign * (self.clear_level - self.limit) > 0:
            raise ValueError(
                f"clear must not be beyond the limit of {self.limit:g}, got {self.clear_level:g}"
            )
        return self

    @property
    def sign(self) -> int:
        """1 for an upper limit, and -1 for a lower limit."""
        return -1 if self.above is None else 1

    @property
    def limit(self) -> float:
        return (self.below if self.above is None else self.above) or 0.0

    @property
    def clear_level(self) -> float:
        return self.limit if self.clear is None else self.clear


def _validate_clear_level(clear: float | None, limit: float) -> None:
    if (clear or 0) > limit:
        raise ValueError(f"clear must not be beyond the limit of {limit:g}, got {clear:g}")


class BiasRule(Section):
    when: Literal["bias"]
    above: Annotated[float, Field(gt=0)]
    """Fire when the absolute mean error is above this limit, in the response's unit. For
    `log(y)`, 0.05 is about 5%."""
    baseline: PositiveDurationNs | None = None
    """The duration of a separate baseline for this rule, from the first row that it evaluates. By
    default, the rule uses the model's `baseline`."""
    over: PositiveDurationNs
    """The length of the periods over which the error is averaged."""
    clear: Annotated[float, Field(gt=0)] | None = None
    """Resolve when the value returns to this level. By default, this is the limit."""
    pending_duration_ns: NonNegativeDurationNs = Field(default=0, alias="for")
    """How long the limit must be exceeded before the alert fires."""

    @model_validator(mode="after")
    def _validate_clear_level(self) -> Self:
        _validate_clear_level(self.clear, self.above)
        return self


class ResidualRule(Section):
    when: Literal["residual"]
    above_sigma: Annotated[float, Field(gt=0)]
    """Fire when a row's absolute `z_score` is above this limit."""
    clear: Annotated[float, Field(gt=0)] | None = None
    """Resolve when the absolute `z_score` [stays](alerts.md#residual) at or below this level. By
    default it is half the limit, but at least 2, or the limit itself if that is below 2."""
    pending_duration_ns: NonNegativeDurationNs = Field(default=0, alias="for")
    """How long the limit must be exceeded before the alert fires."""

    @model_validator(mode="after")
    def _validate_clear_level(self) -> Self:
        _validate_clear_level(self.clear, self.above_sigma)
        return self

    @property
    def clear_level(self) -> float:
        return self.clear or max(self.above_sigma / 2, min(self.above_sigma, 2.0))


class ChangeRule(Section):
    when: Literal["change"]
    rows_between_false_alarms: Annotated[float, Field(ge=1000, le=1e30)] = 1e8
    """The mean number of rows between false alarms, per series."""
    min_size: Annotated[float, Field(ge=0)] | None = None
    """Fire only for a change that is larger than this. For `log(y)`, 0.05 is about 5%. By default,
    the [automatic limits](alerts.md#change) apply."""


class Horizon(NamedTuple):
    """How far ahead a `crossing` rule looks."""

    length: float  # in nanoseconds if `is_duration`
    is_duration: bool


def _parse_horizon(value: Any) -> Horizon:
    try:
        horizon = Horizon(float(str(value)), is_duration=False)
    except ValueError:
        horizon = Horizon(parse_duration(str(value)), is_duration=True)
    if not 0 < horizon.length < math.inf:
        raise ValueError(f"must be longer than zero, and finite; got {value!r}")
    return horizon


def _dump_horizon(horizon: Horizon) -> tuple[float, bool]:
    return float(horizon.length), horizon.is_duration


class CrossingRule(Section):
    when: Literal["crossing"]
    within: Annotated[Horizon, PlainValidator(_parse_horizon), PlainSerializer(_dump_horizon)]
    """Fire when the trend reaches the model's `threshold` within this duration. If the threshold
    has `along`, it may also be a number in that term's unit."""
    pending_duration_ns: NonNegativeDurationNs = Field(default=0, alias="for")
    """How long the condition must hold before the alert fires."""


class SilenceRule(Section):
    when: Literal["silence"]
    inactivity_timeout_ns: PositiveDurationNs = Field(alias="for")
    """Fire when a series has received no row for longer than this timeout."""


AlertRule = Annotated[
    SlopeRule | BiasRule | ResidualRule | ChangeRule | CrossingRule | SilenceRule,
    Field(discriminator="when"),
]
