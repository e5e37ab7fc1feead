"""Text, comparisons and R's three-valued logic."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Mask
from streamreg.formula.expressions import Call, Expression, ExpressionInputs
from streamreg.formula.keys import compute_exact_key, find_keys, mask_text_keys


def _are_different(left: Floats, right: Floats) -> Mask:
    return (left < right) | (left > right)


# Where each is TRUE, and where it is FALSE. Neither test holds for NaN.
COMPARISONS: dict[str, tuple[Callable[[Floats, Floats], Mask], ...]] = {
    "<": (np.less, np.greater_equal),
    "<=": (np.less_equal, np.greater),
    ">": (np.greater, np.less_equal),
    ">=": (np.greater_equal, np.less),
    "==": (np.equal, _are_different),
    "!=": (_are_different, np.equal),
}
EQUALITY_OPERATORS = ("==", "!=")


class Truth(NamedTuple):
    """A logical column. A row that is in neither mask is NA."""

    is_true: Mask
    is_false: Mask


@dataclass(frozen=True)
class Literal(Expression):
    """Text in quotes, TRUE or FALSE."""

    value: str | bool

    def __str__(self) -> str:
        if isinstance(self.value, bool):
            return str(self.value).upper()
        return json.dumps(self.value, ensure_ascii=False)

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        return mask_text_keys(self.evaluate_keys(inputs))

    def evaluate_keys(self, inputs: ExpressionInputs) -> Floats:
        return np.full(inputs.row_count, compute_exact_key(self.value))


class Predicate(Expression):
    """A node whose value is logical. As a number it is 0 or 1."""

    def evaluate_truth(self, inputs: ExpressionInputs) -> Truth:
        raise NotImplementedError

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        is_true, is_false = self.evaluate_truth(inputs)
        return np.where(is_true | is_false, is_true, np.nan)


@dataclass(frozen=True)
class Comparison(Predicate):
    operator: str
    left: Expression
    right: Expression

    def __str__(self) -> str:
        return f"{self.left} {self.operator} {self.right}"

    @property
    def key_operands(self) -> tuple[Expression, ...]:
        operands = (self.left, self.right)
        may_be_text = all(
            isinstance(strip_identity(each), Literal) or each.source_field for each in operands
        )
        return operands if may_be_text and self.operator in EQUALITY_OPERATORS else ()

    def evaluate_truth(self, inputs: ExpressionInputs) -> Truth:
        if self._compares_keys:
            left, right = self.left.evaluate_keys(inputs), self.right.evaluate_keys(inputs)
        else:
            left, right = self.left.evaluate_floats(inputs), self.right.evaluate_floats(inputs)
        find_true, find_false = COMPARISONS[self.operator]
        return Truth(find_true(left, right), find_false(left, right))

    @functools.cached_property
    def _compares_keys(self) -> bool:
        return bool(self.key_operands)


@dataclass(frozen=True)
class Membership(Predicate):
    """`%in%`, whose members are constants. As in R, it is FALSE for a missing value."""

    operand: Expression
    members: tuple[Expression, ...]

    def __str__(self) -> str:
        return f"{self.operand} %in% c({', '.join(map(str, self.members))})"

    @property
    def key_operands(self) -> tuple[Expression, ...]:
        return (self.operand,) if any(isinstance(each, Literal) for each in self.members) else ()

    def evaluate_truth(self, inputs: ExpressionInputs) -> Truth:
        indices = find_keys(self._member_keys, self.operand.evaluate_keys(inputs))
        is_member = indices < len(self.members)
        return Truth(is_member, ~is_member)

    @functools.cached_property
    def _member_keys(self) -> Floats:
        return np.array([each.evaluate_keys(ExpressionInputs(1, {}))[0] for each in self.members])


@dataclass(frozen=True)
class _UnaryPredicate(Predicate):
    operand: Expression

    @property
    def key_operands(self) -> tuple[Expression, ...]:
        return (self.operand,)


class MissingTest(_UnaryPredicate):
    def __str__(self) -> str:
        return f"is.na({self.operand})"

    def evaluate_truth(self, inputs: ExpressionInputs) -> Truth:
        is_missing = np.isnan(self.operand.evaluate_keys(inputs))
        return Truth(is_missing, ~is_missing)


class Not(_UnaryPredicate):
    def __str__(self) -> str:
        return f"!{self.operand}"

    def evaluate_truth(self, inputs: ExpressionInputs) -> Truth:
        is_true, is_false = evaluate_truth(self.operand, inputs)
        return Truth(is_false, is_true)


@dataclass(frozen=True)
class Connective(Predicate):
    """`&` or `|`."""

    operator: str
    left: Expression
    right: Expression

    def __str__(self) -> str:
        return f"{self.left} {self.operator} {self.right}"

    @property
    def key_operands(self) -> tuple[Expression, ...]:
        return (self.left, self.right)

    def evaluate_truth(self, inputs: ExpressionInputs) -> Truth:
        left, right = evaluate_truth(self.left, inputs), evaluate_truth(self.right, inputs)
        if self.operator == "&":
            return Truth(left.is_true & right.is_true, left.is_false | right.is_false)
        return Truth(left.is_true | right.is_true, left.is_false & right.is_false)


def evaluate_truth(expression: Expression, inputs: ExpressionInputs) -> Truth:
    """Return `expression` as a logical column. A number is TRUE unless it is 0."""
    if isinstance(expression := strip_identity(expression), Predicate):
        return expression.evaluate_truth(inputs)
    numbers = expression.evaluate_floats(inputs)
    return Truth(np.abs(numbers) > 0, numbers == 0)


def strip_identity(expression: Expression) -> Expression:
    """Return `expression` without its enclosing parentheses and I()."""
    while isinstance(expression, Call) and expression.function in ("I", ""):
        expression = expression.argument
    return expression
