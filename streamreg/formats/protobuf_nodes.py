"""Reads the fields of many Protobuf messages at once, one level of nesting at a time.

A node has the values at one path, for all rows. A field's records may be repeated or split: the
last scalar counts, the parts of a message are merged, and a member of a oneof clears the others.
"""

import functools
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from streamreg.core import binary_arrays
from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import Column, overlay_columns
from streamreg.formats.field_paths import PathStep
from streamreg.formats.protobuf_scalars import (
    build_scalar_column,
    decode_scalars,
    get_default,
    get_wire_type,
    match_declared_values,
    replace_with_texts,
)
from streamreg.formats.protobuf_schemas import is_built_in_file
from streamreg.formats.protobuf_validation import requires_utf8
from streamreg.formats.protobuf_wire import FieldValues, WireField, find_field_values

type Node = MessageNode | RepeatedNode | ScalarNode


class Source(NamedTuple):
    data: Bytes  # the buffer of the validated messages
    field_names: Set[PathStep]  # the names, at any depth, that will be read


@dataclass
class ScalarNode:
    """A field with at most one of `values` for each row, and its default in `has_default`."""

    source: Source
    field: FieldDescriptor
    values: FieldValues
    has_default: Mask

    def read_column(self, is_reading: bool = False) -> Column:
        field, row_count = self.field, len(self.has_default)
        scalars = decode_scalars(field, self.source.data, self.values)
        column = build_scalar_column(field, scalars, is_reading)
        if isinstance(scalars, BinaryArray) and field.type == field.TYPE_STRING:
            column = column if requires_utf8(field) else _escape_invalid_utf8(column)
        layers = [(self.values.row_indices, column)]
        if len(self.values.row_indices) < row_count and self.has_default.any():
            rows = np.flatnonzero(self.has_default)
            defaults = build_scalar_column(field, get_default(field), is_reading)
            layers.insert(0, (rows, defaults.take(np.zeros(len(rows), np.int64))))
        return overlay_columns(row_count, layers)

    def read_bytes(self) -> BinaryArray:
        """Return each row's payload, which is null if absent. The field must hold strings."""
        row_count = len(self.has_default)
        starts, lengths = np.zeros(row_count, np.int64), np.full(row_count, -1)
        starts[self.values.row_indices] = self.values.positions
        lengths[self.values.row_indices] = self.values.payloads
        return BinaryArray(self.source.data, starts, lengths)


class MessageNode:
    """A message for each row in `is_present`, which is the concatenation of its `parts`."""

    def __init__(
        self, source: Source, message_type: Descriptor, parts: FieldValues, is_present: Mask
    ) -> None:
        self.source, self.message_type, self.is_present = source, message_type, is_present
        self._parts = parts
        self.is_built_in = is_built_in_file(message_type.file.name)
        self._is_map_entry = _is_map_entry(message_type)
        self._children: dict[str, Node] = {}

    def get_child(self, name: str) -> Node:
        """Return the node of a field. Raises KeyError if the type has none of that name."""
        if name not in self._children:
            self._children[name] = self._build_child(self.message_type.fields_by_name[name])
        return self._children[name]

    def _build_child(self, field: FieldDescriptor) -> Node:
        values, row_count = self._values_by_number[field.number], len(self.is_present)
        if field.is_repeated:
            return RepeatedNode(self.source, field, values, self.is_present)
        has_default = self._is_map_entry or not field.has_presence or field.has_default_value
        if field.containing_oneof is not None:
            has_default, cleared_positions = False, np.full(row_count, -1)
            for other in field.containing_oneof.fields:
                if other.number != field.number:
                    other_values = self._values_by_number[other.number]
                    np.maximum.at(
                        cleared_positions, other_values.row_indices, other_values.positions
                    )
            values = values.take(values.positions > cleared_positions[values.row_indices])
        return _build_node(self.source, field, values, self.is_present & has_default)

    @functools.cached_property
    def _values_by_number(self) -> dict[int, FieldValues]:
        fields = _select_fields(self.message_type, self.source.field_names)
        wire_fields = [WireField(f.number, get_wire_type(f), f.is_repeated) for f in fields]
        results = find_field_values(self.source.data, self._parts, wire_fields)
        values_by_number = {}
        for field, values in zip(fields, results, strict=True):
            # In proto2, an undeclared number is an unknown field.
            if field.enum_type is not None and field.enum_type.is_closed and not self._is_map_entry:
                values = values.take(match_declared_values(field.enum_type, values.payloads))
            values_by_number[field.number] = values
        return values_by_number


