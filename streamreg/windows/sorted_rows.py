"""For each series, a priority queue of raw rows in the order of `is_row_before`.

A series' rows are normally stored in order, so that both insertion and removal take constant time.
A row that belongs far from the end is appended instead, and a heap then orders the series. Removal
from the heap leaves a tombstone. Once half of the rows are tombstones, the rest are stored in order
again. So each operation takes logarithmic amortized time, and modifies few chunks.

The heap is not stored: it is rebuilt at a series' first use after a restore.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper
from streamreg.state.linked_lists import (
    LinkedListPool,
    ListEndpoints,
    NodeLinks,
    free_oldest_node,
    get_or_insert_node,
)
from streamreg.stats.moments import to_unsigned
from streamreg.windows.row_chunks import (
    CHUNK_ROW_COUNT,
    NULL_SLOT,
    TOMBSTONE_TIME_NS,
    PositionRange,
    RowChunks,
    RowSlots,
    clear_chunk,
    get_next_slot,
    get_previous_slot,
    get_slot,
    is_row_before,
    move_row,
    view_slots,
)
from streamreg.windows.row_heap import HeapLinks, pop_root, push_slot

_MAX_SHIFTED_ROW_COUNT = 64


class _SeriesHeaps(NamedTuple):
    """By series index."""

    is_loaded: Mask  # whether the other columns describe the stored rows
    root: Ints  # NULL_SLOT while the rows are stored in order
    tombstone_count: Ints


class SortedRowStore(NamedTuple):
    """The arrays of the queues, as one kernel argument. It is invalid once the pool has grown."""

    positions: PositionRange
    links: NodeLinks
    endpoints: ListEndpoints
    node_counts: Ints
    slots: RowSlots
    heaps: _SeriesHeaps
    heap_links: HeapLinks


class SortedRows:
    """The queues of all series, each of at most `max_row_count` rows between two insertions.

    `series_state` and `linked_lists` are the stored state.
    """

    def __init__(self, variable_count: int, max_row_count: int) -> None:
        self._max_row_count = max_row_count
        self.series_state = PositionRange(*np.zeros((2, 0), np.int64))
        values = np.zeros((0, CHUNK_ROW_COUNT, 2 * variable_count))
        self.linked_lists = LinkedListPool(RowChunks(np.zeros(values.shape[:2], np.int64), values))
        self._heaps = _SeriesHeaps(np.zeros(0, np.bool_), *np.zeros((2, 0), np.int64))
        self._heap_links = HeapLinks(*np.zeros((2, 0), np.int64))

    def open_store(self, new_row_count: int) -> SortedRowStore:
        """Reserve capacity for `new_row_count` insertions and any removals."""
        pool, series_count = self.linked_lists, len(self.series_state.end)
        new_node_count = min(new_row_count, series_count + new_row_count // CHUNK_ROW_COUNT)
        # A compaction copies one series' rows before it frees their nodes.
        copied_node_count = 2 + min(
            self._max_row_count // CHUNK_ROW_COUNT, pool.allocated_node_count + new_node_count
        )
        pool.ensure_capacity(series_count, new_node_count + copied_node_count)
        self._heaps = tables.ensure_capacity(self._heaps, series_count)
        slot_count = pool.content.event_times_ns.size
        self._heap_links = tables.ensure_capacity(self._heap_links, slot_count)
        return self.get_store()

    def get_store(self) -> SortedRowStore:
        """Return the arrays for reading by position, which needs no heap."""
        pool, slots = self.linked_lists, view_slots(self.linked_lists.content)
        lists = pool.links, pool.endpoints, pool.node_counts
        return SortedRowStore(self.series_state, *lists, slots, self._heaps, self._heap_links)

    def evict_stale_nodes(self, series_indices: Ints) -> None:
        """Free the nodes of `series_indices` that hold only removed rows, as after a restore."""
        first_keys = self.series_state.first[series_indices] // CHUNK_ROW_COUNT
        self.linked_lists.evict_nodes_before(series_indices, first_keys)


@helper
def load_series(store: SortedRowStore, series_index: int) -> None:
    """Derive the series' heap from its stored rows. Call it before the other functions."""
    heaps = store.heaps
    # A deleted series has no positions, and its index may have a heap from before the deletion.
    if heaps.is_loaded[series_index] and store.positions.end[series_index]:
        return
    heaps.is_loaded[series_index] = True
    heaps.root[series_index], heaps.tombstone_count[series_index] = NULL_SLOT, 0
    slot, previous_slot = get_first_slot(store, series_index), NULL_SLOT
    for _ in range(count_positions(store, series_index)):
        if store.slots.event_times_ns[slot] == TOMBSTONE_TIME_NS or (
            previous_slot != NULL_SLOT
            and is_row_before(store.links, store.slots, slot, previous_slot)
        ):
            _build_heap(store, series_index)
            return
        slot, previous_slot = get_next_slot(store.links, slot), slot


@helper
def count_positions(store: SortedRowStore, series_index: int) -> int:
    """Return the number of the series' rows and tombstones."""
    return int(store.positions.end[series_index] - store.positions.first[series_index])


