"""The library's return types for hypothesis tests and predictions."""

from dataclasses import dataclass
from typing import Any, Literal

from streamreg.reporting.predictions import PredictionResult
from streamreg.reporting.reasons import describe_reason
from streamreg.stats.inference import Alternative

Interval = Literal["confidence", "prediction"]

_ALTERNATIVE_OPERATORS = {"two-sided": "!=", "greater": ">", "less": "<"}


class ExtrapolationWarning(UserWarning):
    """A prediction was requested outside the range of the fitted rows."""


@dataclass(frozen=True)
class TTest:
    """A t test of one coefficient. It prints as its conclusion."""

    term: str
    null_value: float
    alternative: Alternative
    alpha: float
    statistic: float
    df: float
    p_value: float
    critical_value: float
    """The boundary of the rejection region. A two-sided test compares it with abs(statistic)."""
    reject: bool | None
    """None if the test cannot tell."""
    status: str
    reason: str | None = None
    """Why `reject` is None, as in a snapshot."""

    @property
    def conclusion(self) -> str:
        null_hypothesis = f"{self.term} = {self.null_value:.15g}"
        if self.reason:
            return f"Cannot test {null_hypothesis}: {describe_reason(self.reason)}."
        alternative_hypothesis = (
            f"{self.term} {_ALTERNATIVE_OPERATORS[self.alternative]} {self.null_value:.15g}"
        )
        decision = (
            f"reject {null_hypothesis} in favour of"
            if self.reject
            else f"fail to reject {null_hypothesis} against"
        )
        sign = "+/-" if self.alternative == "two-sided" else ""
        return (
            f"At alpha = {self.alpha:g}, {decision} {alternative_hypothesis}: "
            f"t = {self.statistic:.4g} on {round(self.df, 1):.15g} DF, "
            f"critical value {sign}{self.critical_value:.4g}, p = {self.p_value:.3g}."
        )

    def __str__(self) -> str:
        return self.conclusion


@dataclass(frozen=True)
class Prediction(PredictionResult[Any, Any]):
    """Each statistic is a number for one point or an array for several, and NaN if undefined."""

    level: float
    interval: Interval
    """Selects the bounds that `low` and `high` return."""
    status: str

    @property
    def low(self) -> Any:
        return self.pred_low if self.interval == "prediction" else self.conf_low

    @property
    def high(self) -> Any:
        return self.pred_high if self.interval == "prediction" else self.conf_high

    def __float__(self) -> float:
        return float(self.estimate)

    def __repr__(self) -> str:
        # The generated repr would list the inherited bounds before the estimate.
        values = {"estimate": self.estimate} | vars(self)
        values["robust"] = values.pop("robust")
        return f"Prediction({', '.join(f'{name}={value!r}' for name, value in values.items())})"
