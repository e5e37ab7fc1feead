"""Decodes InfluxDB line protocol: `measurement,tag=a field=1.5,count=45i 1790000000000000000`.

Values stay text, and formats/values converts them. The syntax is specified at
https://docs.influxdata.com/influxdb/v2/reference/syntax/line-protocol/
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Bytes, Ints
from streamreg.core.binary_arrays import BinaryArray, are_bytes_equal, get_slice
from streamreg.core.columns import DecodedBatch, build_text_column
from streamreg.core.jit import helper, kernel
from streamreg.core.messages import MessageBatch
from streamreg.formats.field_paths import MEASUREMENT_PATH, TIME_PATH

_COMMA, _SPACE, _EQUALS, _QUOTE, _BACKSLASH, _HASH, _NEWLINE, _RETURN, _TAB = b', ="\\#\n\r\t'
_SIGNED, _UNSIGNED, _ZERO, _NINE, _MINUS = b"iu09-"
_OK, _MISSING_MEASUREMENT, _INVALID_TAG, _INVALID_FIELD, _UNCLOSED_STRING, _INVALID_TIME, _EMPTY = (
    range(7)
)
_MEASUREMENT_COLUMN, _TIME_COLUMN = 0, 1
_ERROR_MESSAGES = {
    _MISSING_MEASUREMENT: "a line has no measurement",
    _INVALID_TAG: "a tag is not key=value",
    _INVALID_FIELD: "a line needs fields, each as key=value",
    _UNCLOSED_STRING: "a string has no closing quote",
    _INVALID_TIME: "what follows the fields is not an integer timestamp",
    _EMPTY: "the message has no line",
}


class _ParseBuffers(NamedTuple):
    text: Bytes  # the selected values, unescaped
    starts: Ints  # (columns, rows)
    lengths: Ints
    message_indices: Ints  # by row
    error_codes: Ints


class InfluxDecoder:
    """A Decoder for line protocol, with one row for each line."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = list(dict.fromkeys([MEASUREMENT_PATH, TIME_PATH, *paths]))
        self._keys = binary_arrays.from_list(
            [None, None, *(path.encode() for path in self._paths[2:])]
        )

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        data = messages.values.pack_bytes(b"\n")
        # Each row ends at a newline, including the error row of an empty message.
        max_row_count, column_count = np.count_nonzero(data == _NEWLINE), len(self._paths)
        starts = np.zeros((column_count, max_row_count), np.int64)
        lengths = np.full((column_count, max_row_count), -1)
        output = _ParseBuffers(
            np.empty(len(data), np.uint8), starts, lengths, *np.zeros((2, max_row_count), np.int64)
        )
        row_count = _parse_messages(
            data, (np.maximum(messages.values.lengths, 0) + 1).cumsum(), self._keys, output
        )
        columns = {
            path: build_text_column(
                BinaryArray(output.text, starts[index, :row_count], lengths[index, :row_count])
            )
            for index, path in enumerate(self._paths)
        }
        invalid_rows = np.flatnonzero(output.error_codes[:row_count]).tolist()
        errors = {
            row: f"not line protocol: {_ERROR_MESSAGES[output.error_codes[row]]}"
            for row in invalid_rows
        }
        return DecodedBatch(columns, errors, output.message_indices[:row_count])


@kernel
def _parse_messages(
    data: Bytes, message_ends: Ints, keys: BinaryArray, output: _ParseBuffers
) -> int:
    """Fill `output`, and return the row count. Each message ends in a newline, which ends scans."""
    row = output_size = position = 0
    for message_index, end in enumerate(message_ends):
        first_row, text = row, data[:end]
        while position < end:
            if text[position] in (_SPACE, _TAB, _RETURN, _NEWLINE):
                position += 1
                continue
            if text[position] != _HASH:
                output.message_indices[row] = message_index
                output.error_codes[row], position, output_size = _parse_line(
                    text, position, keys, output, row, output_size
                )
                row += 1
            while text[position] != _NEWLINE:
                position += 1
        if row == first_row:
            output.message_indices[row], output.error_codes[row] = message_index, _EMPTY
            row += 1
    return row


