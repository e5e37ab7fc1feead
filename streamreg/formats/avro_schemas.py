"""Reads Avro records in bounded memory. Worker processes import this module.

A few bytes can declare millions of items that take no bytes, and JSON repeats each field's name in
every record. fastavro calls a function after each value that has a logical type, so the schemas are
given logical types that count the decoded size, drop unused fields, and decode decimals and
times.
"""

import base64
import datetime
import functools
import io
import json
import threading
from typing import Any, NamedTuple

import fastavro
from fastavro.read import LOGICAL_READERS

from streamreg.formats import decimals

# The limit on a message's decoded size grows with its own size, up to the maximum.
_BASE_LIMIT_BYTES = 1024
_MAX_EXPANSION_FACTOR = 128
_MAX_DECODED_BYTES = 32 * 2**20
# The decoded size of a container or a null item, apart from its field names.
_OBJECT_BYTES = 32
_MAX_UNCOUNTED_NAME_BYTES = 256
_EPOCH = datetime.datetime(1970, 1, 1)
_NANOSECOND_TYPES = ("timestamp-nanos", "local-timestamp-nanos")  # which fastavro lacks
_PRIMITIVE_TYPES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")


class FieldSelection(NamedTuple):
    """The field names, at any depth, that a configuration uses."""

    used_names: frozenset[str]
    reading_names: frozenset[str]


class DecodedSizeError(Exception):
    """A message exceeds the limit on its decoded size."""


class _SizeBudget(threading.local):
    remaining_bytes = 0


_budget = _SizeBudget()


class ParsedSchema(NamedTuple):
    schema: Any
    is_counted: bool  # whether its values count against the limit on decoded size


@functools.lru_cache(1000)
def parse_schema(schema_texts: tuple[str, ...], selection: FieldSelection | None) -> ParsedSchema:
    """Parse the last of `schema_texts`, which may refer to types that the others define."""
    named_types: dict[str, Any] = {}
    schemas = [_annotate_type(json.loads(text), selection) for text in schema_texts]
    # Counting would add a quarter to the time of a small, flat record, which cannot expand much.
    if is_small := _is_small_flat_record(schemas[-1]):
        del schemas[-1]["logicalType"]
    parsed_schemas = [fastavro.parse_schema(schema, named_types) for schema in schemas]
    return ParsedSchema(parsed_schemas[-1], is_counted=not is_small)


def read_record(body: bytes, parsed_schema: ParsedSchema) -> Any:
    """Return the value that all of `body` encodes."""
    schema, is_counted = parsed_schema
    if is_counted:
        limit_bytes = _BASE_LIMIT_BYTES + _MAX_EXPANSION_FACTOR * len(body)
        _budget.remaining_bytes = min(limit_bytes, _MAX_DECODED_BYTES)
    stream = io.BytesIO(body)
    record = fastavro.schemaless_reader(stream, schema)
    if stream.tell() < len(body):
        raise ValueError("bytes are left over")
    return record


def _is_small_flat_record(schema: Any) -> bool:
    match schema:
        case {"type": "record", "logicalType": "streamreg-counted", "fields": fields}:
            name_bytes = sum(len(field["name"]) for field in fields)
            return name_bytes <= _MAX_UNCOUNTED_NAME_BYTES and all(
                _is_primitive(field["type"]) for field in fields
            )
    return False


def _is_primitive(schema: Any) -> bool:
    if isinstance(schema, list):
        return all(map(_is_primitive, schema))
    return (schema["type"] if isinstance(schema, dict) else schema) in _PRIMITIVE_TYPES


def _annotate_type(schema: Any, selection: FieldSelection | None, is_reading: bool = False) -> Any:
    """Return `schema` with the logical types that are registered at the end of this module."""
    if isinstance(schema, list):
        return [_annotate_type(branch, selection, is_reading) for branch in schema]
    if schema == "bytes":
        schema = {"type": schema}
    match schema:
        case {"type": "record"} if _is_variable_scale_decimal(schema):
            return _mark_counted(schema) | {"logicalType": "streamreg-variable-scale"}
        case {"type": "record" | "error"}:
            return _annotate_record(schema, selection)
        case {"type": "array", "items": "null" | {"type": "null"}}:
            return _mark_counted(schema | {"items": _mark_counted({"type": "null"})})
        case {"type": "array", "items": items}:
            return _mark_counted(schema | {"items": _annotate_type(items, selection, is_reading)})
        case {"type": "map", "values": values}:
            return _mark_counted(schema | {"values": _annotate_type(values, selection, is_reading)})
        case {"type": "enum", "symbols": symbols}:
            return _mark_counted(schema, max(map(len, symbols), default=0))
        case {"type": "bytes" | "fixed", "logicalType": "decimal"}:
            return schema | {"logicalType": "streamreg-decimal"}
        case {
            "type": "bytes",
            "connect.name": decimals.CONNECT_DECIMAL_NAME,
            "connect.parameters": {"scale": scale},
        } if is_reading:
            return schema | {"logicalType": "streamreg-decimal", "scale": int(scale)}
        case {"type": "long", "logicalType": name} if name in _NANOSECOND_TYPES and not is_reading:
            zone = "" if name.startswith("local") else "Z"
            return schema | {"logicalType": "streamreg-nanoseconds", "zone": zone}
        case {"type": "int" | "long" | "string" as base, "logicalType": name} if (
            f"{base}-{name}" in LOGICAL_READERS
        ):
            return schema | {"logicalType": "streamreg-lenient", "reader": f"{base}-{name}"}
        case {"type": "bytes" | "fixed"} if is_reading and "logicalType" not in schema:
            return schema | {"logicalType": "streamreg-base64"}
    return schema


