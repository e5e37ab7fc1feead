"""Reads the MessagePack that `transcode_to_msgpack` writes.

This is not a general MessagePack reader. Its input is arrays of messages, in which a message or row
is a scalar or a map with every key of its tree in order. A positional node has an array in place of
a map. Rows come last in their message.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Bytes, Ints
from streamreg.core.binary_arrays import read_big_endian, read_byte, to_signed
from streamreg.core.columns import ValueKind
from streamreg.core.jit import helper, kernel
from streamreg.formats.json_entries import ARRAY_ELEMENT, NO_ARRAY, JsonEntries
from streamreg.formats.json_non_finite import INFINITY_PLACEHOLDER, NAN_PLACEHOLDER
from streamreg.formats.json_paths import KeyTree
from streamreg.formats.json_transcoding import CHUNK_MESSAGE_COUNT
from streamreg.formats.json_types import KeyNode

_FIXMAP, _FIXARRAY, _FIXSTR, _NIL, _TRUE, _FLOAT64 = 0x80, 0x90, 0xA0, 0xC0, 0xC3, 0xCB
_UINT8, _INT8, _STR8, _ARRAY16, _MAP16, _NEGATIVE_FIXINT = 0xCC, 0xD0, 0xD9, 0xDC, 0xDE, 0xE0
_MAGNITUDE_MASK = 2**63 - 1
_NAN_PLACEHOLDER_BITS, _INFINITY_PLACEHOLDER_BITS, _NAN_BITS, _INFINITY_BITS = map(
    int, np.array([NAN_PLACEHOLDER, INFINITY_PLACEHOLDER, np.nan, np.inf]).view(np.int64)
)


class _TreeLayout(NamedTuple):
    """The nodes of the message's key tree and then of a row's, in serialization order."""

    key_size: Ints
    column_index: Ints
    subtree_size: Ints
    has_rows: Ints
    parent_kind: Ints  # the ValueKind with which its children follow it


def read_entries(packed: Bytes, tree: KeyTree, message_count: int) -> JsonEntries:
    """Return the entries of the `message_count` messages in `packed`, which holds their texts."""
    layout = _build_layout(tree.root, tree.row_tree)
    entry_count, capacity = message_count, -1
    while entry_count > capacity:  # If there are arrays, the first pass only counts their rows.
        capacity = entry_count
        entries = JsonEntries.allocate(tree.column_count, capacity, packed)
        entry_count = _read_entries(packed, layout, message_count, entries)
    return entries


@functools.cache
def _build_layout(root: KeyNode, row_tree: KeyNode) -> _TreeLayout:
    def iter_key_sizes(node: KeyNode, has_key: bool) -> Iterator[int]:
        size = len(node.key.encode())
        yield size + (1 if size < 32 else 2 if size < 256 else 3) if has_key else 0
        for child in node.children:
            yield from iter_key_sizes(child, not node.is_positional)

    nodes = [*root.iter_subtree(), *row_tree.iter_subtree()]
    return _TreeLayout(
        key_size=np.array([*iter_key_sizes(root, False), *iter_key_sizes(row_tree, False)]),
        column_index=np.array([node.column_index for node in nodes]),
        subtree_size=np.array([len(list(node.iter_subtree())) for node in nodes]),
        has_rows=np.array([node.row_tree is not None for node in nodes], np.int64),
        parent_kind=np.array(
            [ValueKind.ARRAY if node.is_positional else ValueKind.OBJECT for node in nodes]
        ),
    )


@kernel
def _read_entries(
    data: Bytes, layout: _TreeLayout, message_count: int, entries: JsonEntries
) -> int:
    """Write the entries that fit in `entries`, and return the total number of entries."""
    position = entry_index = remaining_row_count = message_index = 0
    while message_index < message_count or remaining_row_count:
        node_index, array_length = 0, NO_ARRAY
        if remaining_row_count:
            node_index = layout.subtree_size[0]
            array_length = ARRAY_ELEMENT
            remaining_row_count = remaining_row_count - 1
        else:
            if message_index % CHUNK_MESSAGE_COUNT == 0:
                position += 3 if data[position] == _ARRAY16 else 1
            message_index += 1
        end_index = node_index + layout.subtree_size[node_index]
        has_capacity = entry_index < len(entries.array_lengths)
        while node_index < end_index:
            node = np.uint64(node_index)  # An unsigned index needs no check for negative ones.
            position += layout.key_size[node]
            kind, integer, length, position = _read_value(
                data, position + 1, read_byte(data, position)
            )
            if layout.column_index[node] >= 0 and kind != ValueKind.ABSENT and has_capacity:
                cell = np.uint64(layout.column_index[node]), np.uint64(entry_index)
                entries.kinds[cell], entries.integers[cell] = kind.value, integer
                if kind == ValueKind.TEXT:
                    entries.text_lengths[cell] = length
            if kind == ValueKind.ARRAY and layout.has_rows[node]:
                array_length = remaining_row_count = length
            is_parent = kind.value == layout.parent_kind[node]
            node_index += 1 if is_parent else layout.subtree_size[node]
        if has_capacity:
            entries.array_lengths[entry_index] = array_length
        entry_index += 1
    return entry_index


@helper
def _restore_non_finite(bits: int) -> int:
    """Return the bits of the float that a placeholder stands for, or else `bits`."""
    magnitude = bits & _MAGNITUDE_MASK
    if magnitude == _NAN_PLACEHOLDER_BITS:
        return _NAN_BITS
    return bits - magnitude + _INFINITY_BITS if magnitude == _INFINITY_PLACEHOLDER_BITS else bits


@helper
def _read_value(data: Bytes, position: int, tag: int) -> tuple[ValueKind, int, int, int]:
    """Return the kind, integer and length of the value after `tag`, and the next tag's position."""
    if tag == _FLOAT64:
        return (
            ValueKind.FLOAT,
            _restore_non_finite(read_big_endian(data, position, 8)),
            0,
            position + 8,
        )
    if tag < _FIXMAP or tag >= _NEGATIVE_FIXINT:
        return ValueKind.INTEGER, to_signed(tag, 1), 0, position
    if tag < _FIXARRAY or tag == _MAP16:
        return ValueKind.OBJECT, 0, 0, position + (2 if tag == _MAP16 else 0)
    if tag < _FIXSTR:
        return ValueKind.ARRAY, 0, tag - _FIXARRAY, position
    if tag < _NIL:
        return ValueKind.TEXT, position, tag - _FIXSTR, position + tag - _FIXSTR
    if tag == _NIL:
        return ValueKind.ABSENT, 0, 0, position
    if tag <= _TRUE:
        return ValueKind.BOOLEAN, 1 if tag == _TRUE else 0, 0, position
    if tag < _STR8:
        size = 1 << ((tag - _UINT8) % 4)
        value = (
            read_big_endian(data, position, 8)
            if size == 8
            else read_big_endian(data, position, size)
        )
        return (
            ValueKind.INTEGER,
            to_signed(value, size) if tag >= _INT8 else value,
            0,
            position + size,
        )
    if tag >= _ARRAY16:
        size = 2 << (tag - _ARRAY16)
        return ValueKind.ARRAY, 0, read_big_endian(data, position, size), position + size
    size = 1 << (tag - _STR8)
    length = read_big_endian(data, position, size)
    return ValueKind.TEXT, position + size, length, position + size + length
