"""The record of the alerts topic."""

from typing import Literal

import msgspec


class Alert(msgspec.Struct, gc=False):
    schema_version: int
    """The schema version, which is 1."""
    model: str
    """The model's name."""
    series: str
    """The name of the series. It is `all` if the model has only one series."""
    event_time: str | None
    """When the alert fired or resolved. In a list of firing alerts, when it fired."""
    alert: str
    """The rule's name."""
    state: Literal["firing", "resolved"]
    """The alert's new state."""
    when: str
    """The rule's kind."""
    value: float
    """The value that the rule observed. In a list of firing alerts, it is the current value. A
    duration is in seconds."""
    limit: float
    """The limit that `value` was compared with. It is `null` after a rule's removal or a reset."""
    message: str
    """A human-readable description."""
    value_time: str | msgspec.UnsetType | None = msgspec.UNSET
    """The event time that `value` and `message` describe. Present only in a list of firing
    alerts."""
    period_start: str | msgspec.UnsetType | None = msgspec.UNSET
    """For `bias`, the inclusive start of the period that `value` describes."""
    period_end: str | msgspec.UnsetType | None = msgspec.UNSET
    """For `bias`, the exclusive end of that period."""
    scored_rows: int | msgspec.UnsetType = msgspec.UNSET
    """For `bias`, the number of rows that `value` averages."""
    unscored_rows: int | msgspec.UnsetType = msgspec.UNSET
    """For `bias`, the number of rows in the period that [the baseline cannot
    predict](alerts.md#bias)."""
    size: float | msgspec.UnsetType = msgspec.UNSET
    """For `change`, the signed size of the change. With `log(y)`, it is in the unit of `y`."""
    start_time: str | msgspec.UnsetType | None = msgspec.UNSET
    """For `change`, the estimated event time of the first row that had changed. For `residual`,
    that of the first row beyond the limit."""
    observed: float | msgspec.UnsetType = msgspec.UNSET
    """For `residual`, the reading whose z-score is `value`. With `log(y)`, it is `y` itself."""
    expected: float | msgspec.UnsetType = msgspec.UNSET
    """For `residual`, the expected value of that reading, in the same unit."""
