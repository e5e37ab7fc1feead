"""Follows a field path through Protobuf nodes, and reads well-known types as single values."""

from collections.abc import Callable

import numpy as np

from streamreg.core.arrays import Floats, Mask
from streamreg.core.columns import Column, ValueKind, build_number_column, overlay_columns
from streamreg.core.timestamps import MAX_TIME_NS
from streamreg.formats import decimals
from streamreg.formats.field_paths import PathSteps
from streamreg.formats.protobuf_nodes import MessageNode, Node, RepeatedNode, ScalarNode
from streamreg.formats.protobuf_scalars import replace_with_texts, set_kind

_SECOND_NS = 10**9
_WRAPPER_TYPES = {
    f"google.protobuf.{name}Value"
    for name in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
}
_STRUCT, _LIST, _VALUE = (f"google.protobuf.{name}" for name in ("Struct", "ListValue", "Value"))
_VALUE_MEMBERS = ("number_value", "string_value", "bool_value", "struct_value", "list_value")


def find_node(node: Node, steps: PathSteps) -> tuple[Node, PathSteps] | None:
    """Return the node at `steps`, or the string on the way and the steps that remain.

    Returns None if the schema has no such path.
    """
    for index, step in enumerate(steps):
        if isinstance(node, ScalarNode):
            is_string = node.field.type in (node.field.TYPE_STRING, node.field.TYPE_BYTES)
            return (node, steps[index:]) if is_string else None
        node = unwrap_container(node, is_list=isinstance(step, int))
        if isinstance(node, RepeatedNode):
            if (element := node.find_element(step)) is None:
                return None
            node = element
        elif isinstance(node, MessageNode) and step in list(node.message_type.fields_by_name):
            node = node.get_child(str(step))
        else:
            return None
    return node, ()


def unwrap_container(node: Node, is_list: bool) -> Node:
    """Return the map of a Struct or the list of a ListValue, either of which may be in a Value."""
    if isinstance(node, MessageNode) and _get_type_name(node) == _VALUE:
        node = node.get_child("list_value" if is_list else "struct_value")
    if isinstance(node, MessageNode) and _get_type_name(node) in (_STRUCT, _LIST):
        return node.get_child(node.message_type.fields[0].name)
    return node


def read_column(node: Node, is_reading: bool = False) -> Column:
    """Return the value of each row. An empty list or map is ABSENT, as in the JSON mapping."""
    if isinstance(node, ScalarNode):
        return node.read_column(is_reading)
    if isinstance(node, RepeatedNode):
        return _build_container_column(node.element_counts > 0, ValueKind.ARRAY)
    if (type_name := _get_type_name(node)) in _WRAPPER_TYPES:
        return read_column(node.get_child("value"), is_reading)
    if read_value := _READERS_BY_TYPE.get(type_name):
        return read_value(node)
    return _build_container_column(node.is_present, ValueKind.OBJECT)


def _get_type_name(node: MessageNode) -> str:
    """Return the name of a type from a built-in file, whose fields are known, and otherwise ""."""
    return node.message_type.full_name if node.is_built_in else ""


def _build_container_column(is_present: Mask, kind: ValueKind) -> Column:
    return Column.create_absent(len(is_present))._replace(kinds=is_present * np.uint8(kind))


def _read_timestamp(node: MessageNode) -> Column:
    seconds, nanos = (read_column(node.get_child(name)).integers for name in ("seconds", "nanos"))
    limit = MAX_TIME_NS // _SECOND_NS
    is_valid = (seconds >= -limit) & (seconds <= limit) & (nanos >= 0) & (nanos < _SECOND_NS)
    column = build_number_column(seconds * _SECOND_NS + nanos).keep_rows(node.is_present)
    return replace_with_texts(
        set_kind(column, ValueKind.TIMESTAMP),
        node.is_present & ~is_valid,
        lambda row: f"Timestamp(seconds={seconds[row]}, nanos={nanos[row]})",
    )


def _read_duration(node: MessageNode) -> Column:
    seconds, nanos = (read_column(node.get_child(name)).integers for name in ("seconds", "nanos"))
    return build_number_column(seconds + nanos / _SECOND_NS).keep_rows(node.is_present)


def _read_dynamic_value(node: MessageNode) -> Column:
    rows = np.arange(len(node.is_present))
    layers = [(rows, read_column(node.get_child(name))) for name in _VALUE_MEMBERS]
    return overlay_columns(len(rows), layers)


def _read_decimal(node: MessageNode) -> Column:
    unscaled = node.get_child("value")
    assert isinstance(unscaled, ScalarNode)
    scales = read_column(node.get_child("scale")).integers * node.is_present
    numbers: Floats = np.fromiter(
        map(_convert_decimal, unscaled.read_bytes().to_list(), scales.tolist(), strict=True),
        np.float64,
    )
    return build_number_column(numbers).keep_rows(node.is_present)


def _convert_decimal(unscaled: bytes, scale: int) -> float:
    try:
        return float(decimals.decode_decimal(unscaled, scale))
    except ValueError:  # It has too many digits.
        return np.nan


_READERS_BY_TYPE: dict[str, Callable[[MessageNode], Column]] = {
    "google.protobuf.Timestamp": _read_timestamp,
    "google.protobuf.Duration": _read_duration,
    _VALUE: _read_dynamic_value,
    "confluent.type.Decimal": _read_decimal,
}
