"""Copies of the rows that a task has changed since one commit, as they were at that commit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.core import tables
from streamreg.core.arrays import Ints, Mask
from streamreg.state.linked_lists import LinkedListPool

type Columns = Sequence[NDArray[Any]]

# A row's slot is one of these, or else 1 plus the index of its copy.
_UNCHANGED, _NOT_COPIED = 0, -1


class ListNodes(NamedTuple):
    """The nodes of some series' lists, oldest first within a series."""

    nodes: Ints
    keys: Ints
    list_indices: Ints  # each node's index in the series that were requested


def find_list_nodes(pool: LinkedListPool[Any], series_indices: Ints) -> ListNodes:
    """Return every node of these series."""
    bounds = np.iinfo(np.int64)
    first_keys, last_keys = (np.full(len(series_indices), key) for key in (bounds.min, bounds.max))
    nodes, list_indices = pool.find_nodes_in_range(series_indices, first_keys, last_keys)
    return ListNodes(nodes, pool.links.key[nodes], list_indices)


class _RowBuffer:
    """Columns to which rows are appended."""

    def __init__(self) -> None:
        self.columns: list[NDArray[Any]] = []
        self.row_count = self.size_bytes = 0

    def append_rows(self, columns: Columns, rows: Ints) -> None:
        start, self.row_count = self.row_count, self.row_count + len(rows)
        buffers = self.columns or [np.zeros((0, *each.shape[1:]), each.dtype) for each in columns]
        self.columns = [tables.ensure_capacity(buffer, self.row_count) for buffer in buffers]
        for column, buffer in zip(columns, self.columns, strict=True):
            # The default mode would copy to a temporary array first.
            copies = column.take(rows, axis=0, out=buffer[start : self.row_count], mode="clip")
            self.size_bytes += copies.nbytes


class RowPreImages:
    """The pre-images of one table's rows."""

    def __init__(self) -> None:
        self.copies, self._slots = _RowBuffer(), np.zeros(1, np.int32)

    def list_changed_rows(self) -> Ints:
        return np.flatnonzero(self._slots)

    def have_all_changed(self, rows: Ints) -> bool:
        """Return whether `copy_rows` has already been given each of `rows`."""
        return bool(self._slots.take(rows, mode="clip").all())

    def copy_rows(self, columns: Columns, rows: Ints, is_readable: Mask | Ints) -> Ints:
        """Copy those of `rows` that have not changed yet, and return them.

        A row is copied only if its entry in the column `is_readable` is nonzero. Readers may run
        meanwhile, since they see no copy until `publish_copies`.
        """
        # The last slot stays unchanged, and stands for the rows that are added later.
        self._slots = tables.ensure_capacity(self._slots, len(is_readable) + 1)
        rows = rows.compress(self._slots[rows] == _UNCHANGED)
        rows.sort()
        self._slots[rows] = _NOT_COPIED
        rows = rows.compress((np.diff(rows, prepend=-1) != 0) & (is_readable[rows] != 0))
        if len(rows):
            self.copies.append_rows(columns, rows)
        return rows

    def publish_copies(self, rows: Ints) -> None:
        """Make readers use the last copies, which are those of `rows`. No reader may be running."""
        end = 1 + self.copies.row_count
        self._slots[rows] = np.arange(end - len(rows), end)

    def find_copies(self, rows: Ints, positions: Ints) -> tuple[Ints, Ints, Ints]:
        """Split `positions`, which index `rows`, by whether the row has a copy.

        Returns the positions that have one, the index of each copy, and the other positions.
        """
        if not self.copies.row_count:
            return positions[:0], positions[:0], positions
        all_slots = self._slots  # The task may replace it meanwhile.
        slots = all_slots[np.minimum(rows[positions], len(all_slots) - 1)]
        has_copy = slots > 0
        return positions[has_copy], slots[has_copy].astype(np.int64) - 1, positions[~has_copy]


class ListPreImages:
    """The pre-images of one pool: the list of each copied series, and the nodes that changed."""

    def __init__(self) -> None:
        self.nodes = RowPreImages()
        self._members = _RowBuffer()  # node and key
        self._ranges = _RowBuffer()  # start and length in `_members`, by the series' copy index

    @property
    def size_bytes(self) -> int:
        return self.nodes.copies.size_bytes + self._members.size_bytes

    def save_lists(self, pool: LinkedListPool[Any], series_indices: Ints) -> Ints:
        """Record the lists of the series that were just copied, and return their nodes."""
        nodes, keys, list_indices = find_list_nodes(pool, series_indices)
        lengths = np.bincount(list_indices, minlength=len(series_indices))
        starts = self._members.row_count + lengths.cumsum() - lengths
        self._ranges.append_rows((starts, lengths), np.arange(len(series_indices)))
        self._members.append_rows((nodes, keys), np.arange(len(nodes)))
        return nodes

    def get_lists(self, copy_indices: Ints) -> ListNodes:
        """Return the lists of the series whose rows have these copies."""
        starts, lengths = (column[copy_indices] for column in self._ranges.columns)
        list_indices = np.repeat(np.arange(len(copy_indices)), lengths)
        members = (starts - lengths.cumsum() + lengths)[list_indices] + np.arange(len(list_indices))
        nodes, keys = self._members.columns
        return ListNodes(nodes[members], keys[members], list_indices)
