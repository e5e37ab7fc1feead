"""Encodes columns of structs as the same JSON that msgspec gives each struct, without the structs.

Every record is a concatenation of the same parts, each a literal or a column's value. msgspec
encodes the literals and the lists. A kernel writes the floats and times, and joins the parts.
"""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from streamreg.core import binary_arrays
from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.jit import helper, kernel
from streamreg.core.words import WORD_BYTES, load_word, store_word
from streamreg.reporting.json_floats import MAX_FLOAT_BYTES, write_float
from streamreg.reporting.json_times import MAX_TIME_BYTES, write_time
from streamreg.reporting.struct_columns import (
    Column,
    IndexedColumn,
    NullableColumn,
    StructColumns,
    TimestampColumn,
    TupleColumns,
)

# The kinds of part. The content of a float or a time is an int64 for each row.
_LITERAL, _LIST, _INDEXED, _FLOAT, _TIME = range(5)
_MAX_NUMBER_BYTES = {_FLOAT: MAX_FLOAT_BYTES, _TIME: MAX_TIME_BYTES}
_ALWAYS_PRESENT = -1
_ENCODER = msgspec.json.Encoder()


class _Part(NamedTuple):
    kind: int
    content: Any
    is_present: Mask | None  # None if every row has the part


class _Template(NamedTuple):
    """The parts of a batch, as the kernel takes them."""

    parts: Ints  # (parts, 3): the kind, the index in `texts` or `numbers`, and that in `masks`
    texts: BinaryArray  # a string for each literal, and for each item of a list or indexed column
    numbers: Ints  # (columns, rows). Those of an indexed column are indices in `texts`.
    masks: Mask  # (masks, rows)


def encode_json_rows(structs: StructColumns[Any], row_count: int) -> BinaryArray:
    """Return a JSON object for each of `row_count` rows, with no gaps between them."""
    template, max_bytes = _build_template(_iter_parts(structs, None), row_count)
    output, lengths = np.empty(max_bytes + WORD_BYTES, np.uint8), np.empty(row_count, np.int64)
    return binary_arrays.from_packed(output[: _write_rows(template, output, lengths)], lengths)


def _build_template(parts: Iterator[_Part], row_count: int) -> tuple[_Template, int]:
    """Return the template, and a bound on the size of its rows in bytes."""
    rows: list[int] = []
    lines: list[bytes] = []
    numbers: list[Ints] = []
    masks: list[Mask] = []
    line_count = max_bytes = 0
    for kind, content, is_present in _merge_literals(parts):
        mask_index = _ALWAYS_PRESENT if is_present is None else len(masks)
        if is_present is not None:
            masks.append(is_present)
        rows += kind, line_count if kind in (_LITERAL, _LIST) else len(numbers), mask_index
        if kind == _LITERAL:
            lines.append(content + b"\n")
            line_count, max_bytes = line_count + 1, max_bytes + len(content) * row_count
        elif kind == _LIST:
            lines.append(_ENCODER.encode_lines(content))
            line_count, max_bytes = line_count + row_count, max_bytes + len(lines[-1])
        elif kind == _INDEXED:
            lines.append(_ENCODER.encode_lines(content.values))
            lengths = binary_arrays.split_lines(binary_arrays.as_byte_array(lines[-1])).lengths
            numbers.append(line_count + content.indices)
            line_count += len(content.values)
            max_bytes += int(lengths.take(content.indices).sum())
        else:
            numbers.append(content)
            max_bytes += _MAX_NUMBER_BYTES[kind] * row_count
    padded_lines = bytearray().join([*lines, bytes(WORD_BYTES)])
    return _Template(
        np.array(rows).reshape(-1, 3),
        binary_arrays.split_lines(binary_arrays.as_byte_array(padded_lines)),
        np.array(numbers, np.int64).reshape(len(numbers), row_count),
        np.array(masks, np.bool_).reshape(len(masks), row_count),
    ), max_bytes