@helper
def _parse_line(
    text: Bytes, position: int, keys: BinaryArray, output: _ParseBuffers, row: int, output_size: int
) -> tuple[int, int, int]:
    """Return the line's error code, the position where parsing stopped, and the new output size."""
    position, size = _copy_token(text, position, False, output.text[output_size:])
    if size == 0:
        return _MISSING_MEASUREMENT, position, output_size
    output_size = _record_value(output, _MEASUREMENT_COLUMN, row, output_size, size)
    in_tags = text[position] == _COMMA
    while True:
        error_code = _INVALID_TAG if in_tags else _INVALID_FIELD
        if text[position] == _NEWLINE:
            return error_code, position, output_size
        position, size = _copy_token(
            text, _skip_spaces(text, position + 1), True, output.text[output_size:]
        )
        if size == 0 or text[position] != _EQUALS:
            return error_code, position, output_size
        column = _find_column(keys, output.text[output_size : output_size + size])
        if not in_tags and text[position + 1] == _QUOTE:
            position, size = _copy_string(text, position + 2, output.text[output_size:])
            if size < 0:
                return _UNCLOSED_STRING, position, output_size
        else:
            position, size = _copy_token(text, position + 1, False, output.text[output_size:])
            if size == 0:
                return error_code, position, output_size
            if (
                not in_tags
                and size > 1
                and output.text[output_size + size - 1] in (_SIGNED, _UNSIGNED)
            ):
                size -= 1
        if column >= 0:
            output_size = _record_value(output, column, row, output_size, size)
        if text[position] != _COMMA:
            if not in_tags:
                break
            in_tags = False
    start = position = _skip_spaces(text, position)
    while _ZERO <= text[position] <= _NINE or (position == start and text[position] == _MINUS):
        output.text[output_size + position - start] = text[position]
        position += 1
    if position > start:
        output_size = _record_value(output, _TIME_COLUMN, row, output_size, position - start)
    position = _skip_spaces(text, position)
    return _OK if text[position] == _NEWLINE else _INVALID_TIME, position, output_size


@helper
def _copy_token(text: Bytes, position: int, is_key: bool, output: Bytes) -> tuple[int, int]:
    """Copy up to the next unescaped delimiter. Return its position and the byte count copied."""
    size = 0
    while text[position] not in (_COMMA, _SPACE, _NEWLINE, _RETURN):
        if is_key and text[position] == _EQUALS:
            break
        if text[position] == _BACKSLASH and text[position + 1] in (
            _COMMA,
            _SPACE,
            _EQUALS,
            _BACKSLASH,
        ):
            position += 1
        output[size] = text[position]
        position, size = position + 1, size + 1
    return position, size


@helper
def _copy_string(text: Bytes, position: int, output: Bytes) -> tuple[int, int]:
    """Copy up to the closing quote. Return the next position and the byte count, -1 if unclosed."""
    size = 0
    while position < len(text) - 1 and text[position] != _QUOTE:
        if text[position] == _BACKSLASH and text[position + 1] in (_QUOTE, _BACKSLASH):
            position += 1
        output[size] = text[position]
        position, size = position + 1, size + 1
    return (position + 1, size) if text[position] == _QUOTE else (position, -1)


@helper
def _skip_spaces(text: Bytes, position: int) -> int:
    while text[position] in (_SPACE, _RETURN):
        position += 1
    return position


@helper
def _find_column(keys: BinaryArray, key: Bytes) -> int:
    """Return the index of `key` in `keys`, or -1."""
    for column in range(len(keys.starts)):
        if keys.lengths[column] == len(key) and are_bytes_equal(
            keys.data[get_slice(keys, column)], key
        ):
            return column
    return -1


@helper
def _record_value(output: _ParseBuffers, column: int, row: int, output_size: int, size: int) -> int:
    """Assign the last `size` bytes copied to a cell, and return the new output size."""
    output.starts[column, row], output.lengths[column, row] = output_size, size
    return output_size + size