@helper
def count_rows(store: SortedRowStore, series_index: int) -> int:
    """Return the number of rows in the series' queue."""
    return count_positions(store, series_index) - int(store.heaps.tombstone_count[series_index])


@helper
def get_first_slot(store: SortedRowStore, series_index: int) -> int:
    """Return the slot of the series' first position."""
    return get_slot(store.endpoints.oldest[series_index], store.positions.first[series_index])


@helper
def get_earliest_slot(store: SortedRowStore, series_index: int) -> int:
    """Return the slot of the earliest row of a queue that is not empty."""
    root = int(store.heaps.root[series_index])
    return get_first_slot(store, series_index) if root == NULL_SLOT else root


@helper
def insert_row(
    store: SortedRowStore, series_index: int, event_time_ns: int, values: Floats, row: int
) -> None:
    """Add `values[:, row]` to the series' queue."""
    links, slots, root = store.links, store.slots, store.heaps.root[series_index]
    slot = _append_slot(store, series_index)
    _write_row(slots, slot, event_time_ns, values, row)
    if root != NULL_SLOT:
        store.heaps.root[series_index] = push_slot(store.heap_links, links, slots, root, slot)
        return
    later_row_count, previous_slot = 0, get_previous_slot(links, slot)
    if slots.event_times_ns[previous_slot] < event_time_ns:
        return
    earlier_position_count = count_positions(store, series_index) - 1
    while later_row_count < earlier_position_count and is_row_before(
        links, slots, slot, previous_slot
    ):
        if later_row_count == _MAX_SHIFTED_ROW_COUNT:
            _build_heap(store, series_index)
            return
        previous_slot = get_previous_slot(links, previous_slot)
        later_row_count += 1
    if later_row_count:
        for _ in range(later_row_count):
            previous_slot = get_previous_slot(links, slot)
            move_row(slots, previous_slot, slot)
            slot = previous_slot
            links.is_dirty[slot // CHUNK_ROW_COUNT] = True
        _write_row(slots, slot, event_time_ns, values, row)


@helper
def remove_earliest_row(store: SortedRowStore, series_index: int) -> None:
    """Remove the earliest row of a queue that is not empty."""
    heaps, root = store.heaps, store.heaps.root[series_index]
    if root == NULL_SLOT:
        _drop_positions(store, series_index, 1)
        return
    heaps.root[series_index] = pop_root(store.heap_links, store.links, store.slots, root)
    store.slots.event_times_ns[root] = TOMBSTONE_TIME_NS
    store.links.is_dirty[root // CHUNK_ROW_COUNT] = True
    heaps.tombstone_count[series_index] += 1
    if heaps.tombstone_count[series_index] >= count_rows(store, series_index):
        _compact_series(store, series_index)


@helper
def _build_heap(store: SortedRowStore, series_index: int) -> None:
    slot, root, tombstone_count = get_first_slot(store, series_index), NULL_SLOT, 0
    for _ in range(count_positions(store, series_index)):
        if store.slots.event_times_ns[slot] == TOMBSTONE_TIME_NS:
            tombstone_count += 1
        else:
            root = push_slot(store.heap_links, store.links, store.slots, root, slot)
        slot = get_next_slot(store.links, slot)
    store.heaps.root[series_index] = root
    store.heaps.tombstone_count[series_index] = tombstone_count


@helper
def _compact_series(store: SortedRowStore, series_index: int) -> None:
    """Append the heap's rows in order, and drop all earlier positions."""
    root, position_count = store.heaps.root[series_index], count_positions(store, series_index)
    while root != NULL_SLOT:
        move_row(store.slots, root, _append_slot(store, series_index))
        root = pop_root(store.heap_links, store.links, store.slots, root)
    store.heaps.root[series_index], store.heaps.tombstone_count[series_index] = NULL_SLOT, 0
    _drop_positions(store, series_index, position_count)


@helper
def _append_slot(store: SortedRowStore, series_index: int) -> int:
    """Add a position to the series, and return its slot."""
    position = store.positions.end[series_index]
    store.positions.end[series_index] += 1
    node, key = store.endpoints.newest[series_index], position // CHUNK_ROW_COUNT
    if position % CHUNK_ROW_COUNT == 0:
        node = get_or_insert_node(
            store.links, store.endpoints, store.node_counts, series_index, key
        )
    store.links.is_dirty[node] = True
    return get_slot(node, position)


@helper
def _drop_positions(store: SortedRowStore, series_index: int, position_count: int) -> None:
    """Drop the series' first `position_count` positions, and free the nodes that held them."""
    first = store.positions.first[series_index]
    store.positions.first[series_index] = first + position_count
    for _ in range(first // CHUNK_ROW_COUNT, (first + position_count) // CHUNK_ROW_COUNT):
        # A chunk is stored whole, so its next user must not inherit these rows.
        clear_chunk(store.slots, store.endpoints.oldest[series_index])
        free_oldest_node(store.links, store.endpoints, store.node_counts, series_index)


@helper
def _write_row(slots: RowSlots, slot: int, event_time_ns: int, values: Floats, row: int) -> None:
    slots.event_times_ns[to_unsigned(slot)] = event_time_ns
    dd.load_row(slots.values[to_unsigned(slot)], values, to_unsigned(row), len(values))
