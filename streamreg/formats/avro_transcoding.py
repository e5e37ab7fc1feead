"""Transcodes Avro records to JSON. Worker processes import this module, so it imports little."""

import math
from typing import Any

import msgspec

from streamreg.formats import avro_schemas
from streamreg.formats.avro_schemas import DecodedSizeError, FieldSelection, ParsedSchema

_ENCODER = msgspec.json.Encoder(decimal_format="number")
_MAX_ERROR_LENGTH = 200
MAX_OUTPUT_BYTES = 16 * 2**20


def transcode_to_json_lines(
    content: memoryview,
    body_sizes: list[int],
    schema_indices: list[int],
    schemas: list[tuple[str, ...]],
    selection: FieldSelection | None,
    unwraps_record: bool,
) -> tuple[bytearray, tuple[dict[int, str], dict[int, str]]]:
    """Return a JSON line for each body in `content`, and the format and size errors by line index.

    `schema_indices` gives each body's writer schema in `schemas`. A body with a negative index or
    an error becomes an empty line. The output ends with a line that passes MAX_OUTPUT_BYTES. With
    `unwraps_record`, a record that has one field becomes that field.
    """
    parsed_schemas, schema_errors = _parse_schemas(schemas, selection)
    bodies, lines, end = content.tobytes(), bytearray(), 0
    errors, size_errors = {}, {}
    for index, (body_size, schema_index) in enumerate(zip(body_sizes, schema_indices, strict=True)):
        start, end = end, end + body_size
        if (schema := parsed_schemas.get(schema_index)) is not None:
            try:
                record = avro_schemas.read_record(bodies[start:end], schema)
                if unwraps_record and isinstance(record, dict) and len(record) == 1:
                    (record,) = record.values()
                line = _ENCODER.encode(record)
                lines += _ENCODER.encode(_quote_non_finite(record)) if b"null" in line else line
            except DecodedSizeError as error:
                size_errors[index] = str(error)
            except Exception as error:  # fastavro raises many exception types for invalid bytes.
                errors[index] = f"not Avro of its schema: {error!r}"[:_MAX_ERROR_LENGTH]
        elif schema_index >= 0:
            errors[index] = schema_errors[schema_index]
        lines += b"\n"
        if len(lines) > MAX_OUTPUT_BYTES:
            break
    return lines, (errors, size_errors)


def _quote_non_finite(value: Any) -> Any:
    """msgspec writes NaN and the infinities as null, which would be a missing field."""
    if type(value) is dict:
        return {key: _quote_non_finite(item) for key, item in value.items()}
    if type(value) is list:
        return [_quote_non_finite(item) for item in value]
    return str(value) if type(value) is float and not math.isfinite(value) else value


def _parse_schemas(
    schemas: list[tuple[str, ...]], selection: FieldSelection | None
) -> tuple[dict[int, ParsedSchema], dict[int, str]]:
    parsed_schemas, errors = {}, {}
    for index, schema_texts in enumerate(schemas):
        try:
            parsed_schemas[index] = avro_schemas.parse_schema(schema_texts, selection)
        except Exception as error:  # fastavro raises many exception types for invalid schemas.
            errors[index] = f"its Avro schema is invalid: {error!r}"[:_MAX_ERROR_LENGTH]
    return parsed_schemas, errors
