"""Writes a timestamp as a JSON value in compiled code."""

import numpy as np

from streamreg.core.arrays import Bytes
from streamreg.core.jit import helper
from streamreg.core.timestamps import NO_TIME

MAX_TIME_BYTES = 32

_QUOTE, _ZERO, _DASH, _COLON, _POINT, _LETTER_T, _LETTER_Z = b'"0-:.TZ'
_NULL = tuple(b"null")


@helper
def write_time(output: Bytes, position: int, time_ns: int) -> int:
    """Write a JSON string in the format of `format_timestamps`, or null for NO_TIME."""
    if time_ns == NO_TIME:
        for byte in _NULL:
            position = _write_byte(output, position, byte)
        return position
    seconds, fraction = time_ns // 1_000_000_000, time_ns % 1_000_000_000
    year, month, day = _convert_to_date(seconds // 86_400)
    position = _write_digits(output, position, _QUOTE, year, 4)
    position = _write_digits(output, position, _DASH, month, 2)
    position = _write_digits(output, position, _DASH, day, 2)
    position = _write_digits(output, position, _LETTER_T, seconds // 3600 % 24, 2)
    position = _write_digits(output, position, _COLON, seconds // 60 % 60, 2)
    position = _write_digits(output, position, _COLON, seconds % 60, 2)
    if fraction:
        digit_count = 9
        while fraction % 1000 == 0:
            fraction, digit_count = fraction // 1000, digit_count - 3
        position = _write_digits(output, position, _POINT, fraction, digit_count)
    return _write_byte(output, _write_byte(output, position, _LETTER_Z), _QUOTE)


@helper
def _convert_to_date(unix_day: int) -> tuple[int, int, int]:
    """Return the Gregorian year, month and day. Years start in March, so leap days come last."""
    quarter_days = 4 * (unix_day + 719_468) + 3
    century, quarter_days = quarter_days // 146_097, quarter_days % 146_097 | 3
    year, day_of_year = 100 * century + quarter_days // 1461, quarter_days % 1461 // 4
    month_index, day = (5 * day_of_year + 2) // 153, (5 * day_of_year + 2) % 153 // 5 + 1
    return year + month_index // 10, (month_index + 2) % 12 + 1, day


@helper
def _write_digits(output: Bytes, position: int, prefix: int, number: int, digit_count: int) -> int:
    position = _write_byte(output, position, prefix)
    for index in range(digit_count - 1, -1, -1):
        _write_byte(output, position + index, _ZERO + number % 10)
        number //= 10
    return position + digit_count


@helper
def _write_byte(output: Bytes, position: int, byte: int) -> int:
    output[np.uint64(position)] = byte  # An unsigned index is not checked for being negative.
    return position + 1
