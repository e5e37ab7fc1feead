"""Tables: possibly nested named tuples of arrays that share their first axis.

A row of zeros is always the empty state. Kernels take tables as arguments directly.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from streamreg.core.array_growth import grow_array
from streamreg.core.arrays import Ints

Arrays = Mapping[str, NDArray[Any]]


def list_columns(table: Any) -> list[NDArray[Any]]:
    """Return the arrays of a table, or of a list of tables."""
    if isinstance(table, np.ndarray):
        return [table]
    columns: list[NDArray[Any]] = []
    for child in table or ():
        columns += [child] if isinstance(child, np.ndarray) else list_columns(child)
    return columns


def iter_columns(table: Any, path: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield each array with its dotted field path. It takes five times as long as listing them."""
    if isinstance(table, np.ndarray):
        yield path, table
    if isinstance(table, np.ndarray | None):
        return
    for name, child in table._asdict().items():
        yield from iter_columns(child, f"{path}.{name}" if path else name)


def take_rows[T](table: T, row_indices: Ints) -> T:
    """Return a table with copies of the rows at `row_indices`."""
    if len(row_indices) == 1:  # ndarray.take releases the GIL, which delays a query at each column.
        row = row_indices.item()
        return _map_columns(table, lambda array: array[row, None].copy())
    return _map_columns(table, lambda array: array.take(row_indices, axis=0))


def ensure_capacity[T](table: T, row_count: int) -> T:
    """Return `table` if it has `row_count` rows, or else a larger table that replaces it."""
    capacity = len(list_columns(table)[0])
    if capacity >= row_count:
        return table
    return _map_columns(table, lambda array: grow_array(array, max(row_count, 2 * capacity)))


def clear_rows(table: Any, row_indices: Ints) -> None:
    for array in list_columns(table):
        array[row_indices] = 0


def get_row_bytes(table: Any) -> int:
    return sum(array.itemsize * math.prod(array.shape[1:]) for array in list_columns(table))


def _map_columns[T](table: T, transform: Callable[[NDArray[Any]], NDArray[Any]]) -> T:
    if isinstance(table, np.ndarray):
        return cast(T, transform(table))
    if table is None:  # an optional part of a table
        return table
    fields: Any = table
    return cast(T, fields._make(_map_columns(child, transform) for child in fields))
