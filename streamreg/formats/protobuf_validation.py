"""Checks whole Protobuf messages against their type, by the rules of the official parser."""

import functools
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from streamreg.core.arrays import Bytes, Ints
from streamreg.core.binary_arrays import BinaryArray, read_byte
from streamreg.core.jit import helper, kernel
from streamreg.formats.protobuf_scalars import get_wire_type
from streamreg.formats.protobuf_wire import (
    END_GROUP,
    FIXED32,
    LENGTH_DELIMITED,
    MAX_TAG_BYTES,
    START_GROUP,
    find_sorted,
    read_payload,
    read_unsigned_varint,
)

MAX_DEPTH = 100  # of messages within a message, as in the official parsers
_UNKNOWN_TYPE, _ROOT_TYPE = 0, 1  # The first has no fields.
_NO_CHECK, _UTF8_CHECK, _PACKED_CHECK, _MESSAGE_CHECK, _GROUP_CHECK = range(5)


class _Error(IntEnum):
    NONE = 0
    TAG = 1
    TRUNCATED = 2
    GROUP = 3
    PACKED = 4
    UTF8 = 5
    DEPTH = 6


_CAUSES = {
    _Error.TAG: "the tag is invalid",
    _Error.TRUNCATED: "field {} is cut off, or has an invalid varint",
    _Error.GROUP: "the start and end tags of group {} do not match",
    _Error.PACKED: "the last element of packed field {} is cut off",
    _Error.UTF8: "string field {} is not valid UTF-8",
    _Error.DEPTH: f"field {{}} is nested deeper than the limit of {MAX_DEPTH} levels",
}


class _TypeTable(NamedTuple):
    """The fields whose payloads need a check, ordered by message type and field number."""

    field_starts: Ints  # by type, followed by the field count
    numbers: Ints
    checks: Ints
    arguments: Ints  # the index of a message type, or the wire type of packed elements


def validate_messages(message_type: Descriptor, bodies: BinaryArray) -> tuple[dict[int, str], Ints]:
    """Return the error of each invalid body by index, and each body's number of values."""
    results, stack = np.zeros((4, bodies.size), np.int64), np.empty((MAX_DEPTH, 3), np.int64)
    _validate_messages(bodies, _build_type_table(message_type), stack, results)
    indices = np.flatnonzero(results[0])
    errors = {
        index: (
            f"not Protobuf of the type {message_type.full_name:.200}: "
            f"at byte {offset}, {_CAUSES[code].format(number)}"
        )
        for index, (code, offset, number) in zip(
            indices.tolist(), results[:3, indices].T.tolist(), strict=True
        )
    }
    return errors, results[3]


@functools.lru_cache(1000)
def _build_type_table(root_type: Descriptor) -> _TypeTable:
    message_types, type_indices = [root_type], {root_type: _ROOT_TYPE}
    field_starts, entries = [0, 0], []
    for message_type in message_types:  # The loop appends the types that it finds.
        for field in sorted(message_type.fields, key=lambda field: field.number):
            wire_type = get_wire_type(field)
            if (child_type := field.message_type) is not None:
                if child_type not in type_indices:
                    type_indices[child_type] = _ROOT_TYPE + len(message_types)
                    message_types.append(child_type)
                check = _GROUP_CHECK if wire_type == START_GROUP else _MESSAGE_CHECK
                entries.append((field.number, check, type_indices[child_type]))
            elif field.is_repeated and wire_type != LENGTH_DELIMITED:
                entries.append((field.number, _PACKED_CHECK, wire_type))
            elif requires_utf8(field):
                entries.append((field.number, _UTF8_CHECK, 0))
        field_starts.append(len(entries))
    columns = np.array(entries, np.int64).reshape(-1, 3).T.copy()
    return _TypeTable(np.array(field_starts), *columns)


