"""Reads decimal digits in compiled code, eight at a time, and rounds them correctly to a float."""

from fractions import Fraction

import numpy as np

from streamreg.core import double_double
from streamreg.core.arrays import Bytes
from streamreg.core.jit import helper
from streamreg.core.words import (
    EACH_BYTE,
    HIGH_BITS,
    WORD_BYTES,
    count_low_zero_bytes,
    load_word,
)

# A mantissa of this many digits is exact, unless it has overflowed and is negative.
MAX_DIGIT_COUNT = 19
_DIGIT_SCALES = 10 ** np.arange(WORD_BYTES)
# Within these limits, the mantissa and the power of ten are exact floats (Clinger, 1990).
_MAX_EXACT_MANTISSA, _MAX_EXACT_EXPONENT = 2**53, 22
_MAX_EXPONENT = 64
_POWERS_OF_TEN = np.array(
    [
        (float(power), float(power - Fraction(float(power))))
        for exponent in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)
        for power in [Fraction(10) ** exponent]
    ]
)
_MAX_RELATIVE_ERROR = 2.0**-96  # of a double-double product, with a wide margin
_LOW_MANTISSA_BITS = 2**11 - 1


@helper
def append_digits(data: Bytes, position: int, end: int, number: int) -> tuple[int, int]:
    """Return the position after the digits, and `number` with them appended, modulo 2**64.

    If the digits continue past `end`, so does the position. Reads at most eight bytes past `end`,
    or past the first `position`.
    """
    while True:
        digits = load_word(data, position) ^ (ord("0") * EACH_BYTE)
        non_digits = ((digits + (0x80 - 10) * EACH_BYTE) | digits) & HIGH_BITS
        if non_digits:
            count = count_low_zero_bytes(non_digits)
            value = _combine_digits(digits << 8 << (56 - 8 * count))
            return position + count, number * _DIGIT_SCALES[np.uint64(count)] + value
        position, number = position + WORD_BYTES, number * 10**WORD_BYTES + _combine_digits(digits)
        if position > end:
            return position, number


@helper
def convert_to_float(mantissa: int, exponent: int) -> float:
    """Return the float nearest to mantissa * 10**exponent.

    Returns NaN if `mantissa` is negative, `exponent` is extreme, or two floats are about as near.
    """
    if 0 <= mantissa <= _MAX_EXACT_MANTISSA and -_MAX_EXACT_EXPONENT <= exponent <= 0:
        divisor: float = _POWERS_OF_TEN[np.uint64(_MAX_EXPONENT - exponent), 0]
        return mantissa / divisor
    if mantissa < 0 or not -_MAX_EXPONENT <= exponent <= _MAX_EXPONENT:
        return np.nan
    low_bits = mantissa & _LOW_MANTISSA_BITS
    high, low = double_double.multiply(
        double_double.two_sum(float(mantissa - low_bits), float(low_bits)),
        double_double.load(_POWERS_OF_TEN[np.uint64(_MAX_EXPONENT + exponent)]),
    )
    error = high * _MAX_RELATIVE_ERROR
    lower_bound, upper_bound = high + (low - error), high + (low + error)
    return lower_bound if lower_bound == upper_bound else np.nan


@helper
def _combine_digits(digits: int) -> int:
    """Return the value of a digit in each byte, by combining neighbors, pairs and then fours."""
    digits = (digits * (1 + (10 << 8)) >> 8) & 0x00FF_00FF_00FF_00FF
    digits = (digits * (1 + (100 << 16)) >> 16) & 0x0000_FFFF_0000_FFFF
    return digits * (1 + (10_000 << 32)) >> 32
