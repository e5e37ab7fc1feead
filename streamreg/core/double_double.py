"""Double-double arithmetic: a pair (high, low) represents high + low, with about 31 digits.

After Dekker (1971) and Hida, Li and Bailey (2001). In an array, the pair is the last axis.
"""

from streamreg.core import simd
from streamreg.core.arrays import Floats
from streamreg.core.jit import helper
from streamreg.core.simd import fma

DoubleDouble = tuple[float, float]

ZERO: DoubleDouble = (0.0, 0.0)
ONE: DoubleDouble = (1.0, 0.0)


@helper
def load(element: Floats) -> DoubleDouble:
    return element[0], element[1]


@helper
def store(element: Floats, value: DoubleDouble) -> None:
    element[0], element[1] = value


@helper
def two_sum(a: float, b: float) -> DoubleDouble:
    """Return the rounded sum of two floats, and its exact rounding error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@helper
def _fast_two_sum(large: float, small: float) -> DoubleDouble:
    """Return `two_sum(large, small)`, provided that |large| >= |small| (Dekker)."""
    total = large + small
    return total, small - (total - large)


@helper
def add(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    total, error = two_sum(a[0], b[0])
    return _fast_two_sum(total, error + (a[1] + b[1]))


@helper
def subtract(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    total, error = two_sum(a[0], -b[0])
    # Cancellation can leave the low parts larger, which _fast_two_sum does not allow.
    return two_sum(total, error + (a[1] - b[1]))


@helper
def multiply(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    product = a[0] * b[0]
    return product, fma(a[0], b[1], fma(a[1], b[0], fma(a[0], b[0], -product)))


@helper
def divide(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    quotient = a[0] / b[0]
    remainder = fma(-quotient, b[0], a[0]) + a[1] - quotient * b[1]
    return _fast_two_sum(quotient, remainder / b[0])


@helper
def add_to(element: Floats, amount: DoubleDouble) -> None:
    store(element, add(load(element), amount))


@helper
def subtract_from(element: Floats, amount: DoubleDouble) -> None:
    store(element, subtract(load(element), amount))


@helper
def add_scaled_to(target: Floats, factor: DoubleDouble, values: Floats, count: int) -> None:
    """Compute target[j] += factor * values[j] for j < `count`, in vectors of four or two."""
    for j in range(0, count - 3, 4):
        _increase_vector(target[j:], factor, values[j:], simd.VECTOR_SIZE_4)
    if count & 2:
        _increase_vector(target[count & ~3 :], factor, values[count & ~3 :], simd.VECTOR_SIZE_2)
    if count & 1:
        add_to(target[count - 1], multiply(factor, load(values[count - 1])))


@helper
def _increase_vector(
    target: Floats, factor: DoubleDouble, values: Floats, vector_size: tuple[int, ...]
) -> None:
    factors = simd.broadcast(factor[0], vector_size), simd.broadcast(factor[1], vector_size)
    simd.store(
        target,
        add(simd.load(target, vector_size), multiply(factors, simd.load(values, vector_size))),
    )


@helper
def store_differences(target: Floats, a: Floats, b: Floats, count: int) -> None:
    """Compute target[j] = a[j] - b[j] for j < `count`, in vectors of four or two."""
    for j in range(0, count - 3, 4):
        _subtract_vector(target[j:], a[j:], b[j:], simd.VECTOR_SIZE_4)
    if count & 2:
        _subtract_vector(target[count & ~3 :], a[count & ~3 :], b[count & ~3 :], simd.VECTOR_SIZE_2)
    if count & 1:
        store(target[count - 1], subtract(load(a[count - 1]), load(b[count - 1])))


@helper
def _subtract_vector(target: Floats, a: Floats, b: Floats, vector_size: tuple[int, ...]) -> None:
    simd.store(target, subtract(simd.load(a, vector_size), simd.load(b, vector_size)))


@helper
def load_row(point: Floats, values: Floats, row: int, variable_count: int) -> None:
    """Copy a row of `values`, whose shape is (variables, rows, 2), into `point`."""
    for i in range(variable_count):
        store(point[i], load(values[i, row]))


@helper
def to_float(value: DoubleDouble) -> float:
    return value[0] + value[1]


@helper
def scale_array(array: Floats, factor: float) -> None:
    """Multiply every element by `factor`, which is exact for a power of two."""
    for i in range(array.size):
        array.flat[i] *= factor
