"""The schema of a model's `restart` setting."""

import math
from collections.abc import Mapping
from typing import Self

from pydantic import model_validator

from streamreg.config.alerts import AlertRule, CrossingRule, ResidualRule
from streamreg.config.base import NonEmptyString, Section
from streamreg.config.input import InputConfig
from streamreg.core.errors import suggest_name
from streamreg.formula.formula import Formula, collect_field_names


class RestartConfig(Section):
    field: NonEmptyString | None = None
    """Restart when this field's number or text changes. It need not be in the formula."""
    step_below: float | None = None
    """Restart when the response minus that of the previous row is below this negative number."""
    step_above: float | None = None
    """Restart when that difference is above this positive number."""
    alert: NonEmptyString | None = None
    """Restart when this alert of the model fires."""

    @model_validator(mode="after")
    def _validate_conditions(self) -> Self:
        if (self.field, self.step_below, self.step_above, self.alert) == (None,) * 4:
            raise ValueError("set at least one of field, step_below, step_above and alert")
        if self.step_below is not None and self.step_below >= 0:
            raise ValueError(
                f"step_below must be negative, got {self.step_below:g}; for a fall of more than "
                "20, write -20"
            )
        if self.step_above is not None and self.step_above <= 0:
            raise ValueError(
                f"step_above must be positive, got {self.step_above:g}; for a fall, use step_below"
            )
        return self

    @property
    def step_limits(self) -> tuple[float, float] | None:
        """`step_below` and `step_above`, with an infinity for one that is unset."""
        if self.step_below is None and self.step_above is None:
            return None
        return self.step_below or -math.inf, self.step_above or math.inf

    def validate_alert(self, rules: Mapping[str, AlertRule]) -> None:
        """Raise ValueError unless `alert` is unset, or one of `rules` that a restart can end."""
        if self.alert is None:
            return
        if self.alert not in rules:
            hint = suggest_name(self.alert, list(rules)) if rules else "the model has no alerts"
            raise ValueError(f"restart.alert: unknown alert {self.alert!r}; {hint}")
        if isinstance(rules[self.alert], CrossingRule):
            raise ValueError(
                f"restart.alert: {self.alert!r} is a crossing rule, which would restart the series "
                "indefinitely, since each new fit forecasts the same crossing; use step_below, "
                "step_above or field to restart after the repair"
            )
        if isinstance(rules[self.alert], ResidualRule):
            raise ValueError(
                f"restart.alert: {self.alert!r} is a residual rule, with which a burst of outliers "
                "would discard the fit; use a change rule, step_below or step_above to restart at "
                "a lasting shift"
            )

    def validate_field(
        self, model: str, formula: Formula, series_fields: tuple[str, ...], settings: InputConfig
    ) -> None:
        """Raise ValueError if `field` would change with every row, or never."""
        if self.field is None:
            return
        path, get_path = settings.resolve_path(self.field), settings.resolve_path
        settings.validate_path(path)
        prefix, readings = f"models.{model}.restart.field: {self.field!r} is", settings.readings
        if path in map(get_path, series_fields):
            setting = "input.series" if series_fields == settings.series else "its series"
            raise ValueError(f"{prefix} in {setting}, so it never changes within a series")
        roles = dict.fromkeys(collect_field_names([formula.response]), "the response")
        roles |= {settings.time: "input.time"} if settings.time else {}
        roles |= {name: "part of input.readings" for _, name in readings or ()}
        for name, role in roles.items():
            if path == get_path(name):
                raise ValueError(
                    f"{prefix} {role}, so nearly every row would restart the series; name a field "
                    "such as a counter of repairs, or use step_below or step_above"
                )
