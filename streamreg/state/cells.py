"""Packs rows as a sparse matrix of cells. A cell is one element of a column, in 64 bits.

A bit mask says which cells are stored: those that are not zero, or in a patch those that changed.
The values go cell by cell and then byte by byte, so that similar bytes are adjacent and compress.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.jit import kernel
from streamreg.core.tables import Arrays

CELL_DTYPE = np.dtype("<u8")

type Cells = NDArray[np.uint64]  # (row_count, cell_count)


class CellColumn(NamedTuple):
    """The stored name, dtype and row shape of a column."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def cell_count(self) -> int:
        return math.prod(self.shape)


class PackedCells(msgspec.Struct, array_like=True):
    """The stored cells of some rows."""

    columns: list[CellColumn]  # only those with a stored cell
    mask: memoryview
    byte_planes: list[memoryview]  # least significant first

    @property
    def size_bytes(self) -> int:
        return self.mask.nbytes + sum(plane.nbytes for plane in self.byte_planes)


class UnpackedColumns(NamedTuple):
    """Arrays by stored name, each with a mask of its stored elements. The others are zero."""

    arrays: dict[str, NDArray[Any]]
    masks: dict[str, Mask]


class CellLayout:
    """The position of each column in a matrix of cells."""

    def __init__(self, columns: Sequence[CellColumn]) -> None:
        self.columns = columns
        cell_counts = np.array([column.cell_count for column in columns], np.int64)
        self._column_indices = np.repeat(np.arange(len(columns)), cell_counts)  # by cell
        stops = cell_counts.cumsum().tolist()
        self._slices = list(map(slice, [0, *stops], stops, strict=False))
        self.cell_count = stops[-1] if stops else 0

    def get_slice(self, name: str) -> slice:
        """Return the cells of the column `name`."""
        return self._slices[[column.name for column in self.columns].index(name)]

    def build_cells(self, arrays: Arrays, row_count: int) -> Cells:
        """Return the bits of `arrays`, which has every column."""
        cells = np.empty((row_count, self.cell_count), CELL_DTYPE)
        for column, cell_slice in zip(self.columns, self._slices, strict=True):
            array = arrays[column.name]
            cells[:, cell_slice] = array.reshape(row_count, -1).view(f"<u{array.itemsize}")
        return cells

    def pack_cells(
        self, cells: Cells, is_stored: Mask, row_order: Ints | None = None
    ) -> PackedCells:
        """Return the `cells` for which `is_stored` is set, with the rows in `row_order`."""
        row_order = np.arange(len(cells)) if row_order is None else row_order
        has_stored_row = is_stored.any(axis=0)
        is_listed = np.zeros(len(self.columns), np.bool_)
        is_listed[self._column_indices[has_stored_row]] = True
        listed_cells = np.flatnonzero(is_listed[self._column_indices])
        mask = np.zeros((len(listed_cells), len(cells)), np.bool_)
        value_count = np.count_nonzero(is_stored)
        values = np.empty(value_count + 1, CELL_DTYPE)
        planes = np.empty((CELL_DTYPE.itemsize, value_count), np.uint8)
        _gather_cells(
            cells, is_stored, has_stored_row, listed_cells, row_order, mask, values, planes
        )
        return PackedCells(
            [self.columns[index] for index in np.flatnonzero(is_listed).tolist()],
            np.packbits(mask).data,
            [plane.data for plane in planes],
        )

    def split_cells(self, cells: Cells, is_stored: Mask) -> UnpackedColumns:
        """Return the columns as views of `cells` and `is_stored`, where their dtypes allow."""
        columns = UnpackedColumns({}, {})
        for column, cell_slice in zip(self.columns, self._slices, strict=True):
            dtype, shape = np.dtype(column.dtype), (len(cells), *column.shape)
            bits = cells[:, cell_slice].astype(f"<u{dtype.itemsize}", copy=False)
            columns.arrays[column.name] = bits.view(dtype).reshape(shape)
            columns.masks[column.name] = is_stored[:, cell_slice].reshape(shape)
        return columns


def unpack_cells(packed: PackedCells, row_count: int) -> UnpackedColumns:
    """Return the listed columns. Raises ValueError if the sizes in `packed` disagree."""
    layout = CellLayout(packed.columns)
    shape = layout.cell_count, row_count
    bits = np.unpackbits(np.frombuffer(packed.mask, np.uint8), count=math.prod(shape))
    is_stored = bits.view(np.bool_).reshape(shape)
    values = np.stack([np.frombuffer(plane, np.uint8) for plane in packed.byte_planes], axis=1)
    cells = np.zeros(shape, CELL_DTYPE)
    cells[is_stored] = values.view(CELL_DTYPE).ravel()
    return layout.split_cells(cells.T, is_stored.T)


@kernel
def _gather_cells(
    cells: Cells,
    is_stored: Mask,
    has_stored_row: Mask,
    listed_cells: Ints,
    row_order: Ints,
    mask: Mask,
    values: NDArray[np.uint64],
    planes: Bytes,
) -> None:
    """Fill `mask` and `planes`. `values` is scratch space, with one more element than a plane."""
    value_count = np.uint64(0)  # An unsigned index is not checked for being negative.
    for index in range(len(listed_cells)):
        cell = np.uint64(listed_cells[index])
        for position in range(len(row_order) if has_stored_row[cell] else 0):
            row = np.uint64(row_order[position])
            mask[index, position] = is_selected = is_stored[row, cell]
            values[value_count] = cells[row, cell]  # The next overwrites it, which saves a branch.
            value_count += np.uint64(is_selected)
    for byte in range(len(planes)):
        plane, shift = planes[byte], np.uint64(8 * byte)
        for index in range(len(plane)):
            plane[index] = values[index] >> shift