@functools.lru_cache(10_000)
def requires_utf8(field: FieldDescriptor) -> bool:
    """Return whether the official parser refuses other bytes in `field`.

    That depends on the syntax or edition and on options, and the descriptor API does not give it.
    """
    if field.type != FieldDescriptor.TYPE_STRING or field.containing_type is None:
        return False
    tag = field.number << 3 | LENGTH_DELIMITED
    padded_tag = bytes([*((tag >> shift) & 0x7F | 0x80 for shift in range(0, 28, 7)), tag >> 28])
    try:
        GetMessageClass(field.containing_type).FromString(padded_tag + b"\x01\xff")
    except DecodeError:
        return True
    return False


@kernel
def _validate_messages(bodies: BinaryArray, types: _TypeTable, stack: Ints, results: Ints) -> None:
    """The rows of `results` receive the error, its offset and field number, and the value count."""
    for index in range(len(bodies.starts)):
        start = bodies.starts[index]
        error, position, number, value_count = _validate_message(
            bodies.data, start, start + bodies.lengths[index], types, stack
        )
        results[0, index], results[1, index] = error.value, position - start
        results[2, index], results[3, index] = number, value_count


@helper
def _validate_message(
    data: Bytes, position: int, end: int, types: _TypeTable, stack: Ints
) -> tuple[_Error, int, int, int]:
    """A row of `stack` has an enclosing message's end, type, and number if it is a group."""
    type_index, group_number, depth, value_count = _ROOT_TYPE, 0, 0, 0
    while position < end or depth:
        tag_start = position
        if position == end:
            if group_number:
                return _Error.GROUP, position, group_number, 0
            depth -= 1
            end, type_index, group_number = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            continue
        tag, position = read_unsigned_varint(data, position, min(end, position + MAX_TAG_BYTES))
        number, wire_type = tag >> 3, tag & 7
        if not 0 < number < 2**29 or wire_type > FIXED32:
            return _Error.TAG, tag_start, 0, 0
        _, start, position = read_payload(data, position, end, wire_type)
        if position > end:
            return _Error.TRUNCATED, tag_start, number, 0
        value_count += 1
        if wire_type == END_GROUP:
            if number != group_number:
                return _Error.GROUP, tag_start, number, 0
            end, group_number = position, 0
        if wire_type not in (LENGTH_DELIMITED, START_GROUP):
            continue
        first_field, end_field = types.field_starts[type_index], types.field_starts[type_index + 1]
        field = find_sorted(types.numbers, first_field, end_field, number)
        check = types.checks[field] if field >= 0 else _NO_CHECK
        if wire_type == START_GROUP or check == _MESSAGE_CHECK:
            if depth == MAX_DEPTH:
                return _Error.DEPTH, tag_start, number, 0
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = end, type_index, group_number
            depth += 1
            if wire_type == START_GROUP:
                group_number = number
                type_index = types.arguments[field] if check == _GROUP_CHECK else _UNKNOWN_TYPE
            else:
                position, end, type_index, group_number = start, position, types.arguments[field], 0
        elif check == _UTF8_CHECK and not _is_utf8(data, start, position):
            return _Error.UTF8, tag_start, number, 0
        elif check == _PACKED_CHECK:
            while start < position:
                start = read_payload(data, start, position, types.arguments[field])[2]
                value_count += 1
            if start > position:
                return _Error.PACKED, tag_start, number, 0
    return _Error.NONE, position, 0, value_count


@helper
def _is_utf8(data: Bytes, position: int, end: int) -> bool:
    """Apply the Unicode Standard's table 3-7, of well-formed byte sequences."""
    while position < end:
        first = read_byte(data, position)
        position += 1
        if first < 0x80:
            continue
        continuation_count = 1 + (first >= 0xE0) + (first >= 0xF0)
        if not 0xC2 <= first <= 0xF4 or position + continuation_count > end:
            return False
        minimum = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
        maximum = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
        for _ in range(continuation_count):
            if not minimum <= read_byte(data, position) <= maximum:
                return False
            position, minimum, maximum = position + 1, 0x80, 0xBF
    return True
