"""Reads a JSON number, string or constant in compiled code.

Each reader returns the position after the value, or NO_MATCH to leave the message to the library.
It may read PADDING_BYTES past the message's end, and the position then exceeds `end`.
"""

import numpy as np

from streamreg.core.arrays import Bytes
from streamreg.core.binary_arrays import read_byte
from streamreg.core.columns import ValueKind
from streamreg.core.decimal_numbers import MAX_DIGIT_COUNT, append_digits, convert_to_float
from streamreg.core.jit import helper
from streamreg.core.words import (
    EACH_BYTE,
    HIGH_BITS,
    WORD_BYTES,
    count_low_zero_bytes,
    load_word,
    store_word,
)

NO_MATCH = 2**62  # beyond every message's end
PADDING_BYTES = 32
ABSENT, FLOAT, INTEGER, TEXT, BOOLEAN = map(int, list(ValueKind)[:5])
QUOTE, BACKSLASH, _U, _MINUS, _PLUS, _POINT, _ZERO, _LOWERCASE_E = b'"\\u-+.0e'
_ESCAPED_QUOTE = BACKSLASH | QUOTE << 8
_LOWERCASE_BIT = 0x20
_MAX_EXPONENT_DIGIT_COUNT = 4
_FIRST_SURROGATE, _LAST_SURROGATE = 0xD800, 0xDFFF
# By byte, or -1.
_ESCAPED_CODE_POINTS, _HEX_DIGIT_VALUES = np.full((2, 256), -1, np.int8)
_ESCAPED_CODE_POINTS[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGIT_VALUES[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
# The word, length, kind and integer of each constant. Python writes the last two.
_CONSTANTS = np.array(
    [
        (int.from_bytes(text, "little"), len(text), kind, integer)
        for text, kind, integer in [
            (b"null", ABSENT, 0),
            (b"true", BOOLEAN, 1),
            (b"false", BOOLEAN, 0),
            (b"NaN", FLOAT, np.float64(np.nan).view(np.int64)),
            (b"Infinity", FLOAT, np.float64(np.inf).view(np.int64)),
        ]
    ]
)


@helper
def read_constant(data: Bytes, position: int) -> tuple[int, int, int]:
    """Return the next position, and the constant's kind and integer as in a Column."""
    word = load_word(data, position)
    for row in range(len(_CONSTANTS)):
        if count_low_zero_bytes(word ^ _CONSTANTS[row, 0]) >= _CONSTANTS[row, 1]:
            return position + _CONSTANTS[row, 1], _CONSTANTS[row, 2], _CONSTANTS[row, 3]
    return NO_MATCH, ABSENT, 0


@helper
def read_number(data: Bytes, position: int, end: int, is_exact: bool) -> tuple[int, int, int]:
    """Return the next position, and the number's kind and integer as in a Column."""
    is_negative = read_byte(data, position) == _MINUS
    start = position + is_negative
    position, mantissa, digit_count, exponent, is_integer = _scan_magnitude(data, start, end)
    while digit_count > MAX_DIGIT_COUNT:  # Leading zeros do not count.
        if position > end or read_byte(data, start) not in (_ZERO, _POINT):
            return NO_MATCH, ABSENT, 0
        start, digit_count = start + 1, digit_count - (read_byte(data, start) == _ZERO)
    if is_exact and is_integer and mantissa >= 0:
        return position, INTEGER, -mantissa if is_negative else mantissa
    value = convert_to_float(mantissa, exponent)
    if np.isnan(value):
        return NO_MATCH, ABSENT, 0
    # The library reads -0 as an integer, which has no sign.
    sign_bit = np.int64(is_negative & ((mantissa != 0) | ~is_integer)) << 63
    return position, FLOAT, np.float64(value).view(np.int64) | sign_bit  # type: ignore[return-value]


@helper
def skip_number(data: Bytes, position: int, end: int) -> int:
    return _scan_magnitude(data, position + (read_byte(data, position) == _MINUS), end)[0]


@helper
def _scan_magnitude(data: Bytes, start: int, end: int) -> tuple[int, int, int, int, bool]:
    """Return the next position, the mantissa, its digit count, the exponent, and if it is whole."""
    position, mantissa = append_digits(data, start, end, 0)
    integer_end, digit_count, exponent = position, position - start, 0
    if digit_count == 0 or (read_byte(data, start) == _ZERO) & (digit_count > 1):
        return NO_MATCH, 0, 0, 0, False
    if read_byte(data, position) == _POINT:
        position, mantissa = append_digits(data, position + 1, end, mantissa)
        exponent = integer_end + 1 - position
        digit_count -= exponent
        if exponent == 0:
            return NO_MATCH, 0, 0, 0, False
    if read_byte(data, position) | _LOWERCASE_BIT == _LOWERCASE_E and position < end:
        sign = read_byte(data, position + 1)
        start = position + 1 + ((sign == _MINUS) | (sign == _PLUS))
        position, power = append_digits(data, start, end, 0)
        exponent += -power if sign == _MINUS else power
        if not 0 < position - start <= _MAX_EXPONENT_DIGIT_COUNT:
            return NO_MATCH, 0, 0, 0, False
    return position, mantissa, digit_count, exponent, position == integer_end


@helper
def copy_embedded_string(
    data: Bytes, position: int, end: int, output: Bytes, size: int
) -> tuple[int, int]:
    """Like `copy_string`, for a string between escaped quotes that has no other escape."""
    if load_word(data, position) & 0xFFFF != _ESCAPED_QUOTE:
        return NO_MATCH, size
    position, size = _copy_plain_bytes(data, position + 2, end, output, size)
    is_closed = load_word(data, position) & 0xFFFF == _ESCAPED_QUOTE
    return position + 2 if is_closed else NO_MATCH, size


@helper
def copy_string(data: Bytes, position: int, end: int, output: Bytes, size: int) -> tuple[int, int]:
    """Unescape the string after the quote at `position`, and write it at `size` in `output`.

    Returns the next position and the new size. The closing quote is copied too, but not counted.
    UTF-8 is not checked.
    """
    position += 1
    while position < end:
        position, size = _copy_plain_bytes(data, position, end, output, size)
        if read_byte(data, position) == QUOTE:
            return position + 1, size
        code_point, escape_size = _read_escape(load_word(data, position))
        if code_point < 0 or position >= end:
            break
        encoded, encoded_size = _encode_utf8(code_point)
        store_word(output, size, encoded)
        position, size = position + escape_size, size + encoded_size
    return NO_MATCH, size


@helper
def _copy_plain_bytes(
    data: Bytes, position: int, end: int, output: Bytes, size: int
) -> tuple[int, int]:
    """Copy up to a control character, quote or backslash. Return its position and the new size."""
    while position < end:
        word = load_word(data, position)
        store_word(output, size, word)
        # A borrow sets the high bit of the first such byte.
        borrows = (
            (word - 0x20 * EACH_BYTE)
            | ((word ^ QUOTE * EACH_BYTE) - EACH_BYTE)
            | ((word ^ BACKSLASH * EACH_BYTE) - EACH_BYTE)
        ) & (~word & HIGH_BITS)
        if borrows:
            count = count_low_zero_bytes(borrows)
            return position + count, size + count
        position, size = position + WORD_BYTES, size + WORD_BYTES
    return position, size


@helper
def _read_escape(word: int) -> tuple[int, int]:
    """Return the code point and size of the escape that starts `word`.

    The code point is negative if there is no valid escape, or half of a surrogate pair.
    """
    if word & 0xFF != BACKSLASH:
        return -1, 0
    if word >> 8 & 0xFF != _U:
        return np.int64(_ESCAPED_CODE_POINTS[word >> 8 & 0xFF]), 2  # type: ignore[return-value]
    code_point = 0
    for shift in range(16, 48, 8):
        code_point = code_point << 4 | _HEX_DIGIT_VALUES[word >> shift & 0xFF]
    return -1 if _FIRST_SURROGATE <= code_point <= _LAST_SURROGATE else code_point, 6


@helper
def _encode_utf8(code_point: int) -> tuple[int, int]:
    """Return the bytes of a code point below 0x10000 as a word, and their count."""
    if code_point < 0x80:
        return code_point, 1
    last_byte = 0x80 | code_point & 0x3F
    if code_point < 0x800:
        return 0xC0 | code_point >> 6 | last_byte << 8, 2
    return 0xE0 | code_point >> 12 | (0x80 | code_point >> 6 & 0x3F) << 8 | last_byte << 16, 3
