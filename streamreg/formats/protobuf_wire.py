"""Finds the values of fields in Protobuf's wire format (protobuf.dev/programming-guides/encoding).

A message is a sequence of records. Each is a tag, which has a field number and a wire type, and a
payload.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray, read_byte
from streamreg.core.jit import helper, kernel

VARINT, FIXED64, LENGTH_DELIMITED, START_GROUP, END_GROUP, FIXED32 = range(6)
MAX_VARINT_BYTES, MAX_TAG_BYTES = 10, 5


class FieldValues(NamedTuple):
    """The occurrences of one field, in the order of their messages and bytes."""

    row_indices: Ints
    positions: Ints  # of each payload in the buffer
    payloads: Ints  # the bits of a number, or the length of a string, message or group

    def take(self, indices: Ints | Mask | slice) -> FieldValues:
        return FieldValues(
            self.row_indices[indices], self.positions[indices], self.payloads[indices]
        )

    def take_last_of_each_row(self) -> FieldValues:
        """Return the values that count for a field that is not repeated."""
        is_last = np.diff(self.row_indices, append=-1) != 0
        return self if is_last.all() else self.take(is_last)


class WireField(NamedTuple):
    number: int
    wire_type: int
    is_repeated: bool


def find_field_values(
    data: Bytes, messages: FieldValues, fields: Sequence[WireField]
) -> list[FieldValues]:
    """Return the values of `fields`, which are ordered by number, in validated `messages`.

    A record of another wire type is skipped, as an unknown field is.
    """
    table = np.array(fields, np.int64).reshape(-1, 3).T.copy()
    counts = np.zeros(len(fields), np.int64)
    _scan_messages(data, messages, table, counts, FieldValues(*np.empty((3, 0), np.int64)))
    values, ends = FieldValues(*np.empty((3, counts.sum()), np.int64)), counts.cumsum()
    _scan_messages(data, messages, table, ends - counts, values)
    return [values.take(slice(end - count, end)) for end, count in zip(ends, counts, strict=True)]


def measure_message_indexes(bodies: BinaryArray) -> Ints:
    """Return the length of the message indexes that start each body, or 0 if they are cut off."""
    lengths = np.empty(bodies.size, np.int64)
    _measure_message_indexes(bodies, lengths)
    return lengths


@helper
def read_unsigned_varint(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """Return a varint's low 64 bits and the position after it, which exceeds `end` if invalid."""
    if start < end and read_byte(data, start) < 0x80:
        return read_byte(data, start), start + 1
    value = 0
    for position in range(start, min(end, start + MAX_VARINT_BYTES)):
        byte = read_byte(data, position)
        value |= (byte & 0x7F) << (7 * (position - start))
        if byte < 0x80:
            return value, position + 1
    return 0, end + 1


@helper
def read_payload(data: Bytes, start: int, end: int, wire_type: int) -> tuple[int, int, int]:
    """Return a payload's bits or length, its start and its end, which exceeds `end` if invalid.

    The tags of a group have an empty payload.
    """
    if wire_type in (VARINT, LENGTH_DELIMITED):
        value, position = read_unsigned_varint(data, start, end)
        if wire_type == VARINT:
            return value, start, position
        return value, position, position + value if 0 <= value <= end - position else end + 1
    size = 8 if wire_type == FIXED64 else 4 if wire_type == FIXED32 else 0
    value = 0
    if start + size <= end:
        for i in range(size):
            value |= read_byte(data, start + i) << (8 * i)
    return value, start, start + size


@helper
def find_sorted(numbers: Ints, start: int, end: int, number: int) -> int:
    """Return the index of `number` in the ascending numbers[start:end], or -1."""
    while start < end:
        middle = (start + end) >> 1
        if numbers[middle] == number:
            return middle
        start, end = (middle + 1, end) if numbers[middle] < number else (start, middle)
    return -1


@kernel
def _scan_messages(
    data: Bytes, messages: FieldValues, table: Ints, cursors: Ints, output: FieldValues
) -> None:
    """Write each value at its field's cursor, which advances even if `output` is empty."""
    numbers, wire_types, is_repeated = table[0], table[1], table[2]
    for index in range(len(messages.positions)):
        row_index, position = messages.row_indices[index], messages.positions[index]
        end = position + messages.payloads[index]
        while position < end:
            tag, position = read_unsigned_varint(data, position, end)
            wire_type = tag & 7
            payload, start, position = read_payload(data, position, end, wire_type)
            if wire_type == START_GROUP:
                payload, position = _skip_group(data, start, end)
            field = find_sorted(numbers, 0, len(numbers), tag >> 3)
            if field < 0:
                continue
            if wire_type == wire_types[field]:
                _append_value(output, cursors, field, row_index, start, payload)
            elif (
                wire_type == LENGTH_DELIMITED
                and is_repeated[field]
                and wire_types[field] != START_GROUP
            ):
                while start < position:  # The elements are packed.
                    payload, _, next_start = read_payload(data, start, position, wire_types[field])
                    _append_value(output, cursors, field, row_index, start, payload)
                    start = next_start


@helper
def _append_value(
    output: FieldValues, cursors: Ints, field: int, row_index: int, position: int, payload: int
) -> None:
    cursor = cursors[field]
    cursors[field] = cursor + 1
    if cursor < len(output.payloads):
        output.row_indices[cursor] = row_index
        output.positions[cursor] = position
        output.payloads[cursor] = payload


@helper
def _skip_group(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """Return the length of the group's records, and the position after its end tag."""
    depth, position, tag_start = 1, start, start
    while depth and position < end:
        tag_start = position
        tag, position = read_unsigned_varint(data, position, end)
        position = read_payload(data, position, end, tag & 7)[2]
        depth += (tag & 7 == START_GROUP) - (tag & 7 == END_GROUP)
    return tag_start - start, position


@kernel
def _measure_message_indexes(bodies: BinaryArray, lengths: Ints) -> None:
    for index in range(len(lengths)):
        start = bodies.starts[index]
        end = start + bodies.lengths[index]
        zigzag_count, position = read_unsigned_varint(bodies.data, start, end)
        for _ in range(min(zigzag_count >> 1, end - start)):
            position = read_unsigned_varint(bodies.data, position, end)[1]
        is_valid = position <= end and zigzag_count >= 0 and zigzag_count & 1 == 0
        lengths[index] = position - start if is_valid else 0


@kernel
def find_delimited_messages(data: Bytes, starts: Ints, lengths: Ints) -> tuple[int, int]:
    """Write the extent of each whole length-prefixed message, and return their count and end."""
    count = position = 0
    while position < len(data):
        length, start, end = read_payload(data, position, len(data), LENGTH_DELIMITED)
        if end > len(data):
            break
        starts[count], lengths[count] = start, length
        count, position = count + 1, end
    return count, position
