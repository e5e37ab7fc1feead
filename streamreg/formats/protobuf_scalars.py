"""Converts the payloads of Protobuf's scalar and enum fields to columns."""

import base64
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from numpy.typing import NDArray

from streamreg.core import binary_arrays
from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import (
    Column,
    ValueKind,
    build_number_column,
    build_text_column,
    overlay_columns,
)
from streamreg.formats.decimals import BASE64_PREFIX
from streamreg.formats.protobuf_wire import (
    FIXED32,
    FIXED64,
    LENGTH_DELIMITED,
    START_GROUP,
    VARINT,
    FieldValues,
)

# By field type: the wire type, and the dtype that gives a payload's low bits their meaning.
_ENCODINGS: dict[int, tuple[int, Any]] = {
    Field.TYPE_DOUBLE: (FIXED64, np.float64),
    Field.TYPE_FLOAT: (FIXED32, np.float32),
    Field.TYPE_INT64: (VARINT, np.int64),
    Field.TYPE_UINT64: (VARINT, np.uint64),
    Field.TYPE_SINT64: (VARINT, np.uint64),
    Field.TYPE_FIXED64: (FIXED64, np.uint64),
    Field.TYPE_SFIXED64: (FIXED64, np.int64),
    Field.TYPE_INT32: (VARINT, np.int32),
    Field.TYPE_UINT32: (VARINT, np.uint32),
    Field.TYPE_SINT32: (VARINT, np.uint32),
    Field.TYPE_FIXED32: (FIXED32, np.uint32),
    Field.TYPE_SFIXED32: (FIXED32, np.int32),
    Field.TYPE_BOOL: (VARINT, np.int64),
    Field.TYPE_ENUM: (VARINT, np.int32),
    Field.TYPE_STRING: (LENGTH_DELIMITED, None),
    Field.TYPE_BYTES: (LENGTH_DELIMITED, None),
    Field.TYPE_MESSAGE: (LENGTH_DELIMITED, None),
    Field.TYPE_GROUP: (START_GROUP, None),
}

# The values of a scalar field: numbers in the dtype of its type, or strings.
type Scalars = NDArray[Any] | BinaryArray


def get_wire_type(field: Field) -> int:
    """Return the wire type of one value of `field`."""
    return _ENCODINGS[field.type][0]


def decode_scalars(field: Field, data: Bytes, values: FieldValues) -> Scalars:
    """Return the meaning of each payload in `values`."""
    if (dtype := _ENCODINGS[field.type][1]) is None:
        return BinaryArray(data, values.positions, values.payloads)
    bits = values.payloads if np.dtype(dtype).itemsize == 8 else values.payloads.astype(np.int32)
    numbers: NDArray[Any] = bits.view(dtype)
    if field.type in (Field.TYPE_SINT32, Field.TYPE_SINT64):
        numbers = (numbers >> 1).astype(np.int64) ^ -(values.payloads & 1)
    return numbers


def get_default(field: Field) -> Scalars:
    """Return the default of `field`, as one value."""
    default = field.default_value
    if isinstance(default, str | bytes):
        content = default.encode() if isinstance(default, str) else default
        return binary_arrays.from_list([content])
    return np.array([default])


def build_scalar_column(field: Field, scalars: Scalars, is_reading: bool) -> Column:
    """Return `scalars` as in Protobuf's JSON mapping: enums by name, and bytes in base64."""
    if isinstance(scalars, BinaryArray):
        if field.type == Field.TYPE_BYTES:
            prefix = BASE64_PREFIX.encode() if is_reading else b""
            strings = [prefix + base64.b64encode(each) for each in scalars.to_list()]
            scalars = binary_arrays.from_list(strings)
        return build_text_column(scalars)
    if scalars.dtype.kind == "f":
        with np.errstate(invalid="ignore"):  # for a signalling NaN
            return build_number_column(scalars.astype(np.float64, copy=False))
    if field.type == Field.TYPE_BOOL:
        return set_kind(build_number_column((scalars != 0).astype(np.int64)), ValueKind.BOOLEAN)
    column = build_number_column(scalars.astype(np.int64, copy=False))
    if field.enum_type is not None:
        return _name_enum_values(field.enum_type, column)
    if scalars.dtype == np.uint64:  # Beyond int64, text keeps every digit of an identifier.
        return replace_with_texts(column, column.integers < 0, lambda row: str(scalars[row]))
    return column


def match_declared_values(enum_type: EnumDescriptor, payloads: Ints) -> Mask:
    """Return the mask of the `payloads` that `enum_type` has a name for."""
    return np.isin(payloads.astype(np.int32), _build_enum_table(enum_type)[0])


def set_kind(column: Column, kind: ValueKind) -> Column:
    """Return `column` with `kind` in each row that is not ABSENT."""
    return column._replace(kinds=np.minimum(column.kinds, 1) * np.uint8(kind))


def replace_with_texts(column: Column, mask: Mask, format_row: Callable[[int], str]) -> Column:
    """Return `column` with the result of `format_row` in each row of `mask`."""
    if not len(rows := np.flatnonzero(mask)):
        return column
    texts = binary_arrays.from_list([format_row(row).encode() for row in rows.tolist()])
    layers = [(np.arange(len(mask)), column), (rows, build_text_column(texts))]
    return overlay_columns(len(mask), layers)


def _name_enum_values(enum_type: EnumDescriptor, column: Column) -> Column:
    """A number that has no name stays a number."""
    numbers, names = _build_enum_table(enum_type)
    indices = np.minimum(numbers.searchsorted(column.integers), len(numbers) - 1)
    is_declared = numbers[indices] == column.integers
    return build_text_column(names.take(indices)).merge_where(is_declared, column)


@functools.lru_cache(1000)
def _build_enum_table(enum_type: EnumDescriptor) -> tuple[Ints, BinaryArray]:
    """Return the ascending numbers and their names. Of aliases, the first is the name."""
    names = {value.number: value.name.encode() for value in reversed(enum_type.values)}
    numbers = sorted(names)
    return np.array(numbers), binary_arrays.from_list([names[number] for number in numbers])
