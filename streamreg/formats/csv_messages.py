"""Decodes messages that contain lines of CSV, whose columns `input.columns` names."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray, get_slice, read_byte
from streamreg.core.columns import DecodedBatch, build_text_column
from streamreg.core.jit import helper, kernel
from streamreg.core.messages import MessageBatch
from streamreg.formats.row_counts import count_lines
from streamreg.formats.row_limits import clear_messages

# The comma is tried last, because it is the decimal mark in lines that have another separator.
SEPARATORS = "\t;|,"
_SEPARATOR_BYTES = tuple(SEPARATORS.encode())
_LINE_FEED, _SPACE, _QUOTE, _COMMA, _SEMICOLON, _POINT = b'\n ",;.'
_BYTE_ORDER_MARK = (0xEF, 0xBB, 0xBF)
_LOWERCASE_BYTES = np.frombuffer(bytes(range(256)).lower(), np.uint8)
_VALID = -1  # as a mismatched count


class _Layout(NamedTuple):
    """By cell of a line."""

    names: BinaryArray
    column_indices: Ints  # in the output, or -1
    is_numeric: Mask


class _Cells(NamedTuple):
    text: Bytes  # the selected cells, without quotes
    starts: Ints  # (columns, rows)
    lengths: Ints
    is_header: Mask  # by row
    message_indices: Ints


class CsvDecoder:
    """A Decoder for CSV. With the separator ";", `numeric_paths` may have decimal commas.

    An empty cell is absent, except in `empty_text_paths`.
    """

    def __init__(
        self,
        column_names: Sequence[str],
        paths: Sequence[str],
        numeric_paths: Sequence[str],
        empty_text_paths: Collection[str] = (),
    ) -> None:
        self._paths, self._empty_text_paths = paths, empty_text_paths
        column_indices = np.full(len(column_names), -1)
        column_indices[[column_names.index(path) for path in paths]] = range(len(paths))
        self._layout = _Layout(
            binary_arrays.from_list([name.encode() for name in column_names]),
            column_indices,
            np.array([name in numeric_paths for name in column_names], np.bool_),
        )

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        errors = _check_encoding(messages.values)
        values = clear_messages(messages, errors).values
        max_row_count = int(count_lines(values).sum())
        cells = _Cells(
            np.empty(values.lengths.sum() + 2 * values.size, np.uint8),
            np.zeros((len(self._paths), max_row_count), np.int64),
            np.zeros((len(self._paths), max_row_count), np.int64),
            np.zeros(max_row_count, np.bool_),
            np.empty(max_row_count, np.int64),
        )
        mismatched_counts = np.empty(values.size, np.int64)
        rows = slice(_split_messages(values, self._layout, cells, mismatched_counts))
        for index in np.flatnonzero(mismatched_counts != _VALID).tolist():
            detail = f"found {mismatched_counts[index] or 'no'} values, but input.columns names"
            errors.setdefault(index, f"not a line of CSV: {detail} {self._layout.names.size}")
        columns = {}
        for path, starts, lengths in zip(self._paths, cells.starts, cells.lengths, strict=True):
            if path not in self._empty_text_paths:
                lengths[lengths == 0] = -1
            columns[path] = build_text_column(BinaryArray(cells.text, starts[rows], lengths[rows]))
        decoded = DecodedBatch(columns, {}, cells.message_indices[rows], cells.is_header[rows])
        return decoded.with_message_errors(errors)


def _check_encoding(values: BinaryArray) -> dict[int, str]:
    """Return the error of each message that is not UTF-8."""
    content, errors, position = values.pack_bytes(b"\n"), {}, 0
    ends = (np.maximum(values.lengths, 0) + 1).cumsum()
    while True:
        try:
            str(content.data[position:], "utf-8")
        except UnicodeDecodeError as error:
            index = int(ends.searchsorted(position + error.start, "right"))
            errors[index], position = "not a line of CSV: it is not valid UTF-8", ends[index]
        else:
            return errors


@kernel
def _split_messages(
    values: BinaryArray, layout: _Layout, cells: _Cells, mismatched_counts: Ints
) -> int:
    """Split each message at the first separator that gives every line the expected cell count.

    A message that has none gets one empty row, and the greatest of its unexpected cell counts in
    `mismatched_counts`. Returns the row count.
    """
    row = text_size = 0
    for index in range(len(mismatched_counts)):
        message = values.data[get_slice(values, index)]
        if len(message) >= 3 and (message[0], message[1], message[2]) == _BYTE_ORDER_MARK:
            message = message[3:]
        end_row, max_count, has_separator = row, 0, False
        for separator in _SEPARATOR_BYTES:
            if _contains_byte(message, separator) or (separator == _COMMA and not has_separator):
                end_row, new_size, count = _split_lines(
                    message, separator, layout, cells, row, text_size
                )
                max_count, has_separator = max(max_count, count), True
                if end_row > row:
                    text_size, max_count = new_size, _VALID
                    break
        if end_row == row:
            cells.is_header[row], end_row = False, row + 1
            for column in range(len(cells.lengths)):
                cells.lengths[column, row] = 0
        mismatched_counts[index] = max_count
        while row < end_row:
            cells.message_indices[row], row = index, row + 1
    return row


@helper
def _split_lines(
    message: Bytes, separator: int, layout: _Layout, cells: _Cells, first_row: int, size: int
) -> tuple[int, int, int]:
    """Return the next row and text size, or `first_row` and a line's unexpected cell count."""
    row, position = first_row, 0
    while position < len(message):
        position, size, count = _split_line(message, position, separator, layout, cells, row, size)
        if count and count != len(layout.column_indices):
            return first_row, size, count
        row += count > 0
    return row, size, 0


