"""Converts Arrow arrays to cells. Text, and numbers without nulls, need no import of Polars.

Buffers are read directly, because `Array.to_numpy` imports pandas if that is installed.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
lazy import polars as pl

from streamreg.connectors.files.request import Cells, DictionaryCells
from streamreg.core.arrays import Mask
from streamreg.core.binary_arrays import BinaryArray, as_byte_array

_VALIDITY_BUFFER, _VALUE_BUFFER, _TEXT_BUFFER = range(3)


def is_text_type(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def convert_array(array: pa.Array) -> Cells | DictionaryCells:
    """Return the cells of `array`, which must have been validated. They may share its buffers."""
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        if is_text_type(data_type.value_type):
            return _convert_dictionary(array)
        return convert_array(array.dictionary_decode())
    if is_text_type(data_type):
        return _convert_texts(array)
    is_number = pa.types.is_integer(data_type) or data_type in (pa.float32(), pa.float64())
    if is_number and not array.null_count:
        return _view_numbers(array)
    if pa.types.is_timestamp(data_type) and data_type.tz:
        # Polars would panic on a zone such as +05:30. The values are in UTC, whatever the zone.
        array = array.view(pa.timestamp(data_type.unit, "UTC"))
    return pl.Series(array)


def _convert_dictionary(array: pa.DictionaryArray) -> DictionaryCells:
    entries, codes = _convert_texts(array.dictionary), _view_numbers(array.indices).astype(np.int64)
    if array.null_count:
        codes[_find_nulls(array)] = entries.size
        entries = BinaryArray(
            entries.data, np.append(entries.starts, 0), np.append(entries.lengths, -1)
        )
    return DictionaryCells(entries, codes)


def _convert_texts(array: pa.Array) -> BinaryArray:
    if array.type == pa.string_view():
        array = array.cast(pa.large_string())
    offset_type = np.int32 if array.type == pa.string() else np.int64
    offsets = _view_buffer(array, _VALUE_BUFFER, offset_type)[array.offset :][: len(array) + 1]
    data = _view_buffer(array, _TEXT_BUFFER, np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets.astype(np.int64) - offsets[0]
    lengths = np.diff(offsets)
    if array.null_count:
        lengths[_find_nulls(array)] = -1
    return BinaryArray(data, offsets[:-1], lengths)


def _view_numbers(array: pa.Array) -> NDArray[Any]:
    kind = "f" if pa.types.is_floating(array.type) else "i"
    kind = "u" if pa.types.is_unsigned_integer(array.type) else kind
    numbers = _view_buffer(array, _VALUE_BUFFER, f"{kind}{array.type.byte_width}")
    return numbers[array.offset :][: len(array)]


def _find_nulls(array: pa.Array) -> Mask:
    bits = np.unpackbits(_view_buffer(array, _VALIDITY_BUFFER, np.uint8), bitorder="little")
    is_null: Mask = bits[array.offset :][: len(array)] == 0
    return is_null


def _view_buffer(array: pa.Array, buffer_index: int, dtype: DTypeLike) -> NDArray[Any]:
    data = as_byte_array(array.buffers()[buffer_index] or b"")
    return data[: len(data) - len(data) % np.dtype(dtype).itemsize].view(dtype)
