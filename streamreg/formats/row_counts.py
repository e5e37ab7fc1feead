"""Upper bounds on the row count of each message, which are much cheaper than parsing it."""

import numpy as np

from streamreg.core.arrays import Bytes, Ints
from streamreg.core.binary_arrays import BinaryArray, are_bytes_equal, as_byte_array, get_slice
from streamreg.core.jit import helper, kernel
from streamreg.formats.field_paths import parse_path

_LINE_FEED, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _U = b'\n "\\,u'
_OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
_FIRST_NON_ASCII = 0x80  # as in a byte order mark


def count_lines(messages: BinaryArray) -> Ints:
    """Return the line count of each message, including blank lines. It is at least 1."""
    line_counts = np.empty(messages.size, np.int64)
    _count_lines(messages, line_counts)
    return line_counts


def count_json_rows(messages: BinaryArray, rows_path: str | None) -> Ints:
    """Return the length of each message's array of rows, or 1 if it has none.

    That array is the message itself, or the longest one whose key ends `rows_path`.
    If it may be inside a string, or `rows_path` has an index, every comma there counts as a row.
    """
    row_counts = np.empty(messages.size, np.int64)
    steps = parse_path(rows_path) if rows_path else ()
    has_only_keys = all(isinstance(step, str) and step for step in steps)
    rows_key = as_byte_array(str(steps[-1]).encode() if steps else b"")
    _count_json_rows(messages, rows_key, has_only_keys, row_counts)
    return row_counts


@kernel
def _count_lines(messages: BinaryArray, line_counts: Ints) -> None:
    for index in range(len(line_counts)):
        message, line_count = messages.data[get_slice(messages, index)], 1
        for i in range(len(message) - 1):
            line_count += message[i] == _LINE_FEED
        line_counts[index] = line_count


@kernel
def _count_json_rows(
    messages: BinaryArray, rows_key: Bytes, has_only_keys: bool, row_counts: Ints
) -> None:
    for index in range(len(row_counts)):
        message, start = messages.data[get_slice(messages, index)], 0
        while start < len(message) and not _SPACE < message[start] < _FIRST_NON_ASCII:
            start += 1
        if not has_only_keys or (start < len(message) and message[start] == _QUOTE):
            row_counts[index] = _count_commas(message) + 1
        elif start < len(message) and message[start] == _OPEN_ARRAY:
            row_counts[index] = _scan_array(message, start)[0]
        else:
            row_counts[index] = _count_nested_rows(message, rows_key) if len(rows_key) else 1


@helper
def _count_nested_rows(message: Bytes, rows_key: Bytes) -> int:
    row_count, position, key = 1, 0, message[:0]
    while position < len(message):
        if message[position] == _QUOTE:
            end = _find_closing_quote(message, position)
            key, position = message[position + 1 : end], end
            if len(key) and key[0] in (_OPEN_OBJECT, _OPEN_ARRAY, _SPACE, _BACKSLASH):
                row_count = max(row_count, _count_commas(key) + 1)
        elif message[position] == _OPEN_ARRAY and _may_name_rows(key, rows_key):
            length, position = _scan_array(message, position)
            row_count = max(row_count, length)
        elif message[position] == _OPEN_ARRAY:
            key = message[:0]
        position += 1
    return row_count


@helper
def _count_commas(text: Bytes) -> int:
    """Count the commas, and the Unicode escapes, each of which may stand for one."""
    count = 0
    for i in range(1, len(text)):
        count += (text[i] == _COMMA) | ((text[i] == _U) & (text[i - 1] == _BACKSLASH))
    return count


@helper
def _may_name_rows(key: Bytes, rows_key: Bytes) -> bool:
    for byte in key:
        if byte == _BACKSLASH:  # An escaped key may equal any other.
            return True
    return are_bytes_equal(key, rows_key)


@helper
def _scan_array(message: Bytes, position: int) -> tuple[int, int]:
    """Return the length of the array that opens at `position`, and the position of its end."""
    length, depth = 1, 0
    while position < len(message):
        byte = message[position]
        if byte == _QUOTE:
            position = _find_closing_quote(message, position)
        depth += (byte == _OPEN_ARRAY) + (byte == _OPEN_OBJECT)
        depth -= (byte == _CLOSE_ARRAY) + (byte == _CLOSE_OBJECT)
        length += (byte == _COMMA) & (depth == 1)
        if depth == 0:
            break
        position += 1
    return length, position


@helper
def _find_closing_quote(message: Bytes, position: int) -> int:
    position += 1
    while position < len(message) and message[position] != _QUOTE:
        position += 2 if message[position] == _BACKSLASH else 1
    return position
