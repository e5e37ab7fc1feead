"""Writes a float in compiled code as msgspec does: the shortest decimal that reads back exactly.

The digits come from the Schubfach algorithm (Giulietti, 2020).
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamreg.core.arrays import Bytes
from streamreg.core.binary_arrays import read_byte
from streamreg.core.jit import helper
from streamreg.core.words import EACH_BYTE, WORD_BYTES, store_word

MAX_FLOAT_BYTES = 24

_ZERO, _MINUS, _POINT, _LETTER_E = b"0-.e"
_NULL, _ZERO_TEXT, _FRACTION_PREFIX = (
    int.from_bytes(text, "little") for text in (b"null", b"0.0", b"0.0000")
)
_FRACTION_BITS, _NON_FINITE_EXPONENT, _EXPONENT_BIAS = 52, 0x7FF, 1075
_DIGIT_COUNT = 17
# A number has no exponent if its decimal point is this far from the start of its digits.
_MIN_PLAIN_POINT, _MAX_PLAIN_POINT = -4, 16
_MIN_POWER, _MAX_POWER = -292, 324


def _compute_power_significand(power: int) -> tuple[int, int]:
    """Return the first 128 bits of 10**power, rounded up, as a high and a low word."""
    shift = 127 - (power * 1_741_647 >> 19)  # The second term is floor(log2(10**power)).
    numerator = 10 ** max(power, 0) << max(shift, 0)
    significand: int = -(-numerator // (10 ** max(-power, 0) << max(-shift, 0)))
    return divmod(significand, 2**64)


_POWER_SIGNIFICANDS = np.array(
    [_compute_power_significand(power) for power in range(_MIN_POWER, _MAX_POWER + 1)], np.uint64
)


def _emit_multiply(context: Any, high: Any, low: Any, factor: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide_type, word_type = ir.IntType(128), ir.IntType(64)
        high, low, factor = (builder.zext(each, wide_type) for each in arguments)
        carry = builder.lshr(builder.mul(low, factor), wide_type(64))
        product = builder.add(builder.mul(high, factor), carry)
        is_inexact = builder.icmp_unsigned(">", builder.trunc(product, word_type), word_type(1))
        result = builder.trunc(builder.lshr(product, wide_type(64)), word_type)
        return builder.or_(result, builder.zext(is_inexact, word_type))

    return types.int64(types.uint64, types.uint64, types.int64), generate_code


# _multiply_round_to_odd(high, low, factor) is the product over 2**128, and is odd if inexact.
_multiply_round_to_odd = intrinsic(_emit_multiply)


@helper
def write_float(output: Bytes, position: int, bits: int) -> int:
    """Write the float with these `bits`, or null if it is not finite, and return its end.

    It may overwrite MAX_FLOAT_BYTES from `position`.
    """
    biased_exponent = bits >> _FRACTION_BITS & _NON_FINITE_EXPONENT
    fraction = bits & (2**_FRACTION_BITS - 1)
    if biased_exponent == _NON_FINITE_EXPONENT:
        store_word(output, position, _NULL)
        return position + 4
    output[np.uint64(position)] = _MINUS
    position += bits < 0
    if biased_exponent == 0 and fraction == 0:
        store_word(output, position, _ZERO_TEXT)
        return position + 3
    digits, exponent = _convert_to_decimal(fraction, biased_exponent)
    while digits < 10 ** (_DIGIT_COUNT - 1):
        digits, exponent = digits * 10, exponent - 1
    point = _DIGIT_COUNT + exponent
    is_plain = _MIN_PLAIN_POINT <= point <= _MAX_PLAIN_POINT
    if is_plain and point <= 0:
        store_word(output, position, _FRACTION_PREFIX)
        return _write_significand(output, position + 2 - point, digits)
    end = _write_significand(output, position + 1, digits)
    point_position = position + (point if is_plain else 1)
    index = position
    while index < point_position:
        output[np.uint64(index)] = output[np.uint64(index + 1)]
        index += 1
    output[np.uint64(point_position)] = _POINT
    if is_plain:
        return max(end, point_position + 2)
    return _write_exponent(output, end if end > point_position + 1 else point_position, point - 1)


@helper
def _convert_to_decimal(fraction: int, biased_exponent: int) -> tuple[int, int]:
    """Return the digits and the power of ten of a positive float. Digits may end in zeros."""
    significand = fraction | (biased_exponent > 0) << _FRACTION_BITS
    binary_exponent = max(biased_exponent, 1) - _EXPONENT_BIAS
    has_near_predecessor = fraction == 0 and biased_exponent > 1
    # The floor of log10 of the width of the interval that rounds to this float.
    exponent = binary_exponent * 1_262_611 - has_near_predecessor * 524_031 >> 22
    shift = binary_exponent + (-exponent * 1_741_647 >> 19) + 1
    index = np.uint64(-exponent - _MIN_POWER)
    high, low = _POWER_SIGNIFICANDS[index, 0], _POWER_SIGNIFICANDS[index, 1]
    # The float and that interval, in quarters of 10**exponent. An odd float lacks the bounds.
    value = _multiply_round_to_odd(high, low, 4 * significand << shift)
    lower = _multiply_round_to_odd(high, low, 4 * significand - 2 + has_near_predecessor << shift)
    upper = _multiply_round_to_odd(high, low, 4 * significand + 2 << shift)
    lower, upper = lower + (significand & 1), upper - (significand & 1)

    digits: int = value >> 2
    rounded = _divide(digits, 10) * 10
    is_floor_inside, is_ceiling_inside = lower <= 4 * rounded, 4 * rounded + 40 <= upper
    if digits >= 10 and is_floor_inside != is_ceiling_inside:
        return rounded + 10 * is_ceiling_inside, exponent
    is_floor_inside, is_ceiling_inside = lower <= 4 * digits, 4 * digits + 4 <= upper
    is_ceiling_nearer = (value & 3) + (digits & 1) > 2  # A tie goes to the even digit.
    is_rounded_up = is_ceiling_nearer if is_floor_inside == is_ceiling_inside else is_ceiling_inside
    return digits + is_rounded_up, exponent


@helper
def _write_significand(output: Bytes, position: int, digits: int) -> int:
    """Write all _DIGIT_COUNT `digits`, and return the position after the last that is not zero."""
    first, upper = _divide(digits, 10**16), _divide(digits, 10**8)
    output[np.uint64(position)] = _ZERO + first
    store_word(output, position + 1, _format_eight_digits(upper - first * 10**8))
    store_word(output, position + 1 + WORD_BYTES, _format_eight_digits(digits - upper * 10**8))
    end = position + _DIGIT_COUNT
    while read_byte(output, end - 1) == _ZERO:
        end -= 1
    return end


@helper
def _format_eight_digits(number: int) -> int:
    """Return a word of ASCII digits, by splitting `number` into fours, pairs and then digits."""
    high = _divide(number, 10_000)
    fours = high | (number - 10_000 * high) << 32
    high = fours * 10_486 >> 20 & 0x0000_007F_0000_007F
    pairs = high | (fours - 100 * high) << 16
    high = pairs * 103 >> 10 & 0x000F_000F_000F_000F
    return (high | (pairs - 10 * high) << 8) + _ZERO * EACH_BYTE


@helper
def _write_exponent(output: Bytes, position: int, exponent: int) -> int:
    output[np.uint64(position)], output[np.uint64(position + 1)] = _LETTER_E, _MINUS
    position, magnitude = position + 1 + (exponent < 0), abs(exponent)
    for unit in (100, 10, 1):  # The next digit overwrites a leading zero.
        output[np.uint64(position)] = _ZERO + magnitude // unit % 10
        position += magnitude >= unit
    return position


@helper
def _divide(number: int, divisor: int) -> int:
    """Unsigned division needs no correction for negative operands."""
    return int(np.int64(np.uint64(number) // np.uint64(divisor)))
