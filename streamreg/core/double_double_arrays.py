"""Arithmetic on columns of double-double numbers, each an array of shape (rows, 2)."""

from enum import IntEnum

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import kernel


class Operation(IntEnum):
    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3


def from_floats(values: Floats) -> Floats:
    pairs = np.zeros((len(values), 2))
    pairs[:, 0] = values
    return pairs


def from_integers(values: Ints) -> Floats:
    """Convert exactly, although a float holds only 53 of an integer's 64 bits."""
    low_bits = values & 0xFFFF
    high, low = (values - low_bits).astype(np.float64), low_bits.astype(np.float64)
    return apply_operation(Operation.ADD, from_floats(high), from_floats(low))


def make_constant(value: float, row_count: int) -> Floats:
    return from_floats(np.full(row_count, value))


def apply_operation(operation: Operation, left: Floats, right: Floats) -> Floats:
    """Return the elementwise result of `operation`."""
    result = np.empty_like(left)
    _apply_operation(int(operation), left, right, result)
    return result


def raise_to_power(base: Floats, exponent: int) -> Floats:
    """Return `base` to the power `exponent`, which must be at least 1, by repeated squaring."""
    if exponent == 1:
        return base
    half_power = raise_to_power(base, exponent // 2)
    square = apply_operation(Operation.MULTIPLY, half_power, half_power)
    return apply_operation(Operation.MULTIPLY, square, base) if exponent % 2 else square


def is_arithmetic_exact() -> bool:
    """Return whether compiled code preserves the rounding errors that double-double needs."""
    value = make_constant(1 + 2.0**-30, 1)
    square = apply_operation(Operation.MULTIPLY, value, value)
    total = apply_operation(Operation.ADD, value, make_constant(2.0**-70, 1))
    return bool(square[0, 1] == 2.0**-60 and total[0, 1] == 2.0**-70)


@kernel
def _apply_operation(operation: int, left: Floats, right: Floats, result: Floats) -> None:
    for row in range(len(result)):
        a, b = dd.load(left[row]), dd.load(right[row])
        if operation == Operation.ADD:
            value = dd.subtract(a, (-b[0], -b[1]))  # Unlike dd.add, exact when terms cancel.
        elif operation == Operation.SUBTRACT:
            value = dd.subtract(a, b)
        elif operation == Operation.MULTIPLY:
            value = dd.multiply(a, b)
        else:
            value = dd.divide(a, b)
        dd.store(result[row], value)
