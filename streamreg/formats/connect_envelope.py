"""Rewrites the base64 decimals in a JSON message of Kafka Connect as JSON numbers."""

import base64
import contextlib
import functools
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw

from streamreg.formats import decimals
from streamreg.formats.field_paths import list_path_alternatives
from streamreg.formats.json_non_finite import replace_non_finite_numbers

PAYLOAD_KEY = "payload"
# A Debezium change event has the table's row under these keys, beside `op`.
ROW_KEYS = ("before", "after")

# The keys that lead to readings. An empty tree is a reading, and None selects every key.
type KeyTree = dict[str, KeyTree]
_ELEMENT_KEY = "[]"  # stands for every index of an array


class _Schema(msgspec.Struct, dict=True):
    """A node of a Connect schema."""

    type: str = ""
    name: str | None = None
    field: str = ""
    parameters: dict[str, Any] | None = None
    fields: list[_Schema] = []
    items: _Schema | None = None  # of an array
    values: _Schema | None = None  # of a map

    @functools.cached_property
    def fields_by_key(self) -> dict[str, _Schema]:
        return {child.field: child for child in self.fields}


class _VariableScaleDecimal(msgspec.Struct):
    scale: int
    value: str


_UNKNOWN_SCHEMA = _Schema()
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_array = msgspec.json.Decoder(list[Raw]).decode
_decode_text = msgspec.json.Decoder(str).decode
_encode_json = msgspec.json.Encoder(decimal_format="number").encode


def build_key_tree(paths: Iterable[str]) -> KeyTree:
    """Return the tree of the keys of `paths`."""
    root: KeyTree = {}
    for path in paths:
        for steps in list_path_alternatives(path):
            keys = (step if isinstance(step, str) else _ELEMENT_KEY for step in steps)
            functools.reduce(lambda node, key: node.setdefault(key, {}), keys, root)
    return root


class DecimalRewriter:
    """Rewrites the readings that `key_tree` selects."""

    def __init__(self, key_tree: KeyTree | None) -> None:
        self._key_tree = key_tree

    def rewrite_message(self, content: bytes) -> bytes:
        """Return the JSON `content` with its decimals decoded, and other bytes marked as base64."""
        content = replace_non_finite_numbers(content.removeprefix(b"\xef\xbb\xbf").strip())
        try:
            if content.startswith(b"["):
                return _encode_json([self._rewrite_row(row) for row in _decode_array(content)])
            return _encode_json(self._rewrite_row(Raw(content)))
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            return content  # The JSON decoder reports what is wrong with it.

    def _rewrite_row(self, row: Raw) -> Any:
        if _get_first_byte(row) != b"{":
            return row
        return _rewrite_fields(_decode_object(row), _UNKNOWN_SCHEMA, self._key_tree, False)


@functools.lru_cache(16)
def _parse_schema(content: bytes) -> _Schema:
    """Return the schema of an envelope whose `schema` field is `content`."""
    try:
        payload_schema = msgspec.json.decode(content, type=_Schema)
    except msgspec.ValidationError:  # The field is null, or not Connect's.
        return _UNKNOWN_SCHEMA
    return _Schema(fields=[msgspec.structs.replace(payload_schema, field=PAYLOAD_KEY)])


def _rewrite_fields(
    fields: dict[str, Any], schema: _Schema, key_tree: KeyTree | None, is_change_event: bool
) -> dict[str, Any]:
    if not schema.type and "schema" in fields and PAYLOAD_KEY in fields:
        schema = _parse_schema(bytes(fields["schema"]))
    for key in fields.keys() if key_tree is None else key_tree.keys() & fields.keys():
        fields[key] = _rewrite_value(
            fields[key],
            schema.values or schema.fields_by_key.get(key, _UNKNOWN_SCHEMA),
            None if key_tree is None else key_tree[key],
            is_change_event or (key in ROW_KEYS and "op" in fields),
        )
    return fields


def _rewrite_value(
    value: Raw, schema: _Schema, key_tree: KeyTree | None, is_change_event: bool
) -> Any:
    # With no schema, base64 in a change event is a decimal in Debezium's default mode.
    may_be_decimal = is_change_event and not schema.type
    first_byte = _get_first_byte(value)
    if first_byte == b'"':
        text = _decode_text(value)
        if key_tree != {} and text.lstrip().startswith("{"):  # A path continues into it.
            with contextlib.suppress(msgspec.DecodeError):
                fields = _decode_object(replace_non_finite_numbers(text.encode()))
                return _rewrite_fields(fields, _UNKNOWN_SCHEMA, key_tree, is_change_event=False)
        if schema.name == decimals.CONNECT_DECIMAL_NAME:
            return _decode_decimal(text, (schema.parameters or {}).get("scale"))
        if schema.type == "bytes" or (may_be_decimal and decimals.BASE64_PATTERN.fullmatch(text)):
            return decimals.BASE64_PREFIX + text
    elif first_byte == b"{":
        if not key_tree and (decimal := _parse_variable_scale_decimal(value)):
            if schema.name == decimals.VARIABLE_SCALE_DECIMAL_NAME:
                return _decode_decimal(decimal.value, decimal.scale)
            if may_be_decimal:
                return decimals.BASE64_PREFIX + decimal.value
        return _rewrite_fields(_decode_object(value), schema, key_tree, is_change_event)
    elif first_byte == b"[" and key_tree != {}:
        item_schema = schema.items or _UNKNOWN_SCHEMA
        item_tree = key_tree and key_tree.get(_ELEMENT_KEY, key_tree)
        return [
            Raw(_encode_json(_rewrite_value(item, item_schema, item_tree, is_change_event)))
            for item in _decode_array(value)
        ]
    return value


def _parse_variable_scale_decimal(value: Raw) -> _VariableScaleDecimal | None:
    try:
        return msgspec.json.decode(value, type=_VariableScaleDecimal)
    except msgspec.ValidationError:
        return None


def _decode_decimal(text: str, scale: Any) -> Any:
    try:
        return decimals.decode_decimal(base64.b64decode(text, validate=True), int(scale))
    except ValueError, TypeError, ArithmeticError:
        return decimals.BASE64_PREFIX + text


def _get_first_byte(value: Raw) -> bytes:
    return bytes(memoryview(value)[:1])