def _is_variable_scale_decimal(schema: dict[str, Any]) -> bool:
    full_name = ".".join(filter(None, [schema.get("namespace"), schema["name"]]))
    return decimals.VARIABLE_SCALE_DECIMAL_NAME in (schema["name"], full_name) and [
        (field["name"], field["type"]) for field in schema["fields"]
    ] == [("scale", "int"), ("value", "bytes")]


def _annotate_record(schema: dict[str, Any], selection: FieldSelection | None) -> dict[str, Any]:
    fields, used_names = [], []
    for field in schema.get("fields", []):
        is_reading = selection is not None and field["name"] in selection.reading_names
        fields.append(field | {"type": _annotate_type(field["type"], selection, is_reading)})
        if selection is None or field["name"] in selection.used_names:
            used_names.append(field["name"])
    annotated = _mark_counted(schema, _OBJECT_BYTES + sum(len(f'"{n}":0,') for n in used_names))
    kept_names = used_names if len(used_names) < len(fields) else None
    return annotated | {"fields": fields, "kept_names": kept_names}


def _mark_counted(schema: dict[str, Any], size_bytes: int = _OBJECT_BYTES) -> dict[str, Any]:
    return schema | {
        "logicalType": "streamreg-counted",
        "size_bytes": size_bytes,
        "kept_names": None,
    }


def _count_value(value: Any, schema: Any, _reader_schema: Any) -> Any:
    _budget.remaining_bytes = remaining_bytes = _budget.remaining_bytes - schema["size_bytes"]
    if remaining_bytes < 0:
        raise DecodedSizeError(
            f"the Avro message decodes to over {_MAX_EXPANSION_FACTOR} times its size, "
            f"or over {_MAX_DECODED_BYTES // 2**20} MiB"
        )
    kept_names = schema["kept_names"]
    return value if kept_names is None else {name: value[name] for name in kept_names}


def _read_decimal(value: bytes, schema: Any, _reader_schema: Any) -> Any:
    return decimals.decode_decimal(value, schema.get("scale", 0))


def _read_variable_scale_decimal(value: dict[str, Any], schema: Any, _reader_schema: Any) -> Any:
    return _count_value(decimals.decode_decimal(value["value"], value["scale"]), schema, None)


def _read_nanoseconds(value: int, schema: Any, _reader_schema: Any) -> str:
    seconds, nanoseconds = divmod(value, 10**9)
    date_time = _EPOCH + datetime.timedelta(seconds=seconds)
    return f"{date_time.isoformat()}.{nanoseconds:09}{schema['zone']}"


def _read_leniently(value: Any, schema: Any, _reader_schema: Any) -> Any:
    """A value out of range, such as Long.MAX_VALUE for "never", spoils only its own field."""
    try:
        return LOGICAL_READERS[schema["reader"]](value, schema, None)
    except OverflowError, ValueError:
        return value if isinstance(value, str) else f"{schema['reader'].partition('-')[2]} {value}"


def _read_base64(value: bytes, _schema: Any, _reader_schema: Any) -> str:
    return decimals.BASE64_PREFIX + base64.b64encode(value).decode()


LOGICAL_READERS.update(
    {
        f"{type_name}-streamreg-{logical_type}": reader
        for logical_type, reader, type_names in (
            ("counted", _count_value, ("record", "error", "array", "map", "enum", "null")),
            ("decimal", _read_decimal, ("bytes", "fixed")),
            ("variable-scale", _read_variable_scale_decimal, ("record",)),
            ("nanoseconds", _read_nanoseconds, ("long",)),
            ("lenient", _read_leniently, ("int", "long", "string")),
            ("base64", _read_base64, ("bytes", "fixed")),
        )
        for type_name in type_names
    }
)
