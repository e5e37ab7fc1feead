"""The variables that stand for several columns of the design matrix, and those columns."""

from dataclasses import dataclass, field

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.formula.expressions import BinaryOperation, Expression, ExpressionInputs, Number
from streamreg.formula.levels import Levels


@dataclass(frozen=True)
class FactorCall(Expression):
    """`factor(x)` before its levels are known. It cannot be evaluated."""

    argument: Expression

    def __str__(self) -> str:
        return f"factor({self.argument})"

    @property
    def key_operands(self) -> tuple[Expression, ...]:
        return (self.argument,)


@dataclass(frozen=True)
class Factor(Expression):
    """A categorical variable. Its value is the index of its level, or NaN if it has none."""

    label: str
    argument: Expression
    levels: Levels
    levels_name: str | None  # its name in the `levels` setting; None if it is logical

    def __str__(self) -> str:
        return self.label

    @property
    def key_operands(self) -> tuple[Expression, ...]:
        return (self.argument,)

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        return self.levels.find_indices(self.argument.evaluate_keys(inputs))


@dataclass(frozen=True)
class Indicator(Expression):
    """1 where a factor has one level, and 0 where it has another."""

    factor: Factor
    level_index: int

    def __str__(self) -> str:
        return f"{self.factor}{self.factor.levels.labels[self.level_index]}"

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        return self.match_levels(self.factor.evaluate_floats(inputs))

    def match_levels(self, level_indices: Floats) -> Floats:
        """Return its value at each of `level_indices`."""
        return np.where(np.isnan(level_indices), np.nan, level_indices == self.level_index)


@dataclass(frozen=True)
class Polynomial(Expression):
    """`poly(x, degree, raw = TRUE)`. Only its powers can be evaluated."""

    argument: Expression
    degree: int
    options_text: str = field(compare=False)  # the other arguments as written

    def __str__(self) -> str:
        return f"poly({self.argument}{self.options_text})"


@dataclass(frozen=True)
class Power(Expression):
    """One column of a polynomial."""

    polynomial: Polynomial
    exponent: int

    def __str__(self) -> str:
        return f"{self.polynomial}{self.exponent if self.polynomial.degree > 1 else ''}"

    @property
    def expression(self) -> Expression:
        return BinaryOperation("^", self.polynomial.argument, Number(float(self.exponent)))

    def evaluate(self, inputs: ExpressionInputs) -> Floats:
        return self.expression.evaluate(inputs)
