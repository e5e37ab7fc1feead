"""Finds the cells of a row that have changed, by comparison with its before-image.

A before-image is copied when an update is announced, and kept until the next commit. It is used
only if it has the hash of the row as last written. So an update that was not announced costs a
whole row, and cannot make a patch wrong.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamreg.core import tables
from streamreg.core.arrays import Ints
from streamreg.state.cells import CELL_DTYPE, CellColumn, CellLayout, Cells, PackedCells
from streamreg.state.codec import compute_checksum
from streamreg.state.tables import ModelTables

# For each table. Further rows that change in the same commit are written whole.
MAX_IMAGE_BYTES = 32 * 2**20
_CHUNK_BYTES = 2**20
# A computed hash is odd.
_NO_HASH, _PENDING_HASH = 0, 2


class _Images(NamedTuple):
    """By slot."""

    rows: Ints
    hashes: NDArray[np.uint32]
    identities: Ints
    cells: Cells


class PatchableRows(NamedTuple):
    """Dirty rows in ascending order, and the slots of their before-images."""

    rows: Ints
    image_slots: Ints


class ChangeTracker:
    """Packs the rows of one table, whole or as patches."""

    def __init__(self, model: ModelTables, table_name: str) -> None:
        self._model, self._table_name, self._table = model, table_name, model.by_name[table_name]
        no_rows = np.zeros(0, np.int64)
        arrays = model.export_rows(table_name, no_rows)
        columns = sorted(
            CellColumn(name, array.dtype.str, array.shape[1:]) for name, array in arrays.items()
        )
        self._layout = CellLayout(columns)
        identity_columns = model.list_identity_columns(table_name)
        self._identity_slices = list(map(self._layout.get_slice, identity_columns))
        self.component_versions = {
            schema.kind: schema.version for schema in self._table.schemas if schema.version > 1
        }
        self.layout_hash = compute_checksum(
            msgspec.msgpack.encode([columns, self.component_versions], order="sorted")
        )
        cell_count = self._layout.cell_count
        self._multipliers = np.random.default_rng(0).integers(2**64, size=cell_count, dtype="u8")
        self._multipliers |= 1
        self._chunk_row_count = max(_CHUNK_BYTES // (cell_count * CELL_DTYPE.itemsize), 1)
        self._max_image_count = MAX_IMAGE_BYTES // (cell_count * CELL_DTYPE.itemsize)
        self._hashes = np.zeros(0, np.uint32)  # by row, as last written
        self._images = _Images(
            no_rows,
            np.zeros(0, np.uint32),
            model.get_row_identities(table_name, no_rows),
            np.zeros((0, cell_count), CELL_DTYPE),
        )
        self._image_count = 0

    def capture_rows(self, series_indices: Ints) -> None:
        """Copy the rows that an update of these series is likely to change, once a commit."""
        if self._image_count == self._max_image_count:
            return
        rows = self._table.get_newest_rows(series_indices)
        rows = rows[rows < len(self._hashes)]
        rows = rows[(self._hashes[rows] != _NO_HASH) & ~self._table.is_dirty[rows]]
        for chunk in self._split_rows(rows[: self._max_image_count - self._image_count]):
            cells = self._export_cells(chunk)
            is_valid = self._compute_hashes(cells) == self._hashes[chunk]
            valid_rows = chunk[is_valid]
            slots = slice(self._image_count, self._image_count + len(valid_rows))
            images = self._images = tables.ensure_capacity(self._images, slots.stop)
            images.rows[slots], images.hashes[slots] = valid_rows, self._hashes[valid_rows]
            images.identities[slots] = self._model.get_row_identities(self._table_name, valid_rows)
            images.cells[slots] = cells if len(valid_rows) == len(chunk) else cells[is_valid]
            self._hashes[chunk], self._image_count = _NO_HASH, slots.stop

    def take_patchable_rows(self, deleted_series_indices: Ints) -> PatchableRows:
        """Return the dirty rows that have a before-image, which lasts until the next capture."""
        table, images = self._table, self._images
        slots, self._image_count = np.arange(self._image_count), 0
        rows = images.rows[slots]
        self._hashes[rows] = images.hashes[slots]
        self._hashes = tables.ensure_capacity(self._hashes, len(table.is_dirty))
        self._hashes[np.flatnonzero(table.is_dirty)] = _NO_HASH
        identities = self._model.get_row_identities(self._table_name, rows)
        is_patchable = (
            table.is_dirty[rows]
            & table.is_present[rows]
            & (identities == images.identities[slots]).all(axis=1)
            & ~np.isin(table.get_series_indices(rows), deleted_series_indices)
        )
        slots = slots[is_patchable][np.argsort(rows[is_patchable])]
        return PatchableRows(rows[slots], slots)

    def pack_rows(self, rows: Ints, image_slots: Ints | None) -> tuple[Ints, PackedCells]:
        """Pack `rows` whole, or as a patch if they have `image_slots`, and count them as written.

        Returns the rows in the order packed, and their cells.
        """
        cells = self._export_cells(rows)
        self._hashes[rows] = self._compute_hashes(cells)
        if image_slots is None:
            return rows, self._layout.pack_cells(cells, cells != 0)
        is_stored = cells != self._images.cells[image_slots]
        for cell_slice in self._identity_slices:
            is_stored[:, cell_slice] = cells[:, cell_slice] != 0
        # With similar rows adjacent, a column that copies another in some rows has long matches.
        stored_counts = np.bitwise_count(np.packbits(is_stored, axis=1)).sum(axis=1)
        order = np.argsort(stored_counts, kind="stable")
        return rows[order], self._layout.pack_cells(cells, is_stored, order)

    def record_restored(self, rows: Ints, layout_hash: int, is_patch: bool) -> None:
        """Note a loaded page. A row that was stored with other columns is next written whole."""
        self._hashes = tables.ensure_capacity(self._hashes, len(self._table.is_dirty))
        if layout_hash != self.layout_hash:
            self._hashes[rows] = _NO_HASH
        elif not is_patch:
            self._hashes[rows] = _PENDING_HASH

    def finish_restore(self) -> None:
        """Hash the restored rows, before anything changes them."""
        for rows in self._split_rows(np.flatnonzero(self._hashes == _PENDING_HASH)):
            self._hashes[rows] = self._compute_hashes(self._export_cells(rows))

    def _split_rows(self, rows: Ints) -> list[Ints]:
        step = self._chunk_row_count
        return [rows[start : start + step] for start in range(0, len(rows), step)]

    def _export_cells(self, rows: Ints) -> Cells:
        return self._layout.build_cells(self._model.export_rows(self._table_name, rows), len(rows))

    def _compute_hashes(self, cells: Cells) -> NDArray[np.uint32]:
        """Return the multiply-shift hash of each row."""
        sums: Cells = np.einsum("ij,j->i", cells, self._multipliers)
        return ((sums >> 32) | 1).astype(np.uint32)
