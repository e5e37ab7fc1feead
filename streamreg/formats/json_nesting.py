"""Parses JSON that no single msgspec type can express, such as JSON inside a string.

Each level is parsed separately, by a call from Python.
"""

import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from streamreg.formats.json_non_finite import replace_non_finite_numbers
from streamreg.formats.json_types import (
    PARSE_ERRORS,
    KeyNode,
    build_array_type,
    build_message_decoder,
    build_object_type,
    build_value_type,
)

# msgspec's only limit is Python's recursion limit, which varies by version and by thread.
MAX_DEPTH = 128
_WHITESPACE = b" \t\r\n"
_OPEN_OBJECT, _OPEN_ARRAY, _QUOTE = b'{["'
_NOT_BRACKETS_PATTERN = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+"?)++', re.DOTALL)
_decode_text = msgspec.json.Decoder(str).decode
_decode_elements = msgspec.json.Decoder(list[Raw]).decode


@functools.cache
def build_nested_parser(root: KeyNode) -> Callable[[bytes], Any]:
    """Return a function that extends `build_message_decoder(root).decode` to nested values."""
    parse_value, decode = NestedParser(root).parse_value, build_message_decoder(root).decode

    def parse_message(line: bytes) -> Any:
        if (content := line.lstrip(_WHITESPACE))[:1] in (b"{", b"[", b'"'):
            value = parse_value(content)
            if type(value) is not str or root.column_index >= 0:
                return value
        return decode(line)

    return parse_message


class NestedParser:
    """Parses the value of `node`. Unless it is positional, elements become object fields."""

    def __init__(self, node: KeyNode) -> None:
        children = node.children
        child_types = [build_value_type(child) if child.is_leaf else Raw for child in children]
        self._object_type = build_object_type(node, child_types)
        self._decode_object = msgspec.json.Decoder(self._object_type).decode
        scalar_type = build_value_type(node._replace(children=(), row_tree=None))
        self._decode_scalar = msgspec.json.Decoder(scalar_type).decode
        self._row_parser = NestedParser(node.row_tree) if node.row_tree else None
        self._child_parsers = [
            (f"field_{index}", NestedParser(child))
            for index, child in enumerate(children)
            if not child.is_leaf
        ]
        element_types = {
            child.array_index: child_type
            for child, child_type in zip(children, child_types, strict=True)
            if child.array_index is not None and (child.column_index >= 0 or not child.is_leaf)
        }
        self._element_names = [
            f"element_{child.array_index}" if child.array_index in element_types else None
            for child in children
        ]
        indices = range(max(element_types, default=-1) + 1)
        array_type = build_array_type([element_types.get(index, Raw) for index in indices])
        self._decode_array = msgspec.json.Decoder(array_type).decode
        self._is_positional = node.is_positional
        self._has_elements, self._is_leaf = bool(element_types), node.is_leaf

    def parse_value(self, content: Raw | bytes) -> Any:
        """Parse `content`, which starts with the first byte of a value."""
        first_byte = memoryview(content)[0]
        if first_byte == _OPEN_OBJECT:
            fields = self._decode_object(content)
        elif first_byte == _QUOTE:
            return self._parse_text(_decode_text(content))
        elif first_byte != _OPEN_ARRAY:
            return self._decode_scalar(content)
        elif self._row_parser:
            rows: list[Any] = _decode_elements(content)
            for index, row in enumerate(rows):  # In place, so that each Raw is freed.
                rows[index] = self._row_parser.parse_value(row)
            return rows
        else:
            array = self._decode_array(content)
            if not self._has_elements:
                return array
            elements = [name and getattr(array, name) for name in self._element_names]
            fields = self._object_type(*elements)
        for name, parser in self._child_parsers:
            if (child_content := getattr(fields, name)) is not None:
                setattr(fields, name, parser.parse_value(child_content))
        return msgspec.structs.astuple(fields) if self._is_positional else fields

    def _parse_text(self, text: str) -> Any:
        """Return the object or array in `text`, or else `text`."""
        content = text.encode().lstrip(_WHITESPACE)
        if self._is_leaf or not content.startswith((b"{", b"[")) or _is_too_deep(content):
            return text
        try:
            return self.parse_value(replace_non_finite_numbers(content))
        except PARSE_ERRORS:
            return text


def _is_too_deep(content: bytes) -> bool:
    if len(content) <= MAX_DEPTH or content.count(b"{") + content.count(b"[") <= MAX_DEPTH:
        return False
    steps = (1 if byte in b"{[" else -1 for byte in _NOT_BRACKETS_PATTERN.sub(b"", content))
    return max(itertools.accumulate(steps)) > MAX_DEPTH
