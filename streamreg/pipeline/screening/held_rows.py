"""Stores the rows that are undecided between two batches, in a queue for each series."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.core.arrays import Bytes, Floats, Ints, Mask
from streamreg.pipeline.screening.decisions import QueuedRows
from streamreg.state.linked_lists import LinkedListPool
from streamreg.state.schema.screening import HELD_ROWS_PER_CHUNK


class QueueState(NamedTuple):
    """By series index. A row's position is its number among all that its series has held."""

    first: Ints
    end: Ints
    timeout_ns: Ints  # after which the queue is to be judged again; 0 if it is empty
    is_warming_up: Mask


class RowContent(NamedTuple):
    """What is stored of each row."""

    event_times_ns: Ints
    references_ns: Ints
    fields: Floats  # (rows, fields)
    statuses: Bytes  # PENDING, or those of a warm-up
    locations: Ints  # (rows, 2): the caller's identifier of the row


class HeldRows(NamedTuple):
    """Rows of the queues, each series' in order."""

    series_indices: Ints
    positions: Ints
    content: RowContent


class HeldRowQueues:
    """The queues of all series, as linked lists of chunks."""

    def __init__(self, field_count: int) -> None:
        self.series_state = QueueState._make([*np.zeros((3, 0), np.int64), np.zeros(0, np.bool_)])
        shape = 0, HELD_ROWS_PER_CHUNK
        self.linked_lists = LinkedListPool(
            RowContent(
                np.zeros(shape, np.int64),
                np.zeros(shape, np.int64),
                np.zeros((*shape, field_count)),
                np.zeros(shape, np.uint8),
                np.zeros((*shape, 2), np.int64),
            )
        )
        no_indices = np.zeros(0, np.int64)
        self._no_rows = self._read_rows(no_indices, no_indices)

    def load_rows(self, series_indices: Ints) -> HeldRows:
        """Return a copy of the rows of these distinct series."""
        state = self.series_state
        series_indices = series_indices[state.first[series_indices] < state.end[series_indices]]
        if not len(series_indices):
            return self._no_rows
        ends = state.end[series_indices]
        counts = ends - state.first[series_indices]
        positions = np.arange(counts.sum()) + np.repeat(ends - counts.cumsum(), counts)
        return self._read_rows(np.repeat(series_indices, counts), positions)

    def find_rows(self, offsets: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        """Return the series, nodes, slots and locations of the rows with one of `offsets`."""
        pool = self.linked_lists
        nodes = np.flatnonzero(pool.links.is_live)
        indices, slots = np.nonzero(np.isin(pool.content.locations[nodes, :, 1], offsets))
        nodes = nodes[indices]
        series_indices = pool.links.series_index[nodes]
        positions = pool.links.key[nodes] * HELD_ROWS_PER_CHUNK + slots
        is_held = self.series_state.first[series_indices] <= positions
        is_held &= positions < self.series_state.end[series_indices]
        nodes, slots = nodes[is_held], slots[is_held]
        return series_indices[is_held], nodes, slots, pool.content.locations[nodes, slots]

    def update_rows(self, rows: HeldRows, statuses: Bytes, is_held: Mask) -> None:
        """Store the new `statuses` of loaded rows, and drop those before a series' first held."""
        state, pool = self.series_state, self.linked_lists
        changed = np.flatnonzero(statuses != rows.content.statuses)
        nodes, slots = locate_positions(
            self.linked_lists, rows.series_indices[changed], rows.positions[changed]
        )
        pool.content.statuses[nodes, slots], pool.links.is_dirty[nodes] = statuses[changed], True
        series_indices = rows.series_indices[np.diff(rows.series_indices, prepend=-1) != 0]
        chunk_ends = -(-state.end[series_indices] // HELD_ROWS_PER_CHUNK) * HELD_ROWS_PER_CHUNK
        state.first[series_indices] = chunk_ends  # An empty queue keeps no chunk.
        np.minimum.at(state.first, rows.series_indices[is_held], rows.positions[is_held])
        state.end[series_indices] = np.maximum(
            state.end[series_indices], state.first[series_indices]
        )
        self.evict_stale_nodes(series_indices)

    def append_rows(self, series_indices: Ints, content: RowContent) -> Ints:
        """Append rows, which are sorted by series, and return their positions."""
        state, pool = self.series_state, self.linked_lists
        ranks = np.arange(len(series_indices)) - series_indices.searchsorted(series_indices)
        positions: Ints = state.end[series_indices] + ranks
        np.add.at(state.end, series_indices, 1)
        nodes, slots = locate_positions(self.linked_lists, series_indices, positions)
        for name, column in content._asdict().items():
            getattr(pool.content, name)[nodes, slots] = column
        pool.links.is_dirty[nodes] = True
        return positions

    def evict_stale_nodes(self, series_indices: Ints) -> None:
        """Free the chunks before the first row of each of these series."""
        self.evict_chunks(self.linked_lists, series_indices)

    def evict_chunks(self, pool: LinkedListPool[Any], series_indices: Ints) -> None:
        """Do so in `pool`, whose chunks have the positions of these queues."""
        first_chunks = self.series_state.first[series_indices] // HELD_ROWS_PER_CHUNK
        pool.evict_nodes_before(series_indices, first_chunks)

    def _read_rows(self, series_indices: Ints, positions: Ints) -> HeldRows:
        nodes, slots = locate_positions(self.linked_lists, series_indices, positions)
        content = RowContent._make(chunks[nodes, slots] for chunks in self.linked_lists.content)
        return HeldRows(series_indices, positions, content)


def prepend_held_rows(held: HeldRows, arrived: QueuedRows) -> QueuedRows:
    """Return the `held` rows and then the `arrived` ones, with `next_rows` uninitialized."""
    next_rows = np.empty(len(held.positions) + len(arrived.series_indices), np.int64)
    if not len(held.positions):
        return arrived._replace(next_rows=next_rows)
    return QueuedRows(
        np.concatenate([held.series_indices, arrived.series_indices]),
        np.concatenate([held.content.event_times_ns, arrived.event_times_ns]),
        np.concatenate([held.content.references_ns, arrived.references_ns]),
        np.ascontiguousarray(np.concatenate([held.content.fields.T, arrived.fields], axis=1)),
        next_rows,
    )


def locate_positions(
    pool: LinkedListPool[Any], series_indices: Ints, positions: Ints
) -> tuple[Ints, Ints]:
    """Return the node and the slot of each position, inserting the nodes that are absent."""
    keys, slots = np.divmod(positions, HELD_ROWS_PER_CHUNK)
    if not len(keys):
        return keys, slots
    # The pool reserves a node for each key that it is given.
    is_new = (np.diff(keys, prepend=-1) != 0) | (np.diff(series_indices, prepend=-1) != 0)
    nodes = pool.get_or_insert_nodes(series_indices[is_new], keys[is_new])
    return nodes[is_new.cumsum() - 1], slots
