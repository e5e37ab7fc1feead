"""A state table with a row for each source of each series."""

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.state.linked_lists import LinkedListPool
from streamreg.state.schema.base import ComponentSchema
from streamreg.state.tables import ListStateTable
from streamreg.stats.moments import NO_SERIES_INDEX

# Bounds the memory of a series. Sources whose keys agree modulo this share a row.
_MAX_SOURCE_COUNT = 2**16


class SourceTable[T]:
    """Its rows last as long as their series."""

    def __init__(self, schema: ComponentSchema, content: T) -> None:
        self.linked_lists = LinkedListPool(content)
        self.state_table = ListStateTable(schema, self.linked_lists, lambda _: None)

    def get_or_insert_nodes(self, series_indices: Ints, source_keys: Floats) -> Ints:
        """Return each row's node, marked as changed, or NO_SERIES_INDEX if it has no series."""
        rows = np.flatnonzero(series_indices != NO_SERIES_INDEX)
        keys = source_keys[rows].astype(np.int64) % _MAX_SOURCE_COUNT
        # The pool reserves a node for each pair that it is given.
        pairs, pair_indices = np.unique(
            series_indices[rows] * _MAX_SOURCE_COUNT + keys, return_inverse=True
        )
        pair_nodes = self.linked_lists.get_or_insert_nodes(*np.divmod(pairs, _MAX_SOURCE_COUNT))
        self.linked_lists.links.is_dirty[pair_nodes] = True
        nodes = np.full(len(series_indices), NO_SERIES_INDEX)
        nodes[rows] = pair_nodes[pair_indices]
        return nodes
