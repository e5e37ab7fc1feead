"""Structs stored by column, which can be iterated as objects or encoded without creating any.

A column is an array, a list, an endless `itertools.repeat`, or one of the classes here.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from streamreg.core.arrays import Ints, Mask
from streamreg.core.timestamps import format_timestamps

type Column = Iterable[Any]


class StructColumns[S: msgspec.Struct]:
    """One struct for each row. A field with no column is UNSET, and other columns are ignored."""

    def __init__(self, struct_type: type[S], /, **columns: Column) -> None:
        self.struct_type = struct_type
        self.columns = [columns.get(name, repeat(UNSET)) for name in struct_type.__struct_fields__]

    def __iter__(self) -> Iterator[S]:
        """Create each struct as it is read, without running Python bytecode for each row."""
        return map(self.struct_type, *map(_convert_to_objects, self.columns), strict=False)


@dataclass(frozen=True)
class TupleColumns:
    """A tuple for each row, with an item from each of `columns`."""

    columns: Sequence[Column]

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return (
            zip(*map(_convert_to_objects, self.columns), strict=True)
            if self.columns
            else repeat(())
        )


@dataclass(frozen=True)
class NullableColumn:
    """The rows of `column` that `is_valid` selects, and None in place of the others."""

    column: Column
    is_valid: Mask

    def __iter__(self) -> Iterator[Any]:
        rows = zip(_convert_to_objects(self.column), self.is_valid.tolist(), strict=False)
        return (value if is_valid else None for value, is_valid in rows)


@dataclass(frozen=True)
class IndexedColumn:
    """The item of `values` at each of `indices`."""

    values: Sequence[Any]
    indices: Ints

    def __iter__(self) -> Iterator[Any]:
        return map(self.values.__getitem__, self.indices.tolist())


@dataclass(frozen=True)
class TimestampColumn:
    """Times as `format_timestamps` gives them."""

    times_ns: Ints

    def __iter__(self) -> Iterator[str | None]:
        return iter(format_timestamps(self.times_ns))


def _convert_to_objects(column: Column) -> Column:
    if not isinstance(column, np.ndarray):
        return column
    # A memoryview creates each Python number only as it is read.
    is_numeric = column.ndim == 1 and column.dtype.kind in "bif"
    objects: Column = column.data if is_numeric else column.tolist()
    return objects