@dataclass
class RepeatedNode:
    """A list or a map, which may be empty, for each row in `is_present`."""

    source: Source
    field: FieldDescriptor
    values: FieldValues
    is_present: Mask

    @functools.cached_property
    def element_counts(self) -> Ints:
        return np.bincount(self.values.row_indices, minlength=len(self.is_present))

    @functools.cached_property
    def elements(self) -> Node:
        """A node with a row for each element."""
        row_count = len(self.values.row_indices)
        values = self.values._replace(row_indices=np.arange(row_count))
        return _build_node(self.source, self.field, values, np.zeros(row_count, np.bool_))

    def find_element(self, step: PathStep) -> Node | None:
        """Return the node of a list's index or of a map's key."""
        has_default = np.zeros_like(self.is_present)
        if self.field.message_type is not None and _is_map_entry(self.field.message_type):
            values = self.values.take(self._match_key(step)).take_last_of_each_row()
            entries = _build_node(self.source, self.field, values, has_default)
            assert isinstance(entries, MessageNode)
            return entries.get_child("value")
        if isinstance(step, str):
            return None
        counts = self.element_counts
        values = self.values.take((counts.cumsum() - counts)[counts > step] + step)
        return _build_node(self.source, self.field, values, has_default)

    @functools.cached_property
    def _keys(self) -> Column:
        assert isinstance(self.elements, MessageNode)
        keys = self.elements.get_child("key")
        assert isinstance(keys, ScalarNode)
        return keys.read_column()

    def _match_key(self, step: PathStep) -> Mask:
        keys, text = self._keys, str(step)
        is_match = binary_arrays.match_string(keys.texts, text.encode())
        number = {"false": "0", "true": "1"}.get(text, text)
        if number.isascii() and number.removeprefix("-").isdigit() and len(number) <= 20:
            is_match |= (keys.texts.lengths < 0) & (keys.integers == int(number))
        return is_match


def build_root_node(
    message_type: Descriptor, bodies: BinaryArray, field_names: Set[PathStep]
) -> MessageNode:
    """Return the node with a row for each of the validated `bodies`."""
    parts = FieldValues(np.arange(bodies.size), bodies.starts, bodies.lengths)
    source = Source(bodies.data, field_names)
    return MessageNode(source, message_type, parts, np.ones(bodies.size, np.bool_))


def _build_node(
    source: Source, field: FieldDescriptor, values: FieldValues, has_default: Mask
) -> Node:
    if field.message_type is None:
        return ScalarNode(source, field, values.take_last_of_each_row(), has_default)
    is_present = has_default.copy()
    is_present[values.row_indices] = True
    return MessageNode(source, field.message_type, values, is_present)


@functools.lru_cache(1000)
def _is_map_entry(message_type: Descriptor) -> bool:
    """The library accepts a descriptor with that option, whatever its fields are."""
    fields = message_type.fields
    return (
        message_type.GetOptions().map_entry
        and [field.name for field in fields if not field.is_repeated] == ["key", "value"]
        and message_type.fields_by_name["key"].message_type is None
    )


def _select_fields(message_type: Descriptor, names: Set[PathStep]) -> list[FieldDescriptor]:
    """Return the fields that paths may reach and the members of their oneofs, by number."""
    fields = list(message_type.fields)
    is_implicit = (
        len(fields) == 1 or _is_map_entry(message_type) or is_built_in_file(message_type.file.name)
    )
    fields_by_number = {
        member.number: member
        for field in fields
        if is_implicit or field.name in names
        for member in (field.containing_oneof.fields if field.containing_oneof else [field])
    }
    return [fields_by_number[number] for number in sorted(fields_by_number)]


def _escape_invalid_utf8(column: Column) -> Column:
    """A proto2 string may hold any bytes, but a column's text is UTF-8."""
    texts = column.texts
    try:
        texts.pack_bytes(b" ").tobytes().decode()
    except UnicodeDecodeError:
        strings = texts.to_list()
        return replace_with_texts(
            column, texts.lengths > 0, lambda row: strings[row].decode(errors="backslashreplace")
        )
    return column
