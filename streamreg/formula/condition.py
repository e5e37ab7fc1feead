"""A `where` expression, which selects the rows that a model learns."""

import functools
from dataclasses import dataclass

import numpy as np

from streamreg.core.arrays import Mask
from streamreg.formula.expression_parser import ExpressionParser
from streamreg.formula.expressions import (
    Expression,
    ExpressionInputs,
    Lag,
)
from streamreg.formula.formula import (
    collect_field_names,
    collect_key_fields,
    collect_lags,
    depends_on_time,
    find_time_zone,
)
from streamreg.formula.logic import Not, Truth, evaluate_truth
from streamreg.formula.tokenizer import TokenStream


@dataclass(frozen=True)
class Condition:
    """A parsed logical expression."""

    text: str
    expression: Expression

    @functools.cached_property
    def fields(self) -> tuple[str, ...]:
        return collect_field_names([self.expression])

    @functools.cached_property
    def key_fields(self) -> tuple[str, ...]:
        """The fields whose columns must have keys, since they may be text or logicals."""
        return collect_key_fields([Not(self.expression)])  # The root is a logical operand too.

    @functools.cached_property
    def lags(self) -> tuple[Lag, ...]:
        return collect_lags([self.expression])

    @functools.cached_property
    def uses_time(self) -> bool:
        return depends_on_time([self.expression])

    @property
    def canonical_text(self) -> str:
        """The text that equivalent conditions share. It is part of stored state."""
        return "; ".join(filter(None, [str(self.expression), find_time_zone([self.expression])]))

    def evaluate(self, inputs: ExpressionInputs) -> Mask:
        """Return the rows in which the condition is TRUE, and not FALSE or NA."""
        return self.evaluate_truth(inputs).is_true

    @np.errstate(all="ignore")
    def evaluate_truth(self, inputs: ExpressionInputs) -> Truth:
        return evaluate_truth(self.expression, inputs)


def parse_condition(text: str, time_zone: str | None = None) -> Condition:
    """Parse `text`, or raise UsageError."""
    tokens = TokenStream(text, "condition")
    return Condition(tokens.text, ExpressionParser(tokens, time_zone).parse_condition())
