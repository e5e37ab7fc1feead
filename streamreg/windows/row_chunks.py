"""The stored layout of raw rows: for each series, a linked list of fixed-size chunks.

A row's position in its series increases monotonically and is never reused. The node with key
`position // CHUNK_ROW_COUNT` holds the row, at offset `position % CHUNK_ROW_COUNT`. Its slot is
`node * CHUNK_ROW_COUNT + offset`, and indexes the rows of all series.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper
from streamreg.state.linked_lists import NULL_NODE, NodeLinks

CHUNK_ROW_COUNT = 16  # part of the stored format
NULL_SLOT = NULL_NODE * CHUNK_ROW_COUNT
TOMBSTONE_TIME_NS = int(np.iinfo(np.int64).max)  # the stored event time of a removed row


class RowChunks(NamedTuple):
    """The content of each node."""

    event_times_ns: Ints  # (node_count, CHUNK_ROW_COUNT)
    values: Floats  # (node_count, CHUNK_ROW_COUNT, variable_count * 2)


class PositionRange(NamedTuple):
    """The half-open range of retained positions, by series index."""

    first: Ints
    end: Ints


class RowSlots(NamedTuple):
    """A view of `RowChunks` that is indexed by slot."""

    event_times_ns: Ints
    values: Floats  # (slot_count, variable_count, 2)


def view_slots(chunks: RowChunks) -> RowSlots:
    """Return a view of `chunks`, which is invalid once their pool has grown."""
    values = chunks.values.reshape(-1, chunks.values.shape[2] // 2, 2)
    return RowSlots(chunks.event_times_ns.reshape(-1), values)


@helper
def get_slot(node: int, position: int) -> int:
    """Return the slot of `position`, which `node` holds."""
    return node * CHUNK_ROW_COUNT + position % CHUNK_ROW_COUNT


@helper
def get_next_slot(links: NodeLinks, slot: int) -> int:
    """Return the slot of the position after that of `slot`."""
    if (slot + 1) % CHUNK_ROW_COUNT:
        return slot + 1
    return get_slot(links.newer[slot // CHUNK_ROW_COUNT], 0)


@helper
def get_previous_slot(links: NodeLinks, slot: int) -> int:
    """Return the slot of the position before that of `slot`."""
    if slot % CHUNK_ROW_COUNT:
        return slot - 1
    return get_slot(links.older[slot // CHUNK_ROW_COUNT], CHUNK_ROW_COUNT - 1)


@helper
def is_row_before(links: NodeLinks, slots: RowSlots, slot: int, other_slot: int) -> bool:
    """Compare two rows of a series by event time, then by having a response, then by position."""
    if slots.event_times_ns[slot] != slots.event_times_ns[other_slot]:
        return bool(slots.event_times_ns[slot] < slots.event_times_ns[other_slot])
    lacks_response = np.isnan(slots.values[slot, -1, 0])
    if lacks_response != np.isnan(slots.values[other_slot, -1, 0]):
        return bool(lacks_response)
    key, other_key = links.key[slot // CHUNK_ROW_COUNT], links.key[other_slot // CHUNK_ROW_COUNT]
    return bool(key < other_key or (key == other_key and slot < other_slot))


@helper
def copy_row(slots: RowSlots, slot: int, values: Floats, row: int) -> None:
    """Copy the values of the row in `slot` to `values[:, row]`."""
    for i in range(len(values)):
        dd.store(values[i, row], dd.load(slots.values[slot, i]))


@helper
def move_row(slots: RowSlots, source_slot: int, target_slot: int) -> None:
    """Overwrite the row in `target_slot` with the one in `source_slot`."""
    slots.event_times_ns[target_slot] = slots.event_times_ns[source_slot]
    for i in range(slots.values.shape[1]):
        dd.store(slots.values[target_slot, i], dd.load(slots.values[source_slot, i]))


@helper
def clear_chunk(slots: RowSlots, node: int) -> None:
    """Zero every row of `node`."""
    chunk = slice(get_slot(node, 0), get_slot(node + 1, 0))
    event_times_ns, values = slots.event_times_ns[chunk], slots.values[chunk]
    for offset in range(CHUNK_ROW_COUNT):
        event_times_ns[offset] = 0
        for i in range(values.shape[1]):
            dd.store(values[offset, i], dd.ZERO)
