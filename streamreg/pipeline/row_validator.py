"""The row validator of the service, `replay`, `fit` and the library.

Validation has two stages. The field stage converts decoded columns to numbers and times, and
applies the policy's ranges and sentinels. The row stage evaluates a formula, and checks the terms,
the time and the weight. The library's columns are already numbers and have no configured range,
so it enters at the row stage, where the limit for a term is `MAX_ABS_VALUE`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.columns import Column
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.design_rows import DesignRows
from streamreg.formula.expressions import Expression, ExpressionInputs, Field
from streamreg.formula.formula import Formula, is_in_range
from streamreg.pipeline.field_validation import ValidatedColumn, validate_numbers, validate_times
from streamreg.reporting.rejections import RejectionReason
from streamreg.stats.moments import MAX_ABS_VALUE

# Excludes the overflow codes of instruments, such as 9.9e37 and 3.4e38, which would ruin a fit.
DEFAULT_FIELD_RANGE = (-1e30, 1e30)
# Products of two values and a weight in this range neither overflow nor underflow.
WEIGHT_RANGE = (1e-60, 1e60)


@dataclass(frozen=True)
class ValidationPolicy:
    """The rules in which the users of `RowValidator` differ."""

    field_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    missing_sentinels: Sequence[float | str] = ()  # values that mean "no reading"
    # By field, in place of `missing_sentinels`.
    field_sentinels: Mapping[str, Sequence[float | str]] = field(default_factory=dict)
    date_order: str | None = None  # of dates such as 01/02/2027
    time_unit: str | None = None  # of numeric times
    time_zone: str | None = None  # of times with no offset; None is UTC
    max_ahead_ns: int = 0  # of an event time, relative to its record timestamp
    requires_time: bool = False  # even if the formula has no term in time

    def get_sentinels(self, name: str) -> Sequence[float | str]:
        """Return the values that mean "no reading" in the field `name`."""
        return self.field_sentinels.get(name, self.missing_sentinels)


class RowValidator:
    """Decides which values and rows a fit may use. Stateless, and so thread-safe."""

    def __init__(self, policy: ValidationPolicy) -> None:
        self._policy = policy

    def validate_field(self, name: str, path: str, column: Column) -> ValidatedColumn[Floats]:
        """Return the numbers of the formula field `name`. Error details refer to it by `path`."""
        valid_range = self._policy.field_ranges.get(name, DEFAULT_FIELD_RANGE)
        return validate_numbers(path, column, self._policy.get_sentinels(name), valid_range)

    def validate_weights(self, path: str, column: Column) -> ValidatedColumn[Floats]:
        """Return the precision weights in `column`."""
        return validate_numbers(path, column, self._policy.missing_sentinels, WEIGHT_RANGE)

    def validate_event_times(
        self,
        path: str,
        column: Column,
        record_timestamps_ns: Ints,
        default_times_ns: Ints | None = None,
    ) -> ValidatedColumn[Ints]:
        """Return event times in Unix nanoseconds. A negative record timestamp sets no limit."""
        policy = self._policy
        return validate_times(
            path,
            column,
            policy.time_unit,
            policy.time_zone,
            default_times_ns,
            record_timestamps_ns,
            policy.max_ahead_ns,
            policy.date_order,
        )

    def may_reject_valid_fields(self, formula: Formula) -> bool:
        """Return whether `validate_rows` could reject an unweighted row whose fields are valid."""
        limits = [
            self._policy.field_ranges.get(name, DEFAULT_FIELD_RANGE) for name in formula.fields
        ]
        return (
            self._policy.requires_time
            or not all(isinstance(variable, Field) for variable in formula.variables)
            or not all(max(-low, high) <= MAX_ABS_VALUE for low, high in limits)
        )

    def validate_rows(
        self, formula: Formula, inputs: ExpressionInputs, weights: Floats | None = None
    ) -> tuple[DesignRows, Mask]:
        """Evaluate `formula`. Return all rows, as series 0, and the mask of the valid ones."""
        values = formula.evaluate(inputs)
        is_valid = np.ones(inputs.row_count, np.bool_)
        # The sum of squares is cheap to compute, and usually proves that every term is in range.
        if not np.einsum("i,i", values.ravel(), values.ravel()) <= MAX_ABS_VALUE**2:
            is_valid &= is_in_range(values).all(axis=0)
        if formula.uses_time or self._policy.requires_time:
            is_valid &= inputs.event_times_ns != NO_TIME
        if weights is not None:
            is_valid &= (weights >= WEIGHT_RANGE[0]) & (weights <= WEIGHT_RANGE[1])
        return DesignRows(inputs, values, weights, np.zeros(inputs.row_count, np.int64)), is_valid


def find_undefined_term(formula: Formula, values: Floats, row: int) -> Expression:
    """Return the first variable of `formula` that is undefined or too large in `row`."""
    return formula.variables[is_in_range(values[:, [row]]).argmin()]


def format_field_values(formula: Formula, fields: Mapping[str, Floats], row: int) -> str:
    """Return the inputs of `formula` in `row`, as in `x = -1, y = 2`."""
    names = [name for name in formula.input_names if name in fields]
    return ", ".join(
        f"{name} = {formula.format_field_value(name, fields[name][row])}" for name in names
    )


def describe_undefined_row(
    formula: Formula, values: Floats, fields: Mapping[str, Floats], row: int
) -> tuple[RejectionReason, str]:
    """Return the reason and the detail for a row in which one of `values` is not in range."""
    for name, levels in formula.field_levels.items():
        if name in formula.input_names and fields[name][row] not in levels.keys:
            value_text = formula.format_field_value(name, fields[name][row])
            return RejectionReason.UNDECLARED_LEVEL, levels.describe_undeclared(name, value_text)
    term, location = (
        find_undefined_term(formula, values, row),
        format_field_values(formula, fields, row),
    )
    return RejectionReason.UNDEFINED_TERM, f"{term} is undefined or too large at {location}"
