"""Copies a component's rows between its table in memory and its stored columns."""

import functools
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.core.arrays import Ints, Mask
from streamreg.core.tables import Arrays
from streamreg.state.migrations import migrate_columns
from streamreg.state.schema.base import Column, ComponentSchema, StateSchemaError


def export_component(schema: ComponentSchema, table: Any, rows: Ints) -> dict[str, NDArray[Any]]:
    """Return copies of `rows` by stored column name, without columns that hold only zeros."""
    arrays = take_columns(schema, table, rows)
    return {name: array for name, array in arrays.items() if not _is_zero(array)}


def take_columns(schema: ComponentSchema, table: Any, rows: Ints) -> dict[str, NDArray[Any]]:
    """Return copies of `rows` by stored column name."""
    prefix = schema.prefix
    return {prefix + each.name: each.get_array(table).take(rows, 0) for each in schema.columns}


def load_component(
    schema: ComponentSchema,
    table: Any,
    rows: Ints,
    arrays: Arrays,
    stored_version: int = 1,
    nonzero_columns: Container[str] | None = None,
) -> list[str]:
    """Overwrite `rows` of `table` from `arrays`, and return the stored names of those present.

    Arrays of other components are ignored, and an absent column is zero. If given,
    `nonzero_columns` names the only columns that may hold anything yet: zeros are not written to
    the rest, whose untouched pages take no memory.

    Raises StateSchemaError for an undeclared column, dtype or shape.
    """
    prefix = schema.prefix
    own = {name[len(prefix) :]: array for name, array in arrays.items() if name.startswith(prefix)}
    stored = dict(migrate_columns(schema, own, len(rows), stored_version))
    loaded_names = []
    for column in schema.columns:
        name = prefix + column.name
        if (array := stored.pop(column.name, None)) is not None:
            _validate_array(name, array, column, len(rows))
            _assign_rows(column.get_array(table), rows, array)
            loaded_names.append(name)
        elif nonzero_columns is None or name in nonzero_columns:
            column.get_array(table)[rows] = 0
    _reject_undeclared(schema, [prefix + name for name in stored])
    return loaded_names


def patch_component(
    schema: ComponentSchema,
    table: Any,
    rows: Ints,
    arrays: Arrays,
    masks: Mapping[str, Mask],
    stored_version: int,
) -> list[str]:
    """Overwrite the elements of `rows` that `masks` select. Otherwise as `load_component`."""
    prefix = schema.prefix
    names = {name for name in arrays if name.startswith(prefix)}
    if names and stored_version != schema.version:
        raise StateSchemaError(
            f"a patch of component {schema.kind!r} has version {stored_version}, "
            f"expected {schema.version}"
        )
    loaded_names = []
    for column in schema.columns:
        if (name := prefix + column.name) in names:
            _validate_array(name, arrays[name], column, len(rows))
            _assign_elements(column.get_array(table), rows, arrays[name], masks[name])
            loaded_names.append(name)
    _reject_undeclared(schema, list(names.difference(loaded_names)))
    return loaded_names


def _assign_elements(target: NDArray[Any], rows: Ints, array: NDArray[Any], mask: Mask) -> None:
    # A page's elements are contiguous across rows, and flat indices are several times as fast.
    row_count = len(rows)
    positions = mask.reshape(row_count, -1).T.ravel().nonzero()[0]
    elements = positions // row_count
    target_indices = rows[positions - elements * row_count] * (array.size // row_count) + elements
    values = array.reshape(row_count, -1).T.ravel()[positions]
    target.reshape(-1, copy=False)[target_indices] = values


def _reject_undeclared(schema: ComponentSchema, names: list[str]) -> None:
    if names:
        raise StateSchemaError(
            f"column {min(names)!r} is not in version {schema.version} of component {schema.kind!r}"
        )


def _validate_array(name: str, array: NDArray[Any], column: Column, row_count: int) -> None:
    if array.dtype != column.dtype:
        raise StateSchemaError(
            f"column {name!r} has dtype {array.dtype.str}, expected {column.dtype.str}"
        )
    if array.shape != (expected_shape := (row_count, *column.shape)):
        raise StateSchemaError(
            f"column {name!r} has shape {array.shape}, expected {expected_shape}"
        )


def _assign_rows(target: NDArray[Any], rows: Ints, array: NDArray[Any]) -> None:
    if array.size:
        # numpy assigns opaque items several times as fast as rows of numbers.
        item = _get_opaque_dtype(array.nbytes // len(array))
        source = np.frombuffer(np.ascontiguousarray(array).data, item)
        np.frombuffer(target.data, item)[rows] = source


@functools.cache
def _get_opaque_dtype(byte_count: int) -> np.dtype[np.void]:
    return np.dtype((np.void, byte_count))


def _is_zero(array: NDArray[Any]) -> bool:
    if array.size and array.item(0):  # Counting releases the GIL, which is slow to get back.
        return False
    return not np.count_nonzero(array.ravel().view(np.uint8))  # Bytes, so that -0.0 is kept.