@helper
def _split_line(
    message: Bytes,
    position: int,
    separator: int,
    layout: _Layout,
    cells: _Cells,
    row: int,
    size: int,
) -> tuple[int, int, int]:
    """Return the next position and text size, and the cell count, or 0 if every cell is empty."""
    is_blank = cells.is_header[row] = True
    for index in range(len(message) + 1):
        position, start, end = _copy_cell(message, position, separator, cells.text, size)
        cell, is_blank = cells.text[start:end], is_blank & (start == end)
        if index < len(layout.column_indices):
            if cells.is_header[row]:
                cells.is_header[row] = _equals_name(cell, layout.names, index)
            column = layout.column_indices[index]
            if column >= 0:
                cells.starts[column, row], cells.lengths[column, row] = start, len(cell)
                cells.text[end], size = _SPACE, end + 1  # A number is read faster if it has an end.
                if separator == _SEMICOLON and layout.is_numeric[index]:
                    _replace_commas(cell)
        if position == len(message) or read_byte(message, position) != separator:
            break
        position += 1
    return position + 1, size, 0 if is_blank else index + 1


@helper
def _replace_commas(cell: Bytes) -> None:
    for i in range(len(cell)):
        cell[i] = _POINT if cell[i] == _COMMA else cell[i]


@helper
def _copy_cell(
    message: Bytes, position: int, separator: int, text: Bytes, start: int
) -> tuple[int, int, int]:
    """Copy a cell to `start` in `text`, without its quotes and the whitespace around it.

    Returns the position of the separator or line end after it, and its bounds in `text`.
    """
    while position < len(message) and read_byte(message, position) == _SPACE:
        position += 1
    is_quoted = position < len(message) and read_byte(message, position) == _QUOTE
    position, end = position + is_quoted, start
    while position < len(message):
        byte = read_byte(message, position)
        if not is_quoted and byte in (separator, _LINE_FEED):
            break
        position += 1
        if is_quoted and byte == _QUOTE:
            is_quoted = position < len(message) and read_byte(message, position) == _QUOTE
            if not is_quoted:
                continue
            position += 1
        text[np.uint64(end)], end = byte, end + 1
    while start < end and read_byte(text, start) <= _SPACE:
        start += 1
    while start < end and read_byte(text, end - 1) <= _SPACE:
        end -= 1
    return position, start, end


@helper
def _contains_byte(message: Bytes, byte: int) -> bool:
    """The loop has no early exit, so that the compiler vectorizes it."""
    has_match = False
    for i in range(len(message)):
        has_match |= message[i] == np.uint8(byte)
    return has_match


@helper
def _equals_name(cell: Bytes, names: BinaryArray, index: int) -> bool:
    """Ignores the case of ASCII letters."""
    name = names.data[get_slice(names, index)]
    if len(cell) != len(name):
        return False
    for i in range(len(name)):  # noqa: SIM110 (numba cannot compile all() of a generator)
        if _LOWERCASE_BYTES[cell[i]] != _LOWERCASE_BYTES[name[i]]:
            return False
    return True
