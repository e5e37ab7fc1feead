"""A model's `threshold` setting."""

from typing import Any, Self

from pydantic import PrivateAttr, model_serializer, model_validator

from streamreg.alerts.specs import TrendThreshold
from streamreg.config.base import NonEmptyString, Section
from streamreg.formula.expressions import Expression, Trend
from streamreg.formula.formula import Formula, collect_field_names
from streamreg.formula.monotonic import transform_level


class ThresholdConfig(Section):
    above: float | None = None
    """The level is reached when the response rises to it."""
    below: float | None = None
    """The level is reached when the response falls to it."""
    along: NonEmptyString | None = None
    """The term along which to forecast, such as a count of cycles. It must increase as rows arrive.
    The default is `trend()`."""
    _has_side: bool = PrivateAttr(default=True)

    @model_validator(mode="wrap")
    @classmethod
    def _parse_bare_number(cls, data: Any, handler: Any) -> Self:
        if isinstance(data, dict | cls):
            threshold: Self = handler(data)
        else:
            try:
                threshold = handler({"above": data})
            except ValueError:
                raise ValueError(
                    f"must be a finite number, or a mapping such as {{above: 8}}; got {data!r}"
                ) from None
            threshold._has_side = False
        if (threshold.above is None) == (threshold.below is None):
            raise ValueError(
                f"set either above or below, got above={threshold.above}, below={threshold.below}"
            )
        return threshold

    @model_serializer(mode="wrap")
    def _serialize_bare_number(self, handler: Any) -> Any:
        return handler(self) if self._has_side else self.level

    @property
    def level(self) -> float:
        return (self.below if self.above is None else self.above) or 0.0

    def build_spec(self, formula: Formula) -> TrendThreshold:
        """Raises ValueError or UsageError if `formula` cannot forecast this threshold."""
        index = self._find_predictor(formula)
        predictor, level = formula.variables[index], transform_level(formula.response, self.level)
        return TrendThreshold(
            value=self.level,
            quantity=level.quantity,
            response_value=level.value,
            sign=self._has_side * level.sign * (-1 if self.above is None else 1),
            predictor_index=index,
            unit_ns=predictor.unit_ns if isinstance(predictor, Trend) else None,
            along=None if self.along is None else str(predictor),
        )

    def _find_predictor(self, formula: Formula) -> int:
        variables = formula.variables
        if self.along in (None, "trend()"):
            indices = [i for i, each in enumerate(variables[:-1]) if isinstance(each, Trend)]
            trend_count = sum(map(_has_trend, variables))
            if not (formula.intercept and len(indices) == trend_count == 1):
                raise ValueError(
                    "threshold needs a formula with an intercept and one plain trend(), "
                    "or another term as `along`"
                )
            return indices[0]
        index = formula.get_coefficient_index(self.along) - 1
        if not formula.intercept or index < 0:
            raise ValueError(
                f"threshold needs a formula with an intercept, and another term as `along`; "
                f"got along={self.along!r} in {formula.text!r}"
            )
        if formula.terms[index].is_categorical:
            raise ValueError(f"threshold needs a term that grows; along={self.along!r} is a level")
        predictor, fields = variables[index], set(collect_field_names([variables[index]]))
        for other in variables[:index] + variables[index + 1 :]:
            if fields & set(collect_field_names([other])) or all(
                map(_has_trend, (predictor, other))
            ):
                raise ValueError(
                    f"threshold needs a straight line along {predictor}, but {other} varies with it"
                )
        return index


def _has_trend(expression: Expression) -> bool:
    return any(isinstance(node, Trend) for node in expression.iter_nodes())
