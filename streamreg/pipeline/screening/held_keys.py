"""Stores the `restart.field` of held rows in a table of its own, so the setting may change."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.pipeline.screening.held_rows import HeldRowQueues, locate_positions
from streamreg.state.linked_lists import LinkedListPool
from streamreg.state.schema.screening import HELD_ROWS_PER_CHUNK


class _KeyChunks(NamedTuple):
    field_ids: Ints
    keys: Floats


class HeldKeys:
    """Keys by the position of their rows in `queues`."""

    def __init__(self, queues: HeldRowQueues, field_id: int) -> None:
        self._queues, self._field_id, shape = queues, field_id, (0, HELD_ROWS_PER_CHUNK)
        self.linked_lists = LinkedListPool(_KeyChunks(np.zeros(shape, np.int64), np.zeros(shape)))

    def load_keys(self, series_indices: Ints, positions: Ints) -> Floats:
        """Return the keys of these rows, with NaN for one that has none of this field."""
        index = locate_positions(self.linked_lists, series_indices, positions)
        chunks = self.linked_lists.content
        return np.where(chunks.field_ids[index] == self._field_id, chunks.keys[index], np.nan)

    def store_keys(self, series_indices: Ints, positions: Ints, keys: Floats) -> None:
        """Store the keys of rows that have just been appended to the queues."""
        pool = self.linked_lists
        nodes, slots = locate_positions(pool, series_indices, positions)
        pool.content.field_ids[nodes, slots], pool.content.keys[nodes, slots] = self._field_id, keys
        pool.links.is_dirty[nodes] = True

    def evict_stale_nodes(self, series_indices: Ints) -> None:
        """Free the chunks before the first held row of each of these series."""
        self._queues.evict_chunks(self.linked_lists, series_indices)
