"""Finds values of fields at which an expression takes a given value."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamreg.formula.expressions import (
    BinaryOperation,
    Call,
    Difference,
    Expression,
    ExpressionInputs,
    Extremum,
    Field,
    Lag,
    Negation,
)
from streamreg.formula.formula import collect_input_names
from streamreg.formula.response_scale import INVERSE_FUNCTIONS
from streamreg.formula.term_columns import Indicator, Power

# The principal inverses. `abs`, `I` and parentheses are solved as the identity.
_INVERSES: dict[str, Callable[[Any], Any]] = {
    **INVERSE_FUNCTIONS,
    "exp": np.log,
    "sin": np.arcsin,
    "cos": np.arccos,
}
# By operator: the left operand from the result and the right one, and the converse.
_OPERAND_SOLVERS: dict[str, tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]] = {
    "+": (np.subtract, np.subtract),
    "-": (np.add, lambda result, left: left - result),
    "*": (np.divide, np.divide),
    "/": (np.multiply, lambda result, left: left / result),
    "^": (
        lambda result, right: np.sign(result) * np.abs(result) ** (1 / right),
        lambda result, left: np.log(result) / np.log(left),
    ),
}


def solve_fields(
    expression: Expression, target: float, known: Mapping[str, float], event_time_ns: int
) -> dict[str, float]:
    """Return `known`, plus a value for each other field at which `expression` equals `target`.

    Of several solutions it returns one: where both operands are unknown, the right one is 1. A
    field that occurs twice is solved at one occurrence only, so the result may then be inexact.
    A value is NaN or infinite if there is no solution. A lag is a field of its own. An indicator
    is rounded to 0 or 1, and a comparison is not solved.
    """
    values = dict(known)

    def is_known(node: Expression) -> bool:
        return values.keys() >= set(collect_input_names([node]))

    def evaluate_node(node: Expression) -> Any:
        fields = {name: np.array([value]) for name, value in values.items()}
        return node.evaluate(ExpressionInputs(1, fields, np.array([event_time_ns])))[0, 0]

    def solve_node(node: Expression, result: Any) -> None:
        match node:
            case _ if is_known(node):
                pass
            case Field(name):
                values[name] = float(result)
            case Lag():
                values[node.input_name] = float(result)
            case Difference(previous):
                solve_node(BinaryOperation("-", previous.argument, previous), result)
            case Power():
                solve_node(node.expression, result)
            case Indicator(factor, level_index):
                other_index = int(level_index == 0)
                index = level_index if result >= 0.5 else other_index
                solve_node(factor.argument, factor.levels.keys[index])
            case Extremum(_, arguments):
                for argument in arguments:
                    solve_node(argument, result)
            case Negation(operand):
                solve_node(operand, -result)
            case Call(function, argument):
                solve_node(argument, _INVERSES.get(function, np.positive)(result))
            case BinaryOperation(operator, left, right):
                solve_left, solve_right = _OPERAND_SOLVERS[operator]
                if is_known(left):
                    solve_node(right, solve_right(result, evaluate_node(left)))
                else:
                    solve_node(right, np.float64(1))
                    solve_node(left, solve_left(result, evaluate_node(right)))
            case _:
                values.update(dict.fromkeys(collect_input_names([node]), np.nan) | values)

    with np.errstate(all="ignore"):
        solve_node(expression, np.float64(target))
    return values