def _iter_parts(column: Column, is_present: Mask | None) -> Iterator[_Part]:
    """Yield the parts of each row's value, none of which may be UNSET where `is_present`."""
    match column:
        case np.ndarray() if column.ndim == 1 and column.dtype == np.float64:
            yield _Part(_FLOAT, column.view(np.int64), is_present)
        case np.ndarray():
            yield _Part(_LIST, column.tolist(), is_present)
        case IndexedColumn():
            yield _Part(_INDEXED, column, is_present)
        case TimestampColumn():
            yield _Part(_TIME, column.times_ns, is_present)
        case repeat():
            yield _Part(_LITERAL, _ENCODER.encode(next(column)), is_present)
        case StructColumns():
            yield from _iter_struct_parts(column, is_present)
        case TupleColumns():
            yield _Part(_LITERAL, b"[", is_present)
            for index, item in enumerate(column.columns):
                yield _Part(_LITERAL, b"," if index else b"", is_present)
                yield from _iter_parts(item, is_present)
            yield _Part(_LITERAL, b"]", is_present)
        case NullableColumn():
            yield from _iter_parts(column.column, _intersect_masks(is_present, column.is_valid))
            yield _Part(_LITERAL, b"null", _intersect_masks(is_present, ~column.is_valid))
        case _:
            yield _Part(_LIST, list(column), is_present)


def _iter_struct_parts(structs: StructColumns[Any], is_present: Mask | None) -> Iterator[_Part]:
    """The first field must be set in every row, and only a list or a `repeat` may have UNSET."""
    names = structs.struct_type.__struct_encode_fields__
    for index, (name, column) in enumerate(zip(names, structs.columns, strict=True)):
        values, has_field = column, is_present
        if isinstance(column, repeat) and next(column) is UNSET:
            continue
        if isinstance(column, list) and UNSET in column:
            if column.count(UNSET) == len(column):
                continue
            has_field = _intersect_masks(is_present, np.array([x is not UNSET for x in column]))
            values = [None if value is UNSET else value for value in column]
        yield _Part(
            _LITERAL, b"%b%b:" % (b"," if index else b"{", _ENCODER.encode(name)), has_field
        )
        yield from _iter_parts(values, has_field)
    yield _Part(_LITERAL, b"}", is_present)


def _intersect_masks(outer: Mask | None, inner: Mask) -> Mask | None:
    if inner.all():
        return outer
    return inner if outer is None else outer & inner


def _merge_literals(parts: Iterator[_Part]) -> list[_Part]:
    merged = [next(parts)]
    for part in parts:
        kind, content, is_present = merged[-1]
        if kind == part.kind == _LITERAL and is_present is part.is_present:
            merged[-1] = _Part(_LITERAL, content + part.content, is_present)
        else:
            merged.append(part)
    return merged


@kernel
def _write_rows(template: _Template, output: Bytes, lengths: Ints) -> int:
    """Fill `output` and the length of each row, and return the size in bytes."""
    parts, position = template.parts, 0
    for row in range(len(lengths)):
        start = position
        for part in range(len(parts)):
            kind, index, mask_index = parts[part, 0], parts[part, 1], parts[part, 2]
            if mask_index != _ALWAYS_PRESENT and not template.masks[mask_index, row]:
                continue
            if kind == _FLOAT:
                position = write_float(output, position, template.numbers[index, row])
            elif kind == _TIME:
                position = write_time(output, position, template.numbers[index, row])
            else:
                if kind != _LITERAL:
                    index = index + row if kind == _LIST else template.numbers[index, row]
                position = _copy_text(output, position, template.texts, index)
        lengths[row] = position - start
    return position


@helper
def _copy_text(output: Bytes, position: int, texts: BinaryArray, index: int) -> int:
    """Copy whole words, so both buffers need WORD_BYTES of padding."""
    start, length, offset = texts.starts[index], int(texts.lengths[index]), 0
    while offset < length:
        store_word(output, position + offset, load_word(texts.data, start + offset))
        offset += WORD_BYTES
    return position + length
