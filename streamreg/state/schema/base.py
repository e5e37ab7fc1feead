"""The types in which the state schema is declared."""

import dataclasses
import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.core import tables

BOOL, INT64, FLOAT64 = np.dtype("|b1"), np.dtype("<i8"), np.dtype("<f8")
UINT8 = np.dtype("|u1")
_create_getter = functools.cache(operator.attrgetter)


class StateSchemaError(ValueError):
    """Stored columns, or a table in memory, do not match the declared schema."""


class Column(NamedTuple):
    """One stored array, with a row for each series or list node."""

    name: str  # as stored, relative to its component
    attribute: str  # dotted path of the array in the component's table in memory
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()  # of one row

    def get_array(self, table: Any) -> NDArray[Any]:
        """Return this column's array in `table`."""
        array: NDArray[Any] = _create_getter(self.attribute)(table)
        return array


@dataclasses.dataclass(frozen=True)
class ComponentSchema:
    """The columns that one component stores."""

    kind: str  # identifies the component's migrations
    name: str  # prefix of the stored column names; empty where the component fills a whole page
    columns: tuple[Column, ...]
    version: int = 1

    @property
    def prefix(self) -> str:
        return f"{self.name}." if self.name else ""

    def with_name(self, name: str) -> ComponentSchema:
        """Return the same columns, stored under another prefix."""
        return dataclasses.replace(self, name=name)

    def validate_table(self, table: Any) -> None:
        """Raise StateSchemaError unless `table` has exactly the declared columns."""
        declared = {(column.attribute, column.dtype.str, column.shape) for column in self.columns}
        actual = {
            (path, array.dtype.str, array.shape[1:]) for path, array in tables.iter_columns(table)
        }
        if declared != actual:
            raise StateSchemaError(
                f"the table of component {self.kind!r} has the undeclared columns "
                f"{sorted(actual - declared)}, and lacks {sorted(declared - actual)}"
            )


def nest_columns(name: str, attribute: str, columns: Iterable[Column]) -> tuple[Column, ...]:
    """Return `columns` stored under `name`, for a table that is nested at `attribute`."""
    return tuple(
        column._replace(name=f"{name}.{column.name}", attribute=f"{attribute}.{column.attribute}")
        for column in columns
    )
