"""Converts a level of a measured quantity to the scale of a response that transforms it."""

from typing import NamedTuple

import numpy as np

from streamreg.core.errors import UsageError
from streamreg.formula.expressions import (
    ARITHMETIC,
    FUNCTIONS,
    BinaryOperation,
    Call,
    Expression,
    ExpressionInputs,
    Field,
    Negation,
    Number,
)
from streamreg.formula.formula import collect_field_names

_INCREASING_FUNCTIONS = ("exp", "log", "log10", "log1p", "log2", "sqrt")


class TransformedLevel(NamedTuple):
    """A level on the scale of a response."""

    value: float
    sign: int  # 1 if the response rises with the quantity, and -1 if it falls
    quantity: str  # in R notation


def transform_level(response: Expression, level: float) -> TransformedLevel:
    """Return the value of `response` when its quantity is at `level`.

    The quantity is the response's field. With several fields, it is the expression that combines
    them. Raises UsageError if the response is not monotonic in it, or is undefined at `level`.
    """
    with np.errstate(all="ignore"):
        result = _transform_node(response, level)
    if not np.isfinite(result.value):
        raise UsageError(f"threshold: {response} is undefined at {result.quantity} = {level:g}")
    return result


def _transform_node(node: Expression, level: float) -> TransformedLevel:
    match node:
        case Call(function, argument) if function in ("I", "", *_INCREASING_FUNCTIONS):
            inner = _transform_node(argument, level)
            return inner._replace(
                value=float(FUNCTIONS.get(function, np.positive)(np.array(inner.value)))
            )
        case _ if isinstance(node, Field) or len(collect_field_names([node])) > 1:
            return TransformedLevel(level, 1, str(node))
        case Call("abs", _) if level >= 0:  # A magnitude has the unit of its argument.
            return TransformedLevel(level, 1, str(node))
        case Negation(operand):
            value, sign, quantity = _transform_node(operand, level)
            return TransformedLevel(-value, -sign, quantity)
        case BinaryOperation(operator, left, right):
            is_left = (constant := _evaluate_constant(right)) is not None
            constant = constant if is_left else _evaluate_constant(left)
            if constant is not None:
                value, sign, quantity = _transform_node(left if is_left else right, level)
                if direction := _get_direction(operator, constant, is_left):
                    operands = (value, constant) if is_left else (constant, value)
                    value = float(ARITHMETIC[operator](*operands))
                    return TransformedLevel(value, sign * direction, quantity)
    raise UsageError(
        f"threshold is in the unit of the response's field, but {node} cannot be inverted; "
        "use a response that only rises or only falls with its field"
    )


def _evaluate_constant(node: Expression) -> float | None:
    """Return the value of `node`, or None if it depends on a row."""
    leaves = (
        each
        for each in node.iter_nodes()
        if not isinstance(each, Call | Negation | BinaryOperation)
    )
    if not all(isinstance(leaf, Number) for leaf in leaves):
        return None
    return float(node.evaluate(ExpressionInputs(1, {}))[0, 0])


def _get_direction(operator: str, constant: float, is_left: bool) -> int:
    """Return the sign of the derivative in the other operand, or 0 if there is no inverse."""
    match operator, is_left:
        case ("+", _) | ("-", True):
            return 1
        case "-", False:
            return -1
        case ("*", _) | ("/", True):
            return int(np.sign(constant))
        case "/", False:
            return -int(np.sign(constant))
        case "^", True:
            return 0 if constant % 2 == 0 else int(np.sign(constant))
    return int(np.sign(constant - 1)) if constant > 0 else 0
